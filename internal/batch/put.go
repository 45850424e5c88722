package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/qwp"
)

// A row is stored in two passes. The first gives its symbols their codes and
// checks and measures its other values; all that it may have to take back is new
// dictionary entries. The second cannot fail.

// findSymbols goes on where findShort stopped. It returns false if a symbol is
// not known.
func (b *Batch) findSymbols(places []int, cells []cell) bool {
	for len(places) > 0 && !b.own {
		c := &cells[places[0]]
		if c.bits = uint64(b.symbols.find(c.text)); c.bits == 0 {
			return false
		}
		places = places[1+b.symbols.findShort(cells, places[1:]):]
	}
	return !b.own
}

// admit completes the first pass, starting another block or frame if need be.
// It returns the bytes that the row's texts and large values add. found is the
// result of findSymbols.
func (b *Batch) admit(t *table, r *Row, found bool) (int, error) {
	for ; ; found = false {
		known := b.symbols.Len()
		b.fresh = b.fresh[:0]
		size, at, err := b.measure(t, r)
		var entries int
		if err == nil && !found {
			entries, at, err = b.defineSymbols(t, r.cells)
		}
		if size += entries; err == nil && b.fits(t, size+t.owed+t.rowSize) {
			return size, nil
		}
		if err == nil && size > b.Limit {
			err = errTooLarge
		}
		b.undefine(known)
		if err := b.makeRoom(t, r, at, err); err != nil {
			return 0, err
		}
	}
}

// measure checks the values that are neither small nor symbols. After an error,
// at is the cell at fault.
func (b *Batch) measure(t *table, r *Row) (size, at int, err error) {
	for _, i := range t.others {
		s, c := &t.plan[i], &r.cells[i]
		switch {
		case s.op == opString && len(c.text) <= b.Limit && !validText(c.text):
			return 0, i, errUTF8
		case s.op == opString:
			size += min(len(c.text), b.Limit) + offsetSize
		case s.width == 0:
			size += min(len(r.bytesOf(c)), b.Limit) + offsetSize
		case s.width == decimalSize && !s.column.decimal.admit((*[decimalSize]byte)(r.bytesOf(c)), s.kind.typ()):
			return 0, i, errBlockFull
		}
		if size > b.Limit {
			return 0, i, errTooLarge
		}
	}
	return size, 0, nil
}

func (b *Batch) defineSymbols(t *table, cells []cell) (size, at int, err error) {
	for _, i := range t.symbols {
		s, c := &t.plan[i], &cells[i]
		code, added, err := b.intern(s.column, c.text)
		if err != nil {
			return 0, i, err
		}
		c.bits, size = uint64(code), size+added
		if b.own && added > 0 {
			b.fresh = append(b.fresh, s.column)
		}
		if size > b.Limit {
			return 0, i, errTooLarge
		}
	}
	return size, 0, nil
}

// undefine takes back the entries of a row that was not stored.
func (b *Batch) undefine(known int) {
	b.symbols.Truncate(known)
	for _, col := range b.fresh {
		col.dict.Truncate(col.dict.Len() - 1)
	}
}

// putSmalls stores the row's small values and symbols. They go into the columns
// later, by spread, which costs a third of doing so now. t.pending must have room.
func (t *table) putSmalls(cells []cell) {
	at := len(t.pending)
	t.pending = t.pending[:at+len(cells)]
	row := t.pending[at:][:len(cells)]
	for i := range cells {
		row[i] = cells[i].bits
	}
}

// makePending makes room for n more pending cells. A null takes a cell but no
// room in the frame, so the frame's limit does not bound them.
func (b *Batch) makePending(t *table, n int) {
	const most = 1 << 17
	if len(t.pending) >= most {
		t.settle()
	}
	before := cap(t.pending)
	t.pending = slices.Grow(t.pending, n)
	b.passed += 8 * int64(cap(t.pending)-before)
}

// spread moves the pending rows' values into their columns.
func (t *table) spread() {
	pending, stride := t.pending, len(t.plan)
	for i := range t.plan {
		s := &t.plan[i]
		if s.op != opSmall && s.op != opSymbol {
			continue
		}
		col := s.column
		out, used := col.room(8*(t.rows-t.planFrom)), 0
		if width := int(s.width); s.op == opSymbol {
			for k := uint(i); k < uint(len(pending)); k += uint(stride) {
				le.PutUint32(out[used:used+4], uint32(pending[k]))
				used += code(pending[k]).Len()
			}
		} else {
			for k := uint(i); k < uint(len(pending)); k += uint(stride) {
				le.PutUint64(out[used:used+8], pending[k])
				used += width
			}
		}
		col.data = col.data[:len(col.data)+used]
	}
	t.pending = pending[:0]
}

func (t *table) putOthers(r *Row) {
	for _, i := range t.others {
		s, c := &t.plan[i], &r.cells[i]
		if s.op == opString {
			s.column.putString(c.text)
		} else {
			s.column.putLarge(r.bytesOf(c))
		}
	}
}

// intern returns the code of a text. added is the size of its entry, if that is new.
func (b *Batch) intern(col *column, text string) (code code, added int, err error) {
	dict := b.symbols
	if b.own {
		if col.dict == nil {
			col.dict = newDictionary(symbols.List{})
		}
		dict = col.dict
	}
	if code := dict.find(text); code != 0 {
		return code, 0, nil
	}
	switch {
	case len(text) > b.Limit:
		return 0, 0, errTooLarge
	case !utf8.ValidString(text):
		return 0, 0, errUTF8
	case !b.own && (dict.Len() >= b.MaxSymbols || dict.Size()+len(text) > maxDictionary):
		return 0, 0, errDictFull
	}
	return dict.insert(text), len(text) + binary.MaxVarintLen32, nil
}

// makeRoom deals with the reason why a row was not stored: cell n's, or with nil
// a lack of room. It returns an error if trying again cannot help.
func (b *Batch) makeRoom(t *table, r *Row, n int, why error) error {
	switch {
	case errors.Is(why, errDictFull):
		b.exhausted = true
		b.hold()
	case errors.Is(why, errBlockFull) && t.rows > 0:
		b.closeBlock(t)
	case errors.Is(why, errBlockFull) && t.plan[n].column.decimal != (decimalRange{}):
		t.restart() // what stands in its way is from a row that was taken back
	case why == nil && b.rows > 0:
		b.hold()
	case why == nil || errors.Is(why, errTooLarge):
		column := r.largest()
		r.scratch = nil // it may be huge
		return invalid(r.table, column, fmt.Errorf("%w: a message may have %d bytes", errTooLarge, b.Limit))
	default:
		return invalid(r.table, r.cells[n].name, why)
	}
	return nil
}

// largest returns the name of the row's largest value.
func (r *Row) largest() (name string) {
	most := -1
	for i := range r.n {
		c := &r.cells[i]
		size := 0
		switch c.kind.typ() {
		case qwp.TypeSymbol, qwp.TypeVarchar:
			size = len(c.text)
		case qwp.TypeBinary, qwp.TypeDoubleArray:
			size = len(r.bytesOf(c))
		}
		if size > most {
			name, most = c.name, size
		}
	}
	return name
}

// validText is utf8.ValidString, but passes ASCII in fewer, better predicted steps.
func validText(s string) bool {
	const word, step = 8, 32
	b := []byte(s) // no copy, as it is only read
	var all uint64
	switch n := len(b); {
	case n < word:
		return utf8.ValidString(s)
	case n <= 2*word:
		all = le.Uint64(b) | le.Uint64(b[n-word:])
	case n < step:
		all = le.Uint64(b) | le.Uint64(b[word:]) | le.Uint64(b[n-2*word:]) | le.Uint64(b[n-word:])
	default:
		or := func(b *[step]byte) uint64 {
			return le.Uint64(b[:]) | le.Uint64(b[8:]) | le.Uint64(b[16:]) | le.Uint64(b[24:])
		}
		all = or((*[step]byte)(b[n-step:]))
		for ; len(b) > step; b = b[step:] {
			all |= or((*[step]byte)(b))
		}
	}
	return all&0x8080808080808080 == 0 || utf8.ValidString(s)
}
