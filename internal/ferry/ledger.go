package ferry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/qferry/qferry/rejection"
)

// A ledger knows whom each retirement concerns. It is plain state, and its size
// does not depend on the number of flushes: the slot has one writer at a time,
// which owns every frame from some FSN on, and receipts share pages.
type ledger struct {
	acked   int64
	account *Account // the present writer's; may be nil
	pages   []*page  // that may yet get entries, oldest first
}

// An entry is one retirement.
type entry struct {
	err    *rejection.Error
	owner  *Account  // while it has yet to be returned to it
	summed *overflow // set if the owner keeps it only as a number
}

// A page collects the retirements that concern a run of receipts. Once their
// frames are resolved the ledger lets go, and it lives as long as they do.
type page struct {
	from, to int64
	entries  []*entry
}

// An Account is what the ledger keeps for one handle.
type Account struct {
	failure atomic.Pointer[rejection.Error]

	// The rest is guarded by Ferry.mu.
	failFast bool
	first    int64  // frames from here on are the handle's
	from     int64  // the start of the next receipt
	early    *entry // the first retirement since from
	untold   []*entry
	overflow *overflow
}

// An overflow sums up the rejections beyond maxUntold.
type overflow struct{ count, rows int64 }

// maxUntold is how many rejections an account keeps whole.
const maxUntold = 64

// Failure returns the rejection for which the handle refuses rows, or nil.
func (a *Account) Failure() *rejection.Error { return a.failure.Load() }

// Resume clears the failure.
func (a *Account) Resume() { a.failure.Store(nil) }

func (l *ledger) resolve(fsn int64) {
	l.acked = fsn
	// The newest page stays while it is clean, for the next receipt to use.
	for len(l.pages) > 0 && l.pages[0].to <= fsn && (len(l.pages) > 1 || len(l.pages[0].entries) > 0) {
		l.pages = slices.Delete(l.pages, 0, 1)
	}
}

// retire records err for its frames. Call it before resolve.
func (l *ledger) retire(err *rejection.Error) {
	e := &entry{err: err}
	for _, p := range l.pages {
		if p.from <= err.To && err.From <= p.to {
			p.entries = append(p.entries, e)
		}
	}
	a := l.account
	if a == nil || err.To < a.first {
		return
	}
	if a.early == nil && err.To >= a.from {
		a.early = e
	}
	if e.owner = a; len(a.untold) < maxUntold {
		a.untold = append(a.untold, e)
	} else {
		a.overflow = cmp.Or(a.overflow, &overflow{})
		e.summed = a.overflow
		e.summed.count++
		e.summed.rows += err.RowCount
	}
	if a.failFast {
		a.failure.CompareAndSwap(nil, err)
	}
}

// A Claim is a receipt's means of learning what became of its frames.
type Claim struct {
	From, To int64
	ferry    *Ferry
	early    *entry
	page     *page
}

// claim covers the account's frames from its last claim up to last.
func (l *ledger) claim(a *Account, last int64, wanted bool) Claim {
	c := Claim{From: a.from, To: last, early: a.early}
	a.from, a.early = last+1, nil
	if wanted && c.early == nil && c.To >= c.From && c.To > l.acked {
		if n := len(l.pages); n == 0 || len(l.pages[n-1].entries) > 0 {
			l.pages = append(l.pages, &page{from: c.From})
		}
		c.page = l.pages[len(l.pages)-1]
		c.page.to = last
	}
	return c
}

// verdict returns the first rejection of the claim's frames so far, or nil.
func (c Claim) verdict() error {
	e := c.early
	if e == nil && c.page != nil {
		entries := c.page.entries
		i, _ := slices.BinarySearchFunc(entries, c.From, func(e *entry, from int64) int { return cmp.Compare(e.err.To, from) })
		if i < len(entries) && entries[i].err.From <= c.To {
			e = entries[i]
		}
	}
	if e == nil {
		return nil
	}
	if e.summed != nil {
		e.summed.count--
		e.summed.rows -= e.err.RowCount
	} else if a := e.owner; a != nil {
		a.untold = slices.DeleteFunc(a.untold, func(u *entry) bool { return u == e })
	}
	e.owner, e.summed = nil, nil
	return e.err
}

// tell returns the rejections that no wait has returned yet.
func (a *Account) tell() error {
	var errs []error
	for _, e := range a.untold {
		errs, e.owner = append(errs, e.err), nil
	}
	if a.overflow != nil && a.overflow.count > 0 {
		errs = append(errs, fmt.Errorf("and %d more rejections, of %d rows", a.overflow.count, a.overflow.rows))
	}
	a.untold, a.overflow = nil, nil
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}
