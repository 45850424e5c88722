package wire

import (
	"math/bits"
	"slices"
)

// A Gorilla stream is two plain int64s and then, for each later value, the
// change of the delta. Bits fill each byte from the lowest:
//
//	0                no change
//	1 0      7 bits  two's complement
//	1 1 0    9 bits
//	1 1 1 0  12 bits
//	1 1 1 1  32 bits
const (
	encodingPlain   = 0
	encodingGorilla = 1
)

type bucket struct{ prefix, prefixBits, totalBits uint8 }

// buckets is indexed by the number of leading ones in the prefix.
var buckets = [5]bucket{{0, 1, 1}, {0b01, 2, 9}, {0b011, 3, 12}, {0b0111, 4, 16}, {0b1111, 4, 36}}

// coder turns a change into its bucket's code: change*shift&mask | prefix.
type coder struct{ shift, mask, prefix, size uint64 }

// coders is indexed by the bit length of a zigzagged change. Looking it up
// spares the encoder the branches that jitter would make unpredictable.
var coders = func() (t [33]coder) {
	i := 0
	for n := range t {
		if n > int(buckets[i].totalBits-buckets[i].prefixBits) {
			i++
		}
		b := buckets[i]
		t[n] = coder{1 << b.prefixBits, 1<<b.totalBits - 1, uint64(b.prefix), uint64(b.totalBits)}
	}
	return t
}()

// AppendTimestamps appends the encoding byte and the values of plain, which
// holds little-endian int64s: as a Gorilla stream if there are more than two
// and every change of the delta fits 32 bits, otherwise as they are.
//
// It touches at most 1+len(plain) bytes after dst, and leaves only zeros in those
// that it touches but does not append. It allocates only if dst has less room
// than that. plain must not overlap that room.
func AppendTimestamps(dst, plain []byte) []byte {
	start := len(dst)
	dst = slices.Grow(dst, 1+len(plain))[:start+1+len(plain)]
	out := dst[start+1:]
	if len(plain) > 16 {
		if n, ok := packChanges(out[16:], plain); ok {
			dst[start] = encodingGorilla
			copy(out, plain[:16])
			return dst[:start+1+16+n]
		}
	}
	dst[start] = encodingPlain
	copy(out, plain)
	return dst
}

// packChanges writes the bit stream for the third and later values of plain.
// Each step stores a whole word; out has room, as it has a word for each value.
func packChanges(out, plain []byte) (n int, ok bool) {
	prev := le.Uint64(plain[8:])
	delta := prev - le.Uint64(plain)
	var pos, acc uint64 // in bits; the bits of the byte that pos is in
	for i := 16; i+8 <= len(plain); i += 8 {
		v := le.Uint64(plain[i : i+8])
		change := v - prev - delta
		prev, delta = v, v-prev

		zigzag := change<<1 ^ uint64(int64(change)>>63)
		if zigzag>>32 != 0 {
			return 0, false
		}
		c := &coders[bits.Len32(uint32(zigzag))]
		acc |= (change*c.shift&c.mask | c.prefix) << (pos & 7)
		le.PutUint64(out[pos/8:pos/8+8], acc)
		acc >>= (pos&7 + c.size) & 56
		pos += c.size

		// One look ahead keeps the call out of streams that are merely quiet.
		if zigzag == 0 && i+72 <= len(plain) && le.Uint64(plain[i+64:]) == v+8*delta {
			if run := steadyRun(plain[i+8:], v, delta); run > 0 {
				clear(out[pos/8+1 : (pos+run)/8+1])
				i, pos, prev, acc = i+8*int(run), pos+run, v+run*delta, 0
			}
		}
	}
	return int((pos + 7) / 8), true
}

// steadyRun counts, in eights, the values that go on from v in steps of delta.
func steadyRun(plain []byte, v, delta uint64) uint64 {
	i := 0
	for ; i+64 <= len(plain); i += 64 {
		b := (*[64]byte)(plain[i : i+64])
		v1, v2 := v+delta, v+2*delta
		v3, v4 := v1+2*delta, v+4*delta
		v = v4 + 4*delta
		if le.Uint64(b[0:]) != v1 || le.Uint64(b[8:]) != v2 || le.Uint64(b[16:]) != v3 || le.Uint64(b[24:]) != v4 ||
			le.Uint64(b[32:]) != v4+delta || le.Uint64(b[40:]) != v4+2*delta || le.Uint64(b[48:]) != v3+4*delta || le.Uint64(b[56:]) != v {
			break
		}
	}
	return uint64(i / 8)
}

// peek returns at least 57 bits of b from bit pos on, with zeros past the end.
func peek(b []byte, pos int) uint64 {
	i := pos / 8
	if i+8 <= len(b) {
		return le.Uint64(b[i:]) >> (pos & 7)
	}
	var tail [8]byte
	copy(tail[:], b[min(i, len(b)):])
	return le.Uint64(tail[:]) >> (pos & 7)
}

func bucketAt(word uint64) bucket { return buckets[min(bits.TrailingZeros64(^word), 4)] }

// gorillaSize returns the bytes that n > 2 values take at the start of b. The
// result exceeds len(b) if they are cut short.
func gorillaSize(b []byte, n int) int {
	pos := 128
	for n -= 2; n > 0 && pos/8 <= len(b); {
		word := peek(b, pos)
		if run := min(bits.TrailingZeros64(word), 57, n); run > 0 {
			pos, n = pos+run, n-run
		} else {
			pos, n = pos+int(bucketAt(word).totalBits), n-1
		}
	}
	return (pos + 7) / 8
}

// GorillaReader is a position in a Gorilla stream. The zero value is its start.
type GorillaReader struct {
	pos         int // in bits
	prev, delta int64
}

// Next returns the next value of stream, which must be the same at each call.
func (g *GorillaReader) Next(stream []byte) int64 {
	if g.pos < 128 {
		v := int64(le.Uint64(stream[g.pos/8:]))
		g.pos, g.prev, g.delta = g.pos+64, v, v-g.prev
		return v
	}
	word := peek(stream, g.pos)
	b := bucketAt(word)
	if word&1 != 0 {
		g.delta += int64(word<<(64-b.totalBits)) >> (64 - b.totalBits + b.prefixBits)
	}
	g.pos += int(b.totalBits)
	g.prev += g.delta
	return g.prev
}
