package ferry

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/link"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// An endKind says why a session is over.
type endKind uint8

const (
	endBroken     endKind = iota + 1 // the connection failed
	endRedial                        // we gave it up, and nothing is wrong
	endStray                         // a reply condemns no data, but cannot be lived with
	endRefused                       // the server refused the group at from
	endUnsendable                    // the group at from cannot be sent
	endUnreadable                    // the slot cannot be read just now
)

// An ending is why a session is over, or will be.
type ending struct {
	kind     endKind
	from     int64 // the session lasts until the frames before it are resolved
	named    int64 // the frame that the server named
	category rejection.Category
	message  string // the server's
	err      error
}

// A session is the life of one connection. The send loop's goroutine writes,
// and starts and joins a reader and a watchdog.
type session struct {
	*Ferry
	conn     *link.Conn
	start    int64 // the first frame to send
	patience patience
	done     chan struct{} // closed by finish
	pingDue  atomic.Bool
	knockDue atomic.Bool // an empty message should be sent
	expired  atomic.Bool // the connection has had its lifetime

	// Guarded by Ferry.mu.
	window    window
	end       ending    // once it has a kind, no more is sent
	finished  bool      // replies no longer count
	blocked   bool      // the writer waits for room in the window
	lastHeard time.Time // the last progress but for data moving
	uploadDue time.Time // when the oldest group's upload becomes overdue
	progress  bool      // some group was resolved
}

// newSession makes conn the ferry's connection. It needs f.head.
func (f *Ferry) newSession(conn *link.Conn, cautious bool) *session {
	s := &session{Ferry: f, conn: conn, done: make(chan struct{}), lastHeard: time.Now()}
	if s.window.allowance = unlimited; cautious {
		s.window.allowance = 1
	}
	if f.cfg.DurableAck {
		s.window.durable = new(link.Durable)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	s.start, f.mu.session = f.mu.acked+1, s
	return s
}

// lastWords is how long replies are read after a write has failed. Usually the
// reader meets the same failure long before, but a socket need not tell it.
const lastWords = 5 * time.Second

// run sends frames below barrier until the session ends.
func (s *session) run(ctx context.Context, barrier int64, lifetime time.Duration) {
	var helpers sync.WaitGroup
	helpers.Go(s.read)
	helpers.Go(func() { s.watch(ctx, lifetime) })
	if err := s.write(barrier); err != nil {
		select {
		case <-s.done:
		case <-time.After(min(lastWords, s.cfg.AckTimeout)):
			s.fail(err)
		}
	}
	helpers.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mu.session = nil
}

// finish ends the session now. It needs f.mu.
func (s *session) finish(e ending) {
	if s.finished {
		return
	}
	s.end, s.finished = e, true
	close(s.done)
	if e.kind == endBroken || errors.Is(e.err, errDropped) {
		s.conn.Close()
	}
}

// stopAt ends the session once the frames before e.from are resolved. It needs
// f.mu. An earlier group takes precedence.
func (s *session) stopAt(e ending) {
	if s.end.kind == 0 || !s.finished && e.kind == endRefused {
		s.end = e
	}
	s.settle()
}

func (s *session) settle() {
	if s.end.kind != 0 && s.mu.acked+1 >= s.end.from {
		s.finish(s.end)
	}
}

func (s *session) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, link.ErrProtocol) {
		s.finish(ending{kind: endStray, category: rejection.ProtocolViolation, err: err})
	}
	s.finish(ending{kind: endBroken, err: err})
}

// read takes replies until the connection is closed, even after a write has
// failed: the server's last OK may still be on its way.
func (s *session) read() {
	s.conn.OnPong(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		// A server that is merely slow to upload is alive. One that answers
		// pings and ignores data is not.
		if s.window.answered() || s.end.kind != 0 && s.window.answeredBelow(s.end.from) {
			s.lastHeard = time.Now()
		}
	})
	for {
		r, err := s.conn.Read()
		if err != nil {
			s.fail(err)
			return
		}
		now := time.Now()
		s.mu.Lock()
		if !s.finished {
			s.lastHeard = now
			s.reply(r)
		}
		s.mu.Unlock()
	}
}

// reply needs f.mu.
func (s *session) reply(r *qwp.Response) {
	var p progress
	switch r.Status {
	case qwp.StatusOK:
		if s.end.kind == endRefused {
			return // nothing after a NACK is accepted
		}
		var err error
		if p, err = s.window.ok(r.Sequence, r.Tables); err != nil {
			s.finish(ending{kind: endStray, category: rejection.ProtocolViolation, err: err})
		}
	case qwp.StatusDurableAck:
		p = s.window.uploaded(r.Tables)
	default:
		s.refusal(r)
		return
	}
	if p.to != noFrame {
		s.mu.stats.RowsAcked += p.Rows
		s.advance(p.to, p.Amount)
		s.progress, s.uploadDue = true, time.Time{}
		s.settle()
	}
	if s.blocked {
		s.blocked = false
		signal(s.wake)
	}
}

func (s *session) refusal(r *qwp.Response) {
	e := ending{kind: endStray, category: config.CategoryOf(r.Status), message: r.Message}
	m, inTurn, ok := s.window.refused(r.Sequence)
	switch {
	case s.end.kind == endRefused:
	case !ok:
		s.finish(e)
	case !inTurn: // the earlier groups must be sent again; this one's turn will come
		s.finish(ending{kind: endRedial, err: errOutOfTurn})
	default:
		e.kind, e.from, e.named = endRefused, m.from, m.fsn
		s.stopAt(e)
	}
}

var errOutOfTurn = errors.New("the server refused a frame without answering earlier ones")
