package qarrow

import (
	"errors"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/qwp"
)

// arrays describes lists of float64, up to 3 deep. Each list becomes a slice of the buffer
// that holds the numbers.
func arrays(a array.ListLike) (batch.Vector, error) {
	var levels []level // from the outermost
	var inner arrow.Array = a
	for isList(inner) {
		list := inner.(array.ListLike)
		from, to, err := extent(list)
		if err != nil {
			return batch.Vector{}, err
		}
		levels = append(levels, level{list, from})
		// A slice of a list array still has the items of the whole.
		inner = array.NewSlice(list.ListValues(), from, to)
		defer inner.Release()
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

// A level is the lists at one depth.
type level struct {
	lists array.ListLike
	first int64 // the offset of the first list
}

// extent returns the range of items that a's lists cover.
func extent(a array.ListLike) (from, to int64, _ error) {
	for row := range a.Len() {
		start, end := a.ValueOffsets(row)
		if start < 0 || start > end || end > int64(a.ListValues().Len()) {
			return 0, 0, errors.New("a list's offsets are outside its items")
		}
		if row == 0 {
			from = start
		}
		to = end
	}
	return from, to, nil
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

// split returns each list as a slice of items, which start with the first list's. Only a null
// list is nil.
func split[T any](l level, items []T) [][]T {
	return collect(l.lists, func(row int) []T {
		from, to := l.lists.ValueOffsets(row)
		if from == to {
			return []T{}
		}
		return items[from-l.first : to-l.first]
	})
}
