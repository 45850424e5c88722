package split

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

var (
	errNotObject = errors.New("it is not a JSON object")
	errTooDeep   = fmt.Errorf("it is nested more than %d deep", maxDepth)
)

// JSON appends the members of the object that line holds. It also takes what
// common writers emit beyond the standard: NaN and Infinity as bare words,
// and a comma or the bracket that ends an array after the object.
func JSON(cells []Cell, line string) ([]Cell, error) {
	p := jsonParser{s: line}
	if !p.take('{') {
		return cells, errNotObject
	}
	for first := true; !p.take('}'); first = false {
		if len(cells) == MaxCells {
			return cells, errTooWide
		}
		if !first && !p.take(',') {
			return cells, p.want("a comma or a closing brace")
		}
		if !p.take('"') {
			return cells, p.want("a key in double quotes")
		}
		key, err := p.str()
		if err != nil {
			return cells, err
		}
		if !p.take(':') {
			return cells, p.want("a colon")
		}
		c, err := p.value()
		if err != nil {
			return cells, err
		}
		c.Key = key
		cells = append(cells, c)
	}
	if !p.take(',') {
		p.take(']')
	}
	p.space()
	if p.i < len(p.s) {
		return cells, p.want("the end of the line")
	}
	return cells, nil
}

type jsonParser struct {
	s string
	i int
}

func (p *jsonParser) want(what string) error {
	if p.i >= len(p.s) {
		return fmt.Errorf("invalid JSON: the line ends where %s is expected", what)
	}
	return fmt.Errorf("invalid JSON: %s is expected at byte %d", what, p.i+1)
}

func (p *jsonParser) space() {
	for p.i < len(p.s) && (p.s[p.i] == ' ' || p.s[p.i] == '\t' || p.s[p.i] == '\n' || p.s[p.i] == '\r') {
		p.i++
	}
}

func (p *jsonParser) take(b byte) bool {
	p.space()
	if p.i < len(p.s) && p.s[p.i] == b {
		p.i++
		return true
	}
	return false
}

func (p *jsonParser) value() (Cell, error) {
	if p.take('"') {
		text, err := p.str()
		return Cell{Text: text, Kind: String}, err
	}
	if p.i < len(p.s) && (p.s[p.i] == '[' || p.s[p.i] == '{') {
		return p.nested()
	}
	start := p.i
	for p.i < len(p.s) && p.s[p.i] > ' ' && p.s[p.i] != ',' && p.s[p.i] != '}' {
		p.i++
	}
	switch word := p.s[start:p.i]; word {
	case "null":
		return Cell{}, nil
	case "true", "false", "NaN", "Infinity", "-Infinity":
		return Cell{Text: word, Kind: Bare}, nil
	default:
		if !numeric(word) {
			p.i = start
			return Cell{}, p.want("a value")
		}
		return Cell{Text: word, Kind: Bare}, nil
	}
}

// numeric reports whether s has the form -1.5e+3, or less of it.
func numeric(s string) bool {
	digits := func() bool {
		n := 0
		for n < len(s) && s[n]-'0' <= 9 {
			n++
		}
		s = s[n:]
		return n > 0
	}
	skip := func(a, b byte) bool {
		if s == "" || s[0] != a && s[0] != b {
			return false
		}
		s = s[1:]
		return true
	}
	skip('-', '-')
	if !digits() || skip('.', '.') && !digits() {
		return false
	}
	if skip('e', 'E') {
		skip('+', '-')
		return digits() && s == ""
	}
	return s == ""
}

// nested finds the end of an array or object without recursion, and only then
// lets encoding/json check it.
func (p *jsonParser) nested() (Cell, error) {
	start := p.i
	for depth := 0; p.i < len(p.s); {
		b := p.s[p.i]
		p.i++
		switch b {
		case '"':
			if _, err := p.str(); err != nil {
				return Cell{}, err
			}
		case '[', '{':
			depth++
			if depth > maxDepth {
				return Cell{}, errTooDeep
			}
		case ']', '}':
			if depth--; depth > 0 {
				continue
			}
			text := p.s[start:p.i]
			if !json.Valid([]byte(text)) {
				return Cell{}, fmt.Errorf("invalid JSON in the value that starts at byte %d", start+1)
			}
			return Cell{Text: onOneLine(text), Kind: Nested}, nil
		}
	}
	return Cell{}, p.want("a closing bracket")
}

// onOneLine takes the indentation out of valid JSON that spans lines.
func onOneLine(text string) string {
	var compact bytes.Buffer
	if !strings.ContainsAny(text, "\r\n") || json.Compact(&compact, []byte(text)) != nil {
		return text
	}
	return compact.String()
}

// str reads a string whose opening quote has been taken.
func (p *jsonParser) str() (string, error) {
	start := p.i
	for p.i < len(p.s) && p.s[p.i] != '\\' {
		if p.i++; p.s[p.i-1] == '"' {
			return p.s[start : p.i-1], nil
		}
	}
	out := []byte(p.s[start:p.i])
	for p.i < len(p.s) {
		switch b := p.s[p.i]; b {
		case '"':
			p.i++
			return string(out), nil
		case '\\':
			r, ok := p.escape()
			if !ok {
				return "", p.want("a valid escape")
			}
			out = utf8.AppendRune(out, r)
		default:
			out = append(out, b)
			p.i++
		}
	}
	return "", p.want("a closing quote")
}

// escape reads one escape, or a pair of surrogates. It refuses half a pair,
// which encoding/json would replace without a word.
func (p *jsonParser) escape() (rune, bool) {
	s := p.s[p.i:]
	if len(s) >= 2 {
		if k := strings.IndexByte(`"\/bfnrt`, s[1]); k >= 0 {
			p.i += 2
			return rune("\"\\/\b\f\n\r\t"[k]), true
		}
	}
	r, ok := codeUnit(s)
	if !ok {
		return 0, false
	}
	if utf16.IsSurrogate(r) {
		low, _ := codeUnit(s[6:])
		if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
			return 0, false
		}
		p.i += 6
	}
	p.i += 6
	return r, true
}

func codeUnit(s string) (rune, bool) {
	if len(s) < 6 || s[:2] != `\u` {
		return 0, false
	}
	n, err := strconv.ParseUint(s[2:6], 16, 16)
	return rune(n), err == nil
}
