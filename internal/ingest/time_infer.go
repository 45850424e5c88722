package ingest

import (
	"fmt"
	"slices"

	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/qwp"
)

// inferTime decides how a column of times is read, and its type.
func (r *rules) inferTime(t *table, c *column) error {
	e, designated := c.seen(), c == t.time
	numbers := e.numbers(0)
	c.epoch = r.EpochUnit
	switch {
	case r.TimeFormat != nil && (e.largely(e.formatted) || designated && !t.formatIsForOthers()):
		if values := e.cells - e.missing; e.formatted*2 < values {
			return fmt.Errorf("--time-format fits %d of the %d values in column %s (%v has %v)", e.formatted, values, quote(c.source), e.first.at, e.first)
		}
		c.format, c.strict, c.epoch = r.TimeFormat, true, 0
	case e.times+numbers == 0, designated && (e.times+numbers)*2 < e.cells-e.missing:
		return unreadable(c)
	case c.epoch != 0, e.times > numbers:
	default:
		if err := r.readNumbers(c, designated); err != nil {
			return err
		}
	}
	if err := r.checkSpelling(c, designated); err != nil {
		return err
	}
	if err := r.checkAbbreviation(c); err != nil {
		return err
	}
	nanos := e.subMicro || !r.complete && e.timeDigits > 6
	if c.epoch != 0 && numbers > 0 {
		c.reason = c.epoch.String()
		nanos = nanos || c.epoch == Nanos || c.epoch.digits()+e.scale > 6 && c.epoch == Seconds
	}
	isDigits := c.format != nil && !c.strict
	if e.zoneless || isDigits {
		r.readInZone(c, e.mayRepeat || isDigits)
	}
	c.inferred = timestampType(nanos)
	return nil
}

// checkSpelling refuses a column whose values each read as a time, and as a whole may mean other times.
func (r *rules) checkSpelling(c *column, designated bool) error {
	e := c.seen()
	refuse := func(x *example, doubt string) error {
		return fmt.Errorf("%v: %v in column %s %s", x.at, x, quote(c.source), doubt)
	}
	monthFirst := e.orders[cell.MonthFirst]*100 > e.times || designated && r.orderGiven && r.DateOrder == cell.MonthFirst
	yearMayBeFirst := designated && !r.orderGiven && !e.shortYears.yearIsLast
	switch {
	case c.strict:
	case e.eitherDate != nil && r.DateOrder == cell.NoOrder:
		return refuse(e.eitherDate, "may have the day or the month first: say which with --date-order dmy or mdy")
	case e.byPoints*100 > e.times && monthFirst:
		return refuse(e.first, "may have the month first, which is unusual with points: give the form with --time-format, such as '%m.%d.%Y %H:%M'")
	case yearMayBeFirst && e.shortYears.ofYear > e.shortYears.others:
		return refuse(e.first, "may start with its year: if so give --time-format, such as '%y/%m/%d %H:%M', and if not, --date-order dmy or mdy")
	case e.spans.changes > 0 && e.spans.count*10 >= e.times*9:
		return refuse(e.first, "seems to be a span of time, not a time with an offset: "+
			"take its start with a --time-format such as '%F %R%*', or confirm the offset with one such as '%F %R%z'")
	case yearMayBeFirst && e.shortYears.last != 0 && e.shortYears.others == 0:
		r.note("%v in column %s is read as a time in %d; if it starts with its year, give --time-format", e.first, quote(c.source), e.firstYear())
	}
	return nil
}

// formatIsForOthers reports whether the user's format fits none of the timestamps, and does fit another column.
func (t *table) formatIsForOthers() bool {
	return t.time.seen().formatted == 0 && slices.ContainsFunc(t.columns, func(c *column) bool {
		return c.seen().largely(c.seen().formatted) && (isTime(c.given) || c.seen().numbers(0) == 0)
	})
}

// inferJoinedTime is inferTime for the first column of a joined timestamp, which stands for them all.
func (r *rules) inferJoinedTime(t *table) error {
	j := t.joined
	first := j.columns[0]
	if j.inParts() || r.TimeFormat != nil {
		first.format, first.strict = r.TimeFormat, r.TimeFormat != nil
		if !j.startsWithOffset() {
			r.readInZone(first, true)
		}
	} else if err := r.inferTime(t, first); err != nil {
		return err
	}
	if first.epoch != 0 && first.seen().times == 0 && j.hasClock() {
		first.format = cell.CountFormat(first.epoch.digits())
		r.readInZone(first, true)
	}
	nanos := false
	for _, c := range j.columns {
		if x := c.seen().abbreviated; x != nil && r.Zone == nil {
			return fmt.Errorf("%v: %v in column %s has an abbreviation that may mean several zones: name one with --timezone", x.at, x, quote(c.source))
		}
		nanos = nanos || c.seen().subMicro
	}
	first.inferred = timestampType(nanos)
	return nil
}

func timestampType(nanos bool) qwp.Type {
	if nanos {
		return qwp.TypeTimestampNanos
	}
	return qwp.TypeTimestamp
}

// readInZone prepares a column whose times have no offset.
func (r *rules) readInZone(c *column, mayRepeat bool) {
	c.zoneless = true
	if c.reason != "" {
		c.reason += "; "
	}
	c.reason += "no offset is given, so read in " + r.Zone.String()
	switch {
	case r.Zone == nil:
		r.note("times in column %s have no offset and are read as UTC (see --timezone)", quote(c.source))
	case mayRepeat:
		c.repeated = &repeatedHours{}
	}
}

// checkAbbreviation refuses a column whose first abbreviation of a zone does not fit the user's zone.
func (r *rules) checkAbbreviation(c *column) error {
	x := c.seen().abbreviated
	var t cell.Time
	if x == nil || !c.parseTime(&t, x.text) {
		return nil
	}
	if _, _, err := t.Unix(r.DateOrder, r.Zone); err != nil {
		return fmt.Errorf("%v: %v in column %s %w", x.at, x, quote(c.source), err)
	}
	return nil
}
