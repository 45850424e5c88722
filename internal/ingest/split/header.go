package split

import (
	"fmt"
	"slices"
	"strings"
)

// maxUnitRows is how many rows may stand between a header and its data.
const maxUnitRows = 4

// findHeader passes over titles, export details and rows of group names.
func findHeader(records []sample) (*sample, error) {
	width, _ := usualWidth(records)
	var wide []*sample
	for i := range records {
		r := &records[i]
		filled := len(r.cells) - countFunc(r.cells, func(c Cell) bool { return c.Kind == Null })
		if filled > width && !r.typed && i+1 < len(records) && !records[i+1].typed && len(records[i+1].cells) == width {
			continue // details of the source, with more fields than the table
		}
		if filled*2 > width || len(r.cells) == width && (r.typed || r.cells[width-1].Kind != Null) {
			wide = append(wide, r)
		}
	}
	if len(wide) == 0 {
		return &records[0], nil
	}
	// The header is the fullest row of words above the first run of data.
	var best *sample
	for i, r := range wide {
		last := i == len(wide)-1
		switch {
		case r.typed && (last || wide[i+1].typed) && best != nil:
			return best, nil
		case r.typed && (last || wide[i+1].typed) && r.distinct*2 > width && width > 2:
			return nil, noHeader(r)
		case r.typed:
		case best != nil && wide[i-1].typed && sharesName(best, r): // a second header, after a single row
			return best, nil
		case r.distinct >= width && width > 2:
			if best != nil && len(best.cells) >= width && (last || !wide[i+1].typed || best.distinct == width-1 && best.cells[0].Kind == Null) {
				return best, nil // a header may lack a name, and a row of data be all words
			}
			return r, nil
		case best == nil, i < 8 && !last && wide[i+1].typed && (r.distinct > best.distinct || r.afterBlank):
			best = r
		}
	}
	if best == nil {
		return nil, noHeader(wide[0])
	}
	return best, nil
}

func sharesName(a, b *sample) bool {
	return slices.ContainsFunc(a.cells, func(c Cell) bool {
		return c.Text != "" && slices.ContainsFunc(b.cells, func(other Cell) bool { return other.Text == c.Text })
	})
}

func noHeader(r *sample) error {
	return fmt.Errorf("line %d holds numbers or times where a header is expected: "+
		"give the names with --columns A,B,C if there is no header, or confirm it with --header-line %[1]d", r.line)
}

func countFunc(cells []Cell, f func(Cell) bool) (n int) {
	for _, c := range cells {
		if f(c) {
			n++
		}
	}
	return n
}

// commentedHeader returns the header of a file that has it in a comment just above the data, or nil.
// Of several comments in a row with a word for each column, it is the first: the others are units.
func commentedHeader(comments, records []sample) *sample {
	width, _ := usualWidth(records)
	var header *sample
	for i, c := range slices.Backward(comments) {
		if len(records) > 0 && c.line > records[0].line {
			continue
		}
		if c.typed || len(records) > 0 && len(c.cells) != width {
			break
		}
		header = &comments[i]
	}
	if header == nil || len(records) == 0 || records[0].typed {
		return header
	}
	// The first record is all words. It is the header, unless the data is all words too.
	if header.looksLikeRemark() && len(comments) > 1 || slices.ContainsFunc(records, func(r sample) bool { return r.typed }) {
		return nil
	}
	return header
}

// looksLikeRemark is true for "# a remark", and false for the names "#id", "#" and "# of items".
func (s *sample) looksLikeRemark() bool {
	return strings.HasPrefix(s.marked, " ") && !strings.HasPrefix(s.marked, " of ")
}

// unitRows returns the rows at the start of records that describe the columns, as rows of units do.
// They have no number or time where the data has them. To tell them from data with a stray word,
// one of them must lack the time and be more than text with one such word, or have several words
// of which nearly all stand for numbers.
func unitRows(records []sample) []sample {
	n := slices.IndexFunc(records, func(r sample) bool { return r.typed })
	if n <= 0 || n > maxUnitRows {
		return nil
	}
	shape := shapeOf(records[n:])
	sure := false
	for _, r := range records[:n] {
		words, inTime := shape.misplacedWords(r.cells)
		if words == 0 {
			return nil
		}
		allWords := countFunc(r.cells, func(c Cell) bool { return contentOf(c) == word })
		noTime := inTime || shape.lacksTime(r.cells)
		sure = sure || noTime && (words >= 2 || words == allWords) || words >= 2 && words*4 >= allWords*3
	}
	if !sure {
		return nil
	}
	return records[:n]
}

// A Header is the names of a CSV file's columns, from some line on.
type Header struct {
	Names []string
	Text  string // as written; empty if the user gave the names
}

func newHeader(cells []Cell, raw string) *Header {
	h := &Header{Text: strings.Clone(strings.TrimPrefix(raw, "\ufeff"))}
	for _, c := range cells {
		h.Names = append(h.Names, strings.Clone(Trim(strings.TrimPrefix(c.Text, "\ufeff"))))
	}
	return h
}
