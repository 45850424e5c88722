package split

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Sniff looks at so many records, within SniffLines of the header.
const (
	sniffRecords = 200
	SniffLines   = 5000
)

// NoComments is the Hints.Comment that makes no line a comment.
const NoComments = "none"

// ErrEmpty means that the text has no record yet.
var ErrEmpty = errors.New("the input is empty")

// An Escape says how a CSV file writes a quote or a delimiter inside a field.
type Escape uint8

// The ways to escape. The zero value is detected.
const (
	Doubling Escape = iota + 1
	Backslash
)

// Hints are what the user has said about a layout. Zero values are detected.
type Hints struct {
	Delimiter  byte
	Aligned    bool
	Escape     Escape
	Comment    string // what every comment starts with, or NoComments
	HeaderLine int
	DataLine   int
	Names      []string // there is no header, unless HeaderLine is set too
}

// A Layout says where the table in a CSV file starts and how it is delimited.
type Layout struct {
	Dialect
	Header     *Header
	HeaderLine int
	UnitLines  []int // rows under the header that are not data
	Offset     int   // where the text after those starts
	Line       int   // the number of the line at Offset

	hints Hints
	units []string // the text of UnitLines
	shape shape
}

// A sample is one record that is not blank.
type sample struct {
	cells      []Cell
	raw        string
	marked     string // of a comment: what follows its mark
	line       int
	next       int  // offset of the next record
	afterBlank bool // a blank line stands before it
	distinct   int  // different texts, the empty one aside
	typed      bool // it holds a number or a time
}

// A sniffer holds the start of a file.
type sniffer struct {
	Layout
	head  string
	atEOF bool
	// malformed is the first line that the last call of samples could not read.
	malformed error
}

// Sniff works out the layout from the start of a file.
func Sniff(head string, atEOF bool, h Hints) (Layout, error) {
	s := sniffer{Layout: Layout{Line: 1, hints: h}, head: head, atEOF: atEOF}
	s.readSepLine()
	s.Dialect = s.chooseDialect()
	records, comments := s.samples(s.Dialect)
	if h.Comment == "" && len(records) == 0 && s.areRows(comments) {
		h.Comment = NoComments
		return Sniff(head, atEOF, h)
	}
	header, err := s.chooseHeader(records, comments)
	if err != nil {
		return s.Layout, err
	}
	s.Header = &Header{}
	if header != nil {
		s.Header, s.HeaderLine = newHeader(header.cells, header.raw), header.line
		if len(comments) > 0 && comments[0].line == header.line && !header.looksLikeRemark() {
			s.keepMarkInName(header)
		}
		s.startAfter(header)
		records = slices.DeleteFunc(records, func(r sample) bool { return r.line <= header.line })
	}
	if h.Names != nil {
		s.Header.Names = h.Names
	}
	records, err = s.skipToData(records)
	if err != nil {
		return s.Layout, err
	}
	s.shape = shapeOf(records)
	return s.Layout, s.checkOneColumn(records)
}

// areRows decides for a file in which every line starts as a comment does, as in #id and #1.
func (s *sniffer) areRows(comments []sample) bool {
	enough := s.atEOF && len(comments) > 1 || len(comments) >= sniffRecords
	return enough && !slices.ContainsFunc(comments, func(c sample) bool { return c.looksLikeRemark() })
}

// readSepLine reads Excel's own hint of the delimiter.
func (s *sniffer) readSepLine() {
	n := Line(s.head, s.atEOF)
	if n < 0 {
		return
	}
	sep, ok := strings.CutPrefix(strings.Trim(s.head[:n], `"`), "sep=")
	if !ok || len(sep) != 1 {
		return
	}
	s.Offset, s.Line = n+LineEnd(s.head[n:]), 2
	if s.hints.Delimiter == 0 {
		s.hints.Delimiter = sep[0]
	}
}

// keepMarkInName reads a header such as #id,name as it is written.
func (s *sniffer) keepMarkInName(header *sample) {
	cells, _, err := csvRecord(nil, header.raw, s.Dialect, true)
	if err == nil && len(cells) == len(header.cells) {
		s.Header = newHeader(cells, header.raw)
	}
}

func (s *sniffer) startAfter(r *sample) {
	s.Offset, s.Line = r.next, r.line+1+strings.Count(r.raw, "\n")
}

// chooseHeader returns nil if the user has said that there is none.
func (s *sniffer) chooseHeader(records, comments []sample) (*sample, error) {
	if line := s.hints.HeaderLine; line > 0 {
		for _, list := range [][]sample{comments, records} {
			if len(list) > 0 && list[0].line == line {
				return &list[0], nil
			}
		}
		return nil, fmt.Errorf("--header-line %d names a line that is missing, blank or malformed", line)
	}
	if len(records) == 0 {
		return nil, cmp.Or(s.malformed, ErrEmpty)
	}
	if s.hints.Names != nil {
		return nil, nil
	}
	if header := commentedHeader(comments, records); header != nil {
		return header, nil
	}
	return findHeader(records)
}

// skipToData passes over rows of units, or all before the line that the user has named. It returns
// the other records.
func (s *sniffer) skipToData(records []sample) ([]sample, error) {
	first := s.hints.DataLine
	if first == 0 {
		if s.HeaderLine == 0 {
			return records, nil
		}
		units := unitRows(records)
		for i, r := range units {
			s.UnitLines = append(s.UnitLines, r.line)
			s.units = append(s.units, strings.Clone(r.raw))
			s.startAfter(&units[i])
		}
		return records[len(units):], nil
	}
	if first < s.Line {
		return nil, fmt.Errorf("--data-line %d is not below the header, which is on line %d (see --header-line)", first, s.HeaderLine)
	}
	for ; s.Line < first; s.Line++ {
		rest := s.head[s.Offset:]
		n := Line(rest, false)
		if n < 0 {
			return nil, fmt.Errorf("--data-line %d names a line that is missing", first)
		}
		s.Offset += n + LineEnd(rest[n:])
	}
	return slices.DeleteFunc(records, func(r sample) bool { return r.line < first }), nil
}

// checkOneColumn refuses one column of text whose name and values all seem to have several parts.
func (s *sniffer) checkOneColumn(records []sample) error {
	names := s.Header.Names
	if len(names) != 1 || s.hints.Delimiter != 0 || s.hints.Names != nil || len(records) == 0 {
		return nil
	}
	const marks = " \t,;|:^~\x01\x1f"
	inParts := 0
	for _, r := range records {
		if !r.typed && strings.ContainsAny(r.raw, marks) && strings.ContainsAny(r.raw, "0123456789") {
			inParts++
		}
	}
	if inParts*2 <= len(records) || !strings.ContainsAny(names[0], marks) {
		return nil
	}
	return fmt.Errorf("the input reads as one column of text, called %.60q: give its delimiter with --delimiter, "+
		"or its format with --format, or confirm that it is one column with --delimiter ,", names[0])
}

// samples returns the first records, and the lines among them that start as comments do.
func (s *sniffer) samples(d Dialect) (records, comments []sample) {
	s.malformed = nil
	blank := false
	from := s.hints.HeaderLine
	if s.hints.Names != nil && from == 0 {
		from = s.hints.DataLine
	}
	for at, line := s.Offset, s.Line; at < len(s.head) && len(records) < sniffRecords && line < from+SniffLines; {
		r, n, err := s.sampleAt(at, d)
		if n < 0 {
			break
		}
		r.line, r.afterBlank = line, blank
		at = r.next
		line += 1 + strings.Count(r.raw, "\n")
		blank = Blank(r.cells)
		if err != nil && s.malformed == nil && r.marked == "" {
			s.malformed = fmt.Errorf("no line reads as CSV (see --format): line %d: %w", r.line, err)
		}
		if blank || err != nil || r.line < from {
			continue
		}
		r.describe()
		if r.marked != "" {
			comments = append(comments[max(len(comments)-sniffRecords, 0):], r)
		} else {
			records = append(records, r)
		}
	}
	return records, comments
}

// sampleAt returns the record at an offset and its length, or -1. A comment's cells are what follows its mark.
func (s *sniffer) sampleAt(at int, d Dialect) (r sample, n int, err error) {
	rest := s.head[at:]
	if mark := s.commentMark(); mark != "" && strings.HasPrefix(rest, mark) {
		n = Line(rest, s.atEOF)
		r.marked = strings.TrimPrefix(rest[:max(n, 0)], mark)
		r.cells, _, err = csvRecord(nil, r.marked, d, true)
	} else {
		r.cells, n, err = csvRecord(nil, rest, d, s.atEOF)
	}
	if n >= 0 {
		r.raw, r.next = rest[:n], at+n+LineEnd(rest[n:])
	}
	return r, n, err
}

// commentMark returns what a comment starts with, or "" if there are none.
func (l *Layout) commentMark() string {
	switch l.hints.Comment {
	case "":
		return "#"
	case NoComments:
		return ""
	}
	return l.hints.Comment
}

func (s *sample) describe() {
	texts := make([]string, 0, len(s.cells))
	for _, c := range s.cells {
		if text := Trim(c.Text); text != "" {
			texts = append(texts, text)
		}
	}
	slices.Sort(texts)
	s.distinct, s.typed = len(slices.Compact(texts)), hasValue(s.cells)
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

// chooseDialect picks the one that gives most records the same width. The comma comes last among
// equals, as it is also a decimal mark and common in text. Backslashes escape only if that does better.
func (s *sniffer) chooseDialect() Dialect {
	h := s.hints
	delimiters := []byte("\t;|,")
	if h.Delimiter != 0 {
		delimiters = []byte{h.Delimiter}
	}
	escapes := []bool{h.Escape == Backslash}
	if h.Escape == 0 && strings.Contains(s.head, `\`) {
		escapes = append(escapes, true)
	}
	best, bestCount := Dialect{Delimiter: delimiters[len(delimiters)-1], Aligned: h.Aligned, Backslash: escapes[0]}, 0
	for _, backslash := range escapes {
		for _, delimiter := range delimiters {
			d := Dialect{Delimiter: delimiter, Aligned: h.Aligned, Backslash: backslash}
			records, _ := s.samples(d)
			width, count := usualWidth(records)
			if width > 1 && count > bestCount {
				best, bestCount = d, count
			}
		}
	}
	aligned := Dialect{Delimiter: ' ', Aligned: true, Backslash: escapes[0]}
	if bestCount == 0 && h.Delimiter == 0 && len(h.Names) != 1 && s.isTable(aligned, best) {
		return aligned
	}
	return best
}

// isTable reports whether d makes an even table with numbers or times of the lines that are
// one text each under plain.
func (s *sniffer) isTable(d, plain Dialect) bool {
	typed := func(records []sample) int {
		return len(slices.DeleteFunc(records, func(r sample) bool { return !r.typed }))
	}
	whole, _ := s.samples(plain)
	records, _ := s.samples(d)
	width, count := usualWidth(records)
	uneven := len(records) - count
	// A first line that is one word names one column, however many words its values have.
	named := len(records) > 0 && len(records[0].cells) == 1 && uneven == 1 && records[1].typed
	return width > 1 && !named && uneven*4 <= count && typed(records)*2 >= count && typed(whole)*2 < count
}
