package batch_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/qwp"
)

// Most of this package is tested through package sender. What is here would
// need more tables and columns than a server allows.

// The caches of names are bounded, and must not lose rows when they are cleared.
func TestNamesWithoutEnd(t *testing.T) {
	const n, limit = 18_000, 1 << 20
	b := batch.New(batch.Options{Limit: limit, MaxNameLen: qwp.MaxNameLen}, symbols.List{})
	var row batch.Row
	for i := range n {
		table, column := fmt.Sprint("T", i), "c"
		if i%2 == 0 {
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
