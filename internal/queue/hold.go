package queue

import (
	"errors"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/rejection"
)

// ErrDropped means that drop_oldest has taken the group in question.
var ErrDropped = errors.New("the group was dropped to make room")

// A Hold is the right to retire the oldest group other than by an ack. There is
// one at a time, and it is no lock: drop_oldest can take the group away, until
// the holder begins to archive it or halts over it.
type Hold struct {
	Span slot.Span // the group

	queue  *Queue
	pinned bool // it can no longer be taken back; guarded by Queue.mu
}

// Hold takes the oldest group, which must start at from unless it has been dropped. No
// Reader may be open, and no rows kept back. Pair it with [Hold.Release].
func (q *Queue) Hold(from int64) (*Hold, error) { return q.hold(from, from) }

// hold is Hold for as many groups as it takes to reach the frame through.
func (q *Queue) hold(from, through int64) (*Hold, error) {
	q.reading.Lock()
	defer q.reading.Unlock()
	if from != q.slot.Acked()+1 {
		return nil, ErrDropped
	}
	span, err := q.slot.Groups(from, through)
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.mu.hold = &Hold{Span: span, queue: q}
	return q.mu.hold, nil
}

// Describe makes e say which frames, tables and rows the pending group that starts at
// e.From has. It returns ErrDropped if that is gone.
func (q *Queue) Describe(e *rejection.Error) error {
	q.reading.Lock()
	defer q.reading.Unlock()
	if e.From <= q.slot.Acked() {
		return ErrDropped
	}
	span, err := q.slot.Groups(e.From, e.From)
	if err == nil {
		_ = q.describe(e, span) // it returns e
	}
	return err
}

// Release gives the group back, unless it is gone.
func (h *Hold) Release() {
	q := h.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.mu.hold = nil
	q.broadcast() // a producer may be waiting to drop it
}

// dropped reports whether the group has been taken back.
func (h *Hold) dropped() bool { return h.queue.slot.Acked() >= h.Span.From }

// Describe makes e say which frames, tables and rows it is about, and returns it.
func (h *Hold) Describe(e *rejection.Error) *rejection.Error { return h.queue.describe(e, h.Span) }

// pin keeps the group from being dropped until Release, or returns ErrDropped.
func (h *Hold) pin() error {
	h.queue.mu.Lock()
	defer h.queue.mu.Unlock()
	if h.dropped() {
		return ErrDropped
	}
	h.pinned = true
	return nil
}

// Halt is [Queue.Halt] over the group, unless that has been dropped.
func (h *Hold) Halt(e *rejection.Error) {
	if h.pin() == nil {
		h.queue.Halt(h.Describe(e))
	}
}

// Reject archives the group for the given reason, retires it, and returns the
// report. After any error but ErrDropped it may be called again.
func (h *Hold) Reject(reason *rejection.Error) (*rejection.Error, error) {
	if err := h.pin(); err != nil {
		return nil, err
	}
	out, err := h.queue.archiver.save(archiveJob{span: h.Span, reason: reason})
	if err != nil {
		return nil, err
	}
	h.retire(out)
	return out.report, nil
}

// retire needs the hold to be pinned, and any archive to be durable.
func (h *Hold) retire(out outcome) {
	h.queue.mu.Lock()
	defer h.queue.mu.Unlock()
	h.queue.retire(h.Span, out)
}

// Skip archives the oldest group of a queue that has not been started, and
// returns the report.
func (q *Queue) Skip() (*rejection.Error, error) {
	if !q.Pending() {
		return nil, errors.New("the slot has no pending frames")
	}
	h, err := q.Hold(q.slot.Acked() + 1)
	if err != nil {
		return nil, err
	}
	defer h.Release()
	reason := &rejection.Error{
		Category: rejection.Skipped, Policy: rejection.RejectAndContinue,
		Err: errors.New(dlq.SkippedCause), RejectedFSN: -1,
	}
	if halt := q.slot.LastHalt(); halt != nil && halt.From == h.Span.From && halt.To == h.Span.To {
		reason.Category = halt.Category
		reason.Message = halt.Message
		reason.RejectedFSN = halt.RejectedFSN
	}
	if h.Span.Damaged {
		reason.Category = rejection.Damaged
	}
	report, err := h.Reject(reason)
	if err != nil {
		return nil, err
	}
	return report, q.slot.ClearHalt()
}
