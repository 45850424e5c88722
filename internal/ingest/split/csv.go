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
	for i := 0; ; i++ {
		if len(cells) == MaxCells {
			return cells, Line(buf, atEOF), errTooWide
		}
		for i < len(buf) && buf[i] == ' ' && delim != ' ' {
			i++
		}
		// The cell is filled in place: building and then copying it takes twice as long.
		cells = slices.Grow(cells, 1)[:len(cells)+1]
		c := &cells[len(cells)-1]
		c.Kind = Null
		if i < len(buf) && buf[i] == '"' {
			text, end, err := quoted(buf, i, delim, atEOF)
			switch {
			case end < 0:
				return cells, -1, nil
			case err == nil:
				c.Text, c.Kind, i = text, Quoted, end
			case delim != '\t': // many writers of TSV never quote, so there the quote is text
				return cells, Line(buf, atEOF), err
			}
		}
		if c.Kind != Quoted {
			start := i
			for i < len(buf) {
				if b := buf[i]; b == delim || b <= '\r' && (b == '\n' || b == '\r') {
					break
				}
				i++
			}
			if c.Text = Trim(buf[start:i]); c.Text != "" {
				c.Kind = Bare
			}
		}
		if i == len(buf) && !atEOF {
			return cells, -1, nil
		}
		if i == len(buf) || buf[i] != delim {
			return cells, i, nil
		}
	}
}

// quoted reads the field whose opening quote is at buf[start]. It returns the
// index of the delimiter or line end after it, or -1 if more text is needed.
func quoted(buf string, start int, delim byte, atEOF bool) (text string, end int, err error) {
	end = start + 1
	doubled := false
	for {
		n := strings.IndexByte(buf[end:], '"')
		if n < 0 {
			if !atEOF {
				return "", -1, nil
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
