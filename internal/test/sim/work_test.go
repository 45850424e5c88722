package sim

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// A handle is a sender or a lease, with the rows that it has taken.
type handle struct {
	*sender.Sender
	name       string
	lane       string
	firstFSN   int64
	txn        int
	held       []*row // taken, and not known to be flushed
	unclaimed  []*row // flushed since the last explicit flush
	published  int64  // Stats.RowsPublished when it was last looked at
	rolledBack bool   // since the last explicit flush, with rows unclaimed
	committing bool   // a commit was tried, with no telling what came of it
}

// A receipt is one of Publish, with the rows that it stands for.
type receipt struct {
	sender.Receipt
	from *sender.Sender
	rows []*row
	// rolledBack means that a rollback came after some of the rows were in the slot.
	rolledBack bool
}

// adopt makes a handle for s. slot is "" if the pool chose it.
func (w *world) adopt(s *sender.Sender, slot string) *handle {
	w.leases++
	stats := s.Stats()
	h := &handle{Sender: s, name: fmt.Sprint("h", w.leases), lane: slot, firstFSN: stats.PublishedFSN + 1, published: stats.RowsPublished}
	if slot == "" {
		h.lane = h.name
	} else if w.cfg.Dir == "" { // the slot ends with the process
		h.lane = fmt.Sprint(slot, "@", w.proc.number)
	}
	w.proc.handles = append(w.proc.handles, h)
	return h
}

// onHandle makes a step that needs a handle, and borrows one if there is none.
func onHandle(do func(*world, *handle)) func(*world) {
	return func(w *world) {
		if len(w.proc.handles) == 0 {
			w.borrow()
		}
		if len(w.proc.handles) > 0 {
			do(w, oneOf(w.dice, w.proc.handles...))
		}
	}
}

// release gives the first n held rows a status. In a crashed process no result
// counts, so they stay held until it is buried.
func (w *world) release(h *handle, n int, s status) {
	if w.proc.dead.Load() {
		return
	}
	rows := h.held[:n]
	mark(rows, s)
	if s == flushed {
		h.unclaimed = append(h.unclaimed, rows...)
	}
	h.held = h.held[n:]
	if len(h.held) == 0 {
		h.txn, h.committing = 0, false
	}
}

// observe takes RowsPublished at its word about what auto-flushes have done.
func (w *world) observe(h *handle) {
	if w.cfg.Transaction || w.proc.dead.Load() {
		return
	}
	n := h.Stats().RowsPublished - h.published
	h.published += n
	if n < 0 || n > int64(len(h.held)) {
		w.failf("counters", "RowsPublished moved by %d while %s held %d rows", n, h.name, len(h.held))
		return
	}
	w.release(h, int(n), flushed)
}

func (w *world) write(h *handle) {
	n := oneOf(w.dice, 1, 1, 2, 4, 4, 9, 25)
	badAt := -1
	if w.percent(w.badPercent) {
		badAt = w.IntN(n)
	}
	w.afterWrite(h, w.writeRows(h, n, badAt, w.patience()))
}

// afterWrite checks what a write returned, and may resume a handle that it has stopped.
func (w *world) afterWrite(h *handle, err error) {
	w.expect(err, sender.ErrInvalidRow)
	w.checkOwner(h, err)
	if e, ok := errors.AsType[*rejection.Error](err); ok && e.Outcome != rejection.Halted && w.percent(70) {
		h.Resume()
	}
}

func (w *world) writeRows(h *handle, n, badAt int, patience time.Duration) error {
	if w.cfg.Transaction && h.txn == 0 {
		w.txns++
		h.txn = w.txns
	}
	table, way := oneOf(w.dice, tables[0], tables[0], tables[1]), oneOf(w.dice, ways...)
	rows := make([]*row, n)
	untimed := way.name == "rows" && w.usesServerTime()
	for i := range rows {
		rows[i] = w.add(row{
			table: table, bad: i == badAt, badKey: w.secondFault, untimed: untimed, hostPad: w.hostPad, lane: h.lane, txn: h.txn,
		})
	}
	records := pluck(rows, recordOf)
	what := fmt.Sprintf("%s writes %v to %s as %s", h.name, ids(rows), table, way.name)
	if badAt >= 0 {
		what += fmt.Sprintf(", and %d is bad", rows[badAt].id)
	}
	return w.call(what, patience, func(ctx context.Context) error {
		took, err := way.write(ctx, h.Sender, table, records)
		if (took == n) != (err == nil) {
			w.failf("errors", "a write took %d of %d rows, and returned %v", took, n, err)
		}
		if errors.Is(err, sender.ErrInvalidRow) && !w.limited.Load() {
			w.failf("errors", "a good row was refused with no size limit: %v", err)
		}
		h.held = append(h.held, rows[:took]...)
		mark(rows[took:], forgotten)
		return err
	})
}

// spoilRow writes a row that the sender must refuse, with a symbol of its own.
func (w *world) spoilRow(h *handle) {
	r := w.add(row{table: tables[0], status: forgotten})
	err := w.call(fmt.Sprintf("%s writes %d with no time", h.name, r.id), w.patience(), func(ctx context.Context) error {
		return h.Table(r.table).Int64Column("id", int64(r.id)).Symbol("host", fmt.Sprint("spoilt-", r.id)).At(ctx, time.Time{})
	})
	w.expect(err, sender.ErrInvalidRow)
	if err == nil {
		w.failf("errors", "a row with the zero time was taken")
	}
}

// flush runs f, which flushes h, and returns the rows since the last flush.
func (w *world) flush(h *handle, what string, patience time.Duration, f func(context.Context) error) ([]*row, error) {
	err := w.call(h.name+" "+what, patience, f)
	w.expect(err)
	w.observe(h)
	if w.proc.dead.Load() {
		h.committing = true
		return nil, errDead
	}
	if diskError(err) && w.cfg.Durability == config.DurabilityFlush {
		for _, r := range h.held {
			r.withdrawn = true
		}
		h.txn = 0 // that commit would not cover the rows that follow
	}
	if err != nil {
		return nil, err
	}
	for _, r := range h.held {
		r.txn = h.held[0].txn
	}
	if !w.cfg.Transaction && len(h.held) > 0 {
		w.failf("counters", "RowsPublished leaves out %v, which were flushed", ids(h.held))
	}
	w.release(h, len(h.held), flushed)
	rows := h.unclaimed
	h.unclaimed = nil
	h.rolledBack = false
	return rows, nil
}

func (w *world) publish(h *handle) {
	var r sender.Receipt
	rolledBack := h.rolledBack
	rows, err := w.flush(h, "publishes", w.patience(), func(ctx context.Context) (err error) {
		r, err = h.Publish(ctx)
		return err
	})
	if err != nil || w.proc.dead.Load() {
		return
	}
	w.notef("  = frames %d to %d, with %v", r.From, r.To, ids(rows))
	if (r.To < r.From) != (len(rows) == 0) {
		w.failf("receipts", "a receipt for %v has frames %d to %d", ids(rows), r.From, r.To)
	}
	w.proc.receipts = append(w.proc.receipts, &receipt{r, h.Sender, rows, rolledBack})
	if w.percent(15) {
		w.expect(w.call("wait for that receipt", w.patience(), r.Wait))
	}
}

func (w *world) flushOrDrain(h *handle) {
	if _, err := w.flush(h, "flushes", w.patience(), h.Flush); err != nil || w.percent(50) {
		return
	}
	err := w.call(h.name+" drains", w.patience(), h.Drain)
	w.expect(err)
	w.checkOwner(h, err)
	if err == nil && h.Stats().BacklogRows > 0 {
		w.failf("receipts", "Drain returned nil with %d rows in the slot", h.Stats().BacklogRows)
	}
}

func (w *world) rollback(h *handle) {
	err := w.call(h.name+" rolls back", 0, func(context.Context) error { return h.Rollback() })
	w.expect(err)
	w.rolledBack(h, !diskError(err))
	if diskError(err) && !w.pooled && w.percent(50) { // with no later append or Close to finish it
		w.count("kill after a failed rollback")
		w.heal()
		w.sleep(2 * maxBackoff)
		w.settle()
		if w.proc != nil {
			w.proc.crash(nil)
		}
	}
}

// rolledBack settles what h holds. If the rollback is not certain, its frames
// may still be on the disk for a later process to find.
func (w *world) rolledBack(h *handle, certain bool) {
	w.observe(h)
	if !certain {
		w.proc.unerased = append(w.proc.unerased, h.held...)
	}
	h.rolledBack = len(h.unclaimed) > 0
	switch {
	case certain:
		w.release(h, len(h.held), forgotten)
	case w.cfg.Transaction && !h.committing:
		w.release(h, len(h.held), abandoned)
	default:
		w.release(h, len(h.held), doubtful)
	}
}

func (w *world) lease() {
	switch p := w.proc; {
	case !w.pooled:
	case len(p.handles) > 0 && w.percent(60):
		w.giveBack(oneOf(w.dice, p.handles...))
	case w.percent(50):
		w.borrow()
	default:
		w.do()
	}
}

func (w *world) borrow() {
	p, key, slot := w.proc, oneOf(w.dice, "", "k1", "k2", "k3"), ""
	if key != "" {
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(key)) // it never fails
		slot = fmt.Sprint(senderID, "-", hash.Sum64()%uint64(p.slots))
	}
	w.expect(w.call(fmt.Sprintf("borrow h%d from slot %q", w.leases+1, slot), w.patience(), func(ctx context.Context) (err error) {
		var s *sender.Sender
		if key == "" {
			s, err = p.pool.Borrow(ctx)
		} else {
			s, err = p.pool.BorrowKey(ctx, key)
		}
		if err == nil {
			w.adopt(s, slot)
		}
		return err
	}))
}

func (w *world) giveBack(h *handle) {
	err := w.call(h.name+" is given back", w.patience(), h.Close)
	w.expect(err, sender.ErrUndelivered)
	w.undelivered(err)
	w.closed(h, err)
}

// closed settles what h held when it was closed.
func (w *world) closed(h *handle, err error) {
	sound := !diskError(err) && !errors.Is(err, sender.ErrUndelivered)
	switch {
	case !w.cfg.Transaction:
		w.release(h, len(h.held), flushed) // or else counted in ErrUndelivered
	default:
		for _, r := range h.held {
			r.owed = sound && !w.proc.dead.Load()
		}
		w.release(h, len(h.held), abandoned)
	}
	w.drop(h)
}

// drop forgets h. If it still holds rows, its process has crashed.
func (w *world) drop(h *handle) {
	if w.cfg.Transaction && !h.committing {
		mark(h.held, abandoned)
	} else {
		mark(h.held, doubtful)
	}
	w.proc.handles = slices.DeleteFunc(w.proc.handles, func(other *handle) bool { return other == h })
}

var errChangedMind = errors.New("the callback gave up")

// do runs Pool.Do, which hides the results of its own Flush and Rollback.
func (w *world) do() {
	var h *handle
	var result error
	err := w.call("do", w.patience()+3*time.Second, func(ctx context.Context) error {
		return w.proc.pool.Do(ctx, func(s *sender.Sender) error {
			h = w.adopt(s, "")
			result = w.writeRows(h, 1+w.IntN(8), -1, 30*time.Millisecond)
			if result == nil && w.percent(30) {
				result = errChangedMind
			}
			return result
		})
	})
	w.expect(err, errChangedMind, sender.ErrInvalidRow)
	if h == nil {
		return
	}
	h.committing = result == nil
	if err == nil {
		w.release(h, len(h.held), flushed)
	} else {
		w.rolledBack(h, result != nil && w.faults.lastSick().IsZero())
	}
	w.closed(h, err)
}
