package ingest_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/qwp"
)

func TestInferredTypes(t *testing.T) {
	for _, c := range []struct {
		cells string
		typ   qwp.Type
		want  string // if not as written
	}{
		{"1 -2 9007199254740993", qwp.TypeLong, ""},
		{"1 2 2.5", qwp.TypeDouble, ""},
		{"0.30000000000000004 NaN -Inf", qwp.TypeDouble, ""},
		{"0.10000000000000000555 1.000000000000000056e-01", qwp.TypeDouble, "0.1 0.1"},
		{"9007199254740993 0.5", qwp.TypeDecimal128, "9007199254740993.0 0.5"},
		{"18446744073709551615 -9223372036854775808", qwp.TypeDecimal128, ""},
		{"1.00000000000000000001 -2", qwp.TypeDecimal128, "1.00000000000000000001 -2.00000000000000000000"},
		{"1 " + strings.Repeat("7", 80), qwp.TypeVarchar, ""},
		{"10115 20095 80331 01067", qwp.TypeVarchar, ""},
		{"+4930123456 +4930123457", qwp.TypeVarchar, ""},
		{"10.100.200.123 192.168.100.200", qwp.TypeVarchar, ""},
		{"1 2 x y", qwp.TypeVarchar, ""},
		{"NA NA DE DE", qwp.TypeSymbol, ""},
		{"1 NA NULL", qwp.TypeLong, "1 null null"},
		{"TRUE false", qwp.TypeBoolean, "true false"},
		{`"1,234" "1,234,567.5" (2) 3- −4`, qwp.TypeDouble, "1234 1234567.5 -2 -3 -4"},
		{`"1,5" 3.5E-1`, qwp.TypeDouble, "1.5 0.35"},
		{`"1,234" "1.234,5"`, qwp.TypeDouble, "1.234 1234.5"},
		{"03/04/1950 25/04/1950", qwp.TypeTimestamp, "1950-04-03T00:00:00.000000Z 1950-04-25T00:00:00.000000Z"},
	} {
		res := read(t, file(t, "k,v\nx,"+strings.ReplaceAll(c.cells, " ", "\nx,")), ingest.Options{})
		res.clean(t)
		if c.want == "" {
			c.want = c.cells
		}
		typ, texts := res.column("v")
		assert.Equal(t, c.typ, typ, c.cells)
		assert.Equal(t, c.want, strings.Join(texts, " "))
	}
}

func TestEachColumnMayShowItsDecimalMark(t *testing.T) {
	rows := read(t, file(t, "a;b;c\n12,5;0.25;1,234\n1,234;1.234;1.234\n2,5;1;1\n"), ingest.Options{}).clean(t)
	assert.Contains(t, rows[0].String(), "a=12.5 b=0.25 c=1.234 ")
	assert.Contains(t, rows[1].String(), "a=1.234 b=1.234 c=1234 ")
}

func TestGivenTypes(t *testing.T) {
	res := read(t, file(t, "Total,n,f\n1.5,007,0.1\n2.125,6.8E1,1\n3,1.5,1\n"), ingest.Options{
		Timestamp: ingest.NoTimestamp,
		Types:     map[string]qwp.Type{"total": qwp.TypeDecimal64, "n": qwp.TypeShort, "f": qwp.TypeFloat},
	})
	_, totals := res.column("Total")
	assert.Equal(t, []string{"1.500", "2.125"}, totals, "the first row must make room for the last")
	typ, counts := res.column("n")
	assert.Equal(t, qwp.TypeShort, typ)
	assert.Equal(t, []string{"7", "68"}, counts)
	assert.Equal(t, qwp.FloatValue(0.1), res.rows[0].Get("f"))
	require.Len(t, res.bad, 1)
	assert.ErrorContains(t, res.bad[0], "--types n=double")
}

func TestTimestamps(t *testing.T) {
	paris, err := time.LoadLocation("Europe/Paris")
	require.NoError(t, err)
	const at = "2024-04-03T13:05:09.000000Z"
	for _, c := range []struct {
		text string
		opts ingest.Options
		want string
	}{
		{text: "1712149509", want: at},
		{text: "1712149509000", want: at},
		{text: "1712149509000000", want: at},
		{text: "1712149509000000001", want: "2024-04-03T13:05:09.000000001Z"},
		{text: "1712149509.123457", want: "2024-04-03T13:05:09.123457Z"},
		{text: "1.712149509E9", want: at},
		{text: "20240403130509", want: at},
		{text: "2024-04-03T13:05:09.000000000Z", want: at},
		{text: "2024-04-03T13:05:09.0000001Z", want: "2024-04-03T13:05:09.000000100Z"},
		{text: "5", opts: ingest.Options{EpochUnit: ingest.Millis}, want: "1970-01-01T00:00:00.005000Z"},
		{text: "03/04/2024 13:05:09", opts: ingest.Options{DateOrder: cell.DayFirst}, want: at},
		{text: "4/3/2024 1:05:09 PM", opts: ingest.Options{DateOrder: cell.MonthFirst}, want: at},
		{text: "2024-04-03 15:05:09", opts: ingest.Options{Zone: paris}, want: at},
	} {
		res := read(t, file(t, "n,Time \n1,"+c.text), c.opts)
		require.Len(t, res.clean(t), 1, c.text)
		assert.Equal(t, c.want, res.rows[0].Timestamp.String(), c.text)
	}

	res := read(t, file(t, "ts,n\n2024-03-31 02:30,1\n2024-10-27 02:30,2\n"), ingest.Options{Zone: paris})
	require.Len(t, res.bad, 2)
	assert.ErrorContains(t, res.bad[0], "does not exist in Europe/Paris")
	assert.ErrorContains(t, res.bad[1], "occurs twice")
}

// long is more than the survey of a pipe sees.
func long(lastLines string) string {
	return "pad,qty,zip\n" + strings.Repeat(strings.Repeat("x", 10_000)+",1,10115\n", ingest.MaxLine/9_000) + lastLines
}

func TestLateChangeInFile(t *testing.T) {
	for _, save := range []func(string) string{strings.Clone, zstded} {
		res := read(t, file(t, save(long("x,2.5,01067\n"))), ingest.Options{})
		rows := res.clean(t)
		require.Len(t, rows, ingest.MaxLine/9_000+1)
		assert.Equal(t, qwp.DoubleValue(1), rows[0].Get("qty"))
		assert.Equal(t, qwp.VarcharValue("10115"), rows[0].Get("zip"))
		assert.Equal(t, qwp.DoubleValue(2.5), rows[len(rows)-1].Get("qty"))
		assert.Equal(t, qwp.VarcharValue("01067"), rows[len(rows)-1].Get("zip"))
	}
}

func TestLateChangeInPipe(t *testing.T) {
	res := read(t, strings.NewReader(long("x,1,01067\nx,9007199254740993,1\nx,2.5,1\n")), ingest.Options{})
	require.NoError(t, res.err)
	assert.False(t, res.plan.Complete)
	assert.Equal(t, qwp.DoubleValue(1), res.rows[0].Get("qty"), "the table must be created with room for fractions")
	assert.Equal(t, qwp.DoubleValue(2.5), res.rows[len(res.rows)-1].Get("qty"))
	require.Len(t, res.bad, 2)
	assert.ErrorContains(t, res.bad[0], `"01067" in column "zip" is a code, which a number would change (--types zip=varchar`)
	assert.ErrorContains(t, res.bad[1], "does not fit a DOUBLE exactly")
}

func TestSlowPipe(t *testing.T) {
	for name, lines := range map[string][]string{
		"csv":   {"Title\r", "\nts,a,b\r", "\n2024-01-01,1.5,\r", "\n2024-01-02,2,x\r"},
		"jsonl": {`{"ts":"2024-01-01",`, `"a":1.5}`, "\n", `{"ts":"2024-01-02","a":2,"b":"x"}` + "\n"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pr, pw := io.Pipe()
				defer pw.Close()
				start := time.Now()
				go func() {
					for _, line := range lines {
						time.Sleep(time.Hour)
						_, _ = io.WriteString(pw, line)
					}
				}()
				r, err := ingest.Open(t.Context(), ingest.NewInput(pr), ingest.Options{Table: "t", Patience: time.Second})
				require.NoError(t, err)
				defer r.Close()

				row, err := r.Next(t.Context())
				require.NoError(t, err)
				assert.Equal(t, "t a=1.5 @2024-01-01T00:00:00.000000Z", row.String())
				assert.Equal(t, 3*time.Hour+time.Second, time.Since(start))

				row, err = r.Next(t.Context())
				require.NoError(t, err)
				assert.Equal(t, `t a=2 b="x" @2024-01-02T00:00:00.000000Z`, row.String())
				assert.Equal(t, 4*time.Hour, time.Since(start))

				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				_, err = r.Next(ctx)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			})
		})
	}
}

func TestJSONLines(t *testing.T) {
	res := read(t, file(t, `[
{"_table":"a","ts":1712149509,"Id":"007","n":1,"v":[1,2.5],"o":{"k":[1]},"s":"\ud83d\ude00\n"},
{"_table":"b","time":"2024-04-03","e":"x","E":true,"n":"12"},
{"_table":"a","ts":1712149510,"id":"8","n":"2.5","v":null},
{"_table":"a","ts":1712149511,"n":1,"n":2},
{"ts":1712149511,"n":1},
{"_table":"a","ts":1712149511,"n":},
]`), ingest.Options{Table: "-"})
	require.NoError(t, res.err)
	require.Len(t, res.rows, 3)
	assert.Equal(t, `a Id="007" n=1 v=[1,2.5] o="{\"k\":[1]}" s="😀\n" @2024-04-03T13:05:09.000000Z`, res.rows[0].String())
	assert.Equal(t, `b e="x" E_2=true n="12" @2024-04-03T00:00:00.000000Z`, res.rows[1].String())
	assert.Equal(t, `a Id="8" n=2.5 @2024-04-03T13:05:10.000000Z`, res.rows[2].String())
	require.Len(t, res.bad, 3)
	assert.EqualError(t, res.bad[0], `line 5: it has the key "n" twice`)
	assert.ErrorContains(t, res.bad[1], "--table")
	assert.ErrorContains(t, res.bad[2], "invalid JSON")
}

func TestBadLineKeepsItsTypes(t *testing.T) {
	res := read(t, file(t, `{"_table":"a","n":1,"_types":{"n":"BYTE"}}`+"\n"+`{"_table":"a","n":300}`), ingest.Options{Table: "-"})
	require.Len(t, res.bad, 1)
	mended := strings.Replace(res.bad[0].Text, "300", "30", 1)
	assert.Equal(t, qwp.ByteValue(30), read(t, file(t, mended), ingest.Options{Table: "-"}).clean(t)[0].Get("n"))
}

func FuzzReader(f *testing.F) {
	for _, save := range savedAs {
		f.Add(save(shop))
	}
	f.Add(`{"_table":"a","timestamp":"1","v":[[1],[2]],"d":"1.50","_types":{"timestamp":"TIMESTAMP","v":"DOUBLE_ARRAY","d":"DECIMAL64"}}`)
	f.Add("a;b\n\"x\ny\";1.234,5\n3 Apr 2024;(7)\n")
	f.Fuzz(func(t *testing.T, text string) {
		res := read(t, strings.NewReader(text), ingest.Options{})
		if res.err == nil && res.plan.Complete {
			require.EqualValues(t, res.plan.Records, len(res.rows)+len(res.bad), "each record is a row or a bad line")
		}
	})
}
