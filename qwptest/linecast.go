package qwptest

import (
	"math"
	"math/big"
	"net/netip"
	"strings"
	"unicode/utf8"

	"github.com/qferry/qferry/internal/lineproto/parse"
	"github.com/qferry/qferry/qwp"
)

// lineTypeNames holds what QuestDB's errors call the values of a line.
var lineTypeNames = map[qwp.Type]string{
	qwp.TypeSymbol: "TAG", qwp.TypeVarchar: "STRING", qwp.TypeLong: "INTEGER", qwp.TypeDouble: "FLOAT",
	qwp.TypeBoolean: "BOOLEAN", qwp.TypeLong256: "LONG256", qwp.TypeDoubleArray: "ARRAY",
	qwp.TypeTimestamp: "TIMESTAMP", qwp.TypeTimestampNanos: "TIMESTAMP",
}

// lineCast is a field of a line on its way into a column. The line protocol has
// fewer conversions than QWP, and other errors.
type lineCast struct {
	table string
	parse.Literal
	to Column
}

// castLiteral returns what a query reads once field is written to a column.
func castLiteral(table string, field parse.Literal, to Column) (qwp.Value, *writeError) {
	v, failure := lineCast{table, field, to}.cast()
	if failure != nil || readsAsNull(v) {
		return qwp.Value{}, failure
	}
	return v, nil
}

func (c lineCast) cast() (qwp.Value, *writeError) {
	v := c.Value
	switch from, to := v.Type(), c.to.Type; {
	case v.IsNull():
		return v, nil
	case isDecimal(from):
		return c.fromDecimal()
	case from == qwp.TypeDoubleArray:
		return c.fromArray()
	case to == qwp.TypeSymbol:
		return c.toSymbol()
	case from == to:
		return v, nil
	case from == qwp.TypeSymbol && to == qwp.TypeVarchar:
		return qwp.VarcharValue(v.Text()), nil
	case from == qwp.TypeVarchar:
		return c.fromString(v.Text())
	case from == qwp.TypeLong:
		return c.fromInteger(v.Int64())
	case from == qwp.TypeDouble && to == qwp.TypeFloat:
		return qwp.FloatValue(float32(v.Float64())), nil
	case from == qwp.TypeDouble && isDecimal(to):
		return c.floatToDecimal()
	case from == qwp.TypeBoolean && isNumber(to):
		number, _ := convert(v, c.to) // 0 and 1 fit every number
		return number, nil
	case isTimestamp(from) && (isTimestamp(to) || to == qwp.TypeDate):
		return castTime(v, c.to)
	}
	return c.refuseType(lineTypeNames[v.Type()])
}

func (c lineCast) refuse(reason string) (qwp.Value, *writeError) {
	return qwp.Value{}, invalidf("table: %s, column: %s; %s", c.table, c.Name, reason)
}

func (c lineCast) refuseType(from string) (qwp.Value, *writeError) {
	return c.refuse("cast error from protocol type: " + from + " to column type: " + c.to.typeName())
}

func (c lineCast) refuseRange(value string) (qwp.Value, *writeError) {
	return c.refuse("line protocol value: " + value + " is out bounds of column type: " + c.to.typeName())
}

func (c lineCast) refuseRounding(value string) (qwp.Value, *writeError) {
	return c.refuse("value error: converting " + value + " to " + c.to.typeName() + " will result in loss of precision")
}

// spelling returns the value as the line spelled it, without its suffix.
func (c lineCast) spelling() string {
	switch from := c.Value.Type(); {
	case from == qwp.TypeSymbol || from == qwp.TypeVarchar:
		return c.Value.Text()
	case c.Text == nil:
		return asText(c.Value)
	case from == qwp.TypeDouble || from == qwp.TypeBoolean:
		return string(c.Text)
	}
	return string(c.Text[:len(c.Text)-1])
}

func (c lineCast) toSymbol() (qwp.Value, *writeError) {
	text := c.spelling()
	if !utf8.ValidString(text) {
		return qwp.Value{}, writeFailed(c.table, "invalid UTF8 in value for "+strings.ToValidUTF8(text, ""))
	}
	return qwp.SymbolValue(text), nil
}

func (c lineCast) fromArray() (qwp.Value, *writeError) {
	switch shape, _ := c.Value.Array(); {
	case c.to.Type != qwp.TypeDoubleArray:
		return c.refuseType("ARRAY")
	case len(shape) != c.to.Rank:
		return c.refuseType(Column{Type: qwp.TypeDoubleArray, Rank: len(shape)}.typeName())
	}
	return c.Value, nil
}

func (c lineCast) fromInteger(i int64) (qwp.Value, *writeError) {
	switch to := c.to.Type; {
	case isInt(to) && i == math.MinInt64:
		return qwp.Value{}, nil
	case !isNumber(to) && !isDecimal(to) && !isTimestamp(to) && to != qwp.TypeDate:
		return c.refuseType("INTEGER")
	}
	v, n := convert(c.Value, c.to)
	if n != nil {
		return c.refuseRange(c.Value.String())
	}
	return v, nil
}

func (c lineCast) floatToDecimal() (qwp.Value, *writeError) {
	v, n := toDecimal(c.Value.String(), c.to)
	if d, err := qwp.ParseDecimal(string(c.Text)); err == nil { // text may have more digits than a double
		v, n = toDecimal(d.String(), c.to)
	}
	if n != nil {
		return c.refuseRounding(c.spelling())
	}
	return v, nil
}

// fromDecimal follows QuestDB in treating any column as a decimal. One of
// another type has no digits, so only zero gets past the checks, and is then
// written in the wrong format.
func (c lineCast) fromDecimal() (qwp.Value, *writeError) {
	text := c.Value.String()
	exact, _ := new(big.Rat).SetString(text)
	switch places, _ := exact.FloatPrec(); {
	case places > c.to.Scale:
		return c.refuseRounding(text)
	case isDecimal(c.to.Type):
		if v, n := toDecimal(text, c.to); n == nil {
			return v, nil
		}
	case exact.Sign() == 0:
		return qwp.Value{}, corruptingLine("column %q is a %s and is given a decimal zero", c.Name, c.to.typeName())
	}
	return c.refuseRange(exact.FloatString(c.to.Scale))
}

func (c lineCast) fromString(s string) (qwp.Value, *writeError) {
	var v qwp.Value
	ok := false
	switch to := c.to.Type; {
	case to == qwp.TypeGeohash:
		v, ok = parseGeohash(s, c.to.Bits)
		if !ok || !isGeohashText(s) {
			return qwp.Value{}, nil // QuestDB stores NULL and reports success
		}
	case isDecimal(to):
		return c.stringToDecimal(s)
	case to == qwp.TypeChar && len(s) == 1 && s[0] < utf8.RuneSelf:
		v, ok = qwp.CharValue(uint16(s[0])), true
	case to == qwp.TypeUUID, to == qwp.TypeLong256 && len(s)%2 == 0:
		v, ok = parseOther(s, c.to)
	case to == qwp.TypeIPv4:
		v, ok = parseIPv4(s)
	}
	if !ok {
		return c.refuseType("STRING")
	}
	return v, nil
}

// isGeohashText checks the 12 characters that QuestDB reads whatever the column's precision.
func isGeohashText(s string) bool {
	_, ok := parseGeohash(s, 5*min(len(s), 12))
	return ok
}

func (c lineCast) stringToDecimal(s string) (qwp.Value, *writeError) {
	if s == "NaN" || strings.TrimLeft(s, "+-") == "Infinity" {
		return qwp.Value{}, nil
	}
	v, n := fromText(s, c.to)
	if n != nil {
		return c.refuse("value error: " + s + " cannot be converted to column type: " + c.to.typeName())
	}
	return v, nil
}

func parseIPv4(s string) (qwp.Value, bool) {
	if s == "" || s == "null" {
		return qwp.Value{}, true
	}
	addr, err := netip.ParseAddr(s)
	if err != nil || !addr.Is4() {
		return qwp.Value{}, false
	}
	v, err := qwp.IPv4Value(addr)
	return v, err == nil
}

// castTime converts a timestamp for a timestamp or DATE column. It truncates toward zero.
func castTime(v qwp.Value, to Column) (qwp.Value, *writeError) {
	if to.Type == qwp.TypeDate {
		micros, _ := toTime(v, Column{Type: qwp.TypeTimestamp}) // cannot overflow
		return qwp.DateValue(micros.Int64() / 1000), nil
	}
	converted, n := toTime(v, to)
	if n != nil {
		return converted, invalidf("long overflow, timestamp: %d", v.Int64())
	}
	return converted, nil
}
