// Package isolate finds out which rows the server refuses, at the cost of few
// refusals. It only decides what to send next; the caller does the sending.
//
// A [Search] holds units, such as flushes or single rows, and sends them in order.
// Where several are refused together it halves them, until one is refused alone.
// That costs at least one refusal for each bad unit, which is too much for a fault
// that lasts. So [Evidence] records what the bad units have in common. Once a fault
// is proven, the units that have it are parked, and later offered as one stretch.
// They count as refused if the server refuses both the stretch and, on its own, the
// unit with their fault that is likeliest to be good.
package isolate

import (
	"cmp"
	"slices"
	"time"

	"github.com/qferry/qferry/qwp"
)

// A Unit is rows that are accepted or refused as one.
type Unit struct {
	Rows []qwp.Row
	// First numbers its first row. Each unit added to a Search has a higher one.
	First int64
	Batch int64 // the same for all units of one flush
	Kind  Kind
	// Cuts are the indexes in Rows, ascending, at which a transaction's next auto-flush
	// begins. They are for whoever sends it.
	Cuts []int
}

// A Kind says what a Unit is.
type Kind uint8

// The kinds.
const (
	// Row is a single row. It may share a group with its neighbours.
	Row Kind = iota
	// Flush is one table's rows of a flush. It is split only if it is too large.
	Flush
	// Transaction is never split, and no later unit overtakes it.
	Transaction
)

// Split returns a unit of kind [Row] for each row of u.
func (u Unit) Split() []Unit {
	units := make([]Unit, len(u.Rows))
	for i := range units {
		units[i] = Unit{Rows: u.Rows[i : i+1], First: u.First + int64(i), Batch: u.Batch}
	}
	return units
}

// A Group is units that are sent to commit together.
type Group []Unit

// Rows returns the rows of all units, in order.
func (g Group) Rows() []qwp.Row {
	if len(g) == 1 {
		return g[0].Rows
	}
	var rows []qwp.Row
	for _, u := range g {
		rows = append(rows, u.Rows...)
	}
	return rows
}

// unitOf returns the index of the unit that has the given row, counted from 1.
func (g Group) unitOf(row int) int {
	for i, u := range g {
		row -= len(u.Rows)
		if row <= 0 {
			return i
		}
	}
	return len(g) - 1
}

// Locate returns the unit that has the given row, as a group, and the row's place in it. Both
// numbers count from 1.
func (g Group) Locate(row int) (Group, int) {
	i := g.unitOf(row)
	return g[i : i+1], row - len(g[:i].Rows())
}

// A Refusal is the server's verdict on a group.
type Refusal struct {
	Message  string
	Row      int  // the first bad one, from 1, or 0 if the server did not say
	TooLarge bool // only the size of the whole is at fault
	OfTable  bool // its status is one that a table causes, seldom a value
	Partial  bool // the server may have committed the group's other tables
	At       time.Time
}

// An Outcome is the units that a refusal takes out of a Search.
type Outcome struct {
	Bad       []Unit // refused on their own
	Undecided []Unit // refused only together with others
}

// A Search decides the fate of units. It is plain state.
type Search struct {
	evidence *Evidence
	// open are the units to be tried, and parked those that wait for a stretch. Both
	// are in order.
	open, parked []Unit
	// The first screened of the open units had no proven fault at this version of the
	// evidence.
	screened, version int

	offering, sampling bool // the latest probe was a stretch, or its sample
	// stretch is how many of the parked units have been refused together, or 0. The one
	// at index sample is then tried alone.
	stretch, sample int
	confirmed       bool // a stretch has been refused and faults have been proven ever since

	sizes sizes
}

// NewSearch returns an empty search that uses and adds to e.
func NewSearch(e *Evidence) *Search {
	return &Search{evidence: e, version: e.version, sizes: newSizes()}
}

// Add appends units.
func (s *Search) Add(units ...Unit) { s.open = append(s.open, units...) }

// Forget takes out the units whose rows are numbered below first. The search goes on from
// where it is, or one that loses units between all its probes would never get anywhere.
func (s *Search) Forget(first int64) {
	open, parked := countBelow(s.open, first), countBelow(s.parked, first)
	s.open = slices.Delete(s.open, 0, open)
	s.screened = max(0, s.screened-open)
	s.sizes.narrow = min(s.sizes.narrow, len(s.open))
	s.parked = slices.Delete(s.parked, 0, parked)
	s.stretch = max(0, s.stretch-parked)
	s.sample = max(0, s.sample-parked)
}

// Withdraw takes out the units whose rows are numbered from first on, and returns them in
// order. They may be added again. A stretch that has been refused must be offered anew.
func (s *Search) Withdraw(first int64) []Unit {
	open, parked := countBelow(s.open, first), countBelow(s.parked, first)
	withdrawn := slices.Concat(s.open[open:], s.parked[parked:])
	slices.SortFunc(withdrawn, compareUnits)
	s.open = slices.Delete(s.open, open, len(s.open))
	s.screened = min(s.screened, open)
	s.sizes.narrow = min(s.sizes.narrow, open)
	s.parked = slices.Delete(s.parked, parked, len(s.parked))
	s.stretch = 0
	return withdrawn
}

func compareUnits(a, b Unit) int { return cmp.Compare(a.First, b.First) }

// countBelow returns how many of the units, which are in order, are numbered below first.
func countBelow(units []Unit, first int64) int {
	n, _ := slices.BinarySearchFunc(units, first, func(u Unit, first int64) int { return cmp.Compare(u.First, first) })
	return n
}

// Ready reports whether there is something to try other than a new stretch.
func (s *Search) Ready() bool {
	s.screen()
	return len(s.open) > 0 || s.stretch > 0
}

// Parked reports whether any units wait for a stretch.
func (s *Search) Parked() bool {
	s.screen()
	return len(s.parked) > 0
}

// OldestIsParked reports whether the oldest of all its units waits for a stretch.
func (s *Search) OldestIsParked() bool {
	return s.Parked() && (len(s.open) == 0 || s.parked[0].First < s.open[0].First)
}

// InRound reports whether the latest probe was a stretch or its sample.
func (s *Search) InRound() bool { return s.offering || s.sampling }

// Checking reports whether a stretch has been refused, and awaits its sample.
func (s *Search) Checking() bool { return s.stretch > 0 }

// Spans reports whether the units to be tried are of more than one flush.
func (s *Search) Spans() bool {
	return len(s.open) > 0 && s.open[0].Batch != s.open[len(s.open)-1].Batch
}

// Coarsen makes the search give up sooner, on larger groups of rows. That wears off
// each time that it has caught up.
func (s *Search) Coarsen() { s.sizes.coarsen() }

// Hurry is Coarsen for a search that will soon be cut off. With no time for proof, it also
// takes as a fault of rows what the server has pointed at and then refused alone.
func (s *Search) Hurry() {
	s.Coarsen()
	if len(s.open) > 0 && s.open[0].Kind == Row {
		s.evidence.presume()
	}
}

// screen parks the open units that have a proven fault.
func (s *Search) screen() {
	if s.version != s.evidence.version {
		s.version = s.evidence.version
		s.open = append(s.open, s.parked...)
		slices.SortFunc(s.open, compareUnits)
		s.parked = nil
		s.confirmed = s.confirmed && s.evidence.faults > 0
		s.screened = 0
		s.stretch = 0
		s.sizes.narrow = 0
	}
	kept := s.open[:s.screened]
	for _, u := range s.open[s.screened:] {
		if u.Kind == Transaction && len(s.parked) > 0 || s.evidence.faulty(u.Rows) {
			s.parked = append(s.parked, u)
		} else {
			kept = append(kept, u)
		}
	}
	clear(s.open[len(kept):])
	s.open = kept
	s.screened = len(kept)
}

// Next returns the groups to send next, in order, or nil if there are none. With
// offer, that may be a stretch of parked units. Tell the search of each group that
// is accepted, and then of any that is refused, before changing it in another way.
func (s *Search) Next(offer bool) []Group {
	s.screen()
	s.offering = false
	s.sampling = s.stretch > 0
	switch {
	case s.sampling:
		return []Group{{s.parked[s.sample]}}
	case offer && len(s.parked) > 0 && (len(s.open) == 0 || s.parked[0].Kind != Transaction):
		s.offering = true
		return []Group{slices.Clone(s.parked[:s.sizes.fitting(s.parked)])}
	case len(s.open) > 0:
		return s.sizes.cut(s.open, s.evidence)
	}
	return nil
}

// Accepted records that the server took g, the oldest group without a verdict.
func (s *Search) Accepted(g Group) {
	if s.offering {
		s.evidence.mended()
	} else {
		s.evidence.accepted(g.Rows())
	}
	switch {
	case s.stretch > 0:
		s.parked = slices.Delete(s.parked, s.sample, s.sample+1)
		s.stretch = 0
	case s.offering:
		s.parked = slices.Delete(s.parked, 0, len(g))
	default:
		s.takeOpen(0, len(g))
		s.sizes.accepted(len(g))
	}
}

// Refused records that the server refused g, the oldest group without a verdict.
// Units that were just added to an empty search may be given as g, unasked.
func (s *Search) Refused(g Group, r Refusal) Outcome {
	switch {
	case r.TooLarge && s.divide(g):
		return Outcome{}
	case s.stretch > 0:
		return s.refuseStretch(r)
	case s.offering && len(g) == 1:
		s.stretch = 1
		s.sample = 0
		return s.refuseStretch(r)
	case s.offering:
		s.stretch = len(g)
		s.sample = s.chooseSample(g, r)
		return Outcome{}
	}
	s.sizes.refused(g[0].Batch, r.Row > 0)
	switch {
	case len(g) > 1 && len(g) <= s.sizes.grain() && g[0].Kind == Row:
		s.sizes.narrow = 0
		return Outcome{Undecided: s.takeOpen(0, len(g))}
	case len(g) > 1 && r.Row == 0:
		s.Hint(g, r)
		s.sizes.narrow = len(g)
		return Outcome{}
	}
	i := g.unitOf(r.Row)
	s.evidence.accepted(g[:i].Rows()) // the server got past them
	s.evidence.refused(g[i], r)
	s.sizes.found()
	return Outcome{Bad: s.takeOpen(i, 1)}
}

// Hint takes the server's refusal of g, perhaps among other rows. What that points at is
// tried first, and proves nothing until then.
func (s *Search) Hint(g Group, r Refusal) { s.evidence.hint(g.Rows(), r) }

// takeOpen removes and returns n open units, from index i on.
func (s *Search) takeOpen(i, n int) []Unit {
	taken := slices.Clone(s.open[i : i+n])
	copy(s.open[n:], s.open[:i]) // close the gap from the front, which is the short side
	clear(s.open[:n])
	s.open = s.open[n:]
	s.screened = max(0, s.screened-n)
	if len(s.open) == 0 {
		s.sizes.caughtUp()
	}
	return taken
}

// divide arranges for g to be sent in smaller groups. It reports false if g cannot
// be divided.
func (s *Search) divide(g Group) bool {
	rows := len(g.Rows())
	if len(g) == 1 && (rows == 1 || g[0].Kind == Transaction || s.InRound()) {
		return false
	}
	if len(g) == 1 {
		s.open = slices.Replace(s.open, 0, 1, g[0].Split()...)
		s.screened = 0
	}
	s.sizes.tooLarge(rows)
	s.offering = false // the round is yet to come
	return true
}
