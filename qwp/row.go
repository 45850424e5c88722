package qwp

import (
	"strconv"
	"strings"

	"github.com/qferry/qferry/internal/wire"
)

// Field is the value of one column in a row.
type Field struct {
	Name  string
	Value Value
}

// Row is one row of a table.
type Row struct {
	Table     string
	Fields    []Field // those that are not null, in column order
	Timestamp Value   // the designated timestamp; null asks for the server's time
}

// Get returns the field with that name in any letter case, or null.
func (r Row) Get(name string) Value {
	for _, f := range r.Fields {
		if f.Name == name {
			return f.Value
		}
	}
	key := wire.Fold(name)
	for _, f := range r.Fields {
		if wire.Fold(f.Name) == key {
			return f.Value
		}
	}
	return Value{}
}

// String returns the row for people to read, with text values quoted:
//
//	trades symbol="BTC" price=64000.5 @2024-01-02T03:04:05.000000Z
func (r Row) String() string {
	var b strings.Builder
	b.WriteString(r.Table)
	for _, f := range r.Fields {
		text := f.Value.String()
		if t := f.Value.typ; t == TypeSymbol || t == TypeVarchar || t == TypeChar {
			text = strconv.Quote(text)
		}
		b.WriteString(" " + f.Name + "=" + text)
	}
	if !r.Timestamp.IsNull() {
		b.WriteString(" @" + r.Timestamp.String())
	}
	return b.String()
}
