package ferry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gorilla/websocket"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/internal/link"
	"github.com/qferry/qferry/rejection"
)

// A loop is the state of the send loop, which one goroutine runs.
type loop struct {
	*Ferry
	lifetime time.Duration
	backoff  backoff.Backoff
	judge    judge
	probes   isolate.Budget
	cautious bool // the last connection ended with frames unanswered
	patience patience
	outage   outage
	down     time.Time     // since when there has been no connection; zero if nothing is wrong
	pause    time.Duration // owed before the next round of attempts
	anyYet   bool          // there has been a connection
}

func newLoop(f *Ferry, lifetime time.Duration) *loop {
	return &loop{
		Ferry: f, lifetime: lifetime, judge: judge{cfg: f.cfg},
		backoff: backoff.New(f.cfg.InitialBackoff, f.cfg.MaxBackoff), patience: newPatience(f.cfg.AckTimeout),
	}
}

// run delivers frames until ctx ends or the ferry halts. conn may be nil.
func (l *loop) run(ctx context.Context, conn *link.Conn) {
	defer func() {
		if conn != nil {
			l.hangUp(conn, nil)
		}
	}()
	for ctx.Err() == nil && l.Halted() == nil {
		barrier, ok := l.skipArchived(ctx)
		if !ok {
			return
		}
		if conn == nil {
			if conn = l.connect(ctx); conn == nil {
				return
			}
		}
		l.head.Lock()
		s := l.newSession(conn, l.cautious)
		l.unlockHead()
		s.patience = l.patience

		began := time.Now()
		s.run(ctx, barrier, l.lifetime)
		l.hangUp(conn, s.end.cause())
		conn = nil

		// A connection that worked, or had no work and lasted, owes no pause.
		sound := s.progress || s.window.idle() && time.Since(began) > l.cfg.InitialBackoff
		if sound && s.end.kind != endUnreadable {
			l.backoff.Reset()
			l.outage = outage{}
		}
		if s.progress {
			l.patience = newPatience(l.cfg.AckTimeout)
		} else {
			l.patience.learn(s.end.err, s.window.unanswered)
		}
		l.cautious = !s.window.answered()
		pause := backoff.Pace
		if !l.handle(ctx, s, sound) {
			pause = l.backoff.Next()
		}
		if l.Halted() == nil {
			_ = backoff.Sleep(ctx, pause) // the loop's condition sees an end of ctx
		}
	}
}

// cause returns what a listener is told of an ending.
func (e ending) cause() error {
	if e.err == nil && e.category != 0 {
		return fmt.Errorf("the server answered %v: %q", e.category, e.message)
	}
	return e.err
}

func (f *Ferry) unlockHead() {
	f.head.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.broadcast() // a producer may be waiting to drop the head
}

// handle deals with what ended a session. It reports whether to connect again
// without backing off.
func (l *loop) handle(ctx context.Context, s *session, sound bool) (promptly bool) {
	e := s.end
	switch e.kind {
	case endBroken:
		return l.broken(ctx, s, sound)
	case endStray:
		l.stray(s)
	case endRefused:
		policy, poison := l.judge.rule(e.from, e.category, time.Now())
		if policy == rejection.RetriableOther {
			l.dialer.Broke(s.conn)
		}
		return l.condemn(ctx, e.from, &rejection.Error{
			Category: e.category, Policy: policy, Message: e.message, Err: poison, RejectedFSN: e.named,
		})
	case endUnsendable:
		return l.condemn(ctx, e.from, &rejection.Error{
			Category: e.category, Policy: rejection.RejectAndContinue, Err: e.err, RejectedFSN: -1,
		})
	case endUnreadable:
		l.stall(stallHead, l.problem(rejection.Storage, rejection.Stalled, e.err))
	case endRedial:
		return !errors.Is(e.err, errOutOfTurn) || sound
	}
	return false
}

// broken deals with a connection that failed.
func (l *loop) broken(ctx context.Context, s *session, sound bool) (promptly bool) {
	err := s.end.err
	if l.tooBig(s.conn, err) {
		return true
	}
	l.dialer.Broke(s.conn)
	l.lost(err, errors.Is(err, link.ErrTimeout))
	if from, alone := s.window.suspect(); alone && blamesFrame(err) {
		if policy, poison := l.judge.rule(from, rejection.Connection, time.Now()); poison != nil {
			return l.condemn(ctx, from, &rejection.Error{
				Category: rejection.Connection, Policy: policy, RejectedFSN: -1,
				Err: fmt.Errorf("the server drops the connection on this frame (%w): %w", poison, err),
			})
		}
	}
	return sound
}

// tooBig lowers the size limit if the server closed the connection over it, and
// reports whether that leaves something new to try.
func (l *loop) tooBig(conn *link.Conn, err error) bool {
	if link.CloseCode(err) != websocket.CloseMessageTooBig {
		return false
	}
	before := conn.Limit()
	l.dialer.TooBig(conn)
	return conn.Limit() < before
}

// blamesFrame reports whether a connection's end may be a frame's fault, rather
// than a demotion, a shutdown or a dead link.
func blamesFrame(err error) bool {
	code := link.CloseCode(err)
	return code != websocket.CloseNormalClosure && code != websocket.CloseGoingAway && !errors.Is(err, link.ErrTimeout)
}

// stray deals with a reply that names no data frame. It can condemn nothing.
func (l *loop) stray(s *session) {
	e := l.problem(s.end.category, rejection.Stalled, s.end.err)
	e.Message = s.end.message
	if e.Category.FromServer() && l.cfg.PolicyFor(e.Category) == rejection.Terminal {
		l.halt(e)
		return
	}
	l.dialer.Broke(s.conn)
	kind := stallHead
	if st := l.slot.State(); st.Acked == st.Committed {
		kind = stallLink // no ack will come to clear it, but a connection will
	}
	l.setStall(kind, e)
	l.hub.Report(e, nil)
}

// stall records a stall, and reports it if it is new.
func (f *Ferry) stall(kind stallKind, e *rejection.Error) {
	if f.setStall(kind, e) {
		f.hub.Report(e, nil)
	}
}
