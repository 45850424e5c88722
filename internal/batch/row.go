package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"slices"
	"time"
	"unicode/utf16"
	"unsafe"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// ErrInvalidRow is documented in package sender.
var ErrInvalidRow = errors.New("qferry: invalid row")

// A kind is a wire type, with in its high byte what else the values of a column
// must share: a geohash's precision or an array's rank. Zero is null.
type kind uint16

func kindOf(t qwp.Type, param int) kind { return kind(t) | kind(param)<<8 }
func (k kind) typ() qwp.Type            { return qwp.Type(k & 0xFF) }
func (k kind) param() int               { return int(k >> 8) }

// A cell is one staged value. Only the one of text and bits that its kind uses is set.
type cell struct {
	name string // "" for the designated timestamp
	text string // of a symbol or string
	bits uint64 // a small value, or where a larger one is in Row.scratch
	kind kind
}

// A Row is a row being built. Setters only stage their values, so they take no
// lock, and a row that turns out bad has touched nothing.
type Row struct {
	table   string
	started bool
	// cells[:n] are staged. The rest are left from earlier rows, so that a setter
	// can tell, by comparing pointers, that the row has the shape of the last.
	cells    []cell
	n        int
	reshaped bool // a name or kind has changed since a batch last planned the row
	scratch  []byte
	// The first fault that a setter found, and in which column.
	fault       error
	faultColumn string

	inline [6]cell
}

var (
	errUnfinished = errors.New("Table was called before the previous row was ended, or after a column; or two goroutines share the Sender")
	errNoTable    = errors.New("the row was not started with Table")
	errEmptyName  = errors.New("the name is empty")
)

// Init spares a new row's first few cells an allocation.
func (r *Row) Init() { r.cells = r.inline[:] }

// Reset forgets the row.
func (r *Row) Reset() {
	r.started, r.n, r.scratch = false, 0, r.scratch[:0]
	if r.fault != nil {
		r.fault = nil
	}
}

// Started reports whether any of a row has been staged.
func (r *Row) Started() bool { return r.started || r.n > 0 }

// fail makes the row invalid, unless it is so already.
func (r *Row) fail(column string, cause error) {
	if r.fault == nil {
		r.fault, r.faultColumn, r.reshaped = cause, column, true
	}
}

// invalid returns the error of a row. An empty column means none. It cuts names short, as their
// length may be the fault.
func invalid(table, column string, cause error) error {
	if column == "" {
		return fmt.Errorf("%w: table %.200q: %w", ErrInvalidRow, table, cause)
	}
	return fmt.Errorf("%w: table %.200q, column %.200q: %w", ErrInvalidRow, table, column, cause)
}

// identical reports whether two strings are the same one in memory, as a name
// that is a constant always is.
func identical(a, b string) bool {
	return unsafe.StringData(a) == unsafe.StringData(b) && len(a) == len(b)
}

// Table starts the row.
func (r *Row) Table(name string) {
	if r.Started() {
		r.fail("", errUnfinished)
		r.n, r.scratch = 0, r.scratch[:0] // or a program that ends no row would fill the memory
	}
	if r.started = true; !identical(r.table, name) {
		r.table, r.reshaped = name, true
	}
}

// add stages a cell, whose text or bits the caller then sets.
func (r *Row) add(name string, k kind) *cell {
	if r.n == len(r.cells) {
		r.cells = append(r.cells, cell{})
	}
	c := &r.cells[r.n]
	r.n++
	// This is identical, spelt out so that the setters stay small enough to inline.
	if c.kind != k || len(c.name) != len(name) || unsafe.StringData(c.name) != unsafe.StringData(name) {
		c.name, c.kind, r.reshaped = name, k, true
	}
	return c
}

func (r *Row) small(name string, t qwp.Type, bits uint64) { r.add(name, kind(t)).bits = bits }

// large stages what has been appended to scratch since start.
func (r *Row) large(name string, k kind, start int) {
	if len(r.scratch) > math.MaxInt32 {
		r.fail(name, errors.New("the value is too large to send"))
	}
	r.add(name, k).bits = uint64(start)<<32 | uint64(len(r.scratch)-start)
}

func (r *Row) bytesOf(c *cell) []byte { return r.scratch[c.bits>>32:][:uint32(c.bits)] }

// Null stages no value, but still has the name checked.
func (r *Row) Null(name string) { r.add(name, 0) }

// Symbol stages a SYMBOL.
func (r *Row) Symbol(name, v string) { r.add(name, kind(qwp.TypeSymbol)).text = v }

// String stages a VARCHAR.
func (r *Row) String(name, v string) { r.add(name, kind(qwp.TypeVarchar)).text = v }

// Bool stages a BOOLEAN.
func (r *Row) Bool(name string, v bool) {
	var bit uint64
	if v {
		bit = 1
	}
	r.small(name, qwp.TypeBoolean, bit)
}

// Int stages a value of an integer type, or a count of a time type's unit.
func (r *Row) Int(name string, t qwp.Type, v int64) { r.add(name, kind(t)).bits = uint64(v) }

// Float32 stages a FLOAT.
func (r *Row) Float32(name string, v float32) {
	r.small(name, qwp.TypeFloat, uint64(math.Float32bits(v)))
}

// Float64 stages a DOUBLE. Through small it would not be inlined.
func (r *Row) Float64(name string, v float64) {
	r.add(name, kind(qwp.TypeDouble)).bits = math.Float64bits(v)
}

// Char stages a CHAR.
func (r *Row) Char(name string, v rune) {
	if v < 0 || v > math.MaxUint16 || utf16.IsSurrogate(v) {
		r.fail(name, fmt.Errorf("%U is not a character of one UTF-16 unit", v))
	}
	r.small(name, qwp.TypeChar, uint64(v))
}

// Time stages a TIMESTAMP, TIMESTAMP_NANOS or DATE.
func (r *Row) Time(name string, t qwp.Type, v time.Time) {
	n, ok := ticks(t, v)
	if !ok {
		r.fail(name, fmt.Errorf("%v is out of range for %v", v.UTC(), t))
	}
	r.Int(name, t, n)
}

// UUID stages a UUID.
func (r *Row) UUID(name string, v [16]byte) {
	start := len(r.scratch)
	r.scratch = appendUUID(r.scratch, &v)
	r.large(name, kind(qwp.TypeUUID), start)
}

func appendUUID(dst []byte, v *[16]byte) []byte {
	dst = le.AppendUint64(dst, binary.BigEndian.Uint64(v[8:]))
	return le.AppendUint64(dst, binary.BigEndian.Uint64(v[:8]))
}

// IPv4 stages an IPv4. The zero Addr is null.
func (r *Row) IPv4(name string, v netip.Addr) {
	switch v = v.Unmap(); {
	case !v.IsValid():
		r.Null(name)
	case !v.Is4():
		r.fail(name, fmt.Errorf("%v is not an IPv4 address", v))
	default:
		octets := v.As4()
		r.small(name, qwp.TypeIPv4, uint64(binary.BigEndian.Uint32(octets[:])))
	}
}

// Binary stages a copy of v as BINARY. Nil is null.
func (r *Row) Binary(name string, v []byte) {
	if v == nil {
		r.Null(name)
		return
	}
	start := len(r.scratch)
	r.scratch = append(r.scratch, v...)
	r.large(name, kind(qwp.TypeBinary), start)
}

// Long256 stages a LONG256. Nil is null.
func (r *Row) Long256(name string, v *big.Int) {
	switch {
	case v == nil:
		r.Null(name)
	case v.Sign() < 0 || v.BitLen() > 256:
		r.fail(name, errors.New("a LONG256 must be from 0 to 2^256-1"))
	default:
		var be [32]byte
		v.FillBytes(be[:])
		var words [4]uint64
		for i := range words {
			words[i] = binary.BigEndian.Uint64(be[24-8*i:])
		}
		r.words(name, words)
	}
}

func (r *Row) words(name string, v [4]uint64) {
	start := len(r.scratch)
	r.scratch = wire.Int256(v).Append(r.scratch)
	r.large(name, kind(qwp.TypeLong256), start)
}

// Geohash stages a GEOHASH of the given precision.
func (r *Row) Geohash(name string, hash uint64, bits int) {
	switch {
	case bits < 1 || bits > wire.MaxGeoBits:
		r.fail(name, fmt.Errorf("a geohash has 1 to %d bits, not %d", wire.MaxGeoBits, bits))
	case hash>>bits != 0:
		r.fail(name, fmt.Errorf("geohash %#x has more than %d bits", hash, bits))
	default:
		r.add(name, kindOf(qwp.TypeGeohash, bits)).bits = hash
	}
}

// Decimal stages a decimal of the wire type t, which must be wide enough.
func (r *Row) Decimal(name string, t qwp.Type, v qwp.Decimal) {
	if err := v.Err(); err != nil {
		r.fail(name, err)
		return
	}
	unscaled := wire.Int256(v.Words())
	r.unscaled(name, t, &unscaled, v.Scale())
}

func (r *Row) unscaled(name string, t qwp.Type, v *wire.Int256, scale int) {
	start := len(r.scratch)
	r.scratch = slices.Grow(r.scratch, decimalSize)[:start+decimalSize]
	putDecimal((*[decimalSize]byte)(r.scratch[start:]), v, scale)
	r.large(name, kind(t), start)
}

// DecimalText stages the decimal that v spells.
func (r *Row) DecimalText(name, v string) {
	d, err := qwp.ParseDecimal(v)
	if err != nil {
		r.fail(name, err)
		return
	}
	r.Decimal(name, qwp.TypeDecimal256, d)
}

// Value stages a decoded value.
func (r *Row) Value(name string, v qwp.Value) {
	switch t := v.Type(); {
	case v.IsNull():
		r.Null(name)
	case t == qwp.TypeBoolean:
		r.Bool(name, v.Bool())
	case t == qwp.TypeFloat:
		r.Float32(name, float32(v.Float64()))
	case t == qwp.TypeDouble:
		r.Float64(name, v.Float64())
	case t == qwp.TypeSymbol:
		r.Symbol(name, v.Text())
	case t == qwp.TypeVarchar:
		r.String(name, v.Text())
	case t == qwp.TypeBinary:
		r.Binary(name, append([]byte{}, v.Bytes()...))
	case t == qwp.TypeUUID:
		r.UUID(name, v.UUID())
	case t == qwp.TypeLong256:
		r.words(name, v.Long256())
	case t == qwp.TypeIPv4:
		r.IPv4(name, v.IPv4())
	case t == qwp.TypeGeohash:
		hash, bits := v.Geohash()
		r.Geohash(name, hash, bits)
	case wire.DecimalDigits(byte(t)) > 0:
		r.Decimal(name, t, v.Decimal())
	case t == qwp.TypeDoubleArray:
		shape, values := v.Array()
		r.Array(name, shape, values)
	case t == qwp.TypeLongArray:
		r.fail(name, errors.New("the server does not check a LONG_ARRAY, so none is sent"))
	default:
		r.Int(name, t, v.Int64())
	}
}
