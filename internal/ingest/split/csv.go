package split

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

var (
	errOpenQuote  = errors.New("a quote is opened and never closed")
	errAfterQuote = errors.New("text follows a closing quote: a quote inside a field must be doubled")
	errTooWide    = fmt.Errorf("it has more than %d fields", MaxCells)
)

// CSV appends the cells of the first record of buf. It returns the record's
// length without its line end, or -1 if more text is needed.
//
// With an error the length is that of the first line alone, so that one stray
// quote does not take the lines after it along.
func CSV(cells []Cell, buf string, delim byte, atEOF bool) ([]Cell, int, error) {
	for i := 0; len(cells) < MaxCells; i++ {
		text, kind, end := plainField(buf, i, delim)
		if kind == Null {
			var err error
			if text, kind, end, err = anyField(buf, i, delim, atEOF); err != nil {
				return cells, Line(buf, atEOF), err
			}
		}
		// The cell is filled in place: building and then copying it is far slower.
		if len(cells) == cap(cells) {
			cells = slices.Grow(cells, 1)
		}
		cells = cells[:len(cells)+1]
		c := &cells[len(cells)-1]
		c.Text, c.Kind, i = text, kind, end
		if i == len(buf) && !atEOF {
			return cells, -1, nil
		}
		if i == len(buf) || buf[i] != delim {
			return cells, i, nil
		}
	}
	return cells, Line(buf, atEOF), errTooWide
}

// plainField is the quick way to read most fields: those with no padding and
// no doubled quote. For any other it returns Null.
func plainField(buf string, start int, delim byte) (text string, kind Kind, end int) {
	if start == len(buf) {
		return "", Null, 0
	}
	if end = start; buf[start] == '"' {
		n := strings.IndexByte(buf[start+1:], '"')
		if n < 0 {
			return "", Null, 0
		}
		text, kind, end = buf[start+1:start+1+n], Quoted, start+n+2
	} else {
		for end < len(buf) && buf[end] != delim && int8(buf[end]) > ' ' {
			end++
		}
		text, kind = buf[start:end], Bare
	}
	if end == start || end == len(buf) || buf[end] != delim && buf[end] != '\n' && buf[end] != '\r' {
		return "", Null, 0
	}
	return text, kind, end
}

// anyField reads the field at buf[start]. It returns the index of the
// delimiter or line end after it, or len(buf).
func anyField(buf string, start int, delim byte, atEOF bool) (text string, kind Kind, end int, err error) {
	for start < len(buf) && buf[start] == ' ' && delim != ' ' {
		start++
	}
	if start < len(buf) && buf[start] == '"' {
		// Many writers of TSV never quote, so there a malformed field is text.
		if text, end, err = quoted(buf, start, delim, atEOF); err == nil || delim != '\t' {
			return text, Quoted, end, err
		}
	}
	for end = start; end < len(buf) && buf[end] != delim && buf[end] != '\n' && buf[end] != '\r'; {
		end++
	}
	if text = Trim(buf[start:end]); text != "" {
		kind = Bare
	}
	return text, kind, end, nil
}

// quoted is anyField for a field whose opening quote is at buf[start].
func quoted(buf string, start int, delim byte, atEOF bool) (text string, end int, err error) {
	end = start + 1
	doubled := false
	for {
		n := strings.IndexByte(buf[end:], '"')
		if n < 0 {
			if !atEOF {
				return "", len(buf), nil
			}
			return "", 0, errOpenQuote
		}
		end += n + 1
		if end == len(buf) || buf[end] != '"' {
			break
		}
		end++
		doubled = true
	}
	text = buf[start+1 : end-1]
	for end < len(buf) && buf[end] == ' ' && delim != ' ' {
		end++
	}
	if end < len(buf) && buf[end] != delim && buf[end] != '\n' && buf[end] != '\r' {
		return "", 0, errAfterQuote
	}
	if doubled {
		text = strings.ReplaceAll(text, `""`, `"`)
	}
	return text, end, nil
}

// LineEnd returns the length of the line end at the start of buf.
func LineEnd(buf string) int {
	if strings.HasPrefix(buf, "\r\n") {
		return 2
	}
	return min(len(buf), 1)
}
