package ingest

import (
	"cmp"
	"hash/maphash"
	"math"
	"strings"

	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

// A text column with more different values, or longer ones, is no SYMBOL. The columns of
// an input share symbolBudget, which bounds the memory for telling their values apart, and
// the sender's dictionary too.
const (
	maxSymbols   = 4096
	maxSymbolLen = 64
	symbolBudget = 128 * maxSymbols
)

// An observer is what evidence needs to know besides a cell.
type observer struct {
	at      place
	options *Options
	columns int       // that the input has so far
	copy    *observer // see lasting
}

// lasting returns a copy of o that outlives the record. All of the record's cells share it.
func (o *observer) lasting() *observer {
	if o.copy == nil {
		o.copy = new(*o)
	}
	return o.copy
}

// evidence sums up the cells of one column, in bounded memory.
type evidence struct {
	cells   int64 // that are not null
	missing int64 // of those, words such as N/A
	bools   int64

	forms        [cell.Forms]int64 // numbers, by spelling
	inStrings    int64             // numbers that JSON had in quotes
	real         bool              // some have a fraction, whatever the decimal mark
	inexact      bool              // some do not fit a DOUBLE
	beyondLong   bool
	whole, scale int              // the most digits before and after the mark
	wholeCounts  [8]int64         // numbers, by their digits before the mark; the last is for 7 or more
	epochs       [Nanos + 1]int64 // numbers that are likely times, by unit
	overSixty    int64            // among the first hundred cells, whole numbers that end in 60 to 99, as no time of day does
	rounded      int64            // large numbers with few digits, such as 2.01806E+11

	fits                      []calendarFit // of numbers such as 20240425
	sizes                     uint32        // a bit for each count of digits that has its fits
	windowsTicks, dotNetTicks int64
	counts                    countRange // of the numbers of 8 to 18 digits that are no dates

	times         int64
	orders        [cell.EitherOrder + 1]int64
	zoneless      bool
	before1970    bool
	timeDigits    int    // the most written after the second
	subMicro      bool   // some time needs nanoseconds
	lastTime      string // in ISO 8601 with Z or no zone, and no finer than is known to be needed
	lastIsDate    bool   // lastTime is a midnight
	midnights     int64  // times that are no more than a date
	day           int    // of the last time that was parsed
	days          int64  // runs of times on one day
	mayRepeat     bool   // some time is near a day on which the user's zone sets its clocks back
	lastDay       int    // for which that was looked up
	datesOrClocks int64  // times such as 10.11.12
	shortYears    yearSteps
	spans         spanCount
	byPoints      int64 // dates such as 03.04.2024, which are taken to have the day first
	clocks        int64 // times of day with no date
	formatted     int64 // cells that the user's format reads

	stated      qwp.Type // by the input, for statedCells of them
	statedCells int64

	arrays int64
	rank   int

	distinct map[uint64]bool // hashes of texts; true for those that can only be text
	seed     maphash.Seed
	varied   bool // too many texts, or too long, for a SYMBOL

	first, word, code, eitherNumber, eitherDate, abbreviated *example // the first of each kind
}

type example struct {
	at   place
	text string
}

func (x *example) String() string { return quote(x.text) }

// keep sets *x, unless it is set.
func keep(x **example, o *observer, text string) {
	const enough = 160
	if *x == nil {
		*x = &example{o.at, strings.Clone(text[:min(len(text), enough)])}
	}
}

func (e *evidence) observe(c *split.Cell, o *observer) {
	if c.Kind == split.Null {
		return
	}
	e.cells++
	if (e.first == nil || c.Type != 0 || o.options.TimeFormat != nil) && e.observeSpecial(c, o) {
		return
	}
	// What follows is the quick way for most cells: a time spelled like the last on the same day, a
	// simple number, or a word seen before. Should such a time be invalid after all, it will be a bad line.
	text := c.Text
	if len(text) == len(e.lastTime) && e.isLikeLastTime(text) {
		e.times++
		if e.lastIsDate {
			e.midnights++
		}
		return
	}
	if text != "" && text[0] <= '9' && c.Kind != split.String {
		v, whole, scale := cell.Simple(text, false)
		if whole > 0 && (whole < 8 || scale == 0 && v > 0) {
			e.observeSimple(text, v, whole, scale)
			return
		}
	}
	if e.distinct == nil || !e.distinct[maphash.String(e.seed, text)] {
		e.observeAny(c, o)
	}
}

// observeSpecial does what few cells need. It reports whether there is no more to see.
func (e *evidence) observeSpecial(c *split.Cell, o *observer) bool {
	if e.first == nil && !cell.Missing(c.Text) {
		keep(&e.first, o, split.Trim(c.Text))
	}
	if c.Type != 0 {
		e.observeStated(c.Type)
	}
	return o.options.TimeFormat != nil && e.observeFormatted(split.Trim(c.Text), o)
}

func (e *evidence) observeStated(typ qwp.Type) {
	e.stated = cmp.Or(e.stated, typ)
	if typ == e.stated {
		e.statedCells++
	}
	e.real = e.real || typ == qwp.TypeDouble || typ == qwp.TypeFloat
}

// observeSimple takes in a result of cell.Simple.
func (e *evidence) observeSimple(text string, v int64, whole, scale int) {
	e.observeSize(whole, scale)
	if scale > 0 {
		e.forms[cell.Point]++
		e.real = true
		return
	}
	e.forms[cell.Plain]++
	if e.cells <= 100 && v%100 >= 60 {
		e.overSixty++
	}
	if whole >= 8 {
		e.epochs[unitOfSize(whole)]++
		e.observeDigits(text, v)
	}
}

func (e *evidence) observeSize(whole, scale int) {
	e.whole, e.scale = max(e.whole, whole), max(e.scale, scale)
	e.wholeCounts[min(whole, len(e.wholeCounts)-1)]++
}

// usualWhole is e.whole without the few strays, such as -999 among hours, that mostly allows.
func (e *evidence) usualWhole() int {
	var numbers int64
	for whole, count := range e.wholeCounts[:len(e.wholeCounts)-1] {
		numbers += count
		if (e.numbers(0)-numbers)*100 <= e.cells {
			return whole
		}
	}
	return e.whole
}

func (e *evidence) observeAny(c *split.Cell, o *observer) {
	text := split.Trim(c.Text)
	var (
		n cell.Number
		t cell.Time
	)
	switch {
	case c.Kind == split.Nested:
		e.varied = true
		e.observeArray(text, o)
	case e.times > 0 && t.Parse(text):
		e.observeTime(&t, text, o)
	case n.Parse(text):
		e.observeNumber(&n, c, o)
	case e.times == 0 && t.Parse(text):
		e.observeTime(&t, text, o)
	case t.ParseClock(text):
		e.clocks++
		if t.Abbr != "" {
			keep(&e.abbreviated, o, text)
		}
		e.timeDigits = max(e.timeDigits, t.Digits)
		e.subMicro = e.subMicro || t.Nanos%1000 != 0
		keep(&e.word, o, text)
		e.observeDistinct(text, false, o)
	default:
		e.observeText(text, c.Kind, o)
	}
}

func (e *evidence) observeText(text string, kind split.Kind, o *observer) {
	_, isBool := cell.Bool(text)
	isWord := false
	switch {
	case isBool && kind != split.String:
		e.bools++
	case cell.Missing(text):
		e.missing++
	default:
		keep(&e.word, o, text)
		isWord = !isBool
	}
	e.observeDistinct(text, isWord, o)
}

func (e *evidence) observeDistinct(text string, isWord bool, o *observer) {
	if e.varied {
		return
	}
	if e.distinct == nil {
		e.distinct, e.seed = map[uint64]bool{}, maphash.MakeSeed()
	}
	e.distinct[maphash.String(e.seed, text)] = isWord
	if len(text) > maxSymbolLen || len(e.distinct) > min(maxSymbols, symbolBudget/o.columns) {
		e.varied, e.distinct = true, nil
	}
}

func (e *evidence) observeNumber(n *cell.Number, c *split.Cell, o *observer) {
	e.forms[n.Form]++
	if c.Kind == split.String {
		e.inStrings++
	}
	if n.Code {
		keep(&e.code, o, c.Text)
	}
	if n.Form == cell.EitherPoint || n.Form == cell.EitherComma {
		keep(&e.eitherNumber, o, c.Text)
		e.whole = max(e.whole, 6)
		return
	}
	whole, scale := n.Size()
	e.observeSize(whole, scale)
	e.real = e.real || n.Real
	e.inexact = e.inexact || !n.FitsDouble()
	if whole < 8 {
		return
	}
	e.epochs[likelyUnit(n)]++
	if n.Exp > 0 && len(n.Int)+len(n.Frac) <= 6 {
		e.rounded++
	}
	if !n.Neg && n.Exp == 0 && (n.Frac == "" || n.Frac == "0") && len(n.Int) <= 18 {
		number, _ := n.Int64(0)
		e.observeDigits(n.Int, number)
	}
	if whole >= 19 && !n.Real {
		v, ok := n.Int64(0)
		e.beyondLong = e.beyondLong || !ok || v == math.MinInt64 // which the server stores as null
	}
}

func (e *evidence) observeArray(text string, o *observer) {
	if !strings.ContainsAny(text, `"{`) {
		if v, ok := cell.Literal(qwp.TypeDoubleArray, text); ok {
			if shape, _ := v.Array(); e.rank == 0 || e.rank == len(shape) {
				e.arrays, e.rank = e.arrays+1, len(shape)
				return
			}
		}
	}
	keep(&e.word, o, text)
}

// numbers counts those that can be read with a decimal mark. Without one, it
// counts those that can be read with some mark.
func (e *evidence) numbers(mark byte) int64 {
	n := e.forms[cell.Plain] + e.forms[cell.EitherPoint] + e.forms[cell.EitherComma]
	if mark != ',' {
		n += e.forms[cell.Point]
	}
	if mark != '.' {
		n += e.forms[cell.Comma]
	}
	if mark == ',' {
		n += e.forms[cell.GroupedPoint]
	}
	return n
}

// fractions reports whether some numbers have one under a decimal mark, and
// the most digits after it.
func (e *evidence) fractions(mark byte) (some bool, scale int) {
	either := cell.EitherPoint
	if mark == ',' {
		either = cell.EitherComma
	}
	if e.forms[either] > 0 {
		return true, max(e.scale, 3)
	}
	return e.real, e.scale
}

// mostly reports whether n cells of one kind give the column that type. One stray
// in a hundred is likelier to be a fault than a reason to store a million numbers
// as text, and as a bad line it is not lost.
func (e *evidence) mostly(n int64) bool {
	return n > 0 && (e.cells-e.missing-n)*100 <= e.cells
}

// largely is mostly that also allows a small file a few strays. It serves the choices
// that have no harmless way out, such as that of the timestamp.
func (e *evidence) largely(n int64) bool {
	strays := e.cells - e.missing - n
	return e.mostly(n) || n > 0 && strays <= 3 && n >= 2*strays
}

// isSmallInteger reports whether the column holds whole numbers of up to so many digits, or those with .0 after them.
func (e *evidence) isSmallInteger(digits int) bool {
	whole := !e.real || e.scale <= 1 && e.first != nil && (e.scale == 0 || strings.HasSuffix(e.first.text, ".0"))
	return e.largely(e.numbers(0)) && whole && e.usualWhole() <= digits
}
