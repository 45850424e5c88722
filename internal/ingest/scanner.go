package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"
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

// A record is a line, or several if a quoted field has line ends in it.
type record struct {
	line  int
	raw   string
	cells []split.Cell
	err   error // it is malformed, and cells mean nothing
}

// A scanner cuts text into records, and passes over those that hold no data.
type scanner struct {
	format Format
	layout split.Layout
	more   func(context.Context) (string, error)

	buf     string
	line    int // of the start of buf
	atEOF   bool
	valid   bool // buf is known to be UTF-8
	afterCR bool // the last line end was a CR, whose LF may be yet to come
}

// next reads a record into rec. If it finds none, and no error, fill must be called.
func (s *scanner) next(rec *record) (found bool, err error) {
	for {
		if s.afterCR && s.buf != "" {
			s.buf, s.afterCR = strings.TrimPrefix(s.buf, "\n"), false
		}
		if s.buf == "" && s.atEOF {
			return false, io.EOF
		}
		n, err := s.cut(rec)
		if err != nil || n < 0 {
			return false, err
		}
		rec.line, rec.raw = s.line, s.buf[:n]
		s.line += 1 + strings.Count(rec.raw, "\n")
		s.afterCR = n < len(s.buf) && s.buf[n] == '\r'
		s.buf = s.buf[min(n+1, len(s.buf)):]
		if s.holdsData(rec) {
			if !s.valid && !utf8.ValidString(rec.raw) {
				rec.err = errNotUTF8
			}
			return true, nil
		}
	}
}

// cut splits the first record of buf and returns its length, or -1.
func (s *scanner) cut(rec *record) (n int, err error) {
	if s.format == CSV {
		rec.cells, n, rec.err = split.CSV(rec.cells[:0], s.buf, s.layout.Delimiter, s.atEOF)
	} else if n = split.Line(s.buf, s.atEOF); n >= 0 && n <= MaxLine {
		rec.cells, rec.err = split.JSON(rec.cells[:0], strings.TrimPrefix(s.buf[:n], "\ufeff"))
	}
	if n > MaxLine || n < 0 && len(s.buf) > MaxLine {
		if n, rec.err = split.Line(s.buf[:MaxLine], false), errLongQuote; n < 0 {
			return 0, errTooLong(s.line)
		}
	}
	return n, nil
}

// holdsData is false for blank lines, Markdown's code fences, the header that
// files joined end to end repeat, and the brackets around an array with an
// object on each line.
func (s *scanner) holdsData(rec *record) bool {
	if lang, ok := strings.CutPrefix(rec.raw, "```"); ok && len(rec.cells) <= 1 && len(lang) <= len("ndjson") {
		return false
	}
	if s.format == CSV {
		return strings.TrimPrefix(rec.raw, "\ufeff") != s.layout.Header && (rec.err != nil || !split.Blank(rec.cells))
	}
	return rec.err == nil || strings.Trim(rec.raw, " \t[]") != "" || len(rec.raw) > 64
}

// fill reads until buf has gained a line end, so that a long line is not
// scanned again for each block.
func (s *scanner) fill(ctx context.Context) error {
	parts, size := []string{s.buf}, len(s.buf)
	if size == 0 {
		parts = nil // a single block is joined without a copy
	}
	for {
		block, err := s.more(ctx)
		if s.atEOF = errors.Is(err, io.EOF); s.atEOF {
			err = nil
		}
		parts, size = append(parts, block), size+len(block)
		if err != nil || s.atEOF || size > MaxLine || strings.ContainsAny(block, "\r\n") {
			s.buf = strings.Join(parts, "")
			s.valid = utf8.ValidString(s.buf)
			return err
		}
	}
}
