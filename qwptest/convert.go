package qwptest

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/big"
	"net/netip"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/qferry/qferry/qwp"
)

// convert converts a non-null value between types that allowed has passed.
func convert(v qwp.Value, to Column) (qwp.Value, *nack) {
	switch from := v.Type(); {
	case from == to.Type && !isDecimal(from):
		return v, nil
	case from == qwp.TypeVarchar:
		return fromText(v.Text(), to)
	case from == qwp.TypeBinary:
		return fromText(string(v.Bytes()), to)
	case to.Type == qwp.TypeVarchar, to.Type == qwp.TypeSymbol:
		return fromText(asText(v), to)
	case isDecimal(to.Type):
		return toDecimal(v.String(), to)
	case to.Type == qwp.TypeDate, isTimestamp(to.Type):
		return toTime(v, to)
	case isFloat(from):
		return fromFloat(v.Float64(), to)
	case v.Bool():
		return fromInt(1, to)
	}
	return fromInt(v.Int64(), to)
}

func asText(v qwp.Value) string {
	switch text := v.String(); {
	case v.Type() == qwp.TypeChar: // only the low byte survives
		return string([]byte{byte(v.Int64())})
	case isFloat(v.Type()) && strings.Trim(text, "-0123456789") == "":
		return text + ".0"
	default:
		return text
	}
}

func fromInt(i int64, to Column) (qwp.Value, *nack) {
	var v qwp.Value
	var most int64
	switch to.Type {
	case qwp.TypeByte:
		v, most = qwp.ByteValue(int8(i)), math.MaxInt8
	case qwp.TypeShort:
		v, most = qwp.ShortValue(int16(i)), math.MaxInt16
	case qwp.TypeInt:
		v, most = qwp.IntValue(int32(i)), math.MaxInt32
	case qwp.TypeLong:
		return qwp.LongValue(i), nil
	case qwp.TypeIPv4:
		if i != math.MinInt32 {
			v, _ = qwp.IPv4Value(netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(i)))))
		}
		return v, nil
	default:
		return fromFloat(float64(i), to)
	}
	if v.Int64() != i {
		return v, mismatch("integer value %d out of range for %v [column=%s, min=%d, max=%d]", i, to.Type, to.Name, -most-1, most)
	}
	return v, nil
}

func fromFloat(f float64, to Column) (qwp.Value, *nack) {
	switch {
	case to.Type == qwp.TypeFloat:
		return qwp.FloatValue(float32(f)), nil
	case to.Type == qwp.TypeDouble:
		return qwp.DoubleValue(f), nil
	case f != math.Trunc(f) || f < -(1<<63) || f >= 1<<63:
		return qwp.Value{}, mismatch("double value %s loses precision when converted to %v [column=%s]", asText(qwp.DoubleValue(f)), to.Type, to.Name)
	}
	return fromInt(int64(f), to)
}

// toTime converts between timestamp units, and takes any other number as a
// count of the column's own.
func toTime(v qwp.Value, to Column) (qwp.Value, *nack) {
	switch ticks := v.Int64(); {
	case to.Type == qwp.TypeDate:
		return qwp.DateValue(ticks), nil
	case to.Type == qwp.TypeTimestamp && v.Type() == qwp.TypeTimestampNanos:
		return qwp.TimestampValue(ticks / 1000), nil
	case to.Type == qwp.TypeTimestamp:
		return qwp.TimestampValue(ticks), nil
	case v.Type() != qwp.TypeTimestamp:
		return qwp.TimestampNanosValue(ticks), nil
	case ticks > math.MaxInt64/1000 || ticks < math.MinInt64/1000:
		return qwp.Value{}, mismatch("timestamp overflow converting micros to nanos: %d", ticks)
	default:
		return qwp.TimestampNanosValue(ticks * 1000), nil
	}
}

// toDecimal takes a number as qwp.Value.String writes it.
func toDecimal(text string, to Column) (qwp.Value, *nack) {
	exact, finite := new(big.Rat).SetString(text)
	if !finite {
		return qwp.Value{}, nil
	}
	if places, _ := exact.FloatPrec(); places > to.Scale {
		return qwp.Value{}, mismatch("decimal value %s loses precision when converted to %s [column=%s]", text, to.typeName(), to.Name)
	}
	scaled := exact.FloatString(to.Scale)
	if whole, _, _ := strings.Cut(scaled, "."); len(strings.TrimLeft(whole, "-0")) <= to.Precision-to.Scale {
		if d, err := qwp.ParseDecimal(scaled); err == nil {
			if v, err := qwp.DecimalValue(to.Type, d); err == nil {
				return v, nil
			}
		}
	}
	return qwp.Value{}, mismatch("decimal value %s overflows %s [column=%s]", text, to.typeName(), to.Name)
}

func fromText(s string, to Column) (qwp.Value, *nack) {
	switch t := to.Type; {
	case t == qwp.TypeVarchar:
		return qwp.VarcharValue(s), nil
	case t == qwp.TypeBinary:
		return qwp.BinaryValue([]byte(s)), nil
	case isInt(t):
		if i, err := strconv.ParseInt(s, 10, 64); err == nil {
			return fromInt(i, to)
		}
	case isFloat(t):
		if f, err := strconv.ParseFloat(s, 64); err == nil && !strings.ContainsAny(s, "_xX") {
			return fromFloat(f, to)
		}
	case isDecimal(t):
		if d, err := qwp.ParseDecimal(s); err == nil {
			return toDecimal(d.String(), to)
		}
	case t == qwp.TypeDate, isTimestamp(t):
		if at, ok := parseTime(s); ok && t == qwp.TypeDate {
			return qwp.DateValue(at.UnixMilli()), nil
		} else if ok {
			return toTime(qwp.TimestampValue(at.UnixMicro()), to)
		}
	default:
		if v, ok := parseOther(s, to); ok {
			return v, nil
		}
	}
	return qwp.Value{}, mismatch("cannot parse %s from string [value=%s, column=%s]", to.typeName(), s, to.Name)
}

func parseTime(s string) (time.Time, bool) {
	s = strings.Replace(s, " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, s); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

func parseOther(s string, to Column) (qwp.Value, bool) {
	switch to.Type {
	case qwp.TypeSymbol:
		return qwp.SymbolValue(s), utf8.ValidString(s)
	case qwp.TypeBoolean:
		yes := s == "1" || strings.EqualFold(s, "true")
		return qwp.BoolValue(yes), yes || s == "0" || strings.EqualFold(s, "false")
	case qwp.TypeChar:
		for _, first := range s {
			return qwp.CharValue(utf16.AppendRune(nil, first)[0]), true
		}
		return qwp.Value{}, true
	case qwp.TypeUUID:
		b, err := hex.DecodeString(strings.ReplaceAll(s, "-", ""))
		if err != nil || len(b) != 16 {
			return qwp.Value{}, false
		}
		v := qwp.UUIDValue([16]byte(b))
		return v, strings.EqualFold(v.String(), s)
	case qwp.TypeLong256:
		return parseLong256(s)
	}
	return parseGeohash(s, to.Bits)
}

func parseLong256(s string) (qwp.Value, bool) {
	digits, ok := strings.CutPrefix(s, "0x")
	if !ok || digits == "" || len(digits) > 64 {
		return qwp.Value{}, false
	}
	b, err := hex.DecodeString(strings.Repeat("0", 64-len(digits)) + digits)
	if err != nil {
		return qwp.Value{}, false
	}
	var words [4]uint64
	for i := range words {
		words[i] = binary.BigEndian.Uint64(b[24-8*i:])
	}
	return qwp.Long256Value(words), true
}

// parseGeohash reads base-32 text of at least the column's precision.
func parseGeohash(s string, bits int) (qwp.Value, bool) {
	chars := (bits + 4) / 5
	if len(s) < chars {
		return qwp.Value{}, false
	}
	var hash uint64
	for _, c := range strings.ToLower(s[:chars]) {
		digit := strings.IndexRune("0123456789bcdefghjkmnpqrstuvwxyz", c)
		if digit < 0 {
			return qwp.Value{}, false
		}
		hash = hash<<5 | uint64(digit)
	}
	v, err := qwp.GeohashValue(hash>>(5*chars-bits), bits)
	return v, err == nil
}
