// Package parse reads QuestDB's line protocol into rows.
//
// A line is a table, its symbols, its other fields and an optional timestamp:
//
//	trades,side=buy price=2.5,size=3i,note="a b" 1700000000000000t
//
// A backslash makes the next byte ordinary, even a line feed. A line ends with
// LF or CR, or with the input. Empty lines are skipped and have no number.
// There are no comments.
//
// The grammar is that of QuestDB 9.3. What depends on a table is left to the
// caller: names are not checked, and a row may name a column twice.
package parse

import (
	"io"
	"slices"
	"time"

	"github.com/qferry/qferry/qwp"
)

// Options says how to read. The zero value takes all that the newest protocol has.
type Options struct {
	// Version is the newest protocol version to take; the default is 3. Version
	// 2 adds binary doubles and arrays, and version 3 decimals.
	Version int
	// Precision is the unit of a designated timestamp that has no suffix: a
	// nanosecond, which is the default, or a whole number of microseconds.
	Precision time.Duration
	// MaxLine is the most bytes that a line may have, with its end. With MaxFields, it
	// bounds the Reader's memory. The default is 16 MiB.
	MaxLine int
	// MaxFields is the most symbols and other fields that a line may have, or 0 for any number.
	MaxFields int
	// Influx also takes what InfluxDB writes and QuestDB refuses or reads otherwise: unsigned
	// integers such as 1u, a slash in a name, a line feed in a string, and a backslash that escapes
	// nothing, as in C:\Users.
	Influx bool
}

var precisions = map[string]time.Duration{
	"": time.Nanosecond, "n": time.Nanosecond, "ns": time.Nanosecond, "u": time.Microsecond, "us": time.Microsecond,
	"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour,
}

// Precision returns the unit that a request's precision parameter names, and whether it names one.
func Precision(parameter string) (time.Duration, bool) {
	unit, ok := precisions[parameter]
	return unit, ok
}

// Literal is a field as its line gave it.
type Literal struct {
	Name  string
	Value qwp.Value // null if the line gave the name and no value
	Text  []byte    // an unquoted text value with its suffix; nil for any other
}

// Reader reads rows from a stream. It returns each row as soon as its line has
// ended, without waiting for more input.
type Reader struct {
	opts Options
	in   input
	err  error // the first, which every later Next returns

	line         int
	table        string
	literals     []Literal
	timestamp    qwp.Value
	hasTimeUnit  bool
	earlierNames []string // by position, so that lines of one layout share their strings
}

// NewReader returns a Reader of src.
func NewReader(src io.Reader, opts Options) *Reader {
	if opts.Version == 0 {
		opts.Version = 3
	}
	if opts.MaxLine == 0 {
		opts.MaxLine = 16 << 20
	}
	r := &Reader{opts: opts, in: newInput(src, opts.MaxLine)}
	r.in.keepBackslashes = opts.Influx
	return r
}

// Next returns the next row, which the caller may keep. Its values are SYMBOL,
// VARCHAR, BOOLEAN, LONG, DOUBLE, LONG256, DECIMAL256, DOUBLE_ARRAY or timestamps.
//
// The error is io.EOF after the last row, an [*Error] for a bad line, or the
// source's. Reading cannot go on after one, since binary values and escapes hide
// where a bad line ends.
func (r *Reader) Next() (qwp.Row, error) { return r.NextInto(nil) }

// NextInto is [Reader.Next], but puts the row's fields in the memory of fields if they fit.
func (r *Reader) NextInto(fields []qwp.Field) (qwp.Row, error) {
	if r.err == nil {
		r.err = r.readLine()
	}
	if r.err != nil {
		return qwp.Row{}, r.err
	}
	row := qwp.Row{Table: r.table, Timestamp: r.timestamp, Fields: slices.Grow(fields[:0], len(r.literals))}
	for i := range r.literals {
		if l := &r.literals[i]; !l.Value.IsNull() {
			row.Fields = append(row.Fields, qwp.Field{Name: l.Name, Value: l.Value})
		}
	}
	return row, nil
}

// Reset makes r forget its source and any error, and read text instead. It is for a caller that
// cuts its input into lines, and so can go on after a bad one.
func (r *Reader) Reset(text string) {
	r.err, r.line = nil, 0
	r.in.reset(text)
}

// Line returns the number of the last row's line, from 1.
func (r *Reader) Line() int { return r.line }

// Literals returns the last row's fields as they were written, null ones
// included. They and their Text are valid until the next call of Next.
func (r *Reader) Literals() []Literal { return r.literals }

// HasTimeUnit reports whether the last row's designated timestamp had a suffix.
// Without one, QuestDB gives a new table microseconds whatever the precision.
func (r *Reader) HasTimeUnit() bool { return r.hasTimeUnit }
