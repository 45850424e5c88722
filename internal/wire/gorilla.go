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

// bucketFor is indexed by the bit length of a zigzagged change. Looking it up
// spares the encoder the branches that jitter would make unpredictable.
var bucketFor = func() (t [33]bucket) {
	i := 0
	for n := range t {
		if n > int(buckets[i].totalBits-buckets[i].prefixBits) {
			i++
		}
		t[n] = buckets[i]
	}
	return t
}()

// AppendTimestamps appends the encoding byte and the values of plain, which
// holds little-endian int64s: as a Gorilla stream if there are more than two
// and every change of the delta fits 32 bits, otherwise as they are.
//
// It writes only the bytes that it appends, at most 1+len(plain), and allocates
// only if dst has less room than that. plain must not overlap that room.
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
func packChanges(out, plain []byte) (n int, ok bool) {
	prev := le.Uint64(plain[8:])
	delta := prev - le.Uint64(plain)
	var acc uint64 // bits not yet in out
	var used uint  // how many; below 64 between values
	for in := plain[16:]; len(in) >= 8; {
		v := le.Uint64(in)
		change := int64(v - prev - delta)
		prev, delta, in = v, v-prev, in[8:]

		length := uint(bits.Len64(uint64(change<<1 ^ change>>63)))
		if length > 32 {
			return 0, false
		}
		b := bucketFor[length]
		size := uint(b.totalBits) & 63
		code := (uint64(change)<<(b.prefixBits&63) | uint64(b.prefix)) & (1<<size - 1)
		acc |= code << (used & 63)
		if used += size; used >= 64 {
			le.PutUint64(out[n:], acc)
			n, used = n+8, used-64
			acc = code >> ((size - used) & 63)
		}
		if change != 0 {
			continue
		}
		for ; len(in) >= 64 && steady((*[64]byte)(in), prev, delta); in = in[64:] {
			prev += 8 * delta
			if used += 8; used >= 64 {
				le.PutUint64(out[n:], acc)
				n, used, acc = n+8, used-64, 0
			}
		}
	}
	for range (used + 7) / 8 {
		out[n] = byte(acc)
		n, acc = n+1, acc>>8
	}
	return n, true
}

// steady reports whether eight values continue from prev in steps of delta.
func steady(b *[64]byte, prev, delta uint64) bool {
	return le.Uint64(b[56:]) == prev+8*delta &&
		le.Uint64(b[0:]) == prev+delta &&
		le.Uint64(b[8:]) == prev+2*delta &&
		le.Uint64(b[16:]) == prev+3*delta &&
		le.Uint64(b[24:]) == prev+4*delta &&
		le.Uint64(b[32:]) == prev+5*delta &&
		le.Uint64(b[40:]) == prev+6*delta &&
		le.Uint64(b[48:]) == prev+7*delta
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
