package linehttp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/rejection"
)

// A conn sends groups to one server. It outlasts the sockets that net/http opens
// for it.
type conn struct {
	transport *Transport
	addr      string
	client    *client
	wake      chan struct{} // interrupts a wait for the source

	out        outbox
	sizer      sizer
	gzip       bool
	compressor compressor

	negotiated time.Time // when the server last said what it understands
	answered   time.Time // when it last answered anything
	progress   bool      // it has accepted a group in the present call of Send
}

func newConn(t *Transport, addr, authorization string) *conn {
	c := &conn{transport: t, addr: addr, wake: make(chan struct{}, 1), sizer: sizer{size: firstRequest}}
	c.client = newClient(&t.opts, addr, authorization, c.interrupt)
	return c
}

func (c *conn) interrupt() { signal(c.wake) }

// Limit implements [transport.Conn]. Lines are sent whatever the size of their frames.
func (c *conn) Limit() int { return transport.DefaultLimit }

// Close implements [transport.Conn].
func (c *conn) Close() { c.client.close() }

// Send implements [transport.Conn].
func (c *conn) Send(ctx context.Context, src transport.Source) (transport.Verdict, error) {
	defer context.AfterFunc(ctx, c.interrupt)()
	c.out.reset()
	c.progress = false
	if c.transport.failed {
		c.sizer.size = oneGroup
	}
	for ctx.Err() == nil {
		v, err := c.step(ctx, src)
		if v != nil {
			v.Progress = c.progress
			c.transport.failed = v.Outcome != transport.Accepted && !v.Idle
			return *v, nil
		}
		if err != nil {
			return transport.Verdict{Progress: c.progress, Idle: true}, err
		}
	}
	return transport.Verdict{Progress: c.progress}, ctx.Err()
}

// step makes a request or waits. It returns a verdict or an error if Send is over.
func (c *conn) step(ctx context.Context, src transport.Source) (*transport.Verdict, error) {
	out := &c.out
	if len(out.frames) == 0 && !out.stopped() && c.untilNegotiation() <= 0 {
		out.text = nil // a quiet connection keeps no buffer
		if err := c.negotiate(ctx); err != nil {
			v := broken(err)
			v.Idle = true
			return v, nil
		}
	}
	size := c.sizer.size
	if deadline, ok := src.Deadline(); ok {
		size = c.sizer.within(time.Until(deadline))
	}
	out.fill(src, size)
	switch {
	case out.whole > 0:
		return c.post(ctx, src, out.next(size, c.transport.limit(c.addr), c.transport.apartUntil)), nil
	case out.refusal != nil:
		return out.refusal, nil
	case errors.Is(out.end, io.EOF):
		return &transport.Verdict{Outcome: transport.Accepted, Idle: true}, nil
	case out.end != nil:
		return nil, out.end
	case !out.hasRoom():
		return c.stream(ctx, src), nil
	}
	c.wait(src)
	return nil, nil
}

// untilNegotiation returns the time until the server must be asked again what it
// understands. That shows an outage while there is nothing to send, and a restart
// with another version.
func (c *conn) untilNegotiation() time.Duration {
	period := min(c.transport.opts.RequestTimeout/4, time.Minute)
	if c.client.hungUpUnannounced() {
		return time.Until(c.negotiated.Add(min(period, time.Second)))
	}
	return time.Until(c.answered.Add(period))
}

func (c *conn) wait(src transport.Source) {
	if len(c.out.frames) == 0 {
		defer time.AfterFunc(c.untilNegotiation(), c.interrupt).Stop()
	}
	src.Wait(c.wake)
}

// writeRequest returns the request that posts text.
func (c *conn) writeRequest(text []byte, timeout time.Duration) request {
	if c.gzip {
		text = c.compressor.compress(text)
	}
	return request{
		method: http.MethodPost, path: "/write", body: bytes.NewReader(text), length: int64(len(text)),
		gzipped: c.gzip, timeout: timeout,
	}
}

// post sends p. It returns a verdict if the connection fails.
func (c *conn) post(ctx context.Context, src transport.Source, p part) *transport.Verdict {
	if p.size == 0 { // groups with no rows
		return c.settle(src, p, answer{})
	}
	timeout := c.transport.timeout()
	start := time.Now()
	r := c.writeRequest(c.out.text[:p.size], timeout)
	r.sent = c.transport.opts.BytesSent
	a := answerOf(c.client.do(ctx, r))
	if a.accepted() {
		c.sizer.accepted(sample{p.size, time.Since(start)}, timeout)
	}
	return c.settle(src, p, a)
}

// stream sends a group that is too large to hold, as one request, while reading it.
func (c *conn) stream(ctx context.Context, src transport.Source) *transport.Verdict {
	body, pipe := io.Pipe()
	r := request{
		method: http.MethodPost, path: "/write", body: body, length: -1,
		gzipped: c.gzip, timeout: c.transport.timeout(), sent: c.transport.opts.BytesSent,
	}
	var a answer
	var sender sync.WaitGroup
	sender.Go(func() { a = answerOf(c.client.do(ctx, r)) })
	err := c.feed(ctx, src, pipe)
	pipe.CloseWithError(err) // after an error the body has no end, so the server commits none of it
	sender.Wait()

	switch {
	case len(c.out.frames) == 0: // the outbox has given the group up, and knows why
		return nil
	case err != nil && a.accepted():
		return broken(errors.New("the server accepted a request before its end"))
	}
	return c.settle(src, part{frames: len(c.out.frames), groups: 1}, a)
}

var errUnfinished = errors.New("the rest of the group cannot be read")

// feed writes the outbox's one group to w, and reads the rest of it from src.
func (c *conn) feed(ctx context.Context, src transport.Source, w io.Writer) error {
	finish := func() error { return nil }
	if c.gzip {
		compressed := c.compressor.into(w)
		w = compressed
		finish = compressed.Close
	}
	for ctx.Err() == nil {
		if _, err := w.Write(c.out.drain()); err != nil {
			return err
		}
		if c.out.whole > 0 {
			return finish()
		}
		c.out.fill(src, oneGroup)
		if len(c.out.frames) == 0 {
			return errUnfinished
		}
		if c.out.whole == 0 && c.out.hasRoom() {
			c.wait(src)
		}
	}
	return ctx.Err()
}

// settle acts on the answer to p. It returns a verdict if the connection has failed.
func (c *conn) settle(src transport.Source, p part, a answer) *transport.Verdict {
	c.transport.learn(a)
	c.answered = time.Now()
	if a.accepted() {
		src.Accepted(c.out.accepted(p))
		c.progress = true
		return nil
	}
	if a.category == rejection.Connection {
		v := broken(a.err)
		if p.groups == 1 && a.rowsMayCause() {
			v.Group = c.out.frames[0].fsn
		}
		return v
	}
	blamed := c.out.blame(p, a)
	if blamed {
		return nil
	}
	// The groups are sent again in smaller requests, until one is refused alone.
	if a.category == rejection.TooLarge {
		c.transport.limits[c.addr] = p.size / 2
		return nil
	}
	// Tables commit in turn, so another such failure must not repeat the first's rows.
	c.transport.apartUntil = max(c.transport.apartUntil, c.out.frames[p.frames-1].fsn)
	c.sizer.size = oneGroup
	return nil
}

func broken(cause error) *transport.Verdict {
	return &transport.Verdict{
		Outcome: transport.Broken, Category: rejection.Connection, Group: transport.None, Frame: transport.None, Err: cause,
	}
}
