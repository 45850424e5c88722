package split

import "strings"

// record is CSV for the rarer dialects, which are kept out of its quick loop.
func (d Dialect) record(cells []Cell, buf string, atEOF bool) ([]Cell, int, error) {
	for at := d.skipPadding(buf, 0); len(cells) < MaxCells; {
		c, end, err := d.field(buf, at)
		switch {
		case end == len(buf) && !atEOF:
			return cells, -1, nil
		case err != nil:
			return cells, Line(buf, atEOF), err
		}
		cells = append(cells, c)
		if d.Aligned {
			end = d.skipPadding(buf, end)
			at = end
		} else {
			at = d.skipPadding(buf, min(end+1, len(buf)))
		}
		if end == len(buf) && !atEOF {
			return cells, -1, nil
		}
		if end == len(buf) || buf[end] == '\n' || buf[end] == '\r' {
			return cells, end, nil
		}
	}
	return cells, Line(buf, atEOF), errTooWide
}

// skipPadding passes over the blanks at buf[at] that do not each end a field.
func (d Dialect) skipPadding(buf string, at int) int {
	for at < len(buf) && (d.Aligned && buf[at] == '\t' || buf[at] == ' ' && (d.Aligned || d.Delimiter != ' ')) {
		at++
	}
	return at
}

func (d Dialect) endsField(b byte) bool {
	return b == d.Delimiter || b == '\n' || b == '\r' || d.Aligned && b == '\t'
}

// field reads the field at buf[start]. It returns the index of the delimiter or line end
// after it, or len(buf).
func (d Dialect) field(buf string, start int) (c Cell, end int, err error) {
	if start < len(buf) && buf[start] == '"' {
		return d.quotedField(buf, start)
	}
	for end = start; end < len(buf) && !d.endsField(buf[end]); end++ {
		if d.Backslash && buf[end] == '\\' && end+1 < len(buf) {
			end++
		}
	}
	text := Trim(buf[start:end])
	if text == "" {
		return Cell{}, end, nil
	}
	return Cell{Text: d.unescape(text, false), Kind: Bare}, end, nil
}

func (d Dialect) quotedField(buf string, start int) (c Cell, end int, err error) {
	for end = start + 1; end < len(buf); end++ {
		switch {
		case d.Backslash && buf[end] == '\\', strings.HasPrefix(buf[end:], `""`):
			end++
		case buf[end] == '"':
			c = Cell{Text: d.unescape(buf[start+1:end], true), Kind: Quoted}
			end++
			if !d.Aligned {
				end = d.skipPadding(buf, end)
			}
			if end < len(buf) && !d.endsField(buf[end]) {
				return Cell{}, end, errAfterQuote
			}
			return c, end, nil
		}
	}
	return Cell{}, len(buf), errOpenQuote
}

// unescape undoes doubled quotes and backslashes. A backslash that escapes nothing known stays,
// as in \N and C:\Users.
func (d Dialect) unescape(text string, inQuotes bool) string {
	if !strings.ContainsAny(text, `\"`) {
		return text
	}
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		b := text[i]
		switch {
		case inQuotes && strings.HasPrefix(text[i:], `""`):
			i++
		case d.Backslash && b == '\\' && i+1 < len(text):
			next := text[i+1]
			if k := strings.IndexByte("nrt", next); k >= 0 {
				b = "\n\r\t"[k]
				i++
			} else if d.endsField(next) || strings.IndexByte(`\"'`, next) >= 0 {
				b = next
				i++
			}
		}
		out.WriteByte(b)
	}
	return out.String()
}
