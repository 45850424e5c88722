package split

import (
	"strings"

	"github.com/qferry/qferry/internal/export"
)

// Gap returns the length of what stands before the next object of a JSON document: white space,
// and the brackets and commas of the array that holds the objects.
func Gap(buf string) int { return len(buf) - len(strings.TrimLeft(buf, " \t\r\n,[]\ufeff")) }

// Element returns the length of the value at the start of buf, which may span lines, or -1 if
// more text is needed. It goes by quotes and brackets alone, and leaves the checking to [JSON].
func Element(buf string, atEOF bool) int {
	depth, inString := 0, false
	for i := 0; i < len(buf); i++ {
		switch b := buf[i]; {
		case inString && b == '\\':
			i++
		case inString:
			inString = b != '"' && b != '\n' // no string spans lines, so a stray quote stops there
		case b == '"':
			inString = true
		case b == '{' || b == '[':
			depth++
		case depth == 0 && i > 0 && strings.IndexByte(",]\r\n", b) >= 0:
			return i
		case b == '}' || b == ']':
			depth--
			if depth <= 0 {
				return i + 1
			}
		}
	}
	if atEOF {
		return len(buf)
	}
	return -1
}

// A Flattener turns the members of nested objects into cells of their own, whose keys are
// dotted paths. The zero value changes nothing.
type Flattener struct {
	All   bool     // every nested object gives way to its members
	Paths []string // without All, these members are copied out, and their objects stay
}

// Flatten flattens the cells of one object.
func (f Flattener) Flatten(cells []Cell) ([]Cell, error) {
	if !f.All && len(f.Paths) == 0 {
		return cells, nil
	}
	top := make([]Cell, len(cells))
	copy(top, cells)
	cells = cells[:0]
	var err error
	for i := 0; i < len(top) && err == nil; i++ {
		cells, err = f.add(cells, top[i], true)
	}
	return cells, err
}

// add recurses no deeper than maxDepth, which JSON has checked.
func (f Flattener) add(cells []Cell, c Cell, topLevel bool) ([]Cell, error) {
	isObject := c.Kind == Nested && c.Text[0] == '{' && c.Key != export.TypesKey
	wanted, holdsWanted := f.match(c.Key)
	if f.All && !isObject || !f.All && (topLevel || wanted) {
		if len(cells) == MaxCells {
			return cells, errTooWide
		}
		cells = append(cells, c)
	}
	if !isObject || !f.All && !holdsWanted {
		return cells, nil
	}
	members, err := JSON(nil, c.Text)
	for i := 0; i < len(members) && err == nil; i++ {
		member := members[i]
		member.Key = c.Key + "." + member.Key
		cells, err = f.add(cells, member, false)
	}
	return cells, err
}

// match reports whether key is one of the paths, and whether one of them leads through it.
func (f Flattener) match(key string) (is, leadsThrough bool) {
	for _, path := range f.Paths {
		is = is || strings.EqualFold(path, key)
		leadsThrough = leadsThrough || len(path) > len(key) && path[len(key)] == '.' && strings.EqualFold(path[:len(key)], key)
	}
	return is, leadsThrough
}
