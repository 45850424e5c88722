package ingest

import (
	"hash/maphash"
	"math"
	"strings"

	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

// A text column with more different values, or longer ones, is no SYMBOL.
const (
	maxSymbols   = 4096
	maxSymbolLen = 64
)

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
	epochs       [Nanos + 1]int64 // numbers that are likely times, by unit
	compact      int64            // numbers such as 20240425

	times      int64
	orders     [cell.EitherOrder + 1]int64
	zoneless   bool
	before1970 bool
	timeDigits int    // the most written after the second
	subMicro   bool   // some time needs nanoseconds
	lastTime   string // in ISO 8601 and UTC, and no finer than is known to be needed

	arrays int64
	rank   int

	distinct map[uint64]bool // hashes of texts; true for those that can only be text
	seed     maphash.Seed
	varied   bool // too many texts, or too long, for a SYMBOL

	word, code, eitherNumber, eitherDate example // the first of each kind
}

type example struct {
	line int
	text string
}

func (x *example) keep(line int, text string) {
	if x.line == 0 {
		*x = example{line, quote(text)}
	}
}

func (e *evidence) observe(c *split.Cell, line int) {
	if c.Kind == split.Null {
		return
	}
	e.cells++
	if !e.observeUsual(c) {
		e.observeAny(c, line)
	}
}

// observeUsual is the quick way for most cells: a word seen before, a time
// spelled like the last on the same day, or a simple number. Should such a
// time be invalid after all, it will be a bad line.
func (e *evidence) observeUsual(c *split.Cell) bool {
	const day = len("2006-01-02")
	text := c.Text
	if last := e.lastTime; last != "" && len(text) == len(last) && text[:day] == last[:day] && text[len(text)-1] == 'Z' {
		e.times++
		return true
	}
	if _, whole, scale := cell.Simple(text, false); whole > 0 && whole < 8 && c.Kind != split.String {
		e.whole, e.scale = max(e.whole, whole), max(e.scale, scale)
		if scale == 0 {
			e.forms[cell.Plain]++
		} else {
			e.forms[cell.Point]++
			e.real = true
		}
		return true
	}
	return e.distinct != nil && e.distinct[maphash.String(e.seed, text)]
}

func (e *evidence) observeAny(c *split.Cell, line int) {
	text := split.Trim(c.Text)
	var (
		n cell.Number
		t cell.Time
	)
	switch {
	case c.Kind == split.Nested:
		e.varied = true
		e.observeArray(text, line)
	case e.times > 0 && t.Parse(text):
		e.observeTime(&t, text, line)
	case n.Parse(text):
		e.observeNumber(&n, c, line)
	case e.times == 0 && t.Parse(text):
		e.observeTime(&t, text, line)
	default:
		e.observeText(text, c.Kind, line)
	}
}

func (e *evidence) observeText(text string, kind split.Kind, line int) {
	_, isBool := cell.Bool(text)
	isWord := false
	switch {
	case isBool && kind != split.String:
		e.bools++
	case cell.Missing(text):
		e.missing++
	default:
		e.word.keep(line, text)
		isWord = !isBool
	}
	if e.varied {
		return
	}
	if e.distinct == nil {
		e.distinct, e.seed = map[uint64]bool{}, maphash.MakeSeed()
	}
	e.distinct[maphash.String(e.seed, text)] = isWord
	if len(text) > maxSymbolLen || len(e.distinct) > maxSymbols {
		e.varied, e.distinct = true, nil
	}
}

func (e *evidence) observeNumber(n *cell.Number, c *split.Cell, line int) {
	e.forms[n.Form]++
	if c.Kind == split.String {
		e.inStrings++
	}
	if n.Code {
		e.code.keep(line, c.Text)
	}
	if n.Form == cell.EitherPoint || n.Form == cell.EitherComma {
		e.eitherNumber.keep(line, c.Text)
		e.whole = max(e.whole, 6)
		return
	}
	whole, scale := n.Size()
	e.whole, e.scale = max(e.whole, whole), max(e.scale, scale)
	e.real = e.real || n.Real
	e.inexact = e.inexact || !n.FitsDouble()
	if whole < 8 {
		return
	}
	e.epochs[likelyUnit(n)]++
	var t cell.Time
	if t.ParseCompact(c.Text) {
		e.compact++
	}
	if whole >= 19 && !n.Real {
		v, ok := n.Int64(0)
		e.beyondLong = e.beyondLong || !ok || v == math.MinInt64 // which the server stores as null
	}
}

// likelyUnit returns the unit in which n lies between 1973 and 2286, or 0.
// Those ranges are a factor of ten apart, so no value is in two.
func likelyUnit(n *cell.Number) EpochUnit {
	whole, _ := n.Size()
	if n.Neg || n.Code || whole < 9 || whole > 19 || whole%3 == 2 {
		return 0
	}
	return Seconds + EpochUnit((whole-9)/3)
}

func (e *evidence) observeTime(t *cell.Time, text string, line int) {
	e.times++
	e.orders[t.Order]++
	if t.Order == cell.EitherOrder {
		e.eitherDate.keep(line, text)
	}
	e.zoneless = e.zoneless || !t.Zoned
	e.before1970 = e.before1970 || t.Year() < 1970
	e.timeDigits = max(e.timeDigits, t.Digits)
	e.subMicro = e.subMicro || t.Nanos%1000 != 0
	iso := text[4] == '-' && text[len(text)-1] == 'Z'
	if iso && len(text) > len("2006-01-02") && (e.subMicro || t.Digits <= 6) && e.times%16 == 1 { // not each, as days in no order would cost a copy for every cell
		e.lastTime = strings.Clone(text)
	}
}

func (e *evidence) observeArray(text string, line int) {
	if !strings.ContainsAny(text, `"{`) {
		if v, ok := cell.Literal(qwp.TypeDoubleArray, text); ok {
			if shape, _ := v.Array(); e.rank == 0 || e.rank == len(shape) {
				e.arrays, e.rank = e.arrays+1, len(shape)
				return
			}
		}
	}
	e.word.keep(line, text)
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

// mostly reports whether n cells of one kind make the column one of that
// kind. A few strays are likelier to be faults than a reason to store a
// million numbers as text, and as bad lines they are not lost.
func (e *evidence) mostly(n int64) bool {
	strays := e.cells - e.missing - n
	return n > 0 && (strays*100 <= e.cells || strays <= 3 && n >= 2*strays)
}

// epochUnit returns the unit that nearly all the cells are likely in, or 0.
func (e *evidence) epochUnit() EpochUnit {
	for unit := Seconds; unit <= Nanos; unit++ {
		if e.mostly(e.epochs[unit]+e.times) && e.epochs[unit] > 0 {
			return unit
		}
	}
	return 0
}
