package batch

import (
	"encoding/binary"
	"slices"

	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// A heldFrame is a full frame that waits for a flush.
type heldFrame struct {
	msg   []byte
	rows  int
	order []byte
}

// HeldFrames returns how many frames are full, and wait for a flush.
func (b *Batch) HeldFrames() int { return len(b.held) }

// Bound, Rows and Encode describe the batch's oldest frame, as a slot wants
// it. The batch must not be empty.

// Bound returns the most that Encode appends.
func (b *Batch) Bound() int {
	if len(b.held) > 0 {
		return len(b.held[0].msg)
	}
	return b.size
}

// Rows returns the number of rows in the oldest frame.
func (b *Batch) Rows() int64 {
	if len(b.held) > 0 {
		return int64(b.held[0].rows)
	}
	return int64(b.rows)
}

// Encode writes the oldest frame to dst, which must be empty. The frame stays
// in the batch until Pop.
func (b *Batch) Encode(dst []byte) []byte {
	if len(b.held) > 0 {
		return append(dst, b.held[0].msg...)
	}
	return b.encodeOpen(dst)
}

// Pop forgets the oldest frame.
func (b *Batch) Pop() {
	if len(b.held) == 0 {
		b.restart()
		b.shed()
		return
	}
	b.heldRows, b.heldSize = b.heldRows-b.held[0].rows, b.heldSize-len(b.held[0].msg)
	b.held = slices.Delete(b.held, 0, 1)
}

func (b *Batch) encodeOpen(dst []byte) []byte {
	flags := byte(wire.FlagGorilla)
	if b.Deferred {
		flags |= wire.FlagDefer
	}
	if !b.own {
		flags |= wire.FlagDelta
	}
	dst = wire.AppendHeader(dst, flags, b.blocks+len(b.active))
	if !b.own {
		n := b.symbols.Len()
		dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(b.defined)), uint64(n-b.defined))
		dst = append(dst, b.symbols.Entries(b.defined, n)...)
	}
	dst = append(dst, b.closed...)
	for _, t := range b.active {
		dst = t.encode(dst, b.own)
	}
	wire.Finish(dst)
	return dst
}

// closeBlock ends t's block, so that its columns may change type.
func (b *Batch) closeBlock(t *table) {
	if t.rows > 0 {
		b.closed, b.blocks = t.encode(b.closed, b.own), b.blocks+1
		b.active = slices.DeleteFunc(b.active, func(u *table) bool { return u == t })
		t.restart()
	}
}

// hold ends the open frame.
func (b *Batch) hold() {
	if b.rows > 0 {
		msg := b.encodeOpen(make([]byte, 0, b.size))
		b.held = append(b.held, heldFrame{msg, b.rows, slices.Clone(b.openOrder())})
		b.heldRows, b.heldSize = b.heldRows+b.rows, b.heldSize+len(msg)
	}
	b.restart()
}

// restart begins an empty frame.
func (b *Batch) restart() {
	for _, t := range b.active {
		t.restart()
	}
	b.passed += int64(b.size)
	b.order.Reset()
	b.active, b.closed, b.blocks = b.active[:0], b.closed[:0], 0
	b.rows, b.size, b.defined, b.own = 0, frameOverhead, b.symbols.Len(), b.exhausted
}

// Discard forgets every row, and the symbols beyond the slot's first n.
func (b *Batch) Discard(n int) {
	b.held, b.heldRows, b.heldSize = nil, 0, 0
	b.symbols.Truncate(n)
	b.restart()
	b.shed()
}

// OneFrameOfKnownSymbols reports whether the batch is a single frame that adds
// nothing to the dictionary, and does not replace it.
func (b *Batch) OneFrameOfKnownSymbols() bool {
	return len(b.held) == 0 && b.defined == b.symbols.Len() && !b.exhausted
}

// Exhausted reports whether the dictionary is full and no frame here needs it.
func (b *Batch) Exhausted() bool { return b.exhausted && len(b.held) == 0 }

// RestartDictionary begins an empty dictionary with the next frame.
func (b *Batch) RestartDictionary() {
	b.symbols, b.defined, b.exhausted = newDictionary(symbols.List{}), 0, false
	b.run.forget()
}

// Take decodes every row, and then discards them as Discard does.
func (b *Batch) Take(n int) (rows []qwp.Row, err error) {
	defer b.Discard(n)
	b.hold()
	for _, f := range b.held {
		m, err := qwp.Decode(f.msg, func(id int) (string, bool) { return string(b.symbols.Text(id)), true })
		if err != nil {
			return rows, err
		}
		rows = slices.AppendSeq(rows, m.Rows())
	}
	return rows, nil
}
