package batch_test

import (
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/qwp"
)

// A modelColumn is a vector, and the values that it stands for.
type modelColumn struct {
	batch.Vector
	values []qwp.Value
	bad    []bool // the value makes its row invalid
}

// newColumn makes n values. next returns each as Go holds it and as it must arrive, and
// whether it is invalid. Some are then made null, in one of the ways that a vector can.
func newColumn[T any](h *history, n int, t qwp.Type, form batch.Form, next func() (T, qwp.Value, bool)) *modelColumn {
	type flagged struct {
		valid bool
		value T
	}
	plain, pointers, flags := make([]T, n), make([]*T, n), make([]flagged, n)
	c := &modelColumn{values: make([]qwp.Value, n), bad: make([]bool, n)}
	c.Vector = batch.Vector{Type: t, Form: form, Param: int(unsafe.Sizeof(plain[0])), Len: n}
	nulls, odds := make([]bool, n), pick(h, 1000, 1000, 1, 2, 10)
	firstBit := h.IntN(20)
	validity := make([]byte, (firstBit+n+7)/8)
	for i := range n {
		plain[i], c.values[i], c.bad[i] = next()
		if h.IntN(odds) == 0 {
			nulls[i], c.values[i], c.bad[i] = true, qwp.Value{}, false
			continue
		}
		pointers[i], flags[i] = &plain[i], flagged{true, plain[i]}
		validity[(firstBit+i)/8] |= 1 << ((firstBit + i) % 8)
	}
	c.Base, c.Stride = unsafe.Pointer(&plain[0]), unsafe.Sizeof(plain[0])
	switch way := h.IntN(4); {
	case way == 0:
		c.Validity, c.FirstBit = validity, firstBit
	case way == 1 || form == batch.FormIndex || form == batch.FormOffsets:
		c.Nulls = nulls
	case way == 2:
		c.Base, c.Stride, c.Hops = unsafe.Pointer(&pointers[0]), unsafe.Sizeof(pointers[0]), []batch.Hop{{Pointer: true}}
	default:
		c.Base, c.Stride, c.Hops = unsafe.Pointer(&flags[0]), unsafe.Sizeof(flags[0]), []batch.Hop{{Offset: unsafe.Offsetof(flags[0].value)}}
	}
	return c
}

// spans makes a column of FormOffsets.
func spans[T int32 | int64](h *history, n int, t qwp.Type, value func(string) qwp.Value) *modelColumn {
	bytes := []byte("skipped")
	c := newColumn(h, n+1, t, batch.FormOffsets, func() (T, qwp.Value, bool) {
		start, text := len(bytes), h.text()
		bytes = append(bytes, text...)
		return T(start), value(text), false
	})
	c.Bytes, c.Len = bytes, n
	if c.Nulls != nil {
		c.Nulls = c.Nulls[:n]
	}
	return c
}

// columns returns one of each form. One value in about odds is invalid, beside texts.
func (h *history) columns(n, odds int) map[string]*modelColumn {
	spoilt := func() bool { return h.IntN(odds) == 0 }
	text := func(value func(string) qwp.Value) func() (string, qwp.Value, bool) {
		return func() (string, qwp.Value, bool) {
			s := h.text()
			return s, value(s), false
		}
	}
	decimal := func(d qwp.Decimal) qwp.Value { return must(qwp.DecimalValue(qwp.TypeDecimal256, d)) }
	binary := func(s string) qwp.Value { return qwp.BinaryValue([]byte(s)) }
	dictionary := []string{h.text(), h.text(), h.text()}
	all := map[string]*modelColumn{
		"c2": newColumn(h, n, qwp.TypeLong, batch.FormFixed, func() (int64, qwp.Value, bool) {
			v := h.Int64()
			return v, qwp.LongValue(v), false
		}),
		"c1": newColumn(h, n, qwp.TypeShort, batch.FormFixed, func() (int16, qwp.Value, bool) {
			v := int16(h.Int())
			return v, qwp.ShortValue(v), false
		}),
		"unsigned": newColumn(h, n, qwp.TypeLong, batch.FormUint, func() (uint64, qwp.Value, bool) {
			if spoilt() {
				return math.MaxUint64, qwp.Value{}, true
			}
			v := h.Int64()
			return uint64(v), qwp.LongValue(v), false
		}),
		"c4": newColumn(h, n, qwp.TypeSymbol, batch.FormString, text(qwp.SymbolValue)),
		"c6": newColumn(h, n, qwp.TypeVarchar, batch.FormString, text(qwp.VarcharValue)),
		"C5": newColumn(h, n, qwp.TypeSymbol, batch.FormIndex, func() (int32, qwp.Value, bool) {
			i := h.IntN(len(dictionary)+1) - 1
			switch {
			case spoilt():
				return int32(len(dictionary)), qwp.Value{}, true
			case i < 0:
				return -1, qwp.Value{}, false
			}
			return int32(i), qwp.SymbolValue(dictionary[i]), false
		}),
		"c8": newColumn(h, n, qwp.TypeTimestamp, batch.FormTime, func() (time.Time, qwp.Value, bool) {
			v := h.Int64N(1e15)
			return time.UnixMicro(v), qwp.TimestampValue(v), false
		}),
		"": newColumn(h, n, qwp.TypeTimestamp, batch.FormFixed, func() (int64, qwp.Value, bool) {
			if spoilt() {
				return -1, qwp.Value{}, true
			}
			v := h.Int64N(200)
			return v, qwp.TimestampValue(v), false
		}),
		"id": newColumn(h, n, qwp.TypeUUID, batch.FormUUID, func() ([16]byte, qwp.Value, bool) {
			v := [16]byte{0: byte(h.Int()), 9: byte(h.Int())}
			return v, qwp.UUIDValue(v), false
		}),
		"decimal": newColumn(h, n, qwp.TypeDecimal256, batch.FormDecimal, func() (qwp.Decimal, qwp.Value, bool) {
			if spoilt() {
				return qwp.NewDecimal(1, -1), qwp.Value{}, true
			}
			v := qwp.NewDecimal(int64(h.Uint64())>>h.IntN(64), pick(h, 2, 2, 0, 5))
			return v, decimal(v), false
		}),
		"unscaled": newColumn(h, n, qwp.TypeDecimal256, batch.FormUnscaled, func() ([2]int64, qwp.Value, bool) {
			v := int64(h.Uint64())
			return [2]int64{v, v >> 63}, decimal(qwp.NewDecimal(v, 3)), false
		}),
		"spelt": newColumn(h, n, qwp.TypeDecimal256, batch.FormDecimalText, func() (string, qwp.Value, bool) {
			if spoilt() {
				return "1,5", qwp.Value{}, true
			}
			v := qwp.NewDecimal(h.Int64N(1000), 1)
			return v.String(), decimal(v), false
		}),
		"c7": newColumn(h, n, qwp.TypeBinary, batch.FormBytes, func() ([]byte, qwp.Value, bool) {
			if h.IntN(4) == 0 {
				return nil, qwp.Value{}, false
			}
			v := h.text()
			return []byte(v), binary(v), false
		}),
		"char": newColumn(h, n, qwp.TypeChar, batch.FormRune, func() (rune, qwp.Value, bool) {
			if spoilt() {
				return '🙂', qwp.Value{}, true
			}
			return 'é', qwp.CharValue('é'), false
		}),
		"ip": newColumn(h, n, qwp.TypeIPv4, batch.FormAddr, func() (netip.Addr, qwp.Value, bool) {
			if h.IntN(4) == 0 {
				return netip.Addr{}, qwp.Value{}, false
			}
			v := netip.AddrFrom4([4]byte{10, 0, 0, byte(h.Int())})
			return v, must(qwp.IPv4Value(v)), false
		}),
		"c9": newColumn(h, n, qwp.TypeLong256, batch.FormBig, func() (big.Int, qwp.Value, bool) {
			v := h.Int64()
			return *big.NewInt(v), qwp.Long256Value([4]uint64{uint64(v)}), false
		}),
		"c10": newColumn(h, n, qwp.TypeGeohash, batch.FormGeohash, func() (uint64, qwp.Value, bool) {
			v := h.Uint64N(256) // Param is 8 already
			return v, must(qwp.GeohashValue(v, 8)), false
		}),
		"array": newColumn(h, n, qwp.TypeDoubleArray, batch.FormArray1D, func() ([]float64, qwp.Value, bool) {
			v := slices.Repeat([]float64{h.Float64()}, h.IntN(3))
			return v, must(qwp.DoubleArrayValue([]int{len(v)}, v)), false
		}),
		"spans":        spans[int32](h, n, qwp.TypeVarchar, qwp.VarcharValue),
		"large_spans":  spans[int64](h, n, qwp.TypeVarchar, qwp.VarcharValue),
		"symbol_spans": spans[int32](h, n, qwp.TypeSymbol, qwp.SymbolValue),
		"binary_spans": spans[int32](h, n, qwp.TypeBinary, binary),
	}
	all["C5"].Dictionary = dictionary
	all["unscaled"].Scale = 3
	for name, c := range all {
		c.Name, c.Designated = name, name == ""
	}
	return all
}

// rowOf returns row i of the columns, and whether it must be refused.
func rowOf(table string, columns []*modelColumn, i int) (row qwp.Row, bad bool) {
	row.Table = table
	for _, c := range columns {
		bad = bad || c.bad[i]
		if c.Designated {
			row.Timestamp = c.values[i]
		} else {
			row.Fields = append(row.Fields, qwp.Field{Name: c.Name, Value: c.values[i]})
		}
	}
	return row, bad || badValues(row)
}

// addRuns writes some columns as package writer does.
func (h *history) addRuns() {
	n, table := 1+h.IntN(pick(h, 40, 200)), pick(h, "t", "OTHER")
	all := h.columns(n, 100)
	names := slices.Sorted(maps.Keys(all))
	var columns []*modelColumn
	var vectors []batch.Vector
	for _, i := range h.Perm(len(names))[:1+h.IntN(6)] {
		columns = append(columns, all[names[i]])
		vectors = append(vectors, all[names[i]].Vector)
	}
	inRuns := h.batch.StartRuns(table, vectors, n)
	for i := 0; i < n; {
		took := 0
		if inRuns {
			took = h.batch.AddRun(vectors, nil, i, n-i, pick(h, 300, math.MaxInt))
		}
		if took == 0 {
			row, bad := rowOf(table, columns, i)
			h.rows[0].Stage(table, vectors, nil, i)
			h.add(&h.rows[0], row, bad)
			i++
		}
		for end := i + took; i < end; i++ {
			row, bad := rowOf(table, columns, i)
			require.False(h.t, bad, "took %v", row)
			h.took(row)
		}
		if h.IntN(20) == 0 {
			h.flush(math.MaxInt)
		}
	}
}

// Rows that a run leaves still arrive, one by one, so only this shows that none is left.
func TestEveryFormIsAppendedInOneRun(t *testing.T) {
	const n = 300
	for seed := range uint64(20) {
		h := &history{t: t, Rand: rand.New(rand.NewPCG(seed, 1)), want: map[string][]qwp.Row{}, validTexts: true}
		h.batch = batch.New(batch.Options{Limit: 1 << 20, MaxNameLen: qwp.MaxNameLen, MaxSymbols: 1 << 20}, symbols.List{})
		columns := slices.Collect(maps.Values(h.columns(n, math.MaxInt)))
		var vectors []batch.Vector
		for _, c := range columns {
			vectors = append(vectors, c.Vector)
		}
		require.True(t, h.batch.StartRuns("t", vectors, n))
		require.Equal(t, n, h.batch.AddRun(vectors, nil, 0, n, math.MaxInt))
		for i := range n {
			row, _ := rowOf("t", columns, i)
			h.took(row)
		}
		h.flush(math.MaxInt)
		require.Empty(t, h.want["t"])
	}
}
