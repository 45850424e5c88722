package batch

import (
	"slices"
	"unsafe"
)

// codeOf returns the code of a text, which it defines if need be, or 0 if it cannot.
func (r *runPutter) codeOf(text string) code {
	if code := r.symbols.find(text); code != 0 {
		return code
	}
	code, added, err := r.intern(nil, text)
	r.room -= added
	r.entries += added
	if err != nil || r.room < 0 {
		return 0
	}
	return code
}

// A memo finds a symbol by its string's address, without reading it. That is
// sound within one call only: a caller may reuse the memory for other texts.
type memo struct {
	call    uint64 // in the high half; entries of other calls never match
	entries [1 << memoBits]struct {
		address uintptr
		size    uint64 // with the call
		code    code
	}
}

const (
	memoBits = 10
	// Multiplying by addressMixer spreads neighbouring addresses over the high bits.
	addressMixer = 0x9E3779B97F4A7C15
)

func (m *memo) place(text string) (address uintptr, i uint64) {
	address = uintptr(unsafe.Pointer(unsafe.StringData(text)))
	return address, uint64(address) * addressMixer >> (64 - memoBits)
}

// put stores the codes of strings from the ith up to the first that it does not
// know. Having no calls, its loop stays in registers.
func (m *memo) put(out []byte, used int, p unsafe.Pointer, stride uintptr, i, n int) (next, end int) {
	for call := m.call; i < n; i++ {
		text := *(*string)(unsafe.Add(p, uintptr(i)*stride))
		address, at := m.place(text)
		e := &m.entries[at]
		if e.address != address || e.size != uint64(len(text))+call {
			break
		}
		le.PutUint32(out[used:used+4], uint32(e.code))
		used += e.code.Len()
	}
	return i, used
}

func (r *runPutter) putSymbols(col *column, p unsafe.Pointer, stride uintptr, n int) int {
	out, used, m := col.room(4*n), 0, r.run.memo
	// A column whose strings are all at different addresses soon stops asking.
	const patience = 128
	for i, misses := 0, 0; i < n; i++ {
		if misses < patience+i/2 {
			i, used = m.put(out, used, p, stride, i, n)
			if i == n {
				break
			}
		}
		text := *(*string)(unsafe.Add(p, uintptr(i)*stride))
		code := r.codeOf(text)
		if code == 0 {
			return i
		}
		misses++
		if misses < patience+i/2 {
			address, at := m.place(text)
			e := &m.entries[at]
			e.address, e.size, e.code = address, uint64(len(text))+m.call, code
		}
		le.PutUint32(out[used:used+4], uint32(code))
		used += code.Len()
	}
	col.data = col.data[:len(col.data)+used]
	return n
}

func (r *runPutter) putIndexes(v *Vector, cache *[]code, col *column, indexes []int32) int {
	// A dictionary far larger than the call would cost more to clear than to ask.
	if size := v.entries(); len(*cache) == 0 && size/16 <= v.Len {
		*cache = slices.Grow(*cache, size)[:size]
		clear(*cache)
	}
	out, used, codes := col.room(4*len(indexes)), 0, *cache
	for i := 0; i < len(indexes); {
		index := int(indexes[i])
		if index < len(codes) && codes[index] != 0 {
			var n int
			n, used = putCached(out, used, codes, indexes[i:])
			i += n
			continue
		}
		text, ok := v.entry(index)
		if !ok {
			return i
		}
		code := r.codeOf(text)
		if code == 0 {
			return i
		}
		if index < len(codes) {
			codes[index] = code
		}
		le.PutUint32(out[used:used+4], uint32(code))
		i, used = i+1, used+code.Len()
	}
	col.data = col.data[:len(col.data)+used]
	return len(indexes)
}

// putCached stores codes up to the first that is not cached. Inlined among calls,
// its loop would not stay in registers.
//
//go:noinline
func putCached(out []byte, used int, codes []code, indexes []int32) (n, end int) {
	// Four at a time, while all are cached and the next 16 bytes are in bounds.
	for size := uint(len(codes)); len(indexes)-n >= 4 && len(out)-used >= 16; n += 4 {
		at := (*[4]int32)(indexes[n:])
		if uint(at[0]) >= size || uint(at[1]) >= size || uint(at[2]) >= size || uint(at[3]) >= size {
			break
		}
		a, b, c, d := codes[at[0]], codes[at[1]], codes[at[2]], codes[at[3]]
		if a == 0 || b == 0 || c == 0 || d == 0 {
			break
		}
		window := (*[16]byte)(out[used:])
		i := a.Len() & maxCode
		j := i + b.Len()&maxCode
		k := j + c.Len()&maxCode
		le.PutUint32(window[:], uint32(a))
		le.PutUint32(window[i:i+4], uint32(b))
		le.PutUint32(window[j:j+4], uint32(c))
		le.PutUint32(window[k:k+4], uint32(d))
		used += k + d.Len()
	}
	for ; n < len(indexes); n++ {
		index := indexes[n]
		if uint(index) >= uint(len(codes)) || codes[index] == 0 {
			break
		}
		le.PutUint32(out[used:used+4], uint32(codes[index]))
		used += codes[index].Len()
	}
	return n, used
}
