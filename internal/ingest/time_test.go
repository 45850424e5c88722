package ingest_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/qwp"
)

func zone(t testing.TB, name string) *time.Location {
	loc, err := time.LoadLocation(name)
	require.NoError(t, err)
	return loc
}

func timeFormat(t testing.TB, text string) cell.Format {
	format, err := cell.NewFormat(text)
	require.NoError(t, err)
	return format
}

func TestJoinedTimes(t *testing.T) {
	const at = "2021-06-18T13:05:00"
	for _, c := range []struct{ text, timestamp, format, want string }{
		{text: "DATE,TIME,v\n2021-06-18,13:05,1", want: at},
		{text: "Time,Date,v\n1:05 PM,6/18/2021,1", want: at},
		{text: "Datum;Uhrzeit;v\n18.06.2021;13:05:00;1", want: at},
		{text: "Fecha,Hora,v\n18/06/2021,13,1", want: "2021-06-18T13:00:00"},
		{text: "Fecha,Hora,v\n18/06/2021,13:05:00,1", want: at},
		{text: "日期,时间,v\n2021/06/18,13:05:00,1", want: at},
		{text: "<DATE>\t<TIME>\tv\n2021.06.18\t13:05:00\t1", want: at},
		{text: "<DTYYYYMMDD>,<TIME>,v\n20210618,130500,1\n20210618,000500,1", want: at + " 2021-06-18T00:05:00"},
		{text: "Date (MM/DD/YYYY),Time (HH:MM),v\n06/18/2021,24:00,1", want: "2021-06-19T00:00:00"},
		{text: "trade_date,trade_time,v\n2021-06-18 00:00:00,13:05:00.000000001,1", want: at + ".000000001"},
		{text: "date,timestamp,v\n2021-06-18,15:05:00+02:00,1", want: at},
		{text: "date,hour,minute,v\n2021-06-18,13,5,1", want: at},
		{text: "date,hh,mm,v\n2021-06-18,13,5,1", want: at},
		{text: "Date,Hour (hh),Minute (mm),v\n2021-06-18,13,5,1", want: at},
		{text: "date,hh,mm,v\n2021-06-18,13,5,1", timestamp: "mm,hh,date", want: at},
		{text: "day,hh,mm,v\n2021-06-18,13,5,1", want: at},
		{text: "year,month,day,hour,minutes,seconds,v\n2021,6,18,13,5,7,1", want: "2021-06-18T13:05:07"},
		{text: "trade_date,v,trade_time\n20210618,1,1305", want: at},
		{text: "date,hr,v\n2021-06-18,13:05,1", want: at},
		{text: "date,hr,min,v\n2021-06-18,13,5,1", want: at},
		{text: "YEAR,MO,DY,HR,v\n2021,6,18,13,1", want: "2021-06-18T13:00:00"},
		{text: "Date,Time,Milliseconds,v\n2021-06-18,13:05:00,7,1", want: at + ".007"},
		{text: "date,time,millis,v\n20210618,130500,250,1", want: at + ".25"},
		{text: "date,hh,mm,ss,ms,v\n2021-06-18,13,5,0,250,1", want: at + ".25"},
		{text: "time,v\n18.06.2021 13:05 - 18.06.2021 14:05,1", format: "%d.%m.%Y %R%*", want: at},
		{text: "date,hour,v\n2021-06-18,13,1", want: "2021-06-18T13:00:00"},
		{text: "Jahr,Monat,Tag,Stunde,Minute,v\n2021,6,18,13,5,1", want: at},
		{text: "day,month,year,time,v\n18,Jun,2021,13:05,1", want: at},
		{text: "year,month,day,hour,minute,second,v\n2021.0,6.0,18.0,13.0,5.0,0.25,1", want: at + ".25"},
		{text: "#YY MM DD hh mm v\n#yr mo dy hr mn m/s\n2021 06 18 13 05 1\n", want: at},
		{text: "Date;Time;v\n18/06/2021;13.05.00;1\n18/06/2021;10.11.12;1", want: at + " 2021-06-18T10:11:12"},
		{text: "year,month,v\n2021,6,1", timestamp: "year,month", want: "2021-06-01T00:00:00"},
		{text: `{"date":"2021-06-18","time":"13:05:00","v":1}`, want: at},
		{text: "a,b,v\n20210618,1305,1\n20210618,5,1", timestamp: "a,b", want: at + " 2021-06-18T00:05:00"},
		{text: "a,b,v\n20210618,93000123,1", timestamp: "a, b", want: "2021-06-18T09:30:00.123"},
		{text: "a,b,v\n13:05,2021-06-18,1", timestamp: "a,b", want: at},
		{text: "Day,Month,Year,v\n5,6,2021,1", timestamp: "Day,Month,Year", want: "2021-06-05T00:00:00"},
		{text: "\"a,b\",v\n2021-06-18 13:05,1", timestamp: "a,b", want: at},
		{text: "year,doy,hm,v\n2021,169,1305,1", timestamp: "year,doy,hm", format: "%Y %j %H%M", want: at},
		{text: "year,doy,hhmm,v\n2021,169,1305,1\n2021,5,30,1", timestamp: "year,doy,hhmm", want: at + " 2021-01-05T00:30:00"},
		{text: "YEAR,DOY,HR,v\n2021,169,13,1", want: "2021-06-18T13:00:00"},
		{text: "date,hour,v\n44365,13,1\n44365,1,1", format: "excel", want: "2021-06-18T13:00:00 2021-06-18T01:00:00"},
		{text: "date,time,v\n44365,1305,1", timestamp: "date,time", format: "excel", want: at},
		{text: "date,time,v\n2021-06-18 (Fri),13:05,1", format: "%F%*", want: at},
		{text: "date,time,v\n20210618,130500000000001,1", timestamp: "date,time", format: "%Y%m%d %H%M%S%f", want: at + ".000000001"},
		{text: "date,time,v\n20210618,130500.000000001,1", timestamp: "date,time", want: at + ".000000001"},
		{text: "date,time,v\n210618,13:05,1", format: "%y%m%d", want: at},
		{text: "date,time,v\n44365,0.545138888888889,1", timestamp: "date,time", format: "excel", want: at},
	} {
		opts := ingest.Options{Timestamp: c.timestamp}
		if c.format != "" {
			opts.TimeFormat = timeFormat(t, c.format)
		}
		res := read(t, file(t, c.text), opts)
		if assert.NoError(t, res.err, c.text) && assert.Empty(t, res.bad, c.text) {
			assert.Equal(t, c.want, res.times(), c.text)
			assert.Equal(t, []qwp.Field{{Name: "v", Value: qwp.LongValue(1)}}, res.rows[0].Fields, c.text)
		}
	}
}

func TestWhatIsNotJoined(t *testing.T) {
	for text, want := range map[string]string{
		"date,sunrise\n2021-06-18,04:43":                    "2021-06-18T00:00:00",
		"date,hr\n2021-06-18,62":                            "2021-06-18T00:00:00",
		"date,time\n1995-06-18,803480400":                   "1995-06-18T13:00:00",
		"date,time\n2021-06-18 10:00,13:05":                 "2021-06-18T10:00:00",
		"year,month,day,hour,min,max\n2021,6,18,13,-0.5,20": "2021-06-18T13:00:00",
		"date,hour,mm\n2021-06-18,13,0.2":                   "2021-06-18T13:00:00",
		"time,ms\n2021-06-18 13:05:00.5,12":                 "2021-06-18T13:05:00.5",
		"time,host,ms\n2021-06-18 13:05:00,a,12":            "2021-06-18T13:05:00",
		"time,duration_ms\n2021-06-18T13:05:00Z,12":         "2021-06-18T13:05:00",
		"time,response_time_ms\n2021-06-18T13:05:00Z,12":    "2021-06-18T13:05:00",
		"date,time,Ping (ms)\n2021-06-18,13:05:00,12":       "2021-06-18T13:05:00",
		"date,hour,rain_mm\n2021-06-18,13,0":                "2021-06-18T13:00:00",
		"year,month,day,hour,temp_min\n2021,6,18,13,12":     "2021-06-18T13:00:00",
		"date,time\n1624021500,15:05":                       "2021-06-18T13:05:00",
		"sold,year,month,day\n2021-06-18,2021,6,18":         "2021-06-18T00:00:00",
	} {
		res := read(t, file(t, text), ingest.Options{})
		assert.Len(t, res.clean(t), 1)
		assert.Equal(t, want, res.times(), text)
	}
	res := read(t, file(t, "Date,Time\n2021-06-18,13:05"), ingest.Options{Timestamp: "Date"})
	assert.Equal(t, []string{`Time="13:05" @2021-06-18`}, res.lines())
	assert.Contains(t, res.allNotes(), "--timestamp Date,Time would add the time of day")

	res = read(t, file(t, "Date,Time,v\n2021-06-18,,1\n2021-06-18,13:05,2\n"), ingest.Options{})
	require.Len(t, res.bad, 1, "a missing time of day is not midnight")
	assert.ErrorContains(t, res.bad[0], "lacks a part of the timestamp")
}

func TestTimesThatAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"date,time\n2021-06-18,120\n2021-06-18,95":             "--timestamp date,time",
		"date,time\n2021-06-18,9.58":                           "--timestamp date,time",
		"year,month,day,installed\n2021,6,18,2010-01-01":       "--timestamp year,month,day, or --timestamp installed",
		"year,doy\n2021,366":                                   "is not a time that can be read",
		"period,v\n2021-06-18T13,1":                            `column "period"`,
		"run,v\n20210618_130500,1":                             `column "run"`,
		"month,v\n2021-06,1":                                   `column "month"`,
		`{"meta":{"ts":1624000000},"v":1}`:                     "--timestamp meta.NAME",
		`{"hourly":{"time":["2021-06-18"]}}`:                   `nested in column "hourly"`,
		"timestamp,v\nNA,1":                                    "holds no times",
		"year,month,nth\n2021,6,18":                            "--timestamp year,month",
		"year,month,day\n21,6,18":                              "--time-format",
		"host,uptime\na,123456789012":                          "may be a duration",
		"id,MESS_DATUM\n1,2020061522":                          "--time-format %Y%m%d%H,",
		"time,v\n21/06/18,1\n21/06/19,1":                       "may start with its year",
		"date,time\n2021-06-18,13:05 CEST":                     "--timezone",
		"time,v\n2021-06-18,1\nsoon,1\nlater,1":                `line 3 has "soon"`,
		`{"after":{"id":1,"at":"2021-06-18"}}`:                 "--timestamp after.NAME",
		"date,time\n2021-06-18,noon":                           "--timestamp date,time",
		"date,time\n20210618,130509123":                        "--timestamp date,time",
		"date,start time,end time\n2021-06-18,10:00,11:00":     "--timestamp 'date,start time'",
		"date,time\n2021-06-18,1030\n2021-06-18,1075":          `line 3: "2021-06-18 1075" in columns "date", "time"`,
		"time,v\n13:05:00,1":                                   "need a date",
		"Time (s),v\n0.5,1":                                    "--timestamp none",
		"Datum,v\n18. Juni 2021,1":                             "--time-format",
		"logged,v\n2021年06月18日 13:05,1":                        `column "logged"`,
		"ts,created\n2021|06|18 13:05,2020-01-01":              `column "ts"`,
		"date,v\n45400.5,1":                                    "--time-format excel",
		"time,v\n2020061512,1\n2020061513,1":                   "--time-format %Y%m%d%H,",
		"time,v\n201806150000.0,1":                             "--time-format %Y%m%d%H%M,",
		"time,v\n210618130500,1":                               "--time-format %y%m%d%H%M%S,",
		"time,v\n2106181305,1":                                 "--time-format %y%m%d%H%M,",
		"time,v\n1806150000,1\n1806150030,1\n1806150100,1":     "--time-format %y%m%d%H%M,",
		"time,v\n150620181200,1":                               "reads as a time in two ways",
		"time,v\n132100000001234567,1":                         "--time-format filetime",
		"time,v\n638000000000000000,1":                         "--time-format ticks",
		"time,v\n2021-06-18 13:05 CST,1":                       "--timezone",
		"time,v\n2020061522,1\n2020061523,1\n2020061524,1":     "reads as a time in two ways",
		"readingDate,v\n18-06-21T1305,1\n18-06-21T1306,1\n":    `column "readingDate"`,
		`{"time":"Friday the 18th of June 2021 at 13h","v":1}`: `column "time"`,
	} {
		assert.ErrorContains(t, read(t, file(t, text), ingest.Options{}).err, want, text)
		assert.NotEmpty(t, read(t, file(t, text), ingest.Options{Timestamp: ingest.NoTimestamp}).clean(t), text)
	}
	for text, format := range map[string]string{"year,month,day\n21,6,18": "%y", "date,hour\n44365,13.5": "excel"} {
		header, _, _ := strings.Cut(text, "\n")
		opts := ingest.Options{Timestamp: header, TimeFormat: timeFormat(t, format)}
		assert.ErrorContains(t, read(t, file(t, text), opts).err, "with a space between columns", text)
	}
	assert.ErrorContains(t, read(t, file(t, "ts\n2021-06-18"), ingest.Options{TimeFormat: timeFormat(t, "%d.%m.%Y")}).err, "fits 0 of the 1 values")
}

func TestZoneInAColumnOfItsOwn(t *testing.T) {
	for text, refused := range map[string]bool{
		"datetime,tz_cd,v\n2021-06-18 13:05,EDT,1":           true,
		"date,time,offset\n2021-06-18,13:05,+02:00":          true,
		"year,month,day,hour,where\n2021,6,18,13,Asia/Tokyo": true,
		"tz,time\nEST,2021-06-18 13:05":                      true,
		"time,v,time_zone\n2021-06-18 13:05,1,Europe/Rome":   true,
		"time,v,home\n2021-06-18 13:05,1,Europe/Rome":        false,
		"time,utc_offset\n2021-06-18 13:05,-5":               true,
		"date,timezone\n2021-06-18,Asia/Tokyo":               false,
		"time,offset\n2021-06-18 13:05,+0200":                true,
		"Time (CET),v\n2021-06-18 13:05,1":                   true,
		"Date,Time GMT-05:00\n2021-06-18,13:05":              true,
		"Time GMT+00:00,v (EST)\n2021-06-18 13:05,1":         false,
		"TEST_TIME_LAST,v\n2021-06-18 13:05,1":               false,
		"time,timezone\n2021-06-18 13:05,UTC":                false,
		"time,timezone\n2021-06-18T13:05:00Z,Asia/Tokyo":     false,
		"time,zone\n2021-06-18 13:05,EST":                    false,
		"time,offset\n2021-06-18 13:05,-5":                   false,
	} {
		if err := read(t, file(t, text), ingest.Options{}).err; refused {
			assert.ErrorContains(t, err, "the zone of the timestamp", text)
			assert.Len(t, read(t, file(t, text), ingest.Options{Zone: time.UTC}).clean(t), 1, text)
		} else {
			assert.NoError(t, err, text)
		}
	}
}

func TestZoneThatStartsAsUTC(t *testing.T) {
	twoRows := func(winter, summer string) string {
		return "time,tz\n2021-03-27 13:05:00," + winter + "\n2021-03-28 13:05:00," + summer
	}
	for winter, summer := range map[string]string{"GMT": "BST", "0": "1", "+00:00": "+01:00"} {
		assert.ErrorContains(t, read(t, file(t, twoRows(winter, summer)), ingest.Options{}).err, `line 3: "`+summer+`" in column "tz" may be the zone`)
		assert.Len(t, read(t, file(t, twoRows(winter, "NA")), ingest.Options{}).clean(t), 2)
	}

	text := twoRows("+01:00", "+02:00")
	assert.ErrorContains(t, read(t, file(t, text), ingest.Options{}).err, "--timestamp time,tz and a --time-format such as '%F %T %z'")
	res := read(t, file(t, text), ingest.Options{Timestamp: "time,tz", TimeFormat: timeFormat(t, "%F %T %z")})
	assert.Equal(t, "2021-03-27T12:05:00 2021-03-28T11:05:00", res.times())
	assert.NotContains(t, res.allNotes(), "read as UTC")
}

func TestColumnsThatAreNoTime(t *testing.T) {
	res := read(t, file(t, "t,response_time,data,year,version,id,birth_date\n21.5,130,a1,2014,1.2.3,1712149509,19500102\n"), ingest.Options{})
	assert.Len(t, res.clean(t)[0].Fields, 7)
	assert.Contains(t, res.allNotes(), "no column holds a timestamp")
}

// series returns a file of n times, a step apart, as spell writes them.
func series(start time.Time, step time.Duration, n int, spell func(time.Time) string) (text string, want []time.Time) {
	text = "time,v\n"
	for i := range n {
		at := start.Add(time.Duration(i) * step)
		text += spell(at) + ",1\n"
		want = append(want, at.UTC())
	}
	return text, want
}

func layout(l string) func(time.Time) string {
	return func(at time.Time) string { return at.Format(l) }
}

func instants(rows []qwp.Row) (times []time.Time) {
	for _, row := range rows {
		times = append(times, row.Timestamp.Time().UTC())
	}
	return times
}

// Whatever the start and the step, digits give the right times or a refusal, and enough of them give the right times.
func TestDigitsAreSettledByTheColumn(t *testing.T) {
	seconds := func(at time.Time) string { return fmt.Sprint(at.Unix()) }
	millis := func(at time.Time) string { return fmt.Sprint(at.UnixMilli()) }
	for _, c := range []struct {
		start time.Time
		spell func(time.Time) string
		unit  time.Duration
	}{
		{time.Date(2018, 6, 15, 0, 0, 0, 0, time.UTC), layout("200601021504"), time.Minute},
		{time.Date(1999, 12, 31, 20, 0, 0, 0, time.UTC), layout("2006010215"), time.Hour},
		{time.Unix(2020061512, 0), seconds, time.Second},
		{time.Unix(1704110400, 0), seconds, time.Second},
		{time.UnixMilli(201806150000), millis, time.Second},
	} {
		for _, steps := range []time.Duration{1, 10, 30, 100, 1440} {
			for _, n := range []int{1, 3, 200} {
				text, want := series(c.start, steps*c.unit, n, c.spell)
				res := read(t, strings.NewReader(text), ingest.Options{})
				if res.err != nil && n < 200 {
					assert.ErrorContains(t, res.err, "reads as a time in two ways")
					continue
				}
				require.Equal(t, want, instants(res.clean(t)), text)
				assert.Contains(t, res.allNotes(), `column "time" is read as`)
			}
		}
	}
}

func TestValueInAnotherUnit(t *testing.T) {
	for _, opts := range []ingest.Options{{}, {EpochUnit: ingest.Millis}} {
		res := read(t, file(t, "ts\n1646130030000\n1646130031\n1646130032000\n1646130033000000\n1646130034000\n1646130035000\n"), opts)
		assert.Equal(t, "2022-03-01T10:20:30 2022-03-01T10:20:32 2022-03-01T10:20:34 2022-03-01T10:20:35", res.times())
		assert.Len(t, res.bad, 2)
	}
	text, want := series(time.Unix(0, 0), 20*24*time.Hour, 100, func(at time.Time) string { return fmt.Sprint(at.UnixMilli()) })
	assert.Equal(t, want, instants(read(t, file(t, text), ingest.Options{EpochUnit: ingest.Millis}).clean(t)), "a series that starts in 1970")
}

func TestDateAmongCounts(t *testing.T) {
	for stray, count := range map[string]func(time.Time) int64{"202106181305": time.Time.UnixMilli, "2021061813": time.Time.Unix} {
		text, want := series(time.Unix(1624000000, 0), time.Second, 200, func(at time.Time) string { return fmt.Sprint(count(at)) })
		res := read(t, file(t, text+stray+",1\n"), ingest.Options{})
		assert.Equal(t, want, instants(res.rows))
		if assert.Len(t, res.bad, 1) {
			assert.ErrorContains(t, res.bad[0], "seems to be a date")
		}
	}
	text, want := series(time.Unix(1624000000, 0), 61*time.Hour+time.Second, 3000, func(at time.Time) string { return fmt.Sprint(at.Unix()) })
	assert.Equal(t, want, instants(read(t, file(t, text), ingest.Options{}).clean(t)), "counts that run through such digits")
}

func TestTimeFormat(t *testing.T) {
	berlin := zone(t, "Europe/Berlin")
	res := read(t, file(t, "from,until,n\n03/04/24 10h00,03/04/24 11h00,1\n25/04/2024 10:00,NA,2\n"),
		ingest.Options{Timestamp: "from", TimeFormat: timeFormat(t, "%m/%d/%y %Hh%M"), Zone: berlin})
	assert.Equal(t, []string{"until=2024-03-04T10:00:00.000000Z n=1 @2024-03-04T09:00:00.000000Z"}, res.lines())
	assert.Len(t, res.bad, 1, "no other spelling is tried")

	res = read(t, file(t, "ts,due\n2024-01-01,202401021200\n"), ingest.Options{TimeFormat: timeFormat(t, "%Y%m%d%H%M"), Types: map[string]qwp.Type{"due": qwp.TypeTimestamp}})
	assert.Equal(t, []string{"due=2024-01-02T12:00:00.000000Z @2024-01-01"}, res.lines())

	res = read(t, file(t, "date;price\n45400,5;45400\n"), ingest.Options{TimeFormat: timeFormat(t, "excel"), Zone: berlin})
	assert.Equal(t, []string{"price=45400 @2024-04-18T10:00:00.000000Z"}, res.lines())
}

func TestZoneAbbreviations(t *testing.T) {
	const text = "ts,v\n2024-10-27 02:30 CET,1\n2024-10-27 02:30 CEST,2\n2024-07-01 12:00 CET,3\n2024-07-01 12:00 EST,4\n"
	res := read(t, file(t, text), ingest.Options{Zone: zone(t, "Europe/Berlin")})
	assert.Equal(t, "2024-10-27T01:30:00 2024-10-27T00:30:00", res.times())
	assert.Len(t, res.bad, 2)
	assert.ErrorContains(t, read(t, file(t, text), ingest.Options{Zone: zone(t, "Asia/Tokyo")}).err, "Asia/Tokyo did not use")

	res = read(t, file(t, "ts,seen\n2024-01-01,2024-01-01 10:00 CST\n"), ingest.Options{})
	assert.Equal(t, []string{`seen="2024-01-01 10:00 CST" @2024-01-01`}, res.lines())
}

func TestRepeatedHour(t *testing.T) {
	denver := zone(t, "America/Denver")
	start := time.Date(2023, 11, 4, 22, 0, 0, 0, denver)
	for _, step := range []time.Duration{time.Hour, 30 * time.Minute, 7 * time.Minute, -time.Hour, -15 * time.Minute} {
		for _, copies := range []int{1, 3} {
			for header, spelling := range map[string]string{"time": "2006-01-02 15:04", "date,time": "01/02/2006,15:04", "year,month,day,hour,minute": "2006,1,2,15,4"} {
				from := start
				if step < 0 {
					from = start.Add(8 * time.Hour)
				}
				text, want := series(from, step, int(8*time.Hour/step.Abs()), func(at time.Time) string {
					return strings.Repeat(at.Format(spelling)+",1\n", copies-1) + at.Format(spelling)
				})
				res := read(t, file(t, strings.Replace(text, "time", header, 1)), ingest.Options{Zone: denver, DateOrder: cell.MonthFirst})
				assert.Equal(t, want, slices.Compact(instants(res.clean(t))), "%v, %d of each, %s", step, copies, header)
			}
		}
	}
	for name, c := range map[string]struct {
		clocks string
		bad    int
	}{
		"one pass only":  {"00:30 01:00 01:30 02:00", 2},
		"one hourly row": {"00:00 01:00 02:00", 1},
		"two sensors":    {"00:00 00:00 01:00 01:00 02:00 02:00", 2},
		"no order":       {"03:00 00:10 01:40 01:05 04:00 02:10 00:20 05:00", 2},
		"twice back":     {"00:30 01:30 01:00 01:30 01:00 02:00", 4},
	} {
		text := "ts\n2023-11-05 " + strings.ReplaceAll(c.clocks, " ", "\n2023-11-05 ")
		assert.Len(t, read(t, file(t, text), ingest.Options{Zone: denver}).bad, c.bad, name)
	}
}

func TestTimesThatOnlySeemReadable(t *testing.T) {
	for text, want := range map[string]string{
		"time,v\nJun 18 13:05:00,1":                                  "holds no times",
		"logged,v\n18 Jun 13:05:00.123,1":                            "holds no times",
		"time,v\n2021-06-18 09:00-10:00,1\n2021-06-18 10:00-11:00,1": "a span of time",
		"time,v\n06.07.2021,1\n06.13.2021,1":                         "--time-format, such as '%m.%d.%Y",
	} {
		assert.ErrorContains(t, read(t, file(t, text), ingest.Options{}).err, want, text)
	}
	assert.ErrorContains(t, read(t, file(t, "time\n06.07.2021"), ingest.Options{DateOrder: cell.MonthFirst}).err, "%m.%d.%Y")

	for text, want := range map[string]string{
		"time\n18JUN21:13:05":                                  "2021-06-18T13:05:00",
		"time\nJun 18 21 13:05":                                "2021-06-18T13:05:00",
		"time\n2021-06-18 04:00-05:00\n2021-06-19 04:00-05:00": "2021-06-18T09:00:00 2021-06-19T09:00:00",
		"time\n12/31/19\n12/31/20":                             "2019-12-31T00:00:00 2020-12-31T00:00:00",
		"time\n31.12.98\n31.12.99":                             "1998-12-31T00:00:00 1999-12-31T00:00:00",
		"time\n06.13.2021\n06.14.2021":                         "2021-06-13T00:00:00 2021-06-14T00:00:00",
	} {
		assert.Equal(t, want, read(t, file(t, text), ingest.Options{}).times(), text)
	}
}

func TestYearOfTwoDigitsIsReported(t *testing.T) {
	const note = `"21/06/18 13:05" in column "time" is read as a time in 2018`
	assert.Contains(t, read(t, file(t, "time\n21/06/18 13:05\n21/06/18 13:06"), ingest.Options{}).allNotes(), note)
	assert.NotContains(t, read(t, file(t, "time\n21/06/18 13:05\n22/06/18 13:06"), ingest.Options{}).allNotes(), note)
}

func TestCountsThatMayNotBeFrom1970(t *testing.T) {
	for values, want := range map[string]string{
		"2021061813050012\n2021061813050013": "--time-format %Y%m%d%H%M%S%f,",
		"202106181305001":                    "--time-format %Y%m%d%H%M%S%f,",
		"202106181305001234":                 "--time-format %Y%m%d%H%M%S%f,",
		"2021169130500\n2021169130600":       "--time-format %Y%j%H%M%S,",
		"202116913\n202116914":               "--time-format %Y%j%H,",
		"2.01806E+11\n2.01806E+11":           "has lost digits",
		"1.624E+12\n1.62401E+12":             "has lost digits",
		"3913056000.5\n3913056001.5":         "may count from another year",
	} {
		assert.ErrorContains(t, read(t, file(t, "ts\n"+values), ingest.Options{}).err, want, values)
	}
	assert.Len(t, read(t, file(t, "ts\n1.624e9\n1.624000001e9\n1.624000002e9"), ingest.Options{}).clean(t), 3)
	assert.Len(t, read(t, file(t, "ts\n3913056000"), ingest.Options{EpochUnit: ingest.Seconds}).clean(t), 1)

	for _, name := range []string{"dt", "unix", "Created"} {
		assert.Equal(t, "2021-06-18T07:06:40", read(t, file(t, name+",v\n1624000000,1"), ingest.Options{}).times(), name)
	}

	res := read(t, file(t, "ts\n1624000000000\n1624000001\n1624000002000\n16240000030\n"), ingest.Options{EpochUnit: ingest.Millis})
	assert.Equal(t, "2021-06-18T07:06:40 2021-06-18T07:06:42", res.times(), "one stray does not excuse another")
}

func TestJoinedTimeWithStray(t *testing.T) {
	for _, c := range []struct{ header, row, stray, timestamp, want string }{
		{"date,hour", "2024-01-01,10", "2024-01-01,-999", "date,hour", "2024-01-01T10:00:00"},
		{"date,hour", "2024-01-01,10", "2024-01-01,999", "", "2024-01-01T10:00:00"},
		{"date,time", "2024-01-01,1005", "2024-01-01,99999", "date,time", "2024-01-01T10:05:00"},
		{"date,time", "2024-01-01,1005", "2024-01-01,99999", "", "2024-01-01T10:05:00"},
		{"year,month,day,hour,minute", "2024,1,1,10,5", "2024,1,1,10,999", "", "2024-01-01T10:05:00"},
		{"year,month,day", "2024,1,1", "2024,1,-999", "", "2024-01-01T00:00:00"},
	} {
		res := read(t, file(t, c.header+"\n"+strings.Repeat(c.row+"\n", 200)+c.stray), ingest.Options{Timestamp: c.timestamp})
		if assert.NoError(t, res.err, c) {
			assert.Len(t, res.bad, 1, c)
			assert.Equal(t, []string{c.want}, slices.Compact(strings.Fields(res.times())), c)
		}
	}
	assert.Error(t, read(t, file(t, "date,hour,minute\n2024-01-01,10,5\n2024-01-01,10,999"), ingest.Options{}).err, "the minutes are not left out")
}

// Each is refused, and the columns that the refusal names give the right time.
func TestTimeOfDayIsNotLeftOut(t *testing.T) {
	for _, c := range []struct{ text, timestamp, format string }{
		{"Date,UTC\n2021-06-18,13:00\n2021-06-18,14:00", "Date,UTC", ""},
		{"Ημερομηνία,Ώρα\n18/06/2021,13:00\n18/06/2021,14:00", "Ημερομηνία,Ώρα", ""},
		{"date,hour_ending\n2021-06-18,13\n2021-06-18,14", "date,hour_ending", ""},
		{"date,obs_time\n20210618,1300\n20210618,1400", "date,obs_time", ""},
		{"Date;Time\n18.06.2021;13.00\n18.06.2021;14.00", "Date,Time", ""},
		{"Date,Time,Half\n2021-06-18,1:00,PM", "Date,Time,Half", "%F %I:%M %p"},
		{"Date,Half,Time\n2021-06-18,pm,1:00", "Date,Time,Half", ""},
		{"date,hour,half\n2021-06-18,1,PM", "date,hour,half", ""},
		{"time,half\n2021-06-18 1:00:00,PM", "time,half", ""},
		{"date,station,UTC\n2021-06-18,a,13:00\n2021-06-18,a,14:00", "date,UTC", ""},
		{"date,obs_time\n20210618,1300\n20210618,930", "date,obs_time", ""},
		{"year,month,day,hour_ending\n2021,6,18,13", "year,month,day,hour_ending", ""},
		{"date,start_time,hour\n2021-06-18,13:00,13", "date,start_time", ""},
		{"date,timestamp\n20210618,130000000", "date,timestamp", ""},
		{"trade_date,trade_time\n20210618,130000000", "trade_date,trade_time", ""},
		{"date,time\n20210618,130000000000", "date,time", "%Y%m%d %H%M%S%f"},
		{"date,time\n2021-06-18,1970-01-01 13:00:00", "date,time", ""},
		{"date,time\n2021-06-18,1899-12-30 13:00:00", "date,time", ""},
		{"date,time\n" + strings.Repeat("2021-06-18 00:00:00,13:00\n", 200) + "2021-06-18 09:00:00,13:00", "date,time", ""},
		{"date,time\n2021-06-18 09:00:00,13:00\n" + strings.Repeat("2021-06-18 00:00:00,13:00\n", 200), "date,time", ""},
		{"year,month,day,hour,installed\n2021,6,18,13,2010-01-01", "year,month,day,hour", ""},
		{"obs_year,obs_month,obs_day,obs_hour\n2021,6,18,13", "obs_year,obs_month,obs_day,obs_hour", ""},
		{"month,day,year,hours\n6,18,2021,13", "year,month,day,hours", ""},
		{"date,id,obs_time\n20210618,a,1300\n20210618,a,1400", "date,obs_time", ""},
		{"obs_date,obs_hr,obs_min\n2021-06-18,13,0\n2021-06-18,13,5", "obs_date,obs_hr,obs_min", ""},
		{`{"date":1623974400000,"time":"13:00:00"}`, "date,time", ""},
		{"Y,M,D,H\n2021,6,18,13", "Y,M,D,H", ""},
		{"year,day,hour\n2021,169,13", "year,day,hour", ""},
	} {
		name := c.text[:min(len(c.text), 60)]
		assert.ErrorContains(t, read(t, file(t, c.text), ingest.Options{}).err, "--timestamp "+c.timestamp, name)
		opts := ingest.Options{Timestamp: c.timestamp}
		if c.format != "" {
			opts.TimeFormat = timeFormat(t, c.format)
		}
		assert.True(t, strings.HasPrefix(read(t, file(t, c.text), opts).times(), "2021-06-18T13:00:00"), name)
	}
}

// Each is refused with two flags, of which one joins the last column and the other stores it.
func TestPartOrMeasurement(t *testing.T) {
	for _, c := range []struct{ header, row, joined, alone string }{
		{"date,HR", "2021-06-18,2", "02:00:00", "00:00:00"},
		{"date,hour,mm", "2021-06-18,13,5", "13:05:00", "13:00:00"},
		{"max,date,hour,min", "20,2021-06-18,13,5", "13:05:00", "13:00:00"},
		{"minutes,date,hour", "5,2021-06-18,13", "13:05:00", "13:00:00"},
		{"Date,Time,ms", "2021-06-18,13:05:00,5", "13:05:00.005", "13:05:00"},
		{"time,ms", "2021-06-18T13:05:00Z,5", "13:05:00.005", "13:05:00"},
	} {
		text := c.header + "\n" + c.row
		err := read(t, file(t, text), ingest.Options{}).err
		require.Error(t, err, text)
		flags := regexp.MustCompile(`if so give --timestamp (.*), and if not, --timestamp (.*)`).FindStringSubmatch(err.Error())
		require.Len(t, flags, 3, err)
		assert.Equal(t, "2021-06-18T"+c.joined, read(t, file(t, text), ingest.Options{Timestamp: flags[1]}).times(), text)
		assert.Equal(t, "2021-06-18T"+c.alone, read(t, file(t, text), ingest.Options{Timestamp: flags[2]}).times(), text)
	}
}

func TestDateBesideAFullerTime(t *testing.T) {
	for _, fuller := range []string{"2021-06-18 13:05:00", "1624021500000"} {
		res := read(t, file(t, "date,event_timestamp\n"+strings.Repeat("2021-06-18,"+fuller+"\n", 2)), ingest.Options{})
		assert.ErrorContains(t, res.err, `both "date" and "event_timestamp" could be the timestamp`)
	}
	res := read(t, file(t, "date,updated_at\n"+strings.Repeat("2021-06-18,2021-07-01 13:05:00\n", 2)), ingest.Options{})
	assert.Equal(t, "2021-06-18T00:00:00 2021-06-18T00:00:00", res.times())
}

func TestMeasurementsAfterADateAreNoTimeOfDay(t *testing.T) {
	for _, text := range []string{
		"date,cost_per_hour\n2021-06-18,14\n2021-06-18,15",
		"date,response_time\n2021-06-18,1400\n2021-06-18,175",
	} {
		assert.Equal(t, "2021-06-18T00:00:00 2021-06-18T00:00:00", read(t, file(t, text), ingest.Options{}).times(), text)
	}
}

func TestOtherTimesMayBeFarAhead(t *testing.T) {
	res := read(t, file(t, "ts,expires\n2024-01-01,4102444800"), ingest.Options{Types: map[string]qwp.Type{"expires": qwp.TypeTimestamp}})
	assert.Equal(t, []string{"expires=2100-01-01T00:00:00.000000Z @2024-01-01"}, res.lines())
}

func TestTwoColumnsForOnePart(t *testing.T) {
	for _, text := range []string{
		"year,month,day,dayofmonth\n2021,6,5,18",
		"year,month,tag,day\n2021,6,3,18",
		"year,mm,month,day\n2021,3,6,18",
		"mm,YYYY,MM,DD\n3,2021,6,18",
	} {
		assert.ErrorContains(t, read(t, file(t, text), ingest.Options{}).err, "may be a part of the time", text)
	}
	assert.Equal(t, "2021-06-18T13:05:00", read(t, file(t, "DD,MM,YYYY,hh,mm\n18,6,2021,13,5"), ingest.Options{}).times())
}

func TestWholeCountIsNotReadInAZone(t *testing.T) {
	res := read(t, file(t, "ts,ms\n1624000000,5"), ingest.Options{Timestamp: "ts,ms", Zone: zone(t, "Asia/Tokyo")})
	assert.ErrorContains(t, res.err, "is not a time that can be read")
}
