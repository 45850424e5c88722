package wire_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

const mergeFlags = qwp.FlagGorilla | qwp.FlagDeltaSymbols

func pack(t testing.TB, rows ...qwp.Row) []byte {
	msgs, err := qwp.Pack(rows, mergeFlags, 1<<20)
	require.NoError(t, err)
	return msgs[0]
}

func anySymbol(id int) (string, bool) { return fmt.Sprint("s", id), true }

// meaning lists what a server would store for each table, in order.
func meaning(tables map[string][]string, m qwp.Message) {
	for _, block := range m.Blocks {
		bare := map[string]bool{}
		for _, c := range block.Columns {
			bare[c.Name] = !c.HasBitmap()
		}
		for row := range block.Rows() {
			var fields []string
			for _, f := range row.Fields {
				isNaN := f.Value.Type() == qwp.TypeDouble && math.IsNaN(f.Value.Float64())
				fields = append(fields, fmt.Sprint(f.Name, f.Value.Type(), f.Value, isNaN && bare[f.Name]))
			}
			slices.Sort(fields)
			tables[wire.Fold(block.Table)] = append(tables[wire.Fold(block.Table)], fmt.Sprint(block.Table, fields, row.Timestamp))
		}
	}
}

// merge merges messages, and checks that the result means the same.
func merge(t testing.TB, m *wire.Merger, msgs ...[]byte) qwp.Message {
	merged, taken := mergeValid(t, m, msgs...)
	require.Equal(t, len(msgs), taken, "a valid message was left out")
	return merged
}

// mergeValid is merge for any bytes. It leaves out the messages that cannot be merged.
func mergeValid(t testing.TB, m *wire.Merger, msgs ...[]byte) (merged qwp.Message, taken int) {
	m.Reset()
	want, got := map[string][]string{}, map[string][]string{}
	for _, msg := range msgs {
		h, err := wire.ParseHead(msg)
		if err != nil || h.Flags&wire.FlagDelta == 0 || !wire.Wellformed(&h) {
			continue
		}
		undefined := append(wire.AppendHeader(nil, h.Flags, h.Tables), 0, 0)
		undefined = append(undefined, h.Blocks...)
		wire.Finish(undefined)
		if decoded, err := qwp.Decode(undefined, anySymbol); err == nil {
			meaning(want, decoded)
			m.Add(&h)
			taken++
		}
	}
	merged, err := qwp.Decode(m.Append(nil, 0, 0, nil), anySymbol)
	require.NoError(t, err)
	meaning(got, merged)
	require.Equal(t, want, got)
	return merged, taken
}

func randomValue(t testing.TB, r *rand.Rand, kind int) qwp.Value {
	must := func(v qwp.Value, err error) qwp.Value {
		require.NoError(t, err)
		return v
	}
	n := r.Int64N(1000)
	return []qwp.Value{
		qwp.BoolValue(n%2 == 0), qwp.ByteValue(int8(n)), qwp.ShortValue(int16(n)), qwp.IntValue(int32(n)), qwp.LongValue(n),
		qwp.FloatValue(float32(n)), qwp.DoubleValue(float64(n)), qwp.SymbolValue(fmt.Sprint(n % 5)), qwp.CharValue(uint16(1 + n)),
		qwp.VarcharValue("abcdefg"[:n%7]), qwp.BinaryValue(make([]byte, n%3)), qwp.TimestampValue(n), qwp.TimestampNanosValue(n << 40),
		qwp.DateValue(n), qwp.UUIDValue([16]byte{byte(n)}), qwp.Long256Value([4]uint64{uint64(n)}), must(qwp.GeohashValue(uint64(n), 20)),
		must(qwp.DoubleArrayValue([]int{int(n % 3)}, make([]float64, n%3))),
		must(qwp.DecimalValue(qwp.TypeDecimal128, qwp.NewDecimal(n, 2))),
	}[kind%19]
}

func TestMergeGivesEachTableOneBlock(t *testing.T) {
	var m wire.Merger
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		presence := []float64{1, 0.9, 0.3}[r.IntN(3)]
		var msgs [][]byte
		for range 1 + r.IntN(20) {
			rows := make([]qwp.Row, 1+r.IntN(12))
			for i := range rows {
				rows[i] = qwp.Row{Table: fmt.Sprint("t", r.IntN(3)), Timestamp: qwp.TimestampValue(r.Int64N(1 << 20))}
				for _, kind := range r.Perm(19) {
					if r.Float64() < presence {
						rows[i].Fields = append(rows[i].Fields, qwp.Field{Name: fmt.Sprint("c", kind), Value: randomValue(t, r, kind)})
					}
				}
			}
			msgs = append(msgs, pack(t, rows...))
		}
		require.LessOrEqual(t, len(merge(t, &m, msgs...).Blocks), 3)
		require.GreaterOrEqual(t, m.Size(), len(m.Append(nil, 0, 0, nil))*9/10)
	}
}

func TestMergeStartsABlockWhereSharingOneWouldChangeRows(t *testing.T) {
	row := func(table, column string, v qwp.Value) qwp.Row {
		return qwp.Row{Table: table, Fields: []qwp.Field{{Name: column, Value: v}}, Timestamp: qwp.TimestampValue(1)}
	}
	one, nan := qwp.DoubleValue(1), qwp.DoubleValue(math.NaN())
	cents, err := qwp.DecimalValue(qwp.TypeDecimal64, qwp.NewDecimal(1, 2))
	require.NoError(t, err)
	mills, err := qwp.DecimalValue(qwp.TypeDecimal64, qwp.NewDecimal(1, 3))
	require.NoError(t, err)
	untimed := qwp.Row{Table: "t", Fields: []qwp.Field{{Name: "a", Value: one}}}
	for name, rows := range map[string][]qwp.Row{
		"another type":               {row("t", "a", one), row("t", "a", qwp.LongValue(1))},
		"another scale":              {row("t", "a", cents), row("t", "a", mills)},
		"a column in another case":   {row("t", "a", one), row("t", "A", one)},
		"a table in another case":    {row("t", "a", one), row("T", "a", one), row("t", "a", nan)},
		"a null after a NaN":         {row("t", "a", nan), row("t", "b", one)},
		"a NaN after a null":         {row("t", "b", one), row("t", "a", nan)},
		"times left to the server":   {untimed, untimed},
		"a time after none is given": {untimed, row("t", "a", one)},
	} {
		var msgs [][]byte
		for _, row := range rows {
			msgs = append(msgs, pack(t, row))
		}
		require.Len(t, merge(t, new(wire.Merger), msgs...).Blocks, len(rows), name)
	}
	require.Len(t, merge(t, new(wire.Merger), pack(t, row("t", "a", nan)), pack(t, row("t", "a", one))).Blocks, 1)
}

func TestMergingRowsWithFewColumnsInCommonTakesNoMoreRoom(t *testing.T) {
	row := func(columns ...int) []byte {
		row := qwp.Row{Table: "machines", Timestamp: qwp.TimestampValue(1)}
		for _, c := range columns {
			row.Fields = append(row.Fields, qwp.Field{Name: fmt.Sprint("tag", c), Value: qwp.DoubleValue(1)})
		}
		return pack(t, row)
	}
	var ownColumnEach [][]byte
	var all []int
	for c := range 1000 {
		ownColumnEach = append(ownColumnEach, row(c))
		all = append(all, c)
	}
	for name, msgs := range map[string][][]byte{
		"each row has its own column":  ownColumnEach,
		"a wide row after narrow ones": append(slices.Repeat([][]byte{row(0)}, 1000), row(all...)),
	} {
		var m wire.Merger
		merge(t, &m, msgs...)
		require.Less(t, len(m.Append(nil, 0, 0, nil)), len(slices.Concat(msgs...))*11/10, name)
	}
}

func FuzzMerge(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 2))
	for kind := range 19 {
		row := qwp.Row{Table: "t", Fields: []qwp.Field{{Name: "a", Value: randomValue(f, r, kind)}}, Timestamp: qwp.TimestampValue(1)}
		f.Add(pack(f, row, row, row), pack(f, row, qwp.Row{Table: "t", Timestamp: row.Timestamp}))
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		for _, msg := range [][]byte{a, b} {
			if h, err := wire.ParseHead(msg); err == nil {
				if rows, _ := wire.CountRows(h); rows > 1000 {
					t.Skip("the send loop merges only small frames")
				}
			}
		}
		mergeValid(t, new(wire.Merger), a, b, a)
	})
}
