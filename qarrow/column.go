package qarrow

import (
	"fmt"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal"
	"github.com/apache/arrow-go/v18/arrow/float16"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// The functions here describe an array's values to the encoder, and leave its name and its
// validity bitmap to the caller. Where Arrow and the encoder share a layout, the description
// points into the array's buffers. Otherwise the values are converted first.

func vector[T any](t qwp.Type, form batch.Form, values []T) batch.Vector {
	return batch.VectorOf("", t, form, values)
}

// convert returns the result of f for each of the values.
func convert[From, To any](values []From, f func(From) To) []To {
	converted := make([]To, len(values))
	for i, v := range values {
		converted[i] = f(v)
	}
	return converted
}

// collect returns the result of value for each row of a, or the zero value for a null.
func collect[T any](a arrow.Array, value func(row int) T) []T {
	all := make([]T, a.Len())
	for i := range all {
		if a.IsValid(i) {
			all[i] = value(i)
		}
	}
	return all
}

func column(values arrow.Array) (batch.Vector, error) {
	switch a := values.(type) {
	case *array.Boolean:
		return vector(qwp.TypeBoolean, batch.FormFixed, collect(a, a.Value)), nil
	case *array.Int8:
		return vector(qwp.TypeByte, batch.FormFixed, a.Values()), nil
	case *array.Int16:
		return vector(qwp.TypeShort, batch.FormFixed, a.Values()), nil
	case *array.Int32:
		return vector(qwp.TypeInt, batch.FormFixed, a.Values()), nil
	case *array.Int64:
		return vector(qwp.TypeLong, batch.FormFixed, a.Values()), nil
	case *array.Uint8:
		return vector(qwp.TypeShort, batch.FormUint, a.Values()), nil
	case *array.Uint16:
		return vector(qwp.TypeInt, batch.FormUint, a.Values()), nil
	case *array.Uint32:
		return vector(qwp.TypeLong, batch.FormUint, a.Values()), nil
	case *array.Uint64:
		return vector(qwp.TypeLong, batch.FormUint, a.Values()), nil
	case *array.Float16:
		return vector(qwp.TypeFloat, batch.FormFixed, convert(a.Values(), float16.Num.Float32)), nil
	case *array.Float32:
		return vector(qwp.TypeFloat, batch.FormFixed, a.Values()), nil
	case *array.Float64:
		return vector(qwp.TypeDouble, batch.FormFixed, a.Values()), nil
	case *array.Timestamp:
		return timestamps(a), nil
	case *array.Date32:
		return vector(qwp.TypeDate, batch.FormTime, convert(a.Values(), arrow.Date32.ToTime)), nil
	case *array.Date64:
		return vector(qwp.TypeDate, batch.FormFixed, a.Values()), nil
	case *array.Decimal32:
		return decimals(a, convert(a.Values(), func(d decimal.Decimal32) decimal.Decimal64 { return decimal.Decimal64(d) }))
	case *array.Decimal64:
		return decimals(a, a.Values())
	case *array.Decimal128:
		return decimals(a, a.Values())
	case *array.Decimal256:
		return decimals(a, a.Values())
	case *array.String:
		return spans[int32](qwp.TypeVarchar, a)
	case *array.LargeString:
		return spans[int64](qwp.TypeVarchar, a)
	case *array.StringView:
		return vector(qwp.TypeVarchar, batch.FormString, collect(a, a.Value)), nil
	case *array.Binary:
		return spans[int32](qwp.TypeBinary, a)
	case *array.LargeBinary:
		return spans[int64](qwp.TypeBinary, a)
	case *array.BinaryView:
		return binaries(a, a.Value), nil
	case *array.FixedSizeBinary:
		return binaries(a, a.Value), nil
	case *array.Dictionary:
		return dictionary(a)
	case *array.List, *array.LargeList, *array.FixedSizeList:
		return arrays(a.(array.ListLike))
	}
	return batch.Vector{}, noColumn(values)
}

func noColumn(a arrow.Array) error {
	return fmt.Errorf("QuestDB has no column for Arrow's %v; cast the field, or leave it out", a.DataType())
}

func timestamps(a *array.Timestamp) batch.Vector {
	switch a.DataType().(*arrow.TimestampType).Unit {
	case arrow.Nanosecond:
		return vector(qwp.TypeTimestampNanos, batch.FormFixed, a.Values())
	case arrow.Microsecond:
		return vector(qwp.TypeTimestamp, batch.FormFixed, a.Values())
	case arrow.Millisecond:
		return fromMillis(a.Values())
	}
	return vector(qwp.TypeTimestamp, batch.FormTime, convert(a.Values(), func(s arrow.Timestamp) time.Time { return time.Unix(int64(s), 0) }))
}

// fromMillis goes by way of time.Time, so that a value which overflows in microseconds is
// refused like any other time that is out of range.
func fromMillis[T ~int64](millis []T) batch.Vector {
	return vector(qwp.TypeTimestamp, batch.FormTime, convert(millis, func(ms T) time.Time { return time.UnixMilli(int64(ms)) }))
}

func designated(values arrow.Array) (v batch.Vector, _ error) {
	switch a := values.(type) {
	case *array.Timestamp:
		v = timestamps(a)
	case *array.Date32:
		v = vector(qwp.TypeTimestamp, batch.FormTime, convert(a.Values(), arrow.Date32.ToTime))
	case *array.Date64:
		v = fromMillis(a.Values())
	default:
		return v, fmt.Errorf("the designated timestamp must be a timestamp or a date, not %v", values.DataType())
	}
	v.Designated = true
	return v, nil
}

// decimals gives the column the narrowest type that has the array's precision.
func decimals[T decimal.Decimal64 | decimal.Decimal128 | decimal.Decimal256](a arrow.Array, unscaled []T) (batch.Vector, error) {
	typ := a.DataType().(arrow.DecimalType)
	v := vector(qwp.TypeDecimal256, batch.FormUnscaled, unscaled)
	v.Scale = int(typ.GetScale())
	switch digits := max(int(typ.GetPrecision()), v.Scale); {
	case digits <= wire.DecimalDigits(byte(qwp.TypeDecimal64)):
		v.Type = qwp.TypeDecimal64
	case digits <= wire.DecimalDigits(byte(qwp.TypeDecimal128)):
		v.Type = qwp.TypeDecimal128
	}
	return v, qwp.NewDecimal(0, v.Scale).Err()
}

// binaries is for arrays that have no offsets.
func binaries(a arrow.Array, value func(row int) []byte) batch.Vector {
	return vector(qwp.TypeBinary, batch.FormBytes, collect(a, func(row int) []byte {
		if b := value(row); b != nil {
			return b
		}
		return []byte{} // as nil would be null
	}))
}

const uuidSize = 16

// isUUID reports whether a field, which has this storage, is of the extension type arrow.uuid.
// Arrow's readers leave that name in the field's metadata unless the program has registered it.
func isUUID(field arrow.Field, storage arrow.Array) bool {
	name, _ := field.Metadata.GetValue("ARROW:extension:name")
	if extension, ok := field.Type.(arrow.ExtensionType); ok {
		name = extension.ExtensionName()
	}
	fixed, ok := storage.DataType().(*arrow.FixedSizeBinaryType)
	return name == "arrow.uuid" && ok && fixed.ByteWidth == uuidSize
}

func uuids(storage arrow.Array) (batch.Vector, error) {
	bytes, err := elements[byte](storage, uuidSize, 0)
	v := vector(qwp.TypeUUID, batch.FormUUID, bytes)
	v.Len, v.Param, v.Stride = storage.Len(), uuidSize, uuidSize
	return v, err
}
