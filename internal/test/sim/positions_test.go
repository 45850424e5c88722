package sim

import (
	"context"
	"slices"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/rejection"
)

// checkPositions checks that a settled receipt names just those of its rows that were
// retired. ended is a context that has ended.
func (w *world) checkPositions(ended context.Context, r *receipt) {
	rejections, err := r.WaitSettled(ended)
	if r.To < r.From && r.To > r.from.Stats().ResolvedFSN { // an empty receipt waits for the rows before it
		return
	}
	if err != nil {
		w.failf("receipts", "frames %d to %d are resolved, and WaitSettled says %v", r.From, r.To, err)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	named := make([]*rejection.Error, len(r.rows))
	for _, e := range rejections {
		positions, known := r.Positions(e)
		switch {
		case !known && r.rolledBack:
			return
		case !known || len(positions) == 0 || slices.Max(positions) >= len(r.rows):
			w.failf("receipts", "the receipt for %v gives positions %v (known: %v) for: %v", ids(r.rows), positions, known, e)
			return
		}
		w.count("positions")
		for _, i := range positions {
			named[i] = e
		}
	}
	for i, row := range r.rows {
		switch e := named[i]; {
		case e == nil && (row.deliveries == 0 || row.retiredBy != nil):
			w.failf("receipts", "no rejection of the receipt for %v has %v, which was not accepted", ids(r.rows), row)
		case e != nil && e.Category != rejection.Overflow && row.retiredBy == nil:
			w.failf("receipts", "%v was not retired, and its position is given for: %v", row, e)
		}
	}
}

// trackDurable holds the sender to it if a receipt says that its rows would survive a
// power cut. ended is a context that has ended.
func (w *world) trackDurable(ended context.Context, r *receipt) {
	// Under sf_durability=memory the question starts the syncs, which most slots never have.
	if w.cfg.Durability == config.DurabilityMemory && !w.percent(3) {
		return
	}
	if r.WaitDurable(ended) != nil || w.proc.dead.Load() {
		return
	}
	w.count("durable receipt")
	for _, row := range r.rows {
		row.synced = true
	}
}
