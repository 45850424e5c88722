package ingest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/qferry/qferry/internal/ingest/cell"
)

// A calendarForm is a way to write a date and a time as one run of digits.
type calendarForm struct {
	pattern string
	size    int
	usual   bool // the others are never chosen, only suspected
	parse   cell.Format
}

var calendarForms = []calendarForm{
	usualForm("%Y%m%d", 8), usualForm("%Y%m%d%H", 10), usualForm("%Y%m%d%H%M", 12),
	usualForm("%Y%m%d%H%M%S", 14), usualForm("%Y%m%d%H%M%S%f", 17),
	newForm("%Y%m%d%H%M%S%f", 15), newForm("%Y%m%d%H%M%S%f", 16), newForm("%Y%m%d%H%M%S%f", 18),
	newForm("%Y%j%H", 9), newForm("%Y%j%H%M%S", 13),
	newForm("%y%m%d%H%M", 10), newForm("%d%m%Y%H", 10), newForm("%m%d%Y%H", 10),
	newForm("%y%m%d%H%M%S", 12), newForm("%d%m%Y%H%M", 12), newForm("%m%d%Y%H%M", 12),
	newForm("%y%m%d%H%M%S%f", 15),
}

func newForm(pattern string, size int) calendarForm {
	format, err := cell.NewFormat(pattern)
	if err != nil {
		panic(err) // the patterns are constants
	}
	parse := func(t *cell.Time, s string) bool {
		s = strings.TrimSuffix(s, ".0") // as a data frame writes whole numbers beside nulls
		return len(s) == size && format(t, s) && t.Year() >= 1900 && t.Year() < 2100
	}
	return calendarForm{pattern: pattern, size: size, parse: parse}
}

func usualForm(pattern string, size int) calendarForm {
	form := newForm(pattern, size)
	form.usual = true
	return form
}

// A calendarFit is how well the numbers of a column read in one calendarForm.
type calendarFit struct {
	form         *calendarForm
	hits, misses int64
	changes      int64 // hits that differ from the one before
	before1970   bool
	// evenSteps is set by two steps in a row that are equal as times and not as numbers,
	// such as those from 0000 to 0030 to 0100.
	evenSteps bool

	number, numberStep int64 // the last hit, and the step that led to it
	second, secondStep int64 // the same, as a time
}

// observe takes in a number of the form's size, and reports whether it is a date.
func (f *calendarFit) observe(digits string, number int64) bool {
	const hopeless = 64
	startsWithYear := f.form.usual && (digits[:2] == "19" || digits[:2] == "20")
	if !startsWithYear && f.misses > hopeless+2*f.hits {
		f.misses++
		return false
	}
	var t cell.Time
	if !f.form.parse(&t, digits) {
		f.misses++
		return false
	}
	second, _, _ := t.Unix(cell.NoOrder, nil) // it has no zone and no order to fail on
	f.hits++
	f.before1970 = f.before1970 || second < 0
	if f.hits > 1 && number != f.number {
		f.changes++
		f.evenSteps = f.evenSteps || second-f.second == f.secondStep && f.secondStep != 0 && number-f.number != f.numberStep
		f.numberStep, f.secondStep = number-f.number, second-f.second
	}
	f.number, f.second = number, second
	return true
}

// proven reports whether a count from 1970 could hardly have given these digits. One with even steps
// runs into an hour or a day that does not exist within 32 values, and others much sooner.
func (f *calendarFit) proven() bool { return (f.evenSteps || f.changes >= 40) && f.misses*10 <= f.hits }

// observeDigits takes in a whole number of 8 to 18 digits.
func (e *evidence) observeDigits(digits string, number int64) {
	size := len(digits)
	if size == 18 {
		e.observeTicks(number)
	}
	if e.sizes&(1<<size) == 0 {
		e.sizes |= 1 << size
		for i := range calendarForms {
			if form := &calendarForms[i]; form.size == size {
				e.fits = append(e.fits, calendarFit{form: form})
			}
		}
	}
	isDate := false
	for i := range e.fits {
		if fit := &e.fits[i]; fit.form.size == size {
			hit := fit.observe(digits, number)
			isDate = isDate || hit && fit.form.usual
		}
	}
	if !isDate {
		e.counts.widen(number)
	}
}

// A countRange holds the numbers of a column that can only be counts from 1970. The zero value is empty.
type countRange struct{ least, most int64 }

func (r *countRange) widen(number int64) {
	r.least, r.most = min(cmp.Or(r.least, number), number), max(r.most, number)
}

// endsAreMidnights reports whether the counts may be dates, as a data frame writes them in JSON.
func (r *countRange) endsAreMidnights(unit EpochUnit) bool {
	if unit == 0 || r.most == 0 {
		return false
	}
	day := 24 * 3600 * int64(math.Pow10(unit.digits()))
	return r.least%day == 0 && r.most%day == 0
}

// admit is false for a number that is also a date, such as 202106181305, and as a count would be over
// a year from the others. It takes in any other, as those of a pipe go on beyond its start.
func (r *countRange) admit(digits string, number int64, unit EpochUnit) bool {
	if r.most == 0 || unit > Millis { // no usual form is as long as a count of microseconds
		return true
	}
	year := int64(365 * 24 * 3600)
	if unit == Millis {
		year *= 1000
	}
	if number < r.least-year || number > r.most+year {
		isDate := func(form calendarForm) bool { return form.usual && form.parse(new(cell.Time), digits) }
		if slices.ContainsFunc(calendarForms, isDate) {
			return false
		}
	}
	r.widen(number)
	return true
}

// observeTicks counts the numbers that Windows and .NET write for the years 1970 to 2100. As nanoseconds
// they would be in 1973 or 1974, and in 1989 to 1991.
func (e *evidence) observeTicks(number int64) {
	switch {
	case number >= 116e15 && number < 158e15:
		e.windowsTicks++
	case number >= 621e15 && number < 663e15:
		e.dotNetTicks++
	}
}

// calendar returns the usual form in which most of the numbers are dates, or nil.
func (e *evidence) calendar() *calendarFit {
	for i := range e.fits {
		if fit := &e.fits[i]; fit.form.usual && fit.hits*2 >= e.numbers(0) {
			return fit
		}
	}
	return nil
}

func (e *evidence) isCalendar() bool {
	fit := e.calendar()
	return fit != nil && e.largely(fit.hits+e.times)
}

// reachesBefore1970 reports whether some time cannot be a designated timestamp, as in a column of birthdays.
func (e *evidence) reachesBefore1970() bool {
	return e.before1970 || e.isCalendar() && e.epochUnit() == 0 && e.calendar().before1970
}

// readNumbers decides how the numbers in a column of times are read: it sets c.format or c.epoch.
func (r *rules) readNumbers(c *column, designated bool) error {
	e := c.seen()
	unit := e.epochUnit()
	if fit := e.calendar(); fit != nil {
		if unit != 0 && !fit.proven() {
			return ambiguous(c, fit.form.pattern, unit)
		}
		c.format, c.reason = fit.form.parse, "written as "+fit.form.pattern
		r.note("column %s is read as dates written as %s (see --time-format)", quote(c.source), fit.form.pattern)
		return nil
	}
	switch {
	case unit == 0:
		return unreadable(c)
	case e.largely(e.windowsTicks):
		return ambiguous(c, "filetime", unit)
	case e.largely(e.dotNetTicks):
		return ambiguous(c, "ticks", unit)
	}
	for _, fit := range e.fits {
		// A few recent epochs fit a rare form by chance. Those before 2001 or after 2030 are less likely than it.
		unlikelyEpoch := fit.form.size != 10 || fit.number >= 19e8
		if e.largely(fit.hits) && (fit.proven() || unlikelyEpoch && fit.misses == 0) {
			return ambiguous(c, fit.form.pattern, unit)
		}
	}
	if doubt := e.doubtOfEpoch(); doubt != "" && designated {
		return fmt.Errorf("%v: %v in column %s %s; --epoch-unit %s reads it as %v all the same",
			e.first.at, e.first, quote(c.source), doubt, unit.flag(), unit)
	}
	c.epoch = unit
	r.note("column %s is read as %v (see --epoch-unit)", quote(c.source), unit)
	return nil
}

// doubtOfEpoch says why numbers of the right size may still be no count from 1970, or returns "".
func (e *evidence) doubtOfEpoch() string {
	switch {
	case e.largely(e.rounded):
		return "has lost digits, as when a spreadsheet saves a long number"
	case e.numbers(0) > 0 && e.times == 0 && e.firstYear() > 2060:
		return "would be after 2060, and may count from another year, such as 1900 or 1904"
	}
	return ""
}

func (e *evidence) firstYear() int { return e.firstDay() / 10000 }

// firstDay returns the date of the column's first value as a number such as 20240425, or 0 if that is no time.
func (e *evidence) firstDay() int {
	var (
		t cell.Time
		n cell.Number
	)
	fit := e.calendar()
	switch {
	case e.first == nil:
	case t.Parse(e.first.text), fit != nil && fit.form.parse(&t, e.first.text):
		return t.Day()
	case n.Parse(e.first.text) && likelyUnit(&n) != 0:
		count, _ := n.Float(64)
		year, month, day := time.Unix(int64(count/math.Pow10(likelyUnit(&n).digits())), 0).UTC().Date()
		return year*10000 + int(month)*100 + day
	}
	return 0
}

func ambiguous(c *column, format string, unit EpochUnit) error {
	x := c.seen().first
	return fmt.Errorf("%v: %v in column %s reads as a time in two ways: say which with --time-format %s, or with --epoch-unit %s for %v",
		x.at, x, quote(c.source), format, unit.flag(), unit)
}

// likelyUnit returns the unit in which n lies between 1973 and 2286, or 0.
// Those ranges are a factor of ten apart, so no value is in two.
func likelyUnit(n *cell.Number) EpochUnit {
	whole, _ := n.Size()
	if n.Neg || n.Code {
		return 0
	}
	return unitOfSize(whole)
}

// unitOfSize is likelyUnit for a number with so many digits before its decimal mark.
func unitOfSize(whole int) EpochUnit {
	if whole < 9 || whole > 19 || whole%3 == 2 {
		return 0
	}
	return Seconds + EpochUnit((whole-9)/3)
}

// epochUnit returns the unit that nearly all the cells are likely in, or 0.
func (e *evidence) epochUnit() EpochUnit {
	var best EpochUnit
	for unit := Seconds; unit <= Nanos; unit++ {
		if e.epochs[unit] > 0 && e.largely(e.epochs[unit]+e.times) && (best == 0 || e.epochs[unit] > e.epochs[best]) {
			best = unit
		}
	}
	return best
}

// isOutlier reports whether a number has too many or too few digits to be near the column's other
// times, in the unit that the user gave. A column that reaches back to 1970 has none.
func (e *evidence) isOutlier(n *cell.Number, given EpochUnit) bool {
	if whole, _ := n.Size(); whole < 9 || n.Neg || likelyUnit(n) == given {
		return false
	}
	reachesBack := e.epochs[0] > 1+e.cells/100 // more than strays are in no likely unit
	return e.epochs[given]+e.times > 0 && !reachesBack
}
