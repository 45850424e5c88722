package ingest

import (
	"cmp"
	"fmt"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// rules turn evidence into types, and cells into values. They do no I/O.
type rules struct {
	Options           // with the decimal mark and date order, once known
	complete     bool // the evidence covers the whole input
	orderGiven   bool // the date order is the user's
	commaIsUsual bool // the delimiter hints at a decimal comma

	rehearsing bool  // times are converted only to learn from them
	ordinal    int64 // of the present record, among those of all files
	notes      []string
}

// note keeps a message for flushNotes, so that a survey which is begun again tells nothing twice.
func (r *rules) note(format string, args ...any) { // any: the arguments of fmt.Sprintf
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// flushNotes tells the user the first maxNotes of the messages, and counts the rest.
func (r *rules) flushNotes() {
	const maxNotes = 100
	notes := r.notes
	r.notes = nil
	if len(notes) > maxNotes {
		notes = append(notes[:maxNotes], fmt.Sprintf("%d more notes of such kinds are left out", len(notes)-maxNotes))
	}
	for _, note := range notes {
		if r.Note != nil {
			r.Note(note)
		}
	}
}

// decide chooses the designated timestamp, and the types of the columns that
// have had a value.
func (r *rules) decide(t *table) error {
	for _, c := range t.columns {
		c.cells.sumUp()
	}
	if err := r.findTime(t); err != nil {
		return err
	}
	for _, c := range t.columns {
		if err := r.decideColumn(t, c); err != nil {
			return err
		}
	}
	if err := r.refuseOtherZone(t); err != nil {
		return err
	}
	switch {
	case t.records == 0:
	case t.time == nil && r.Timestamp == "", t.ownTime && t.time != nil && t.time.seen().cells == 0:
		r.note("no column holds a timestamp, so rows get the time at which they are read (see --timestamp)")
	case t.time != nil && t.joined == nil && !strings.EqualFold(t.time.source, export.TimestampKey):
		r.note("column %s is the designated timestamp, which a new table calls %q", quote(t.time.source), export.TimestampKey)
	}
	t.decided = true
	t.taken = nil
	for _, c := range t.columns {
		// Only the values of times are compared with the evidence as they are converted.
		if c.typ() != 0 && !isTime(c.typ()) && !c.timePart && c != t.time {
			c.cells = sample{}
		}
	}
	return nil
}

func (r *rules) decideColumn(t *table, c *column) (err error) {
	e := c.seen()
	switch {
	case c.meta, c.timePart && c != t.time:
		return nil
	case c == t.time && c.typ() != 0 && c.typ() != qwp.TypeTimestamp && c.typ() != qwp.TypeTimestampNanos:
		return fmt.Errorf("the timestamp column %s must be TIMESTAMP or TIMESTAMP_NANOS, not %v", quote(c.source), c.typ())
	case e.cells == 0:
	case c == t.time && t.joined != nil:
		err = r.inferJoinedTime(t)
	case c == t.time || isTime(c.given):
		err = r.inferTime(t, c)
	case c.given != 0:
		if isNumber(c.given) {
			_, c.scale = e.fractions(r.mark(c))
			err = r.checkMark(c)
		}
	case e.statedCells == e.cells && !isTime(e.stated):
		c.inferred = e.stated
		_, c.scale = e.fractions('.')
	case e.mostly(e.bools):
		c.inferred = qwp.TypeBoolean
		if e.bools < t.records {
			c.reason = "the server stores a missing BOOLEAN as false"
		}
	case e.mostly(e.arrays):
		c.inferred = qwp.TypeDoubleArray
	case e.mostly(e.times) && r.checkAbbreviation(c) == nil, e.mostly(e.formatted) && e.numbers(0) == 0:
		err = r.inferTime(t, c)
	case e.mostly(e.numbers(r.mark(c))) && e.inStrings < e.numbers(0) && e.code == nil:
		err = r.checkMark(c)
		if err == nil {
			r.inferNumber(c)
		}
	default:
		r.inferText(c)
	}
	if err == nil && c != t.time && c.name == "" && c.typ() != 0 && t.christen(c, r.Flatten || c.given != 0) {
		r.note("column %s is stored as %s, as the server would refuse its name or it is taken", quote(c.source), quote(c.name))
	}
	return err
}

// mark returns c's decimal mark, or 0 if nothing has shown it. Files that were
// edited by hand can have both, so a column's own numbers come first.
func (r *rules) mark(c *column) byte { return cmp.Or(c.mark, r.DecimalMark) }

func isNumber(t qwp.Type) bool {
	switch t {
	case qwp.TypeByte, qwp.TypeShort, qwp.TypeInt, qwp.TypeLong, qwp.TypeFloat, qwp.TypeDouble,
		qwp.TypeDecimal64, qwp.TypeDecimal128, qwp.TypeDecimal256:
		return true
	}
	return false
}

const markAdvice = "may be a fraction or a number of thousands: give the decimal mark with --decimal-mark point or comma"

// needsMark reports whether numbers of a form cannot be read as things stand.
func (r *rules) needsMark(c *column, f cell.Form) bool {
	return r.mark(c) == 0 && (f == cell.EitherComma || f == cell.EitherPoint && r.commaIsUsual)
}

func (r *rules) checkMark(c *column) error {
	for f, n := range c.seen().forms {
		if x := c.seen().eitherNumber; n > 0 && r.needsMark(c, cell.Form(f)) {
			return fmt.Errorf("%v: %v in column %s %s", x.at, x, quote(c.source), markAdvice)
		}
	}
	return nil
}

func (r *rules) inferNumber(c *column) {
	e := c.seen()
	fractions, scale := e.fractions(r.mark(c))
	switch size := e.whole + scale; {
	case !fractions && !r.complete && e.whole < 15:
		// The first rows fix the table's types, and a fraction may yet come.
		c.inferred, c.reason = qwp.TypeDouble, "whole numbers so far, but the rest of a pipe is unknown"
		r.note("column %s has whole numbers so far, and is sent as DOUBLE in case fractions follow; --types %s keeps it whole",
			quote(c.source), typeFlag(c, qwp.TypeLong))
	case !fractions && !e.beyondLong:
		c.inferred = qwp.TypeLong
	case fractions && !e.inexact:
		c.inferred = qwp.TypeDouble
	case size > wire.MaxDecimalDigits:
		c.inferred, c.reason = qwp.TypeVarchar, "too many digits for any number type"
		r.note("column %s is stored as text: it has %s", quote(c.source), c.reason)
	default:
		c.inferred, c.scale, c.reason = qwp.TypeDecimal256, scale, "more digits than a LONG or a DOUBLE holds"
		if r.complete && size <= 38 {
			c.inferred = qwp.TypeDecimal128
		}
		r.note("column %s is stored as %v: it has %s", quote(c.source), c.inferred, c.reason)
	}
}

func (r *rules) inferText(c *column) {
	e := c.seen()
	numbers := e.numbers(0) + e.forms[cell.GroupedPoint]
	c.inferred = qwp.TypeVarchar
	if !e.varied && (int64(len(e.distinct))+numbers+e.times)*2 <= e.cells {
		c.inferred, c.reason = qwp.TypeSymbol, "few different values"
	}
	switch mixed := (numbers + e.times) * 2; {
	case e.inStrings == numbers && e.mostly(numbers):
		c.reason = "its numbers are JSON strings (see --types)"
	case numbers == 0 && e.times == 0:
		if e.word == nil || !withUnit(e.word.text) {
			return
		}
		c.reason = fmt.Sprintf("%v on %v is not a plain number", e.word, e.word.at)
	case e.abbreviated != nil && e.mostly(e.times):
		c.reason = fmt.Sprintf("%v on %v names a zone that is not known (see --timezone)", e.abbreviated, e.abbreviated.at)
	case e.code != nil && e.largely(numbers):
		c.reason = fmt.Sprintf("%v on %v is a code, not a number", e.code, e.code.at)
	case mixed >= e.cells && e.word != nil:
		c.reason = fmt.Sprintf("%v on %v is no number or time (see --types and --null)", e.word, e.word.at)
	case mixed >= e.cells:
		c.reason = "its values are not written in one way (see --decimal-mark)"
	default:
		return
	}
	r.note("column %s is stored as text: %s", quote(c.source), c.reason)
}

// withUnit reports whether s looks like 5 kg, 12% or $3, or is a number in full-width digits.
func withUnit(s string) bool {
	digits := strings.TrimRight(strings.TrimLeft(norm.NFKC.String(s), "$€£¥ "), "%€ abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ°/")
	var n cell.Number
	return digits != s && n.Parse(digits)
}

// typeFlag returns the argument of --types that gives c a type.
func typeFlag(c *column, t qwp.Type) string {
	arg := wire.CleanColumnName(c.source) + "=" + strings.ToLower(t.String())
	if strings.ContainsFunc(arg, func(r rune) bool { return r < '0' || strings.ContainsRune(";<>|`[]{}", r) }) {
		return "'" + arg + "'" // a valid name has no quote in it
	}
	return arg
}
