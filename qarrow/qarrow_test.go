package qarrow_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qarrow"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

var (
	numbers = arrow.PrimitiveTypes
	texts   = arrow.BinaryTypes
	table   = qarrow.Table{Name: "t"}
)

func fromJSON(t *testing.T, typ arrow.DataType, values ...string) arrow.Array {
	t.Helper()
	a, _, err := array.FromJSON(memory.DefaultAllocator, typ, strings.NewReader("["+strings.Join(values, ",")+"]"))
	require.NoError(t, err)
	return a
}

// recordOf returns a record batch of the field v and the field row, which counts from 0.
func recordOf(v arrow.Array) arrow.RecordBatch {
	rows := array.NewInt64Builder(memory.DefaultAllocator)
	rows.AppendValues(rig.Range(0, int64(v.Len())), nil)
	schema := arrow.NewSchema([]arrow.Field{{Name: "v", Type: v.DataType(), Nullable: true}, {Name: "row", Type: numbers.Int64}}, nil)
	return array.NewRecordBatch(schema, []arrow.Array{v, rows.NewArray()}, int64(v.Len()))
}

// write returns the rows that go on the wire, and what Write returns.
func write(t *testing.T, table qarrow.Table, record arrow.RecordBatch) (rows []qwp.Row, n int, err error) {
	t.Helper()
	r := rig.New(t)
	var requests rig.Recorder[qwptest.Request]
	r.Intercept(func(req qwptest.Request) qwptest.Action {
		requests.Add(req)
		return qwptest.Action{}
	})
	s := r.Connect("auto_flush=off;")
	n, err = table.Write(r.Ctx, s, record)
	for _, column := range record.Columns() { // the caller may now reuse its memory
		for _, buffer := range column.Data().Buffers() {
			if buffer != nil {
				clear(buffer.Bytes())
			}
		}
	}
	require.NoError(t, s.Drain(r.Ctx))
	for _, req := range requests.All() {
		rows = slices.AppendSeq(rows, req.Message.Rows())
	}
	require.Len(t, rows, n)
	return rows, n, err
}

func dictionaryOf(index, value arrow.DataType) arrow.DataType {
	return &arrow.DictionaryType{IndexType: index, ValueType: value}
}

func TestEveryType(t *testing.T) {
	const long = `"a text of more than twelve bytes: é"`
	for _, c := range []struct {
		typ      arrow.DataType
		symbol   bool
		column   qwp.Type
		in, want string // values, with "|" between them; an empty want is in, unquoted
	}{
		{typ: arrow.FixedWidthTypes.Boolean, column: qwp.TypeBoolean, in: "true|false|true"},
		{typ: numbers.Int8, column: qwp.TypeByte, in: "-128|127"},
		{typ: numbers.Int16, column: qwp.TypeShort, in: "-32768|7"},
		{typ: numbers.Int32, column: qwp.TypeInt, in: "-2147483647|7"},
		{typ: numbers.Int64, column: qwp.TypeLong, in: "-9223372036854775807|7"},
		{typ: numbers.Uint8, column: qwp.TypeShort, in: "255|0"},
		{typ: numbers.Uint16, column: qwp.TypeInt, in: "65535|0"},
		{typ: numbers.Uint32, column: qwp.TypeLong, in: "4294967295|0"},
		{typ: numbers.Uint64, column: qwp.TypeLong, in: "9223372036854775807|0"},
		{typ: arrow.FixedWidthTypes.Float16, column: qwp.TypeFloat, in: "1.5|-2"},
		{typ: numbers.Float32, column: qwp.TypeFloat, in: "1.5|-2"},
		{typ: numbers.Float64, column: qwp.TypeDouble, in: "0.1|-2"},
		{typ: texts.String, column: qwp.TypeVarchar, in: `"a"|""|` + long},
		{typ: texts.LargeString, column: qwp.TypeVarchar, in: `"a"|""|` + long},
		{typ: texts.StringView, column: qwp.TypeVarchar, in: `"a"|""|` + long},
		{typ: texts.String, symbol: true, column: qwp.TypeSymbol, in: `"a"|""|` + long},
		{typ: texts.StringView, symbol: true, column: qwp.TypeSymbol, in: `"a"|""|` + long},
		{typ: dictionaryOf(numbers.Int32, texts.String), column: qwp.TypeSymbol, in: `"a"|""|` + long},
		{typ: dictionaryOf(numbers.Int8, texts.String), symbol: true, column: qwp.TypeSymbol, in: `"a"|"b"`},
		{typ: dictionaryOf(numbers.Uint32, texts.String), column: qwp.TypeSymbol, in: `"a"|"b"`},
		{typ: texts.Binary, column: qwp.TypeBinary, in: `"AP8="|""`, want: "0x00ff|0x"},
		{typ: texts.LargeBinary, column: qwp.TypeBinary, in: `"AP8="|""`, want: "0x00ff|0x"},
		{typ: texts.BinaryView, column: qwp.TypeBinary, in: `"AP8="|""`, want: "0x00ff|0x"},
		{typ: &arrow.FixedSizeBinaryType{ByteWidth: 2}, column: qwp.TypeBinary, in: `"AP8="|"AQI="`, want: "0x00ff|0x0102"},
		{typ: arrow.FixedWidthTypes.Timestamp_s, column: qwp.TypeTimestamp, in: "-1|2", want: "1969-12-31T23:59:59.000000Z|1970-01-01T00:00:02.000000Z"},
		{typ: arrow.FixedWidthTypes.Timestamp_ms, column: qwp.TypeTimestamp, in: "-1|2", want: "1969-12-31T23:59:59.999000Z|1970-01-01T00:00:00.002000Z"},
		{typ: &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "Asia/Tokyo"}, column: qwp.TypeTimestamp, in: "2", want: "1970-01-01T00:00:00.000002Z"},
		{typ: arrow.FixedWidthTypes.Timestamp_ns, column: qwp.TypeTimestampNanos, in: "2", want: "1970-01-01T00:00:00.000000002Z"},
		{typ: numbers.Date32, column: qwp.TypeDate, in: `"1969-12-31"|"2026-01-05"`, want: "1969-12-31T00:00:00.000Z|2026-01-05T00:00:00.000Z"},
		{typ: numbers.Date64, column: qwp.TypeDate, in: `"2026-01-05"`, want: "2026-01-05T00:00:00.000Z"},
		{typ: &arrow.Decimal32Type{Precision: 9, Scale: 2}, column: qwp.TypeDecimal64, in: `"-1.50"|"7.00"`, want: "-1.50|7.00"},
		{typ: &arrow.Decimal64Type{Precision: 18, Scale: 2}, column: qwp.TypeDecimal64, in: `"-1.50"|"7.00"`, want: "-1.50|7.00"},
		{
			typ: &arrow.Decimal128Type{Precision: 38, Scale: 2}, column: qwp.TypeDecimal128,
			in: `"-1.50"|"-123456789012345678901234567.89"`, want: "-1.50|-123456789012345678901234567.89",
		},
		{
			typ: &arrow.Decimal256Type{Precision: 76, Scale: 1}, column: qwp.TypeDecimal256,
			in: `"-1.5"|"1234567890123456789012345678901234567890123.4"`, want: "-1.5|1234567890123456789012345678901234567890123.4",
		},
		{
			typ: extensions.NewUUIDType(), column: qwp.TypeUUID,
			in:   `"123e4567-e89b-12d3-a456-426614174000"|"00000000-0000-0000-0000-000000000001"`,
			want: "123e4567-e89b-12d3-a456-426614174000|00000000-0000-0000-0000-000000000001",
		},
		{typ: arrow.ListOf(numbers.Float64), column: qwp.TypeDoubleArray, in: "[1,2.5]|[]|[null]", want: "[1,2.5]|[]|[NaN]"},
		{typ: arrow.LargeListOf(arrow.ListOf(numbers.Float64)), column: qwp.TypeDoubleArray, in: "[[1,2],[3,4]]|[[5]]"},
		{typ: arrow.FixedSizeListOf(2, numbers.Float64), column: qwp.TypeDoubleArray, in: "[1,2]|[3,4]|[5,6]"},
		{typ: arrow.ListOf(arrow.FixedSizeListOf(1, arrow.ListOf(numbers.Float64))), column: qwp.TypeDoubleArray, in: "[[[1,2]],[[3,4]]]|[[[5]]]"},
	} {
		if c.want == "" {
			c.want = strings.ReplaceAll(c.in, `"`, "")
		}
		in, want := strings.Split(c.in, "|"), strings.Split(c.want, "|")
		table := table
		if c.symbol {
			table.Symbols = []string{"v"}
		}
		// Short slices go row by row, and long ones in several runs.
		for _, shape := range []struct{ nullEvery, from, to int }{{0, 0, 0}, {0, 1, 3}, {2, 1, 4}, {0, 13, 1200}, {7, 13, 1200}, {1, 0, 9}} {
			t.Run(fmt.Sprint(c.typ, shape), func(t *testing.T) {
				isNull := func(i int) bool { return shape.nullEvery > 0 && i%shape.nullEvery == 0 }
				values := make([]string, shape.to+shape.from)
				for i := range values {
					values[i] = in[i%len(in)]
					if isNull(i) {
						values[i] = "null"
					}
				}
				rows, n, err := write(t, table, recordOf(fromJSON(t, c.typ, values...)).NewSlice(int64(shape.from), int64(shape.to)))
				require.NoError(t, err)
				require.Equal(t, shape.to-shape.from, n)
				for k, row := range rows {
					i, got := shape.from+k, row.Get("v")
					require.EqualValues(t, i, row.Get("row").Int64())
					require.Equal(t, isNull(i), got.IsNull(), "row %d", i)
					if !isNull(i) {
						require.Equal(t, c.column, got.Type())
						require.Equal(t, want[i%len(want)], got.String(), "row %d", i)
					}
				}
			})
		}
	}
}

func TestDesignatedTimestamp(t *testing.T) {
	for typ, want := range map[arrow.DataType]qwp.Value{
		arrow.FixedWidthTypes.Timestamp_s:  qwp.TimestampValue(86400e9),
		arrow.FixedWidthTypes.Timestamp_ms: qwp.TimestampValue(86400e6),
		arrow.FixedWidthTypes.Timestamp_us: qwp.TimestampValue(86400e3),
		arrow.FixedWidthTypes.Timestamp_ns: qwp.TimestampNanosValue(86400e3),
		numbers.Date64:                     qwp.TimestampValue(86400e6),
	} {
		values := append(slices.Repeat([]string{"86400000"}, 9), "-86400000")
		rows, n, err := write(t, qarrow.Table{Name: "t", Timestamp: "v"}, recordOf(fromJSON(t, typ, values...)))
		require.ErrorContains(t, err, "row 9: ")
		require.Equal(t, 9, n)
		require.Equal(t, want, rows[8].Timestamp, typ)
		require.True(t, rows[8].Get("v").IsNull())
	}
	rows, _, err := write(t, qarrow.Table{Name: "t", Timestamp: "v"}, recordOf(fromJSON(t, numbers.Date32, "1")))
	require.NoError(t, err)
	require.Equal(t, qwp.TimestampValue(86400e6), rows[0].Timestamp)
}

func TestDictionaryWithNullsAndOtherKindsOfText(t *testing.T) {
	for _, typ := range []arrow.DataType{texts.String, texts.LargeString, texts.StringView} {
		entries := array.NewSlice(fromJSON(t, typ, `"skipped"`, `"a"`, "null", `"b"`), 1, 4)
		indexes := fromJSON(t, numbers.Int32, "2", "1", "null", "0", "2")
		rows, _, err := write(t, table, recordOf(array.NewDictionaryArray(dictionaryOf(numbers.Int32, typ), indexes, entries)))
		require.NoError(t, err)
		var got []string
		for _, row := range rows {
			got = append(got, row.Get("v").Text())
		}
		require.Equal(t, []string{"b", "", "", "a", "b"}, got)
		require.True(t, rows[1].Get("v").IsNull())
	}
}

func TestFieldOfTheNullTypeIsNoColumn(t *testing.T) {
	rows, _, err := write(t, table, recordOf(array.NewNull(5)))
	require.NoError(t, err)
	require.Len(t, rows[4].Fields, 1)
}

func TestSchemaThatDoesNotFitWritesNothing(t *testing.T) {
	for _, c := range []struct {
		table qarrow.Table
		typ   arrow.DataType
		want  string
	}{
		{table, arrow.FixedWidthTypes.Duration_s, `field "v": QuestDB has no column for Arrow's duration[s]`},
		{table, arrow.FixedWidthTypes.Time64us, "no column for Arrow's time64[us]"},
		{table, arrow.StructOf(arrow.Field{Name: "x", Type: numbers.Int8}), "no column for Arrow's struct<x: int8"},
		{table, arrow.ListOf(numbers.Int64), "no column for Arrow's list<item: int64"},
		{table, arrow.MapOf(texts.String, numbers.Float64), "no column for Arrow's map<"},
		{table, arrow.ListOf(arrow.ListOf(arrow.ListOf(arrow.ListOf(numbers.Float64)))), "no column for Arrow's list<"},
		{table, dictionaryOf(numbers.Int8, numbers.Int64), "no column for Arrow's dictionary<"},
		{table, &arrow.Decimal128Type{Precision: 5, Scale: -2}, "scale -2 is outside"},
		{qarrow.Table{Name: "t", Timestamp: "v"}, numbers.Int64, "must be a timestamp or a date, not int64"},
		{qarrow.Table{Name: "t", Timestamp: "time"}, numbers.Int64, `no field "time" for the designated timestamp`},
		{qarrow.Table{Name: "t", Symbols: []string{"v"}}, numbers.Int64, "a symbol must be text, not int64"},
		{qarrow.Table{Name: "t", Symbols: []string{"host"}}, numbers.Int64, `no field "host" for a symbol`},
	} {
		for _, values := range [][]string{nil, {"null"}} {
			_, n, err := write(t, c.table, recordOf(fromJSON(t, c.typ, values...)))
			require.ErrorIs(t, err, sender.ErrInvalidRow)
			require.ErrorContains(t, err, c.want)
			require.Zero(t, n)
		}
	}
}

// rawStrings makes an array that no builder would.
func rawStrings(bytes string, offsets ...int32) arrow.Array {
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(offsets)), memory.NewBufferBytes([]byte(bytes))}
	return array.MakeFromData(array.NewData(texts.String, len(offsets)-1, buffers, nil, 0, 0))
}

func TestBadRowStopsTheCall(t *testing.T) {
	const good = 5
	after := func(typ arrow.DataType, fine, bad string) arrow.Array {
		return fromJSON(t, typ, append(slices.Repeat([]string{fine}, good), bad, fine)...)
	}
	indexed := func(typ arrow.DataType, bad string) arrow.Array {
		return array.NewDictionaryArray(dictionaryOf(typ, texts.String), after(typ, "0", bad), fromJSON(t, texts.String, `"a"`))
	}
	for _, c := range []struct {
		values arrow.Array
		want   string
	}{
		{after(numbers.Uint64, "1", fmt.Sprint(uint64(math.MaxUint64))), "too large for a LONG"},
		{after(arrow.FixedWidthTypes.Timestamp_s, "1", "9223372036855"), "out of range"},
		{after(arrow.ListOf(arrow.ListOf(numbers.Float64)), "[[1]]", "[[1,2],[3],[4,5,6]]"), "ragged"},
		{indexed(numbers.Int32, "1"), "beyond the dictionary"},
		{indexed(numbers.Int32, "-1"), "beyond the dictionary"},
		{indexed(numbers.Int64, "4294967296"), "beyond the dictionary"},
		{rawStrings("abcdeé", 0, 1, 2, 3, 4, 5, 6, 7), "not valid UTF-8"},
		{rawStrings("abcdef", 0, 1, 2, 3, 4, 5, 4, 6), "offsets are outside"},
		{rawStrings("abcdef", 0, 1, 2, 3, 4, 5, 99, 6), "offsets are outside"},
	} {
		_, n, err := write(t, table, recordOf(c.values))
		require.ErrorIs(t, err, sender.ErrInvalidRow)
		require.ErrorContains(t, err, "row 5: ")
		require.ErrorContains(t, err, c.want)
		require.Equal(t, good, n)
	}
}
