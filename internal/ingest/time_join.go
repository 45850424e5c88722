package ingest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

// A joinedTime is a designated timestamp that is spread over columns: first those of the date,
// and then those of the time of day.
type joinedTime struct {
	columns []*column
	dates   int  // how many hold the date
	inParts bool // those are a year, a month and a day, or fewer
	// clockWidth is how many digits the time of day has, if it is one column of numbers such as 1305.
	clockWidth int

	texts []string // of the present record
}

// hasNumbers reports whether a wrong guess of its form could give times that look right.
func (j *joinedTime) hasNumbers() bool {
	return j.inParts || j.clockWidth > 0 || len(j.columns) > j.dates+1
}

func (j *joinedTime) String() string {
	var names []string
	for _, c := range j.columns {
		names = append(names, quote(c.source))
	}
	return strings.Join(names, ", ")
}

func (j *joinedTime) explain(bad *misfit) error {
	return fmt.Errorf("%s in columns %v %s", quote(strings.Join(j.texts, " ")), j, bad.problem)
}

// isClock reports whether a column holds times of day. Those such as 10.11.12 also read as dates,
// and count only under the name of a time, beside a column of dates.
func (t *table) isClock(c *column) bool {
	e := c.seen()
	if e.datesOrClocks == 0 {
		return e.largely(e.clocks)
	}
	isDate := func(other *column) bool { return other != c && other.seen().isDateOnly() }
	return e.largely(e.clocks+e.datesOrClocks) && c.hasWord(partClock) && slices.ContainsFunc(t.columns, isDate)
}

// clockColumns returns the columns of times of day that may go with a date, the likeliest first.
func (t *table) clockColumns(date *column) []*column {
	var clocks []*column
	for _, c := range t.columns {
		if c != date && c.mayBeTime() && t.isClock(c) {
			clocks = append(clocks, c)
		}
	}
	slices.SortStableFunc(clocks, func(a, b *column) int { return cmp.Compare(b.fitAsClock(date), a.fitAsClock(date)) })
	return clocks
}

// fitAsClock says how well a column's name suits the time of day of a date: 0 for not at all.
func (c *column) fitAsClock(date *column) int {
	named := c.namedAs(partClock) || c.namedAs(partHour) || c.rank() >= rankTime
	switch {
	case (named || c.hasWord(partClock)) && c.stem() == date.stem():
		return 3
	case named:
		return 2
	case c.hasWord(partClock) || c.rank() == rankSuffix:
		return 1
	}
	return 0
}

// joinClock adds a time of day to t.time if that has only dates, and another column has one.
func (r *rules) joinClock(t *table) error {
	date := t.time
	if !date.seen().isDateOnly() {
		// A stray with a time of day among the dates must not leave all the others at midnight.
		if clocks := t.clockColumns(date); date.seen().largely(date.seen().midnights) && len(clocks) > 0 && clocks[0].fitAsClock(date) > 1 {
			return unsureOfClock(date, clocks[0])
		}
		return nil
	}
	clocks, err := r.findClock(t, date, nil)
	if err != nil || clocks == nil {
		return err
	}
	if parts := t.partsFrom(partYear, partDay, nil); len(parts) == 3 && date.rank() < rankDate {
		return fmt.Errorf("the date may be in column %s or in parts: say which with --timestamp %s, or --timestamp %s",
			quote(date.source), listFlag(append(parts, clocks...)...), listFlag(append([]*column{date}, clocks...)...))
	}
	return r.joinAndTell(t, append([]*column{date}, clocks...))
}

func (r *rules) joinAndTell(t *table, columns []*column) error {
	for _, c := range t.columns {
		if x := c.seen().first; x != nil && c.mayBeTime() && (strings.EqualFold(x.text, "AM") || strings.EqualFold(x.text, "PM")) && lacksHalfOfDay(columns) {
			return fmt.Errorf("column %s may say which half of the day is meant: if so give --timestamp %s with a --time-format such as '%%F %%I:%%M %%p', "+
				"and if not, --timestamp %s", quote(c.source), listFlag(append(slices.Clone(columns), c)...), listFlag(columns...))
		}
	}
	r.note("columns %s are joined into the timestamp (see --timestamp)", listFlag(columns...))
	return r.join(t, columns)
}

// lacksHalfOfDay reports whether the columns of a joined time end in a time of day that has no AM or PM of its own.
func lacksHalfOfDay(columns []*column) bool {
	last := columns[len(columns)-1]
	return !last.namedAs(partDay) && !strings.ContainsAny(last.seen().first.text, "Mm")
}

// refuseClockAsTime refuses a t.time that lies in the last century and years before the dates of another
// column. It may be their time of day: 130509123 for 13:05:09.123, or 13:05 on a stand-in day such as 1970-01-01.
func (t *table) refuseClockAsTime() error {
	clock := t.time
	year := clock.seen().firstYear()
	if year == 0 || year > 2000 || clock.seen().isDateOnly() || clock.seen().times > 0 && year > 1970 {
		return nil
	}
	for _, date := range t.columns {
		if date.hasWord(partDate) && date.seen().isDateOnly() && date.seen().firstYear() > year+1 {
			return unsureOfClock(date, clock)
		}
	}
	return nil
}

func unsureOfClock(date, clock *column) error {
	return fmt.Errorf("column %s may be the time of day of the dates in %s: join them with --timestamp %s, or name one alone",
		quote(clock.source), quote(date.source), listFlag(date, clock))
}

// findClock returns the columns that hold the time of day of a date, or nil.
func (r *rules) findClock(t *table, date *column, taken []*column) ([]*column, error) {
	if clocks := t.clockColumns(date); len(clocks) > 0 {
		fit := clocks[0].fitAsClock(date)
		switch {
		case fit == 1, fit > 1 && len(clocks) > 1 && clocks[1].fitAsClock(date) == fit:
			return nil, unsureOfClock(date, clocks[0])
		case fit > 1:
			return clocks[:1], nil
		}
		r.note("column %s has only dates; --timestamp %s would add a time of day", quote(date.source), listFlag(date, clocks[0]))
	}
	if parts := t.partsFrom(partHour, partMilli, taken); parts != nil {
		return parts, nil
	}
	for _, c := range t.columns {
		e := c.seen()
		if c == date || !c.mayBeTime() || c.fitAsClock(date) < 2 || e.cells == e.missing || c.isHeartRate() {
			continue
		}
		// Digits are a time of day if they have its full width. Others may be a duration.
		width := e.usualWhole()
		fullWidth := e.largely(e.numbers(0)) && len(e.first.text) == width && (width == 4 || width == 6)
		if fullWidth || r.TimeFormat != nil {
			return []*column{c}, nil
		}
		if !e.real || e.whole == 6 || date.seen().repeatsDays() {
			return nil, unsureOfClock(date, c)
		}
		r.note("column %s is not read as a time of day, so rows get the midnight of %s (see --timestamp)", quote(c.source), quote(date.source))
	}
	return nil, t.refuseClockAfter(date)
}

// refuseClockAfter refuses to put several rows on one midnight if the column after the date, whose name
// is not a usual one, could tell them apart as a time of day.
func (t *table) refuseClockAfter(date *column) error {
	i := slices.Index(t.columns, date) + 1
	if i == len(t.columns) || !t.columns[i].mayBeTime() || !date.seen().repeatsDays() {
		return nil
	}
	next := t.columns[i]
	e := next.seen()
	// The name must start with the word, as hour_ending does and cost_per_hour does not.
	isHour := next.hasWord(partHour) && slices.Contains(partNames[partHour], words(next.source)[0]) && e.fitsPart(partHour) && !next.isHeartRate()
	// Durations differ in width.
	isDigits := next.hasWord(partClock) && e.isSmallInteger(6) && (e.mostly(e.wholeCounts[4]) || e.mostly(e.wholeCounts[6]))
	if t.isClock(next) || isHour || isDigits {
		return unsureOfClock(date, next)
	}
	return nil
}

// isHeartRate reports whether the column is called hr, and starts with a number that is neither an hour nor one such as 1300.
func (c *column) isHeartRate() bool {
	if plainName(c.source) != "hr" || c.seen().first == nil {
		return false
	}
	first, err := strconv.ParseFloat(c.seen().first.text, 64)
	return err == nil && first > 24 && c.seen().whole <= 3
}

// refuseLikelyParts is for a table with no timestamp. It refuses a year that is followed by a day of
// the year, or by a month and a day, under names that are too unusual to be joined unasked.
func (t *table) refuseLikelyParts() error {
	is := func(i int, p part, initial string) bool {
		if i >= len(t.columns) {
			return false
		}
		c := t.columns[i]
		return c.mayBeTime() && (c.hasWord(p) || plainName(c.source) == initial) && c.seen().fitsPart(p)
	}
	for year := range t.columns {
		if !is(year, partYear, "y") || year+1 == len(t.columns) {
			continue
		}
		end, advice := year+3, ""
		switch next := t.columns[year+1]; {
		case is(year+1, partMonth, "m") && is(year+2, partDay, "d"):
		case next.isDayOfYear() && next.seen().isSmallInteger(3):
			end, advice = year+2, " with a --time-format such as '%Y %j'"
		default:
			continue
		}
		for p := partHour; p <= partSecond && is(end, p, string("hms"[p-partHour])); p++ {
			end++
		}
		return fmt.Errorf("column %s and those after it may be the time: confirm it with --timestamp %s%s, or use --timestamp %s",
			quote(t.columns[year].source), listFlag(t.columns[year:end]...), advice, NoTimestamp)
	}
	return nil
}

// isDayOfYear reports whether the name suits a day, for a column that directly follows a year.
func (c *column) isDayOfYear() bool {
	return !c.namedAs(partMonth) && (c.hasWord(partDay) || plainName(c.source) == "doy")
}

// joinParts makes the timestamp of a year, a month, a day and whatever follows them, if the table has those.
func (r *rules) joinParts(t *table) (found bool, err error) {
	parts := t.partsFrom(partYear, partDay, nil)
	if len(parts) < 2 {
		return false, nil
	}
	if len(parts) == 2 {
		return false, fmt.Errorf("columns %s and %s may be the time, and no day is found: name all its columns, as in --timestamp %s, or use --timestamp %s",
			quote(parts[0].source), quote(parts[1].source), listFlag(parts...), NoTimestamp)
	}
	clocks, err := r.findClock(t, parts[2], parts)
	if err != nil {
		return false, err
	}
	return true, r.joinAndTell(t, append(parts, clocks...))
}

// partsFrom returns a column for each part from first to last, for as long as there is one that is not taken.
func (t *table) partsFrom(first, last part, taken []*column) []*column {
	// Beside a max, a min is no minute.
	hasMax := t.columnNamed("max") != nil
	var parts []*column
	for p := first; p <= last; p++ {
		i := slices.IndexFunc(t.columns, func(c *column) bool {
			isMinimum := hasMax && plainName(c.source) == "min"
			// Under its full name a minute counts whatever it holds, as an error is better than whole hours.
			fits := c.seen().fitsPart(p) || p == partMinute && plainName(c.source) == "minute" && c.seen().numbers(0) > 0
			return c.given == 0 && c.namedAs(p) && fits && !isMinimum && !c.isHeartRate() && !slices.Contains(taken, c) && !slices.Contains(parts, c)
		})
		if i < 0 {
			break
		}
		parts = append(parts, t.columns[i])
	}
	return parts
}

// fitsPart reports whether the values have the size of a part of a time.
func (e *evidence) fitsPart(p part) bool {
	switch p {
	case partYear:
		return e.isSmallInteger(4) && e.usualWhole()%2 == 0
	case partMonth:
		return e.isSmallInteger(2) || e.word != nil && new(cell.Time).SetDate("2000", e.word.text, "1")
	case partSecond:
		return e.largely(e.numbers(0)) && e.usualWhole() <= 2
	case partMilli:
		return e.isSmallInteger(3)
	}
	return e.isSmallInteger(2)
}

// join makes the timestamp of the columns.
func (r *rules) join(t *table, columns []*column) error {
	if r.TimeFormat == nil {
		columns = inOrderOfWriting(columns)
	}
	j := &joinedTime{columns: columns, dates: 1, texts: make([]string, len(columns))}
	j.inParts = r.TimeFormat == nil && columns[0].seen().isSmallInteger(4)
	if j.inParts {
		for j.dates < min(len(columns), 3) && columns[j.dates].seen().clocks == 0 {
			j.dates++
		}
	}
	clocks := columns[j.dates:]
	if len(clocks) == 1 && clocks[0].seen().largely(clocks[0].seen().numbers(0)) {
		j.clockWidth = [...]int{2, 2, 2, 4, 4, 6, 6, 9}[min(clocks[0].seen().usualWhole(), 7)]
		if r.TimeFormat == nil {
			r.note("column %s is read as times of day written as %s (see --time-format)", quote(clocks[0].source), "HHMMSSfff"[:j.clockWidth])
		}
	}
	skipsMonth := j.inParts && j.dates > 1 && columns[1].isDayOfYear()
	if r.TimeFormat == nil && (len(clocks) > 4 || j.inParts && j.dates < 3 && len(clocks) > 0 || skipsMonth) {
		return fmt.Errorf("columns %v are not a date and a time of day: give their form with --time-format, "+
			"with a space between columns, such as '%%Y %%j' for a year and a day of it", j)
	}
	for _, c := range columns {
		c.timePart = true
	}
	t.time, t.joined = columns[0], j
	return nil
}

// inOrderOfWriting sorts columns from the year to the second if their names say what each is.
// If not, it only puts a time of day last.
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
	sorted = slices.Clone(columns)
	slices.SortStableFunc(sorted, func(a, b *column) int { return cmp.Compare(min(a.seen().clocks, 1), min(b.seen().clocks, 1)) })
	return sorted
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
	if !j.parse(&at, t.time, r.TimeFormat) {
		return qwp.Value{}, errUnreadableTime
	}
	v, bad := r.instant(t.time, t.time.typ(), &at)
	if bad != nil {
		return v, bad
	}
	return v, checkDesignated(v)
}

// parse reads the present texts. The user's format may cover them all, or only the date.
func (j *joinedTime) parse(at *cell.Time, date *column, format cell.Format) bool {
	if format != nil && format(at, strings.Join(j.texts, " ")) {
		return true
	}
	text := func(i, end int, absent string) string {
		if i < end {
			return j.texts[i]
		}
		return absent
	}
	if j.inParts && !at.SetDate(j.texts[0], text(1, j.dates, "1"), text(2, j.dates, "1")) ||
		!j.inParts && !date.parseTime(at, j.texts[0]) || !at.Midnight() {
		return false
	}
	first, end := j.dates, len(j.texts)
	switch {
	case first == end:
		return true
	case j.clockWidth > 0:
		return at.SetClockDigits(j.texts[first], j.clockWidth)
	case end-first > 1:
		return end-first <= 4 && at.SetClockParts(j.texts[first], j.texts[first+1], text(first+2, end, "0"), text(first+3, end, "0"))
	}
	var clock cell.Time
	// Databases and spreadsheets write a time of day on a stand-in day, such as 1899-12-30 or 1970-01-01.
	isClock := clock.ParseClock(j.texts[first]) || clock.Parse(j.texts[first]) && clock.Day() <= 19700101
	if !isClock {
		return false
	}
	at.SetClock(&clock)
	return true
}
