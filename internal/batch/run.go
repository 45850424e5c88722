package batch

import (
	"slices"
	"unsafe"

	"github.com/qferry/qferry/internal/wire"
)

const (
	// minRun is the fewest rows for which going column by column pays.
	minRun = 4
	// MaxRun is the most rows that are appended at a time. It keeps their structs in the
	// processor's cache from one column to the next.
	MaxRun = 1024
)

// runState is what AddRun keeps between the runs of one call.
type runState struct {
	template Row
	value    Row // stages the values that have no loop of their own
	marks    []mark
	prefetch prefetcher
	memo     *memo
}

// A mark is one column's part in a run.
type mark struct {
	// These are the column's from before the run.
	data, ends int
	decimal    decimalRange

	dense bool                // every row has a value
	words [MaxRun / 64]uint64 // otherwise, which rows do

	// codes caches, for FormIndex, the code of each dictionary entry. It is not kept
	// between calls: a caller may reuse a dictionary's memory for other texts.
	codes []code
}

// rows returns those that have a value, in a run of n that is not dense.
func (m *mark) rows(n int) rowSet { return m.words[:(n+63)/64] }

// forget drops the symbol codes that the memo and the marks have remembered.
func (s *runState) forget() {
	if s.memo == nil {
		s.memo = new(memo)
	}
	s.memo.call += 1 << 32
	if s.memo.call == 0 {
		*s.memo = memo{call: 1 << 32}
	}
	for i := range s.marks {
		s.marks[i].codes = s.marks[i].codes[:0]
	}
}

// StartRuns must precede the calls of AddRun for one set of vectors. It reports
// whether those can take any rows at all.
func (b *Batch) StartRuns(table string, vectors []Vector, rows int) bool {
	if rows < minRun || len(vectors) == 0 {
		return false
	}
	s := &b.run
	s.template.Reset()
	s.template.Table(table)
	for i := range vectors {
		s.template.add(vectors[i].Name, vectors[i].kind())
	}
	s.marks = slices.Grow(s.marks[:0], len(vectors))[:len(vectors)]
	s.prefetch.plan(vectors)
	s.forget()
	return true
}

// AddRun appends up to n rows of the vectors, from row from on, column by
// column, and stops near room more bytes. It returns how many it took. It
// leaves whatever is out of the ordinary to Add (a bad value, the end of a
// frame, a full dictionary), so after 0 the caller stages one row for that.
func (b *Batch) AddRun(vectors []Vector, base unsafe.Pointer, from, n, room int) int {
	if b.own || n < minRun {
		return 0
	}
	template := &b.run.template
	t, err := b.tableOf(template)
	if err != nil || b.gapsDependOnValues(template) {
		return 0
	}
	if cells := template.cells[:template.n]; !t.follows(cells) {
		if err := b.replan(t, cells); err != nil {
			return 0 // Add says what is wrong
		}
	}
	t.settle()
	rowSize := t.rowSize
	for i := range t.plan {
		if t.plan[i].width == 0 {
			rowSize += offsetSize
		}
	}
	room = min(room, b.Limit-b.size) - t.owed
	n = min(n, room/rowSize, MaxRun)
	if base != nil && n >= minRun {
		n = min(n, max(minStructs, structBytes/int(vectors[0].Stride+1)))
		b.run.prefetch.fetch(base, from, n)
	}
	for n >= minRun && b.fits(t, 0) {
		size, good := b.putRun(t, vectors, base, from, n, room-n*rowSize)
		if good == n {
			t.credit(b.run.marks, n)
			b.grow(t, n, t.owed+n*t.rowSize+size)
			t.planFrom = t.rows
			return n
		}
		if n*rowSize > room/2 {
			// So many rows may have left too little room for the values of varying size.
			good = max(good, n/2)
		}
		n = good
	}
	return 0
}

// putRun stores n rows, whose values of varying size may take room bytes. It returns the
// bytes that those add. If good is less than n it has stored nothing, and that row is the
// first known to stand in the way.
func (b *Batch) putRun(t *table, vectors []Vector, base unsafe.Pointer, from, n, room int) (size, good int) {
	known := b.symbols.Len()
	p := runPutter{Batch: b, room: room}
	stored := 0
	for good = n; stored < len(vectors) && good == n; stored++ {
		m, col := &b.run.marks[stored], t.plan[stored].column
		m.data, m.ends, m.decimal = len(col.data), len(col.ends), col.decimal
		good = p.putColumn(&vectors[stored], m, col, base, from, n)
		if col.width == 0 {
			size += len(col.data) - m.data + len(col.ends) - m.ends
		}
	}
	if good == n {
		good = b.firstEmptyRow(vectors, n)
	}
	if good == n {
		return size + p.entries, n
	}
	for k := range stored {
		m, col := &b.run.marks[k], t.plan[k].column
		col.data, col.ends, col.decimal = col.data[:m.data], col.ends[:m.ends], m.decimal
	}
	b.symbols.Truncate(known)
	b.run.forget()
	return 0, good
}

// firstEmptyRow returns the first row of a run that has too little to be sent, or n.
func (b *Batch) firstEmptyRow(vectors []Vector, n int) int {
	var filled [MaxRun / 64]uint64
	for k := range vectors {
		m := &b.run.marks[k]
		switch {
		case vectors[k].Designated && b.gaps&wire.NoEmptyRows != 0:
		case m.dense:
			return n
		default:
			for i, word := range m.rows(n) {
				filled[i] |= word
			}
		}
	}
	return min(rowSet(filled[:]).firstMissing(), n)
}

// credit notes which of the n rows of a run have a value in each column.
func (t *table) credit(marks []mark, n int) {
	for k := range marks {
		if m, present := &marks[k], &t.plan[k].column.present; m.dense {
			present.addRange(t.rows, t.rows+n)
		} else {
			present.addSet(t.rows, m.rows(n))
		}
	}
}
