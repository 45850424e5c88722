package queue

import (
	"cmp"
	"slices"

	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// A Part is rows that a [Reader] has kept back from the server: those of one table in
// one group, or a whole transaction. The worker offers them by itself, and tells
// [Queue.Settle] the result. The exported fields do not change.
type Part struct {
	From, To int64  // the frames of its group
	Table    string // folded; "" for a transaction
	Rows     []qwp.Row
	// Cuts are the indexes in Rows, ascending, at which a transaction's next frame begins.
	Cuts []int
	// First numbers its first row among all the rows that the queue has kept back.
	First int64

	fates  []Fate           // one for each row
	reason *rejection.Error // why its first row to be refused was
}

// A Fate is what has become of a row that was kept back.
type Fate uint8

// The fates.
const (
	waiting Fate = iota
	Accepted
	Refused
	// Undecided is Refused for a row that was never tried apart from others.
	Undecided
)

// A keptGroup is a group with parts.
type keptGroup struct {
	from, to int64
	amount   slot.Amount
	parts    []*Part
	memory   int64 // about what the parts take
	unsent   bool  // it has no other rows, so the server sees nothing of it

	waiting    int64 // rows with no fate
	unaccepted int64 // rows that are waiting or refused

	// The groups that follow it, up to frame end, have no parts. They add up to tail.
	end  int64
	tail slot.Amount
}

// delivered returns how many rows of the group and its tail the server has accepted.
func (g *keptGroup) delivered() int64 { return g.amount.Rows + g.tail.Rows - g.unaccepted }

// A lead is the pending groups, from the watermark on, of which the server has every
// row that was not kept back. It is plain state.
type lead struct {
	groups []*keptGroup // the first starts at the watermark
	fresh  []*Part      // those that the worker has yet to take

	// These are sums over the groups and their tails.
	delivered, bytes, memory int64

	nextRow int64 // the number for the next row that is kept back
}

func (l *lead) empty() bool { return len(l.groups) == 0 }

// end returns the last frame. The lead must not be empty.
func (l *lead) end() int64 { return l.groups[len(l.groups)-1].end }

// firstRow returns the number below which no rows are kept any more.
func (l *lead) firstRow() int64 {
	if l.empty() {
		return l.nextRow
	}
	return l.groups[0].parts[0].First
}

// extend adds a group that the server has accepted apart from its parts, which it must
// have if the lead is empty. It returns the number of rows accepted.
func (l *lead) extend(f flight) (delivered int64) {
	delivered = f.amount.Rows
	if g := f.kept; g == nil {
		last := l.groups[len(l.groups)-1]
		last.end = f.last
		last.tail.Add(f.amount)
	} else {
		g.amount = f.amount
		g.end = g.to
		for _, p := range g.parts {
			p.First = l.nextRow
			p.fates = make([]Fate, len(p.Rows))
			l.nextRow += int64(len(p.Rows))
			g.waiting += int64(len(p.Rows))
		}
		g.unaccepted = g.waiting
		delivered -= g.waiting
		l.groups = append(l.groups, g)
		l.fresh = append(l.fresh, g.parts...)
		l.memory += g.memory
	}
	l.delivered += delivered
	l.bytes += f.amount.Bytes
	return delivered
}

// find returns the part with the row of this number, or nil if that is gone.
func (l *lead) find(row int64) (*keptGroup, *Part) {
	if row < l.firstRow() {
		return nil, nil
	}
	i, exact := slices.BinarySearchFunc(l.groups, row, func(g *keptGroup, row int64) int { return cmp.Compare(g.parts[0].First, row) })
	if !exact {
		i--
	}
	g := l.groups[i]
	return g, g.parts[slices.IndexFunc(g.parts, func(p *Part) bool { return row < p.First+int64(len(p.Rows)) })]
}

// settle gives a fate to n waiting rows of one part, from the row numbered first on.
// It returns how many that makes accepted.
func (l *lead) settle(first, n int64, fate Fate, reason *rejection.Error) (delivered int64) {
	g, p := l.find(first)
	if g == nil {
		return 0
	}
	for i := range n {
		p.fates[first-p.First+i] = fate
	}
	g.waiting -= n
	if fate != Accepted {
		p.reason = cmp.Or(p.reason, reason)
		return 0
	}
	g.unaccepted -= n
	l.delivered += n
	return n
}

// count returns how many of the oldest groups pass a test, up to the first that fails.
func (l *lead) count(test func(*keptGroup) bool) int {
	for i, g := range l.groups {
		if !test(g) {
			return i
		}
	}
	return len(l.groups)
}

// take removes the oldest n groups, which must be some, with their tails. It returns
// their last frame and what they add up to.
func (l *lead) take(n int) (end int64, sum slot.Amount) {
	for _, g := range l.groups[:n] {
		end = g.end
		sum.Add(g.amount)
		sum.Add(g.tail)
		l.delivered -= g.delivered()
		l.memory -= g.memory
	}
	l.bytes -= sum.Bytes
	clear(l.groups[:n])
	l.groups = l.groups[n:]
	return end, sum
}

// delivers reports whether the server has accepted every row of those frames from from
// to to that are above the watermark.
func (l *lead) delivers(from, to int64) bool {
	if l.empty() || to > l.end() {
		return false
	}
	i, _ := slices.BinarySearchFunc(l.groups, from, func(g *keptGroup, from int64) int { return cmp.Compare(g.to, from) })
	for ; i < len(l.groups) && l.groups[i].from <= to; i++ {
		if l.groups[i].unaccepted > 0 {
			return false
		}
	}
	return true
}
