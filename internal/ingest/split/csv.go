package split

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

var (
	errOpenQuote  = errors.New("a quote is opened and never closed")
	errAfterQuote = errors.New("text follows a closing quote: a quote inside a field must be doubled (see --escape)")
	errTooWide    = fmt.Errorf("it has more than %d fields", MaxCells)
)

// A Dialect says how the fields of a CSV file are told apart.
type Dialect struct {
	Delimiter byte
	Aligned   bool // any run of spaces and tabs is one delimiter; Delimiter is then a space
	Backslash bool // a backslash escapes the next character
}

// csvRecord appends the cells of the first record of buf. It returns the record's
// length without its line end, or -1 if more text is needed.
//
// With an error the length is that of the first line alone, so that one stray
// quote does not take the lines after it along.
func csvRecord(cells []Cell, buf string, d Dialect, atEOF bool) ([]Cell, int, error) {
	if d.Aligned || d.Backslash {
		return d.record(cells, buf, atEOF)
	}
	delim := d.Delimiter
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
	if start == len(buf) || buf[start] == ' ' {
		return "", Null, 0
	}
	if buf[start] == '"' {
		end = indexStop(buf, start+1, '"')
		if end < len(buf) && buf[end] != '"' {
			end += max(strings.IndexByte(buf[end:], '"'), 0)
		}
		if end == len(buf) || buf[end] != '"' {
			return "", Null, 0
		}
		text, kind, end = buf[start+1:end], Quoted, end+1
	} else {
		end = indexStop(buf, start, delim)
		text, kind = buf[start:end], Bare
	}
	if end == start || end == len(buf) || buf[end-1] == ' ' || buf[end] != delim && buf[end] != '\n' && buf[end] != '\r' {
		return "", Null, 0
	}
	return text, kind, end
}

// indexStop returns the index of the first byte from buf[i] on that is stop, a control character
// or not ASCII, or else len(buf). It looks at eight bytes at a time.
func indexStop(buf string, i int, stop byte) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(buf); i += 8 {
		word := binary.LittleEndian.Uint64([]byte(buf[i : i+8]))
		// Subtracting sets the high bit of a byte that was smaller. It can spoil only the bytes after that one.
		found := (word | (word - ones*' ') | ((word ^ ones*uint64(stop)) - ones)) & highBits
		if found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(buf) && buf[i] != stop && int8(buf[i]) >= ' ' {
		i++
	}
	return i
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
