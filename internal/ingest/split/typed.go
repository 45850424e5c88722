package split

import (
	"strconv"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/qwp"
)

// Typed returns the cell for a value of a format that states types. Its text reads back as the same value.
func Typed(v qwp.Value) Cell {
	c := Cell{Type: v.Type(), Kind: Bare}
	switch c.Type {
	case qwp.TypeDouble:
		c.Text = strconv.FormatFloat(v.Float64(), 'g', -1, 64)
	case qwp.TypeFloat:
		c.Text = strconv.FormatFloat(v.Float64(), 'g', -1, 32)
	case qwp.TypeBoolean, qwp.TypeInt, qwp.TypeLong, qwp.TypeDecimal64, qwp.TypeDecimal128, qwp.TypeDecimal256:
		c.Text = v.String()
	case qwp.TypeDoubleArray:
		c.Text, c.Kind = v.String(), Nested
	default:
		c.Text, c.Kind = v.String(), String
	}
	return c
}

// AppendJSON appends a cell of a format that states types as a JSON value.
func AppendJSON(b []byte, c Cell) []byte {
	switch {
	case c.Kind == Null:
		return append(b, "null"...)
	case c.Kind == Nested, c.Kind == Bare && (c.Type == qwp.TypeBoolean || numeric(c.Text)):
		return append(b, c.Text...)
	}
	return export.AppendJSONString(b, c.Text)
}
