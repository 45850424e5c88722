package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/qferry/qferry/internal/ingest/split"
)

var (
	errNotUTF8   = errors.New("it is not valid UTF-8 (see --encoding)")
	errLongQuote = fmt.Errorf("a quote is opened and not closed within %d MiB", MaxLine>>20)
)

func errTooLong(line int) error {
	return fmt.Errorf("line %d is longer than the limit of %d MiB", line, MaxLine>>20)
}

// A record is a line, several if a value has line ends in it, or a row of a Parquet file.
type record struct {
	line   int
	raw    string // empty for Parquet
	cells  []split.Cell
	header *split.Header // names the cells of CSV and Parquet; others have keys
	err    error         // it is malformed, and cells mean nothing
}

// A scanner cuts text into records, and passes over those that hold no data.
type scanner struct {
	format    Format
	document  bool
	body      *split.Body    // for CSV
	protocol  *protocolLines // for line protocol
	flattener split.Flattener
	comment   string // what a comment starts with, outside CSV
	nulls     []string
	more      func(context.Context) (string, error)

	buf          string
	skip         int // bytes before the first record that are yet to come
	line         int // of the start of buf
	atEOF        bool
	valid        bool // buf is known to be UTF-8
	escapedNulls bool // buf may have \N in it
	afterCR      bool // the last line end was a CR, whose LF may be yet to come

	comments, headers tally // below the first header
}

// A tally counts lines of one kind.
type tally struct{ count, first int }

func (t *tally) add(line int) {
	t.count++
	t.first = cmp.Or(t.first, line)
}

func newScanner(src *source, opts *Options, more func(context.Context) (string, error)) *scanner {
	s := &scanner{
		format: src.format, document: src.document, comment: cmp.Or(opts.Comment, "#"), nulls: opts.Nulls, more: more,
		skip: src.layout.Offset, line: src.layout.Line, afterCR: src.afterCR,
	}
	switch s.format {
	case CSV:
		s.body = split.NewBody(src.layout)
	case JSON:
		s.flattener = split.Flattener{All: opts.Flatten, Paths: opts.dottedNames()}
	case LineProtocol:
		s.protocol = newProtocolLines(opts.Table == "")
	}
	return s
}

// dottedNames returns the names in the options that may be paths into nested objects.
func (o *Options) dottedNames() []string {
	names := strings.Split(o.Timestamp, ",")
	for name := range o.Types {
		names = append(names, name)
	}
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, ".") })
}

func (s *scanner) next(rec *record) (found bool, err error) {
	for {
		if s.afterCR && s.buf != "" {
			s.buf, s.afterCR = strings.TrimPrefix(s.buf, "\n"), false
		}
		if s.document {
			gap := split.Gap(s.buf)
			s.line += strings.Count(s.buf[:gap], "\n")
			s.buf = s.buf[gap:]
		}
		if s.buf == "" && s.atEOF {
			return false, io.EOF
		}
		n, err := s.cut(rec)
		if err != nil || n < 0 {
			return false, err
		}
		s.take(rec, n)
		if !s.holdsData(rec) {
			continue
		}
		if !s.valid && !utf8.ValidString(rec.raw) {
			rec.err = errNotUTF8
		}
		if s.nulls != nil {
			clearNulls(rec.cells, s.nulls)
		}
		return true, nil
	}
}

// take moves the first n bytes of buf into rec, and passes over the line end after them.
func (s *scanner) take(rec *record, n int) {
	rec.line, rec.raw = s.line, s.buf[:n]
	s.line += strings.Count(rec.raw, "\n")
	if s.document {
		s.buf = s.buf[n:]
		return
	}
	s.line++
	s.afterCR = n < len(s.buf) && s.buf[n] == '\r'
	s.buf = s.buf[min(n+1, len(s.buf)):]
}

// cut splits the first record of buf and returns its length, or -1.
func (s *scanner) cut(rec *record) (n int, err error) {
	switch {
	case s.format == CSV:
		rec.cells, n, rec.err = s.body.Cut(rec.cells[:0], s.buf, s.atEOF)
	case s.format == LineProtocol && !s.isComment(s.buf):
		rec.cells, n, rec.err = s.protocol.cut(rec.cells[:0], s.buf, s.atEOF)
	default:
		n = s.cutJSON(rec)
	}
	if n > MaxLine || n < 0 && len(s.buf) > MaxLine {
		n, rec.err = split.Line(s.buf[:MaxLine], false), errLongQuote
		if n < 0 || s.document {
			return 0, errTooLong(s.line)
		}
	}
	return n, nil
}

func (s *scanner) cutJSON(rec *record) (n int) {
	if s.document {
		n = split.Element(s.buf, s.atEOF)
	} else {
		n = split.Line(s.buf, s.atEOF)
	}
	if n < 0 || n > MaxLine {
		return n
	}
	rec.cells, rec.err = split.JSON(rec.cells[:0], strings.TrimPrefix(s.buf[:n], "\ufeff"))
	if rec.err == nil {
		rec.cells, rec.err = s.flattener.Flatten(rec.cells)
	}
	return n
}

func (s *scanner) isComment(text string) bool {
	text = strings.TrimLeft(text, " \t")
	return s.comment != split.NoComments && (strings.HasPrefix(text, s.comment) || s.format == JSON && strings.HasPrefix(text, "//"))
}

// holdsData is false for blank lines, comments, Markdown's code fences, headers, the brackets
// around an array with an object on each line, and the statement that starts an InfluxDB export.
func (s *scanner) holdsData(rec *record) bool {
	if lang, ok := strings.CutPrefix(rec.raw, "```"); ok && len(rec.cells) <= 1 && len(lang) <= len("ndjson") {
		return false
	}
	if s.format != CSV {
		if rec.err == nil {
			return true
		}
		if s.isComment(rec.raw) {
			s.comments.add(rec.line)
			return false
		}
		return strings.Trim(rec.raw, " \t[]") != "" && !strings.HasPrefix(rec.raw, createDatabase) || len(rec.raw) > 256
	}
	switch s.body.Take(rec.raw, rec.cells, rec.err != nil) {
	case split.Data:
		rec.header = s.body.Header
		if s.escapedNulls {
			clearEscapedNulls(rec.cells)
		}
		return true
	case split.Comment:
		s.comments.add(rec.line)
	case split.NewHeader:
		s.headers.add(rec.line)
	}
	return false
}

// clearEscapedNulls makes null of the \N that databases write for it, unless it is in quotes.
func clearEscapedNulls(cells []split.Cell) {
	for i := range cells {
		if c := &cells[i]; c.Text == `\N` && c.Kind == split.Bare {
			c.Text, c.Kind = "", split.Null
		}
	}
}

func clearNulls(cells []split.Cell, nulls []string) {
	for i := range cells {
		if c := &cells[i]; slices.Contains(nulls, c.Text) {
			c.Text, c.Kind = "", split.Null
		}
	}
}

// fill reads until buf has gained the end of a record, so that a long one is not
// scanned again for each block.
func (s *scanner) fill(ctx context.Context) error {
	ends := "\r\n"
	if s.document {
		ends = "}"
	}
	parts, size := []string{s.buf}, len(s.buf)
	if size == 0 {
		parts = nil // a single block is joined without a copy
	}
	for {
		block, err := s.more(ctx)
		s.atEOF = errors.Is(err, io.EOF)
		if s.atEOF {
			err = nil
		}
		skipped := min(s.skip, len(block))
		block, s.skip = block[skipped:], s.skip-skipped
		parts, size = append(parts, block), size+len(block)
		if err != nil || s.atEOF || size > MaxLine || strings.ContainsAny(block, ends) {
			s.buf = strings.Join(parts, "")
			s.valid, s.escapedNulls = utf8.ValidString(s.buf), strings.Contains(s.buf, `\N`)
			return err
		}
	}
}
