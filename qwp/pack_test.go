package qwp_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qwp"
)

func roundTrip(t testing.TB, rows []qwp.Row, flags qwp.Flags, limit int) []qwp.Row {
	msgs, err := qwp.Pack(rows, flags, limit)
	require.NoError(t, err)
	var got []qwp.Row
	for _, msg := range msgs {
		require.LessOrEqual(t, len(msg), limit)
		m, err := qwp.Decode(msg, nil)
		require.NoError(t, err)
		require.Equal(t, flags, m.Flags)
		got = slices.AppendSeq(got, m.Rows())
	}
	return got
}

// requireSameRows allows any order of tables and of fields.
func requireSameRows(t testing.TB, want, got []qwp.Row) {
	byTable := func(a, b qwp.Row) int { return strings.Compare(strings.ToLower(a.Table), strings.ToLower(b.Table)) }
	want, got = slices.SortedStableFunc(slices.Values(want), byTable), slices.SortedStableFunc(slices.Values(got), byTable)
	require.Equal(t, len(want), len(got))
	for i, w := range want {
		g := got[i]
		same := byTable(w, g) == 0 && w.Timestamp == g.Timestamp && len(w.Fields) == len(g.Fields)
		for _, f := range w.Fields {
			same = same && f.Value.Equal(g.Get(f.Name))
		}
		require.True(t, same, "row %d\nwant %v\n got %v", i, w, g)
	}
}

func row(name string, v qwp.Value) qwp.Row {
	return qwp.Row{Table: "t", Fields: []qwp.Field{{Name: name, Value: v}}}
}

func TestPackRoundTrip(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 100 {
		rows := make([]qwp.Row, rng.IntN(200))
		for i := range rows {
			rows[i].Table = []string{"a", "A", "b"}[rng.IntN(3)]
			if rng.IntN(10) > 0 {
				rows[i].Timestamp = qwp.TimestampValue(int64(i)*1000 + rng.Int64N(1<<rng.IntN(33)))
			}
			for _, s := range rng.Perm(len(samples))[:rng.IntN(8)] {
				v := samples[s].value
				if rng.IntN(30) == 0 {
					v = samples[(s+1)%len(samples)].value
				}
				rows[i].Fields = append(rows[i].Fields, qwp.Field{Name: fmt.Sprint("cC"[i%2:][:1], s), Value: v})
			}
		}
		flags := qwp.Flags(rng.IntN(16)) &^ 2
		requireSameRows(t, rows, roundTrip(t, rows, flags, 400<<rng.IntN(8)))
	}
}

func TestPackBlocks(t *testing.T) {
	d64 := func(s string) qwp.Row { return row("c", decimal(qwp.TypeDecimal64, s)) }
	for want, rows := range map[string][]qwp.Row{
		"t Price=1|t Price=2": {row("Price", qwp.LongValue(1)), row("price", qwp.LongValue(2))},
		"t|t":                 {row("c", qwp.Value{}), {Table: "T"}},
		"t c=1 / t c=2":       {row("c", qwp.LongValue(1)), row("c", qwp.IntValue(2))},
		"t c=1 / t c=01":      {row("c", must(qwp.GeohashValue(1, 1))), row("c", must(qwp.GeohashValue(1, 2)))},
		"t c=[1] / t c=[[1]]": {row("c", must(qwp.DoubleArrayValue([]int{1}, []float64{1}))), row("c", must(qwp.DoubleArrayValue([]int{1, 1}, []float64{1})))},

		"t c=-1.50|t c=0.25|t c=3.00":      {d64("-1.5"), d64("0.25"), d64("3")},
		"t c=99999999999999999 / t c=0.25": {d64("99999999999999999"), d64("0.25")},
	} {
		msgs, err := qwp.Pack(rows, compact, 1000)
		require.NoError(t, err)
		require.Len(t, msgs, 1)
		m, err := qwp.Decode(msgs[0], nil)
		require.NoError(t, err)
		var blocks []string
		for _, b := range m.Blocks {
			var texts []string
			for r := range b.Rows() {
				texts = append(texts, r.String())
			}
			blocks = append(blocks, strings.Join(texts, "|"))
		}
		assert.Equal(t, want, strings.Join(blocks, " / "))
	}
}

func TestPackFillsMessages(t *testing.T) {
	rows := make([]qwp.Row, 10000)
	for i := range rows {
		rows[i] = row("s", qwp.SymbolValue(fmt.Sprint("a long symbol ", i%7)))
		rows[i].Timestamp = qwp.TimestampValue(int64(i))
	}
	msgs, err := qwp.Pack(rows, compact, 2000)
	require.NoError(t, err)
	require.Greater(t, len(msgs), 3)
	for _, msg := range msgs[:len(msgs)-1] {
		assert.InDelta(t, 1984, len(msg), 16)
	}
	whole, err := qwp.Pack(rows, compact, 1<<20)
	require.NoError(t, err)
	exact, err := qwp.Pack(rows, compact, len(whole[0]))
	require.NoError(t, err)
	assert.Len(t, exact, 1)
}

func TestPackKeepsProtocolLimits(t *testing.T) {
	var rows []qwp.Row
	for i := range qwp.MaxColumns + 1 {
		rows = append(rows, row(fmt.Sprint("c", i), qwp.BoolValue(true)))
	}
	assert.Len(t, roundTrip(t, rows, 0, 1<<24), len(rows))

	rows = rows[:0]
	for i := range 1 << 16 {
		rows = append(rows, qwp.Row{Table: fmt.Sprint("t", i)})
	}
	assert.Len(t, roundTrip(t, rows, 0, 1<<24), len(rows))
}

func TestPackRefuses(t *testing.T) {
	one := qwp.LongValue(1)
	for want, bad := range map[string]qwp.Row{
		"table name":           {},
		`column "": a name`:    row("", one),
		"1 to 127 bytes":       row(strings.Repeat("x", 128), one),
		"UTF-8":                row("c", qwp.SymbolValue("\xff")),
		"timestamp is a LONG":  {Table: "t", Timestamp: one},
		`"C" is given twice`:   {Table: "t", Fields: []qwp.Field{{Name: "c", Value: one}, {Name: "C", Value: qwp.BoolValue(true)}}},
		`1, table "t": row to`: row("c", qwp.VarcharValue(strings.Repeat("x", 200))),
	} {
		_, err := qwp.Pack([]qwp.Row{row("c", one), bad}, 0, 200)
		assert.ErrorContains(t, err, want)
	}
	_, err := qwp.Pack([]qwp.Row{row("c", one)}, 0, 0)
	assert.ErrorIs(t, err, qwp.ErrRowTooLarge)
	_, err = qwp.Pack(nil, 0x80, 100)
	assert.ErrorContains(t, err, "unknown flags")
}

func TestCommit(t *testing.T) {
	m, err := qwp.Decode(qwp.Commit(), nil)
	require.NoError(t, err)
	assert.Equal(t, qwp.Message{}, m)
}

func BenchmarkPack(b *testing.B) {
	rows := make([]qwp.Row, 200_000)
	for i := range rows {
		rows[i] = qwp.Row{Table: "t", Timestamp: qwp.TimestampValue(int64(i)), Fields: []qwp.Field{
			{Name: "s", Value: qwp.SymbolValue("abc")}, {Name: "x", Value: qwp.DoubleValue(1)}, {Name: "n", Value: qwp.LongValue(1)},
		}}
	}
	for name, limit := range map[string]int{"whole": 16 << 20, "cut": 256 << 10} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := qwp.Pack(rows, compact, limit)
				require.NoError(b, err)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(rows)), "ns/row")
		})
	}
}
