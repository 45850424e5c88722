package ferry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/internal/link"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// A prober sends parts of a refused group, one at a time.
type prober struct {
	*loop
	refusal *rejection.Error // of the whole
	conn    *link.Conn
	parts   judge
	// unsendable is why some row could not even be sent.
	unsendable error
}

// isolate delivers what the server takes of a refused group, and returns the
// other rows. partial is false if the group cannot be split. ok is false if ctx
// ended or the ferry halted: the whole group then stays in the slot.
func (l *loop) isolate(ctx context.Context, span slot.Span, e *rejection.Error) (bad []qwp.Row, partial, ok bool) {
	var rows []qwp.Row
	ok = l.persist(ctx, &span, func() (err error) {
		if rows, err = l.rowsOf(span); errors.Is(err, errDamaged) {
			rows, err = nil, nil
		}
		return err
	})
	if len(rows) == 0 || !ok {
		return nil, false, ok
	}

	p := &prober{loop: l, refusal: e, parts: judge{cfg: l.cfg}}
	defer p.drop(nil)
	plan := isolate.New(rows, l.probes.Probes())
	for n := int64(0); ; n++ {
		l.backoff.Reset() // each verdict is progress
		l.setStall(stallHead, nil)
		indexes, more := plan.Next()
		if !more {
			break
		}
		accepted, ok := p.probe(ctx, n, pick(rows, indexes))
		switch {
		case !ok:
			return nil, false, false
		case accepted:
			plan.Accepted()
		default:
			plan.Refused()
		}
	}
	bad = pick(rows, plan.Rejected())
	l.probes.Record(len(bad) < len(rows))
	if e.Category != rejection.TooLarge {
		e.Err = errors.Join(e.Err, p.unsendable)
	}
	if n := plan.Undecided(); n > 0 {
		e.Err = errors.Join(e.Err, fmt.Errorf("%d of the rows were not tried on their own", n))
	}
	return bad, true, true
}

func pick(rows []qwp.Row, indexes []int) []qwp.Row {
	picked := make([]qwp.Row, len(indexes))
	for i, n := range indexes {
		picked[i] = rows[n]
	}
	return picked
}

func (p *prober) drop(cause error) {
	if p.conn != nil {
		p.hangUp(p.conn, cause)
		p.conn = nil
	}
}

// probe sends the nth part until the server accepts it, durably if that was
// asked for, or refuses it under a policy that retires.
func (p *prober) probe(ctx context.Context, n int64, rows []qwp.Row) (accepted, ok bool) {
	for pause := backoff.Pace; ; pause = p.backoff.Next() {
		if p.conn == nil {
			if backoff.Sleep(ctx, pause) != nil {
				return false, false
			}
			if p.conn = p.connect(ctx); p.conn == nil {
				return false, false
			}
		}
		conn := p.conn
		msgs, err := qwp.Pack(rows, qwp.FlagGorilla|qwp.FlagDeltaSymbols, conn.Limit())
		if err != nil {
			if len(rows) == 1 { // it is too large or malformed, which the server never said
				p.unsendable = err
			}
			return false, true
		}
		nack, err := p.deliver(ctx, msgs)
		if err == nil && nack == nil {
			return true, true
		}

		e := *p.refusal
		e.Category, e.Message, e.Err, e.RejectedFSN = rejection.Connection, "", err, -1
		if nack != nil {
			e.Category, e.Message = config.CategoryOf(nack.Status), nack.Message
		}
		p.drop(ending{category: e.Category, message: e.Message, err: err}.cause())
		if ctx.Err() != nil {
			return false, false
		}
		var poison error
		e.Policy, poison = p.rule(n, conn, &e)
		e.Outcome, e.Err = rejection.Stalled, errors.Join(poison, err)
		switch e.Policy {
		case rejection.RejectAndContinue:
			return false, true
		case rejection.Terminal:
			p.halt(&e)
			return false, false
		case rejection.RetriableOther:
			p.dialer.Broke(conn)
		}
		if nack == nil && poison == nil {
			p.lost(err, errors.Is(err, link.ErrTimeout))
		} else {
			p.stall(stallHead, &e)
		}
	}
}

// deliver is [link.Conn.Deliver], which waits for ever for an upload from a server
// that is alive, with someone told if it does.
func (p *prober) deliver(ctx context.Context, msgs [][]byte) (*qwp.Response, error) {
	if p.cfg.DurableAck {
		told := make(chan struct{})
		overdue := time.AfterFunc(p.cfg.AckTimeout, func() {
			defer close(told)
			p.stall(stallHead, p.problem(rejection.Connection, rejection.Stalled, errNoUpload))
		})
		defer func() {
			if !overdue.Stop() {
				<-told
			}
		}()
	}
	return p.conn.Deliver(ctx, msgs)
}

// rule is [judge.rule] for the nth part.
func (p *prober) rule(n int64, conn *link.Conn, e *rejection.Error) (rejection.Policy, error) {
	switch {
	case p.tooBig(conn, e.Err):
		return rejection.Retriable, nil
	case e.Err != nil && !blamesFrame(e.Err):
		return rejection.RetriableOther, nil
	case e.Category == p.refusal.Category: // poison has been waited for once
		return rejection.RejectAndContinue, nil
	}
	return p.parts.rule(n, e.Category, time.Now())
}
