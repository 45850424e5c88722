package ferry

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// errUnsettled holds appends back: the next frame would commit the open group.
var errUnsettled = errors.New("an uncommitted transaction has yet to be archived")

// An abandonment is an open group that will never be committed.
type abandonment struct {
	recovered bool      // an earlier process wrote it
	rows      []qwp.Row // more of it, which did not reach the slot
}

// abandoned holds the abandonment that waits for its archive, if there is one.
type abandoned struct {
	pending atomic.Bool
	sync.Mutex
	abandonment
}

// unsaved returns the rows that are neither in the slot nor in an archive.
func (a *abandoned) unsaved() int64 {
	a.Lock()
	defer a.Unlock()
	return int64(len(a.rows))
}

// Abandon archives the open transaction, with rows of it that are not in the
// slot, as uncommitted, and removes it. It returns the report. If that fails,
// the keeper tries again and appends wait.
func (f *Ferry) Abandon(rows []qwp.Row) (*rejection.Error, error) {
	f.endSpaceStall()
	e, err := f.abandon(abandonment{rows: rows})
	if err != nil {
		signal(f.nudge)
	}
	return e, err
}

// abandon makes the first attempt itself, so that the report is its caller's
// and not the keeper's.
func (f *Ferry) abandon(what abandonment) (*rejection.Error, error) {
	a := &f.abandoned
	a.Lock()
	defer a.Unlock()
	if a.pending.Swap(true) { // nothing was appended since, so there are only more rows
		what.recovered, what.rows = a.recovered, append(a.rows, what.rows...)
	}
	a.abandonment = what
	return f.archiveAbandoned()
}

// settleAbandoned tries again to archive an abandonment, if one is waiting.
func (f *Ferry) settleAbandoned() error {
	a := &f.abandoned
	if !a.pending.Load() {
		return nil
	}
	a.Lock()
	defer a.Unlock()
	if !a.pending.Load() {
		return nil
	}
	_, err := f.archiveAbandoned()
	return err
}

// archiveAbandoned needs f.abandoned.
func (f *Ferry) archiveAbandoned() (*rejection.Error, error) {
	a := &f.abandoned
	unpublished, recovered := int64(len(a.rows)), f.slot.State().Open.Rows
	if !a.recovered {
		unpublished, recovered = unpublished+recovered, 0
	}
	out, err := f.saveOpenGroup(a.abandonment)
	if err != nil {
		f.stall(stallAbandoned, f.problem(rejection.Storage, rejection.Stalled, err))
		return nil, err
	}
	err = f.slot.Rollback() // after an error, the next append finishes it
	a.abandonment = abandonment{}
	a.pending.Store(false)

	f.mu.Lock()
	defer f.mu.Unlock()
	f.mu.stats.RowsPublished += unpublished
	f.mu.stats.RowsRecovered += recovered
	f.mu.stalls[stallAbandoned] = nil
	f.account(out)
	f.broadcast()
	return out.err, err
}

func (f *Ferry) saveOpenGroup(a abandonment) (outcome, error) {
	span, err := f.slot.OpenGroup()
	if err != nil {
		return outcome{}, err
	}
	if a.recovered && len(a.rows) == 0 {
		if out, found, err := f.findPrior(span); found || err != nil {
			out.rejected = max(0, span.Rows-out.lost) // the archive may also hold rows that never reached the slot
			return out, err
		}
	}
	e := &rejection.Error{Category: rejection.Uncommitted, Policy: rejection.RejectAndContinue, RejectedFSN: -1}
	switch {
	case span.Damaged:
		e.Category, e.Err = rejection.Damaged, errDamaged
	case a.recovered:
		e.Err = errors.New("an earlier process left a transaction open")
	default:
		e.Err = errors.New("the sender was closed with a transaction open")
	}
	span.Transaction = span.Transaction || !a.recovered
	span.To = max(span.To, span.From) // if no frame reached the slot, the one it would have been
	return f.save(archiveJob{span: span, err: e, rows: a.rows})
}
