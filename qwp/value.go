package qwp

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/qferry/qferry/internal/wire"
)

var le = binary.LittleEndian

// Value is one immutable value of any column type. The zero Value is null.
//
// An accessor returns the zero of its result for a Value of another type.
// Patterns that the server reads back as null, such as NaN and the lowest
// int64, are ordinary values here.
type Value struct {
	typ   Type
	param uint8  // a decimal's scale, a geohash's bits, an array's rank
	num   uint64 // types of up to 8 bytes, bar decimals; integers sign-extended
	str   string // the others, as on the wire
}

// BoolValue returns a BOOLEAN.
func BoolValue(v bool) Value {
	if v {
		return Value{typ: TypeBoolean, num: 1}
	}
	return Value{typ: TypeBoolean}
}

// ByteValue returns a BYTE.
func ByteValue(v int8) Value { return Value{typ: TypeByte, num: uint64(v)} }

// ShortValue returns a SHORT.
func ShortValue(v int16) Value { return Value{typ: TypeShort, num: uint64(v)} }

// IntValue returns an INT.
func IntValue(v int32) Value { return Value{typ: TypeInt, num: uint64(v)} }

// LongValue returns a LONG.
func LongValue(v int64) Value { return Value{typ: TypeLong, num: uint64(v)} }

// FloatValue returns a FLOAT.
func FloatValue(v float32) Value { return Value{typ: TypeFloat, num: uint64(math.Float32bits(v))} }

// DoubleValue returns a DOUBLE.
func DoubleValue(v float64) Value { return Value{typ: TypeDouble, num: math.Float64bits(v)} }

// SymbolValue returns a SYMBOL.
func SymbolValue(v string) Value { return Value{typ: TypeSymbol, str: v} }

// VarcharValue returns a VARCHAR.
func VarcharValue(v string) Value { return Value{typ: TypeVarchar, str: v} }

// BinaryValue returns a BINARY that holds a copy of v.
func BinaryValue(v []byte) Value { return Value{typ: TypeBinary, str: string(v)} }

// CharValue returns a CHAR, which is one UTF-16 code unit.
func CharValue(v uint16) Value { return Value{typ: TypeChar, num: uint64(v)} }

// TimestampValue returns a TIMESTAMP, counted from the Unix epoch.
func TimestampValue(micros int64) Value { return Value{typ: TypeTimestamp, num: uint64(micros)} }

// TimestampNanosValue returns a TIMESTAMP_NANOS, counted from the Unix epoch.
func TimestampNanosValue(nanos int64) Value {
	return Value{typ: TypeTimestampNanos, num: uint64(nanos)}
}

// DateValue returns a DATE, counted from the Unix epoch.
func DateValue(millis int64) Value { return Value{typ: TypeDate, num: uint64(millis)} }

// UUIDValue returns a UUID from its bytes in the order they are written, as a
// uuid.UUID holds them.
func UUIDValue(v [16]byte) Value {
	slices.Reverse(v[:])
	return Value{typ: TypeUUID, str: string(v[:])}
}

// Long256Value returns a LONG256 from its words, low word first.
func Long256Value(words [4]uint64) Value {
	var buf [32]byte
	return Value{typ: TypeLong256, str: string(wire.Int256(words).Append(buf[:0]))}
}

// IPv4Value returns an IPv4. Any other kind of address is an error.
func IPv4Value(addr netip.Addr) (Value, error) {
	if addr = addr.Unmap(); !addr.Is4() {
		return Value{}, fmt.Errorf("qwp: %v is not an IPv4 address", addr)
	}
	b := addr.As4()
	return Value{typ: TypeIPv4, num: uint64(binary.BigEndian.Uint32(b[:]))}, nil
}

// GeohashValue returns a GEOHASH of the lowest bits of hash, from 1 to 60.
func GeohashValue(hash uint64, bits int) (Value, error) {
	if bits < 1 || bits > wire.MaxGeoBits {
		return Value{}, fmt.Errorf("qwp: geohash precision %d is outside 1 to %d", bits, wire.MaxGeoBits)
	}
	return Value{typ: TypeGeohash, param: uint8(bits), num: hash & (1<<bits - 1)}, nil
}

// DecimalValue returns d as one of the three decimal types, which must have
// room for its digits and its scale.
func DecimalValue(t Type, d Decimal) (Value, error) {
	switch {
	case !t.isDecimal():
		return Value{}, fmt.Errorf("qwp: %v is not a decimal type", t)
	case d.Err() != nil:
		return Value{}, fmt.Errorf("qwp: %w", d.Err())
	case max(d.unscaled.Digits(), d.scale) > t.digits():
		return Value{}, fmt.Errorf("qwp: %v does not fit %v", d, t)
	}
	var buf [32]byte
	return Value{typ: t, param: uint8(d.scale), str: string(d.unscaled.Append(buf[:0])[:t.width()])}, nil
}

// DoubleArrayValue returns a DOUBLE_ARRAY of 1 to 32 dimensions that holds a
// copy of elems, which are in row-major order.
func DoubleArrayValue(shape []int, elems []float64) (Value, error) {
	return arrayValue(TypeDoubleArray, shape, elems, math.Float64bits)
}

// LongArrayValue is DoubleArrayValue for a LONG_ARRAY.
func LongArrayValue(shape []int, elems []int64) (Value, error) {
	return arrayValue(TypeLongArray, shape, elems, func(v int64) uint64 { return uint64(v) })
}

func arrayValue[E float64 | int64](t Type, shape []int, elems []E, bits func(E) uint64) (Value, error) {
	if len(shape) < 1 || len(shape) > wire.MaxRank {
		return Value{}, fmt.Errorf("qwp: array rank %d is outside 1 to %d", len(shape), wire.MaxRank)
	}
	b := append(make([]byte, 0, 1+4*len(shape)+8*len(elems)), byte(len(shape)))
	count := int64(1)
	for _, n := range shape {
		if n < 0 || n > math.MaxInt32 {
			return Value{}, fmt.Errorf("qwp: array dimension %d is out of range", n)
		}
		count = min(count*int64(n), math.MaxInt32)
		b = le.AppendUint32(b, uint32(n))
	}
	if count != int64(len(elems)) {
		return Value{}, fmt.Errorf("qwp: array shape %v does not match its %d elements", shape, len(elems))
	}
	for _, e := range elems {
		b = le.AppendUint64(b, bits(e))
	}
	return Value{typ: t, param: uint8(len(shape)), str: string(b)}, nil
}
