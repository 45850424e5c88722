package qarrow

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/qwp"
)

// The buffers of an array, after its validity bitmap.
const (
	elementBuffer = 1 // its values, offsets or indexes
	bytesBuffer   = 2 // what its offsets point into
)

var errShortBuffer = errors.New("its buffer is too short")

func buffer(a arrow.Array, n int) []byte {
	if b := a.Data().Buffers()[n]; b != nil {
		return b.Bytes()
	}
	return nil
}

// elements returns the part of a's element buffer that belongs to it: perRow elements for each
// row, and then extra more. The encoder reads them unchecked, so their number is checked here.
func elements[T arrow.FixedWidthType](a arrow.Array, perRow, extra int) ([]T, error) {
	if a.Len() == 0 {
		return nil, nil
	}
	all := arrow.GetData[T](buffer(a, elementBuffer))
	from := a.Data().Offset() * perRow
	to := from + a.Len()*perRow + extra
	if to > len(all) {
		return nil, errShortBuffer
	}
	return all[from:to], nil
}

// spans describes texts or binaries that have offsets of type T.
func spans[T int32 | int64](t qwp.Type, a arrow.Array) (batch.Vector, error) {
	offsets, err := elements[T](a, 1, 1)
	v := vector(t, batch.FormOffsets, offsets)
	v.Len = a.Len()
	v.Bytes = buffer(a, bytesBuffer)
	return v, err
}

func symbols(values arrow.Array) (batch.Vector, error) {
	v, err := column(values)
	if err == nil && v.Type != qwp.TypeVarchar && v.Type != qwp.TypeSymbol {
		err = fmt.Errorf("a symbol must be text, not %v", values.DataType())
	}
	v.Type = qwp.TypeSymbol
	return v, err
}

func dictionary(a *array.Dictionary) (v batch.Vector, err error) {
	data, _ := a.Data().Dictionary().(*array.Data)
	if data == nil { // only an empty array may have none
		return vector[int32](qwp.TypeSymbol, batch.FormIndex, nil), nil
	}
	entries := array.MakeFromData(data) // a.Dictionary would write to a, which others may be reading
	defer entries.Release()
	v = vector(qwp.TypeSymbol, batch.FormIndex, indexes(a, entries))
	switch entries := entries.(type) {
	case *array.String:
		v.Entries, err = elements[int32](entries, 1, 1)
		v.Bytes = buffer(entries, bytesBuffer)
	case *array.LargeString:
		v.Dictionary = collect(entries, entries.Value)
	case *array.StringView:
		v.Dictionary = collect(entries, entries.Value)
	default:
		err = noColumn(a)
	}
	return v, err
}

// indexes returns a's indexes as the encoder takes them, where a negative one is null.
func indexes(a *array.Dictionary, entries arrow.Array) []int32 {
	if !mayHaveNulls(entries) {
		// Only Arrow's nulls may be negative, and they seldom are.
		if own, ok := a.Indices().(*array.Int32); ok && own.Len() > 0 && slices.Min(own.Values()) >= 0 {
			return own.Values()
		}
	}
	return collect(a, func(row int) int32 {
		switch index := a.GetValueIndex(row); {
		case index < 0 || index > math.MaxInt32:
			return math.MaxInt32 // for which the encoder refuses the row
		case index < entries.Len() && entries.IsNull(index):
			return -1
		default:
			return int32(index)
		}
	})
}
