package ingest_test

import (
	"bytes"
	"encoding/csv"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/internal/test/testenv"
	"github.com/qferry/qferry/qwp"
)

const shop = `ts,city,price,n
2024-04-25T10:00:00Z,Zürich,12.5,1
2024-04-25T10:00:01Z,Zürich,1300.25,2
2024-04-25T10:00:02Z,Zürich,-0.125,3
`

func replacing(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }

func encoded(e encoding.Encoding) func(string) string {
	return func(s string) string {
		out, err := e.NewEncoder().String(s)
		if err != nil {
			panic(err)
		}
		return out
	}
}

func gzipped(s string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, s)
	w.Close()
	return b.String()
}

func zstded(s string) string {
	w, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	return string(w.EncodeAll([]byte(s), nil))
}

func prefixed(p string) func(string) string { return func(s string) string { return p + s } }

// savedAs lists ways of saving any table that must not change its rows.
var savedAs = map[string]func(string) string{
	"bom":              prefixed("\ufeff"),
	"crlf":             replacing("\n", "\r\n"),
	"cr":               replacing("\n", "\r"),
	"no last line end": strings.TrimSpace,
	"utf-16le":         encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
	"utf-16be no bom":  encoded(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)),
	"windows-1252":     encoded(charmap.Windows1252),
	"gzip":             gzipped,
	"zstd":             zstded,
	"tabs":             replacing(",", "\t"),
	"bars":             replacing(",", "|"),
	"decimal commas":   replacing(",", ";", ".", ","),
	"padded":           replacing(",", " , "),
	"empty rows":       replacing("\n", "\n\n  \n,,,\n"),
	"trailing comma":   replacing("\n", ",\n"),
	"title":            prefixed("Sales, by city\n\n"),
	"padded title":     prefixed("Sales,,,\nExported,2024-05-01,,\n,,,\n"),
	"code fence":       func(s string) string { return "```csv\n" + s + "```\n" },
	"sep line":         func(s string) string { return "sep=;\n" + strings.ReplaceAll(s, ",", ";") },
}

func TestWaysOfSaving(t *testing.T) {
	want := read(t, file(t, shop), ingest.Options{}).clean(t)
	require.Len(t, want, 3)
	require.Equal(t, `t city="Zürich" price=1300.25 n=2 @2024-04-25T10:00:01.000000Z`, want[1].String())
	for name, save := range savedAs {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, want, read(t, file(t, save(shop)), ingest.Options{}).clean(t))
			assert.Equal(t, want, read(t, iotest.OneByteReader(strings.NewReader(save(shop))), ingest.Options{}).clean(t))
		})
	}
	assert.Equal(t, append(want, want...), read(t, file(t, shop+"\ufeff"+shop), ingest.Options{}).clean(t), "files joined end to end")
}

func TestSampleFiles(t *testing.T) {
	const sym, long, double, ts = qwp.TypeSymbol, qwp.TypeLong, qwp.TypeDouble, qwp.TypeTimestamp
	for name, types := range map[string][]qwp.Type{
		"btc_trades.csv":      {sym, sym, double, double, ts},
		"ecommerce_stats.csv": {ts, sym, sym, long, long, double, long},
		"nasdaq_trades.csv":   {ts, sym, sym, long, double, long, double, double, double, long},
	} {
		t.Run(name, func(t *testing.T) {
			data, err := os.ReadFile(testenv.SharedFile(t, "csv/"+name))
			require.NoError(t, err)
			records, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
			require.NoError(t, err)
			rows := read(t, file(t, string(data)), ingest.Options{}).clean(t)
			require.Len(t, rows, len(records)-1)
			for i, row := range rows {
				for k, text := range records[i+1] {
					got, want := row.Get(records[0][k]), qwp.SymbolValue(text)
					switch f, _ := strconv.ParseFloat(text, 64); types[k] {
					case ts:
						at, _ := time.Parse(time.RFC3339, text)
						got, want = row.Timestamp, qwp.TimestampValue(at.UnixMicro())
					case long:
						want = qwp.LongValue(int64(f))
					case double:
						want = qwp.DoubleValue(f)
					}
					if got != want {
						require.Equal(t, want, got, "line %d, field %d", i+2, k+1)
					}
				}
			}
			start := strings.Join(strings.SplitAfter(string(data), "\n")[:201], "")
			for how, save := range savedAs {
				assert.Equal(t, rows[:200], read(t, file(t, save(start)), ingest.Options{}).clean(t), how)
			}
		})
	}
}

func TestHeader(t *testing.T) {
	for name, c := range map[string]struct {
		text  string
		opts  ingest.Options
		names []string
		rows  int
	}{
		"names the server refuses": {text: "Price (USD),a.b,up %,dry weight,,x,X\n1,2,3,4,5,6,7\n",
			names: []string{"Price_USD", "a_b", "up_pct", "dry weight", "column_5", "x", "X_2"}, rows: 1},
		"index column":        {text: ",a,b\nx,y,z\nu,v,5\n", names: []string{"column_1", "a", "b"}, rows: 2},
		"only words":          {text: "a,b\nx,y\n\nu,v\n", names: []string{"a", "b"}, rows: 2},
		"words, then numbers": {text: "a,b,c\nx,y,n/a\nu,v,5\n", names: []string{"a", "b", "c"}, rows: 2},
		"one column":          {text: "a\n1\n2\n", names: []string{"a"}, rows: 2},
		"group names":         {text: "in,in,out,out\na,b,c,d\n1,2,3,4\n", names: []string{"a", "b", "c", "d"}, rows: 1},
		"details, two wide":   {text: "Source,Lab\nMade,2024-01-02\n\na,b\n1,2\n3,4\n", names: []string{"a", "b"}, rows: 2},
		"no header":           {text: "1,2\n3,4\n", opts: ingest.Options{Columns: []string{"a", "b"}}, names: []string{"a", "b"}, rows: 2},
		"years as names":      {text: "c,2020,2021\nUK,1,2\n", opts: ingest.Options{HeaderLine: 1}, names: []string{"c", "2020", "2021"}, rows: 1},
		"timestamp is taken": {text: "at,timestamp\n2024-01-02,x\n", opts: ingest.Options{Timestamp: "AT"},
			names: []string{"timestamp_2"}, rows: 1},
	} {
		t.Run(name, func(t *testing.T) {
			rows := read(t, file(t, c.text), c.opts).clean(t)
			require.Len(t, rows, c.rows)
			var names []string
			for _, f := range rows[len(rows)-1].Fields {
				names = append(names, f.Name)
			}
			assert.Equal(t, c.names, names)
		})
	}
	assert.Contains(t, strings.Join(read(t, file(t, "a.b\n1\n"), ingest.Options{}).notes, "\n"), `"a.b" is stored as "a_b"`)
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "empty",
		"d,n\n03/04/2024,1\n":          `line 2: "03/04/2024" in column "d" may have the day or the month first: say which with --date-order`,
		"a,n\nx,\"1,234\"\n":           `line 2: "1,234" in column "n" may be a fraction or a number of thousands`,
		"a;n\nx;1.234\n":               "--decimal-mark",
		"timestamp,n\n12345,1\n":       "--epoch-unit",
		"timestamp,n\nnoon,1\n":        `line 2 has "noon"`,
		"a,b\n2024-01-02,2024-01-03\n": "--timestamp",
		"1,2,3\n4,5,6\n":               "--columns",
		"PK\x03\x04....":               "Excel",
		"a\n\xc2\xee\xf1\xf3\xec\n":    "--encoding",
		gzipped(shop)[:40]:             "gzip data is damaged or cut short",
	} {
		assert.ErrorContains(t, read(t, file(t, text), ingest.Options{}).err, want, "%q", text)
	}
	var usage *ingest.UsageError
	assert.ErrorAs(t, read(t, file(t, shop), ingest.Options{Table: "-"}).err, &usage)
	assert.ErrorAs(t, read(t, file(t, shop), ingest.Options{Timestamp: "tss"}).err, &usage)
	assert.ErrorAs(t, read(t, file(t, shop), ingest.Options{Types: map[string]qwp.Type{"prize": qwp.TypeFloat}}).err, &usage)
}

func TestBadLines(t *testing.T) {
	res := read(t, file(t, "ts,s,n\r\n"+
		"2024-01-01,\"two\r\nlines\",1\r\n"+
		"2024-01-02,short\r\n"+
		"2024-01-03,\"open,3\r\n"+
		"2024-01-04,\"say \"\"é\"\"\",4\r\n"+
		"2024-02-30,x,5\r\n"+
		"2024-01-06,\xff,6\r\n"+
		"1969-01-07,x,7\r\n"+
		",Total,26\r\n"+
		"2024-01-09,\"\",#DIV/0!\r\n"+
		"2024-01-10,\"\",n/a\r\n"), ingest.Options{Types: map[string]qwp.Type{"n": qwp.TypeLong}})
	require.NoError(t, res.err)
	_, texts := res.column("s")
	assert.Equal(t, []string{"two\r\nlines", `say "é"`, ""}, texts)
	var lines []int
	for _, b := range res.bad {
		lines = append(lines, b.Line)
	}
	assert.Equal(t, []int{4, 5, 7, 8, 9, 10, 11}, lines)
	assert.Equal(t, `2024-01-03,"open,3`, res.bad[1].Text)
	assert.EqualError(t, res.bad[6], `line 11: "#DIV/0!" in column "n" is not a number (--types n=varchar would take it)`)
}

type endless byte

func (e endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(e)}, len(p))), nil
}

func TestLimits(t *testing.T) {
	assert.ErrorContains(t, read(t, endless('x'), ingest.Options{}).err, "line 1 is longer than the limit of 8 MiB")
	assert.ErrorContains(t, read(t, io.MultiReader(strings.NewReader("{\"a\":1}\n"), endless('[')), ingest.Options{}).err, "line 2 is longer")

	res := read(t, file(t, `{"a":`+strings.Repeat("[", 100_000)+"\n{\"a\":1}\n"), ingest.Options{})
	require.Len(t, res.bad, 1)
	assert.ErrorContains(t, res.bad[0], "nested more than 64 deep")
	assert.Len(t, res.rows, 1)
}
