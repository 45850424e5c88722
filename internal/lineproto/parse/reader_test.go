package parse_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/lineproto/parse"
	"github.com/qferry/qferry/qwp"
)

const double = "\x00\x00\x00\x00\x00\x00\x04\x40" // 2.5

var cases = []struct {
	opts        parse.Options
	input, want string
}{
	{input: "", want: ""},
	{input: "\n\r\nt a=1i\r\n\nu b=2i", want: "t a=1 | u b=2"},
	{input: "t,s=x,e= a=1.5,b=-2i,c=\"y\",d=T,f=fAlse,g=,h=0xABCi", want: `t s="x" e="" a=1.5 b=-2 c="y" d=true f=false h=0xabc`},
	{input: "t a=NaN,b=-Infinity,c=5e-324,d=+1,e=1_000i,f=-9223372036854775808i", want: "t a=NaN b=-Inf c=5e-324 d=1 e=1000 f=-9223372036854775808"},
	{input: "t a=1n,b=1t,c=1m 1", want: "t a=1970-01-01T00:00:00.000000001Z b=1970-01-01T00:00:00.000001Z c=1970-01-01T00:00:00.001000Z @1970-01-01T00:00:00.000000001Z"},
	{opts: parse.Options{Precision: time.Second}, input: "t,s=x 2\nt a=1i 2t", want: `t s="x" @1970-01-01T00:00:02.000000Z | t a=1 @1970-01-01T00:00:00.000002Z`},
	{input: "t,s=x\nt,s=x, a=1i,\nt a=1i ", want: `t s="x" | t s="x" a=1 | t a=1`},
	{input: "a\\ b,c\\,=\\=\\\n\\\\/\" d=\"\\\"\\\\\\\n\r, =\x00\"", want: `a b c,="=\n\\/\"" d="\"\\\n\r, =\x00"`},
	{input: "t a==\x10" + double + ",b==\x0e\x0a\x02\x01\x00\x00\x00\x01\x00\x00\x00" + double + ",c==\x0e\x0a\x01\x00\x00\x00\x00", want: "t a=2.5 b=[[2.5]] c=[]"},
	{input: "t a==\x0e\x29,b==\x0e\x0a\x00,c==\x17\x00\x00,d=NaNd,e=1i", want: "t e=1"},
	{input: "t a=1.50d,b==\x17\x02\x02\xcf\xc7,c==\x17\x01\x09\xff\x00\x00\x00\x00\x00\x00\x00\x00", want: "t a=1.50 b=-123.45 c=-1844674407370955161.6"},
	{opts: parse.Options{Version: 2}, input: "t a=1.50d\nt a==\x17\x00\x00", want: `t a=1.5 | line 2, column "a": the binary type is not supported`},
	{opts: parse.Options{Version: 1}, input: "t a==\x10" + double, want: `line 1, column "a": a separator is missing or out of place`},
	{opts: parse.Options{MaxLine: 7}, input: "t a=1i\n\nt a=10i\n", want: "t a=1 | line 2: the line is too long"},
	{opts: parse.Options{MaxFields: 2}, input: "t,s=x a=1i, 1t\nt,s=x a=,b=1i", want: `t s="x" a=1 @1970-01-01T00:00:00.000001Z | line 2: the line has too many fields`},
	{input: "t", want: "line 1: the line has no fields"},
	{input: "t  1", want: "line 1: the line has no fields"},
	{input: "a/b c=1", want: `line 1: the table name has a forbidden character: "a"`},
	{input: `t a\\=1`, want: `line 1, column "a\\": the column name has a forbidden character`},
	{input: "t,=x", want: "line 1: a symbol has no name"},
	{input: "t =1", want: "line 1: a field has no name"},
	{input: "t,s a=1", want: `line 1, column "s": the symbol has no value`},
	{input: "t 1", want: `line 1, column "1": the field has no value`},
	{input: "t a=9223372036854775808i", want: `line 1, column "a": the value is invalid: "9223372036854775808i"`},
	{input: "t a=0x1p2", want: `line 1, column "a": the value is invalid: "0x1p2"`},
	{input: "t a=1e400", want: `line 1, column "a": the value is invalid: "1e400"`},
	{input: "t a=\"x\ny\"", want: `line 1, column "a": the value is invalid`},
	{input: "t a=\"x\"y", want: `line 1, column "a": the value is invalid`},
	{input: "t a=1 x", want: `line 1: the timestamp is invalid: "x"`},
	{input: "t a=1 9223372036854776m", want: `line 1: the time does not fit 64 bits of microseconds: "9223372036854776"`},
	{input: "t a==\x0e\x05", want: `line 1, column "a": the array's elements are not doubles`},
	{input: "t a==\x0e\x0a\x21", want: `line 1, column "a": the array has more than 32 dimensions`},
	{input: "t a==\x0e\x0a\x01\xff\xff\xff\x7f", want: `line 1, column "a": the array's size is out of range`},
	{input: "t a==\x17\x4d\x00", want: `line 1, column "a": the decimal's scale is above 76`},
	{input: "t a==\x17\x00\x20" + strings.Repeat("\x7f", 32), want: `line 1, column "a": the decimal has more than 76 digits`},
	{input: "t a==\x10" + double[:7], want: "line 1: the input ends inside a binary value or an escape"},
}

// describe reads src to its end or its first bad line.
func describe(t *testing.T, src io.Reader, opts parse.Options) string {
	var rows []qwp.Row
	r := parse.NewReader(src, opts)
	row, err := r.Next()
	for ; err == nil; row, err = r.Next() {
		rows = append(rows, row)
		require.Equal(t, len(rows), r.Line())
	}
	var parts []string
	for _, row := range rows { // only now, to show that later lines leave a row alone
		parts = append(parts, row.String())
	}
	if !errors.Is(err, io.EOF) {
		var bad *parse.Error
		require.ErrorAs(t, err, &bad)
		require.Equal(t, len(rows)+1, bad.Line)
		parts = append(parts, bad.Error())
	}
	_, again := r.Next()
	require.Equal(t, err, again)
	return strings.Join(parts, " | ")
}

func TestReader(t *testing.T) {
	for _, tc := range cases {
		assert.Equal(t, tc.want, describe(t, strings.NewReader(tc.input), tc.opts), "%q", tc.input)
	}
}

func TestLiterals(t *testing.T) {
	r := parse.NewReader(strings.NewReader("t a=1.50,b=,c=\"x\" 1n"), parse.Options{})
	_, err := r.Next()
	require.NoError(t, err)
	var got []string
	for _, l := range r.Literals() {
		got = append(got, fmt.Sprintf("%s %v %q", l.Name, l.Value, l.Text))
	}
	assert.Equal(t, []string{`a 1.5 "1.50"`, `b null ""`, `c x ""`}, got)
	assert.True(t, r.HasTimeUnit())
}

func TestRowsComeBeforeTheSourceIsReadAgain(t *testing.T) {
	broken := errors.New("broken")
	r := parse.NewReader(io.MultiReader(strings.NewReader("t a=1i\nt a=2"), iotest.ErrReader(broken)), parse.Options{})
	row, err := r.Next()
	require.NoError(t, err)
	assert.Equal(t, "t a=1", row.String())
	_, err = r.Next()
	assert.ErrorIs(t, err, broken, "half a line is not a row")
}

func TestInfluxSpellings(t *testing.T) {
	const line = "m,dir=C:\\Users\\ x a/b=1u,big=18446744073709551615u,s=\"two\nlines\""
	_, err := parse.NewReader(strings.NewReader(line), parse.Options{}).Next()
	require.Error(t, err)

	r := parse.NewReader(strings.NewReader("bad"), parse.Options{Influx: true})
	_, err = r.Next()
	require.Error(t, err)
	r.Reset(line)
	row, err := r.Next()
	require.NoError(t, err)
	assert.Equal(t, `m dir="C:\\Users x" a/b=1 big=18446744073709551615 s="two\nlines"`, row.String())
	_, err = r.Next()
	assert.ErrorIs(t, err, io.EOF)
}

// FuzzReader checks that the result does not depend on how the input is cut into reads.
func FuzzReader(f *testing.F) {
	for _, tc := range cases {
		f.Add(tc.input, uint8(tc.opts.Version), uint8(tc.opts.MaxLine))
	}
	f.Fuzz(func(t *testing.T, input string, version, maxLine uint8) {
		opts := parse.Options{Version: int(version % 4), MaxLine: int(maxLine), Influx: version&4 != 0}
		whole := describe(t, strings.NewReader(input), opts)
		require.Equal(t, whole, describe(t, iotest.OneByteReader(strings.NewReader(input)), opts))
	})
}

func BenchmarkReader(b *testing.B) {
	const line = "trades,symbol=BTC-USD,side=buy price=64000.5,amount=0.125,id=123456i 1700000000000000t\n"
	r := parse.NewReader(&repeated{text: strings.Repeat(line, 1000)}, parse.Options{})
	b.SetBytes(int64(len(line)))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := r.Next(); err != nil {
			b.Fatal(err)
		}
	}
}

// repeated reads text again and again.
type repeated struct {
	text   string
	offset int
}

func (r *repeated) Read(b []byte) (int, error) {
	n := copy(b, r.text[r.offset:])
	r.offset = (r.offset + n) % len(r.text)
	return n, nil
}
