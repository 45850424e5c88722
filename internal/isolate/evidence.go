package isolate

import (
	"maps"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// A feature is a proven fault once enough units that have it were refused on their
// own, with none accepted in between.
const (
	// leastProof refusals are enough if they are spread over lasting.
	leastProof = 6
	lasting    = time.Second
	// Flushes need unexplainedProof refusals if the server blames neither a column nor the
	// table. Nothing then tells good ones from bad, so a stretch could hold any number.
	unexplainedProof = 32
	// mostProof is as far as the number rises for a feature that has been cleared.
	mostProof = 256
	// instantProof refusals are enough however quickly they come.
	instantProof = 64
)

// Evidence is what the server's verdicts say about the features of rows. It outlasts
// a [Search]. The zero value is empty.
type Evidence struct {
	tallies map[feature]*tally
	// spellings has each table's name as its first refused row gave it, by folded name.
	spellings map[string]string
	// version changes with the set of proven faults, and faults is its size.
	version, faults int
}

// A tally is the record of one feature.
type tally struct {
	refusals int       // since the last acceptance
	since    time.Time // the first of those
	needed   int       // for proof
	hinted   bool      // a refusal has pointed at it since the last acceptance
	failing  bool      // the latest refusal had it, and many of those for proof have come
	presumed bool      // it counts as proven with fewer refusals than needed
	proven   bool
}

// Failing returns, in order, the tables with a feature that has been refused several times
// running, and not just in a burst.
func (e *Evidence) Failing() (tables []string) {
	for f, t := range e.tallies {
		if t.failing {
			tables = append(tables, e.spellings[f.table])
		}
	}
	slices.Sort(tables)
	return slices.Compact(tables)
}

func (e *Evidence) tally(f feature) *tally {
	if e.tallies == nil {
		e.tallies = map[feature]*tally{}
	}
	if e.tallies[f] == nil {
		e.tallies[f] = &tally{needed: leastProof}
	}
	return e.tallies[f]
}

// blamed returns the features of rows that a message is about. If it names none of
// their columns, that is all their features, and named is false.
func blamed(rows []qwp.Row, message string) (set map[feature]bool, named bool) {
	set = map[feature]bool{}
	for f := range features(rows) {
		set[f] = true
	}
	message = wire.Fold(message)
	unnamed := func(f feature, _ bool) bool { return !NamesColumn(message, f.column) }
	for f := range set {
		if !unnamed(f, true) {
			maps.DeleteFunc(set, unnamed)
			return set, true
		}
	}
	return set, false
}

// hint notes the column or the table that a refusal of several units points at.
func (e *Evidence) hint(rows []qwp.Row, r Refusal) {
	set, named := blamed(rows, r.Message)
	for f := range set {
		if named || r.OfTable && f.column == "" {
			e.tally(f).hinted = true
		}
	}
}

// refused notes that the server refused one unit on its own.
func (e *Evidence) refused(u Unit, r Refusal) {
	rows := u.Rows
	e.noteSpellings(rows)
	set, named := blamed(rows, r.Message)
	// A stretch of transactions includes the good ones among them, which must not be
	// committed in part each time that it is refused.
	provable := u.Kind != Transaction || !r.Partial
	least := leastProof
	if !named && !r.OfTable && u.Kind != Row {
		least = unexplainedProof
	}
	for f, t := range e.tallies {
		if f.table == wire.Fold(rows[0].Table) {
			t.failing = false
		}
	}
	for f := range set {
		// A kind of value that is new is no likelier to be at fault than its table was.
		table := e.tallies[feature{table: f.table}]
		isNew := e.tallies[f] == nil
		t := e.tally(f)
		if isNew && !named && table != nil {
			t.needed = table.needed
		}
		if t.refusals == 0 {
			t.since = r.At
		}
		t.refusals++
		lasted := r.At.Sub(t.since) >= lasting || t.refusals >= instantProof
		t.failing = lasted && t.refusals >= min(t.needed, unexplainedProof)/2
		e.setProven(t, t.presumed || provable && lasted && t.refusals >= max(least, t.needed))
	}
}

func (e *Evidence) noteSpellings(rows []qwp.Row) {
	if e.spellings == nil {
		e.spellings = map[string]string{}
	}
	for i := range rows {
		if table := wire.Fold(rows[i].Table); e.spellings[table] == "" {
			e.spellings[table] = rows[i].Table
		}
	}
}

// presume makes the features that have been hinted at and refused alone count as proven,
// until rows that have them are accepted.
func (e *Evidence) presume() {
	for _, t := range e.tallies {
		if t.hinted && t.refusals > 0 {
			t.presumed = true
			e.setProven(t, true)
		}
	}
}

// accepted clears the features of rows that the server has taken. Their refusals were
// chance, so such a run proves nothing in future.
func (e *Evidence) accepted(rows []qwp.Row) {
	if len(e.tallies) == 0 {
		return
	}
	for f := range features(rows) {
		if t := e.tallies[f]; t != nil {
			e.clear(t, max(t.needed, min(leastProof+4*t.refusals, mostProof)))
		}
	}
}

// mended clears every feature, as the server has taken rows with a proven fault.
func (e *Evidence) mended() {
	for _, t := range e.tallies {
		e.clear(t, t.needed)
	}
}

func (e *Evidence) clear(t *tally, needed int) {
	e.setProven(t, false)
	*t = tally{needed: needed}
}

func (e *Evidence) setProven(t *tally, proven bool) {
	switch {
	case proven == t.proven:
		return
	case proven:
		e.faults++
	default:
		e.faults--
	}
	t.proven = proven
	e.version++
}

// faulty reports whether the rows have a proven fault.
func (e *Evidence) faulty(rows []qwp.Row) bool {
	if e.faults == 0 {
		return false
	}
	for f := range features(rows) {
		if t := e.tallies[f]; t != nil && t.proven {
			return true
		}
	}
	return false
}

// faultsOf returns the proven faults that the rows have.
func (e *Evidence) faultsOf(rows []qwp.Row) map[feature]bool {
	found := map[feature]bool{}
	for f := range features(rows) {
		if t := e.tallies[f]; t != nil && t.proven {
			found[f] = true
		}
	}
	return found
}

// namedFaultsOf is faultsOf for the columns that a message names.
func (e *Evidence) namedFaultsOf(rows []qwp.Row, message string) map[feature]bool {
	message = wire.Fold(message)
	found := e.faultsOf(rows)
	maps.DeleteFunc(found, func(f feature, _ bool) bool { return !NamesColumn(message, f.column) })
	return found
}

// inEveryRefusal reports whether f, a proven fault, has been refused as often as its column,
// whatever that held. Rows with the column and without f may then well be good.
func (e *Evidence) inEveryRefusal(f feature) bool {
	column := f
	column.kind = kind{}
	return e.tallies[f].refusals >= e.tallies[column].refusals
}

// addSuspects adds to seen those features of rows that are under suspicion, and
// reports whether any was new to it.
func (e *Evidence) addSuspects(seen map[*tally]bool, rows []qwp.Row) (added bool) {
	if len(e.tallies) == 0 {
		return false
	}
	for f := range features(rows) {
		if t := e.tallies[f]; t != nil && (t.hinted || t.refusals > 0) && !seen[t] {
			seen[t] = true
			added = true
		}
	}
	return added
}
