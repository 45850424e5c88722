package batch_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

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
	for seed := range uint64(100) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		h := &history{t: t, Rand: rand.New(rand.NewPCG(seed, 0)), want: map[string][]qwp.Row{}}
		h.batch = batch.New(batch.Options{
			Limit: pick(h, 200, 600, 4000, 1<<20), MaxNameLen: qwp.MaxNameLen, MaxSymbols: pick(h, 0, 5, 200, 1<<20),
		}, symbols.List{})
		h.drift = pick(h, 2, 10, 100)
		h.loose = h.IntN(2) == 0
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

	drift      int  // one row in so many changes shape
	validTexts bool // all texts are UTF-8
	loose      bool // each row has some of the shape's columns, in any order
	table      string
	names      []string
	kinds      []int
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
	case n == 0 && !h.validTexts:
		return strings.Repeat("x", h.IntN(40)) + notUTF8
	case n == 1:
		return strings.Repeat("é", h.IntN(400))
	case n < 30:
		return fmt.Sprint(h.IntN(1000))
	case h.loose: // a loose row's symbols must be known
		return pick(h, "buy", "sell", "", "é")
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
	if h.loose && h.IntN(h.drift) < 50 {
		h.Shuffle(len(row.Fields), func(i, j int) { row.Fields[i], row.Fields[j] = row.Fields[j], row.Fields[i] })
		row.Fields = row.Fields[:h.IntN(len(row.Fields)+1)]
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
	case 4:
		row.Fields = append(row.Fields, qwp.Field{}) // null, and with no name
	case 5:
		row.Fields = append(row.Fields, row.Fields...)
		return row, len(row.Fields) > 0 || badValues(row)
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
