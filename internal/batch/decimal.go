package batch

import (
	"slices"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// A column holds a decimal as 32 bytes and then its own scale. They are brought to one
// scale when the block is encoded.
const decimalSize = 33

func putDecimal(dst *[decimalSize]byte, unscaled *wire.Int256, scale int) {
	le.PutUint64(dst[0:], unscaled[0])
	le.PutUint64(dst[8:], unscaled[1])
	le.PutUint64(dst[16:], unscaled[2])
	le.PutUint64(dst[24:], unscaled[3])
	dst[decimalSize-1] = byte(scale)
}

// A decimalRange is what the decimals of a column need of its type.
type decimalRange struct {
	whole, scale int // the most digits that one has before and after its point
	// At that scale, a magnitude below this is known to need no more.
	below uint64
}

// holds reports, where that is quick to tell, that a value is within the range.
func (r *decimalRange) holds(value *[decimalSize]byte) bool {
	low := le.Uint64(value[:])
	sign := uint64(int64(low) >> 63)
	high := (le.Uint64(value[8:]) ^ sign) | (le.Uint64(value[16:]) ^ sign) | (le.Uint64(value[24:]) ^ sign)
	return high == 0 && low^sign-sign < r.below && int(value[decimalSize-1]) == r.scale
}

// admit widens the range to hold a value. It reports false if type t has too few digits for that.
func (r *decimalRange) admit(value *[decimalSize]byte, t qwp.Type) bool {
	if r.holds(value) {
		return true
	}
	own := int(value[decimalSize-1])
	whole, scale := max(r.whole, wire.ReadInt256(value[:]).Digits()-own), max(r.scale, own)
	if whole+scale > wire.DecimalDigits(byte(t)) {
		return false
	}
	const digitsOfUint64 = 19
	*r = decimalRange{whole: whole, scale: scale, below: 1}
	for range min(whole+scale, digitsOfUint64) {
		r.below *= 10
	}
	return true
}

// alignDecimals appends decimals at their largest scale, which loses nothing.
func alignDecimals(dst, values []byte, width int) []byte {
	var scale byte
	for i := decimalSize - 1; i < len(values); i += decimalSize {
		scale = max(scale, values[i])
	}
	dst = append(dst, scale)
	dst = slices.Grow(dst, len(values)/decimalSize*width)
	for ; len(values) >= decimalSize; values = values[decimalSize:] {
		own := values[decimalSize-1]
		switch {
		case own != scale:
			aligned, _ := wire.ReadInt256(values).MulPow10(int(scale - own)) // admit saw that it fits
			for _, word := range aligned[:width/8] {
				dst = le.AppendUint64(dst, word)
			}
		case width == 32: // a copy of a constant size needs no call
			dst = dst[:len(dst)+32]
			*(*[32]byte)(dst[len(dst)-32:]) = [32]byte(values)
		default:
			for i := 0; i < width; i += 8 {
				dst = le.AppendUint64(dst, le.Uint64(values[i:]))
			}
		}
	}
	return dst
}
