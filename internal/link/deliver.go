package link

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/qwp"
)

// Deliver sends msgs as one group and waits for the verdict. It sets the defer
// flag on all but the last and clears it there, leaving msgs unchanged.
//
// It returns nil, nil once the group is accepted, and durable if the
// configuration asks for that; it may then be called again. If the server
// refuses one of msgs it returns that reply. After an error the group's fate is
// unknown. A refusal or an error closes c.
//
// Deliver both reads and writes: nobody else may do either meanwhile.
func (c *Conn) Deliver(ctx context.Context, msgs [][]byte) (nack *qwp.Response, err error) {
	if err := ctx.Err(); err != nil {
		c.Close()
		return nil, err
	}
	if len(msgs) == 0 {
		return nil, nil
	}
	d := &delivery{
		c: c, first: c.messages, last: c.messages + int64(len(msgs)) - 1, start: time.Now(),
		accepted: make(chan struct{}), decided: make(chan struct{}), written: make(chan struct{}),
	}
	defer c.OnPong(c.onPong)
	var wg sync.WaitGroup
	wg.Go(func() { d.write(msgs) })
	wg.Go(d.read)

	if err = d.watch(ctx, d.decided); err == nil {
		nack, err = d.nack, d.err
	}
	// A ping may still be on its way. If it is stuck the verdict stands, and the
	// next call finds the connection closed.
	if nack != nil || err != nil || d.watch(ctx, d.written) != nil {
		c.Shutdown()
	}
	wg.Wait()
	return nack, err
}

// A delivery is one call of Deliver.
type delivery struct {
	c           *Conn
	first, last int64 // the sequence numbers of its messages
	start       time.Time
	extra       atomic.Int64 // empty messages sent after them
	answered    atomic.Int64 // the sequence number of the latest OK
	heard       atomic.Int64 // the time from start to the server's latest sign of progress

	accepted chan struct{} // closed at the last message's OK
	decided  chan struct{} // closed when read returns, having set nack and err
	written  chan struct{} // closed when write returns
	nack     *qwp.Response
	err      error
}

// watch waits for done, for as long as the link makes progress.
func (d *delivery) watch(ctx context.Context, done <-chan struct{}) error {
	timeout := d.c.cfg.AckTimeout
	tick := time.NewTicker(max(timeout/8, time.Millisecond))
	defer tick.Stop()
	for {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
			progress := max(time.Duration(d.heard.Load()), d.c.LastSent().Sub(d.start))
			if time.Since(d.start)-progress >= timeout {
				return fmt.Errorf("%s: %w (%v)", d.c.Endpoint(), ErrTimeout, timeout)
			}
		}
	}
}

// write sends the group and then asks for durable acks. It leaves failures to
// read, since the verdict may be on its way even so.
func (d *delivery) write(msgs [][]byte) {
	const flushAt, flagsAt = 256 << 10, 5
	defer close(d.written)
	c := d.c
	for i, msg := range msgs {
		c.Queue(msg)
		final := i == len(msgs)-1
		if len(msg) > flagsAt && (qwp.Flags(msg[flagsAt])&qwp.FlagDeferCommit != 0) == final {
			// Masking is an XOR, so a bit can be flipped through it.
			c.out[len(c.out)-len(msg)+flagsAt] ^= byte(qwp.FlagDeferCommit)
		}
		if (final || c.Queued() >= flushAt) && c.Flush() != nil {
			return
		}
	}
	if !c.cfg.DurableAck {
		return
	}
	select {
	case <-d.accepted:
	case <-d.decided:
		return
	}
	interval := min(c.cfg.AckTimeout/4, time.Minute)
	if c.cfg.DurablePingInterval > 0 {
		interval = min(interval, c.cfg.DurablePingInterval)
	}
	tick := time.NewTicker(max(interval, time.Millisecond))
	defer tick.Stop()
	// A demoted node answers pings too. It closes only when it gets a message.
	overdue := time.NewTicker(c.cfg.AckTimeout)
	defer overdue.Stop()
	for err := error(nil); err == nil; {
		select {
		case <-d.decided:
			return
		case <-tick.C:
			err = c.Ping()
		case <-overdue.C:
			// Writing is progress, so more than one unanswered would hide a dead link.
			if d.answered.Load() == d.last+d.extra.Load() {
				d.extra.Add(1)
				c.Queue(qwp.Commit())
				err = c.Flush()
			}
		}
	}
}

func (d *delivery) read() {
	defer close(d.decided)
	c, accepted := d.c, false
	progress := func() { d.heard.Store(int64(time.Since(d.start))) }
	c.OnPong(func() {
		if accepted {
			progress()
		}
	})
	for !accepted || c.durable.Waiting() {
		r, err := c.Read()
		if err != nil {
			d.err = fmt.Errorf("%s: %w", c.Endpoint(), err)
			return
		}
		progress()
		switch {
		case r.Status == qwp.StatusDurableAck:
			c.durable.Uploaded(r.Tables)
		case r.Status == qwp.StatusOK && r.Sequence > d.last+d.extra.Load():
			d.err = fmt.Errorf("%s: %w: it acknowledged message %d, which was never sent", c.Endpoint(), ErrProtocol, r.Sequence)
			return
		case r.Status == qwp.StatusOK:
			if d.answered.Store(r.Sequence); c.cfg.DurableAck {
				c.durable.Accepted(r.Sequence, r.Tables)
			}
			if r.Sequence == d.last && !accepted {
				accepted = true
				close(d.accepted)
			}
		case r.Sequence >= d.first && r.Sequence <= d.last && !accepted:
			d.nack = r
			return
		default:
			d.err = fmt.Errorf("%s: the server reported %v, naming no pending message: %q", c.Endpoint(), r.Status, r.Message)
			return
		}
	}
}
