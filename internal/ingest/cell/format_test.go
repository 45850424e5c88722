package cell_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/ingest/cell"
)

// formatted lists texts by format, with the time that each is, or "" if it is none.
var formatted = []struct{ format, text, want string }{
	{"%d/%m/%Y %H:%M", "3/4/2024  9:05", "2024-04-03T09:05:00Z"},
	{"%F %T.%f%z", "2024-04-03 15:05:09.123456789+02:00", "2024-04-03T13:05:09.123456789Z"},
	{"%a %-d %B %y, %I%p %Z", "Wed 3 april 24, 12AM UTC", "2024-04-03T00:00:00Z"},
	{"%Y%m%d%H%M%S%f", "20240612093000123", "2024-06-12T09:30:00.123Z"},
	{"%Y年%m月%d日 100%%", "2024年4月3日 100%", "2024-04-03T00:00:00Z"},
	{"%Y-%j", "2024-366", "2024-12-31T00:00:00Z"},
	{"%Y", "2014", "2014-01-01T00:00:00Z"},
	{"excel", "45400.5208333333", "2024-04-18T12:30:00Z"},
	{"Excel1904", "43938", "2024-04-18T00:00:00Z"},
	{"filetime", "132100000001234567", "2019-08-11T12:26:40.1234567Z"},
	{"ticks", "621355968000000001", "1970-01-01T00:00:00.0000001Z"},
	{"%Y-%j", "2023-366", ""},
	{"%F", "2024-02-30", ""},
	{"%F", "2024-02-03 x", ""},
	{"%F", "24-02-03", ""},
	{"%Y%m%d", "2024111", ""},
	{"%F %H%M", "2024-02-03 130", ""},
	{"%F %I %p", "2024-02-03 13 PM", ""},
	{"excel", "NaN", ""},
	{"filetime", "1.5", ""},
}

func TestFormats(t *testing.T) {
	for _, c := range formatted {
		format, err := cell.NewFormat(c.format)
		require.NoError(t, err)
		var at cell.Time
		got := ""
		if format(&at, c.text) {
			sec, _, err := at.Unix(cell.NoOrder, nil)
			require.NoError(t, err)
			got = time.Unix(sec, int64(at.Nanos)).UTC().Format(time.RFC3339Nano)
		}
		assert.Equal(t, c.want, got, "%s as %s", c.text, c.format)
	}
}

func TestPatternsThatWouldMislead(t *testing.T) {
	for pattern, want := range map[string]string{
		"%H:%M": "with a year", "yyyy-MM-dd": "with a year", "%Y-%M-%d": "no month", "%F %H:%m": "%m twice",
		"%F %I:%M": "go together", "%F %Q": `"%Q"`, "%F %": `"%"`,
	} {
		_, err := cell.NewFormat(pattern)
		assert.ErrorContains(t, err, want, pattern)
	}
}

func FuzzFormat(f *testing.F) {
	for _, c := range formatted {
		f.Add(c.format, c.text)
	}
	const isoPattern = "%Y-%m-%dT%H:%M:%S"
	f.Add(isoPattern, "2024-02-29T13:05:09")
	iso, err := cell.NewFormat(isoPattern)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, pattern, text string) {
		var at cell.Time
		if format, err := cell.NewFormat(pattern); err == nil && format(&at, text) {
			_, _, _ = at.Unix(cell.NoOrder, time.UTC)
		}
		if at.SetDate(pattern, text, text) {
			at.SetClockDigits(text, 6)
		}
		want, err := time.Parse("2006-01-02T15:04:05", text)
		if err == nil && len(text) == len(time.DateTime) && iso(&at, text) {
			sec, _, _ := at.Unix(cell.NoOrder, nil)
			require.Equal(t, want.Unix(), sec)
		}
	})
}
