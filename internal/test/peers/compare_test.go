package peers

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

func startServer(t *testing.T) *qwptest.Server {
	srv, err := qwptest.Start()
	require.NoError(t, err)
	t.Cleanup(srv.Stop)
	return srv
}

// startServerFor starts a server to which a peer can write the first n rows of s.
// The line protocol cannot create a decimal column, so for it those are declared.
func startServerFor(t *testing.T, p peer, s sheet, n int) *qwptest.Server {
	srv := startServer(t)
	if p.scheme != "http" {
		return srv
	}
	decimals := slices.DeleteFunc(slices.Clone(s.columns), func(c qwptest.Column) bool {
		return c.Type != qwp.TypeDecimal64 && c.Type != qwp.TypeDecimal128 && c.Type != qwp.TypeDecimal256
	})
	tables := map[string]bool{}
	for i := range n {
		tables[s.row(i).table] = true
	}
	for name := range tables {
		require.NoError(t, srv.CreateTable(qwptest.Table{Name: name, Columns: decimals}))
	}
	return srv
}

// requireRows asserts that the server has n rows of s, which repeats, in each table's
// order, and nothing else. It compares values, but not their types.
func requireRows(t *testing.T, srv *qwptest.Server, s sheet, n int) {
	t.Helper()
	require.Zero(t, srv.Stats().Rejections)
	unchecked := map[string][]qwp.Row{}
	for _, table := range srv.Tables() {
		unchecked[table.Name] = srv.Rows(table.Name)
	}
	for i := range n {
		want := s.row(i % s.length)
		require.NotEmpty(t, unchecked[want.table], "row %d is missing from %s", i, want.table)
		got := unchecked[want.table][0]
		unchecked[want.table] = unchecked[want.table][1:]
		require.Equal(t, want.micros, got.Timestamp.Time().UnixMicro(), "the time of row %d", i)
		for j, c := range s.columns {
			if wanted, found := cell(asQueried(c.Type, want.values[j])), cell(got.Get(c.Name)); wanted != found {
				t.Fatalf("row %d has %s=%.200s, want %.200s", i, c.Name, found, wanted)
			}
		}
	}
	for table, rows := range unchecked {
		require.Zero(t, len(rows), "rows too many in %s", table)
	}
}

// asQueried returns what a query finds after v is written to a column of type t.
func asQueried(t qwp.Type, v qwp.Value) qwp.Value {
	switch {
	case v.IsNull() && t == qwp.TypeBoolean:
		return qwp.BoolValue(false)
	case v.IsNull() && t == qwp.TypeByte:
		return qwp.ByteValue(0)
	case v.IsNull() && t == qwp.TypeShort:
		return qwp.ShortValue(0)
	case math.IsNaN(v.Float64()):
		return qwp.Value{}
	}
	return v
}
