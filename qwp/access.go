package qwp

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/qferry/qferry/internal/wire"
)

// Type returns v's type, which is 0 for null.
func (v Value) Type() Type { return v.typ }

// IsNull reports whether v is null.
func (v Value) IsNull() bool { return v.typ == 0 }

// Equal reports whether v and w have the same type and content. Floats are
// compared by their bits, so NaN equals itself, and decimals as numbers, so 1.5
// equals 1.50.
func (v Value) Equal(w Value) bool {
	return v == w || v.typ == w.typ && v.typ.isDecimal() && v.Decimal().equal(w.Decimal())
}

// Bool returns a BOOLEAN.
func (v Value) Bool() bool { return v.typ == TypeBoolean && v.num != 0 }

// Int64 returns a BYTE, SHORT, INT or LONG, the code unit of a CHAR, or a DATE
// or timestamp in its own unit.
func (v Value) Int64() int64 {
	switch v.typ {
	case TypeByte, TypeShort, TypeInt, TypeLong, TypeChar, TypeDate, TypeTimestamp, TypeTimestampNanos:
		return int64(v.num)
	}
	return 0
}

// Float64 returns a FLOAT or DOUBLE.
func (v Value) Float64() float64 {
	switch v.typ {
	case TypeFloat:
		return float64(math.Float32frombits(uint32(v.num)))
	case TypeDouble:
		return math.Float64frombits(v.num)
	}
	return 0
}

// Text returns a SYMBOL, VARCHAR or CHAR.
func (v Value) Text() string {
	switch v.typ {
	case TypeSymbol, TypeVarchar:
		return v.str
	case TypeChar:
		return string(rune(v.num))
	}
	return ""
}

// Time returns a DATE or timestamp, in UTC.
func (v Value) Time() time.Time {
	switch v.typ {
	case TypeDate:
		return time.UnixMilli(int64(v.num)).UTC()
	case TypeTimestamp:
		return time.UnixMicro(int64(v.num)).UTC()
	case TypeTimestampNanos:
		return time.Unix(0, int64(v.num)).UTC()
	}
	return time.Time{}
}

// Bytes returns a copy of a BINARY.
func (v Value) Bytes() []byte {
	if v.typ != TypeBinary {
		return nil
	}
	return []byte(v.str)
}

// UUID returns a UUID, in the form that UUIDValue takes.
func (v Value) UUID() (id [16]byte) {
	if v.typ == TypeUUID {
		copy(id[:], v.str)
		slices.Reverse(id[:])
	}
	return id
}

// Long256 returns the words of a LONG256, low word first.
func (v Value) Long256() [4]uint64 {
	if v.typ != TypeLong256 {
		return [4]uint64{}
	}
	return wire.ReadInt256([]byte(v.str))
}

// IPv4 returns an IPv4.
func (v Value) IPv4() netip.Addr {
	if v.typ != TypeIPv4 {
		return netip.Addr{}
	}
	var b [4]byte
	binary.BigEndian.PutUint32(b[:], uint32(v.num))
	return netip.AddrFrom4(b)
}

// Geohash returns a GEOHASH and its precision.
func (v Value) Geohash() (hash uint64, bits int) {
	if v.typ != TypeGeohash {
		return 0, 0
	}
	return v.num, int(v.param)
}

// Decimal returns a value of any of the decimal types.
func (v Value) Decimal() Decimal {
	if !v.typ.isDecimal() {
		return Decimal{}
	}
	return Decimal{wire.ReadInt256([]byte(v.str)), int(v.param)}
}

// Array returns a copy of a DOUBLE_ARRAY, in row-major order.
func (v Value) Array() (shape []int, elems []float64) {
	if v.typ != TypeDoubleArray {
		return nil, nil
	}
	return readArray(v, math.Float64frombits)
}

// LongArray returns a copy of a LONG_ARRAY, in row-major order.
func (v Value) LongArray() (shape []int, elems []int64) {
	if v.typ != TypeLongArray {
		return nil, nil
	}
	return readArray(v, func(bits uint64) int64 { return int64(bits) })
}

// readArray has a type parameter that allows strings for the sake of String.
func readArray[E float64 | int64 | string](v Value, elem func(bits uint64) E) ([]int, []E) {
	b := []byte(v.str[1:])
	shape := make([]int, v.param)
	for i := range shape {
		shape[i], b = int(le.Uint32(b)), b[4:]
	}
	elems := make([]E, len(b)/8)
	for i := range elems {
		elems[i] = elem(le.Uint64(b[8*i:]))
	}
	return shape, elems
}

// String returns v as text that loses nothing, given its type:
//
//	null            null
//	floats          the shortest text that parses back; NaN, +Inf, -Inf
//	text            as it is, unquoted; half of a surrogate pair as \ud83d
//	times           RFC 3339 in UTC, with 3, 6 or 9 decimals by unit
//	BINARY, LONG256 0x and hexadecimal
//	GEOHASH         its bits, as 0s and 1s
//	arrays          [[1,2],[3,4]]; with no elements [], or with its shape: [](2x0)
func (v Value) String() string {
	switch v.typ {
	case 0:
		return "null"
	case TypeBoolean:
		return strconv.FormatBool(v.Bool())
	case TypeFloat:
		return formatFloat(v.Float64(), 32)
	case TypeDouble:
		return formatFloat(v.Float64(), 64)
	case TypeChar:
		if utf16.IsSurrogate(rune(v.num)) {
			return fmt.Sprintf(`\u%04x`, v.num)
		}
		return v.Text()
	case TypeSymbol, TypeVarchar:
		return v.str
	case TypeDate:
		return v.Time().Format("2006-01-02T15:04:05.000Z")
	case TypeTimestamp:
		return v.Time().Format("2006-01-02T15:04:05.000000Z")
	case TypeTimestampNanos:
		return v.Time().Format("2006-01-02T15:04:05.000000000Z")
	case TypeBinary:
		return "0x" + hex.EncodeToString(v.Bytes())
	case TypeUUID:
		id := v.UUID()
		return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	case TypeLong256:
		return "0x" + unsignedBig([]byte(v.str)).Text(16)
	case TypeIPv4:
		return v.IPv4().String()
	case TypeGeohash:
		return fmt.Sprintf("%0*b", int(v.param), v.num)
	case TypeDecimal64, TypeDecimal128, TypeDecimal256:
		return v.Decimal().String()
	case TypeDoubleArray:
		return formatArray(readArray(v, func(b uint64) string { return formatFloat(math.Float64frombits(b), 64) }))
	case TypeLongArray:
		return formatArray(readArray(v, func(b uint64) string { return strconv.FormatInt(int64(b), 10) }))
	}
	return strconv.FormatInt(int64(v.num), 10)
}

func formatFloat(f float64, bits int) string {
	if abs := math.Abs(f); abs != 0 && (abs < 1e-6 || abs >= 1e21) {
		return strconv.FormatFloat(f, 'e', -1, bits)
	}
	return strconv.FormatFloat(f, 'f', -1, bits)
}

func formatArray(shape []int, elems []string) string {
	if len(shape) == 1 {
		return "[" + strings.Join(elems, ",") + "]"
	}
	if len(elems) == 0 { // nesting would lose [0, 5] and take gigabytes for [1e9, 0]
		dims := make([]string, len(shape))
		for i, n := range shape {
			dims[i] = strconv.Itoa(n)
		}
		return "[](" + strings.Join(dims, "x") + ")"
	}
	var parts []string
	for part := range slices.Chunk(elems, len(elems)/shape[0]) {
		parts = append(parts, formatArray(shape[1:], part))
	}
	return "[" + strings.Join(parts, ",") + "]"
}
