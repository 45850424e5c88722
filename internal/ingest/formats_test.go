package ingest_test

import (
	"math"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/qwp"
)

const telegraf = `# DDL
CREATE DATABASE db WITH NAME autogen
  # DML
cpu,host=a\ b,path=C:\Users load=1i,ok=t,note="x, \"y\"
z",k8s/pod="2024-01-01" 1700000000000000001

disk free=18446744073709551615u,timestamp=1.234 1700000001000000000
cpu,host=c load=oops 1700000002000000000
cpu,host=c note="open 1700000003000000000
cpu,host=c load=2.5 1700000004000000000
`

func TestLineProtocol(t *testing.T) {
	opts := ingest.Options{Table: "-"}
	for _, res := range []result{read(t, file(t, gzipped(telegraf)), opts), read(t, iotest.OneByteReader(strings.NewReader(telegraf)), opts)} {
		require.NoError(t, res.err)
		require.Len(t, res.rows, 3)
		assert.Equal(t, `cpu host="a b" path="C:\\Users" load=1 ok=true note="x, \"y\"\nz" k8s_pod="2024-01-01" @2023-11-14T22:13:20.000000001Z`, res.rows[0].String())
		assert.Equal(t, "disk free=18446744073709551615 timestamp_2=1.234 @2023-11-14T22:13:21.000000000Z", res.rows[1].String())
		assert.Equal(t, qwp.SymbolValue("a b"), res.rows[0].Get("host"))
		assert.Equal(t, qwp.DoubleValue(1), res.rows[0].Get("load"), "a later line has a fraction")
		require.Len(t, res.bad, 2)
		assert.EqualError(t, res.bad[0], `line 8: column "load": the value is invalid: "oops"`)
		assert.Equal(t, `cpu,host=c note="open 1700000003000000000`, res.bad[1].Text)
	}
}

func TestLineProtocolTimes(t *testing.T) {
	for _, text := range []string{"1700000000", "1700000000000", "1700000000000000t", "1700000000000000000"} {
		res := read(t, file(t, "m v=1 "+text), ingest.Options{})
		assert.Equal(t, "2023-11-14T22:13:20", res.times(), text)
		assert.Equal(t, "t", res.clean(t)[0].Table, "--table wins")
		assert.Equal(t, qwp.DoubleValue(1), res.rows[0].Get("v"))
	}
	assert.ErrorContains(t, read(t, file(t, "m v=1 1000"), ingest.Options{}).err, "--epoch-unit")

	res := read(t, file(t, "m time=5i\n"), ingest.Options{})
	assert.Equal(t, []string{"time=5"}, res.lines(), "a line with no timestamp gets the time of reading")
	assert.Contains(t, res.allNotes(), "the time at which they are read")

	res = read(t, file(t, "m v=1 1700000000\nm v=2 1700000001\nm v=3"), ingest.Options{})
	assert.Contains(t, res.allNotes(), `1 of the 3 lines for table "t" have no timestamp`)
}

func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(data)
}

func TestParquetTypes(t *testing.T) {
	rows := read(t, file(t, fixture(t, "types.parquet")), ingest.Options{}).clean(t)
	require.Len(t, rows, 2)
	var got []string
	for _, f := range rows[0].Fields {
		got = append(got, f.Name+" "+f.Value.Type().String()+" "+f.Value.String())
	}
	assert.Equal(t, []string{
		"flag BOOLEAN true", "i8 INT -8", "i64 LONG 9007199254740993", "u32 LONG 4294967295", "u64 DECIMAL128 18446744073709551615",
		"f16 FLOAT 1.5", "f32 FLOAT 1.234", "f64 DOUBLE 0.30000000000000004", "price DECIMAL64 1.234",
		"wide DECIMAL128 -123456789012345678901234.50", "code VARCHAR 007", "side SYMBOL buy", "blob BINARY 0x00ff",
		"id UUID 00000000-0000-0000-0000-000000000001", "day TIMESTAMP 1950-01-02T00:00:00.000000Z", "clock VARCHAR 01:02:03.004",
		"nanos TIMESTAMP_NANOS 2024-04-25T13:05:09.123456789Z", "levels DOUBLE_ARRAY [[1,2],[3,4.5]]", `tags VARCHAR ["a",null,"b\""]`,
		"place_lat DOUBLE 52.5", "place_name VARCHAR x", `attrs_key VARCHAR ["k","l"]`, `attrs_value VARCHAR ["v","w"]`,
	}, got)
	assert.Equal(t, `t f64=2 price=-0.050 code="" side="buy" tags="[]" @2024-04-25T13:05:09.123456Z`, rows[1].String())
}

func TestParquetRowGroups(t *testing.T) {
	for name, count := range map[string]int{"groups.parquet": 3000, "int96.parquet": 2} {
		rows := read(t, file(t, fixture(t, name)), ingest.Options{}).clean(t)
		require.Len(t, rows, count)
		for i, row := range rows {
			require.Equal(t, qwp.TimestampValue(int64(1714050309000+i)*1000), row.Timestamp)
			require.Equal(t, qwp.LongValue(int64(i%7)), row.Get("n"))
		}
	}
}

func TestParquetBadRowCanBeIngested(t *testing.T) {
	res := read(t, file(t, fixture(t, "int96.parquet")), ingest.Options{Types: map[string]qwp.Type{"n": qwp.TypeUUID}})
	require.Len(t, res.bad, 2)
	assert.ErrorContains(t, res.bad[1], `row 2: "1" in column "n"`)
	assert.Equal(t, []string{"n=1 @2024-04-25T13:05:09.001000Z"}, read(t, file(t, res.bad[1].Text), ingest.Options{}).lines())
}

func TestParquetThatCannotBeRead(t *testing.T) {
	data := fixture(t, "groups.parquet")
	assert.ErrorContains(t, read(t, strings.NewReader(data), ingest.Options{}).err, "give the path of the file")
	assert.ErrorContains(t, read(t, file(t, data[:len(data)/2]), ingest.Options{}).err, "its end is missing")
	assert.ErrorContains(t, read(t, file(t, data[:5]+strings.Repeat("\xff", 100)+data[105:]), ingest.Options{}).err, "the Parquet file cannot be read")
	assert.Len(t, read(t, file(t, "PAR1,PAR2\n1,2\n"), ingest.Options{}).clean(t), 1)
}

func TestCSVThatLooksLikeLineProtocol(t *testing.T) {
	for text, opts := range map[string]ingest.Options{
		"ts,msg\n2024-01-01,a=b c=1\n2024-01-02,a=b c=2\n":        {},
		"ts;msg\n2024-01-01;retry n=1\n2024-01-02;retry n=2\n":    {},
		"ts;temp T=20\n2024-01-01;1\n2024-01-02;2\n":              {},
		"2024-01-01;retry n=1\n2024-01-02;retry n=2\n":            {Columns: []string{"ts", "msg"}},
		"ts;temp T=20\n2024-01-01;retry n=1\n2024-01-02;ok n=2\n": {Delimiter: ';'},
	} {
		assert.Equal(t, "2024-01-01T00:00:00 2024-01-02T00:00:00", read(t, file(t, text), opts).times(), text)
	}
}

func TestLineProtocolWithBadLinesIsKnown(t *testing.T) {
	for _, text := range []string{
		"m v=1\nm v=oops\n",
		"v=1\nm v=2\nm v=3\n",
		"m s=\"a\nb\nc\nd\"\n",
		"m v=1 1700000000\nnothing\nelse\n",
		"0000\nm v=2 1700000000\nm v=3 1700000001\n",
	} {
		res := read(t, file(t, text), ingest.Options{})
		require.NoError(t, res.err, text)
		assert.Equal(t, ingest.LineProtocol, res.plan.Files[0].Format, text)
	}
}

func parquetOf[Row any](t *testing.T, rows ...Row) string {
	var content strings.Builder
	require.NoError(t, parquet.Write(&content, rows))
	return content.String()
}

func TestParquetNumbersAtTheEdges(t *testing.T) {
	type row struct {
		I int32
		L []float64
	}
	res := read(t, file(t, parquetOf(t, row{math.MinInt32, []float64{1.5, math.NaN()}}, row{1, []float64{math.Inf(1), math.Inf(-1)}})), ingest.Options{})
	require.Len(t, res.clean(t), 2)
	typ, _ := res.column("I")
	assert.Equal(t, qwp.TypeLong, typ, "the server stores the lowest INT as null")
	assert.Equal(t, []string{"I=-2147483648 L=[1.5,NaN]", "I=1 L=[+Inf,-Inf]"}, res.lines())
}

func TestLineWithTooManyFields(t *testing.T) {
	res := read(t, file(t, "m v=1i 1624000000\nm "+strings.Repeat("a=t,", 3000)+"v=2i 1624000001\n"), ingest.Options{})
	assert.Len(t, res.rows, 1)
	if assert.Len(t, res.bad, 1) {
		assert.ErrorContains(t, res.bad[0], "more than 2046 fields")
	}
}
