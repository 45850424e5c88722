package batch

import (
	"unsafe"
)

// A plan pays only if many rows follow it. Rows with optional columns, or columns in
// varying order, are loose instead: each value goes straight into its column.

// repeatsForPlan is how many loose rows must have the same columns before they get a plan.
const repeatsForPlan = 8

// addLoose appends a row that does not follow t's plan, in one pass. It takes only ordinary
// rows: the block has their columns and the dictionary their symbols, and they fit. Otherwise
// it reports false and has stored nothing, and the row needs a plan.
func (b *Batch) addLoose(t *table, r *Row) bool {
	// Only replan looks for a column that shadows the designated timestamp.
	if t.rows == 0 || t.repeats >= repeatsForPlan || b.own || t.shadow == shadowPossible {
		return false
	}
	if len(t.plan) > 0 {
		t.dropPlan()
	}
	t.sizeHints()
	t.serial++
	cells, hints, serial, row := r.cells[:r.n], t.hints, t.serial, t.rows
	size, shape := 0, 0
	for i := range cells {
		c := &cells[i]
		col := hints[hintOf(c.name, len(hints))]
		if col == nil || !identical(col.name, c.name) {
			col = t.lookUp(c)
		}
		if col == nil || col.seen == serial {
			return t.takeBack()
		}
		col.seen = serial
		col.beforeRow = len(col.data)
		shape = shape*31 + col.id
		switch {
		case c.kind != col.kind || col.present.count == 0: // in order only for a null
			if c.kind != 0 || col == &t.designated {
				return t.takeBack()
			}
			shape++ // a null makes another shape than a value does
			continue
		case col.op == opSmall:
			col.putWord(c.bits, int(col.width))
			size += int(col.width)
		case col.op == opSymbol:
			code := b.symbols.find(c.text)
			if code == 0 {
				return t.takeBack()
			}
			col.putWord(uint64(code), code.Len())
			size += code.Len()
		default:
			added := b.putLoose(col, r, c)
			if added == 0 {
				return t.takeBack()
			}
			size += added
		}
		col.present.add(row)
	}
	if size == 0 || t.sizeOfRow(size) > b.Limit-b.size {
		return t.takeBack()
	}
	b.grow(t, 1, t.sizeOfRow(size))
	t.planFrom = t.rows
	t.repeats++
	if shape != t.shape {
		t.repeats = 0
	}
	t.shape = shape
	return true
}

// putLoose stores a string or a large value. It returns an upper bound on the bytes that this
// adds, or 0 if the value is out of the ordinary and has not been stored.
func (b *Batch) putLoose(col *column, r *Row, c *cell) int {
	if col.op == opString {
		if len(c.text) > b.Limit-b.size || !validText(c.text) {
			return 0
		}
		col.putString(c.text)
		return len(c.text) + offsetSize
	}
	value := r.bytesOf(c)
	if len(value) > b.Limit-b.size || col.width == decimalSize && !col.decimal.holds((*[decimalSize]byte)(value)) {
		return 0
	}
	col.putLarge(value)
	return len(value) + offsetSize
}

// takeBack removes what has been stored of a loose row, and returns false.
func (t *table) takeBack() bool {
	for _, col := range t.columns {
		if col.present.remove(t.rows) {
			col.data = col.data[:col.beforeRow]
			col.ends = col.ends[:max(0, len(col.ends)-offsetSize)]
		}
	}
	return false
}

// sizeHints makes t.hints so sparse that two names seldom share a place.
func (t *table) sizeHints() {
	const placesForEach = 8
	if want := placesForEach * (len(t.known.values) + 1); len(t.hints) < want {
		t.hints = make([]*column, 2*want) // twice that, so that it seldom grows
	}
}

// hintOf returns a name's place among so many hints. It goes by the address, as a constant name always
// has the same one, and that is found in a third of the time that its content is.
func hintOf(name string, places int) int {
	address := uint64(uintptr(unsafe.Pointer(unsafe.StringData(name))))
	return int(address * addressMixer >> 32 * uint64(places) >> 32)
}

// lookUp returns the column of a cell, or nil if its name has not been seen.
func (t *table) lookUp(c *cell) *column {
	col := &t.designated
	if c.kind&designatedKind == 0 {
		col = t.known.find(c.name)
	}
	if col != nil && identical(col.name, c.name) {
		t.hints[hintOf(c.name, len(t.hints))] = col
	}
	return col
}
