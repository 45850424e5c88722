// Package split cuts text into records and records into cells, for CSV and
// JSON, and works out how a CSV file is laid out. It does no I/O.
package split

import (
	"strings"

	"github.com/qferry/qferry/qwp"
)

// Limits on one record.
const (
	MaxCells = 2048 // as many as a table has columns
	maxDepth = 64   // of nested JSON arrays and objects
)

// A Kind says how a cell was written, which bears on its type.
type Kind uint8

// The kinds of cell.
const (
	Null   Kind = iota // nothing between two delimiters, or JSON null
	Bare               // CSV without quotes, or a JSON number or boolean
	Quoted             // CSV in quotes, which says nothing of its type
	String             // a JSON string
	Nested             // a JSON array or object, as written
)

// A Cell is one value, unquoted and unescaped. Its strings share memory with
// the text that it was cut from.
type Cell struct {
	Key  string // in formats whose records name their own columns
	Text string
	Kind Kind
	Type qwp.Type // in formats that state one
}

// Trim removes the spaces, tabs and no-break spaces around s.
func Trim(s string) string {
	if s != "" && int8(s[0]) > ' ' && int8(s[len(s)-1]) > ' ' { // both are visible ASCII
		return s
	}
	return strings.Trim(s, " \t\u00a0")
}

// Blank reports whether the cells hold nothing but white space.
func Blank(cells []Cell) bool {
	for i := range cells {
		if Trim(cells[i].Text) != "" {
			return false
		}
	}
	return true
}

// Line returns the length of the first line of buf without its line end, or
// -1 if that line may go on.
func Line(buf string, atEOF bool) int {
	if n := strings.IndexAny(buf, "\r\n"); n >= 0 {
		return n
	}
	if atEOF {
		return len(buf)
	}
	return -1
}
