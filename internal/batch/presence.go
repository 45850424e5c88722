package batch

import "math/bits"

// A presence records which rows of a block have a value in one column. Rows are added in
// ascending order. The zero value has none.
type presence struct {
	count int
	// The first leading rows all have a value. They take no bits, so a column with no nulls
	// costs only its count.
	leading int
	words   []uint64 // a bit for each later row, at its number
}

func (p *presence) reset() {
	p.count = 0
	p.leading = 0
	p.words = p.words[:0]
}

// add notes that one row has a value.
func (p *presence) add(row int) {
	for len(p.words) <= row>>6 {
		p.words = append(p.words, 0)
	}
	p.words[row>>6] |= 1 << (row & 63)
	p.count++
}

// remove takes back the latest add if it was of this row, and reports whether it was.
func (p *presence) remove(row int) bool {
	if len(p.words) <= row>>6 || p.words[row>>6]>>(row&63)&1 == 0 {
		return false
	}
	p.words[row>>6] &^= 1 << (row & 63)
	p.count--
	return true
}

// addSet notes that the rows of a set, which counts them from row first, have values.
func (p *presence) addSet(first int, rows rowSet) {
	at, shift := first>>6, first&63
	p.cover(64 * (at + len(rows) + 1))
	for i, word := range rows {
		p.words[at+i] |= word << shift
		p.words[at+i+1] |= word >> (64 - shift)
		p.count += bits.OnesCount64(word)
	}
}

// addRange notes that the rows from from up to to have values.
func (p *presence) addRange(from, to int) {
	if p.count == from {
		p.leading = to
	} else {
		p.set(from, to)
	}
	p.count += to - from
}

// cover makes sure that p.words has bits for so many rows.
func (p *presence) cover(rows int) {
	for 64*len(p.words) < rows {
		p.words = append(p.words, 0)
	}
}

func (p *presence) set(from, to int) {
	p.cover(to)
	for from < to {
		n := min(to-from, 64-from&63)
		p.words[from>>6] |= (1<<n - 1) << (from & 63)
		from += n
	}
}

// appendNulls appends the wire's bitmap for a block of so many rows: a bit for each, set
// for a null.
func (p *presence) appendNulls(dst []byte, rows int) []byte {
	p.set(0, p.leading)
	for i := 0; 64*i < rows; i++ {
		nulls := ^uint64(0)
		if i < len(p.words) {
			nulls = ^p.words[i]
		}
		n := min(rows-64*i, 64)
		var bytes [8]byte
		le.PutUint64(bytes[:], nulls&(1<<n-1))
		dst = append(dst, bytes[:(n+7)/8]...)
	}
	return dst
}
