package queue

import (
	"errors"
	"io"
	"math"
	"time"

	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/rejection"
)

// This file is the worker's side of the rows that are kept back. None of it but
// TakeParts may be called while a Reader is open.

// Keep keeps back all rows of the group that starts at from, which a Reader would begin
// with. It reports false if the group has been dropped, is damaged or is too large. An
// error is a failure to read the slot.
func (q *Queue) Keep(from int64) (bool, error) {
	r := q.NewReader(math.MaxInt64, func(string) bool { return true })
	defer r.Close()
	q.reading.Lock()
	defer q.reading.Unlock()
	if r.next != from {
		return false, nil
	}
	err := vfs.Guard(func() error {
		f, dict, err := r.nextFrame()
		if f != nil {
			_, err = r.sift(f, dict)
		}
		return err
	})
	if len(r.handed) == 0 {
		if errors.Is(err, io.EOF) {
			return false, nil
		}
		return false, r.cursor.Explain(err)
	}
	r.launch(-1, -1)
	return true, nil
}

// Kept is the state of the rows that are kept back.
type Kept struct {
	// Any means that some are kept back. Without it, only FirstRow is set.
	Any bool
	// FirstRow is the number below which none are left.
	FirstRow int64
	// Pressing means that they take much memory, or keep much of the slot from being freed.
	Pressing bool
	// Refused means that [Queue.ArchiveKept] has something to archive.
	Refused bool
	// Awaited means that someone is waiting for frames to be resolved.
	Awaited bool
	// IdleSince is when that wait began, if nothing has been published since, or else zero.
	IdleSince time.Time
}

// maxLeadBytes bounds, roughly, what a crash makes the next process send again.
const maxLeadBytes = 256 << 20

// TakeParts returns the parts that have been kept back since the last call, and the
// state of all. The server has accepted the other rows of their groups.
func (q *Queue) TakeParts() ([]*Part, Kept) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := &q.mu.lead
	parts := l.fresh
	l.fresh = nil
	if l.empty() {
		return nil, Kept{FirstRow: l.firstRow()}
	}
	kept := Kept{
		Any: true, FirstRow: l.firstRow(), Refused: l.groups[0].waiting == 0, Awaited: q.mu.waiters.count > 0,
		Pressing: l.memory >= maxKeptMemory/2 || l.bytes >= min(q.opts.Slot.MaxBytes/4, maxLeadBytes) || q.full.Load(),
	}
	if kept.Awaited && q.mu.waiters.committed == q.slot.Committed() {
		kept.IdleSince = q.mu.waiters.since
	}
	return parts, kept
}

// A Verdict is the fate of N consecutive rows of one part, from the row numbered First.
type Verdict struct {
	First, N int64
	Fate     Fate
}

// Settle records verdicts on rows that have none. reason is for those that are refused.
// Rows that have been dropped meanwhile stay counted as lost.
func (q *Queue) Settle(verdicts []Verdict, reason *rejection.Error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, v := range verdicts {
		q.mu.stats.RowsAcked += q.mu.lead.settle(v.First, v.N, v.Fate, reason)
	}
	q.resolveLead(0)
	q.setStall(StallHead, nil)
	q.broadcast()
}

// resolveLead moves the watermark over the oldest n groups of the lead, and over any
// after them that the server has wholly accepted. It needs q.mu.
func (q *Queue) resolveLead(n int) {
	l := &q.mu.lead
	for n < len(l.groups) && l.groups[n].unaccepted == 0 {
		n++
	}
	if n > 0 {
		q.resolve(l.take(n))
	}
}

// DescribePart makes e say which frames, tables and rows the part with the row of this
// number has. It returns ErrDropped if that is gone.
func (q *Queue) DescribePart(e *rejection.Error, row int64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, p := q.mu.lead.find(row)
	if p == nil {
		return ErrDropped
	}
	span := slot.Span{From: p.From, To: p.To, Amount: slot.Amount{Rows: int64(len(p.Rows))}}
	addTablesOf(&span, p.Rows)
	_ = q.describe(e, span) // it returns e
	return nil
}

// GroupStart returns the number of the first row that is kept back of the group with the row
// of this number. It reports false if that group is the oldest, or gone.
func (q *Queue) GroupStart(row int64) (first int64, behindOthers bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	g, _ := q.mu.lead.find(row)
	if g == nil || g == q.mu.lead.groups[0] {
		return 0, false
	}
	return g.parts[0].First, true
}

// ArchiveKept puts the refused rows of the oldest groups that are wholly settled into one
// archive, and retires those groups. After an error it must be called again, as they
// can no longer be dropped.
func (q *Queue) ArchiveKept() error {
	return q.archiveLead(nil, func(l *lead) int {
		return l.count(func(g *keptGroup) bool { return g.waiting == 0 })
	})
}

// AbandonKept is for a worker that stops. The next process would send again all rows of
// a group that is left pending, so it retires every group up to the last of which the
// server has any. Their rows that still wait are archived for the reason that why gives.
// If there is no archive to put them in, the groups are left pending after all.
func (q *Queue) AbandonKept(why func(*Part) *rejection.Error) error {
	if q.archiver.store == nil {
		return q.ArchiveKept()
	}
	return q.archiveLead(why, func(l *lead) int {
		n := len(l.groups)
		for n > 0 && !q.Volatile() && l.groups[n-1].delivered() == 0 && l.groups[n-1].waiting > 0 {
			n--
		}
		return n
	})
}

// archiveLead archives and retires as many of the oldest groups as choose says.
func (q *Queue) archiveLead(why func(*Part) *rejection.Error, choose func(*lead) int) error {
	h := &Hold{queue: q, pinned: true}
	q.mu.Lock()
	groups := q.mu.lead.groups[:choose(&q.mu.lead)]
	q.mu.hold = h // from here on, nothing else changes the groups
	q.mu.Unlock()
	if len(groups) == 0 {
		h.Release()
		return nil
	}
	left := gather(groups, why)
	out, err := q.archiver.save(left.job)
	if err != nil {
		return err
	}
	defer h.Release()
	entries := left.entries(out)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.retireLead(len(groups), entries, out)
	return nil
}

// retireLead is [Queue.retire] for the oldest n groups of the lead, whose accepted rows
// are counted already. entries has one for each group's receipt. It needs q.mu.
func (q *Queue) retireLead(n int, entries []*entry, out outcome) {
	for _, e := range entries {
		q.mu.ledger.retire(e)
	}
	q.resolveLead(n)
	q.account(out)
}
