package sender

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"time"
	"unsafe"

	"github.com/google/uuid"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/qwp"
)

// A Column is one column's values for [Sender.WriteColumns]. It refers to the
// caller's slice, which may be reused once that returns.
type Column struct{ v batch.Vector }

func column[T any](name string, t qwp.Type, form batch.Form, v []T) Column {
	return Column{batch.VectorOf(name, t, form, v)}
}

// WithNulls returns the column with a null wherever nulls is true. It must be as
// long as the column, or nil. A null designated timestamp is the server's time.
func (c Column) WithNulls(nulls []bool) Column {
	c.v.Nulls = nulls
	return c
}

// WriteColumns writes as many rows as each column has values, and returns how
// many it took. With no designated timestamp ([Times], [TimesMicro] or
// [TimesNano]) the rows get the server's time.
//
// The call may be of any length: it flushes as it goes, and with auto_flush=off
// whenever it reaches max_buf_size. It stops at the first bad row, whose index
// the error gives. Columns of unequal length write nothing.
func (s *Sender) WriteColumns(ctx context.Context, table string, cols ...Column) (n int, err error) {
	if len(cols) == 0 {
		return 0, fmt.Errorf("%w: table %q: there are no columns", ErrInvalidRow, table)
	}
	// A Column is a Vector and nothing else, so this spares a copy of each.
	vectors := unsafe.Slice(&cols[0].v, len(cols))
	for i := range vectors {
		if err := checkLength(&vectors[i], &vectors[0]); err != nil {
			return 0, fmt.Errorf("%w: table %q: %w", ErrInvalidRow, table, err)
		}
	}
	return s.handle().Write(ctx, table, vectors, nil, vectors[0].Len)
}

func checkLength(v, first *batch.Vector) error {
	describe := func(v *batch.Vector) string {
		if v.Designated {
			return "the designated timestamp"
		}
		return fmt.Sprintf("column %q", v.Name)
	}
	switch {
	case v.Form == 0:
		return errors.New("a Column is the zero value")
	case v.Len != first.Len:
		return fmt.Errorf("%s has %d values and %s has %d, so row %d is incomplete",
			describe(v), v.Len, describe(first), first.Len, min(v.Len, first.Len))
	case v.Nulls != nil && len(v.Nulls) != v.Len:
		return fmt.Errorf("%s has %d values and %d null marks", describe(v), v.Len, len(v.Nulls))
	case v.Form == batch.FormArray && len(v.Shapes) != v.Len:
		return fmt.Errorf("%s has %d arrays and %d shapes", describe(v), v.Len, len(v.Shapes))
	}
	return nil
}

func designated(c Column) Column {
	c.v.Designated = true
	return c
}

// Times is the designated timestamp, in microseconds.
func Times(v []time.Time) Column { return designated(Timestamps("", v)) }

// TimesMicro is the designated timestamp, as microseconds since 1970.
func TimesMicro(v []int64) Column { return designated(TimestampsMicro("", v)) }

// TimesNano is the designated timestamp, as nanoseconds since 1970.
func TimesNano(v []int64) Column { return designated(TimestampsNano("", v)) }

// Symbols is a SYMBOL column.
func Symbols(name string, v []string) Column {
	return column(name, qwp.TypeSymbol, batch.FormString, v)
}

// SymbolIndexes is a SYMBOL column as Arrow and Parquet hold one: each row is an
// index into dictionary. A negative index is null. Only the entries that are
// used are looked up, each once.
func SymbolIndexes(name string, dictionary []string, indexes []int32) Column {
	c := column(name, qwp.TypeSymbol, batch.FormIndex, indexes)
	c.v.Dictionary = dictionary
	return c
}

// Strings is a VARCHAR column.
func Strings(name string, v []string) Column {
	return column(name, qwp.TypeVarchar, batch.FormString, v)
}

// Bools is a BOOLEAN column.
func Bools(name string, v []bool) Column { return column(name, qwp.TypeBoolean, batch.FormFixed, v) }

// Int8s is a BYTE column.
func Int8s(name string, v []int8) Column { return column(name, qwp.TypeByte, batch.FormFixed, v) }

// Int16s is a SHORT column.
func Int16s(name string, v []int16) Column { return column(name, qwp.TypeShort, batch.FormFixed, v) }

// Int32s is an INT column.
func Int32s(name string, v []int32) Column { return column(name, qwp.TypeInt, batch.FormFixed, v) }

// Int64s is a LONG column.
func Int64s(name string, v []int64) Column { return column(name, qwp.TypeLong, batch.FormFixed, v) }

// Float32s is a FLOAT column.
func Float32s(name string, v []float32) Column {
	return column(name, qwp.TypeFloat, batch.FormFixed, v)
}

// Float64s is a DOUBLE column.
func Float64s(name string, v []float64) Column {
	return column(name, qwp.TypeDouble, batch.FormFixed, v)
}

// Chars is a CHAR column.
func Chars(name string, v []rune) Column { return column(name, qwp.TypeChar, batch.FormRune, v) }

// Timestamps is a TIMESTAMP column, in microseconds.
func Timestamps(name string, v []time.Time) Column {
	return column(name, qwp.TypeTimestamp, batch.FormTime, v)
}

// TimestampsMicro is a TIMESTAMP column, as microseconds since 1970.
func TimestampsMicro(name string, v []int64) Column {
	return column(name, qwp.TypeTimestamp, batch.FormFixed, v)
}

// TimestampsNano is a timestamp column, as nanoseconds since 1970.
func TimestampsNano(name string, v []int64) Column {
	return column(name, qwp.TypeTimestampNanos, batch.FormFixed, v)
}

// Dates is a DATE column, in milliseconds.
func Dates(name string, v []time.Time) Column { return column(name, qwp.TypeDate, batch.FormTime, v) }

// UUIDs is a UUID column.
func UUIDs(name string, v []uuid.UUID) Column { return column(name, qwp.TypeUUID, batch.FormUUID, v) }

// IPv4s is an IPv4 column. The zero Addr is null.
func IPv4s(name string, v []netip.Addr) Column { return column(name, qwp.TypeIPv4, batch.FormAddr, v) }

// Binaries is a BINARY column. Nil is null.
func Binaries(name string, v [][]byte) Column {
	return column(name, qwp.TypeBinary, batch.FormBytes, v)
}

var throughPointer = []batch.Hop{{Pointer: true}}

// Long256s is a LONG256 column. Nil is null.
func Long256s(name string, v []*big.Int) Column {
	c := column(name, qwp.TypeLong256, batch.FormBig, v)
	c.v.Hops = throughPointer
	return c
}

// Geohashes is a GEOHASH column of the given precision.
func Geohashes(name string, hashes []uint64, bits int) Column {
	c := column(name, qwp.TypeGeohash, batch.FormGeohash, hashes)
	c.v.Param = bits
	return c
}

// Decimals is a DECIMAL column.
func Decimals(name string, v []Decimal) Column {
	return column(name, qwp.TypeDecimal256, batch.FormDecimal, v)
}

// Decimal64s is a DECIMAL column of up to 18 digits, each value of which is unscaled / 10^scale.
// A value takes 8 bytes to store and send, where one of [Decimals] takes 32. A column that the
// server creates for them over ws:: also has only 18 digits. A value with more, or a scale
// outside 0 to 18, makes its row invalid.
func Decimal64s(name string, unscaled []int64, scale int) Column {
	c := column(name, qwp.TypeDecimal64, batch.FormUnscaled, unscaled)
	c.v.Scale = scale
	return c
}

// Float64Arrays1D is a DOUBLE[] column. Nil is null.
func Float64Arrays1D(name string, v [][]float64) Column {
	return column(name, qwp.TypeDoubleArray, batch.FormArray1D, v)
}

// Float64Arrays2D is a DOUBLE[][] column. Nil is null.
func Float64Arrays2D(name string, v [][][]float64) Column {
	return column(name, qwp.TypeDoubleArray, batch.FormArray2D, v)
}

// Float64Arrays3D is a DOUBLE[][][] column. Nil is null.
func Float64Arrays3D(name string, v [][][][]float64) Column {
	return column(name, qwp.TypeDoubleArray, batch.FormArray3D, v)
}

// Float64Arrays is a column of arrays of any one rank, each given as for
// [Sender.Float64ArrayColumn].
func Float64Arrays(name string, shapes [][]int, values [][]float64) Column {
	c := column(name, qwp.TypeDoubleArray, batch.FormArray, values)
	c.v.Shapes = shapes
	return c
}
