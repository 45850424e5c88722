package cell

import (
	"maps"
	"math"
	"slices"
	"strings"
)

// A Format reads times that are written in one given way. It reports false for any other text.
type Format func(t *Time, s string) bool

// Days and seconds from the start of other counts of time to 1970.
const (
	excelDays       = 25569 // from 30 December 1899
	excel1904Days   = 24107
	filetimeSeconds = 11644473600 // from 1601
	ticksSeconds    = 62135596800 // from the year 1
)

var namedFormats = map[string]Format{
	"excel":     serialDays(excelDays),
	"excel1904": serialDays(excel1904Days),
	"filetime":  ticks(filetimeSeconds, true),
	"ticks":     ticks(ticksSeconds, false),
}

// FormatNames returns the names that NewFormat takes in place of a pattern.
func FormatNames() []string { return slices.Sorted(maps.Keys(namedFormats)) }

// NewFormat returns the Format for a strftime pattern, or for one of FormatNames.
func NewFormat(text string) (Format, error) {
	if format := namedFormats[strings.ToLower(text)]; format != nil {
		return format, nil
	}
	p, err := compilePattern(text)
	if err != nil {
		return nil, err
	}
	return p.parse, nil
}

// serialDays reads a spreadsheet's count of days, which has no zone. A fraction of a day, from a
// second column, is added. The result is rounded to a millisecond, which is all that
// a spreadsheet keeps.
func serialDays(daysTo1970 float64) Format {
	const lastSerial = 2958465 // 31 December 9999
	return func(t *Time, s string) bool {
		var days float64
		for part := range strings.SplitSeq(s, " ") {
			var n Number
			if !n.Parse(part) || n.Neg {
				return false
			}
			value, _ := n.Float(64)
			if days > 0 && value > 1 {
				return false
			}
			days += value
		}
		if !(days >= 1 && days <= lastSerial) { // NaN fails both
			return false
		}
		millis := math.Round((days - daysTo1970) * secondsPerDay * 1000)
		sec := math.Floor(millis / 1000)
		t.setUnix(int64(sec), int(millis-sec*1000)*1e6)
		t.Digits = 3
		return true
	}
}

// ticks reads a count of 100 nanoseconds, as Windows and .NET keep them.
func ticks(secondsTo1970 int64, utc bool) Format {
	return func(t *Time, s string) bool {
		var n Number
		if !n.Parse(s) {
			return false
		}
		count, ok := n.Int64(0)
		if !ok || count <= 0 {
			return false
		}
		t.setUnix(count/1e7-secondsTo1970, int(count%1e7)*100)
		t.Digits, t.Zoned = 7, utc
		return t.year <= 9999
	}
}

// CountFormat reads whole seconds since 1970, in a unit that has so many decimals of a second. The result has no zone.
func CountFormat(decimals int) Format {
	return func(t *Time, s string) bool {
		var n Number
		if !n.Parse(s) {
			return false
		}
		sec, ok := n.Int64(-decimals)
		t.setUnix(sec, 0)
		return ok && sec > 0 && t.year <= 9999
	}
}
