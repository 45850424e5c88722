package ingest

import (
	"strings"

	"github.com/qferry/qferry/internal/ingest/cell"
)

func (e *evidence) observeTime(t *cell.Time, text string, o *observer) {
	e.times++
	e.orders[t.Order]++
	if t.Order == cell.EitherOrder {
		keep(&e.eitherDate, o, text)
	}
	if t.DayFirstByPoints {
		e.byPoints++
	}
	if t.MayBeSpan() {
		e.spans.observe(t.Offset())
	}
	if t.ShortYear {
		e.shortYears.observe(t)
		if new(cell.Time).ParseClock(text) {
			e.datesOrClocks++
		}
	}
	e.observeInstant(t, text, o)
	last := text[len(text)-1]
	iso := text[4] == '-' && (last == 'Z' || !t.Zoned && last-'0' <= 9)
	// Times like lastTime are counted unread, so a stray among dates must not become it.
	typical := t.Midnight() || e.times > 1 && e.midnights*2 < e.times
	if iso && typical && len(text) > len("2006-01-02") && (e.subMicro || t.Digits <= 6) && e.times%16 == 1 { // not each, as days in no order would cost a copy for every cell
		e.lastTime, e.lastIsDate = strings.Clone(text), t.Midnight()
	}
}

// observeInstant notes what any time shows, however it is written.
func (e *evidence) observeInstant(t *cell.Time, text string, o *observer) {
	e.before1970 = e.before1970 || t.Year() < 1970
	if t.Midnight() {
		e.midnights++
	}
	if t.Day() != e.day {
		e.day = t.Day()
		e.days++
	}
	e.timeDigits = max(e.timeDigits, t.Digits)
	e.subMicro = e.subMicro || t.Nanos%1000 != 0
	switch zone := o.options.Zone; {
	case t.Zoned:
	case t.Abbr != "":
		keep(&e.abbreviated, o, text)
	case zone != nil && !e.mayRepeat && t.Day() != e.lastDay:
		e.zoneless, e.lastDay, e.mayRepeat = true, t.Day(), t.MayRepeat(zone)
	default:
		e.zoneless = true
	}
}

// observeFormatted notes whether the user's format reads the text. It reports true if that is all
// there is to see, as it is unless the text is a number too.
func (e *evidence) observeFormatted(text string, o *observer) bool {
	var t cell.Time
	if !o.options.TimeFormat(&t, text) {
		return false
	}
	e.formatted++
	e.observeInstant(&t, text, o)
	if new(cell.Number).Parse(text) {
		return false
	}
	e.varied = true
	return true
}

// isLikeLastTime is given a text as long as lastTime. It reports whether that has the same day and the same kind of end.
func (e *evidence) isLikeLastTime(text string) bool {
	const day = len("2006-01-02")
	last, end := e.lastTime, len(text)-1
	return last != "" && text[:day] == last[:day] && (text[end] == last[end] || text[end]-'0' <= 9 && last[end] != 'Z') &&
		(!e.lastIsDate || text == last)
}

// isDateOnly reports whether the column holds dates with no time of day.
func (e *evidence) isDateOnly() bool {
	if e.times+e.formatted > 0 {
		return e.midnights == e.times+e.formatted
	}
	fit := e.calendar()
	return fit != nil && fit.form.size == len("20060102")
}

// repeatsDays reports whether a column of dates has the same one in successive rows.
func (e *evidence) repeatsDays() bool {
	if fit := e.calendar(); fit != nil {
		return fit.changes+1 < fit.hits
	}
	return e.days < e.times+e.formatted
}

// yearSteps follows dates such as 21/06/18. If it is mostly their last part that changes from row to row,
// that may be the day.
type yearSteps struct {
	last           int // a result of cell.Time.Day
	ofYear, others int64
	yearIsLast     bool // some date, such as 12/31/19 or 01/06/98, cannot start with its year
}

func (s *yearSteps) observe(t *cell.Time) {
	const year = 10000
	day := t.Day()
	s.yearIsLast = s.yearIsLast || t.Order == cell.MonthFirst || t.Year()%100 > 31
	switch {
	case s.last == 0 || day == s.last:
	case day%year == s.last%year:
		s.ofYear++
	default:
		s.others++
	}
	s.last = day
}

// spanCount counts times such as 09:00-10:00. If that is an offset, it is the same in most rows.
type spanCount struct {
	count, changes int64
	lastOffset     int
}

func (s *spanCount) observe(offset int) {
	if s.count > 0 && offset != s.lastOffset {
		s.changes++
	}
	s.count++
	s.lastOffset = offset
}
