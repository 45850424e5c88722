package queue

import (
	"errors"
	"io"
	"slices"

	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// Rows that are kept back are held in memory, decoded.
const (
	// maxKeptMemory is where a reader stops, until some of them are settled.
	maxKeptMemory = 32 << 20
	// maxKeptTransaction is the most that one transaction may take.
	maxKeptTransaction = 8 << 20
	// keptPerRead is how much one call of Read decodes, as a producer may be waiting.
	keptPerRead = 1 << 20
)

// A Filter says whether to keep back the rows of a table, given its folded name. A
// reader that has one keeps back every transaction whole.
type Filter func(table string) bool

// What a reader has kept back so far. Transactions and other rows are never kept at the
// same time, as one could then overtake the other in a table.
type keeping uint8

const (
	keepsNothing keeping = iota
	keepsTables
	keepsTransactions
)

// A filterState is what a Reader needs to apply a Filter. It is guarded by Queue.reading.
type filterState struct {
	filter  Filter // nil if nothing is kept back
	keeping keeping
	memory  int64      // of the lead, and of what has been kept since
	whole   int64      // the first frame of a group that passes as it is, or -1
	kept    *keptGroup // of the group being read, or nil
	rest    slot.Frame // what is left of the latest frame
}

// errUnkeepable means that a group is damaged, or too large to hold.
var errUnkeepable = errors.New("the group cannot be kept back")

// sift applies the filter to f, the first frame of a group. It returns the frame to
// hand out in its place. That is nil if the reader has moved instead: past the group,
// or back to its start. It returns io.EOF if the lead must be settled first.
func (r *Reader) sift(f *slot.Frame, dict *symbols.Dictionary) (*slot.Frame, error) {
	s := &r.filtering
	kind := keepsTables
	if f.Role == slot.RoleDefers {
		kind = keepsTransactions
	}
	var rest *slot.Frame
	err := errUnkeepable
	switch {
	case f.From == s.whole:
		return f, nil
	case s.keeping != keepsNothing && (s.keeping != kind || s.memory >= maxKeptMemory):
	case kind == keepsTransactions:
		err = r.keepTransaction(f)
	case !f.Damaged:
		rest, err = r.keepTables(f, dict)
	}
	if s.kept != nil {
		s.keeping = kind
		s.memory += s.kept.memory
	}
	if err == nil {
		if rest == nil {
			r.finishGroup(s.kept.to)
		}
		return rest, nil
	}

	r.cursor.Pause()
	r.cursor = r.queue.slot.Cursor(r.next)
	r.amount = slot.Amount{}
	switch {
	case !errors.Is(err, errUnkeepable):
		return nil, err
	case s.keeping != keepsNothing:
		r.blocked = true
		return nil, io.EOF
	}
	s.whole = r.next
	return nil, nil
}

// keepTables keeps back the filter's tables of an ordinary frame. It returns the rest of
// the frame, or nil if there is none. The rest has the Amount of the whole.
func (r *Reader) keepTables(f *slot.Frame, dict *symbols.Dictionary) (*slot.Frame, error) {
	s := &r.filtering
	picked, others, err := wire.Split(f.Data, &f.Head, func(table []byte) bool { return s.filter(wire.Fold(string(table))) })
	if err != nil {
		return nil, errUnkeepable
	}
	if picked == nil {
		return f, nil
	}
	m, err := dict.Decode(picked)
	if err != nil {
		return nil, errUnkeepable
	}
	g := &keptGroup{from: f.From, to: f.To, memory: int64(len(picked)), unsent: others == nil}
	for _, block := range m.Blocks {
		g.add(wire.Fold(block.Table), block)
	}
	if len(g.parts) == 0 { // its blocks have no rows
		return f, nil
	}
	s.kept = g
	if g.unsent {
		r.amount.Add(f.Amount)
		return nil, nil
	}
	s.rest = *f
	s.rest.Data = others
	s.rest.Head, _ = wire.ParseHead(others) // it has the head of f
	return &s.rest, nil
}

// keepTransaction reads and keeps back the whole group that starts with f.
func (r *Reader) keepTransaction(f *slot.Frame) error {
	g := &keptGroup{from: f.From, unsent: true}
	for {
		if f.Damaged || g.memory > maxKeptTransaction {
			return errUnkeepable
		}
		m, err := r.cursor.Dictionary().Decode(f.Data)
		if err != nil {
			return errUnkeepable
		}
		g.to = f.To
		g.memory += int64(len(f.Data))
		if len(g.parts) > 0 && len(m.Blocks) > 0 {
			g.parts[0].Cuts = append(g.parts[0].Cuts, len(g.parts[0].Rows))
		}
		for _, block := range m.Blocks {
			g.add("", block)
		}
		r.amount.Add(f.Amount)
		if f.Role == slot.RoleEnds {
			break
		}
		f, err = r.cursor.Next()
		if f == nil {
			return errors.Join(err, errUnkeepable)
		}
	}
	if len(g.parts) == 0 {
		return errUnkeepable
	}
	g.parts[0].To = g.to
	r.filtering.kept = g
	return nil
}

// add appends a block's rows to the part for this table.
func (g *keptGroup) add(table string, block qwp.Block) {
	const perPart, perRow, perValue = 300, 140, 48 // bytes, with what a search adds
	if block.RowCount == 0 {
		return
	}
	i := slices.IndexFunc(g.parts, func(p *Part) bool { return p.Table == table })
	if i < 0 {
		i = len(g.parts)
		g.parts = append(g.parts, &Part{From: g.from, To: g.to, Table: table})
		g.memory += perPart
	}
	p := g.parts[i]
	p.Rows = slices.AppendSeq(slices.Grow(p.Rows, block.RowCount), block.Rows())
	g.memory += int64(block.RowCount) * int64(perRow+perValue*len(block.Columns))
}
