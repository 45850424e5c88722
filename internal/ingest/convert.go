package ingest

import (
	"fmt"
	"math"
	"strconv"

	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

// A misfit is why a cell has no value of its column's type.
type misfit struct {
	problem string   // follows the cell's text
	wider   qwp.Type // one that would hold it, or 0
}

func (m *misfit) explain(c *column, text string) error {
	return fmt.Errorf("%s in column %s %s", quote(text), quote(c.source), m.describe(c))
}

// describe returns the problem, with the flag that would mend it.
func (m *misfit) describe(c *column) string {
	if m.wider == 0 {
		return m.problem
	}
	return m.problem + " (--types " + typeFlag(c, m.wider) + " would take it)"
}

// convert returns the value of a cell that is not null. The value may be.
func (r *rules) convert(c *column, typ qwp.Type, in *split.Cell) (qwp.Value, *misfit) {
	switch typ {
	case qwp.TypeSymbol:
		return qwp.SymbolValue(in.Text), nil
	case qwp.TypeVarchar:
		return qwp.VarcharValue(in.Text), nil
	case qwp.TypeDouble:
		if v, whole, scale := cell.Simple(in.Text, true); whole > 0 && (scale == 0 || r.mark(c) == '.') {
			return qwp.DoubleValue(cell.SimpleFloat(v, scale)), nil
		}
	case qwp.TypeLong:
		if v, whole, scale := cell.Simple(in.Text, true); whole > 0 && scale == 0 {
			return qwp.LongValue(v), nil
		}
	case qwp.TypeChar:
		if v, ok := cell.Literal(typ, in.Text); ok {
			return v, nil
		}
	}
	var (
		v    qwp.Value
		bad  *misfit
		text = split.Trim(in.Text)
	)
	switch {
	case isNumber(typ):
		v, bad = r.number(c, typ, text)
	case isTime(typ):
		v, bad = r.time(c, typ, text)
	case typ == qwp.TypeBoolean:
		b, ok := cell.Bool(text)
		if v = qwp.BoolValue(b || text == "1"); !ok && text != "0" && text != "1" {
			bad = &misfit{"is not true or false", qwp.TypeVarchar}
		}
	default:
		var ok bool
		if v, ok = cell.Literal(typ, text); !ok {
			bad = &misfit{"is not a " + typ.String(), qwp.TypeVarchar}
		}
	}
	if bad != nil && cell.Missing(text) {
		return qwp.Value{}, nil
	}
	return v, bad
}

// parseNumber reads text under the decimal mark, which the first number to
// show it settles for a pipe whose start did not.
func (r *rules) parseNumber(c *column, n *cell.Number, text string) *misfit {
	if !n.Parse(text) {
		return &misfit{"is not a number", qwp.TypeVarchar}
	}
	mark := r.mark(c)
	if mark == 0 {
		switch mark = '.'; {
		case r.needsMark(c, n.Form):
			return &misfit{problem: markAdvice}
		case n.Form == cell.Point, n.Form == cell.EitherPoint:
			r.DecimalMark = '.'
		case n.Form == cell.Comma:
			mark, r.DecimalMark = ',', ','
		}
	}
	if !n.Settle(mark) {
		return &misfit{problem: fmt.Sprintf("is not a number with %q as its decimal mark (see --decimal-mark)", mark)}
	}
	return nil
}

// number converts to a numeric type. A type that was asked for rounds as that
// type does and drops leading zeros; an inferred one never changes a value.
func (r *rules) number(c *column, typ qwp.Type, text string) (qwp.Value, *misfit) {
	var n cell.Number
	if bad := r.parseNumber(c, &n, text); bad != nil {
		return qwp.Value{}, bad
	}
	inferred := c.given == 0 && c.declared == 0
	if inferred && n.Code {
		return qwp.Value{}, &misfit{"is a code, which a number would change", qwp.TypeVarchar}
	}
	switch typ {
	case qwp.TypeDouble:
		f, ok := n.Float(64)
		if !ok || inferred && !n.FitsDouble() {
			return qwp.Value{}, &misfit{"does not fit a DOUBLE exactly", qwp.TypeVarchar}
		}
		return qwp.DoubleValue(f), nil
	case qwp.TypeFloat:
		f, ok := n.Float(32)
		if !ok {
			return qwp.Value{}, &misfit{"is out of range for a FLOAT", qwp.TypeDouble}
		}
		return qwp.FloatValue(float32(f)), nil
	case qwp.TypeDecimal64, qwp.TypeDecimal128, qwp.TypeDecimal256:
		_, own := n.Size()
		if c.declared != 0 && c.given == 0 {
			return decimal(&n, typ, own)
		}
		v, bad := decimal(&n, typ, c.scale)
		if bad != nil && !inferred { // the table may be there already, and have room
			return decimal(&n, typ, own)
		}
		return v, bad
	}
	v, ok := n.Int64(0)
	switch {
	case !ok || inferred && v == math.MinInt64:
		if n.Real {
			return qwp.Value{}, &misfit{"is not a whole number that a " + typ.String() + " holds", qwp.TypeDouble}
		}
		return qwp.Value{}, &misfit{"is out of range for a " + typ.String(), qwp.TypeDecimal256}
	case typ == qwp.TypeLong:
		return qwp.LongValue(v), nil
	case typ == qwp.TypeInt && v == int64(int32(v)):
		return qwp.IntValue(int32(v)), nil
	case typ == qwp.TypeShort && v == int64(int16(v)):
		return qwp.ShortValue(int16(v)), nil
	case typ == qwp.TypeByte && v == int64(int8(v)):
		return qwp.ByteValue(int8(v)), nil
	}
	return qwp.Value{}, &misfit{"is out of range for " + typ.String(), qwp.TypeLong}
}

func decimal(n *cell.Number, typ qwp.Type, scale int) (qwp.Value, *misfit) {
	if digits, ok := n.Scaled(scale); ok {
		if n.Neg {
			digits = "-" + digits
		}
		if d, err := qwp.ParseDecimal(digits + "e-" + strconv.Itoa(scale)); err == nil {
			if v, err := qwp.DecimalValue(typ, d); err == nil {
				return v, nil
			}
		}
	}
	return qwp.Value{}, &misfit{"does not fit the column's " + typ.String(), qwp.TypeVarchar}
}
