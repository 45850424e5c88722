package wire

import "math/bits"

// Int256 is a two's complement integer, low word first.
type Int256 [4]uint64

// ReadInt256 reads a little-endian integer of 8, 16, 24 or 32 bytes and extends
// its sign. Bytes after the first 32 are ignored.
func ReadInt256(b []byte) Int256 {
	var x Int256
	var sign uint64
	for i := range x {
		x[i] = sign
		if len(b) >= 8 {
			x[i], b = le.Uint64(b), b[8:]
			sign = uint64(int64(x[i]) >> 63)
		}
	}
	return x
}

// Append appends all 32 bytes, little-endian.
func (x Int256) Append(dst []byte) []byte {
	for _, w := range x {
		dst = le.AppendUint64(dst, w)
	}
	return dst
}

// Negative reports whether x is below zero.
func (x Int256) Negative() bool { return int64(x[3]) < 0 }

// Neg returns -x.
func (x Int256) Neg() Int256 {
	var borrow uint64
	for i := range x {
		x[i], borrow = bits.Sub64(0, x[i], borrow)
	}
	return x
}

// Abs returns the magnitude, which is right for every x if read as unsigned.
func (x Int256) Abs() Int256 {
	if x.Negative() {
		return x.Neg()
	}
	return x
}

// MulAdd returns x*m + a with x taken as unsigned, and the word that overflows.
func (x Int256) MulAdd(m, a uint64) (Int256, uint64) {
	for i := range x {
		hi, lo := bits.Mul64(x[i], m)
		var carry uint64
		x[i], carry = bits.Add64(lo, a, 0)
		a = hi + carry
	}
	return x, a
}

// pow10 holds, unsigned, every power of ten below 2^256.
var pow10 = func() (t [78]Int256) {
	t[0][0] = 1
	for i := 1; i < len(t); i++ {
		t[i], _ = t[i-1].MulAdd(10, 0)
	}
	return t
}()

// Digits returns the number of decimal digits in the magnitude; 0 for zero.
func (x Int256) Digits() int {
	x = x.Abs()
	top := 3
	for top > 0 && x[top] == 0 {
		top--
	}
	n := (64*top + bits.Len64(x[top])) * 1233 >> 12 // times log10(2): right, or one short
	var borrow uint64
	for i := range x {
		_, borrow = bits.Sub64(x[i], pow10[n][i], borrow)
	}
	return n + 1 - int(borrow)
}

// MulPow10 returns x * 10^n. It reports false if n is negative or the
// magnitude of the result needs more than 255 bits.
func (x Int256) MulPow10(n int) (Int256, bool) {
	if n <= 0 || x == (Int256{}) {
		return x, n >= 0
	}
	m := x.Abs()
	for ; n > 0; n -= 19 {
		var over uint64
		if m, over = m.MulAdd(pow10[min(n, 19)][0], 0); over != 0 || m.Negative() {
			return Int256{}, false
		}
	}
	if x.Negative() {
		return m.Neg(), true
	}
	return m, true
}
