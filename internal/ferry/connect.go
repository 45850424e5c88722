package ferry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/link"
	"github.com/qferry/qferry/rejection"
)

// An outage lasts until a connection proves sound. A server that grants every
// upgrade and then hangs up is as much out as one that cannot be reached.
type outage struct {
	since    time.Time // zero if there is none
	reported bool
}

// first makes the first connection. It returns nil, nil to start without one.
func (l *loop) first(ctx context.Context, mode config.InitialConnect) (*link.Conn, error) {
	if mode == config.ConnectAsync {
		return nil, nil
	}
	caller := ctx
	if limit := l.cfg.MaxConnectDuration; mode == config.ConnectRetry && limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	for {
		conn, failure := l.dial(ctx)
		switch {
		case failure == nil:
			return conn, nil
		case failure.Terminal || failure.Auth && mode != config.ConnectRetry:
			return nil, fmt.Errorf("connect: %w", l.fatal(failure))
		case mode == config.ConnectAuto && !l.slot.Volatile && ctx.Err() == nil:
			l.lost(failure, false)
			l.pause = l.pauseAfter(failure)
			return nil, nil
		case mode != config.ConnectRetry:
			return nil, fmt.Errorf("connect: %w", failure)
		}
		if backoff.Sleep(ctx, l.pauseAfter(failure)) != nil {
			why := cmp.Or(caller.Err(), errors.New("reconnect_max_duration_millis has passed"))
			return nil, fmt.Errorf("connect: %w: %w", why, failure)
		}
	}
}

// connect tries for ever. It returns nil if ctx ends or the ferry halts.
func (l *loop) connect(ctx context.Context) *link.Conn {
	for backoff.Sleep(ctx, l.pause) == nil {
		conn, failure := l.dial(ctx)
		switch {
		case failure == nil:
			return conn
		case ctx.Err() != nil:
			return nil
		case failure.Terminal:
			l.halt(l.fatal(failure))
			return nil
		}
		l.lost(failure, failure.Auth)
		l.pause = l.pauseAfter(failure)
	}
	return nil
}

func (l *loop) pauseAfter(failure *link.DialError) time.Duration {
	return max(l.backoff.Next(), failure.RetryAfter)
}

// fatal describes a failure to connect that trying again would not mend.
func (l *loop) fatal(failure *link.DialError) *rejection.Error {
	e := l.problem(rejection.ProtocolViolation, 0, failure)
	if e.Policy = rejection.Terminal; failure.Auth {
		e.Category = rejection.SecurityError
	}
	return e
}

// dial makes one round of attempts.
func (l *loop) dial(ctx context.Context) (*link.Conn, *link.DialError) {
	conn, err := l.dialer.Dial(ctx)
	if failure, ok := errors.AsType[*link.DialError](err); ok {
		return nil, failure
	}
	l.limit.Store(int64(conn.Limit()))
	l.mu.Lock()
	l.mu.stats.Connected, l.mu.stalls[stallLink] = true, nil
	if l.anyYet {
		l.mu.stats.Reconnects++
	}
	l.mu.Unlock()
	if !l.down.IsZero() {
		l.log(slog.LevelInfo, "connected", slog.String("endpoint", conn.Endpoint()),
			slog.Duration("outage", time.Since(l.down).Round(time.Millisecond)))
	}
	l.down, l.pause, l.anyYet = time.Time{}, 0, true
	l.event(config.Connected, conn.Endpoint(), nil)
	return conn, nil
}

// hangUp ends a connection. cause is nil if nothing went wrong.
func (l *loop) hangUp(conn *link.Conn, cause error) {
	conn.Shutdown()
	l.count(func(s *Stats) { s.Connected = false })
	l.event(config.Disconnected, conn.Endpoint(), cause)
}

// lost notes that there is no connection. The log and Stats say so at once. An
// outage is what a slot is for, so the handler hears of one only if it is
// urgent, or has held rows up for as long as a silent server would be borne.
func (l *loop) lost(cause error, urgent bool) {
	e := l.problem(rejection.Connection, rejection.Stalled, cause)
	if failure, ok := errors.AsType[*link.DialError](cause); ok && failure.Auth {
		e.Category = rejection.SecurityError
	}
	l.setStall(stallLink, e)
	if errors.Is(cause, link.ErrTimeout) { // a new connection is no proof that this is over; an ack is
		l.mu.Lock()
		if l.mu.acked < l.slot.Committed() {
			l.mu.stalls[stallHead] = e
		}
		l.mu.Unlock()
	}
	if l.down.IsZero() {
		l.down = time.Now()
		l.log(slog.LevelWarn, "no connection; rows are kept until there is one", slog.Any("error", cause))
	}
	o := &l.outage
	if o.since.IsZero() {
		o.since = l.down
	}
	long := time.Since(o.since) >= l.cfg.AckTimeout && l.slot.State().Pending.Bytes > 0
	if !o.reported && (urgent || long) {
		o.reported = true
		l.hub.Report(e, nil)
	}
}
