// Package ingest reads CSV, JSON, line protocol and Parquet as typed rows, in
// bounded memory.
//
// A table's column types are fixed by the first rows that it gets, so the
// input is surveyed before any row is yielded. A file is surveyed to its end
// and then read again. Of a pipe only the start can be, so there the choices
// lean to the wider type. Either way a value that its column cannot hold
// exactly is never changed to fit: its line comes back as a [BadLine].
//
// Each format yields records of text cells, so that one set of rules serves
// them all. The steps, and their files:
//
//	find, input     which files there are
//	source, detect  a file's format and layout
//	scanner, feed   its records
//	bind, table     the column of each cell
//	evidence        what the survey saw in each column
//	infer, time_*   the types and the timestamp that follow from that
//	convert, reader cells into values and rows
//
// Messages name the flags of the qferry command, which [Options] mirrors.
package ingest

import (
	"fmt"
	"time"

	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

const (
	// MaxLine is the size of the longest record. It has room for the largest
	// row that a server takes, written out as text.
	MaxLine = 8 << 20
	// MaxTables is how many tables an input may name.
	MaxTables = 1000

	// NoTimestamp is the Options.Timestamp that makes no column the designated one.
	NoTimestamp = "none"
)

// A Format is a kind of file.
type Format uint8

// The formats. The zero value is detected.
const (
	CSV  Format = iota + 1 // with any delimiter
	JSON                   // an object on each line, or an array of objects
	LineProtocol
	Parquet
)

// An EpochUnit is the unit of a time that is written as a number.
type EpochUnit uint8

// The units. The zero value is detected.
const (
	Seconds EpochUnit = iota + 1
	Millis
	Micros
	Nanos
)

// digits returns how many decimals of a second the unit stands for.
func (u EpochUnit) digits() int { return 3 * int(u-Seconds) }

func (u EpochUnit) String() string {
	return [...]string{Seconds: "seconds", Millis: "milliseconds", Micros: "microseconds", Nanos: "nanoseconds"}[u] + " since 1970"
}

// flag returns the argument of --epoch-unit that names the unit.
func (u EpochUnit) flag() string {
	return [...]string{Seconds: "s", Millis: "ms", Micros: "us", Nanos: "ns"}[u]
}

// Options say what the user knows of the input. Zero values are detected.
type Options struct {
	Table     string              // wins over _table in the input
	Timestamp string              // the designated timestamp's column, several with commas between, or NoTimestamp
	Types     map[string]qwp.Type // by column; they win over _types in the input

	Format     Format
	Encoding   string
	Delimiter  byte
	Aligned    bool // any run of blanks is one delimiter
	Escape     split.Escape
	Comment    string // what a comment starts with, or split.NoComments
	HeaderLine int
	DataLine   int
	Columns    []string // names for a file without a header
	Nulls      []string // texts that are null in every column
	Flatten    bool     // the members of nested JSON objects are columns

	DecimalMark byte
	DateOrder   cell.Order
	EpochUnit   EpochUnit
	TimeFormat  cell.Format
	Zone        *time.Location // of times without an offset; nil is UTC

	// Patience is how long to sample a pipe that does not end.
	Patience time.Duration
	// Note, if set, is told of choices that the user may want to overrule.
	Note func(string)
}

// A UsageError is one that only other Options can mend.
type UsageError struct{ Message string }

func (e *UsageError) Error() string { return e.Message }

// A BadLine is a record that gave no row. Reading goes on after it.
type BadLine struct {
	Line int    // where the record starts, from 1; in Parquet, its row
	Text string // the record, as UTF-8 and without its line end; a Parquet row as JSON
	Err  error

	source *source
	header string // of its part of a CSV file
}

func (b *BadLine) Error() string { return fmt.Sprintf("%v: %v", place{b.source, b.Line}, b.Err) }

// Unwrap returns b.Err.
func (b *BadLine) Unwrap() error { return b.Err }

// quote returns the start of a user's text, fit for a message.
func quote(s string) string {
	if len(s) > 160 {
		s = s[:160]
	}
	if runes := []rune(s); len(runes) > 40 {
		return fmt.Sprintf("%q...", string(runes[:40]))
	}
	return fmt.Sprintf("%q", s)
}
