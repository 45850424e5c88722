package split

import (
	"slices"

	"github.com/qferry/qferry/internal/ingest/cell"
)

// A content is what a cell holds, as far as that tells data from headers and comments.
type content uint8

const (
	nothing content = iota // it is empty, or a word such as N/A
	word
	number
	instant // a date, a time of day, or both
)

func contentOf(c Cell) content {
	var (
		n cell.Number
		t cell.Time
	)
	switch text := Trim(c.Text); {
	case cell.Missing(text):
		return nothing
	case n.Parse(text):
		return number
	case t.Parse(text), t.ParseClock(text):
		return instant
	}
	return word
}

// hasValue reports whether any cell is a number or a time.
func hasValue(cells []Cell) bool {
	return slices.ContainsFunc(cells, func(c Cell) bool { return contentOf(c) >= number })
}

// A shape lists the columns of a table that hold numbers or times.
type shape []valueColumn

type valueColumn struct {
	index   int
	content content
}

// shapeOf returns the columns that mostly hold numbers or times, in the records that have any.
func shapeOf(records []sample) shape {
	var s shape
	width, _ := usualWidth(records)
	for i := range width {
		var counts [instant + 1]int
		for _, r := range records {
			if r.typed && i < len(r.cells) {
				counts[contentOf(r.cells[i])]++
			}
		}
		switch {
		case counts[instant] > counts[word]+counts[number]:
			s = append(s, valueColumn{i, instant})
		case counts[number] > counts[word]:
			s = append(s, valueColumn{i, number})
		}
	}
	return s
}

// misplacedWords counts the words that stand where numbers or times do, and reports whether one
// stands for a time.
func (s shape) misplacedWords(cells []Cell) (words int, inTime bool) {
	for _, column := range s {
		if column.index < len(cells) && contentOf(cells[column.index]) == word {
			words++
			inTime = inTime || column.content == instant
		}
	}
	return words, inTime
}

// lacksTime reports whether the table has times, and the cells have none of them.
func (s shape) lacksTime(cells []Cell) bool {
	return !hasValue(cells) && slices.ContainsFunc(s, func(c valueColumn) bool { return c.content == instant })
}
