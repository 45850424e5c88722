package export_test

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/qwp"
)

var allTypes = []qwp.Type{
	qwp.TypeBoolean, qwp.TypeByte, qwp.TypeShort, qwp.TypeInt, qwp.TypeLong, qwp.TypeFloat, qwp.TypeDouble,
	qwp.TypeSymbol, qwp.TypeVarchar, qwp.TypeChar, qwp.TypeBinary, qwp.TypeTimestamp, qwp.TypeTimestampNanos,
	qwp.TypeDate, qwp.TypeUUID, qwp.TypeLong256, qwp.TypeGeohash, qwp.TypeIPv4, qwp.TypeDoubleArray,
	qwp.TypeLongArray, qwp.TypeDecimal64, qwp.TypeDecimal128, qwp.TypeDecimal256,
}

type generator struct {
	*rand.Rand
	t *testing.T
}

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) must(v qwp.Value, err error) qwp.Value {
	require.NoError(g.t, err)
	return v
}

func (g generator) int() int64 {
	return pick(g, 0, -1, math.MinInt64, math.MaxInt64, 1<<53+1, int64(g.Uint64()), int64(g.Uint64())>>g.IntN(64))
}

func (g generator) float() float64 {
	f := pick(g, math.Copysign(0, -1), math.Inf(1), math.Inf(-1), math.NaN(), 1.234, 5e-324, float64(g.int()), math.Float64frombits(g.Uint64()))
	if math.IsNaN(f) {
		return math.NaN() // text has one NaN
	}
	return f
}

func (g generator) text() (s string) {
	for range g.IntN(4) {
		s += pick(g, " ", "\u00a0", "007", "null", "NA", "=1+1", `"`, `\`, ",", "\r", "\n", "\x00", "\x1b[2J", "\u202e", "é", "😀", "\ufffd", "2024-01-02")
	}
	return s
}

func (g generator) value(t qwp.Type) qwp.Value {
	shape := []int{g.IntN(3), g.IntN(3), 2}[:1+g.IntN(3)]
	size := 1
	for _, n := range shape {
		size *= n
	}
	switch t {
	case qwp.TypeBoolean:
		return qwp.BoolValue(g.IntN(2) == 0)
	case qwp.TypeByte:
		return qwp.ByteValue(int8(g.int()))
	case qwp.TypeShort:
		return qwp.ShortValue(int16(g.int()))
	case qwp.TypeInt:
		return qwp.IntValue(int32(g.int()))
	case qwp.TypeLong:
		return qwp.LongValue(g.int())
	case qwp.TypeFloat:
		return qwp.FloatValue(float32(g.float()))
	case qwp.TypeDouble:
		return qwp.DoubleValue(g.float())
	case qwp.TypeSymbol:
		return qwp.SymbolValue(g.text())
	case qwp.TypeVarchar:
		return qwp.VarcharValue(g.text())
	case qwp.TypeChar:
		return qwp.CharValue(pick(g, 0, ' ', '-', '5', 0xd800, uint16(g.Uint32())))
	case qwp.TypeBinary:
		return qwp.BinaryValue([]byte(g.text()))
	case qwp.TypeTimestamp:
		return qwp.TimestampValue(g.int())
	case qwp.TypeTimestampNanos:
		return qwp.TimestampNanosValue(g.int())
	case qwp.TypeDate:
		return qwp.DateValue(g.int())
	case qwp.TypeUUID:
		return qwp.UUIDValue([16]byte{0: byte(g.int()), 7: byte(g.int()), 15: byte(g.int())})
	case qwp.TypeLong256:
		return qwp.Long256Value([4]uint64{uint64(g.int()), uint64(g.int()), uint64(g.int()), uint64(g.int())})
	case qwp.TypeGeohash:
		return g.must(qwp.GeohashValue(g.Uint64(), 1+g.IntN(60)))
	case qwp.TypeIPv4:
		return g.must(qwp.IPv4Value(netip.AddrFrom4([4]byte{byte(g.int()), 0, 2, byte(g.int())})))
	case qwp.TypeDoubleArray:
		elems := make([]float64, size)
		for i := range elems {
			elems[i] = g.float()
		}
		return g.must(qwp.DoubleArrayValue(shape, elems))
	case qwp.TypeLongArray:
		elems := make([]int64, size)
		for i := range elems {
			elems[i] = g.int()
		}
		return g.must(qwp.LongArrayValue(shape, elems))
	}
	digits := make([]byte, 1+g.IntN(map[qwp.Type]int{qwp.TypeDecimal64: 18, qwp.TypeDecimal128: 38, qwp.TypeDecimal256: 76}[t]))
	for i := range digits {
		digits[i] = pick(g, '0', byte('0'+g.IntN(10)))
	}
	point := g.IntN(len(digits))
	d, err := qwp.ParseDecimal(strings.TrimSuffix(pick(g, "", "-")+"0"+string(digits[:point+1])+"."+string(digits[point+1:]), "."))
	require.NoError(g.t, err)
	return g.must(qwp.DecimalValue(t, d))
}

func reread(t *testing.T, text []byte, opts ingest.Options, want []qwp.Row) {
	r, err := ingest.Open(t.Context(), ingest.NewInput(bytes.NewReader(text)), opts)
	require.NoError(t, err)
	defer r.Close()
	for _, row := range want {
		got, err := r.Next(t.Context())
		require.NoError(t, err, row)
		for i, f := range got.Fields { // without _types, a column's decimals share a scale
			if opts.Types != nil && f.Value.Equal(row.Get(f.Name)) {
				got.Fields[i].Value = row.Get(f.Name)
			}
		}
		require.Equal(t, row, got)
	}
	_, err = r.Next(t.Context())
	require.ErrorIs(t, err, io.EOF)
}

func write(t *testing.T, w export.Writer, rows ...qwp.Row) {
	for _, row := range rows {
		require.NoError(t, w.Write(row))
	}
	require.NoError(t, w.Flush())
}

func TestJSONLRoundTrip(t *testing.T) {
	for seed := range uint64(30) {
		g := generator{rand.New(rand.NewPCG(seed, 0)), t}
		types := []qwp.Type{pick(g, allTypes...), pick(g, allTypes...), allTypes[seed%uint64(len(allTypes))]}
		rows := make([]qwp.Row, 200)
		for i := range rows {
			rows[i].Table = pick(g, "a", "a", "a", "b-1")
			rows[i].Timestamp = pick(g, qwp.Value{}, qwp.TimestampValue(g.Int64N(2e17)), qwp.TimestampNanosValue(g.Int64N(9e18)))
			for k, name := range []string{"x", "ts", "dry weight", "timestamp", "_table", "_Types"} {
				if k == 0 || g.IntN(3) > 0 {
					rows[i].Fields = append(rows[i].Fields, qwp.Field{Name: name, Value: g.value(pick(g, types[k%3], types[k%3], types[2]))})
				}
			}
		}
		var b bytes.Buffer
		write(t, export.NewJSONL(&b), rows...)
		for line := range bytes.Lines(b.Bytes()) {
			require.True(t, json.Valid(line), "%s", line)
			require.Equal(t, string(line[:len(line)-1]), export.Printable(string(line[:len(line)-1])))
		}
		reread(t, b.Bytes(), ingest.Options{}, rows)
	}
}

func TestCSVRoundTripGivenTypes(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 0)), t}
	var columns export.Columns
	types := map[string]qwp.Type{}
	rows := make([]qwp.Row, 500)
	for i := range rows {
		rows[i] = qwp.Row{Table: pick(g, "a", "b"), Timestamp: qwp.TimestampNanosValue(g.Int64N(9e18))}
		for _, typ := range allTypes {
			v := g.value(typ)
			if year := v.Time().Year(); (typ == qwp.TypeDate || typ == qwp.TypeTimestamp) && (year < 0 || year > 9999) {
				v = map[qwp.Type]qwp.Value{qwp.TypeDate: qwp.DateValue(1), qwp.TypeTimestamp: qwp.TimestampValue(1)}[typ]
			}
			if name := "c" + typ.String(); i == 0 || g.IntN(5) > 0 {
				types[name], rows[i].Fields = typ, append(rows[i].Fields, qwp.Field{Name: name, Value: v})
			}
		}
		columns.Add(rows[i])
	}
	var b bytes.Buffer
	write(t, export.NewCSV(&b, &columns, export.CSVOptions{Raw: true}), rows...)
	reread(t, b.Bytes(), ingest.Options{Types: types}, rows)
}

func TestJSONLText(t *testing.T) {
	row := func(v qwp.Value) qwp.Row {
		return qwp.Row{Table: "t", Timestamp: qwp.TimestampNanosValue(1), Fields: []qwp.Field{{Name: "timestamp", Value: v}}}
	}
	var b strings.Builder
	write(t, export.NewJSONL(&b), row(qwp.LongValue(1<<53+1)), row(qwp.LongValue(2)), row(qwp.VarcharValue("\xff\x1b")))
	const start = `{"_table":"t","timestamp":"1970-01-01T00:00:00.000000001Z","_col.timestamp":`
	assert.Equal(t, start+`9007199254740993,"_types":{"timestamp":"TIMESTAMP_NANOS","_col.timestamp":"LONG"}}`+"\n"+
		start+"2}\n"+
		start+`"\udcff\u001b","_types":{"timestamp":"TIMESTAMP_NANOS","_col.timestamp":"VARCHAR"}}`+"\n", b.String())
}

func TestCSVProtectsItsReader(t *testing.T) {
	row := qwp.Row{Table: "t", Fields: []qwp.Field{
		{Name: "=a", Value: qwp.VarcharValue(" =1+1")}, {Name: "b", Value: qwp.DoubleValue(-1.5)},
		{Name: "c", Value: qwp.SymbolValue("x;@y\x1b")}, {Name: "d", Value: qwp.VarcharValue("")},
	}}
	var columns export.Columns
	columns.Add(row)
	for opts, want := range map[export.CSVOptions]string{
		{}:               "_table,timestamp,'=a,b,c,d\nt,,' =1+1,-1.5,\"x;@y\x1b\",\"\"\n",
		{Raw: true}:      "_table,timestamp,=a,b,c,d\nt,,\" =1+1\",-1.5,\"x;@y\x1b\",\"\"\n",
		{Terminal: true}: "_table,timestamp,'=a,b,c,d\nt,,' =1+1,-1.5,\"x;@y\\x1b\",\"\"\n",
	} {
		var b strings.Builder
		write(t, export.NewCSV(&b, &columns, opts), row)
		assert.Equal(t, want, b.String())
	}
	assert.ErrorContains(t, export.NewCSV(io.Discard, &export.Columns{}, export.CSVOptions{}).Write(row), "after the CSV header")
}

func TestPrintable(t *testing.T) {
	assert.Equal(t, `é\x1b[2J\n\u009b\u202e\xff👩‍💻`, export.Printable("é\x1b[2J\n\u009b\u202e\xff👩\u200d💻"))
}
