package split

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/ingest/cell"
)

// Sniff looks at this many records, within this many lines.
const (
	sniffRecords = 200
	sniffLines   = 5000
)

// ErrEmpty means that the text has no record yet.
var ErrEmpty = errors.New("the input is empty")

// A Layout says where the table in a CSV file starts and how it is delimited.
type Layout struct {
	Delimiter  byte
	Names      []string
	Header     string // as written; empty if there is none
	HeaderLine int
	Offset     int // where the text after the header starts
	Line       int // the number of the line at Offset
}

// Hints are what the user has said about a layout. Zero values are detected.
type Hints struct {
	Delimiter  byte
	HeaderLine int
	Names      []string // there is no header, unless HeaderLine is set too
}

// A sample is one record that is not blank.
type sample struct {
	cells      []Cell
	raw        string
	line       int
	next       int  // offset of the next record
	afterBlank bool // a blank line stands before it
	distinct   int  // different texts, the empty one aside
	typed      bool // it holds a number or a time
}

// Sniff works out the layout from the start of a file.
func Sniff(head string, atEOF bool, h Hints) (Layout, error) {
	l := Layout{Delimiter: h.Delimiter, Line: 1}
	if n := Line(head, atEOF); n >= 0 { // Excel's own hint
		if sep, ok := strings.CutPrefix(strings.Trim(head[:n], `"`), "sep="); ok && len(sep) == 1 {
			l.Offset, l.Line = n+LineEnd(head[n:]), 2
			if l.Delimiter == 0 {
				l.Delimiter = sep[0]
			}
		}
	}
	if l.Delimiter == 0 {
		l.Delimiter = chooseDelimiter(head, atEOF, l, h.HeaderLine)
	}
	records := samples(head, atEOF, l, h.HeaderLine)
	switch {
	case len(records) == 0 && h.HeaderLine == 0:
		return l, ErrEmpty
	case h.HeaderLine > 0 && (len(records) == 0 || records[0].line != h.HeaderLine):
		return l, fmt.Errorf("--header-line %d names a line that is missing, blank or malformed", h.HeaderLine)
	case h.HeaderLine == 0 && h.Names != nil:
		l.Names = h.Names
		return l, nil
	}
	header := &records[0]
	if h.HeaderLine == 0 {
		var err error
		if header, err = findHeader(records); err != nil {
			return l, err
		}
	}
	l.Header, l.HeaderLine = strings.Clone(header.raw), header.line
	l.Offset, l.Line = header.next, header.line+1+strings.Count(header.raw, "\n")
	if l.Names = h.Names; l.Names == nil {
		for _, c := range header.cells {
			l.Names = append(l.Names, strings.Clone(Trim(c.Text)))
		}
	}
	return l, nil
}

func samples(head string, atEOF bool, l Layout, fromLine int) []sample {
	var out []sample
	blank := false
	for at, line := l.Offset, l.Line; at < len(head) && len(out) < sniffRecords && line < fromLine+sniffLines; {
		cells, n, err := CSV(nil, head[at:], l.Delimiter, atEOF)
		if n < 0 {
			break
		}
		s := sample{cells: cells, raw: head[at : at+n], line: line, afterBlank: blank}
		at += n + LineEnd(head[at+n:])
		line += 1 + strings.Count(s.raw, "\n")
		if blank = Blank(cells); blank || err != nil || s.line < fromLine {
			continue
		}
		s.next = at
		texts := make([]string, 0, len(cells))
		for _, c := range cells {
			if text := Trim(c.Text); text != "" {
				texts = append(texts, text)
				var num cell.Number
				var t cell.Time
				s.typed = s.typed || num.Parse(text) || t.Parse(text)
			}
		}
		slices.Sort(texts)
		s.distinct = len(slices.Compact(texts))
		out = append(out, s)
	}
	return out
}

// usualWidth returns the most frequent number of cells and how many records
// have it. Ties go to the wider.
func usualWidth(records []sample) (width, count int) {
	counts := map[int]int{}
	for _, r := range records {
		w := len(r.cells)
		if counts[w]++; counts[w] > count || counts[w] == count && w > width {
			width, count = w, counts[w]
		}
	}
	return width, count
}

// chooseDelimiter picks the one that gives most records the same width. The
// comma comes last among equals, as it is also a decimal mark and common in text.
func chooseDelimiter(head string, atEOF bool, l Layout, fromLine int) byte {
	best, bestCount := byte(','), 0
	for _, l.Delimiter = range []byte("\t;|,") {
		if width, count := usualWidth(samples(head, atEOF, l, fromLine)); width > 1 && count > bestCount {
			best, bestCount = l.Delimiter, count
		}
	}
	return best
}

// findHeader passes over titles, export details and rows of group names.
func findHeader(records []sample) (*sample, error) {
	width, _ := usualWidth(records)
	var wide []*sample
	for i := range records {
		r := &records[i]
		filled := len(r.cells) - countFunc(r.cells, func(c Cell) bool { return c.Kind == Null })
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
		case r.distinct >= width && width > 2:
			if best != nil && (last || !wide[i+1].typed || best.distinct == width-1 && best.cells[0].Kind == Null) {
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
