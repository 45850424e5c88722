package sim

import (
	"iter"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// handler returns p's error handler. It and what it calls run on a goroutine
// of the sender's.
func (w *world) handler(p *process) func(*rejection.Error) {
	return func(e *rejection.Error) {
		if !p.buried.Load() {
			w.hear(p, e)
		}
		if w.rudeHandler {
			panic("a handler may panic")
		}
	}
}

func (w *world) hear(p *process, e *rejection.Error) {
	w.notef("    report on %s, frames %d to %d: %v", e.Slot, e.From, e.To, e)
	event := e.Category.String() + " " + e.Outcome.String()
	w.count(event)
	if p.scheme == overHTTP {
		w.count(event + " over http")
	}
	switch {
	case e.Outcome == rejection.Stalled:
		p.locked(func() { p.heard.stalls++ })
	case e.Outcome == rejection.Halted:
		w.count("halted")
		w.checkPolicy(e, rejection.Terminal)
	case e.Outcome == rejection.Archived:
		w.hearArchived(p, e)
	case e.Category == rejection.Overflow:
		if !w.cfg.DropOldest {
			w.failf("policy", "rows were dropped without drop_oldest: %v", e)
		}
		w.lose(e.RowCount)
		p.locked(func() { p.heard.lost += e.RowCount })
	case e.Category == rejection.Damaged && e.To < e.From: // a file with no frames
		if strings.Contains(e.Error(), "while the sender had the slot") {
			w.failf("damage", "nothing has taken files from the slot, and yet: %v", e)
		}
		w.checkRetirement(p, e, nil)
	case w.cfg.DLQDir != "":
		w.failf("archive", "rows were retired with no archive, although there is a destination: %v", e)
	default:
		// A crash may cut off a report that was queued, so these count even then.
		rows := w.read("a report", e.Rows())
		w.checkRetirement(p, e, rows)
		w.locked(func() {
			for _, r := range rows {
				r.discarded = true
			}
		})
	}
}

// hearArchived checks that the archive would survive a power cut at this instant.
func (w *world) hearArchived(p *process, e *rejection.Error) {
	var again bool // the mark of its report could not be removed, or has come back
	w.locked(func() {
		_, again = w.archives[e.Path]
		w.told[e.Path] = true
	})
	if again || p.dead.Load() {
		return
	}
	synced := p.disk.PowerCut(nil)
	if _, err := dlq.Verify(synced, e.Path); err != nil {
		w.failf("archive", "an archive was reported before it was durable: %v", err)
		return
	}
	rows := w.read(e.Path, dlq.Rows(synced, e.Path))
	w.checkRetirement(p, e, rows)
	w.locked(func() { w.archives[e.Path] = rows })
	p.locked(func() { p.heard.archives++ })
}

func (w *world) read(where string, rows iter.Seq2[qwp.Row, error]) (known []*row) {
	for got, err := range rows {
		if err != nil {
			w.failf("archive", "the rows of %s cannot be read: %v", where, err)
			break
		}
		known = append(known, w.identify(where, got)...)
	}
	return known
}

// checkRetirement checks that a report describes its rows, and that there was
// cause to retire them.
func (w *world) checkRetirement(p *process, e *rejection.Error, rows []*row) {
	w.notef("    it has %v", ids(rows))
	intact := w.intact() // otherwise a report may count rows that were destroyed
	if e.Category == rejection.Damaged && intact {
		w.failf("damage", "nothing has damaged the slot, and yet: %v", e)
	}
	if e.Category == rejection.TooLarge && !w.limited.Load() {
		w.failf("policy", "no server has had a small size limit, and yet: %v", e)
	}
	if n := int64(len(rows)); e.RowCount < n || e.RowCount > n && intact {
		w.failf("reports", "a report counts %d rows and has %v", e.RowCount, ids(rows))
	}
	w.checkPolicy(e, rejection.RejectAndContinue)

	// Isolation also sets aside, under the batch's category, a row that is too large.
	refused := func(r *row) bool {
		// The server sees no message of a stretch after the first that it refuses.
		unseenInStretch := (w.usesServerTime() || w.limited.Load()) && w.refusals[r.table] >= leastProof
		return r.blamed || unseenInStretch || w.cfg.IsolateRows && w.limited.Load() && large(r.id)
	}
	var own int64
	w.locked(func() {
		unsent := strings.Contains(e.Error(), "closed before it had a verdict")
		if e.Category.FromServer() && !unsent && !slices.ContainsFunc(rows, refused) {
			w.failf("policy", "the server refused none of %v, and yet: %v", ids(rows), e)
		}
		for _, r := range rows {
			if !slices.Contains(e.Tables, r.table) {
				w.failf("reports", "a report of tables %v has row %d of %s", e.Tables, r.id, r.table)
			}
			if r.retiredBy == p && r.id >= p.firstID {
				w.failf("reports", "one process retired row %d twice", r.id)
			}
			r.retiredBy = p
			if r.id >= p.firstID {
				own++
			}
		}
	})
	p.locked(func() { p.heard.rejected += own })
}

// checkPolicy checks that the settings allow what was done about a refusal.
func (w *world) checkPolicy(e *rejection.Error, applied rejection.Policy) {
	if !e.Category.FromServer() && e.Category != rejection.Connection {
		if applied == rejection.Terminal {
			w.failf("policy", "no fault should halt a sender in this way: %v", e)
		}
		return
	}
	policy := w.cfg.PolicyFor(e.Category)
	if policy == rejection.Retriable || policy == rejection.RetriableOther {
		policy = w.cfg.OnPoison
	}
	if policy != applied {
		w.failf("policy", "the settings say %v, and yet: %v", policy, e)
	}
}
