package batch

import (
	"encoding/binary"
	"slices"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

var le = binary.LittleEndian

// A column collects one column of a block, mostly in its wire form. The
// exceptions: a BOOLEAN takes a byte, a timestamp is plain, and a decimal is 32
// bytes followed by its own scale.
type column struct {
	data    []byte
	present presence
	layout
	seen      int // the table's serial when it was last looked up
	beforeRow int // the length of data before the latest loose row
	id        int // differs from those of the table's other columns

	name    string
	ends    []byte      // of strings and binaries, as u32 offsets
	dict    *dictionary // of this block alone, if the shared one is full
	decimal decimalRange
}

// width returns the bytes that a value takes in column.data, or 0 if that varies.
func (k kind) width() int {
	switch t := k.typ(); {
	case t == qwp.TypeBoolean:
		return 1
	case t == qwp.TypeGeohash:
		return (k.param() + 7) / 8
	case t == qwp.TypeTimestamp, t == qwp.TypeTimestampNanos:
		return 8
	case wire.DecimalDigits(byte(t)) > 0:
		return decimalSize
	default:
		return wire.Width(byte(t))
	}
}

func (c *column) reset() {
	c.data, c.ends = c.data[:0], c.ends[:0]
	c.present.reset()
	c.decimal = decimalRange{}
	if c.dict != nil {
		c.dict.Truncate(0)
	}
}

// room returns the n bytes that follow c.data, to be stored to before c.data is
// extended over them.
func (c *column) room(n int) []byte {
	if cap(c.data)-len(c.data) < n {
		c.data = slices.Grow(c.data, n)
	}
	return c.data[len(c.data) : len(c.data)+n]
}

// putWord appends the low width bytes of word.
func (c *column) putWord(word uint64, width int) {
	n := len(c.data)
	if cap(c.data)-n < 8 {
		c.data = append(c.data, make([]byte, 8)...)
	}
	le.PutUint64(c.data[n:n+8], word)
	c.data = c.data[:n+width]
}

// offsetSize is that of an element of column.ends.
const offsetSize = 4

// endValue notes that a string or binary ends where c.data does.
func (c *column) endValue() { c.ends = le.AppendUint32(c.ends, uint32(len(c.data))) }

// putLarge appends a value that a Row has staged in its scratch.
func (c *column) putLarge(value []byte) {
	c.data = append(c.data, value...)
	if c.kind.typ() == qwp.TypeBinary {
		c.endValue()
	}
}

// putString appends a VARCHAR.
func (c *column) putString(text string) {
	c.data = append(c.data, text...)
	c.endValue()
}

// encode appends the column's data for a block of rows rows.
func (c *column) encode(dst []byte, rows int, ownDictionary bool) []byte {
	if c.present.count == rows && !c.hasTopGeohash() {
		dst = append(dst, 0)
	} else {
		dst = c.present.appendNulls(append(dst, 1), rows)
	}
	switch t := c.kind.typ(); t {
	case qwp.TypeTimestamp, qwp.TypeTimestampNanos:
		return wire.AppendTimestamps(dst, c.data)
	case qwp.TypeBoolean:
		return packBits(dst, c.data)
	case qwp.TypeDecimal64, qwp.TypeDecimal128, qwp.TypeDecimal256:
		return alignDecimals(dst, c.data, wire.Width(byte(t)))
	case qwp.TypeVarchar, qwp.TypeBinary:
		dst = append(le.AppendUint32(dst, 0), c.ends...)
	case qwp.TypeGeohash:
		dst = append(dst, byte(c.kind.param()))
	case qwp.TypeSymbol:
		if ownDictionary {
			dst = append(binary.AppendUvarint(dst, uint64(c.dict.Len())), c.dict.Entries(0, c.dict.Len())...)
		}
	}
	return append(dst, c.data...)
}

// hasTopGeohash reports whether the column needs a bitmap although it has no nulls.
func (c *column) hasTopGeohash() bool {
	if c.kind.typ() != qwp.TypeGeohash || c.kind.param()%8 != 0 {
		return false
	}
	for value := range slices.Chunk(c.data, int(c.width)) {
		var hash [8]byte
		copy(hash[:], value)
		if wire.GeohashNeedsBitmap(le.Uint64(hash[:]), c.kind.param()) {
			return true
		}
	}
	return false
}

func packBits(dst, values []byte) []byte {
	for eight := range slices.Chunk(values, 8) {
		var packed byte
		for i, v := range eight {
			packed |= v << i
		}
		dst = append(dst, packed)
	}
	return dst
}
