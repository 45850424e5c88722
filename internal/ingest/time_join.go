package ingest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

// A joinedTime is a designated timestamp that is spread over columns.
type joinedTime struct {
	columns []*column
	parts   []part // that each holds; nil if only the user's format can say
	// clockWidth is how many digits the time of day has, if it is one column of numbers such as 1305.
	clockWidth int
	// format is the user's, unless that is for the date alone.
	format cell.Format

	texts []string // of the present record
}

// inParts reports whether the date is a year, a month and a day, or fewer.
func (j *joinedTime) inParts() bool { return slices.Contains(j.parts, partYear) }

// hasClock reports whether the time of day is apart from the date.
func (j *joinedTime) hasClock() bool {
	return slices.Contains(j.parts, partClock) || slices.Contains(j.parts, partHour)
}

// hasNumbers reports whether a wrong guess of its form could give times that look right.
func (j *joinedTime) hasNumbers() bool { return j.inParts() || j.clockWidth > 0 || len(j.columns) > 2 }

func (j *joinedTime) String() string {
	var names []string
	for _, c := range j.columns {
		names = append(names, quote(c.source))
	}
	return strings.Join(names, ", ")
}

func (j *joinedTime) explain(bad *misfit) error {
	return fmt.Errorf("%s in columns %v %s", quote(strings.Join(j.texts, " ")), j, bad.describe(j.columns[0]))
}

// join makes the timestamp of the columns.
func (r *rules) join(t *table, columns []*column) error {
	if r.TimeFormat == nil {
		columns = inOrderOfWriting(columns)
	}
	j := &joinedTime{columns: columns, parts: r.partsOf(t, columns), texts: make([]string, len(columns))}
	if j.parts == nil && r.TimeFormat == nil {
		return fmt.Errorf("columns %v are not a date and a time of day: give their form with --time-format, "+
			"with a space between columns", j)
	}
	if !j.formatIsForDate() {
		j.format = r.TimeFormat
	}
	if i := slices.Index(j.parts, partClock); i >= 0 && columns[i].seen().largely(columns[i].seen().numbers(0)) {
		j.clockWidth = [...]int{2, 2, 2, 4, 4, 6, 6, 9}[min(columns[i].seen().usualWhole(), 7)]
		if r.TimeFormat == nil {
			r.note("column %s is read as times of day written as %s (see --time-format)", quote(columns[i].source), "HHMMSSfff"[:j.clockWidth])
		}
	}
	for _, c := range columns {
		c.timePart = true
	}
	t.time, t.joined = columns[0], j
	return nil
}

// formatIsForDate reports whether the user's format reads the first column by itself. It is then kept from
// the others, which %* would drop and a spreadsheet's format would add as days, unless they are fractions of a day.
func (j *joinedTime) formatIsForDate() bool {
	date, last := j.columns[0].seen(), j.columns[len(j.columns)-1].seen()
	isFractionOfDay := len(j.columns) == 2 && last.real && last.whole <= 1
	return j.parts != nil && date.largely(date.formatted) && !isFractionOfDay
}

// startsWithOffset reports whether the user's format finds an offset in the columns' first values.
func (j *joinedTime) startsWithOffset() bool {
	var texts []string
	for _, c := range j.columns {
		if x := c.seen().first; x != nil {
			texts = append(texts, x.text)
		}
	}
	var at cell.Time
	return j.format != nil && j.format(&at, strings.Join(texts, " ")) && at.Zoned
}

// partsOf returns the part that each of the columns holds, which are in the order of writing.
// It returns nil if they do not make a time.
func (r *rules) partsOf(t *table, columns []*column) []part {
	parts := []part{partDate}
	if columns[0].seen().isSmallInteger(4) {
		if r.TimeFormat != nil {
			return nil
		}
		parts[0] = partYear
	}
	// isSuffix is true for what may follow a whole time of day.
	isSuffix := func(c *column) bool { return t.fits(c, partHalf) || c.hintsAt(partMilli) && t.fits(c, partMilli) }
	for i := 1; i < len(columns); i++ {
		c, last := columns[i], parts[i-1]
		isClock := c.seen().clocks > 0
		var p part
		switch afterDay := last == partDate || last == partDay || last == partDayOfYear; {
		case last == partHalf, !afterDay && isClock:
			return nil
		case last == partYear && !c.namedAs(partMonth) && c.hintsAt(partDayOfYear):
			p = partDayOfYear
		case t.fits(c, partHalf):
			p = partHalf
		case afterDay && isSuffix(c):
			p = partMilli
		case afterDay && !isClock && i+1 < len(columns) && !isSuffix(columns[i+1]):
			p = partHour
		default:
			p = followers[last][0]
		}
		parts = append(parts, p)
	}
	return parts
}

// inOrderOfWriting sorts columns from the year to the second if their names say what each is.
// If not, it only puts a date before its time of day.
func inOrderOfWriting(columns []*column) []*column {
	var sorted []*column
	hasDate := slices.ContainsFunc(columns, func(c *column) bool { return c.seen().isDateOnly() })
	for p := partDate; p <= partMilli; p++ {
		if p == partMonth && hasDate { // so that mm is the minute
			continue
		}
		i := slices.IndexFunc(columns, func(c *column) bool { return c.namedAs(p) && !slices.Contains(sorted, c) })
		if i >= 0 {
			sorted = append(sorted, columns[i])
		}
	}
	if len(sorted) == len(columns) {
		return sorted
	}
	if len(columns) == 2 && columns[0].seen().clocks > 0 {
		return []*column{columns[1], columns[0]}
	}
	return columns
}

// joinedTime returns the timestamp of a record whose cells are bound to columns.
func (r *rules) joinedTime(t *table, bound []*column, cells []split.Cell) (qwp.Value, *misfit) {
	j := t.joined
	clear(j.texts)
	for i, c := range bound {
		if c.timePart {
			j.texts[slices.Index(j.columns, c)] = split.Trim(cells[i].Text)
		}
	}
	if slices.ContainsFunc(j.texts, cell.Missing) {
		return qwp.Value{}, &misfit{problem: "lacks a part of the timestamp"}
	}
	var at cell.Time
	if !j.parse(&at) {
		return qwp.Value{}, errUnreadableTime
	}
	v, bad := r.instant(t.time, t.time.typ(), &at)
	if bad != nil {
		return v, bad
	}
	return v, checkDesignated(v)
}

// parse reads the present texts.
func (j *joinedTime) parse(at *cell.Time) bool {
	if j.format != nil && j.format(at, strings.Join(j.texts, " ")) {
		return true
	}
	if j.parts == nil || !j.parseDate(at) || !j.parseClock(at) {
		return false
	}
	milli, half := j.text(partMilli, ""), j.text(partHalf, "")
	return (milli == "" || at.SetMillis(milli)) && (half == "" || at.SetHalfOfDay(half))
}

// text returns the present record's text of a part, or absent if no column has that part.
func (j *joinedTime) text(p part, absent string) string {
	if i := slices.Index(j.parts, p); i >= 0 {
		return j.texts[i]
	}
	return absent
}

func (j *joinedTime) parseDate(at *cell.Time) bool {
	switch {
	case !j.inParts():
		return j.columns[0].parseTime(at, j.texts[0])
	case slices.Contains(j.parts, partDayOfYear):
		return at.SetDateInYear(j.texts[0], j.texts[1])
	}
	return at.SetDate(j.texts[0], j.text(partMonth, "1"), j.text(partDay, "1"))
}

// parseClock gives a date its time of day, if other columns have that.
func (j *joinedTime) parseClock(at *cell.Time) bool {
	text, hour := j.text(partClock, ""), j.text(partHour, "")
	switch {
	case text == "" && hour == "":
		return true
	case !at.Midnight():
		return false
	case hour != "":
		return at.SetClockParts(hour, j.text(partMinute, "0"), j.text(partSecond, "0"))
	case j.clockWidth > 0:
		return at.SetClockDigits(text, j.clockWidth)
	}
	var clock cell.Time
	// Databases and spreadsheets write a time of day on a stand-in day, such as 1899-12-30 or 1970-01-01.
	isClock := clock.ParseClock(text) || clock.Parse(text) && clock.Day() <= 19700101
	if isClock {
		at.SetClock(&clock)
	}
	return isClock
}
