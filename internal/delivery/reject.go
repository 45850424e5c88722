package delivery

import (
	"context"
	"time"

	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/rejection"
)

// giveUp deals with a refusal that has ended a flow. Its policy is to halt or to set the
// group aside, unless the group may be about to become poison.
func (w *Worker) giveUp(ctx context.Context, refusal *Refusal) error {
	if refusal.To < refusal.From { // it names no group, so the policy is to halt
		w.halt(refusal.Error)
		return nil
	}
	refusal.numberRow(refusal.Row)
	if err := w.queue.Describe(refusal.Error); err != nil {
		return err
	}
	w.collect()
	if w.wantsApart(refusal) {
		kept, err := w.queue.Keep(refusal.From)
		if kept {
			w.openLanes(refusal)
		}
		if kept || err != nil {
			return err
		}
	}
	switch {
	case retries(refusal.Policy):
		w.client.retryLater(refusal.Error)
		return nil
	case w.quarantine.kept.Any: // only the oldest group can be retired whole
		w.quarantine.settling = true
		return nil
	}

	h, err := w.queue.Hold(refusal.From)
	if err != nil {
		return err
	}
	defer h.Release()
	if refusal.Policy == rejection.Terminal {
		h.Halt(refusal.Error)
		return nil
	}
	return w.persist(ctx, h, func() error {
		_, err := h.Reject(refusal.Error)
		return err
	})
}

func (w *Worker) halt(e *rejection.Error) {
	e.Slot = w.tell.Slot
	w.queue.Halt(e)
}

// wantsApart reports whether the rows of a refused group should get another chance apart
// from each other, and from the rows behind them. It counts the refusal.
func (w *Worker) wantsApart(r *Refusal) bool {
	if r.Policy == rejection.Terminal || r.Category == rejection.Damaged {
		return false
	}
	repeated := w.quarantine.strike(r.Error, time.Now()) || retries(r.Policy) || r.poison
	transaction := r.To > r.From
	searchable := (w.opts.IsolateRows || r.Divisible) && !transaction && r.RowCount > 1
	return searchable || w.opts.Quarantine && (repeated || w.quarantine.kept.Any)
}

// openLanes puts the rows of a refused group, which the queue has just kept back, into lanes.
func (w *Worker) openLanes(r *Refusal) {
	q := &w.quarantine
	parts, kept := w.queue.TakeParts()
	// The parts of tables that had no lane are those that the server saw.
	var known, suspects []*queue.Part
	for _, p := range parts {
		if q.find(p.Table) == nil {
			suspects = append(suspects, p)
		} else {
			known = append(known, p)
		}
	}
	if retries(r.Policy) {
		r.Outcome = rejection.Stalled
		w.tell.Report(r.Error)
	}
	for _, p := range suspects {
		l := q.open(p.Table, r.Error)
		units := l.add(p, w.opts.IsolateRows)
		if r.poison {
			l.judge.expected = r.Category
			l.poisonEnd = end(units)
		}
		switch {
		case len(suspects) > 1:
			l.search.Hint(units, r.verdict(time.Now()))
		case retries(r.Policy):
			l.judge = w.judge
			l.retry(r.Error, time.Now())
		default:
			l.origin = r.Error
			l.originEnd = end(units)
			w.settleRefused(l, units, r)
		}
	}
	q.settling = !w.opts.Quarantine
	q.admit(known, kept, time.Now())
}
