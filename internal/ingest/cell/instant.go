package cell

import (
	"errors"
	"fmt"
	"time"
)

const secondsPerDay = 86400

// Unix returns the whole seconds since 1970. A time with no offset is read in loc, or in UTC
// if that is nil. The two results differ only for a time that the clocks passed twice. One that
// they skipped is an error.
func (t *Time) Unix(order Order, loc *time.Location) (first, second int64, err error) {
	month, day := t.month, t.day
	switch {
	case t.Order == EitherOrder && order == MonthFirst:
		month, day = day, month
	case t.Order == EitherOrder && order == NoOrder:
		return 0, 0, errors.New("may have the day or the month first: say which with --date-order dmy or mdy")
	case t.Order != NoOrder && t.Order != EitherOrder && order != NoOrder && t.Order != order:
		return 0, 0, errors.New("has day and month in the other order than expected (see --date-order)")
	}
	wall := t.wall(month, day)
	switch {
	case t.Abbr != "" && loc == nil:
		return 0, 0, fmt.Errorf("is in %s, which may mean several zones: name one with --timezone", t.Abbr)
	case t.Zoned || loc == nil:
		utc := wall - int64(t.offset)
		return utc, utc, nil
	}
	return inZone(wall, t.Abbr, loc)
}

// Day returns a number that is the same for times whose dates are written alike.
func (t *Time) Day() int { return t.year*10000 + t.month*100 + t.day }

// MayRepeat reports whether the clocks of loc go back within a day or so of t's date.
func (t *Time) MayRepeat(loc *time.Location) bool {
	goBackNear := func(wall int64) bool {
		_, before := time.Unix(wall-2*secondsPerDay, 0).In(loc).Zone()
		_, after := time.Unix(wall+2*secondsPerDay, 0).In(loc).Zone()
		return after < before
	}
	return goBackNear(t.wall(t.month, t.day)) || t.Order == EitherOrder && goBackNear(t.wall(t.day, t.month))
}

// wall returns the seconds since 1970 that t would stand for in UTC.
func (t *Time) wall(month, day int) int64 {
	return civilDays(t.year, month, day)*secondsPerDay + int64(t.hour*3600+t.minute*60+t.sec)
}

// inZone returns the instants at which the clocks of loc showed wall and, unless it is empty, abbr.
func inZone(wall int64, abbr string, loc *time.Location) (first, second int64, err error) {
	_, before := time.Unix(wall-secondsPerDay, 0).In(loc).Zone()
	_, after := time.Unix(wall+secondsPerDay, 0).In(loc).Zone()
	fits := func(offset int) bool {
		name, actual := time.Unix(wall-int64(offset), 0).In(loc).Zone()
		return actual == offset && (abbr == "" || abbr == name)
	}
	early, late := wall-int64(before), wall-int64(after)
	switch fitsEarly, fitsLate := fits(before), fits(after); {
	case fitsEarly && fitsLate:
		return early, late, nil
	case fitsEarly:
		return early, early, nil
	case fitsLate:
		return late, late, nil
	case abbr != "":
		return 0, 0, fmt.Errorf("is in %s, which %s did not use at that time (see --timezone)", abbr, loc)
	}
	return 0, 0, fmt.Errorf("does not exist in %s, as the clocks go forward", loc)
}

// setUnix makes t the date and time that UTC has so many seconds after 1970.
func (t *Time) setUnix(sec int64, nanos int) {
	at := time.Unix(sec, 0).UTC()
	year, month, day := at.Date()
	*t = Time{year: year, month: int(month), day: day, Nanos: nanos}
	t.hour, t.minute, t.sec = at.Clock()
}

// civilDays counts days from 1970. Its years start in March, which puts the
// leap day last, and 400 years early, which keeps them positive.
func civilDays(year, month, day int) int64 {
	y, m := uint(year+400), uint(month)
	if m < 3 {
		y, m = y-1, m+12
	}
	return int64(y*365+y/4-y/100+y/400+(153*(m-3)+2)/5) + int64(day) - 865566
}
