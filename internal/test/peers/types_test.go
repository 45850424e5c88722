package peers

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

// anyColumns is the workload for which a harness goes by the file's header.
const anyColumns = "any"

func TestEveryTypeArrives(t *testing.T) {
	needPeers(t)
	for _, p := range officialPeers() {
		if p.onlyTimed {
			continue
		}
		t.Run(p.name(), func(t *testing.T) {
			rows := sampleSheet(p)
			srv := startServerFor(t, p, rows, rows.length)
			h := startHarness(t, p, anyColumns, rows.save(t))
			h.open(sampleFrameRows, p.conf(srv.Addr(), t.TempDir()))
			h.write(rows.length)
			h.drain()
			requireRows(t, srv, rows, rows.length)
			requireTypes(t, srv, rows)
			h.close()
		})
	}
}

// No table can hold a LONG_ARRAY, so this looks at the message. Only Rust has the type.
func TestLongArraysDecode(t *testing.T) {
	needPeers(t)
	values := []qwp.Value{
		must(qwp.LongArrayValue([]int{3}, []int64{math.MinInt64, 0x0102030405060708, math.MaxInt64})),
		must(qwp.LongArrayValue([]int{0}, nil)),
	}
	columns := []qwptest.Column{{Name: "longs", Type: qwp.TypeLongArray, Rank: 1}}
	rows := sheet{columns, len(values), func(i int) row { return row{"t", int64(i), values[i : i+1]} }}
	srv := startServer(t)
	requests := make(chan qwptest.Request, 1)
	srv.Intercept(func(r qwptest.Request) qwptest.Action {
		select {
		case requests <- r:
		default:
		}
		return qwptest.Action{}
	})

	all := officialPeers()
	rust := all[slices.IndexFunc(all, func(p peer) bool { return p.name() == "rust/names" })]
	h := startHarness(t, rust, anyColumns, rows.save(t))
	h.open(rows.length, rust.conf(srv.Addr(), t.TempDir()))
	h.write(rows.length)
	require.Error(t, h.try("drain"), "the server refuses the type")

	require.NotEmpty(t, requests)
	request := <-requests
	require.NoError(t, request.Err)
	var got []qwp.Value
	for r := range request.Message.Rows() {
		got = append(got, r.Get("longs"))
	}
	require.Equal(t, values, got)
}

// requireTypes asserts that the rows have created columns of the types that they were given.
func requireTypes(t *testing.T, srv *qwptest.Server, s sheet) {
	require.Len(t, srv.Tables(), len(sampleTables))
	for _, table := range srv.Tables() {
		for _, want := range s.columns {
			i := slices.IndexFunc(table.Columns, func(c qwptest.Column) bool { return c.Name == want.Name })
			require.GreaterOrEqual(t, i, 0, "%s lacks %s", table.Name, want.Name)
			got := table.Columns[i]
			got.Precision = 0 // follows from the type
			assert.Equal(t, want, got, table.Name)
		}
	}
}
