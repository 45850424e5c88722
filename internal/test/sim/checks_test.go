package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// The checks in this file run while every other goroutine is at rest.

// checkCounters compares Stats with what the server and the handler have seen.
// Rows of earlier processes may have been delivered or reported by those.
func (w *world) checkCounters() {
	p := w.proc
	s, heard := p.stats(), p.told()
	var delivered int64
	w.locked(func() {
		for _, r := range w.rows[p.firstID:] {
			delivered += int64(min(r.deliveries, 1))
		}
	})
	if s.RowsRecovered > 0 {
		w.count("recovered rows")
	}
	if s.RowsRecovered > 0 && len(w.schemes) > 1 {
		w.count("backlog moved to " + string(p.scheme))
	}
	fail := func(what string) {
		w.failf("counters", "%s; the handler and Close told of %+v, and Stats is %+v", what, heard, s)
	}
	switch {
	case s.RowsPublished+s.RowsRecovered != s.RowsAcked+s.RowsRejected+s.RowsLost+s.BacklogRows:
		fail("the counters do not balance")
	case s.RowsAcked > delivered+s.RowsRecovered:
		fail(fmt.Sprintf("RowsAcked is above the %d rows that the server has had", delivered))
	case s.RowsRejected < heard.rejected || s.RowsRejected > heard.rejected+s.RowsRecovered:
		fail("RowsRejected is wrong")
	case s.RowsLost < heard.lost || s.RowsLost > heard.lost && w.intact():
		fail("RowsLost is wrong")
	case s.Archives > heard.archives:
		fail("an archive was not reported")
	case s.BufferBytes > s.BufferLimit && !w.powerCut.Load(): // that can bring removed segments back
		fail("the slot is above sf_max_total_bytes")
	case s.DroppedNotifications > 0:
		fail("notifications were dropped")
	}
}

// checkRecovery checks that a sender finds just what the last one left.
func (w *world) checkRecovery() {
	s := w.proc.stats()
	if left := w.leftover; left != nil && !w.proc.dead.Load() {
		// An open transaction is recovered too, and damage may hide or show rows.
		// Rows that were delivered ahead of one that was kept back are recovered again.
		mayBeMore := w.cfg.Transaction || w.limited.Load()
		w.locked(func() { mayBeMore = mayBeMore || len(w.refusals) > 0 })
		if w.intact() && (s.RowsRecovered < *left || s.RowsRecovered > *left && !mayBeMore) {
			w.failf("recovery", "the last process left %d rows, and this one found %d", *left, s.RowsRecovered)
		}
	}
	w.leftover = nil
}

// checkNoStrays checks that no file would be taken for another slot's. No fault of a history
// puts one there, so none may make it seem so.
func (w *world) checkNoStrays() {
	disk := w.disk.Kill() // a copy, on which no fault strikes
	names, _ := disk.Folders(w.cfg.Dir)
	for _, name := range names {
		_, found, _, err := slot.Inspect(disk, filepath.Join(w.cfg.Dir, name))
		if err == nil && len(found.Stale)+len(found.Strays) > 0 {
			w.failf("damage", "in slot %s, %v seem stale and %v strays", name, found.Stale, found.Strays)
		}
	}
}

// checkReceipts asks some receipts for their verdict, so that others are first
// asked late. After Close it asks all.
func (w *world) checkReceipts(closed bool) {
	p := w.proc
	p.receipts = slices.DeleteFunc(p.receipts, func(r *receipt) bool {
		if !closed && !w.percent(30) {
			return false
		}
		resolved := r.To < r.From || r.To <= r.from.Stats().ResolvedFSN
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		w.trackDurable(ctx, r)
		err := r.Wait(ctx)
		// Rows that are kept apart hold up the watermark, but not another lease's receipt.
		resolved = resolved || err == nil
		if resolved {
			w.checkVerdict(r, err)
			w.checkPositions(ctx, r)
		} else if closed && !errors.Is(err, sender.ErrClosed) {
			w.failf("receipts", "frames %d to %d are not resolved, and their receipt says %v", r.From, r.To, err)
		}
		return resolved
	})
}

func (w *world) checkVerdict(r *receipt, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	retired := slices.ContainsFunc(r.rows, func(row *row) bool { return row.retiredBy != nil })
	e, rejected := errors.AsType[*rejection.Error](err)
	switch {
	case err == nil:
		w.count("accepted receipt")
		for _, row := range r.rows {
			row.accepted = true
			if row.deliveries == 0 || retired {
				w.failf("receipts", "the receipt for %v says nil, but they were retired or %v is not delivered", ids(r.rows), row)
			}
		}
	case !rejected || e.To < r.From || e.From > r.To || !retired && e.Category != rejection.Overflow:
		w.failf("receipts", "the receipt for %v, frames %d to %d, says: %v", ids(r.rows), r.From, r.To, err)
	default:
		w.count("rejected receipt")
	}
}

// checkOwner checks that a handle is told only of the rejections of its own frames.
func (w *world) checkOwner(h *handle, err error) {
	if e, ok := errors.AsType[*rejection.Error](err); ok && e.Outcome != rejection.Halted && e.Outcome != rejection.Stalled && e.To < h.firstFSN {
		w.failf("receipts", "the frames of %s start at %d, and it was told: %v", h.name, h.firstFSN, e)
	}
}

// checkStallsAreTold waits, and checks that a backlog either moves or is known
// to be stuck.
func (w *world) checkStallsAreTold() {
	p := w.proc
	before, stalls := p.stats(), p.told().stalls
	told := false
	for range 6 {
		w.sleep(ackTimeout / 2)
		told = told || p.stats().Stall != nil
	}
	after := p.stats()
	stuck := before.BacklogRows > 0 && after.RowsAcked+after.RowsRejected+after.RowsLost == before.RowsAcked+before.RowsRejected+before.RowsLost
	// Isolation and a slow server or link make progress that no counter shows.
	if stuck && !told && p.told().stalls == stalls && !p.dead.Load() && !w.faults.slow && !w.cfg.IsolateRows {
		w.failf("stall", "nothing has moved for %v and nobody was told: %+v", 3*ackTimeout, after)
	}
}

// checkProgress checks that, with no faults, new rows flow and the backlog
// drains. It closes the process, and reports whether all went well.
func (w *world) checkProgress() bool {
	ok := func(what string, err error) bool {
		if err != nil {
			w.failf("progress", "%s fails with no faults: %v", what, err)
		}
		return !w.failed()
	}
	if w.proc == nil && !ok("starting", w.start(1, 1+w.IntN(maxSlots))) {
		return false
	}
	p := w.proc
	for _, h := range slices.Clone(p.handles) {
		if _, err := w.flush(h, "flushes", ample, h.Flush); err != nil {
			w.rollback(h) // the transaction is too large, or there was no room in time
		}
		h.Resume()
		if w.pooled {
			w.giveBack(h)
		}
	}
	drain := func(ctx context.Context) error {
		if w.pooled {
			return p.pool.Drain(ctx)
		}
		err := p.solo.Drain(ctx)
		if ctx.Err() == nil && p.stats().BacklogRows == 0 && !p.stats().Halted {
			p.solo.Resume()
			return nil // it returned rejections
		}
		return err
	}
	w.sleep(housekeeping + maxBackoff) // slots that could not be opened are tried again
	if !ok("draining", w.call("drain", ample, drain)) {
		return false
	}
	w.settle()

	if w.pooled {
		s, err := p.pool.Borrow(context.Background())
		if !ok("borrowing", err) {
			return false
		}
		w.adopt(s, "")
	}
	h := p.handles[0]
	err := w.writeRows(h, 1, -1, ample)
	if errors.Is(err, sender.ErrInvalidRow) { // the last limit that it heard of
		err = nil
	}
	if err == nil {
		_, err = w.flush(h, "flushes", ample, h.Flush)
	}
	if !ok("writing", err) || !ok("draining", w.call("drain", ample, drain)) {
		return false
	}
	w.sleep(2 * maxBackoff)
	if p.stats().FailingTables != "" { // only time can tell that no more bad rows will come
		w.count("failing table")
		w.sleep(time.Minute)
	}
	w.settle()
	if s := p.stats(); s.BacklogRows+s.BacklogBytes > 0 || s.Stall != nil || s.ResolvedFSN != s.PublishedFSN {
		w.failf("progress", "all is drained, and Stats says %+v", s)
	}
	err = w.stop(ample)
	if w.pooled && diskError(err) && !w.faults.lastSick().Before(p.startedAt) {
		err = nil // the pool keeps the errors of closing orphans until now
	}
	return ok("closing", err)
}

// checkNothingIsLeft opens every slot once more, which also makes any report
// that a crash cut off. A pool may only now look at a slot that a power cut has
// left with no segment at all.
func (w *world) checkNothingIsLeft() {
	if err := w.start(maxSlots, maxSlots); err != nil {
		w.failf("progress", "starting fails with no faults: %v", err)
		return
	}
	w.sleep(time.Millisecond)
	if s := w.proc.stats(); s.RowsRecovered > s.RowsLost || s.UncleanShutdown && !w.pooled {
		w.failf("recovery", "the last process drained and closed, and this one says %+v", s)
	}
	if w.cfg.DLQRetry {
		w.sleep(w.retriesEnd())
	}
	if err := w.stop(ample); err != nil {
		w.failf("progress", "closing fails with no faults: %v", err)
	}
}

// archived returns the rows in the archives on disk, having checked those.
func (w *world) archived() map[*row]bool {
	found := map[string][]*row{}
	for _, file := range w.disk.Files(w.cfg.DLQDir) {
		path := filepath.Dir(file)
		if _, seen := found[path]; seen || w.cfg.DLQDir == "" || !dlq.IsName(filepath.Base(path)) {
			continue
		}
		record, err := dlq.Verify(w.disk, path)
		w.checkNotOwedARetry(path, record)
		if err != nil {
			w.failf("archive", "an archive is not whole: %v", err)
		} else if !w.told[path] {
			w.failf("reports", "no process reported the archive %s", path)
		}
		rows, known := w.archives[path]
		if !known {
			rows = w.read(path, dlq.Rows(w.disk, path))
		}
		found[path] = rows
	}
	for path, rows := range w.archives {
		if _, ok := found[path]; !ok && !w.retried(rows) {
			w.failf("archive", "the archive %s was reported, and is gone", path)
		}
	}
	in := map[*row]bool{}
	for _, rows := range found {
		for _, r := range rows {
			in[r] = true
		}
	}
	return in
}

// checkLedger finds the place of every row, once the slots are empty.
func (w *world) checkLedger() {
	archived, stored := w.archived(), map[*row]bool{}
	for _, table := range tables {
		for _, id := range w.nodes[w.primary].Values(table, "id") {
			stored[w.rows[id.Int64()]] = true
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	losses := slices.Clone(w.losses)
	firstOf := map[int]*row{}  // by transaction
	refused := map[*row]bool{} // by lot: for its own rows, or perhaps with a stretch or for its size
	for _, r := range w.rows {
		refused[r.lot] = refused[r.lot] || r.blamed || w.refusals[r.table] >= leastProof || w.limited.Load()
	}
	for _, r := range w.rows {
		aside := archived[r] || r.discarded
		switch {
		case r.status == forgotten && (r.deliveries > 0 || aside):
			w.failf("rollback", "%v came back", r)
		case r.status == abandoned && r.deliveries > 0 && (!r.withdrawn || !w.powerCut.Load()):
			w.failf("rollback", "%v reached the server with no commit", r)
		case r.accepted && !stored[r]:
			w.failf("receipts", "a receipt called %v accepted, and the server does not have it", r)
		case r.owed && !aside:
			w.failf("ledger", "Close left %v uncommitted, and did not set it aside", r)
		case r.status == flushed && !stored[r] && !aside && !r.exposed && !charge(losses, r):
			w.failf("ledger", "%v is not on the server, in an archive or in a reported loss", r)
		}

		// A row that was given up may still arrive, on an old connection or
		// after a power cut has set the watermark back.
		givenUp := aside || r.retried || r.exposed || slices.ContainsFunc(w.losses, func(l loss) bool { return r.id < l.below })
		// Rows with a proven fault wait for a stretch, and others pass them.
		parked := r.txn == 0 && w.refusals[r.table] >= leastProof
		// A bad row is passed by the rest of its flush, and may yet arrive if a halt or a crash leaves it in the slot.
		isolated := w.cfg.IsolateRows && r.txn == 0 && r.blamed
		// In a quarantine, later rows do not wait for the archive of a refused batch. If the process
		// ends before that is written, the next one sends the batch again.
		unarchived := w.cfg.Quarantine && refused[r.lot] && r.overtaken != nil && r.overtaken.arrivedIn < r.arrivedIn
		if r.overtaken != nil && !givenUp && !parked && !isolated && !unarchived {
			w.failf("order", "%v first arrived after row %d", r, r.overtaken.id)
		}

		if r.txn == 0 || r.status == forgotten {
			continue
		}
		first := cmp.Or(firstOf[r.txn], r)
		firstOf[r.txn] = first
		// A power cut can leave just the end of an acknowledged transaction unresolved: by holes in a
		// segment, which get the frames between them numbered too high, or with no watermark on a full disk.
		endRepeated := w.powerCut.Load() && r.deliveries > first.deliveries && r.arrivedAt.Equal(first.arrivedAt)
		if first.deliveries != r.deliveries && !endRepeated {
			w.failf("transaction", "%v was committed %d times, and %v of the same transaction %d times", first, first.deliveries, r, r.deliveries)
		}
	}
}

// charge takes a missing row out of the earliest loss that can have included it.
func charge(losses []loss, r *row) bool {
	i := slices.IndexFunc(losses, func(l loss) bool { return l.rows > 0 && r.id < l.below })
	if i >= 0 {
		losses[i].rows--
	}
	return i >= 0
}
