package cell_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/qwp"
)

var spellings = map[string]string{
	"2024-04-25T13:05:09.123456789Z":          "2024-04-25T13:05:09.123456789Z",
	"2024-04-25 18:35:09,5+05:30":             "2024-04-25T13:05:09.5Z",
	"2024-04-25 09:05:09-04":                  "2024-04-25T13:05:09Z",
	"2024-04-25 15:05:09 +0200 CEST":          "2024-04-25T13:05:09Z",
	"2024-04-25T15:05:09+02:00[Europe/Paris]": "2024-04-25T13:05:09Z",
	"2024/4/25 13:05":                         "2024-04-25T13:05:00Z",
	"20240425T150509+0200":                    "2024-04-25T13:05:09Z",
	"03.04.2024 13:05:09":                     "2024-04-03T13:05:09Z",
	"4/25/24 12:05 am":                        "2024-04-25T00:05:00Z",
	"2024-04-25 - 13:05:09":                   "2024-04-25T13:05:09Z",
	"2024-04-25 13 05 09":                     "2024-04-25T13:05:09Z",
	"2024-04-25_13-05-09":                     "2024-04-25T13:05:09Z",
	"25.04.2024 13.05.09,5":                   "2024-04-25T13:05:09.5Z",
	"25-Apr-24":                               "2024-04-25T00:00:00Z",
	"April 25th, 2024 at 1:05 PM":             "2024-04-25T13:05:00Z",
	"Thu, 25 Apr 2024 13:05:09 GMT":           "2024-04-25T13:05:09Z",
	"25/Apr/2024:13:05:09 +0000":              "2024-04-25T13:05:09Z",
	"Thu Apr  4 13:05:09 2024":                "2024-04-04T13:05:09Z",
	"Thu Apr 25 13:05:09 UTC 2024":            "2024-04-25T13:05:09Z",
}

func TestTimeSpellings(t *testing.T) {
	for text, want := range spellings {
		var c cell.Time
		require.True(t, c.Parse(text), text)
		sec, _, err := c.Unix(cell.NoOrder, nil)
		require.NoError(t, err, text)
		assert.Equal(t, want, time.Unix(sec, int64(c.Nanos)).UTC().Format(time.RFC3339Nano), text)
	}
	for _, text := range []string{"2023-02-29", "2024-04-25 24:00:00", "2024-04-25 13-05", "1.2.24", "10.11.12.13", "13/13/2024", "May 2024"} {
		assert.False(t, new(cell.Time).Parse(text), text)
	}
}

func TestAgreesWithStandardLibrary(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		at := time.Unix(rng.Int64N(315569520000)-62167219200, 0).UTC()
		var c cell.Time
		require.True(t, c.Parse(at.Format(time.RFC3339)), at)
		sec, _, err := c.Unix(cell.NoOrder, nil)
		require.NoError(t, err)
		require.Equal(t, at.Unix(), sec)

		text := strconv.FormatFloat(rng.NormFloat64()*math.Pow10(rng.IntN(30)-15), "fe"[rng.IntN(2)], rng.IntN(20)-1, 64)
		want, _ := strconv.ParseFloat(text, 64)
		var n cell.Number
		require.True(t, n.Parse(text), text)
		got, ok := n.Float(64)
		require.True(t, ok && n.FitsDouble() || len(n.Int) > 15, text)
		require.Equal(t, want, got, text)
	}
}

func FuzzCell(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	for _, text := range []string{"-1.5e-3", "-12.25", "-0.0", "0.125", "1.", "1..2", "(1 234,5)", "12,34,567", "9223372036854775807", "[[1],[2]]", "[](2x0)", "0xff", "u33d"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var c cell.Time
		if c.Parse(text) || c.ParseClock(text) {
			_, _, _ = c.Unix(cell.MonthFirst, time.UTC)
		}
		var n cell.Number
		if v, whole, scale := cell.Simple(text, false); whole > 0 {
			require.True(t, n.Parse(text) && !n.Code && n.Form <= cell.Point)
			want, _ := strconv.ParseFloat(text, 64)
			require.Equal(t, math.Float64bits(want), math.Float64bits(cell.SimpleFloat(v, scale)))
		}
		if n.Parse(text) && n.Settle('.') {
			n.FitsDouble()
			if want, err := strconv.ParseInt(text, 10, 64); err == nil {
				got, ok := n.Int64(0)
				require.True(t, ok)
				require.Equal(t, want, got)
			}
		}
		for typ := range qwp.TypeIPv4 + 1 {
			if v, ok := cell.Literal(typ, text); ok && !strings.Contains(v.String(), "NaN") {
				again, ok := cell.Literal(typ, v.String())
				require.True(t, ok && v.Equal(again), "%v %v", typ, v)
			}
		}
	})
}
