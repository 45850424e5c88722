package ingest

import (
	"fmt"
	"slices"
	"strings"
)

// A time that is spread over columns is found as a chain. It starts at a date or a year, and each
// link is the column that best suits one of the next smaller parts. If every link is likely, the
// columns are joined. If one is only possible, the input is refused, and the user is given the chain.

// followers has the parts that may come after each, the preferred one first.
var followers = map[part][]part{
	partInstant:   {partMilli, partHalf},
	partDate:      {partClock, partHour},
	partYear:      {partMonth, partDayOfYear},
	partMonth:     {partDay},
	partDay:       {partClock, partHour},
	partDayOfYear: {partClock, partHour},
	partClock:     {partMilli, partHalf},
	partHour:      {partMinute, partHalf},
	partMinute:    {partSecond, partHalf},
	partSecond:    {partMilli, partHalf},
	partMilli:     {partHalf},
}

// odds say how sure it is that a column holds a part of the time.
type odds int

const (
	ruledOut odds = iota
	possible
	likely
	paired // likely, and named like the link before it, as trade_time is like trade_date
)

type link struct {
	*column
	part part
	odds odds
}

type chain []link

func (ch chain) columns() []*column {
	var columns []*column
	for _, l := range ch {
		columns = append(columns, l.column)
	}
	return columns
}

// hasDay reports whether the chain names a day, and so could be a timestamp by itself.
func (ch chain) hasDay() bool {
	return slices.ContainsFunc(ch, func(l link) bool { return l.part != partYear && l.part != partMonth })
}

// joinAfterTime joins t.time with the columns that hold its smaller parts, if there are any.
func (r *rules) joinAfterTime(t *table) error {
	e := t.time.seen()
	first := link{t.time, partInstant, likely}
	switch {
	case e.isDateOnly(), e.largely(e.midnights), t.time.hasWord(partDate) && e.counts.endsAreMidnights(e.epochUnit()):
		first.part = partDate
	case e.times == 0:
		return nil // a count from 1970 is whole
	}
	ch := r.extend(t, chain{first})
	if err := r.refuseOtherDate(t, ch); err != nil {
		return err
	}
	if len(ch) == 1 {
		r.noteClockLeftOut(t)
		return r.refuseFullerTime(t)
	}
	if !e.isDateOnly() { // it may have times of day, and so be whole without the others
		ch[1].odds = possible
	}
	return r.joinChain(t, ch)
}

// refuseOtherDate refuses a t.time with no telling name, if the table also has a date in parts and
// that is of another year, or could own the rest of the chain.
func (r *rules) refuseOtherDate(t *table, ch chain) error {
	if t.time.rank() >= rankDate {
		return nil
	}
	parts := r.chainFromYear(t)
	if len(parts) < 3 || parts[2].part != partDay || parts[2].odds < likely {
		return nil
	}
	sameYear := strings.Contains(parts[0].seen().first.text, fmt.Sprintf("%02d", t.time.seen().firstYear()%100))
	if sameYear && len(ch) == 1 {
		return nil
	}
	return fmt.Errorf("the date may be in column %s or in parts: say which with --timestamp %s, or --timestamp %s",
		quote(t.time.source), listFlag(parts.columns()...), listFlag(ch.columns()...))
}

// noteClockLeftOut tells of a column of times of day, if t.time has only dates and is not joined with it.
func (r *rules) noteClockLeftOut(t *table) {
	if i := slices.IndexFunc(t.columns, t.isClock); i >= 0 && t.time.seen().isDateOnly() {
		r.note("column %s has only dates; --timestamp %s would add the time of day", quote(t.time.source), listFlag(t.time, t.columns[i]))
	}
}

// chainFromYear returns the chain of a date that is given in parts, or nil.
func (r *rules) chainFromYear(t *table) chain {
	var found chain
	for _, c := range t.columns {
		if c.given != 0 || !t.fits(c, partYear) || !c.hintsAt(partYear) {
			continue
		}
		first := link{c, partYear, possible}
		if c.namedAs(partYear) {
			first.odds = likely
		}
		ch := r.extend(t, chain{first})
		isSureMonth := len(ch) == 2 && ch[0].odds >= likely && ch[1].odds >= likely
		if (ch.hasDay() || isSureMonth) && (found == nil || first.odds > found[0].odds) {
			found = ch
		}
	}
	return found
}

// joinChain makes the timestamp of the chain, or refuses it with the flags that settle the doubt.
func (r *rules) joinChain(t *table, ch chain) error {
	columns := ch.columns()
	if !ch.hasDay() {
		return fmt.Errorf("columns %s and %s may be the time, and no day is found: name all its columns, as in --timestamp %s, or use --timestamp %s",
			quote(ch[0].source), quote(ch[1].source), listFlag(columns...), NoTimestamp)
	}
	i := slices.IndexFunc(ch, func(l link) bool { return l.odds == possible })
	if i < 0 {
		r.note("columns %s are joined into the timestamp (see --timestamp)", listFlag(columns...))
		return r.join(t, columns)
	}
	without := NoTimestamp
	if ch[:i].hasDay() {
		without = listFlag(columns[:i]...)
	}
	return unsureOfPart(ch[i].column, listFlag(columns...), without)
}

// unsureOfPart is given the arguments of --timestamp that take the column in and leave it out.
func unsureOfPart(c *column, with, without string) error {
	return fmt.Errorf("column %s may be a part of the time: if so give --timestamp %s, and if not, --timestamp %s", quote(c.source), with, without)
}

// extend adds links for as long as there are any.
func (r *rules) extend(t *table, ch chain) chain {
	for {
		s := linkSearch{table: t, last: ch[len(ch)-1], taken: ch.columns(), hasFormat: r.TimeFormat != nil}
		next := s.byName()
		if next.odds == ruledOut {
			next = s.byValues()
		}
		if next.odds == ruledOut {
			return ch
		}
		ch = append(ch, next)
	}
}
