package batch

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

var errRagged = errors.New("the array is ragged: its rows differ in length")

// Array stages an array of any rank, from its elements in row-major order. Nil
// values are null, unless the shape is that of an empty array.
func (r *Row) Array(name string, shape []int, values []float64) {
	if values == nil && !slices.Contains(shape, 0) {
		r.Null(name)
		return
	}
	if err := checkShape(shape, len(values)); err != nil {
		r.fail(name, err)
		return
	}
	start := r.shape(shape...)
	r.elements(values)
	r.large(name, kindOf(qwp.TypeDoubleArray, len(shape)), start)
}

func checkShape(shape []int, elements int) error {
	if len(shape) < 1 || len(shape) > wire.MaxRank {
		return fmt.Errorf("an array has 1 to %d dimensions, not %d", wire.MaxRank, len(shape))
	}
	const huge = math.MaxInt32 + 1
	want := uint64(1)
	for _, n := range shape {
		if n < 0 || n > math.MaxInt32 {
			return fmt.Errorf("an array cannot have a dimension of %d", n)
		}
		want = min(want*uint64(n), huge)
	}
	if want != uint64(elements) {
		return fmt.Errorf("the array's shape does not fit its %d values", elements)
	}
	return nil
}

// Array1D stages an array of one dimension. Nil is null.
func (r *Row) Array1D(name string, v []float64) {
	if v == nil {
		r.Null(name)
		return
	}
	r.Array(name, []int{len(v)}, v)
}

// Array2D stages an array of two dimensions. Nil is null.
func (r *Row) Array2D(name string, v [][]float64) {
	if v == nil {
		r.Null(name)
		return
	}
	width := firstLen(v)
	start := r.shape(len(v), width)
	r.plane(name, v, len(v), width)
	r.large(name, kindOf(qwp.TypeDoubleArray, 2), start)
}

// Array3D stages an array of three dimensions. Nil is null.
func (r *Row) Array3D(name string, v [][][]float64) {
	if v == nil {
		r.Null(name)
		return
	}
	height, width := firstLen(v), 0
	if height > 0 {
		width = firstLen(v[0])
	}
	start := r.shape(len(v), height, width)
	for _, plane := range v {
		r.plane(name, plane, height, width)
	}
	r.large(name, kindOf(qwp.TypeDoubleArray, 3), start)
}

func firstLen[T any](v [][]T) int {
	if len(v) == 0 {
		return 0
	}
	return len(v[0])
}

func (r *Row) plane(name string, v [][]float64, height, width int) {
	if len(v) != height {
		r.fail(name, errRagged)
	}
	for _, line := range v {
		if len(line) != width {
			r.fail(name, errRagged)
		}
		r.elements(line)
	}
}

// shape begins an array in scratch, and returns where.
func (r *Row) shape(dims ...int) (start int) {
	start = len(r.scratch)
	r.scratch = append(r.scratch, byte(len(dims)))
	for _, n := range dims {
		r.scratch = le.AppendUint32(r.scratch, uint32(n))
	}
	return start
}

func (r *Row) elements(values []float64) {
	for _, v := range values {
		r.scratch = le.AppendUint64(r.scratch, math.Float64bits(v))
	}
}
