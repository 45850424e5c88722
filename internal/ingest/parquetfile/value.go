package parquetfile

import (
	"encoding/binary"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

const (
	secondsPerDay = 86400
	julian1970    = 2440588 // the Julian day of 1 January 1970
	localLayout   = "2006-01-02T15:04:05.999999999"
)

// converter returns the function that makes cells of a column's values. Texts and times state no
// type, so that a text may become a SYMBOL or a time, and a time has the unit that its values need.
func converter(typ parquet.Type) func(parquet.Value) split.Cell {
	logical := typ.LogicalType()
	if logical == nil {
		return physical
	}
	switch t := logical.Value.(type) {
	case *format.StringType, *format.EnumType, *format.JsonType:
		return func(v parquet.Value) split.Cell { return text(string(v.ByteArray())) }
	case *format.UUIDType:
		return func(v parquet.Value) split.Cell { return split.Typed(qwp.UUIDValue(uuid.UUID(v.ByteArray()))) }
	case *format.DecimalType:
		return func(v parquet.Value) split.Cell { return decimal(v, t) }
	case *format.DateType:
		return func(v parquet.Value) split.Cell {
			return text(time.Unix(integer(v)*secondsPerDay, 0).UTC().Format(time.DateOnly))
		}
	case *format.TimeType:
		return func(v parquet.Value) split.Cell { return text(instant(v, t.Unit).Format("15:04:05.999999999")) }
	case *format.TimestampType:
		layout := localLayout
		if t.IsAdjustedToUTC {
			layout = time.RFC3339Nano
		}
		return func(v parquet.Value) split.Cell { return text(instant(v, t.Unit).Format(layout)) }
	case *format.IntType:
		if !t.IsSigned && t.BitWidth >= 32 {
			return unsigned
		}
	}
	return physical
}

func text(s string) split.Cell { return split.Cell{Text: s, Kind: split.String} }

// physical goes by how a value is stored. Bytes and shorts are INT, as a BYTE or a SHORT cannot be null.
func physical(v parquet.Value) split.Cell {
	switch v.Kind() {
	case parquet.Boolean:
		return split.Typed(qwp.BoolValue(v.Boolean()))
	case parquet.Int32:
		if v.Int32() == math.MinInt32 { // the server stores this INT as null, so its column must be a LONG
			return split.Typed(qwp.LongValue(math.MinInt32))
		}
		return split.Typed(qwp.IntValue(v.Int32()))
	case parquet.Int64:
		return split.Typed(qwp.LongValue(v.Int64()))
	case parquet.Float:
		return split.Typed(qwp.FloatValue(v.Float()))
	case parquet.Double:
		return split.Typed(qwp.DoubleValue(v.Double()))
	case parquet.Int96: // the timestamp of Hive and Spark: nanoseconds of the day, and a Julian day
		words := v.Int96()
		nanos := int64(words[1])<<32 | int64(words[0])
		return text(time.Unix((int64(words[2])-julian1970)*secondsPerDay, nanos).UTC().Format(time.RFC3339Nano))
	}
	return split.Typed(qwp.BinaryValue(v.ByteArray()))
}

func integer(v parquet.Value) int64 {
	if v.Kind() == parquet.Int32 {
		return int64(v.Int32())
	}
	return v.Int64()
}

// unsigned states no type, as only the values show whether a LONG holds them.
func unsigned(v parquet.Value) split.Cell {
	n := v.Uint64()
	if v.Kind() == parquet.Int32 {
		n = uint64(v.Uint32())
	}
	return split.Cell{Text: strconv.FormatUint(n, 10), Kind: split.Bare}
}

func instant(v parquet.Value, unit format.TimeUnit) time.Time {
	switch unit.Value.(type) {
	case *format.MilliSeconds:
		return time.UnixMilli(integer(v)).UTC()
	case *format.MicroSeconds:
		return time.UnixMicro(integer(v)).UTC()
	}
	return time.Unix(0, integer(v)).UTC()
}

func decimal(v parquet.Value, t *format.DecimalType) split.Cell {
	unscaled := new(big.Int)
	if kind := v.Kind(); kind == parquet.Int32 || kind == parquet.Int64 {
		unscaled.SetInt64(integer(v))
	} else if bytes := v.ByteArray(); len(bytes) > 0 { // big-endian two's complement
		unscaled.SetBytes(bytes)
		if int8(bytes[0]) < 0 {
			unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(bytes))))
		}
	}
	c := split.Cell{Kind: split.Bare, Type: qwp.TypeDecimal256}
	switch {
	case t.Precision <= 18:
		c.Type = qwp.TypeDecimal64
	case t.Precision <= 38:
		c.Type = qwp.TypeDecimal128
	}
	scale := int(t.Scale)
	if scale < 0 || scale > wire.MaxDecimalDigits {
		c.Text = unscaled.String() + "e" + strconv.Itoa(-scale)
		return c
	}
	digits, negative := strings.CutPrefix(unscaled.String(), "-")
	digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
	c.Text = strings.TrimSuffix(digits[:len(digits)-scale]+"."+digits[len(digits)-scale:], ".")
	if negative {
		c.Text = "-" + c.Text
	}
	return c
}

// findHalves gives the columns of 16-bit floats their converter. The library shows those as bytes.
func findHalves(columns []column, schema []format.SchemaElement) {
	for _, element := range schema {
		if !element.Type.Valid || len(columns) == 0 {
			continue
		}
		if _, ok := element.LogicalType.Value.(*format.Float16Type); ok {
			columns[0].convert = half
		}
		columns = columns[1:]
	}
}

// half reads a float of 16 bits: a sign, 5 of exponent and 10 of fraction.
func half(v parquet.Value) split.Cell {
	bits := binary.LittleEndian.Uint16(v.ByteArray())
	exponent, fraction := int(bits>>10&0x1f), float64(bits&0x3ff)
	f := math.Ldexp(1024+fraction, exponent-25)
	switch {
	case exponent == 0:
		f = math.Ldexp(fraction, -24)
	case exponent == 0x1f && fraction == 0:
		f = math.Inf(1)
	case exponent == 0x1f:
		f = math.NaN()
	}
	if bits>>15 == 1 {
		f = -f
	}
	return split.Typed(qwp.FloatValue(float32(f)))
}
