// Package lineproto turns QWP frames into the line protocol that QuestDB takes
// over HTTP. It does no I/O, and allocates nothing in steady state.
//
// Each row becomes one line, in the order of the frame:
//
//	table,symbol=text,symbol=text column=value,column=value timestamp
//
// A null is left out. A value that cannot arrive exactly is an error.
package lineproto

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// MaxVersion is the newest version that an Encoder writes.
const MaxVersion = 3

// A Dialect is what one server understands.
type Dialect struct {
	// Version 1 is all text. 2 adds binary doubles and arrays, and 3 decimals.
	Version int
	Nanos   bool // the server can store nanoseconds
}

// Gaps returns the values that cannot be written in d.
func (d Dialect) Gaps() wire.Gaps {
	gaps := wire.NoBinary | wire.NoEmptyRows
	if d.Version < 2 {
		gaps |= wire.NoArrays
	}
	if d.Version < 3 {
		gaps |= wire.NoDecimals
	}
	if !d.Nanos {
		gaps |= wire.NoNanos
	}
	return gaps
}

// ErrUnreadable is matched by the error for a frame that is malformed, or uses
// a symbol that is not known.
var ErrUnreadable = errors.New("a stored frame cannot be read")

// An Encoder writes lines. It keeps only scratch space between calls.
type Encoder struct {
	Dialect Dialect

	gaps      wire.Gaps
	symbols   symbolTexts
	onlyTable []byte

	// The present block.
	names      []byte // holds the labels' texts
	table      label
	tags       []column // the symbols, which come first in a line
	fields     []column
	designated []column // one or none
}

// Append appends a line for each row of a frame whose symbol ids refer to dict,
// and returns how many. An error that does not match [ErrUnreadable] is about
// the row after those. After any error, what was appended is of no use.
func (e *Encoder) Append(dst []byte, h *wire.Head, dict *symbols.Dictionary) (out []byte, rows int, err error) {
	e.gaps = e.Dialect.Gaps()
	if e.symbols.recent == nil {
		e.symbols.recent = new(recentSymbols)
	}
	e.symbols.load(h.DeltaStart, h.DeltaCount, h.Delta, dict)
	r := wire.Reader{Rest: h.Blocks}
	for i := range h.Tables {
		block := e.readBlock(&r, h.Flags)
		if r.Err != nil {
			return dst, rows, fmt.Errorf("%w: %w", ErrUnreadable, r.Err)
		}
		if i == 0 {
			e.onlyTable = append(e.onlyTable[:0], block.Table...)
		} else if !bytes.Equal(e.onlyTable, block.Table) {
			e.onlyTable = e.onlyTable[:0]
		}
		for row := range block.Rows {
			dst, err = e.appendLine(dst, row)
			if err != nil {
				return dst, rows, fmt.Errorf("table %q: %w", block.Table, err)
			}
			rows++
		}
	}
	return dst, rows, nil
}

// OnlyTable returns the table of the latest frame's rows, or nothing if they were
// of several. It is valid until the next call of Append.
func (e *Encoder) OnlyTable() []byte { return e.onlyTable }

// readBlock reads a block, and sorts its columns by their place in a line.
func (e *Encoder) readBlock(r *wire.Reader, flags byte) wire.Block {
	block := r.Block()
	schema := r.Schema(block.Columns)
	e.names = appendName(e.names[:0], block.Table)
	e.table = newLabel(e.names)
	e.tags = e.tags[:0]
	e.fields = e.fields[:0]
	e.designated = e.designated[:0]
	for i := 0; i < block.Columns && r.Err == nil; i++ {
		name, typ := schema.ColumnDef()
		c := column{Column: r.Column(typ, block.Rows, flags), name: name, typ: typ, label: e.columnLabel(name)}
		switch {
		case typ == wire.Symbol:
			c.symbols = &e.symbols
			if flags&wire.FlagDelta == 0 {
				c.symbols = new(symbolTexts)
				c.symbols.load(0, c.Param, c.Index, new(symbols.Dictionary))
			}
			e.tags = append(e.tags, c)
		case len(name) == 0 && (typ == wire.Timestamp || typ == wire.TimestampNanos):
			e.designated = append(e.designated[:0], c)
		default:
			e.fields = append(e.fields, c)
		}
	}
	return block
}

func (e *Encoder) columnLabel(name []byte) label {
	start := len(e.names)
	e.names = append(e.names, ',')
	e.names = appendName(e.names, name)
	e.names = append(e.names, '=')
	return newLabel(e.names[start:])
}

func (e *Encoder) appendLine(dst []byte, row int) (_ []byte, err error) {
	dst = e.table.appendTo(dst)
	afterTable := len(dst)
	for i := range e.tags {
		c := &e.tags[i]
		if c.null(row) {
			continue
		}
		var known bool
		dst = c.label.appendTo(dst)
		dst, known = c.symbols.appendTo(dst, c.nextID())
		if !known {
			return dst, fmt.Errorf("%w: column %q: %w", ErrUnreadable, c.name, qwp.ErrUnknownSymbol)
		}
	}

	afterTags := len(dst)
	for i := range e.fields {
		c := &e.fields[i]
		if c.null(row) {
			continue
		}
		before := len(dst)
		dst = c.label.appendTo(dst)
		dst, err = e.appendValue(dst, c)
		switch {
		case err == nil:
		case errors.Is(err, errNull):
			dst = dst[:before]
		default:
			return dst, fmt.Errorf("column %q: %w", c.name, err)
		}
	}
	if len(dst) == afterTable {
		return dst, wire.ErrEmptyRow
	}
	if len(dst) > afterTags {
		dst[afterTags] = ' ' // in place of the first label's comma
	}

	if len(e.designated) > 0 && !e.designated[0].null(row) {
		dst = append(dst, ' ')
		dst, err = e.appendTime(dst, &e.designated[0])
		if err != nil {
			return dst, fmt.Errorf("the designated timestamp: %w", err)
		}
	}
	return append(dst, '\n'), nil
}
