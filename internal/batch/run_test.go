package batch_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/qwp"
)

// Each row that a run leaves has cost an attempt at a whole run, so only the last few of a
// frame may be left.
func TestRunsFillAFrame(t *testing.T) {
	const n, limit = 2000, 16 << 10
	numbers := batch.VectorOf("n", qwp.TypeLong, batch.FormFixed, make([]int64, n))
	for _, varying := range []batch.Vector{
		batch.VectorOf("text", qwp.TypeVarchar, batch.FormString, slices.Repeat([]string{"some text"}, n)),
		batch.VectorOf("binary", qwp.TypeBinary, batch.FormBytes, slices.Repeat([][]byte{make([]byte, 9)}, n)),
		batch.VectorOf("array", qwp.TypeDoubleArray, batch.FormArray1D, slices.Repeat([][]float64{{1}}, n)),
	} {
		b := batch.New(batch.Options{Limit: limit, MaxNameLen: qwp.MaxNameLen}, symbols.List{})
		vectors := []batch.Vector{numbers, varying}
		require.True(t, b.StartRuns("t", vectors, n))
		runs := 0
		for b.AddRun(vectors, nil, b.Len(), n-b.Len(), math.MaxInt) > 0 {
			runs++
		}
		require.InDelta(t, limit, b.Size(), 200, varying.Name)
		require.LessOrEqual(t, len(b.Encode(nil)), min(b.Bound(), limit), varying.Name)
		require.Less(t, runs, 20, varying.Name)
	}
}
