package batch_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// FuzzBatch plays a random history against a model that is a list of rows for
// each table. Every frame must keep to its bound and the limit, continue the
// dictionary, and decode to just the rows that were taken.
func FuzzBatch(f *testing.F) {
	for seed := range uint64(30) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		h := &history{t: t, Rand: rand.New(rand.NewPCG(seed, 0)), want: map[string][]qwp.Row{}}
		h.batch = batch.New(batch.Options{
			Limit: pick(h, 200, 600, 4000, 1<<20), MaxNameLen: qwp.MaxNameLen, MaxSymbols: pick(h, 0, 5, 200, 1<<20),
		}, symbols.List{})
		h.drift = pick(h, 2, 10, 100)
		for range 300 {
			switch n := h.IntN(100); {
			case n < 1:
				h.batch.Discard(h.dict.Len())
				clear(h.want)
			case n < 2:
				rows, err := h.batch.Take(h.dict.Len())
				require.NoError(t, err)
				h.arrived(rows)
			case n < 4 && h.batch.Len() > 0:
				h.batch.Encode(nil) // an append that failed
			case n < 8:
				h.flush(h.IntN(3))
			case n < 14:
				h.addRuns()
			default:
				h.addRow()
			}
		}
		h.flush(math.MaxInt)
		for table, rows := range h.want {
			require.Empty(t, rows, table)
		}
	})
}

type history struct {
	*rand.Rand
	t     *testing.T
	batch *batch.Batch
	rows  [2]batch.Row // as of two leases
	dict  symbols.List // the slot's
	want  map[string][]qwp.Row

	drift int // one row in so many changes shape
	table string
	names []string
	kinds []int
}

func pick[T any](h *history, from ...T) T { return from[h.IntN(len(from))] }

func must(v qwp.Value, err error) qwp.Value {
	if err != nil {
		panic(err)
	}
	return v
}

const notUTF8 = "\xff"

func (h *history) text() string {
	switch n := h.IntN(200); {
	case n == 0:
		return strings.Repeat("x", h.IntN(40)) + notUTF8
	case n == 1:
		return strings.Repeat("é", h.IntN(400))
	case n < 60:
		return fmt.Sprint(h.IntN(1000))
	}
	return "abcdefghijklmnopqrstuvwxyz"[:h.IntN(20)]
}

const kinds = 16

func (h *history) value(kind int) qwp.Value {
	n := h.Uint64()
	switch kind {
	case 0:
		return qwp.BoolValue(n&1 == 0)
	case 1:
		return qwp.ShortValue(int16(n))
	case 2:
		return qwp.LongValue(int64(n))
	case 3:
		return qwp.DoubleValue(math.Float64frombits(n | pick[uint64](h, 0, 0x7FF<<52)))
	case 4, 5:
		return qwp.SymbolValue(h.text())
	case 6:
		return qwp.VarcharValue(h.text())
	case 7:
		return qwp.BinaryValue([]byte(h.text()))
	case 8:
		return qwp.TimestampValue(int64(n) >> pick(h, 0, 40, 60))
	case 9:
		return qwp.Long256Value([4]uint64{n, 1, 2, ^n})
	case 10:
		return must(qwp.GeohashValue(pick(h, n&0xFF, 0xFF), 8))
	case 11:
		return must(qwp.GeohashValue(n>>29, 35))
	case 12:
		return must(qwp.DecimalValue(qwp.TypeDecimal64, qwp.NewDecimal(int64(n)>>pick(h, 8, 50), h.IntN(18))))
	case 13:
		return must(qwp.DecimalValue(qwp.TypeDecimal256, qwp.NewDecimal(int64(n), pick(h, 0, 2, 76))))
	case 14:
		return must(qwp.DoubleArrayValue([]int{int(n % 4)}, make([]float64, n%4)))
	}
	return must(qwp.DoubleArrayValue([]int{1, 2}, []float64{1, float64(n)}))
}

func (h *history) reshape() {
	h.table, h.names, h.kinds = pick(h, "t", "t", "T", "other", "Other"), nil, nil
	for _, i := range h.Perm(12)[:h.IntN(pick(h, 4, 12))] {
		h.names = append(h.names, fmt.Sprint(pick(h, "c", "C"), i))
		h.kinds = append(h.kinds, (i+pick(h, 0, 0, 0, 0, 4, h.IntN(kinds)))%kinds)
	}
}

// randomRow returns a row, and whether it must be refused.
func (h *history) randomRow() (row qwp.Row, bad bool) {
	if h.table == "" || h.IntN(h.drift) == 0 {
		h.reshape()
	}
	row.Table = h.table
	for i, name := range h.names {
		var v qwp.Value
		if h.IntN(4*h.drift) > 0 {
			v = h.value(h.kinds[i])
		}
		row.Fields = append(row.Fields, qwp.Field{Name: name, Value: v})
	}
	row.Timestamp = qwp.TimestampValue(h.Int64N(1000))
	if h.IntN(2*h.drift) == 0 {
		row.Timestamp = pick(h, qwp.Value{}, qwp.TimestampNanosValue(7))
	}
	switch one := qwp.LongValue(1); h.IntN(80) {
	case 0:
		row.Table = pick(h, "", "a/b")
	case 1:
		row.Fields = append(row.Fields, qwp.Field{Name: pick(h, "", "a.b"), Value: one})
	case 2:
		row.Fields = append(row.Fields, qwp.Field{Name: "twice", Value: one}, qwp.Field{Name: "TWICE", Value: one})
	case 3:
		row.Timestamp = qwp.TimestampValue(-1)
	default:
		return row, badValues(row)
	}
	return row, true
}

func badValues(row qwp.Row) bool {
	return len(present(row)) == 0 && row.Timestamp.IsNull() || slices.ContainsFunc(row.Fields, func(f qwp.Field) bool {
		t := f.Value.Type()
		return (t == qwp.TypeSymbol || t == qwp.TypeVarchar) && strings.Contains(f.Value.Text(), notUTF8)
	})
}

func present(row qwp.Row) []qwp.Field {
	return slices.DeleteFunc(slices.Clone(row.Fields), func(f qwp.Field) bool { return f.Value.IsNull() })
}

func (h *history) addRow() {
	row, bad := h.randomRow()
	r := &h.rows[h.IntN(20)/19]
	r.Table(row.Table)
	for _, f := range row.Fields {
		r.Value(f.Name, f.Value)
	}
	if !row.Timestamp.IsNull() {
		r.AtValue(row.Timestamp)
	}
	h.add(r, row, bad)
}

func (h *history) add(r *batch.Row, row qwp.Row, bad bool) {
	before, err := h.batch.Len(), h.batch.Add(r)
	if r.Reset(); err == nil {
		require.False(h.t, bad, "took %v", row)
		h.took(row)
		return
	}
	require.ErrorIs(h.t, err, batch.ErrInvalidRow)
	require.Equal(h.t, before, h.batch.Len())
	tooLarge := strings.Contains(err.Error(), "too large") && len(row.String())+50*len(row.Fields)+100 > h.batch.Limit
	require.True(h.t, bad || tooLarge || strings.Contains(err.Error(), "earlier rows have"), "%v: %v", row, err)
}

func (h *history) took(row qwp.Row) {
	table := strings.ToLower(row.Table)
	h.want[table] = append(h.want[table], row)
}

func vector[T any](h *history, name string, t qwp.Type, form batch.Form, values []T) batch.Vector {
	size := unsafe.Sizeof(values[0])
	v := batch.Vector{Name: name, Type: t, Form: form, Param: int(size), Base: unsafe.Pointer(&values[0]), Len: len(values), Stride: size}
	if odds := pick(h, 0, 0, 1, 2, 10); odds > 0 {
		for range values {
			v.Nulls = append(v.Nulls, h.IntN(odds) == 0)
		}
	}
	return v
}

// addRuns writes columns as package writer does.
func (h *history) addRuns() {
	n := 1 + h.IntN(40)
	longs, times, texts, indexes := make([]int64, n), make([]int64, n), make([]string, n), make([]int32, n)
	for i := range n {
		longs[i], times[i], texts[i], indexes[i] = h.Int64(), h.Int64N(200)-1, h.text(), h.Int32N(int32(n))
	}
	table, vectors := pick(h, "t", "OTHER"), []batch.Vector{
		vector(h, "c2", qwp.TypeLong, batch.FormFixed, longs),
		vector(h, "c4", qwp.TypeSymbol, batch.FormString, texts),
		vector(h, "C5", qwp.TypeSymbol, batch.FormIndex, indexes),
		vector(h, "c6", qwp.TypeVarchar, batch.FormString, texts),
		vector(h, "", qwp.TypeTimestamp, batch.FormFixed, times),
	}
	vectors[2].Dictionary, vectors[4].Designated = texts, true
	model := func(i int) (row qwp.Row, bad bool) {
		row.Table = table
		for k, v := range []qwp.Value{
			qwp.LongValue(longs[i]), qwp.SymbolValue(texts[i]), qwp.SymbolValue(texts[indexes[i]]),
			qwp.VarcharValue(texts[i]), qwp.TimestampValue(times[i]),
		} {
			switch vec := vectors[k]; {
			case vec.Nulls != nil && vec.Nulls[i]:
			case vec.Designated:
				row.Timestamp, bad = v, times[i] < 0
			default:
				row.Fields = append(row.Fields, qwp.Field{Name: vec.Name, Value: v})
			}
		}
		return row, bad || badValues(row)
	}
	inRuns := h.batch.StartRuns(table, vectors, n)
	for i := 0; i < n; {
		took := 0
		if inRuns {
			took = h.batch.AddRun(vectors, nil, i, n-i, pick(h, 300, math.MaxInt))
		}
		if took == 0 {
			row, bad := model(i)
			h.rows[0].Stage(table, vectors, nil, i)
			h.add(&h.rows[0], row, bad)
			i++
		}
		for end := i + took; i < end; i++ {
			row, bad := model(i)
			require.False(h.t, bad, "took %v", row)
			h.took(row)
		}
		if h.IntN(20) == 0 {
			h.flush(math.MaxInt)
		}
	}
}

// flush moves up to n frames out of the batch.
func (h *history) flush(n int) {
	if h.batch.Exhausted() && h.IntN(2) == 0 {
		h.batch.RestartDictionary()
		h.dict = symbols.List{}
	}
	for ; n > 0 && h.batch.Len() > 0; n-- {
		bound := h.batch.Bound()
		msg := h.batch.Encode(nil)
		require.LessOrEqual(h.t, len(msg), bound)
		require.LessOrEqual(h.t, bound, min(h.batch.Limit, h.batch.Size()))
		m, err := qwp.Decode(msg, func(id int) (string, bool) { return string(h.dict.Text(id)), true })
		require.NoError(h.t, err)
		head, err := wire.ParseHead(msg)
		require.NoError(h.t, err)
		if head.Flags&wire.FlagDelta != 0 {
			require.Equal(h.t, h.dict.Len(), head.DeltaStart)
			require.True(h.t, h.dict.AddEntries(head.Delta))
			require.LessOrEqual(h.t, h.dict.Len(), h.batch.MaxSymbols)
		}
		rows := slices.Collect(m.Rows())
		require.Len(h.t, rows, int(h.batch.Rows()))
		h.arrived(rows)
		h.batch.Pop()
	}
}

func (h *history) arrived(rows []qwp.Row) {
	for _, got := range rows {
		table := strings.ToLower(got.Table)
		require.NotEmpty(h.t, h.want[table], "a row too many: %v", got)
		want := h.want[table][0]
		h.want[table] = h.want[table][1:]
		same := got.Timestamp.Equal(want.Timestamp) && len(present(got)) == len(present(want))
		for _, f := range present(want) {
			same = same && got.Get(f.Name).Equal(f.Value)
		}
		if !same {
			h.t.Fatalf("got  %v\nwant %v", got, want)
		}
	}
}
