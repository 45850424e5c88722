package ingest_test

import (
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

type layoutCase struct {
	text string
	opts ingest.Options
	want string // the rows, with a bar between them
	bad  int
}

var layouts = map[string]layoutCase{
	"comments anywhere":     {text: "# about, this, file\n#\nts,a\n# a \"remark\n2024-01-01,1\n#off\n2024-01-02,2\n# x, y\n", want: "a=1 @2024-01-01|a=2 @2024-01-02"},
	"header in a comment":   {text: "# made by hand\n# a b\n1 2\n3 4\n", want: "a=1 b=2|a=3 b=4"},
	"header with a hash":    {text: "#,name\n1,x\n", want: `#=1 name="x"`},
	"a count of things":     {text: "# of items,b\n1,2\n", want: "# of items=1 b=2"},
	"words under a hash":    {text: "#id,name\nx,y\n", want: `#id="x" name="y"`},
	"rows with a hash":      {text: "color,n\n#ff0000,1\nblue,2\n# 3,3\n#N/A,\n", want: `color="#ff0000" n=1|color="blue" n=2|color="# 3" n=3|color="#N/A"`},
	"short row with a hash": {text: "id,n,m\nx,1,1\n#7,2\n", want: `id="x" n=1 m=1`, bad: 1},
	"another mark":          {text: "% x,1\na,b\n% y,2\n#z,3\n", opts: ingest.Options{Comment: "%"}, want: `a="#z" b=3`},
	"no comments":           {text: "a,b\nx,1\n# y\n", opts: ingest.Options{Comment: split.NoComments}, want: `a="x" b=1`, bad: 1},

	"units":                 {text: "ts,a\nUTC,m/s\n2024-01-01,1\nts,a\nUTC,m/s\n2024-01-02,2\n", want: "a=1 @2024-01-01|a=2 @2024-01-02"},
	"units with no time":    {text: "a,b,c\nm,kg,\n1,2,x\n", want: `a=1 b=2 c="x"`},
	"details above units":   {text: "TOA5,Mast,CR,os,prog\nts,a,b\nTS,RN,V\n,,Avg\n2024-01-01,1,2\n2024-01-02,3,4\n", want: "a=1 b=2 @2024-01-01|a=3 b=4 @2024-01-02"},
	"one word is no unit":   {text: "k,a\nx,none\ny,2\n", want: `k="x" a="none"|k="y" a="2"`},
	"words in a first row":  {text: "k,a,b\nx,no,no\ny,2,3\n", want: `k="x" a="no" b="no"|k="y" a="2" b="3"`},
	"data line":             {text: "a,b\n1,1\n5,6\n", opts: ingest.Options{DataLine: 3}, want: "a=5 b=6"},
	"data line keeps words": {text: "a,b\nlo,hi\n5,6\n", opts: ingest.Options{DataLine: 2}, want: `a="lo" b="hi"|a="5" b="6"`},

	"second header":         {text: "ts,a\n2024-01-01,1\nb,ts,a\nx,2024-01-02,2.5\nts,a\n2024-01-03,3\n", want: `a=1 @2024-01-01|b="x" a=2.5 @2024-01-02|a=3 @2024-01-03`},
	"header of other names": {text: "a,b\n1,2\n1,2\n\nc,d\n3,4\n", want: "a=1 b=2|a=1 b=2|c=3 d=4"},
	"words are no header":   {text: "ts,a\n2024-01-01,1\nlost,link\n2024-01-02,x\n", want: `a="1" @2024-01-01|a="x" @2024-01-02`, bad: 1},

	"a header with no last name":   {text: "ts,a,b\n2024-01-01,1,2\nts,b,\n2024-01-02,5,\n", want: "a=1 b=2 @2024-01-01|b=5 @2024-01-02"},
	"annotations of a later table": {text: "k,ts\nx,2024-01-01\n\n#type,time\n#default,\nc,ts\ny,2024-01-02\n", want: `k="x" @2024-01-01|c="y" @2024-01-02`},
	"a value that is a name":       {text: "k,n,note\na,1,x\nb,,n\nc,3,y\n", want: `k="a" n=1 note="x"|k="b" note="n"|k="c" n=3 note="y"`},
	"units of a new header":        {text: "ts,a,b\nUTC,m,s\n2024-01-01,1,2\nts,b,c\nUTC,s,kg\n2024-01-02,3,4\n", want: "a=1 b=2 @2024-01-01|b=3 c=4 @2024-01-02"},
	"a word for a first time":      {text: "k,at,c\nx,never,y\nz,2024-01-01,y\n", opts: ingest.Options{Timestamp: ingest.NoTimestamp}, want: `k="x" at="never" c="y"|k="z" at="2024-01-01" c="y"`},
	"errors of a spreadsheet":      {text: "a,b\n1,1\n#DIV/0!,#NAME?\n", want: `a="1" b="1"|a="#DIV/0!" b="#NAME?"`},
	"a hash and no time":           {text: "k,at\n#x,\ny,2024-01-01\n", opts: ingest.Options{Timestamp: ingest.NoTimestamp}, want: `k="#x"|k="y" at=2024-01-01`},
	"a hash on every line":         {text: "#id,n\n#1,2\n#3,4\n", want: `#id="#1" n=2|#id="#3" n=4`},

	"aligned":              {text: "  id   name\t v \n   1   \"a b\"  2.5\n  22   c      -3\n", want: `id=1 name="a b" v=2.5|id=22 name="c" v=-3`},
	"aligned, no header":   {text: "7 20190101 1610\n", opts: ingest.Options{Columns: []string{"id", "date", "time"}}, want: "id=7 @2019-01-01T16:10:00.000000Z"},
	"single spaces":        {text: "a b c\n1  3\n", opts: ingest.Options{Delimiter: ' '}, want: "a=1 c=3"},
	"one column of times":  {text: "event time\n2024-01-01 00:00\n", want: "@2024-01-01"},
	"one column of words":  {text: "full name\nAda Lovelace\n", want: `full name="Ada Lovelace"`},
	"one column of events": {text: "message\nerror 5\nerror 6\nerror 7\nerror 8\n", want: `message="error 5"|message="error 6"|message="error 7"|message="error 8"`},

	"escaped quotes":      {text: "a,b\n\"x\\\"y\\\\\",1\n", want: `a="x\"y\\" b=1`},
	"escaped delimiters":  {text: "a,b\nx\\,y,\\N\nu\\\nv,2\n", want: `a="x,y"|a="u\nv" b=2`},
	"paths":               {text: "a,b\n\"C:\\new\\\",1\nD:\\temp,2\n", want: `a="C:\\new\\" b=1|a="D:\\temp" b=2`},
	"escapes on request":  {text: "a\tb\nx\\ty\t1\n", opts: ingest.Options{Escape: split.Backslash}, want: `a="x\ty" b=1`},
	"nulls":               {text: "a,b,c\n-999,?,1\n2,\"\\N\",1\n3,\\N,1\n", opts: ingest.Options{Nulls: []string{"-999", "?"}}, want: `c=1|a=2 b="\\N" c=1|a=3 c=1`},
	"stray in small file": {text: "a\n1\n2\n3\nx\n", want: `a="1"|a="2"|a="3"|a="x"`},

	"array on one line":    {text: `[{"a":1},{"a":2,"s":"]},{\""}]`, want: `a=1|a=2 s="]},{\""`},
	"indented array":       {text: "[\r\n  {\r\n    \"a\": [\r\n 1,\r\n 2]\r\n  },\r\n  7,\r\n  {\"a\": },\r\n  {\"a\": [3]}\r\n]\r\n", want: "a=[1,2]|a=[3]", bad: 2},
	"array, one a line":    {text: "[{\"a\":1},\n {\"a\":2}]\n", want: "a=1|a=2"},
	"array cut short":      {text: `[{"a":1},{"a":`, want: "a=1", bad: 1},
	"indented objects":     {text: "{\n \"a\": 1\n}\n{\n \"a\": 2\n}\n", want: "a=1|a=2"},
	"broken first line":    {text: "{\"a\":\n{\"a\":2}\n# end\n// of it\n", want: "a=2", bad: 1},
	"flattened":            {text: `{"o":{"a":1,"p":{"b":"x"},"l":[{"c":1}],"e":{}}}`, opts: ingest.Options{Flatten: true}, want: `o_a=1 o_p_b="x" o_l="[{\"c\":1}]"`},
	"path in a flag":       {text: `{"o":{"p":{"at":"2024-01-01","n":"5"}}}`, opts: ingest.Options{Timestamp: "o.p.at", Types: map[string]qwp.Type{"o.p.n": qwp.TypeLong}}, want: `o="{\"p\":{\"at\":\"2024-01-01\",\"n\":\"5\"}}" o_p_n=5 @2024-01-01`},
	"key with a dot in it": {text: `{"a.at":"2024-01-01","v":1}`, opts: ingest.Options{Timestamp: "a.at"}, want: "v=1 @2024-01-01"},
}

func TestLayouts(t *testing.T) {
	for name, c := range layouts {
		t.Run(name, func(t *testing.T) {
			for _, res := range []result{read(t, file(t, c.text), c.opts), read(t, iotest.OneByteReader(strings.NewReader(c.text)), c.opts)} {
				require.NoError(t, res.err)
				assert.Equal(t, c.want, strings.Join(res.lines(), "|"))
				assert.Len(t, res.bad, c.bad)
			}
		})
	}
}

func TestLayoutsThatAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"a^b\nx1^y\nx2^y\n": "--delimiter",
		"time value\n2024-01-01 10:00 5\n2024-01-01 11:00 6 7\n": "one column of text",
		"1 2 3\n4 5 6\n":                      "--columns",
		"{\n\"data\": [{\"a\":1},{\"a\":2}]}": `jq -c '.["data"][]'`,
	} {
		assert.ErrorContains(t, read(t, file(t, text), ingest.Options{}).err, want, text)
	}
	assert.Len(t, read(t, file(t, "a^b\nx1^y\n"), ingest.Options{Delimiter: ','}).clean(t), 1)
}

func TestStrayInLargeFile(t *testing.T) {
	res := read(t, file(t, "a\n"+strings.Repeat("1\n", 99)+"x\n"), ingest.Options{})
	assert.Equal(t, qwp.LongValue(1), res.rows[0].Get("a"))
	assert.Len(t, res.bad, 1)
}

func TestArrayLongerThanALine(t *testing.T) {
	object := `{"s":"` + strings.Repeat("x", 10_000) + `"}`
	const objects = ingest.MaxLine / 9_000
	res := read(t, file(t, "["+strings.Repeat(object+",", objects-1)+object+"]"), ingest.Options{})
	assert.Len(t, res.clean(t), objects)
}

func FuzzLayouts(f *testing.F) {
	for _, c := range layouts {
		f.Add(c.text, uint8(0))
	}
	f.Add(telegraf, uint8(0))
	f.Add("date,time,v\n2023-11-05,01:30,1\n2023-11-05,01:00,2\n", uint8(1))
	f.Add("year,month,day,hour,v\n2023,11,5,1,1\n", uint8(1))
	f.Add("a,b\n201806150000,1305\n", uint8(2))
	f.Add("ts,time,year,at\nNA,10.11.12,21,21/06/18\n", uint8(0))
	options := []ingest.Options{
		{}, {Zone: zone(f, "America/Denver")}, {Timestamp: "a,b"}, {Flatten: true, Escape: split.Backslash},
		{Delimiter: ' ', Aligned: true, DataLine: 3}, {Table: "-", Format: ingest.LineProtocol}, {TimeFormat: timeFormat(f, "%Y%m%d")},
	}
	f.Fuzz(func(t *testing.T, text string, choice uint8) {
		res := read(t, strings.NewReader(text), options[int(choice)%len(options)])
		if res.err == nil && res.plan.Complete {
			require.EqualValues(t, res.plan.Records, len(res.rows)+len(res.bad), "each record is a row or a bad line")
		}
		if res.err != nil {
			require.Empty(t, res.rows, "a refusal comes before any row")
		}
	})
}

func TestMalformedFileIsNotEmpty(t *testing.T) {
	err := read(t, file(t, `[[1624000000000,"1.5"],[1624000060000,"2"]]`), ingest.Options{}).err
	assert.ErrorContains(t, err, "no line reads as CSV (see --format): line 1: text follows a closing quote")
}
