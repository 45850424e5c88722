package ingest

import (
	"slices"
	"strconv"
	"strings"

	"github.com/qferry/qferry/internal/ingest/cell"
)

// A linkSearch looks for the next link of a chain.
type linkSearch struct {
	*table
	last      link
	taken     []*column // by the chain
	hasFormat bool      // the user has said how times are written
}

// byName returns the column whose name best suits a part after the last.
func (s *linkSearch) byName() link {
	for _, p := range followers[s.last.part] {
		var best link
		tied := false
		for _, c := range s.columns {
			o := s.oddsOf(c, p)
			switch {
			case o > best.odds:
				best, tied = link{c, p, o}, false
			case o == best.odds && (p != partMonth || !s.isMinute(c)):
				tied = true
			}
		}
		if best.odds == ruledOut {
			continue
		}
		if tied {
			best.odds = possible
		}
		return best
	}
	return link{}
}

// isMinute reports whether c is named as a minute and follows an hour, as mm does that is no month.
func (s *linkSearch) isMinute(c *column) bool {
	i := slices.Index(s.columns, c)
	return i > 0 && c.namedAs(partMinute) && s.columns[i-1].namedAs(partHour)
}

// byValues returns a column whose values could only be a part after the last, whatever its name.
func (s *linkSearch) byValues() link {
	for _, p := range followers[s.last.part] {
		for _, c := range s.columns {
			telling := p == partHalf && s.fits(c, p) || p == partClock && s.isClock(c) && s.needsMore()
			if telling && s.mayFollow(c, p) {
				return link{c, p, possible}
			}
		}
	}
	return link{}
}

// oddsOf weighs a column's name and values. A usual name counts even if the values do not fit, as a
// refusal is better than a time that lacks a part. A mere hint needs the values and the place too.
func (s *linkSearch) oddsOf(c *column, p part) odds {
	if !c.hintsAt(p) || !s.mayFollow(c, p) || p > partHour && !c.namedAs(p) && c.isMeasurement(p, s.last.column) {
		return ruledOut
	}
	if p == partClock {
		return s.oddsOfClock(c)
	}
	fits := s.fits(c, p)
	switch {
	case c.namedAs(p) && p >= partHour && c.isNamedAsUnit():
		return s.oddsOfUnit(c, p)
	case c.namedAs(p) && fits:
		return likely
	case c.namedAs(p), fits && s.isBeside(c) && s.needsMore():
		return possible
	}
	return ruledOut
}

// oddsOfClock is oddsOf for a whole time of day. An hour's name does for one, if the values show it.
func (s *linkSearch) oddsOfClock(c *column) odds {
	fits := s.fits(c, partClock)
	isPair := c.hasWord(partClock) && c.stem() == s.last.stem()
	named := isPair || c.namedAs(partClock) || c.rank() >= rankTime
	switch {
	case isPair && fits:
		return paired
	case named && (fits || s.hasFormat), c.namedAs(partHour) && (s.isClock(c) || fits && !c.isNamedAsUnit()):
		return likely
	case named && !c.namedAs(partHour), fits && c.namedAs(partHour), s.isClock(c):
		return possible
	case c.seen().mayBeClockDigits() && s.needsMore() && (s.isBeside(c) || fits && c.hasWord(partClock)):
		return possible
	}
	return ruledOut
}

// oddsOfUnit is oddsOf for a name that may as well be the unit of a measurement. It is likely only in its
// place among the other parts, and if it has two letters, only among its like: mm after hh, not after hour.
func (s *linkSearch) oddsOfUnit(c *column, p part) odds {
	name, next := plainName(c.source), slices.Index(s.columns, c)+1
	afterItsLike := s.last.part != partDate && len(plainName(s.last.source)) <= 3
	beforeNextPart := next < len(s.columns) && s.columns[next].namedAs(p+1)
	switch {
	case !s.fits(c, p):
		return ruledOut
	case !s.isBeside(c), len(name) == 2 && !afterItsLike && !beforeNextPart, name == "min" && s.columnNamed("max") != nil:
		return possible
	}
	return likely
}

// mayFollow is false if c is not free, if the last link has the part already, or if that is a
// whole time and c does not stand beside it.
func (s *linkSearch) mayFollow(c *column, p part) bool {
	last := s.last.seen()
	switch {
	case !c.mayBeTime() || c.seen().first == nil || slices.Contains(s.taken, c):
		return false
	case s.last.part == partInstant && !s.isBeside(c):
		return false
	case p == partMilli:
		return last.timeDigits == 0 && (!last.real || last.isSmallInteger(6))
	case p == partHalf:
		return !strings.HasSuffix(strings.ToUpper(last.first.text), "M")
	}
	return true
}

// isBeside reports whether c directly follows a column of the chain.
func (s *linkSearch) isBeside(c *column) bool {
	i := slices.Index(s.columns, c)
	return i > 0 && slices.Contains(s.taken, s.columns[i-1])
}

// needsMore is false after a date that each row has to itself, so that no time of day is needed to tell them apart.
func (s *linkSearch) needsMore() bool { return s.last.part != partDate || s.last.seen().repeatsDays() }

// fits reports whether a column's values could be a part of a time.
func (t *table) fits(c *column, p part) bool {
	e := c.seen()
	if e.first == nil {
		return false
	}
	switch p {
	case partYear:
		return e.isSmallInteger(4) && e.usualWhole()%2 == 0
	case partMonth:
		return e.isSmallInteger(2) || e.word != nil && new(cell.Time).SetDate("2000", e.word.text, "1")
	case partClock: // digits must have the full width of one, as a duration's would not
		width := e.usualWhole()
		return t.isClock(c) || e.largely(e.numbers(0)) && len(e.first.text) == width && (width == 4 || width == 6)
	case partHour:
		first, _ := strconv.ParseFloat(e.first.text, 64)
		return e.isSmallInteger(2) && first <= 24
	case partSecond:
		return e.largely(e.numbers(0)) && e.usualWhole() <= 2
	case partDayOfYear, partMilli:
		return e.isSmallInteger(3)
	case partHalf:
		return cell.IsHalfOfDay(e.first.text)
	}
	return e.isSmallInteger(2)
}

// mayBeClockDigits reports whether the values could be times of day such as 930 and 130509, with or without leading zeros.
func (e *evidence) mayBeClockDigits() bool {
	return e.isSmallInteger(6) && e.usualWhole() >= 3 && e.overSixty <= 1 && e.overSixty*10 < e.cells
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
