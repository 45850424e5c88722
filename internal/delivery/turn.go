package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/rejection"
)

// This file carries out what the Worker's quarantine decides.

// collect brings the quarantine up to date with the queue.
func (w *Worker) collect() {
	w.quarantine.closing = w.closing.Load()
	parts, kept := w.queue.TakeParts()
	w.quarantine.admit(parts, kept, time.Now())
}

// tend does what is due for the rows that are kept back: at most one turn, and one archive.
func (w *Worker) tend(ctx context.Context) error {
	q := &w.quarantine
	if l, offer := q.nextTurn(time.Now()); l != nil {
		if err := w.takeTurn(ctx, l, offer); err != nil {
			return err
		}
		w.collect()
	}
	w.showFailing()
	if q.kept.Refused && !time.Now().Before(q.archiveDue()) {
		if err := w.persist(ctx, nil, w.queue.ArchiveKept); err != nil {
			return err
		}
		q.noteArchive(time.Now())
		w.collect()
	}
	q.release(time.Now())
	w.showFailing()
	return nil
}

// takeTurn sends one probe of a lane, if its verdict is likely to come by the deadline.
func (w *Worker) takeTurn(ctx context.Context, l *lane, offer bool) error {
	q := &w.quarantine
	if deadline := w.deadline.Load(); deadline != nil {
		// A refusal and a new connection take about four times as long as the last probe.
		const lastTurn, lastFewTurns = 4, 20
		switch left := time.Until(*deadline); {
		case left < lastTurn*q.turnCost && (q.settling || w.caughtUp):
			return errOutOfTime
		case left < lastTurn*q.turnCost:
			return nil
		case left < lastFewTurns*q.turnCost && l.search.Spans():
			l.search.Hurry()
			offer = offer || !l.search.Ready() // Hurry may have parked all that there was to try
		}
	}

	groups, owners := q.probe(l, offer)
	b := &batch{groups: groups, delayed: w.delayed}
	b.check = func() error { return w.describe(new(rejection.Error), b) }
	l.judge.yieldAfter = 1
	if q.settling { // nothing else could be sent during the pauses
		l.judge.yieldAfter = 0
	}
	w.probing = b
	refusal, err := w.client.deliver(ctx, b, &l.judge)
	w.probing = nil

	accepted := groups[:b.accepted.Load()]
	for i, g := range accepted {
		owners[i].accept(g)
	}
	if len(accepted) > 0 {
		w.queue.Settle(verdicts(slices.Concat(accepted...), queue.Accepted), nil)
	}
	switch {
	case refusal == nil:
	case refusal.To < refusal.From: // it names no group, so the policy is to halt
		w.halt(refusal.Error)
	default:
		l = owners[len(accepted)]
		err = w.probeRefused(l, b, refusal)
	}
	if err == nil {
		q.endTurn(l, time.Since(b.opened), time.Now())
	}
	return err
}

// describe makes e say which flush has the oldest rows of b that are not accepted. It
// returns queue.ErrDropped if they are gone.
func (w *Worker) describe(e *rejection.Error, b *batch) error {
	oldest := min(int(b.accepted.Load()), len(b.groups)-1)
	return w.queue.DescribePart(e, b.groups[oldest][0].First)
}

// probeRefused applies the policy of a refusal that has ended a lane's probe.
func (w *Worker) probeRefused(l *lane, b *batch, refusal *Refusal) error {
	// The server has named a frame and a row of the batch, not of the queue.
	g := b.groups[b.accepted.Load()]
	blamed, row := g, refusal.Row
	if row > 0 {
		blamed, row = g.Locate(row)
	}
	oneFrame := blamed[0].Kind != isolate.Transaction && blamed[0].Batch == blamed[len(blamed)-1].Batch
	if oneFrame && refusal.RejectedFSN >= 0 {
		refusal.RejectedFSN = blamed[0].Batch
	} else {
		refusal.RejectedFSN = -1
	}
	if blamed[0].Kind != isolate.Row {
		refusal.numberRow(row)
	}
	switch {
	case refusal.Policy == rejection.RejectAndContinue:
		w.settleRefused(l, g, refusal)
	case w.describe(refusal.Error, b) != nil:
		return queue.ErrDropped
	case refusal.Policy == rejection.Terminal:
		w.haltIfOldest(l, blamed, refusal.Error)
	default:
		refusal.Outcome = rejection.Stalled
		l.retry(refusal.Error, time.Now())
		w.tell.Report(refusal.Error)
	}
	return nil
}

// haltIfOldest halts for e if the suspects, which l has sent, are all of the oldest group. That is
// the one that an operator can skip. Otherwise their second half, and all rows after it, are
// postponed, so that a refusal that recurs ends up being about the oldest group alone.
func (w *Worker) haltIfOldest(l *lane, suspects isolate.Group, e *rejection.Error) {
	middle := len(suspects) / 2
	for middle < len(suspects)-1 && suspects[middle].Batch == suspects[0].Batch {
		middle++
	}
	first, behindOthers := w.queue.GroupStart(suspects[middle].First)
	if !behindOthers {
		w.halt(e)
		return
	}
	l.endRetries()
	w.quarantine.postpone(first)
}

// settleRefused records the final refusal of g in its lane and in the queue.
func (w *Worker) settleRefused(l *lane, g isolate.Group, refusal *Refusal) {
	out, reason := l.refuse(g, refusal, time.Now())
	// A flush that is refused in a stretch is no more in doubt than a row in a flush.
	fate := queue.Undecided
	if g[0].Kind != isolate.Row {
		fate = queue.Refused
	}
	w.queue.Settle(append(verdicts(out.Bad, queue.Refused), verdicts(out.Undecided, fate)...), reason)
	if !l.search.InRound() {
		l.keepUp(w.queue.Stats().BacklogRows, time.Now())
	}
}

func verdicts(units []isolate.Unit, fate queue.Fate) []queue.Verdict {
	all := make([]queue.Verdict, len(units))
	for i, u := range units {
		all[i] = queue.Verdict{First: u.First, N: int64(len(u.Rows)), Fate: fate}
	}
	return all
}

// showFailing tells Stats which tables keep being refused, and tells the log and the
// handler when that changes.
func (w *Worker) showFailing() {
	var all []string
	var stall *rejection.Error
	for _, l := range w.quarantine.lanes {
		if l.retrying != nil && !l.empty() { // each of these refusals is reported
			all = append(all, l.retrying.Tables...)
			stall = cmp.Or(stall, l.retrying)
			continue
		}
		tables := l.record.evidence.Failing()
		if len(tables) == 0 || l.record.strikes < repeatedStrikes || !w.opts.Quarantine {
			continue
		}
		e := w.tell.Stalled(l.reason.Category, errors.Join(l.reason.Err, fmt.Errorf(
			"rows of %q keep being refused, so they are kept apart from other rows, and set aside in stretches", tables)))
		e.Message = l.reason.Message
		e.Policy = rejection.RejectAndContinue
		e.Tables = tables
		if !l.record.reported {
			l.record.reported = true
			w.tell.Report(e)
		}
		all = append(all, tables...)
		stall = cmp.Or(stall, e)
	}
	w.queue.SetFailing(all, stall)
	for _, table := range w.failing {
		l := cmp.Or(w.quarantine.find(wire.Fold(table)), w.quarantine.find(""))
		if l != nil && l.accepted && !slices.Contains(all, table) {
			w.tell.Log(slog.LevelInfo, "a table's rows are no longer being refused", slog.String("table", table))
			l.record.reported = false
		}
	}
	w.failing = all
}

// abandonKept retires, as the worker stops, the groups of which the server has a part.
func (w *Worker) abandonKept() {
	q := &w.quarantine
	if !q.active() {
		return
	}
	w.collect()
	var err error
	if w.queue.Halted() != nil { // the policy is to keep what is undelivered
		err = w.queue.ArchiveKept()
	} else {
		err = w.queue.AbandonKept(func(p *queue.Part) *rejection.Error {
			reason := *q.find(p.Table).reason
			reason.Policy = rejection.RejectAndContinue
			return &reason
		})
	}
	if err != nil {
		w.tell.Log(slog.LevelWarn, "rows that were kept apart cannot be archived, so the next sender repeats the rows around them", slog.Any("error", err))
	}
	w.queue.SetFailing(nil, nil)
}
