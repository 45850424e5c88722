package ingest

import (
	"fmt"

	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/qwp"
)

var errUnreadableTime = &misfit{problem: "is not a time that can be read"}

// parseTime reads a time that is not a count from 1970.
func (c *column) parseTime(t *cell.Time, text string) bool {
	return !c.strict && t.Parse(text) || c.format != nil && c.format(t, text)
}

// unitOf returns the unit of DATE or a timestamp, how many of it make a second, and the maker of its values.
func unitOf(typ qwp.Type) (unit EpochUnit, perSecond int64, value func(int64) qwp.Value) {
	switch typ {
	case qwp.TypeDate:
		return Millis, 1e3, qwp.DateValue
	case qwp.TypeTimestampNanos:
		return Nanos, 1e9, qwp.TimestampNanosValue
	}
	return Micros, 1e6, qwp.TimestampValue
}

// time converts to DATE or a timestamp.
func (r *rules) time(c *column, typ qwp.Type, text string) (qwp.Value, *misfit) {
	if count, ok := c.usualEpoch(typ, text); ok {
		return qwp.TimestampValue(count), nil
	}
	var t cell.Time
	if !c.strict && t.Parse(text) {
		return r.instant(c, typ, &t)
	}
	if c.format == nil {
		return r.epoch(c, typ, text)
	}
	// A Time that is given to a format lives on the heap, so the usual one above is kept apart.
	formatted := new(cell.Time)
	if !c.format(formatted, text) {
		return qwp.Value{}, errUnreadableTime
	}
	return r.instant(c, typ, formatted)
}

// usualEpoch is the quick way to read most counts from 1970: whole seconds or milliseconds for a TIMESTAMP.
func (c *column) usualEpoch(typ qwp.Type, text string) (micros int64, ok bool) {
	if c.epoch != Seconds && c.epoch != Millis || typ != qwp.TypeTimestamp {
		return 0, false
	}
	count, whole, scale := cell.Simple(text, false)
	micros = count * 1000
	if c.epoch == Seconds {
		micros *= 1000
	}
	return micros, scale == 0 && count > 0 && unitOfSize(whole) == c.epoch && c.seen().counts.admit(text, count, c.epoch)
}

// instant returns a time as a value of the type. It never cuts a fraction off.
func (r *rules) instant(c *column, typ qwp.Type, t *cell.Time) (qwp.Value, *misfit) {
	sec, bad := r.second(c, t)
	if bad != nil {
		return qwp.Value{}, bad
	}
	unit, perSecond, value := unitOf(typ)
	part := int64(t.Nanos) * perSecond / 1e9
	if part*1e9 != int64(t.Nanos)*perSecond {
		return qwp.Value{}, &misfit{"is finer than a " + typ.String(), qwp.TypeTimestampNanos}
	}
	count := sec*perSecond + part
	if unit == Nanos && (sec < -9223372037 || sec > 9223372036 || count < 0 != (sec < 0)) {
		return qwp.Value{}, &misfit{"is outside the years 1677 to 2262, which nanoseconds span", qwp.TypeTimestamp}
	}
	return value(count), nil
}

// second returns the whole seconds from 1970 to t. One that the clocks showed twice goes by the order of the rows.
func (r *rules) second(c *column, t *cell.Time) (int64, *misfit) {
	first, second, err := t.Unix(r.DateOrder, r.Zone)
	switch {
	case err != nil:
		return 0, &misfit{problem: err.Error()}
	case r.rehearsing && c.repeated != nil:
		micros := int64(t.Nanos / 1000)
		c.repeated.observe(r.ordinal, reading{first*1e6 + micros, second*1e6 + micros})
		return first, nil
	case first == second:
		return first, nil
	case c.repeated != nil:
		isSecond, known := c.repeated.isSecond(r.ordinal)
		if known && isSecond {
			return second, nil
		}
		if known {
			return first, nil
		}
	}
	return 0, &misfit{problem: fmt.Sprintf("occurs twice in %s, as the clocks go back, and the order of the rows does not show which is meant: write its offset", r.Zone)}
}

// epoch reads a time that is written as a count from 1970.
func (r *rules) epoch(c *column, typ qwp.Type, text string) (qwp.Value, *misfit) {
	var n cell.Number
	if r.parseNumber(c, &n, text) != nil {
		return qwp.Value{}, errUnreadableTime
	}
	unit, _, value := unitOf(typ)
	from := r.EpochUnit
	switch {
	case from != 0 && c.seen().isOutlier(&n, from):
		return qwp.Value{}, &misfit{problem: "seems to be in another unit, and would be decades off in that of --epoch-unit"}
	case from != 0:
	case c.declared != 0:
		from = unit
	case c.epoch != 0 && c.epoch == likelyUnit(&n):
		from = c.epoch
	default:
		return qwp.Value{}, &misfit{problem: "is a number whose unit of time is unclear (see --epoch-unit)"}
	}
	if number, whole := n.Int64(0); whole && !c.seen().counts.admit(n.Int, number, from) {
		return qwp.Value{}, &misfit{problem: "seems to be a date, and would be years from the others as " + from.String()}
	}
	count, ok := n.Int64(unit.digits() - from.digits())
	if !ok {
		return qwp.Value{}, &misfit{problem: "is too large or too fine for the column's unit of time (see --epoch-unit and --types)"}
	}
	return value(count), nil
}

// checkDesignated refuses the times that the server does, which are those
// outside 1970 to 9999, or to 2261 in nanoseconds.
func checkDesignated(v qwp.Value) *misfit {
	end := int64(253402300800e6)
	if v.Type() == qwp.TypeTimestampNanos {
		end = 9214646400e9
	}
	if v.Type() == qwp.TypeDate || !isTime(v.Type()) || v.Int64() < 0 || v.Int64() >= end {
		return &misfit{problem: "is outside the range of a designated timestamp, which starts in 1970"}
	}
	return nil
}
