package batch

import (
	"math/bits"
	"slices"
	"unsafe"
)

// A rowSet has a bit for each row of a run, from the lowest of the first word.
type rowSet []uint64

// fill makes s, which must have just enough words, the set of the first n rows.
func (s rowSet) fill(n int) {
	for i := range s {
		s[i] = 1<<min(n-64*i, 64) - 1
	}
}

// firstMissing returns the first row that is not in s.
func (s rowSet) firstMissing() int {
	for i, word := range s {
		if word != 1<<64-1 {
			return 64*i + bits.TrailingZeros64(^word)
		}
	}
	return 64 * len(s)
}

// findValues reports whether n values, from value from on, are dense: none is null, and each
// is Stride after the one before. If they are not, it sets rows to those that are not null.
//
// Nulls come at random, so the loops for the usual ways to mark one have no branch on it.
func (v *Vector) findValues(rows rowSet, base unsafe.Pointer, from, n int) (dense bool) {
	marked := v.Nulls != nil && slices.Contains(v.Nulls[from:from+n], true)
	negative := v.Form == FormIndex && anyNegative(unsafe.Slice((*int32)(v.element(base, from)), n))
	if !marked && !negative && v.Hops == nil && v.Validity == nil {
		return true
	}
	rows.fill(n)
	for i := range rows {
		first, count := from+64*i, min(n-64*i, 64)
		if marked {
			rows[i] &^= bitsOfBools(v.Nulls[first : first+count])
		}
		if v.Validity != nil {
			rows[i] &= bitsAt(v.Validity, v.FirstBit+first)
		}
		if negative || v.Hops != nil {
			rows[i] &= v.reachable(base, first, count)
		}
	}
	return v.Hops == nil && rows.firstMissing() >= n
}

// reachable returns a bit for each of n values from value from on. It is set unless the
// element itself says that the value is null.
func (v *Vector) reachable(base unsafe.Pointer, from, n int) (word uint64) {
	first, stride := v.element(base, from), v.Stride
	switch {
	case v.Form == FormIndex:
		for i, index := range unsafe.Slice((*int32)(first), n) {
			word |= bitOf(index >= 0) << (i & 63)
		}
	case len(v.Hops) > 1:
		for i := range n {
			word |= bitOf(v.at(base, from+i) != nil) << (i & 63)
		}
	case v.Hops[0].Pointer:
		for i := range n {
			word |= bitOf(*(*unsafe.Pointer)(unsafe.Add(first, uintptr(i)*stride)) != nil) << (i & 63)
		}
	default:
		first = unsafe.Add(first, v.Hops[0].Valid)
		for i := range n {
			word |= bitOf(*(*bool)(unsafe.Add(first, uintptr(i)*stride))) << (i & 63)
		}
	}
	return word
}

// bitOf compiles to no branch.
func bitOf(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func bitsOfBools(bools []bool) (word uint64) {
	for i, b := range bools {
		word |= bitOf(b) << (i & 63)
	}
	return word
}

// bitsAt returns 64 bits of a bitmap from bit first on, with zeros past its end.
func bitsAt(bitmap []byte, first int) uint64 {
	var window [9]byte
	copy(window[:], bitmap[first/8:])
	shift := first % 8
	return le.Uint64(window[:])>>shift | uint64(window[8])<<(64-shift)
}

func anyNegative(v []int32) bool {
	var signs int32
	for ; len(v) >= 8; v = v[8:] {
		signs |= v[0] | v[1] | v[2] | v[3] | v[4] | v[5] | v[6] | v[7]
	}
	for _, x := range v {
		signs |= x
	}
	return signs < 0
}
