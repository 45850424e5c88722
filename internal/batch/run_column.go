package batch

import (
	"math/bits"
	"time"
	"unsafe"

	"github.com/qferry/qferry/qwp"
)

// A runPutter stores one run, a column at a time.
type runPutter struct {
	*Batch
	room    int // left for values of varying size
	entries int // the size of new symbols
}

// putColumn stores the values that v has in n rows, from row from on, and notes in m which
// rows those are. It returns n, or the first of the rows that is out of the ordinary.
func (r *runPutter) putColumn(v *Vector, m *mark, col *column, base unsafe.Pointer, from, n int) int {
	rows := m.rows(n)
	m.dense = v.findValues(rows, base, from, n)
	if m.dense {
		first := v.element(base, from)
		if v.hasLoop() {
			return r.putValues(v, m, col, first, v.Stride, n)
		}
		if v.Form == FormOffsets && v.Type == qwp.TypeVarchar && r.putSpans(v, col, first, n) {
			return n
		}
		m.dense = false
		rows.fill(n)
	}
	for i := range rows {
		g := group{first: v.element(base, from+64*i), index: from + 64*i, rows: rows[i]}
		good := r.putGroup(v, m, col, &g)
		if good < bits.OnesCount64(g.rows) {
			return 64*i + g.rowOf(good)
		}
		rows[i] = g.rows
	}
	return n
}

// hasLoop reports whether putValues takes v's form.
func (v *Vector) hasLoop() bool {
	switch v.Form {
	case FormFixed, FormUint, FormString, FormIndex, FormTime, FormUUID, FormDecimal, FormUnscaled:
		return true
	}
	return false
}

// A group is up to 64 consecutive rows of a vector.
type group struct {
	first unsafe.Pointer // the first row's element
	index int            // and its index
	rows  uint64         // a bit for each that has a value
}

// rowOf returns which row has the group's nth value. Both count from 0.
func (g *group) rowOf(n int) int {
	rows := g.rows
	for range n {
		rows &= rows - 1
	}
	return bits.TrailingZeros64(rows)
}

// value returns the address of a row's value.
func (g *group) value(v *Vector, row int) unsafe.Pointer {
	return follow(unsafe.Add(g.first, uintptr(row)*v.Stride), v.Hops)
}

// putGroup stores the values of g, and returns how many were in order.
func (r *runPutter) putGroup(v *Vector, m *mark, col *column, g *group) int {
	switch {
	case v.Form == FormOffsets && v.Type != qwp.TypeBinary:
		return r.gatherSpans(v, m, col, g)
	case !v.hasLoop():
		return r.putStaged(v, col, g)
	case v.Form == FormString:
		return gather[string](r, v, m, col, g)
	case v.Form == FormTime:
		return gather[time.Time](r, v, m, col, g)
	case v.Form == FormDecimal:
		return gather[qwp.Decimal](r, v, m, col, g)
	}
	switch v.Param { // the other forms hold no pointers, so only their size matters
	case 1:
		return gather[uint8](r, v, m, col, g)
	case 2:
		return gather[uint16](r, v, m, col, g)
	case 4:
		return gather[uint32](r, v, m, col, g)
	case 8:
		return gather[uint64](r, v, m, col, g)
	case 16:
		return gather[[16]byte](r, v, m, col, g)
	}
	return gather[[32]byte](r, v, m, col, g)
}

// gather copies the values of g side by side, so that the loops for dense values can store them.
func gather[T any](r *runPutter, v *Vector, m *mark, col *column, g *group) int {
	var values [64]T
	first, stride, hops := g.first, v.Stride, v.Hops
	n := 0
	for rows := g.rows; rows != 0; rows &= rows - 1 {
		element := unsafe.Add(first, uintptr(bits.TrailingZeros64(rows))*stride)
		values[n&63] = *(*T)(follow(element, hops))
		n++
	}
	return r.putValues(v, m, col, unsafe.Pointer(&values), unsafe.Sizeof(values[0]), n)
}

// gatherSpans is gather for texts of FormOffsets.
func (r *runPutter) gatherSpans(v *Vector, m *mark, col *column, g *group) int {
	var texts [64]string
	n := 0
	for rows := g.rows; rows != 0; rows &= rows - 1 {
		span, ok := v.span(g.value(v, bits.TrailingZeros64(rows)))
		if !ok {
			break
		}
		texts[n] = asText(span)
		n++
	}
	return r.putValues(v, m, col, unsafe.Pointer(&texts), unsafe.Sizeof(texts[0]), n)
}

// putStaged stores values that have no loop of their own, by way of the setters of a Row. It
// takes out of g the rows whose value turns out to mean null, such as a nil slice.
func (r *runPutter) putStaged(v *Vector, col *column, g *group) (good int) {
	staged := &r.run.value
	for rows := g.rows; rows != 0; rows &= rows - 1 {
		row := bits.TrailingZeros64(rows)
		staged.Reset()
		staged.stage(v.Name, v, g.value(v, row), g.index+row)
		if staged.fault != nil {
			break
		}
		c := &staged.cells[0]
		if c.kind == 0 {
			g.rows &^= 1 << row
			continue
		}
		if c.kind != col.kind || !r.putCell(col, staged, c) {
			break
		}
		good++
	}
	if cap(staged.scratch) > r.Limit { // it has held a value that is too large to send
		staged.scratch = nil
	}
	return good
}

// putCell stores a small or large value, and reports whether it was in order.
func (r *runPutter) putCell(col *column, row *Row, c *cell) bool {
	if col.op == opSmall {
		col.putWord(c.bits, int(col.width))
		return true
	}
	value := row.bytesOf(c)
	if col.width == 0 {
		r.room -= len(value)
	}
	if r.room < 0 || col.width == decimalSize && !col.decimal.admit((*[decimalSize]byte)(value), col.kind.typ()) {
		return false
	}
	col.putLarge(value)
	return true
}
