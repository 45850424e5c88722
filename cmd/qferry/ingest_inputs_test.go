package main

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/test/testenv"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/sender"
)

// ingestHere runs qferry ingest in this process, and returns all that it printed.
func ingestHere(ctx context.Context, options []sender.Option, args ...string) (string, error) {
	var out bytes.Buffer
	a := &app{Console: console.New(&out, &out), ingestOptions: options}
	root := a.root()
	root.SetArgs(append([]string{"ingest"}, args...))
	err := root.ExecuteContext(ctx)
	return out.String(), err
}

// brief returns rows as their times and fields, with a bar between rows.
func brief(rows []qwp.Row) string {
	var lines []string
	for _, row := range rows {
		fields, _, _ := strings.Cut(strings.TrimPrefix(row.String(), row.Table), " @")
		lines = append(lines, row.Timestamp.Time().Format("2006-01-02T15:04:05.999999999")+fields)
	}
	return strings.Join(lines, "|")
}

// numbered joins what line returns for 0 to n-1, as brief joins rows.
func numbered(n int, line func(i int) string) string {
	var lines []string
	for i := range n {
		lines = append(lines, line(i))
	}
	return strings.Join(lines, "|")
}

func influxRow(i int) string {
	const span = "_start=2022-01-01T00:00:00.000000Z _stop=2022-01-02T00:00:00.000000Z"
	if i < 10 {
		return fmt.Sprintf(`2022-01-01T10:00:0%d table=0 %s _value=%[1]d.5 _field="load" _measurement="m" host="h1"`, i, span)
	}
	return fmt.Sprintf(`2022-01-01T10:00:0%d table=1 %s _value=%[1]d _field="count" _measurement="m" region="west"`, i-10, span)
}

func loggerRow(i int) string {
	volts := " BattV=" + strings.TrimSuffix(fmt.Sprint("12.", i+1), "0")
	if i == 1 {
		volts = "" // the server stores NaN as null
	}
	return fmt.Sprintf("2023-05-20T%02d:00:00 RECORD=%[1]d%s", i, volts)
}

// Each of these is refused first if it has advice, which the refusal must give, and which then loads it.
var peoplesFiles = []struct {
	name, flags, advice, says, want string
	badLines                        bool
}{
	{name: "date-and-time.csv", want: `2021-06-18T00:00:00 Tag="a" Value=0|2021-06-18T00:05:00 Tag="a" Value=1|2021-06-18T13:10:00 Tag="a" Value=2`},
	{name: "time-in-parts.csv", want: `2021-06-18T00:00:00 Tag="a" Value=0|2021-06-18T13:05:00 Tag="a" Value=1`},
	{name: "yyyymmddhhmm.csv", advice: "--time-format %Y%m%d%H%M", want: "2018-06-15T00:00:00 TA=14.2|2018-06-15T00:30:00 TA=14"},
	{name: "yyyymmddhh.csv", advice: "--time-format %Y%m%d%H", want: "2020-06-15T12:00:00 v=1|2020-06-15T13:00:00 v=2"},
	{name: "yyyymmddhhmmssSSS.csv", want: "2024-06-12T09:30:00.123 v=1|2024-06-12T09:30:00.456 v=2"},
	{name: "filetime.csv", advice: "--time-format filetime", want: "2019-08-11T12:26:40.1234567 v=1|2019-08-11T12:26:50.1234567 v=2"},
	{name: "excel-serial.csv", flags: "--timestamp date", advice: "--time-format excel", want: "2024-04-18T12:00:00 v=1|2024-04-18T18:00:00 v=2"},
	{name: "year-only.csv", flags: "--timestamp year",
		want: numbered(3, func(i int) string { return fmt.Sprintf(`%d-01-01T00:00:00 crop="pear" value=%d.5`, 2014+i, 1+i) })},
	{name: "epoch-mixed-iso.csv", flags: "--epoch-unit ms", badLines: true, want: "2022-03-01T10:20:30.456 v=1|2022-03-01T10:20:32.456 v=3"},
	{name: "epoch-readingDate.csv", says: "microseconds since 1970",
		want: `2021-01-01T00:00:00 meter="a1" kind="power" value=12.5|2021-01-01T00:01:00 meter="b2" kind="power" value=0.25`},
	{name: "spaced-time.csv", want: "2023-06-14T08:15:30 v=1|2023-06-14T08:15:31 v=2"},
	{name: "dash-time.csv", flags: "--timestamp 1_recv_ts",
		want: "2021-11-20T09:30:00 1_ask=10.5 2_recv_ts=2021-11-20T09:30:01.000000Z|2021-11-20T09:30:02 1_ask=10.75 2_recv_ts=2021-11-20T09:30:03.000000Z"},
	{name: "zone-cest.csv", flags: "--timestamp frame.time --timezone Europe/Berlin",
		want: "2021-05-12T08:11:12.123456 frame_number=1 len=60|2021-05-12T08:11:13.123456 frame_number=2 len=61"},
	{name: "clocks-go-back.csv", flags: "--timezone America/Denver",
		want: numbered(6, func(i int) string { return fmt.Sprintf("2023-11-05T%02d:%02d:00 kwh=%d", (13+i)/2, (13+i)%2*30, i+1) })},
	{name: "timestamp-name.csv", says: `"my_ts" is the designated timestamp, which a new table calls "timestamp"`, want: "2024-02-20T00:00:00 v=7"},
	{name: "toa5-day.dat", want: numbered(24, loggerRow)},
	{name: "influx-two-tables.csv", flags: "--timestamp _time", want: numbered(20, influxRow)},
	{name: "comment-preamble.csv", want: "2024-01-01T00:00:00 a=1 b=2 c=3|2024-01-01T00:01:00 a=3 b=4 c=5"},
	{name: "trailing-comments.csv", want: `2024-01-01T00:00:00 site="a" v=1|2024-01-02T00:00:00 site="b" v=2`},
	{name: "space-separated.txt", advice: "--columns station,date,time,v",
		want: "2019-01-01T16:10:00 station=101 v=3.3|2019-01-01T16:15:00 station=101 v=3.5|2019-01-01T16:20:00 station=101 v=3.6"},
	{name: "backslash-quotes.csv", want: `2022-02-01T00:00:01 v=1 doc="{\"a\":1, \"b\":\"x\"}"|2022-02-01T00:00:02 v=2 doc="{\"a\":2, \"b\":\"y\"}"`},
	{name: "null-in-text.csv", want: `2024-01-01T00:00:00 n=1 s="red"|2024-01-02T00:00:00|2024-01-03T00:00:00 n=3 s="blue"`},
	{name: "hex-codes.csv",
		want: `2025-04-03T00:00:00 code="12E12"|2025-04-04T00:00:00 code="3E5"|2025-04-05T00:00:00 code="40117"|2025-04-06T00:00:00 code="7A1F0"`},
	{name: "one-text-in-three.csv", want: `2024-01-01T00:00:00 a="1"|2024-01-02T00:00:00 a="two\nlines"|2024-01-03T00:00:00 a="7"`},
	{name: "nested-time.jsonl", flags: "--timestamp after.created", want: numbered(2, func(i int) string {
		return fmt.Sprintf(`2018-02-03T04:05:0%d op="c" after="{\"id\":%d,\"created\":\"2018-02-03T04:05:0%[1]dZ\",\"amt\":%[3]d.5}"`, 6+i, 1+i, 2+i)
	})},
	{name: "telegraf-json.jsonl", flags: "--flatten",
		want: `2024-11-07T17:20:00 fields_pid=41 fields_uptime_ns=1234567 name="docker_container_status" tags_host="h1" tags_org_example_version="1.20.3"`},
}

func TestFilesThatPeopleBring(t *testing.T) {
	t.Parallel()
	srv := startServer(t)
	for i, c := range peoplesFiles {
		t.Run(c.name, func(t *testing.T) {
			table := fmt.Sprint("t", i)
			args := []string{testenv.SharedFile(t, "ingest/"+c.name), "--table", table, "--conf", srv.Conf(), "--bad-lines", filepath.Join(t.TempDir(), "bad")}
			args = append(args, strings.Fields(c.flags)...)
			if c.advice != "" {
				_, err := ingestHere(t.Context(), nil, args...)
				require.ErrorContains(t, err, strings.TrimSuffix(c.advice, "station,date,time,v"))
				require.Zero(t, srv.RowCount(table))
				args = append(args, strings.Fields(c.advice)...)
			}
			out, err := ingestHere(t.Context(), nil, args...)
			if c.badLines {
				require.ErrorIs(t, err, errIncomplete)
			} else {
				require.NoError(t, err, out)
			}
			assert.Contains(t, out, c.says)
			assert.Equal(t, c.want, brief(srv.Rows(table)))
		})
	}
}
