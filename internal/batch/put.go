package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/qwp"
)

// put stores a row that follows t's plan. It returns the bytes that its values
// of varying size add, and how many cells it stored.
func (b *Batch) put(t *table, r *Row) (size, stored int, err error) {
	cells := r.cells
	plan := t.plan[:len(cells)]
	for i := range cells {
		s, c := &plan[i], &cells[i]
		col := s.column
		switch s.op {
		case opSmall:
			col.putSmall(c.bits, int(s.width))
		case opSymbol:
			id := b.symbols.Find(c.text)
			if id < 0 || b.own {
				var added int
				if id, added, err = b.intern(col, c.text); err != nil {
					return size, i, err
				}
				size += added
				c.bits = uint64(min(added, 1)) << 8
			}
			bits, n := varint(uint32(id))
			col.putSmall(uint64(bits), n)
			c.bits = c.bits&^0xFF | uint64(n) // for unput
			size += n
		case opString:
			if len(c.text) > b.Limit {
				return size, i, errFrameFull
			}
			if !utf8.ValidString(c.text) {
				return size, i, errUTF8
			}
			col.data = append(col.data, c.text...)
			col.ends = le.AppendUint32(col.ends, uint32(len(col.data)))
			size += len(c.text) + 4
		case opLarge:
			value := r.bytesOf(c)
			if s.width == decimalSize && !col.admit(value) {
				return size, i, errBlockFull
			}
			if len(value) > b.Limit {
				return size, i, errFrameFull
			}
			col.data = append(col.data, value...)
			if s.kind.typ() == qwp.TypeBinary {
				col.ends = le.AppendUint32(col.ends, uint32(len(col.data)))
			}
			if s.width == 0 {
				size += len(value) + 4
			}
		}
	}
	return size, len(cells), nil
}

// intern gives an id to a text that the shared dictionary lacks or cannot be
// asked for. added is the size of its entry, if that is new.
func (b *Batch) intern(col *column, text string) (id, added int, err error) {
	dict := b.symbols
	if b.own {
		if col.dict == nil {
			col.dict = symbols.NewTable(symbols.List{})
		}
		dict = col.dict
		if id := dict.Find(text); id >= 0 {
			return id, 0, nil
		}
	}
	switch {
	case len(text) > b.Limit:
		return 0, 0, errFrameFull
	case !utf8.ValidString(text):
		return 0, 0, errUTF8
	case !b.own && (dict.Len() >= b.MaxSymbols || dict.Size()+len(text) > maxDictionary):
		return 0, 0, errDictFull
	}
	return dict.Insert(text), len(text) + binary.MaxVarintLen32, nil
}

// unput takes back the first n cells of a row.
func (t *table) unput(r *Row, n int, own bool) {
	for i := range n {
		s, c := &t.plan[i], &r.cells[i]
		col, size := s.column, int(s.width)
		switch s.op {
		case opSymbol:
			if size = int(c.bits & 0xFF); own && c.bits>>8 != 0 {
				col.dict.Truncate(col.dict.Len() - 1)
			}
		case opString:
			size = len(c.text)
		case opLarge:
			size = len(r.bytesOf(c))
		}
		if typ := s.kind.typ(); typ == qwp.TypeVarchar || typ == qwp.TypeBinary {
			col.ends = col.ends[:len(col.ends)-4]
		}
		col.data = col.data[:len(col.data)-size]
	}
}

// makeRoom deals with the reason why put stopped at cell n of a row.
// It returns an error if trying again cannot help.
func (b *Batch) makeRoom(t *table, r *Row, n int, why error) error {
	var column string
	if n < len(r.cells) {
		column = r.cells[n].name
	}
	switch {
	case errors.Is(why, errDictFull):
		b.exhausted = true
		b.hold()
	case errors.Is(why, errBlockFull) && t.rows > 0:
		b.closeBlock(t)
	case errors.Is(why, errBlockFull) && t.plan[n].column.whole+t.plan[n].column.scale > 0:
		t.restart() // what stands in its way is from a row that was taken back
	case why == nil && b.rows > 0:
		b.hold()
	case why == nil || errors.Is(why, errFrameFull):
		return invalid(r.table, r.largest(), fmt.Errorf("the row is too large to send: a message may have %d bytes", b.Limit))
	default:
		return invalid(r.table, column, why)
	}
	return nil
}

// largest returns the name of the row's largest value.
func (r *Row) largest() (name string) {
	most := -1
	for i := range r.cells {
		c := &r.cells[i]
		size := len(c.text)
		if t := c.kind.typ(); t == qwp.TypeBinary || t == qwp.TypeDoubleArray {
			size = len(r.bytesOf(c))
		}
		if size > most {
			name, most = c.name, size
		}
	}
	return name
}
