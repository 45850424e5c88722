package batch

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/qferry/qferry/qwp"
)

// The server takes designated timestamps from 1970 up to these, in seconds: the
// ends of the years 9999 and 2261.
const (
	endOfMicros = 253402300800
	endOfNanos  = 9214646400
)

// designatedKind marks the cell of the designated timestamp, so that a column
// whose name is empty by mistake is never taken for it.
const designatedKind kind = 1 << 15

// ticks converts v to the unit of t, and reports whether that fits in 64 bits.
func ticks(t qwp.Type, v time.Time) (int64, bool) {
	perSecond := int64(1e6)
	switch t {
	case qwp.TypeTimestampNanos:
		perSecond = 1e9
	case qwp.TypeDate:
		perSecond = 1e3
	}
	sec, limit := v.Unix(), math.MaxInt64/perSecond
	return sec*perSecond + int64(v.Nanosecond())/(1e9/perSecond), -limit < sec && sec < limit
}

// Micros converts a designated timestamp to microseconds, and reports whether the server
// takes it. It and [Row.AtMicros] can be inlined, which [Row.At] cannot.
func Micros(v time.Time) (int64, bool) {
	sec := v.Unix()
	return sec*1e6 + int64(v.Nanosecond()/1e3), uint64(sec) < endOfMicros
}

// designatedNanos is [Micros] in nanoseconds.
func designatedNanos(v time.Time) (int64, bool) {
	sec := v.Unix()
	return sec*1e9 + int64(v.Nanosecond()), uint64(sec) < endOfNanos
}

// designatedEnd returns the first count of t's unit that the server refuses.
func designatedEnd(t qwp.Type) uint64 {
	if t == qwp.TypeTimestampNanos {
		return endOfNanos * 1e9
	}
	return endOfMicros * 1e6
}

// At stages the designated timestamp, in microseconds.
func (r *Row) At(v time.Time) {
	n, ok := Micros(v)
	if !ok {
		r.badTime(qwp.TypeTimestamp, v)
	}
	r.designated(qwp.TypeTimestamp, n)
}

// AtMicros stages a designated timestamp that [Micros] has passed.
func (r *Row) AtMicros(n int64) { r.designated(qwp.TypeTimestamp, n) }

// AtNano stages the designated timestamp, in nanoseconds.
func (r *Row) AtNano(v time.Time) {
	n, ok := designatedNanos(v)
	if !ok {
		r.badTime(qwp.TypeTimestampNanos, v)
	}
	r.designated(qwp.TypeTimestampNanos, n)
}

// atTicks stages the designated timestamp as a count of t's unit.
func (r *Row) atTicks(t qwp.Type, n int64) {
	switch {
	case uint64(n) < designatedEnd(t):
		r.designated(t, n)
	case t == qwp.TypeTimestamp:
		r.badTime(t, time.UnixMicro(n))
	default:
		r.badTime(t, time.Unix(0, n))
	}
}

// AtValue stages a decoded designated timestamp.
func (r *Row) AtValue(v qwp.Value) {
	if t := v.Type(); t == qwp.TypeTimestamp || t == qwp.TypeTimestampNanos {
		r.atTicks(t, v.Int64())
	} else {
		r.fail("", fmt.Errorf("the designated timestamp cannot be a %v", t))
	}
}

func (r *Row) designated(t qwp.Type, n int64) {
	r.add("", kind(t)|designatedKind).bits = uint64(n)
}

func (r *Row) badTime(t qwp.Type, v time.Time) {
	last := 9999
	if t == qwp.TypeTimestampNanos {
		last = 2261
	}
	if v.IsZero() {
		r.fail("", errors.New("the designated timestamp is the zero time"))
	}
	r.fail("", fmt.Errorf("the designated timestamp %v is out of range: the server takes the years 1970 to %d", v.UTC(), last))
}
