package batch

import (
	"encoding/binary"
	"math"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// These loops store n values that start at p, stride apart, and return how many were in
// order. If that is less than n, the caller takes back the whole run.

func (r *runPutter) putValues(v *Vector, m *mark, col *column, p unsafe.Pointer, stride uintptr, n int) int {
	switch {
	case v.Form == FormFixed:
		return putFixed(v, col, p, stride, n)
	case v.Form == FormUint:
		return putUnsigned(v, col, p, stride, n)
	case v.Form == FormTime:
		return putTimes(v, col, p, stride, n)
	case v.Form == FormUUID:
		return putUUIDs(col, p, stride, n)
	case v.Form == FormDecimal, v.Form == FormUnscaled:
		return putDecimals(v, col, p, stride, n)
	case v.Form == FormIndex:
		return r.putIndexes(v, &m.codes, col, unsafe.Slice((*int32)(p), n))
	case v.Type == qwp.TypeSymbol:
		return r.putSymbols(col, p, stride, n)
	}
	return r.putStrings(col, p, stride, n)
}

var littleEndian = binary.NativeEndian.Uint16([]byte{1, 0}) == 1

func putFixed(v *Vector, col *column, p unsafe.Pointer, stride uintptr, n int) int {
	width := v.Param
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
		col.data = col.data[:len(col.data)+len(out)]
		for off := uintptr(0); len(out) >= 8; out, off = out[8:], off+stride {
			le.PutUint64(out, *(*uint64)(unsafe.Add(p, off)))
		}
	default:
		for i := range n {
			col.putWord(load(unsafe.Add(p, uintptr(i)*stride), width), width)
		}
	}
	return n
}

func putTimes(v *Vector, col *column, p unsafe.Pointer, stride uintptr, n int) int {
	out := col.room(8 * n)
	micros := v.Designated && v.Type == qwp.TypeTimestamp
	for i := range n {
		var count int64
		var ok bool
		switch t := *(*time.Time)(unsafe.Add(p, uintptr(i)*stride)); {
		case micros:
			count, ok = Micros(t)
		case v.Designated:
			count, ok = designatedNanos(t)
		default:
			count, ok = ticks(v.Type, t)
		}
		if !ok {
			return i
		}
		le.PutUint64(out[8*i:8*i+8], uint64(count))
	}
	col.data = col.data[:len(col.data)+len(out)]
	return n
}

func (r *runPutter) putStrings(col *column, p unsafe.Pointer, stride uintptr, n int) int {
	data, ends, room := col.data, col.ends, r.room
	for i := range n {
		text := *(*string)(unsafe.Add(p, uintptr(i)*stride))
		room -= len(text)
		if room < 0 || !validText(text) {
			return i
		}
		data = append(data, text...)
		ends = le.AppendUint32(ends, uint32(len(data)))
	}
	col.data, col.ends, r.room = data, ends, room
	return n
}

// putSpans stores FormOffsets texts with one copy. It reports false, and has stored nothing,
// if any is out of the ordinary.
func (r *runPutter) putSpans(v *Vector, col *column, p unsafe.Pointer, n int) bool {
	width := v.Param
	first, last := load(p, width), load(unsafe.Add(p, n*width), width)
	if first > last || last > uint64(len(v.Bytes)) || int(last-first) > r.room {
		return false
	}
	all := v.Bytes[first:last]
	if !validText(asText(all)) {
		return false
	}
	ends, previous := col.ends, uint64(0)
	for i := 1; i <= n; i++ {
		end := load(unsafe.Add(p, i*width), width) - first
		// The whole is valid, so each part is if no character is cut.
		if end < previous || end > uint64(len(all)) || end < uint64(len(all)) && !utf8.RuneStart(all[end]) {
			return false
		}
		ends = le.AppendUint32(ends, uint32(len(col.data))+uint32(end))
		previous = end
	}
	r.room -= len(all)
	col.data = append(col.data, all...)
	col.ends = ends
	return true
}

func putUnsigned(v *Vector, col *column, p unsafe.Pointer, stride uintptr, n int) int {
	for i := range n {
		value := load(unsafe.Add(p, uintptr(i)*stride), v.Param)
		if value > math.MaxInt64 {
			return i
		}
		col.putWord(value, int(col.width))
	}
	return n
}

func putUUIDs(col *column, p unsafe.Pointer, stride uintptr, n int) int {
	data := col.data
	for i := range n {
		data = appendUUID(data, (*[16]byte)(unsafe.Add(p, uintptr(i)*stride)))
	}
	col.data = data
	return n
}

func putDecimals(v *Vector, col *column, p unsafe.Pointer, stride uintptr, n int) int {
	if uint(v.Scale) > wire.MaxDecimalDigits {
		return 0
	}
	out := col.room(decimalSize * n)
	for i := range n {
		from, to := unsafe.Add(p, uintptr(i)*stride), (*[decimalSize]byte)(out[decimalSize*i:])
		switch {
		case v.Form == FormDecimal:
			d := (*qwp.Decimal)(from)
			if uint(d.Scale()) > wire.MaxDecimalDigits {
				return i
			}
			unscaled := wire.Int256(d.Words())
			putDecimal(to, &unscaled, d.Scale())
		case v.Param == 8:
			low := *(*int64)(from)
			sign := uint64(low >> 63)
			putDecimal(to, &wire.Int256{uint64(low), sign, sign, sign}, v.Scale)
		case v.Param == 16:
			low, high := le.Uint64((*[16]byte)(from)[:]), le.Uint64((*[16]byte)(from)[8:])
			sign := uint64(int64(high) >> 63)
			putDecimal(to, &wire.Int256{low, high, sign, sign}, v.Scale)
		default:
			copy(to[:], (*[32]byte)(from)[:])
			to[decimalSize-1] = byte(v.Scale)
		}
		if !col.decimal.holds(to) && !col.decimal.admit(to, v.Type) {
			return i
		}
	}
	col.data = col.data[:len(col.data)+len(out)]
	return n
}
