package isolate_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/qwp"
)

func row(table string, columns ...string) qwp.Row {
	r := qwp.Row{Table: table}
	for _, c := range columns {
		r.Fields = append(r.Fields, qwp.Field{Name: c, Value: qwp.LongValue(1)})
	}
	return r
}

func batch(n int, at func(i int) qwp.Row) []qwp.Row {
	rows := make([]qwp.Row, n)
	for i := range rows {
		rows[i] = at(i)
	}
	return rows
}

func uniform(n int) []qwp.Row { return batch(n, func(int) qwp.Row { return row("t", "x") }) }

type outcome struct {
	probes              [][]int
	delivered, rejected []int
	undecided           int
}

// run plays a server that refuses any probe with a bad row, and checks what
// must hold for every search.
func run(t *testing.T, rows []qwp.Row, budget int, bad func(i int) bool) outcome {
	t.Helper()
	var o outcome
	alone := 0
	p := isolate.New(rows, budget)
	for probe, ok := p.Next(); ok; probe, ok = p.Next() {
		again, _ := p.Next()
		require.True(t, len(probe) > 0 && slices.IsSorted(probe) && slices.Equal(probe, again))
		require.Less(t, len(o.probes), isolate.MaxProbes)
		o.probes = append(o.probes, probe)
		if !slices.ContainsFunc(probe, bad) {
			o.delivered = append(o.delivered, probe...)
			p.Accepted()
			continue
		}
		if len(probe) == 1 {
			alone++
		}
		p.Refused()
	}
	o.rejected, o.undecided = p.Rejected(), p.Undecided()
	all := slices.Sorted(slices.Values(slices.Concat(o.delivered, o.rejected)))
	require.Len(t, all, len(rows))
	require.Len(t, slices.Compact(all), len(rows), "each row is delivered once or rejected")
	if len(rows) > 1 {
		require.Equal(t, alone, len(o.rejected)-o.undecided, "only a row refused alone is bad")
	}
	return o
}

func TestOneBadRowInAThousand(t *testing.T) {
	for name, at := range map[string]func(i int) qwp.Row{
		"one shape":    func(int) qwp.Row { return row("t", "x") },
		"some shapes":  func(i int) qwp.Row { return row(fmt.Sprint("t", i%3), fmt.Sprint("c", i%7)) },
		"1000 tables":  func(i int) qwp.Row { return row(fmt.Sprint("t", i), "x") },
		"1000 shapes":  func(i int) qwp.Row { return row("t", fmt.Sprint("c", i)) },
		"many of both": func(i int) qwp.Row { return row(fmt.Sprint("t", min(i, 190)), fmt.Sprint("c", min(i, 400))) },
	} {
		t.Run(name, func(t *testing.T) {
			rows := batch(1000, at)
			for bad := 0; bad < 1000; bad += 111 {
				o := run(t, rows, isolate.MaxProbes, func(i int) bool { return i == bad })
				require.Equal(t, []int{bad}, o.rejected)
				require.Zero(t, o.undecided)
			}
		})
	}
}

func TestImpliedProbesAreSkipped(t *testing.T) {
	o := run(t, uniform(8), isolate.MaxProbes, func(i int) bool { return i == 7 })
	require.Equal(t, [][]int{{0, 1, 2, 3}, {4, 5}, {6}, {7}}, o.probes)
}

func TestRowsThatClashOnlyTogetherAreAllDelivered(t *testing.T) {
	require.Empty(t, run(t, uniform(100), isolate.MaxProbes, func(int) bool { return false }).rejected)
}

func TestOneRowOrNoneNeedsNoProbe(t *testing.T) {
	require.Equal(t, outcome{rejected: []int{0}}, run(t, uniform(1), isolate.MaxProbes, nil))
	require.Equal(t, outcome{}, run(t, nil, isolate.MaxProbes, nil))
}

func TestTablesThenShapesComeBeforeHalves(t *testing.T) {
	rows := []qwp.Row{
		row("a", "x", "bad"), row("b", "x"), row("A", "x"), row("a", "BAD", "x"), row("b", "y"), row("a", "x"),
		{Table: "a", Fields: []qwp.Field{{Name: "x", Value: qwp.VarcharValue("another type")}}},
	}
	o := run(t, rows, 0, func(i int) bool { return i == 0 || i == 3 })
	require.Equal(t, [][]int{{0, 2, 3, 5, 6}, {1, 4}, {0, 3}, {2, 5}, {6}}, o.probes)
	require.Equal(t, 2, o.undecided)
}

func TestAWhollyBadTableStarvesNoOther(t *testing.T) {
	for name, shapes := range map[string]int{"one shape": 1, "many shapes": 500} {
		t.Run(name, func(t *testing.T) {
			rows := batch(2000, func(i int) qwp.Row {
				if i < 1000 {
					return row("bad", fmt.Sprint("c", i%shapes))
				}
				return row("good", "x")
			})
			o := run(t, rows, isolate.MaxProbes, func(i int) bool { return i < 1000 || i == 1300 })
			require.Equal(t, 1001, len(o.rejected))
		})
	}
}

func TestRowsBehindABadRunAreTried(t *testing.T) {
	o := run(t, uniform(1000), 16, func(i int) bool { return i < 400 })
	require.LessOrEqual(t, len(o.probes), 16)
	require.GreaterOrEqual(t, len(o.delivered), 500)
}

func TestRandomBatchesKeepEachShapeInOrder(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		tables, shapes, odds := 1+rng.IntN(20), 1+rng.IntN(20), 1+rng.IntN(100)
		var bad []bool
		rows := batch(2+rng.IntN(400), func(int) qwp.Row {
			bad = append(bad, rng.IntN(odds) == 0)
			return row(fmt.Sprint("t", rng.IntN(tables)), fmt.Sprint("c", rng.IntN(shapes)))
		})
		last := map[string]int{}
		for _, i := range run(t, rows, rng.IntN(300), func(i int) bool { return bad[i] }).delivered {
			shape := rows[i].Table + rows[i].Fields[0].Name
			require.GreaterOrEqual(t, i, last[shape], "seed %d", seed)
			last[shape] = i
		}
	}
}

func TestBudget(t *testing.T) {
	var b isolate.Budget
	for _, want := range []int{256, 64, 16, 16} {
		require.Equal(t, want, b.Probes())
		b.Record(false)
	}
	b.Record(true)
	require.Equal(t, 256, b.Probes())
}
