package batch

import (
	"encoding/binary"
	"slices"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/qferry/qferry/qwp"
)

// minRun is the fewest rows for which going column by column pays.
const minRun = 4

// runState is what AddRun keeps between the runs of one call.
type runState struct {
	template Row
	marks    []struct{ data, ends int }
	// ids caches, for each FormIndex vector, the varint of each dictionary entry
	// in the low bytes and its length in the high one. It is not kept between
	// calls: a caller may reuse a dictionary's memory for other texts.
	ids [][]uint32
}

func (s *runState) forget() {
	for i := range s.ids {
		s.ids[i] = s.ids[i][:0]
	}
}

// StartRuns must precede the calls of AddRun for one set of vectors. It reports
// whether those can take any rows at all.
func (b *Batch) StartRuns(table string, vectors []Vector, rows int) bool {
	if rows < minRun || slices.ContainsFunc(vectors, func(v Vector) bool { return v.Form >= FormInt }) {
		return false
	}
	s := &b.run
	s.template.Reset()
	s.template.Table(table)
	for i := range vectors {
		s.template.cells = append(s.template.cells, cell{name: vectors[i].Name, kind: vectors[i].kind()})
	}
	s.marks = slices.Grow(s.marks[:0], len(vectors))[:len(vectors)]
	for len(s.ids) < len(vectors) {
		s.ids = append(s.ids, nil)
	}
	s.forget()
	return true
}

// AddRun appends up to n rows of the vectors, from row from on, column by
// column, and stops near room more bytes. It returns how many it took. It
// leaves whatever is out of the ordinary to Add (a bad value, the end of a
// frame, a full dictionary), so after 0 the caller stages one row for that.
func (b *Batch) AddRun(vectors []Vector, base unsafe.Pointer, from, n, room int) int {
	if b.own || n < minRun {
		return 0
	}
	t, err := b.prepare(&b.run.template)
	if err != nil {
		return 0
	}
	rowSize := t.rowSize
	for i := range t.plan {
		if t.plan[i].op == opSymbol || t.plan[i].op == opString {
			rowSize += 4 // an id or an offset
		}
	}
	room = min(room, b.Limit-b.size) - t.owed
	for n = min(n, room/rowSize); n >= minRun && b.fits(t, 0); {
		size, good := b.putRun(t, vectors, base, from, n, room-n*rowSize)
		if good == n {
			t.credit(vectors, base, from, n)
			b.grow(t, n, t.owed+n*t.rowSize+size)
			t.planFrom = t.rows
			return n
		}
		n = good
	}
	return 0
}

// putRun stores n rows, whose texts may take room bytes. It returns the bytes
// that values of varying size add. If good is less than n it has stored
// nothing, and that row is the first known to stand in the way.
func (b *Batch) putRun(t *table, vectors []Vector, base unsafe.Pointer, from, n, room int) (size, good int) {
	known, marks := b.symbols.Len(), b.run.marks
	p := runPutter{Batch: b, room: room}
	for k := range vectors {
		v, s := &vectors[k], &t.plan[k]
		col := s.column
		marks[k].data, marks[k].ends = len(col.data), len(col.ends)
		good = n
		for i := 0; i < n; {
			start, length := v.stretch(base, from+i, n-i)
			if start != nil {
				if took := p.put(v, k, col, start, length); took < length {
					good = i + took
					break
				}
			}
			i += length
		}
		if good < n {
			for j := range k + 1 {
				col := t.plan[j].column
				col.data, col.ends = col.data[:marks[j].data], col.ends[:marks[j].ends]
			}
			b.symbols.Truncate(known)
			b.run.forget()
			return 0, good
		}
		if s.width == 0 {
			size += len(col.data) - marks[k].data + len(col.ends) - marks[k].ends
		}
	}
	return size + p.entries, n
}

// stretch returns the address of value i, or nil for a null, and how many of the
// next n are like it: null, or values Stride apart.
func (v *Vector) stretch(base unsafe.Pointer, i, n int) (start unsafe.Pointer, length int) {
	start = v.at(base, i)
	if v.dense(base, i, n) {
		return start, n
	}
	for length = 1; length < n; length++ {
		p := v.at(base, i+length)
		if (p == nil) != (start == nil) || p != nil && uintptr(p)-uintptr(start) != uintptr(length)*v.Stride {
			break
		}
	}
	return start, length
}

// dense reports, where that is quick to tell, that n values from i on are not null.
func (v *Vector) dense(base unsafe.Pointer, i, n int) bool {
	if v.Hops != nil || v.Nulls != nil && slices.Contains(v.Nulls[i:i+n], true) {
		return false
	}
	if v.Form != FormIndex {
		return true
	}
	p := v.at(base, i)
	return p != nil && !slices.ContainsFunc(unsafe.Slice((*int32)(p), n), func(index int32) bool { return index < 0 })
}

// credit notes which of n new rows have a value in each column.
func (t *table) credit(vectors []Vector, base unsafe.Pointer, from, n int) {
	t.settle()
	for k := range vectors {
		for i := 0; i < n; {
			start, length := vectors[k].stretch(base, from+i, n-i)
			if start != nil {
				t.plan[k].column.present(t.rows+i, t.rows+i+length)
			}
			i += length
		}
	}
}

// A runPutter stores stretches of values.
type runPutter struct {
	*Batch
	room    int // left for texts
	entries int // the size of new symbols
}

// put stores n values that start at p, and returns how many were in order.
func (r *runPutter) put(v *Vector, k int, col *column, p unsafe.Pointer, n int) int {
	switch {
	case v.Form == FormFixed:
		return putFixed(v, col, p, n)
	case v.Form == FormTime:
		return putTimes(v, col, p, n)
	case v.Form == FormIndex:
		return r.putIndexes(v, &r.run.ids[k], col, unsafe.Slice((*int32)(p), n))
	case v.Type == qwp.TypeSymbol:
		return r.putSymbols(col, p, v.Stride, n)
	}
	return r.putStrings(col, p, v.Stride, n)
}

var littleEndian = binary.NativeEndian.Uint16([]byte{1, 0}) == 1

func putFixed(v *Vector, col *column, p unsafe.Pointer, n int) int {
	width, stride := v.Param, v.Stride
	if v.Designated {
		end := designatedEnd(v.Type)
		for i := range n {
			if *(*uint64)(unsafe.Add(p, uintptr(i)*stride)) >= end {
				return i
			}
		}
	}
	switch {
	case stride == uintptr(width) && littleEndian:
		col.data = append(col.data, unsafe.Slice((*byte)(p), n*width)...)
	case width == 8:
		out := col.room(8 * n)
		for i := range n {
			le.PutUint64(out[8*i:], *(*uint64)(unsafe.Add(p, uintptr(i)*stride)))
		}
		col.data = col.data[:len(col.data)+len(out)]
	default:
		for i := range n {
			col.putSmall(load(unsafe.Add(p, uintptr(i)*stride), width), width)
		}
	}
	return n
}

func putTimes(v *Vector, col *column, p unsafe.Pointer, n int) int {
	out, stride := col.room(8*n), v.Stride
	micros := v.Designated && v.Type == qwp.TypeTimestamp
	for i := range n {
		var count int64
		var ok bool
		switch t := *(*time.Time)(unsafe.Add(p, uintptr(i)*stride)); {
		case micros:
			count, ok = designatedMicros(t)
		case v.Designated:
			count, ok = designatedNanos(t)
		default:
			count, ok = ticks(v.Type, t)
		}
		if !ok {
			return i
		}
		le.PutUint64(out[8*i:], uint64(count))
	}
	col.data = col.data[:len(col.data)+len(out)]
	return n
}

func (r *runPutter) putStrings(col *column, p unsafe.Pointer, stride uintptr, n int) int {
	for i := range n {
		text := *(*string)(unsafe.Add(p, uintptr(i)*stride))
		if r.room -= len(text); r.room < 0 || !utf8.ValidString(text) {
			return i
		}
		col.data = append(col.data, text...)
		col.ends = le.AppendUint32(col.ends, uint32(len(col.data)))
	}
	return n
}

// define returns the id of a text that the dictionary lacks, or -1.
func (r *runPutter) define(text string) int {
	id, added, err := r.intern(nil, text)
	if r.room, r.entries = r.room-added, r.entries+added; err != nil || r.room < 0 {
		return -1
	}
	return id
}

func (r *runPutter) putSymbols(col *column, p unsafe.Pointer, stride uintptr, n int) int {
	out, used, dict := col.room(4*n), 0, r.symbols
	for i := range n {
		text := *(*string)(unsafe.Add(p, uintptr(i)*stride))
		id := dict.Find(text)
		if id < 0 {
			if id = r.define(text); id < 0 {
				return i
			}
		}
		bits, size := varint(uint32(id))
		le.PutUint32(out[used:], bits)
		used += size
	}
	col.data = col.data[:len(col.data)+used]
	return n
}

func (r *runPutter) putIndexes(v *Vector, cache *[]uint32, col *column, indexes []int32) int {
	// A dictionary far larger than the call would cost more to clear than to ask.
	if size := len(v.Dictionary); len(*cache) == 0 && size/16 <= v.Len {
		*cache = append(*cache, make([]uint32, size)...)
	}
	out, used, ids := col.room(4*len(indexes)), 0, *cache
	for i, index := range indexes {
		var packed uint32
		if uint(index) < uint(len(ids)) {
			packed = ids[index]
		}
		if packed == 0 {
			if packed = r.lookUp(v.Dictionary, ids, int(index)); packed == 0 {
				return i
			}
		}
		le.PutUint32(out[used:], packed)
		used += int(packed >> 24)
	}
	col.data = col.data[:len(col.data)+used]
	return len(indexes)
}

// lookUp returns an entry's packed varint, or 0, and caches it if ids has room.
func (r *runPutter) lookUp(dictionary []string, ids []uint32, index int) uint32 {
	if index >= len(dictionary) {
		return 0
	}
	id := r.symbols.Find(dictionary[index])
	if id < 0 {
		if id = r.define(dictionary[index]); id < 0 {
			return 0
		}
	}
	bits, size := varint(uint32(id))
	if bits |= uint32(size) << 24; index < len(ids) {
		ids[index] = bits
	}
	return bits
}
