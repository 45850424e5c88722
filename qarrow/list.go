package qarrow

import (
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/qwp"
)

// arrays describes lists of float64, up to 3 deep. Each list becomes a slice of the buffer
// that holds the numbers.
func arrays(a array.ListLike) (batch.Vector, error) {
	var levels []array.ListLike // from the outermost
	var inner arrow.Array = a
	for isList(inner) {
		list := inner.(array.ListLike)
		levels = append(levels, list)
		inner = list.ListValues()
	}
	numbers, ok := inner.(*array.Float64)
	if !ok {
		return batch.Vector{}, noColumn(a)
	}
	switch flat := withNaNs(numbers); len(levels) {
	case 1:
		return vector(qwp.TypeDoubleArray, batch.FormArray1D, split(levels[0], flat)), nil
	case 2:
		return vector(qwp.TypeDoubleArray, batch.FormArray2D, split(levels[0], split(levels[1], flat))), nil
	case 3:
		return vector(qwp.TypeDoubleArray, batch.FormArray3D, split(levels[0], split(levels[1], split(levels[2], flat)))), nil
	}
	return batch.Vector{}, noColumn(a)
}

func isList(a arrow.Array) bool {
	id := a.DataType().ID()
	return id == arrow.LIST || id == arrow.LARGE_LIST || id == arrow.FIXED_SIZE_LIST
}

// withNaNs returns the numbers, with NaN for each null.
func withNaNs(a *array.Float64) []float64 {
	if !mayHaveNulls(a) {
		return a.Values()
	}
	numbers := make([]float64, a.Len())
	for i, v := range a.Values() {
		numbers[i] = v
		if a.IsNull(i) {
			numbers[i] = math.NaN()
		}
	}
	return numbers
}

// split returns each list of a as a slice of items. Only a null list is nil.
func split[T any](a array.ListLike, items []T) [][]T {
	return collect(a, func(row int) []T {
		from, to := a.ValueOffsets(row)
		if from == to {
			return []T{}
		}
		return items[from:to]
	})
}
