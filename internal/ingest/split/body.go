package split

import (
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/ingest/cell"
)

// A Role is what a record below the first header is.
type Role uint8

// The roles.
const (
	Data      Role = iota
	Filler         // a blank line, or the present header or its units again
	Comment        // a remark, which is worth counting
	NewHeader      // the records after it have other columns
)

// A Body follows a CSV file from its first row of data on, and tells the rows from what stands
// between them.
type Body struct {
	Header *Header // of the rows at present

	layout   Layout
	mark     string
	shape    shape
	reshape  bool // the header is new, and the next row shows the shape
	afterGap bool // the last line was blank or a comment
	// unitsToCome is how many rows of units a new header may yet have. It has no more than the first had.
	unitsToCome int
}

// NewBody returns the Body that starts at the layout's Offset.
func NewBody(l Layout) *Body {
	return &Body{Header: l.Header, layout: l, mark: l.commentMark(), shape: l.shape, reshape: len(l.shape) == 0}
}

// Cut is [csvRecord], except that a quote in a remark does not take in the lines after it.
func (b *Body) Cut(cells []Cell, buf string, atEOF bool) ([]Cell, int, error) {
	if b.marked(buf) && (b.layout.hints.Comment != "" || strings.HasPrefix(buf[len(b.mark):], " ")) {
		n := Line(buf, atEOF)
		if n < 0 {
			return cells, n, nil
		}
		buf, atEOF = buf[:n], true
	}
	return csvRecord(cells, buf, b.layout.Dialect, atEOF)
}

func (b *Body) marked(text string) bool {
	return b.mark != "" && text != "" && text[0] == b.mark[0] && strings.HasPrefix(text, b.mark)
}

// Take returns the role of the next record.
func (b *Body) Take(raw string, cells []Cell, malformed bool) Role {
	afterGap := b.afterGap
	b.afterGap = false
	switch {
	case strings.TrimPrefix(raw, "\ufeff") == b.Header.Text && raw != "":
		return Filler
	case b.marked(raw) && b.isComment(cells, malformed, afterGap):
		b.afterGap = true
		return Comment
	case malformed || b.startsWithValue(cells):
		return Data
	case Blank(cells):
		b.afterGap = true
		return Filler
	case slices.Contains(b.layout.units, raw):
		b.unitsToCome = max(b.unitsToCome-1, 0)
		return Filler
	case b.unitsToCome > 0 && b.reshape && !hasValue(cells):
		b.unitsToCome--
		return Filler
	case b.isHeader(cells, afterGap):
		return b.changeHeader(newHeader(cells, raw))
	case b.reshape:
		b.shape, b.reshape = shapeOf([]sample{{cells: cells, typed: true}}), false
	}
	return Data
}

// spreadsheetErrors are what a spreadsheet writes for a formula that has failed. #N/A is a null.
var spreadsheetErrors = []string{"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}

// isComment decides for a line that starts as comments do. Unless the user has named the mark,
// one that could be a row, such as #12,red,3, is a row.
func (b *Body) isComment(cells []Cell, malformed, afterGap bool) bool {
	if b.layout.hints.Comment != "" || malformed {
		return true
	}
	if cell.Missing(cells[0].Text) || slices.Contains(spreadsheetErrors, cells[0].Text) {
		return false
	}
	remark := cells[0].Text == b.mark || strings.HasPrefix(cells[0].Text, b.mark+" ") || strings.HasPrefix(cells[0].Text, b.mark+b.mark)
	if len(cells) != len(b.Header.Names) {
		return remark || len(cells) == 1 || !hasValue(cells)
	}
	words, _ := b.shape.misplacedWords(cells)
	return words > 0 && !hasValue(cells) || (remark || afterGap) && b.shape.lacksTime(cells)
}

// startsWithValue is the quick way to know most rows: the first column of numbers or times has a digit first.
func (b *Body) startsWithValue(cells []Cell) bool {
	if len(b.shape) == 0 || b.shape[0].index >= min(len(cells), len(b.Header.Names)) {
		return false
	}
	i := b.shape[0].index
	text := cells[i].Text
	isDigit := func(k int) bool { return k < len(text) && text[k]-'0' <= 9 }
	return (isDigit(0) || isDigit(1) && text[0] == '-') && text != b.Header.Names[i]
}

// isHeader reports whether a record is all names, and either repeats the name of a column of numbers
// or times, or follows a gap and has a name in place of every such value.
func (b *Body) isHeader(cells []Cell, afterGap bool) bool {
	if len(b.shape) == 0 || len(cells) < 2 || b.layout.hints.Names != nil || hasValue(cells) {
		return false
	}
	words, inTime := b.shape.misplacedWords(cells)
	repeatsName := false
	for _, column := range b.shape {
		if column.index >= len(b.Header.Names) || b.Header.Names[column.index] == "" {
			continue
		}
		if !inTime && column.index < len(cells) && contentOf(cells[column.index]) == nothing {
			return false // a row that lacks a value
		}
		name := b.Header.Names[column.index]
		repeatsName = repeatsName || slices.ContainsFunc(cells, func(c Cell) bool { return strings.EqualFold(Trim(c.Text), name) })
	}
	return repeatsName || afterGap && words == len(b.shape) && (inTime || words >= 2)
}

func (b *Body) changeHeader(h *Header) Role {
	if slices.Equal(h.Names, b.Header.Names) {
		return Filler
	}
	b.Header, b.shape, b.reshape = h, nil, true
	b.unitsToCome = len(b.layout.units)
	return NewHeader
}
