package qwpws

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/internal/transport/qwpws/link"
)

// lastWords is how long replies are read after a write has failed. Usually the
// reader meets the same failure long before, but a socket need not tell it.
const lastWords = 5 * time.Second

// A conn drives a session over a link.
type conn struct {
	transport *Transport
	link      *link.Conn
	addr      string
	writer    *writer // only Send's goroutine uses it

	wakeWriter chan struct{} // signalled when there is room, a Ping is due, or Send is over
	closed     chan struct{} // closed when the session is
	// poll fires when it is time to ask for a durable ack, which comes only then.
	poll   *time.Timer
	reader sync.WaitGroup

	mu       sync.Mutex // guards the rest
	session  session
	source   transport.Source // of the latest call of Send
	blocked  bool             // the writer waits for room in the window
	polling  bool             // poll is running
	pingDue  bool
	probeDue bool // an empty message should be sent
}

func newConn(t *Transport, l *link.Conn, addr string, limit int, handshake time.Duration) *conn {
	c := &conn{
		transport: t, link: l, addr: addr, writer: newWriter(l, limit, t.opts.Link.MaxSendRate, &t.splitter),
		wakeWriter: make(chan struct{}, 1), closed: make(chan struct{}), poll: time.NewTimer(time.Hour),
		session: session{timeouts: t.timeouts, window: window{flow: newFlow(t.troubled, t.opts.Link.AckTimeout), troubled: t.troubled}},
	}
	c.session.window.flow.handshake = max(handshake, time.Microsecond)
	c.poll.Stop()
	if t.opts.Link.DurableAck {
		c.session.window.uploads = newUploads()
	}
	c.reader.Go(c.read)
	return c
}

// Limit implements [transport.Conn].
func (c *conn) Limit() int { return c.writer.limit }

// Close implements [transport.Conn].
func (c *conn) Close() {
	c.update(func(s *session) { s.close(result{err: net.ErrClosed}) })
	c.link.Shutdown()
	c.reader.Wait()
}

// Send implements [transport.Conn].
func (c *conn) Send(ctx context.Context, src transport.Source) (transport.Verdict, error) {
	c.update(func(s *session) {
		c.source = src
		s.begin()
	})
	written := make(chan struct{})
	var watchdog sync.WaitGroup
	watchdog.Go(func() { c.watch(ctx, written) })
	if err := c.write(src); err != nil {
		select {
		case <-c.closed:
		case <-time.After(min(lastWords, c.transport.opts.Link.AckTimeout)):
			c.update(func(s *session) { s.fail(err) })
		}
	}
	close(written)
	watchdog.Wait()

	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.session
	v := s.result.verdict
	v.Progress = s.progress
	v.Idle = s.window.idle()
	c.transport.troubled = !s.window.allAnswered()
	return c.transport.learn(c, v, s.result.message), s.result.err
}

// update changes the session under the lock, and wakes whoever that concerns.
func (c *conn) update(change func(*session)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasClosed := c.session.state == closed
	change(&c.session)
	if c.session.state == closed && !wasClosed {
		close(c.closed)
	}
	if c.session.over() || c.pingDue || c.probeDue || c.blocked && c.session.open() {
		c.blocked = false
		select {
		case c.wakeWriter <- struct{}{}:
		default:
		}
	}
}

// write sends what src has, and Pings, until Send is over or a write fails.
func (c *conn) write(src transport.Source) error {
	w := c.writer
	var stop error    // why src has no more
	caughtUp := false // src had no more frames ready
	for {
		step := c.nextStep(stop)
		if step.over {
			return nil
		}
		if err := w.flush(step.ping); err != nil {
			return err
		}
		switch {
		case !step.open:
			<-c.wakeWriter
			caughtUp = false
		case caughtUp:
			src.Wait(c.wakeWriter)
			caughtUp = false
		default:
			caughtUp, stop = w.fill(src, step.room)
		}
	}
}

// A writeStep is what the session lets the writer do.
type writeStep struct {
	over bool // Send has its result
	ping bool
	open bool // more frames may be sent
	room room
}

// nextStep enters the writer's queued messages in the session, which then
// expects their replies. If stop is not nil, no more groups will follow them.
func (c *conn) nextStep(stop error) (step writeStep) {
	w := c.writer
	c.update(func(s *session) {
		if c.probeDue {
			w.probe()
		}
		queued := w.takeQueued()
		if len(queued) > 0 {
			s.sent(queued, time.Now())
		}
		if stop != nil {
			s.stop(stop)
		}
		step = writeStep{over: s.over(), open: s.open(), ping: c.pingDue, room: s.window.room()}
		c.blocked = !step.open
		c.pingDue = false
		c.probeDue = false
		c.schedulePoll()
	})
	return step
}

// schedulePoll sets the poll timer if a durable ack is awaited. It needs c.mu.
func (c *conn) schedulePoll() {
	every := c.transport.opts.DurablePingInterval
	if w := &c.session.window; w.uploads != nil && every > 0 && !w.idle() && !c.polling {
		c.polling = true
		c.poll.Reset(every)
	}
}

// read takes replies until the link is closed, even after a write has failed:
// the server's last OK may still be on its way.
func (c *conn) read() {
	c.link.OnPong(func() {
		c.update(func(s *session) { s.alive(time.Now()) })
	})
	for {
		r, err := c.link.Read()
		if err != nil {
			c.update(func(s *session) { s.fail(err) })
			return
		}
		now := time.Now()
		c.update(func(s *session) {
			fsn := s.reply(r, now)
			if fsn != transport.None {
				c.source.Accepted(fsn)
			}
		})
	}
}

// watch keeps the session's time until written is closed. If the session closes
// it closes the link, which frees a writer that is stuck.
func (c *conn) watch(ctx context.Context, written <-chan struct{}) {
	tick := time.NewTimer(c.transport.timeouts.period())
	defer tick.Stop()
	for {
		select {
		case <-written:
			return
		case <-c.closed:
			c.link.Shutdown()
			return
		case <-ctx.Done():
			c.update(func(s *session) { s.close(result{err: ctx.Err()}) })
		case <-c.poll.C:
			c.update(func(*session) {
				c.polling = false
				c.pingDue = true
			})
		case <-tick.C:
			lastSent := c.link.LastSent()
			c.update(func(s *session) {
				due := s.check(time.Now(), lastSent)
				if due.overdue {
					c.source.Delayed(errNoUpload)
				}
				c.pingDue = c.pingDue || due.ping
				c.probeDue = due.probe
				tick.Reset(due.next)
			})
		}
	}
}
