package delivery

import (
	"fmt"
	"io"
	"time"

	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/transport"
)

// These end a connection once its groups have been answered.
var (
	errRenew     = fmt.Errorf("%w: it has reached max_lifetime_ms", errPlanned)
	errOutOfTime = fmt.Errorf("%w: the sender closes before another ack could come", errPlanned)
)

// fullFrame is the number of rows from which a frame gains nothing by being merged.
const fullFrame = 1000

// A stream is the source of a queue's pending groups.
type stream struct {
	worker *Worker
	began  time.Time

	// These last from open to close.
	reader  *queue.Reader
	renewal *time.Timer // nil if connections have no lifetime
	turn    *time.Timer // wakes the reader for the quarantine; nil until needed
	// filtered means that the reader keeps rows back. It goes on doing so even if a drop
	// leaves the quarantine with nothing, so the flow must still make way.
	filtered bool
	inGroup  bool
	group    int64 // the first frame of the latest group; it outlasts close

	// These let Read keep to the worker's deadline.
	shortOfTime bool          // the present call of Read ends with its first group
	heldBack    bool          // the last call of Read gave nothing, for lack of time
	accepted    chan struct{} // signalled when groups are accepted; has a buffer of one

	// These serve one call of Read. adapt is s.adaptFrame, made once so that no
	// call allocates.
	adapt queue.TakeFunc
	take  func(*transport.Frame) (bool, error)
	frame transport.Frame
}

func newStream(w *Worker) *stream {
	s := &stream{worker: w, began: time.Now(), accepted: make(chan struct{}, 1)}
	s.adapt = s.adaptFrame
	return s
}

func (s *stream) open(int) error {
	w := s.worker
	filter := w.quarantine.filter()
	reader := w.queue.NewReader(w.barrier, filter)
	s.reader = reader
	s.filtered = filter != nil
	s.inGroup = false
	if w.opts.Lifetime > 0 {
		s.renewal = time.AfterFunc(w.opts.Lifetime-time.Since(w.client.since), func() { reader.Stop(errRenew) })
	}
	return nil
}

func (s *stream) close() {
	if s.renewal != nil {
		s.renewal.Stop()
	}
	if s.turn != nil {
		s.turn.Stop()
	}
	s.reader.Close()
}

// Read starts no group whose ack is unlikely to come by the worker's deadline, with
// one exception. If only one slow ack says so, and no other is due, it gives a
// single group, to learn whether the server is still slow.
func (s *stream) Read(take func(*transport.Frame) (bool, error)) error {
	s.heldBack = false
	if deadline := s.worker.deadline.Load(); deadline != nil {
		// A third of the time is kept for a link whose queue is still growing.
		left := time.Until(*deadline) / 3 * 2
		latency := s.reader.Latency()
		s.shortOfTime = left < latency.Likely
		switch {
		case !s.shortOfTime || s.inGroup:
		case latency.InFlight:
			s.heldBack = true
			return nil
		case left < latency.Least:
			return errOutOfTime
		}
	}
	s.take = take
	err := s.reader.Read(s.adapt)
	if err == nil && !s.inGroup && s.filtered && s.makesWay() {
		return io.EOF
	}
	return err
}

// makesWay reports whether the quarantine has something to do now. If not, it arranges for
// Wait to end when it has.
func (s *stream) makesWay() bool {
	w := s.worker
	w.collect()
	left := time.Until(w.quarantine.workDue())
	if !s.reader.CaughtUp() {
		left = max(left, time.Until(w.quarantine.flowOwed(s.began, s.firstAccepted())))
	}
	if left <= 0 {
		return true
	}
	if s.turn == nil {
		s.turn = time.AfterFunc(left, w.queue.Wake)
	} else {
		s.turn.Reset(left)
	}
	return false
}

// firstAccepted returns when the server first accepted a group of the flow. While it has
// yet to, that is the present; with no group sent, it is the flow's beginning.
func (s *stream) firstAccepted() time.Time {
	switch latency := s.reader.Latency(); {
	case !latency.FirstAccepted.IsZero():
		return latency.FirstAccepted
	case latency.InFlight:
		return time.Now()
	}
	return s.began
}

func (s *stream) adaptFrame(f *slot.Frame, dict *symbols.Dictionary) (bool, error) {
	if !s.inGroup {
		s.group = f.From
	}
	if f.Damaged {
		return false, queue.ErrDamaged
	}
	s.inGroup = f.Role != slot.RoleEnds
	s.frame = transport.Frame{FSN: f.From, Data: f.Data, Head: &f.Head, Symbols: dict, Ends: !s.inGroup, Mergeable: f.Rows < fullFrame}
	more, err := s.take(&s.frame)
	return more && (s.inGroup || !s.shortOfTime), err
}

func (s *stream) Wait(interrupt <-chan struct{}) {
	if !s.heldBack {
		s.reader.Wait(interrupt)
		return
	}
	select {
	case <-s.accepted:
	case <-interrupt:
	}
}

func (s *stream) Deadline() (time.Time, bool) {
	if deadline := s.worker.deadline.Load(); deadline != nil {
		return *deadline, true
	}
	return time.Time{}, false
}

func (s *stream) Accepted(fsn int64) {
	s.reader.Accept(fsn)
	select {
	case s.accepted <- struct{}{}:
	default:
	}
}

func (s *stream) Delayed(cause error) { s.worker.delayed(cause) }
