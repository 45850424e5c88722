package ferry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qferry/qferry/internal/link"
	"github.com/qferry/qferry/rejection"
)

// A patience is how long a session waits before it gives its connection up.
// Giving up starts the same work afresh, so where the wait may have been too
// short it grows, or a link or a server that is only slow would never finish.
// It is plain state.
type patience struct {
	link time.Duration // with no progress
	// upload is for one that is overdue, on a connection that cannot be asked
	// whether its node is still the primary.
	upload   time.Duration
	timedOut bool // the last connection did, with nothing resolved
}

func newPatience(ackTimeout time.Duration) patience {
	return patience{link: ackTimeout, upload: 10 * min(ackTimeout, 30*time.Second)}
}

// learn takes in how a connection ended, and how many bytes had no OK by then.
func (p *patience) learn(end error, unanswered int64) {
	// More than this may be on its way through buffers whose draining the sender
	// cannot see: a proxy's, the server's, or on some systems its own.
	const hidden = 16 << 10
	switch {
	case errors.Is(end, errNoUpload):
		p.upload = min(2*p.upload, 24*time.Hour)
	case errors.Is(end, link.ErrTimeout):
		if p.timedOut && unanswered > hidden {
			p.link = max(p.link, min(2*p.link, 10*time.Minute))
		}
		p.timedOut = true
	}
}

// watch keeps an idle connection open, gives up one that has stopped moving,
// and closes it when the session is over.
func (s *session) watch(ctx context.Context, lifetime time.Duration) {
	defer s.conn.Shutdown()
	timeout := s.patience.link
	period := min(s.cfg.AckTimeout/4, time.Minute)
	tick := time.NewTimer(period)
	defer tick.Stop()
	var old <-chan time.Time
	if lifetime > 0 {
		old = time.After(lifetime)
	}
	for {
		select {
		case <-s.done:
			return
		case <-ctx.Done():
			s.mu.Lock()
			s.finish(ending{kind: endRedial})
			s.mu.Unlock()
			return
		case <-old:
			s.expired.Store(true)
			signal(s.wake)
			continue
		case <-tick.C:
		}

		quiet := time.Since(s.conn.LastSent())
		s.mu.Lock()
		idle, unheard := s.window.idle(), time.Since(s.lastHeard)
		s.window.paused = !s.window.answered() && (s.window.paused || unheard >= period)
		s.checkUploads()
		s.mu.Unlock()
		left := period
		if !idle {
			if left = timeout - min(quiet, unheard); left <= 0 {
				s.fail(link.ErrTimeout)
				return
			}
		}
		if quiet >= period/2 {
			s.pingDue.Store(true)
			signal(s.wake)
		}
		tick.Reset(min(left, period))
	}
}

var errNoUpload = errors.New("the server has accepted rows, but has reported no upload of them within ack_timeout_millis")

// checkUploads deals with a server that is alive and uploads nothing. If it is
// only late, connecting again would send it the same rows twice. But a demoted
// node answers pings too, and says what it is only when it gets a message, so
// it is sent an empty one. It needs f.mu.
func (s *session) checkUploads() {
	if !s.window.awaitsUpload() {
		s.uploadDue = time.Time{}
		return
	}
	if s.uploadDue.IsZero() {
		s.uploadDue = time.Now().Add(s.cfg.AckTimeout)
	}
	overdue := time.Since(s.uploadDue)
	if overdue < 0 {
		return
	}
	if s.mu.stalls[stallHead] == nil {
		e := s.problem(rejection.Connection, rejection.Stalled, errNoUpload)
		s.mu.stalls[stallHead] = e
		s.hub.Report(e, nil)
	}
	switch _, room := s.window.room(); {
	case s.window.answered() && room > 0:
		s.knockDue.Store(true)
		signal(s.wake)
	case overdue >= s.patience.upload && (s.end.kind != 0 || s.window.answered()):
		s.finish(ending{kind: endBroken, err: fmt.Errorf("%w: %w", link.ErrTimeout, errNoUpload)})
	}
}
