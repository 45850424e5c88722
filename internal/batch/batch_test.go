package batch_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/qwp"
)

// The caches of names are bounded, and must not lose rows when they are cleared.
func TestNamesWithoutEnd(t *testing.T) {
	const n, limit = 21_000, 1 << 20
	b := batch.New(batch.Options{Limit: limit, MaxNameLen: qwp.MaxNameLen}, symbols.List{})
	var row batch.Row
	for i := range n {
		table, column := fmt.Sprint("T", i), "c"
		if i%5 == 0 {
			table, column = "wide", fmt.Sprint("C", i)
		}
		row.Reset()
		row.Table(table)
		row.Int(column, qwp.TypeLong, int64(i))
		row.At(time.Unix(1, 0))
		require.NoError(t, b.Add(&row))
	}

	sum := int64(0)
	for ; b.Len() > 0; b.Pop() {
		msg := b.Encode(nil)
		require.LessOrEqual(t, len(msg), min(b.Bound(), limit))
		m, err := qwp.Decode(msg, nil)
		require.NoError(t, err)
		for _, block := range m.Blocks {
			for _, c := range block.Columns[:len(block.Columns)-1] {
				for v := range c.Values() {
					sum += v.Int64()
				}
			}
		}
	}
	require.EqualValues(t, n*(n-1)/2, sum)
}

func newBatch() *batch.Batch {
	return batch.New(batch.Options{Limit: 1 << 20, MaxNameLen: qwp.MaxNameLen, MaxSymbols: 100}, symbols.List{})
}

// add adds the row that set stages.
func add(b *batch.Batch, r *batch.Row, table string, set func()) error {
	defer r.Reset()
	r.Table(table)
	set()
	return b.Add(r)
}

func TestNameThatGrowsInLowerCaseIsStillChecked(t *testing.T) {
	b, r, name := newBatch(), new(batch.Row), strings.Repeat("Ⱥ", 60)
	lower := strings.ToLower(name)
	require.NoError(t, add(b, r, name, func() { r.Bool(name, true) }))
	require.ErrorContains(t, add(b, r, lower, func() { r.Bool(name, true) }), "180 bytes")
	require.ErrorContains(t, add(b, r, name, func() { r.Bool(lower, true) }), "180 bytes")
}

func TestRowOfHugeSymbolsDoesNotFillTheDictionary(t *testing.T) {
	b, r, text := newBatch(), new(batch.Row), strings.Repeat("x", 1<<19)
	require.ErrorContains(t, add(b, r, "t", func() {
		for i := range 101 {
			r.Symbol(fmt.Sprint("c", i), text[i:])
		}
	}), "too large")
	require.False(t, b.Exhausted())
}

func liveBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func columnNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("c", i)
	}
	return names
}

func TestMemoryIsBounded(t *testing.T) {
	for name, c := range map[string]struct {
		most  int64
		write func(*testing.T, *batch.Batch, *batch.Row)
	}{
		"after a row that is too large": {4 << 20, func(t *testing.T, b *batch.Batch, r *batch.Row) {
			require.ErrorContains(t, add(b, r, "t", func() { r.Binary("b", make([]byte, 8<<20)) }), `column "b"`)
		}},
		"by rows of nulls": {4 << 20, func(t *testing.T, b *batch.Batch, r *batch.Row) {
			names := columnNames(500)
			for id := range int64(2000) {
				require.NoError(t, add(b, r, "t", func() {
					r.Int("id", qwp.TypeLong, id)
					r.String("text", fmt.Sprint(id))
					for _, name := range names {
						r.Null(name)
					}
				}))
			}
			rows, err := b.Take(0)
			require.NoError(t, err)
			require.Len(t, rows, 2000)
			for id, row := range rows {
				require.EqualValues(t, id, row.Get("id").Int64())
				require.Equal(t, fmt.Sprint(id), row.Get("text").Text())
			}
		}},
		"by names without end, in rows that are discarded": {90 << 20, func(t *testing.T, b *batch.Batch, r *batch.Row) {
			for table := range 200 {
				require.NoError(t, add(b, r, fmt.Sprint("t", table), func() {
					for i := range 2000 {
						r.Bool(fmt.Sprint("c", i), true)
					}
				}))
				b.Discard(0)
			}
		}},
		"by names without end, in rows that are refused": {64 << 20, func(t *testing.T, b *batch.Batch, r *batch.Row) {
			names := columnNames(2000)
			for table := range 130 {
				require.ErrorContains(t, add(b, r, fmt.Sprint("t", table), func() {
					for _, name := range names {
						r.String(name, notUTF8)
					}
				}), "UTF-8")
			}
		}},
		"by rows of nulls in one table after another": {90 << 20, func(t *testing.T, b *batch.Batch, r *batch.Row) {
			names := columnNames(100)
			for i := range 130 {
				r.Table(fmt.Sprint("t", i))
				r.Bool("b", true)
				for _, name := range names {
					r.Null(name)
				}
				for range 1200 {
					require.NoError(t, b.Add(r))
				}
				r.Reset()
				b.Pop()
			}
		}},
		"by symbols that the dictionary has no room for": {90 << 20, func(t *testing.T, b *batch.Batch, r *batch.Row) {
			b.MaxSymbols = 0
			text := strings.Repeat("x", 1<<20-200)
			for i := range 110 {
				require.NoError(t, add(b, r, fmt.Sprint("t", i), func() { r.Symbol("s", text) }))
				b.Pop()
			}
		}},
		"by one table after another": {90 << 20, func(t *testing.T, b *batch.Batch, r *batch.Row) {
			blob := make([]byte, 1<<20-200)
			for i := range 110 {
				require.NoError(t, add(b, r, fmt.Sprint("t", i), func() { r.Binary("b", blob) }))
				b.Pop()
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b, r, before := newBatch(), new(batch.Row), liveBytes()
			c.write(t, b, r)
			require.Less(t, liveBytes()-before, c.most)
			runtime.KeepAlive(b)
			runtime.KeepAlive(r)
		})
	}
}
