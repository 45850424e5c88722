package batch

import (
	"errors"
	"fmt"
	"slices"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// A step is one cell of a table's plan.
type step struct {
	name   string
	column *column
	layout
}

// A layout says how values of one kind are stored.
type layout struct {
	kind  kind
	op    op
	width uint8 // of a value at most, or 0 if that has no bound
}

// An op is where a value is staged.
type op uint8

const (
	opSmall op = iota // cell.bits
	opSymbol
	opString
	opLarge // in Row.scratch
	opNull
)

func layoutOf(k kind) layout {
	switch width := uint8(k.width()); {
	case k == 0:
		return layout{k, opNull, 0}
	case k.typ() == qwp.TypeSymbol:
		return layout{k, opSymbol, maxCode}
	case k.typ() == qwp.TypeVarchar:
		return layout{k, opString, 0}
	case width == 0 || width > 8:
		return layout{k, opLarge, width}
	default:
		return layout{k, opSmall, width}
	}
}

// Upper bounds on what a block and a column take beyond names and values. The
// first also keeps a frame's blocks countable in 16 bits.
const (
	blockOverhead  = 32
	columnOverhead = 10
)

var (
	errTwice    = errors.New("it is given twice (names are the same in any letter case)")
	errTwoTimes = errors.New("the designated timestamp is given twice")
	errNoValues = errors.New("the row has no values and no timestamp")
)

// follows reports whether the table has a plan, and the cells are that plan's.
func (t *table) follows(cells []cell) bool {
	if len(cells) != len(t.plan) {
		return false
	}
	for i := range cells {
		if s, c := &t.plan[i], &cells[i]; s.kind != c.kind || !identical(s.name, c.name) && s.name != c.name {
			return false
		}
	}
	return len(cells) > 0
}

// dropPlan leaves the table with no plan and no pending rows.
func (t *table) dropPlan() {
	t.settle()
	t.plan = t.plan[:0]
}

// replan makes cells the plan, starting another block if they do not fit this one. After an
// error the table has no plan.
func (b *Batch) replan(t *table, cells []cell) error {
	t.dropPlan()
	t.repeats = 0
	if len(t.known.values) > 2*qwp.MaxColumns { // names without end
		b.closeBlock(t)
		t.known = names[column]{}
		t.hints = nil
	}
	t.serial++
	plan := t.plan
	values, joining, clash := 0, 0, false
	for i := range cells {
		c := &cells[i]
		col, err := b.column(t, c)
		switch {
		case err != nil:
		case col.seen == t.serial && col == &t.designated:
			err = errTwoTimes
		case col.seen == t.serial:
			err = errTwice
		case c.kind == 0:
		case col.present.count == 0:
			joining++
		case col.kind == c.kind:
		case c.kind.typ() == qwp.TypeDoubleArray && col.kind.typ() == qwp.TypeDoubleArray:
			err = fmt.Errorf("the array has %d dimensions, and earlier rows have %d", c.kind.param(), col.kind.param())
		default:
			clash = true
		}
		if err != nil {
			return invalid(t.asked, c.name, err)
		}
		col.seen = t.serial
		plan = append(plan, step{c.name, col, layoutOf(c.kind)})
		if c.kind != 0 {
			values++
		}
	}
	switch {
	case values == 0:
		return invalid(t.asked, "", errNoValues)
	case values > qwp.MaxColumns:
		return invalid(t.asked, "", fmt.Errorf("the row has %d columns, and the server takes %d", values, qwp.MaxColumns))
	}

	t.columns = slices.DeleteFunc(t.columns, func(c *column) bool { return c.present.count == 0 })
	if clash || len(t.columns)+joining > qwp.MaxColumns {
		b.closeBlock(t)
	}
	t.plan, t.symbols, t.others = plan, t.symbols[:0], t.others[:0]
	for i := range plan {
		switch plan[i].op {
		case opSymbol:
			t.symbols = append(t.symbols, i)
		case opString, opLarge:
			t.others = append(t.others, i)
		}
	}
	t.adopt()
	b.checkShadow(t, cells)
	return nil
}

// column finds or makes the column for a cell.
func (b *Batch) column(t *table, c *cell) (*column, error) {
	switch {
	case c.kind&designatedKind != 0:
		return &t.designated, nil
	case c.name == "":
		return nil, fmt.Errorf("a column: %w", errEmptyName)
	}
	if col := t.known.find(c.name); col != nil {
		return col, nil
	}
	if err := wire.CheckColumnName(c.name, b.MaxNameLen); err != nil {
		return nil, err
	}
	b.noteName(t, c.name)
	b.passed += nameCost
	return t.known.add(c.name, func() *column {
		share := min(b.InitialSize, 4<<10)
		b.InitialSize -= share
		return &column{id: len(t.known.values) + 1, data: make([]byte, 0, share)}
	}), nil
}

// adopt adds the plan's new columns to the block, and sizes its rows.
func (t *table) adopt() {
	t.owed = 0
	if t.rows == 0 {
		t.owed = blockOverhead + t.nameSize
	}
	values := 0
	for i := range t.plan {
		s := &t.plan[i]
		values += int(s.width)
		if col := s.column; s.op != opNull && col.present.count == 0 {
			col.name = s.name
			col.layout = s.layout
			col.decimal = decimalRange{} // a refused row may have widened it, for another type
			t.columns = append(t.columns, col)
			t.owed += columnOverhead + len(s.name) + t.rows/8
		}
	}
	t.rowSize = t.sizeOfRow(values)
}

// sizeOfRow returns an upper bound on a row whose values take so many bytes.
func (t *table) sizeOfRow(values int) int {
	const least = 3 // so that a full frame has fewer rows than a block may
	bitmaps := (len(t.columns) + 7) / 8
	return max(least, values+bitmaps)
}
