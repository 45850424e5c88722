package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
)

// The column type codes.
const (
	Boolean        = 0x01
	Byte           = 0x02
	Short          = 0x03
	Int            = 0x04
	Long           = 0x05
	Float          = 0x06
	Double         = 0x07
	Symbol         = 0x09
	Timestamp      = 0x0A
	Date           = 0x0B
	UUID           = 0x0C
	Long256        = 0x0D
	Geohash        = 0x0E
	Varchar        = 0x0F
	TimestampNanos = 0x10
	DoubleArray    = 0x11
	LongArray      = 0x12
	Decimal64      = 0x13
	Decimal128     = 0x14
	Decimal256     = 0x15
	Char           = 0x16
	Binary         = 0x17
	IPv4           = 0x18
)

var widths = [256]uint8{
	Byte: 1, Short: 2, Char: 2, Int: 4, Float: 4, IPv4: 4,
	Long: 8, Double: 8, Date: 8, Timestamp: 8, TimestampNanos: 8, Decimal64: 8,
	UUID: 16, Decimal128: 16, Long256: 32, Decimal256: 32,
}

// Width returns the bytes that one plain value of a type takes, or 0 if the
// type alone does not tell.
func Width(typ byte) int { return int(widths[typ]) }

// DecimalDigits returns how many digits a decimal type holds, and 0 for any other.
func DecimalDigits(typ byte) int {
	switch typ {
	case Decimal64:
		return 18
	case Decimal128:
		return 38
	case Decimal256:
		return MaxDecimalDigits
	}
	return 0
}

var errTruncated = errors.New("truncated")

// Reader finds the parts of a payload. The first failure stays in Err, and
// from then on results mean nothing. Slices that it returns alias Rest.
type Reader struct {
	Rest []byte
	Err  error
}

func (r *Reader) fail(err error) {
	if r.Err == nil {
		r.Err = err
	}
	r.Rest = nil
}

func (r *Reader) take(n int) []byte {
	if n > len(r.Rest) {
		r.fail(errTruncated)
		return nil
	}
	b := r.Rest[:n:n]
	r.Rest = r.Rest[n:]
	return b
}

// since returns what was read after Rest was from.
func (r *Reader) since(from []byte) []byte {
	n := len(from) - len(r.Rest)
	return from[:n:n]
}

func (r *Reader) u8() byte {
	if b := r.take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

// Count reads a varint of at most limit. what names it in the error.
func (r *Reader) Count(what string, limit int) int {
	v, n := binary.Uvarint(r.Rest)
	switch {
	case n == 0:
		r.fail(errTruncated)
	case n < 0:
		r.fail(fmt.Errorf("%s overflows 64 bits", what))
	case v > uint64(limit):
		r.fail(fmt.Errorf("%s %d is above the limit of %d", what, v, limit))
	default:
		r.Rest = r.Rest[n:]
		return int(v)
	}
	return 0
}

// Text reads a varint length and that many bytes.
func (r *Reader) Text() []byte { return r.take(r.Count("text length", math.MaxInt32)) }

func (r *Reader) texts(n int) []byte {
	from := r.Rest
	for ; n > 0 && r.Err == nil; n-- {
		r.Text()
	}
	return r.since(from)
}

// Block is the header of a table block:
//
//	text table | varint rows | varint columns
//
// The schema follows, a text name and a u8 type for each column, and then each
// column's data.
type Block struct {
	Table         []byte
	Rows, Columns int
}

// Block reads a block's header.
func (r *Reader) Block() Block {
	var b Block
	b.Table = r.take(r.Count("table name length", MaxNameLen))
	if len(b.Table) == 0 {
		r.fail(errors.New("empty table name"))
	}
	b.Rows = r.Count("row count", MaxRows)
	b.Columns = r.Count("column count", MaxColumns)
	return b
}

// Schema moves past n column definitions and returns a Reader of them.
func (r *Reader) Schema(n int) Reader {
	from := r.Rest
	for ; n > 0 && r.Err == nil; n-- {
		r.ColumnDef()
	}
	return Reader{Rest: r.since(from)}
}

// ColumnDef reads one column's name and type.
func (r *Reader) ColumnDef() (name []byte, typ byte) {
	name = r.take(r.Count("column name length", MaxNameLen))
	return name, r.u8()
}

// Column is one column's data, with every length in it checked:
//
//	u8 has bitmap | bitmap, a set bit for each null row | prefix | non-null values
type Column struct {
	Nulls   []byte // nil without a bitmap
	Count   int    // non-null values
	Param   int    // a decimal's scale, a geohash's bits, or the size of a symbol column's own dictionary
	Gorilla bool   // Values is for a GorillaReader
	Index   []byte // Count+1 u32 offsets into Values, or the texts of that dictionary
	Values  []byte
}

// Column reads the data of a column in a message with the given flags.
func (r *Reader) Column(typ byte, rows int, flags byte) Column {
	c := Column{Count: rows}
	if r.u8() != 0 {
		if c.Nulls = r.take((rows + 7) / 8); r.Err != nil {
			return Column{}
		}
		c.Count -= countBits(c.Nulls, rows)
	}
	switch typ {
	case Boolean:
		c.Values = r.take((c.Count + 7) / 8)
	case Symbol:
		if flags&FlagDelta == 0 {
			c.Param = r.Count("dictionary size", MaxSymbols)
			c.Index = r.texts(c.Param)
		}
		c.Values = r.varints(c.Count)
	case Timestamp, TimestampNanos:
		c.Values, c.Gorilla = r.timestamps(c.Count, flags)
	case Geohash:
		if c.Param = r.Count("geohash precision", MaxGeoBits); c.Param == 0 {
			r.fail(errors.New("geohash precision is 0"))
		}
		c.Values = r.take(c.Count * ((c.Param + 7) / 8))
	case Varchar, Binary:
		c.Index = r.take(4 * (c.Count + 1))
		c.Values = r.take(r.lastOffset(c.Index))
	case DoubleArray, LongArray:
		from := r.Rest
		for i := 0; i < c.Count && r.Err == nil; i++ {
			r.Array()
		}
		c.Values = r.since(from)
	case Decimal64, Decimal128, Decimal256:
		c.Param = int(r.u8())
		c.Values = r.take(c.Count * Width(typ))
	default:
		if Width(typ) == 0 {
			r.fail(fmt.Errorf("unknown column type 0x%02x", typ))
		}
		c.Values = r.take(c.Count * Width(typ))
	}
	return c
}

// countBits counts the set bits among the first n. The padding may be anything.
func countBits(bitmap []byte, n int) int {
	set := 0
	for _, b := range bitmap[:n/8] {
		set += bits.OnesCount8(b)
	}
	if n%8 != 0 {
		set += bits.OnesCount8(bitmap[n/8] << (8 - n%8))
	}
	return set
}

func (r *Reader) varints(n int) []byte {
	b, i := r.Rest, 0
	for ; n >= 8 && i+8 <= len(b); i += 8 {
		n -= bits.OnesCount64(^le.Uint64(b[i:]) & 0x8080808080808080)
	}
	for ; n > 0 && i < len(b); i++ {
		n -= int(^b[i] >> 7)
	}
	if n > 0 {
		r.fail(errTruncated)
		return nil
	}
	return r.take(i)
}

func (r *Reader) timestamps(n int, flags byte) (values []byte, gorilla bool) {
	encoding := byte(encodingPlain)
	if flags&FlagGorilla != 0 {
		encoding = r.u8()
	}
	switch {
	case encoding > encodingGorilla:
		r.fail(fmt.Errorf("unknown timestamp encoding 0x%02x", encoding))
		return nil, false
	case encoding == encodingPlain || n <= 2:
		return r.take(8 * n), false
	}
	return r.take(gorillaSize(r.Rest, n)), true
}

func (r *Reader) lastOffset(index []byte) int {
	var last uint32
	for i := 0; i < len(index); i += 4 {
		off := le.Uint32(index[i:])
		if off < last || off > math.MaxInt32 || i == 0 && off != 0 {
			r.fail(fmt.Errorf("string offset %d is invalid: %d", i/4, off))
			return 0
		}
		last = off
	}
	return int(last)
}

// Array reads one array and returns all of it:
//
//	u8 rank | an i32 length for each dimension | 8-byte elements
func (r *Reader) Array() []byte {
	from := r.Rest
	rank := int(r.u8())
	if rank < 1 || rank > MaxRank {
		r.fail(fmt.Errorf("array rank %d is outside 1 to %d", rank, MaxRank))
	}
	size := int64(8)
	for dims := r.take(4 * rank); len(dims) > 0; dims = dims[4:] {
		n := int32(le.Uint32(dims))
		if n < 0 {
			r.fail(fmt.Errorf("array dimension %d is negative", n))
			return nil
		}
		size = min(size*int64(n), math.MaxInt32) // saturates, as a later 0 makes it valid
	}
	r.take(int(size))
	return r.since(from)
}
