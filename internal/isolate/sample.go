package isolate

import (
	"cmp"
	"maps"
	"slices"
)

// This file decides what follows the refusal of a stretch: which unit is tried alone as its
// sample, and for which others the refusal of that sample speaks.

// chooseSample returns the index of the unit of a refused stretch that is likeliest to be
// good: the one with the fewest faults, but some. Of transactions it is always the first,
// as any other would overtake that if it were accepted.
//
// Of equals the newest is likeliest, as a run of bad units may have ended. But if it is
// accepted it overtakes the others, as it does whenever the table is mended just then. So
// the oldest is taken once a fault has outlasted a round and its cause is known.
func (s *Search) chooseSample(g Group, r Refusal) int {
	if g[0].Kind == Transaction {
		return 0
	}
	_, named := blamed(g[0].Rows, r.Message)
	oldest := s.confirmed && (named || r.OfTable)
	best, fewest := 0, 0
	if r.Row > 0 { // the server got past the units before that row
		g = g[:cmp.Or(g.unitOf(r.Row), len(g))]
	}
	for i, u := range g {
		n := len(s.faultsOf(u, oldest && !named))
		if n > 0 && (fewest == 0 || n < fewest || n == fewest && !oldest) {
			best = i
			fewest = n
		}
	}
	return best
}

// faultsOf returns the proven faults of u. With tablesOnly, those of columns are left out.
func (s *Search) faultsOf(u Unit, tablesOnly bool) map[feature]bool {
	faults := s.evidence.faultsOf(u.Rows)
	if tablesOnly {
		maps.DeleteFunc(faults, func(f feature, _ bool) bool { return f.column != "" })
	}
	return faults
}

// alikeTo returns a test of whether the refusal of a sample speaks for another unit.
//
// That unit must share a fault with the sample, as other faults may have been mended. If the
// server names a column, only the faults of that one count. Then, and for a transaction, the
// unit must also be no likelier to be good: it has no fewer of the faults that count, and every
// one of the sample's without which its column has not been refused.
func (s *Search) alikeTo(sample Unit, r Refusal) func(Unit) bool {
	shared := s.faultsOf(sample, false)
	tableAtFault := len(s.faultsOf(sample, true)) > 0 // its columns are then proven faults too, but say nothing
	counted := func(u Unit) map[feature]bool { return s.faultsOf(u, tableAtFault) }
	_, named := blamed(sample.Rows, r.Message)
	if named {
		counted = func(u Unit) map[feature]bool { return s.evidence.namedFaultsOf(u.Rows, r.Message) }
		shared = counted(sample)
	}
	ofSample := counted(sample)
	return func(u Unit) bool {
		if !hasAny(u.Rows, shared) {
			return false
		}
		if !named && u.Kind != Transaction {
			return true
		}
		ofUnit := counted(u)
		for f := range ofSample {
			if !ofUnit[f] && s.evidence.inEveryRefusal(f) {
				return false
			}
		}
		return len(ofUnit) >= len(ofSample)
	}
}

// refuseStretch takes out the sample of a stretch, which has been refused too, and the units that
// it speaks for. Other faulty units need a sample of their own. Transactions that only waited
// behind those that are taken out are opened again.
func (s *Search) refuseStretch(r Refusal) Outcome {
	sample := s.parked[s.sample]
	alike := s.alikeTo(sample, r)
	out := Outcome{Bad: []Unit{sample}}
	var left Group
	for _, u := range s.parked[:s.stretch] {
		switch {
		case u.First == sample.First:
		case alike(u):
			out.Undecided = append(out.Undecided, u)
		default:
			left = append(left, u)
		}
	}
	s.parked = slices.Concat(left, s.parked[s.stretch:])
	s.stretch = 0
	s.confirmed = true
	s.evidence.refused(sample, r)
	switch {
	case len(s.parked) > 0 && s.parked[0].Kind == Transaction && !s.evidence.faulty(s.parked[0].Rows):
		s.version = -1 // so that all are screened again
	case s.evidence.faulty(left.Rows()):
		s.stretch = len(left)
		s.sample = s.chooseSample(left, Refusal{Message: r.Message, OfTable: r.OfTable})
	}
	return out
}
