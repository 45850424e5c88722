package sim

import (
	"errors"
	"slices"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// leastProof is how many refusals it takes to prove a fault.
const leastProof = 6

// usesServerTime reports whether the history has rows with no timestamp. They give a stretch
// several messages, of which the server sees none after the first that it refuses. The checks
// under load need it to have seen every row that is retired.
func (w *world) usesServerTime() bool { return w.seed%3 == 1 && w.seed%loadEvery != 0 }

// badSpell publishes spoilt flushes for long enough to prove a fault, which single steps
// seldom do. Other steps come in between, so that they meet a quarantine in each of its states.
func (w *world) badSpell() {
	badPercent, gap := oneOf(w.dice, 40, 80, 100), w.millis(0, 40, 150, 150)
	w.notef("a spell in which %d%% of writes are bad", badPercent)
	w.secondFault = !w.secondFault
	flush := onHandle(func(w *world, h *handle) {
		n, badAt := oneOf(w.dice, 1, 1, 2, 5), -1
		if w.percent(badPercent) {
			badAt = w.IntN(n)
		}
		w.afterWrite(h, w.writeRows(h, n, badAt, w.patience()))
		w.publish(h)
	})
	for range 10 + w.IntN(30) {
		if w.percent(10) {
			oneOf(w.dice, w.wheel...)(w)
		} else {
			flush(w)
			w.sleep(gap)
		}
		w.settle()
		if w.proc == nil || w.failed() {
			return
		}
	}
	if w.percent(25) {
		w.restart()
	}
}

// checkHalt checks that a halt over some frames is over the oldest, which qferry skip takes.
func (w *world) checkHalt(h *handle) {
	s := h.Stats()
	e, ok := errors.AsType[*rejection.Error](s.Stall)
	if ok && s.Halted && e.To >= e.From && e.From != s.ResolvedFSN+1 {
		w.failf("halt", "frame %d is the oldest, and yet: %v", s.ResolvedFSN+1, e)
	}
}

// noteUntimed records the rows that the server is to give one time: those of each block that have none.
func (m *model) noteUntimed(msg qwp.Message) {
	for _, block := range msg.Blocks {
		rows := m.identify("a block", slices.Collect(block.Rows())...)
		rows = slices.DeleteFunc(rows, func(r *row) bool { return !r.untimed })
		if len(rows) > 1 {
			m.locked(func() { m.sharedTimes = append(m.sharedTimes, rows) })
		}
	}
}

// checkSharedTimes checks that rows which were given one time can have been of one frame.
func (w *world) checkSharedTimes() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, rows := range w.sharedTimes {
		w.count("shared time")
		severalLots := slices.ContainsFunc(rows, func(r *row) bool { return r.lot != rows[0].lot })
		if severalLots || w.cfg.AutoFlushRows > 0 && len(rows) > w.cfg.AutoFlushRows {
			w.failf("time", "%v are of several flushes, and the server gave them one time", ids(rows))
		}
	}
}
