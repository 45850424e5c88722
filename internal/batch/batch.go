// Package batch turns rows into QWP frames. It is the hot path: it allocates
// nothing in steady state, and does no I/O and no locking.
//
// A [Row] stages values. [Batch.Add] checks the row and appends it to its
// table's columns, whole or not at all: by the table's plan if it has the columns of
// the rows before it, and otherwise as a loose row. [Batch.AddRun] does the same for
// many rows at once, from [Vector]s. All fill the same columns, which one encoder
// writes straight into the slot.
//
// A batch tracks an upper bound on the frame that it is filling. When a row
// would take that past the limit, the frame is encoded and held, and another
// begins.
package batch

import (
	"errors"
	"fmt"

	"github.com/qferry/qferry/internal/position"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/wire"
)

// Options are a batch's settings.
type Options struct {
	// Limit is the size of the largest frame. It may change between rows.
	Limit       int
	MaxNameLen  int
	MaxSymbols  int
	InitialSize int  // bytes shared out among the first columns
	Deferred    bool // frames belong to transactions
	// Shadowed is told, once for each table, of a row that has both a designated
	// timestamp and a column with the name that the server gives to one. It may be
	// nil, and must not block.
	Shadowed func(table, column string)
}

const (
	// maxDictionary bounds the memory that symbols take.
	maxDictionary = 64 << 20
	// maxTables is well within what the server allows a connection.
	maxTables = 4096
	// frameOverhead is the header and the two varints of the symbol delta.
	frameOverhead = wire.HeaderSize + 6
)

// A Batch holds finished rows that are not yet in the slot.
type Batch struct {
	Options

	gaps wire.Gaps

	// The open frame.
	last    *table
	planned *Row // whose shape last's plan has, unless it is reshaped
	rows    int
	size    int      // an upper bound
	active  []*table // those with an open block
	closed  []byte   // blocks that could take no more rows
	blocks  int      // in closed
	own     bool     // its columns have dictionaries of their own
	order   position.Order

	symbols   *dictionary
	defined   int       // by earlier frames
	fresh     []*column // whose own dictionaries the present row has added to
	exhausted bool      // symbols can take no more

	held               []heldFrame // oldest first
	heldRows, heldSize int

	tables names[table]
	passed int64 // bytes of ended frames, new names and new room for pending cells, since shed last looked
	run    runState
}

// New returns an empty batch whose frames continue dict.
func New(o Options, dict symbols.List) *Batch {
	return &Batch{
		Options: o, last: &table{}, size: frameOverhead,
		symbols: newDictionary(dict), defined: dict.Len(),
	}
}

// Len returns the number of rows.
func (b *Batch) Len() int { return b.rows + b.heldRows }

// Size returns an upper bound on the bytes of all frames.
func (b *Batch) Size() int { return b.size + b.heldSize }

// Reasons why a row's values were not stored. The last two may only call for a
// fresh start.
var (
	errUTF8      = errors.New("the text is not valid UTF-8")
	errTooLarge  = errors.New("the row is too large to send")
	errBlockFull = errors.New("the decimal has too many digits for its type")
	errDictFull  = errors.New("the dictionary is full")
)

// Add appends r, or returns an error matching [ErrInvalidRow] and leaves the
// batch's rows as they were.
func (b *Batch) Add(r *Row) error {
	t := b.last
	if r.reshaped || !r.started || b.planned != r || r.n != len(t.plan) {
		var err error
		t, err = b.tableOf(r)
		if err != nil {
			return err
		}
		if !t.follows(r.cells[:r.n]) {
			if b.addLoose(t, r) {
				return nil
			}
			if err := b.replan(t, r.cells[:r.n]); err != nil {
				return b.refuse(err)
			}
		}
		b.expect(r)
	}
	size := 0
	if n := b.symbols.findShort(r.cells, t.symbols); n < len(t.symbols) || b.own || len(t.others) > 0 || !b.fits(t, t.owed+t.rowSize) {
		var err error
		size, err = b.admit(t, r, b.findSymbols(t.symbols[n:], r.cells))
		if err != nil {
			return b.refuse(err)
		}
		t.putOthers(r)
	}
	cells := r.cells[:r.n]
	if cap(t.pending)-len(t.pending) < len(cells) { // checked here, so that putSmalls is inlined
		b.makePending(t, len(cells))
	}
	t.putSmalls(cells)
	b.grow(t, 1, size+t.owed+t.rowSize)
	return nil
}

func (b *Batch) fits(t *table, size int) bool {
	return size <= b.Limit-b.size && (t.rows > 0 || len(b.active) < maxTables)
}

func (b *Batch) grow(t *table, rows, size int) {
	if t.rows == 0 {
		t.name, b.active = t.asked, append(b.active, t)
	}
	t.rows, t.owed = t.rows+rows, 0
	b.rows, b.size = b.rows+rows, b.size+size
}

// tableOf checks what does not depend on a row's columns, and returns its table.
func (b *Batch) tableOf(r *Row) (*table, error) {
	b.planned = nil
	if !r.started {
		return nil, fmt.Errorf("%w: %w", ErrInvalidRow, errNoTable)
	}
	if r.fault != nil {
		return nil, invalid(r.table, r.faultColumn, r.fault)
	}
	if b.gaps != 0 {
		if err := b.checkGaps(r); err != nil {
			return nil, err
		}
	}
	if r.table != "" && identical(b.last.asked, r.table) {
		return b.last, nil
	}
	return b.turnTo(r.table)
}

// expect notes that r follows the plan of b.last, so that its next row needs no checks if it
// has the same shape.
func (b *Batch) expect(r *Row) {
	if b.gaps == 0 || !b.gapsDependOnValues(r) {
		b.planned = r
		r.reshaped = false
	}
}

// turnTo makes the table of that name b.last, and returns it.
func (b *Batch) turnTo(name string) (*table, error) {
	t := b.tables.find(name)
	if t == nil {
		if err := wire.CheckTableName(name, b.MaxNameLen); err != nil {
			return nil, invalid(name, "", err)
		}
		if len(b.tables.values) > 4*maxTables {
			b.tables.forget(func(t *table) bool { return t.rows == 0 })
		}
		b.passed += nameCost
		t = b.tables.add(name, func() *table { return new(table) })
		t.owed += max(0, len(name)-t.nameSize)
		t.nameSize = max(t.nameSize, len(name))
	}
	if t != b.last {
		b.noteOrder()
		b.last = t
	}
	t.asked = name
	return t, nil
}
