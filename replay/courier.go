package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/link"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// Someone is waiting for a replay, so unlike a sender it gives up. A server
// that has answered before gets long enough to restart.
const (
	firstRounds = 3
	laterRounds = 8

	closeTooBig = 1009
)

// A refusal is a verdict against some rows.
type refusal struct {
	category rejection.Category
	message  string
}

// A courier delivers groups of rows, connecting as often as that takes.
type courier struct {
	cfg     *config.Config
	dialer  *link.Dialer
	conn    *link.Conn // nil between connections
	reached bool       // there has been a connection
}

func newCourier(cfg *config.Config) (*courier, error) {
	dialer, err := link.NewDialer(cfg, nil)
	return &courier{cfg: cfg, dialer: dialer}, err
}

func (c *courier) close() {
	if c.conn != nil {
		c.conn.Shutdown()
	}
}

// deliver sends rows as one group, and returns nil, nil once they are accepted.
// A fault of the link or the node is tried max_frame_rejections times in all.
// So is a refusal whose policy is to retry, but only if patient is set.
func (c *courier) deliver(ctx context.Context, rows []qwp.Row, patient bool) (*refusal, error) {
	pause := backoff.New(c.cfg.InitialBackoff, c.cfg.MaxBackoff)
	for tries := 1; ; {
		if err := c.connect(ctx); err != nil {
			return nil, err
		}
		conn, limit := c.conn, c.conn.Limit()
		msgs, err := qwp.Pack(rows, qwp.FlagGorilla|qwp.FlagDeltaSymbols, limit)
		if errors.Is(err, qwp.ErrRowTooLarge) {
			return &refusal{rejection.TooLarge, err.Error()}, nil
		}
		if err != nil {
			return &refusal{rejection.ParseError, err.Error()}, nil
		}
		nack, err := conn.Deliver(ctx, msgs)
		if nack == nil && err == nil {
			return nil, nil
		}
		c.conn = nil
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if link.CloseCode(err) == closeTooBig {
			if c.dialer.TooBig(conn); conn.Limit() < limit {
				continue
			}
		}

		f := c.judge(nack, err, patient)
		if f.elsewhere {
			c.dialer.Broke(conn)
		}
		if !f.retry || tries >= c.cfg.MaxFrameRejections {
			return f.refusal, f.err
		}
		tries++
		if err := backoff.Sleep(ctx, pause.Next()); err != nil {
			return nil, err
		}
	}
}

// A fault is what to make of a failed delivery. If it is the last try, the
// outcome is its refusal or its err.
type fault struct {
	retry, elsewhere bool
	refusal          *refusal
	err              error
}

func (c *courier) judge(nack *qwp.Response, err error, patient bool) fault {
	switch {
	case errors.Is(err, link.ErrTimeout), errors.Is(err, link.ErrProtocol):
		return fault{retry: true, elsewhere: true, err: err}
	case err != nil:
		// Rows that make the server hang up must not hold up later archives.
		return fault{retry: true, elsewhere: true, refusal: &refusal{rejection.Connection, err.Error()}}
	}
	category := config.CategoryOf(nack.Status)
	policy := c.cfg.PolicyFor(category)
	f := fault{elsewhere: policy == rejection.RetriableOther}
	if category == rejection.NotWritable || category == rejection.DictionaryGap {
		f.retry, f.err = true, fmt.Errorf("the server takes no rows: %v: %q", category, nack.Message)
	} else {
		f.retry, f.refusal = patient && (f.elsewhere || policy == rejection.Retriable), &refusal{category, nack.Message}
	}
	return f
}

func (c *courier) connect(ctx context.Context) error {
	if c.conn != nil {
		return nil
	}
	rounds, wait := firstRounds, time.Duration(0)
	if c.reached {
		rounds, wait = laterRounds, backoff.Pace
	}
	pause := backoff.New(c.cfg.InitialBackoff, c.cfg.MaxBackoff)
	for round := 1; ; round++ {
		if err := backoff.Sleep(ctx, wait); err != nil {
			return err
		}
		conn, err := c.dialer.Dial(ctx)
		failure, failed := errors.AsType[*link.DialError](err)
		switch {
		case !failed:
			c.conn, c.reached = conn, true
			return nil
		case failure.Terminal || ctx.Err() != nil:
			return err
		case round == rounds:
			return fmt.Errorf("gave up after %d tries: %w", rounds, err)
		}
		wait = max(pause.Next(), failure.RetryAfter)
	}
}
