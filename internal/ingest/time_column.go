package ingest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/export"
)

// timeLike matches text that is shaped like a time, whether or not it can be read: a date with a time
// of day, one with no colon such as 2024-04-25T13 or 20240425_1305, or a month such as 2024-04.
var timeLike = regexp.MustCompile(`^[^\d{]{0,12}\d{1,4}[^\d:]{1,12}\d{1,4}[^\d:]{0,12}\d{0,4}\D{1,5}\d\d?:\d\d\b.{0,32}$` +
	`|^(19|20)\d\d-?[01]\d-?[0-3]\d[T _-][0-2]\d(\d\d){0,2}Z?$|^(19|20)\d\d-(0[1-9]|1[0-2])$`)

// nestedTime matches an object, or an array of them, with a member that starts as a date or a list of them
// does, or that is named as a time and has the digits of a count from 1970.
var nestedTime = regexp.MustCompile(`^\[?\s*\{.*(":[\s\[]*"\d{4}-\d\d-\d\d|"(?i:ts|time|timestamp)":[\s\[]*\d{10})`)

// findTime chooses the designated timestamp: t.time, and t.joined if it has several columns.
// Without one, both stay nil.
func (r *rules) findTime(t *table) (err error) {
	if named := t.columnsNamed(r.Timestamp); named != nil {
		return r.useNamed(t, named)
	}
	switch {
	case r.Timestamp == NoTimestamp:
		return nil
	case t.exported || t.ownTime:
		t.time, err = t.forKey(export.TimestampKey, nil)
		return err
	}
	t.time, err = r.likeliestTime(t)
	if err == nil && t.time != nil {
		err = t.refuseClockAsTime()
	}
	switch {
	case err != nil:
		return err
	case t.time != nil && r.mayBeDuration(t.time):
		return fmt.Errorf("column %s may be a duration, as it would be a time before 2001: confirm it with --timestamp %s, or use --timestamp %s",
			quote(t.time.source), listFlag(t.time), NoTimestamp)
	case t.time != nil:
		return r.joinAfterTime(t)
	}
	if ch := r.chainFromYear(t); ch != nil {
		return r.joinChain(t, ch)
	}
	return r.refuseUnreadable(t)
}

// columnsNamed returns the column that the user calls name, or those of a list with commas
// between. If any is missing, it returns nil.
func (t *table) columnsNamed(name string) []*column {
	if c := t.columnNamed(name); c != nil && name != "" {
		return []*column{c}
	}
	var columns []*column
	for one := range strings.SplitSeq(name, ",") {
		c := t.columnNamed(one)
		if c == nil || one == "" {
			return nil
		}
		columns = append(columns, c)
	}
	return columns
}

func (t *table) columnNamed(name string) *column {
	// Names that differ only in case, such as MM and mm, are told apart by the exact one.
	i := slices.IndexFunc(t.columns, func(c *column) bool { return !c.meta && c.source == strings.TrimSpace(name) })
	if i < 0 {
		i = slices.IndexFunc(t.columns, func(c *column) bool { return c.matches(name) })
	}
	if i < 0 {
		return nil
	}
	return t.columns[i]
}

func (r *rules) useNamed(t *table, named []*column) error {
	first := named[0]
	isYear := first.namedAs(partYear) && first.seen().isSmallInteger(4) && r.TimeFormat == nil && r.EpochUnit == 0
	if len(named) > 1 || isYear {
		return r.join(t, named)
	}
	t.time = first
	r.noteClockLeftOut(t)
	return nil
}

// mayBeTime is false for a column that the user has said is something else.
func (c *column) mayBeTime() bool { return !c.meta && (c.given == 0 || isTime(c.given)) }

// likeliestTime returns the column that the names and the values suggest, or nil.
func (r *rules) likeliestTime(t *table) (*column, error) {
	var best []*column
	var bestRank rank
	for _, c := range t.columns {
		rank := r.timeRank(t, c)
		if rank > bestRank {
			best, bestRank = nil, rank
		}
		if rank > 0 && rank == bestRank {
			best = append(best, c)
		}
	}
	switch len(best) {
	case 0:
		return nil, nil
	case 1:
		return best[0], nil
	}
	return nil, eitherColumn(best[0], best[1])
}

func eitherColumn(a, b *column) error {
	return fmt.Errorf("both %s and %s could be the timestamp: say which with --timestamp", quote(a.source), quote(b.source))
}

// refuseFullerTime refuses to put several rows on the midnight of t.time, if another column has that day with a time.
func (r *rules) refuseFullerTime(t *table) error {
	date := t.time.seen()
	if !date.isDateOnly() || !date.repeatsDays() {
		return nil
	}
	for _, c := range t.columns {
		if e := c.seen(); !e.isDateOnly() && e.firstDay() == date.firstDay() && r.timeRank(t, c) > 0 {
			return eitherColumn(t.time, c)
		}
	}
	return nil
}

// timeRank returns the rank of a column as the timestamp, or 0 if it is no candidate. Under a
// strong name, values that cannot be read count too: an error that names a flag is better than
// rows with the wrong time.
func (r *rules) timeRank(t *table, c *column) rank {
	e := c.seen()
	if !c.mayBeTime() || t.isClock(c) {
		return 0
	}
	rank := c.rank()
	if c.given != 0 || rank == rankTimestamp {
		return max(rank, rankAny)
	}
	isNumeric := e.epochUnit() != 0 || e.isCalendar()
	if rank >= rankDate {
		if e.times > 0 || e.formatted > 0 && plainName(c.source) != "t" || isNumeric || e.looksLikeTime() ||
			rank == rankTime && e.whole >= 9 || r.EpochUnit != 0 && e.numbers(0) > 0 {
			return rank
		}
		return 0
	}
	switch {
	case e.reachesBefore1970() || (e.cells-e.missing)*10 < t.records*9:
	case e.largely(e.times), e.largely(e.formatted) && (e.numbers(0) == 0 || rank != rankAny):
		return max(rank, rankAny)
	case rank == rankSuffix && e.epochUnit() != 0:
		return rank
	case isNumeric && (rank != rankAny || c.namedAs(partDate) || c.namedAs(partDay)):
		return rankHint
	}
	return 0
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
			return unsureOfPart(clock, listFlag(date, clock), listFlag(date)+" or "+listFlag(clock))
		}
	}
	return nil
}

// mayBeDuration reports whether a column has a name such as uptime, and numbers that are too small for a recent time.
func (r *rules) mayBeDuration(c *column) bool {
	e := c.seen()
	asked := c.given != 0 || r.EpochUnit != 0 || r.TimeFormat != nil
	return !asked && c.rank() < rankDate && e.times == 0 && e.whole%3 == 0 && !e.isCalendar()
}

// hasNestedTime reports whether the column is JSON that has a date in it.
func (e *evidence) hasNestedTime() bool { return e.word != nil && nestedTime.MatchString(e.word.text) }

// looksLikeTime reports whether the column is text that starts with something like a date and a time.
func (e *evidence) looksLikeTime() bool {
	return e.times == 0 && e.word != nil && e.numbers(0) == 0 && timeLike.MatchString(e.word.text)
}

// refuseUnreadable is for a table with no timestamp. It keeps the rows from getting the time of
// the import if some column seems to have their own.
func (r *rules) refuseUnreadable(t *table) error {
	for _, c := range t.columns {
		e, rank := c.seen(), c.rank()
		if !c.mayBeTime() || e.first == nil || e.cells == e.missing || e.largely(e.times) || e.reachesBefore1970() {
			continue
		}
		if e.hasNestedTime() {
			return fmt.Errorf("the only times are nested in column %s: name one by its path, as in --timestamp %s.NAME, or use --flatten, or --timestamp %s; "+
				"an array of rows must first be taken out, as with jq", quote(c.source), c.source, NoTimestamp)
		}
		digits := len(e.first.text) - len(strings.Map(dropDigit, e.first.text))
		named := rank >= rankDate && digits > 0 && plainName(c.source) != "t" || rank == rankTime
		hinted := rank != rankAny && (e.whole >= 12 || e.word != nil && e.numbers(0) == 0 && digits >= 6)
		if named || hinted || e.looksLikeTime() {
			return unreadable(c)
		}
	}
	return nil
}

func dropDigit(r rune) rune {
	if r >= '0' && r <= '9' {
		return -1
	}
	return r
}

// unreadable is the refusal of a column that should hold the time and does not, with the flags that may help.
func unreadable(c *column) error {
	e := c.seen()
	advice := "give their form with --time-format, such as '%d.%m.%Y %H:%M:%S'"
	switch {
	case e.largely(e.clocks):
		advice = "it has times of day, which need a date: name both columns, as in --timestamp DATE," + c.source
	case !e.largely(e.numbers(0)):
	case e.whole == 5 && e.first.text >= "25569": // 1970 in a spreadsheet
		advice = "use --time-format excel if they count days as a spreadsheet does"
	case e.isSmallInteger(4) && e.whole == 4 && (strings.HasPrefix(e.first.text, "19") || strings.HasPrefix(e.first.text, "20")):
		advice = "use --time-format %Y if they are years"
	default:
		advice = "give their form with --time-format, such as %y%m%d, or use --epoch-unit s, ms, us or ns if they count from 1970"
	}
	such := e.first
	if such == nil {
		return fmt.Errorf("column %s holds no times: name another with --timestamp, or use --timestamp %s", quote(c.source), NoTimestamp)
	}
	if e.word != nil && !e.largely(e.numbers(0)) {
		such = e.word
	}
	return fmt.Errorf("column %s holds no times that can be read (%v has %v): %s; or name another column with --timestamp, or use --timestamp %s",
		quote(c.source), such.at, such, advice, NoTimestamp)
}

// listFlag returns the argument of --timestamp that names the columns.
func listFlag(columns ...*column) string {
	var names []string
	for _, c := range columns {
		names = append(names, c.source)
	}
	list := strings.Join(names, ",")
	if strings.ContainsFunc(list, func(r rune) bool { return r < ',' || strings.ContainsRune(";<>?|`[]{}\\", r) }) {
		return "'" + strings.ReplaceAll(list, "'", `'\''`) + "'"
	}
	return list
}
