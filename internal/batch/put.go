package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"
	"unsafe"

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
		if s.op == opSmall {
			s.column.putSmall(c.bits, int(s.width))
			continue
		}
		if s.op == opSymbol && !b.own {
			if code := b.symbols.Find(c.text); code != 0 {
				s.column.putSmall(uint64(code), code.Len())
				size += code.Len()
				continue
			}
		}
		n, err := b.putOther(s, c, r)
		if err != nil {
			return size, i, err
		}
		size += n
	}
	return size, len(cells), nil
}

// putOther is put for one cell that is neither small nor a known symbol.
func (b *Batch) putOther(s *step, c *cell, r *Row) (size int, err error) {
	col := s.column
	switch s.op {
	case opSymbol:
		code, added, err := b.intern(col, c.text)
		if err != nil {
			return 0, err
		}
		col.putSmall(uint64(code), code.Len())
		c.bits = uint64(added) // for unput
		return added + code.Len(), nil
	case opString:
		if len(c.text) > b.Limit {
			return 0, errTooLarge
		}
		if !validText(c.text) {
			return 0, errUTF8
		}
		col.data = append(col.data, c.text...)
		col.ends = le.AppendUint32(col.ends, uint32(len(col.data)))
		return len(c.text) + 4, nil
	case opLarge:
		value := r.bytesOf(c)
		if s.width == decimalSize && !col.admit(value) {
			return 0, errBlockFull
		}
		if len(value) > b.Limit {
			return 0, errTooLarge
		}
		col.data = append(col.data, value...)
		if s.kind.typ() == qwp.TypeBinary {
			col.ends = le.AppendUint32(col.ends, uint32(len(col.data)))
		}
		if s.width == 0 {
			return len(value) + 4, nil
		}
	}
	return 0, nil
}

// intern gives an id to a text that the shared dictionary lacks or cannot be
// asked for. added is the size of its entry, if that is new.
func (b *Batch) intern(col *column, text string) (code symbols.Code, added int, err error) {
	dict := b.symbols
	if b.own {
		if col.dict == nil {
			col.dict = symbols.NewTable(symbols.List{})
		}
		dict = col.dict
		if code := dict.Find(text); code != 0 {
			return code, 0, nil
		}
	}
	switch {
	case len(text) > b.Limit:
		return 0, 0, errTooLarge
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
			for size = 1; size < len(col.data) && col.data[len(col.data)-size-1] >= 0x80; {
				size++ // only a varint's last byte is below 0x80
			}
			if own && c.bits != 0 {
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
	case why == nil || errors.Is(why, errTooLarge):
		return invalid(r.table, r.largest(), fmt.Errorf("%w: a message may have %d bytes", errTooLarge, b.Limit))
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
	const step = 32
	if len(s) < step {
		return utf8.ValidString(s)
	}
	b := unsafe.Slice(unsafe.StringData(s), len(s)) // only read, by the word
	or := func(b *[step]byte) uint64 {
		return le.Uint64(b[:]) | le.Uint64(b[8:]) | le.Uint64(b[16:]) | le.Uint64(b[24:])
	}
	all := or((*[step]byte)(b[len(b)-step:]))
	for ; len(b) > step; b = b[step:] {
		all |= or((*[step]byte)(b))
	}
	return all&0x8080808080808080 == 0 || utf8.ValidString(s)
}
