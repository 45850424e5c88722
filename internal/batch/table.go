package batch

import (
	"encoding/binary"
	"slices"

	"github.com/qferry/qferry/internal/position"
)

// A table collects the open block of one table. It outlives the block, so that
// names are checked once and the next row's columns can be predicted.
type table struct {
	asked string // the name as last given

	// plan is the previous row's columns, or empty. A row with the same ones needs no
	// lookup, no check of names and no null bookkeeping.
	plan     []step
	symbols  []int    // which of its steps are symbols
	others   []int    // and which are strings or large
	planFrom int      // the first row that is pending
	pending  []uint64 // the cells' bits of those rows, one row after another
	rowSize  int      // an upper bound on a row, but for values of varying size
	owed     int      // likewise for what the next row adds to the block's schema

	// These serve rows that do not follow a plan.
	hints   []*column // by a hash of the address of the column's name
	shape   int       // a hash of the previous row's columns
	repeats int       // how many rows before that one had the same

	rows    int
	inOrder position.Table // what Batch.order knows of it

	name     string    // as this block spells it
	nameSize int       // of its longest spelling
	columns  []*column // in this block; some may have no value yet

	known      names[column]
	designated column
	serial     int // goes up for each row whose columns are looked up
	shadow     shadow
}

// settle completes the columns with the pending rows.
func (t *table) settle() {
	if t.planFrom == t.rows {
		return
	}
	t.spread()
	for i := range t.plan {
		if s := &t.plan[i]; s.op != opNull {
			s.column.present.addRange(t.planFrom, t.rows)
		}
	}
	t.planFrom = t.rows
}

// restart empties the block and keeps the plan.
func (t *table) restart() {
	for _, c := range t.columns {
		c.reset()
	}
	t.rows, t.planFrom, t.columns, t.pending = 0, 0, t.columns[:0], t.pending[:0]
	t.adopt()
}

func appendText(dst []byte, s string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}

// encode appends the block. The designated timestamp goes last, which is where
// the server then puts it in a new table.
func (t *table) encode(dst []byte, ownDictionaries bool) []byte {
	t.settle()
	if i := slices.Index(t.columns, &t.designated); i >= 0 && i < len(t.columns)-1 {
		t.columns = append(slices.Delete(t.columns, i, i+1), &t.designated)
	}
	n := 0
	for _, c := range t.columns {
		n += min(c.present.count, 1)
	}
	dst = binary.AppendUvarint(binary.AppendUvarint(appendText(dst, t.name), uint64(t.rows)), uint64(n))
	for _, c := range t.columns {
		if c.present.count > 0 {
			dst = append(appendText(dst, c.name), byte(c.kind.typ()))
		}
	}
	for _, c := range t.columns {
		if c.present.count > 0 {
			dst = c.encode(dst, t.rows, ownDictionaries)
		}
	}
	return dst
}
