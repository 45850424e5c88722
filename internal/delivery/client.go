// Package delivery decides how rows get to a server: when to connect, retry and
// fail over, what counts as poison, and how to find the bad rows of a batch. It
// works over any transport.
//
// A [Client] has the one retry loop. A [Worker] uses it to drain a queue, for a
// sender or for an orphaned slot. Package resend uses it for rows from archives.
package delivery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/rejection"
)

// Options say how hard a Client tries.
type Options struct {
	Policy  Policy
	Backoff backoff.Backoff // between attempts that get nowhere
	// Settled is how long a connection with no work must last to count as sound.
	Settled time.Duration
	// Limits are for a caller that someone is waiting for. The zero value never
	// gives up.
	Limits Limits
}

// Limits say when a Client gives up with an error.
type Limits struct {
	Attempts    int // to send one batch
	FirstRounds int // of attempts to connect, while there has never been a connection
	LaterRounds int // likewise, after that
}

// An observer hears what a Client meets, on the Client's goroutine.
type observer interface {
	connected(addr string, frameLimit int)
	connectFailed(addr string, err error)
	// disconnected is given a nil cause if nothing went wrong. A sound connection
	// is one that worked.
	disconnected(addr string, cause error, sound bool)
	// outage says why there is no connection. The Client goes on trying.
	outage(cause error)
	// retrying tells of a refusal after which the rows are sent again.
	retrying(*rejection.Error)
}

// A Client sends groups, over as many connections as that takes. It belongs to
// one goroutine.
type Client struct {
	opts     Options
	dialer   *transport.Dialer
	observer observer
	evidence isolate.Evidence // for Isolate

	backoff backoff.Backoff
	pause   time.Duration // owed before the next round of attempts to connect
	reached bool          // there has been a connection
	denied  bool          // a server has refused the credentials since a connection was last sound

	conn  transport.Conn // nil between connections
	addr  string
	since time.Time // when conn was made
	sound bool      // conn has had a group accepted, or has lasted with no work
	// refused is when conn first outlived a refusal, or zero.
	refused time.Time
}

// refusedLife is how long after a refusal a connection may still be given a new source.
// Over HTTP, QuestDB checks a connection's rows against the column types for which it once
// refused them, so on that connection a mended table would never heal.
const refusedLife = time.Second

// NewClient returns a Client that tells nobody of its retries. It connects when
// it first has something to send.
func NewClient(d *transport.Dialer, o Options) *Client { return newClient(d, o, silent{}) }

func newClient(d *transport.Dialer, o Options, obs observer) *Client {
	return &Client{opts: o, dialer: d, observer: obs, backoff: o.Backoff}
}

// Close hangs up.
func (c *Client) Close() { c.hangUp(nil) }

// A source is a transport.Source that can start again on a new connection.
type source interface {
	transport.Source
	// open goes back to the first group that has not been accepted. Frames should
	// keep to frameLimit.
	open(frameLimit int) error
	// close ends what a successful open began.
	close()
}

// errPlanned is matched by a source's error when nothing is wrong.
var errPlanned = errors.New("the connection is no longer wanted")

// A Refusal is a group that the policy has given up, or that a judge has yielded.
type Refusal struct {
	*rejection.Error
	Row int // the first bad one, from 1, or 0 if the server did not say
	// Divisible means that no row is at fault, so the group is always worth sending
	// in parts, unless it is a transaction.
	Divisible bool

	poison bool // it was given up only after being retried
}

// numberRow makes the server's message say which row of its batch it is about, unless that is 0.
func (r *Refusal) numberRow(row int) {
	if row > 0 && r.Message != "" {
		r.Message = fmt.Sprintf("row %d of the batch: %s", row, r.Message)
	}
}

func (r *Refusal) verdict(now time.Time) isolate.Refusal {
	ofTable := r.Category != rejection.SchemaMismatch && r.Category != rejection.ParseError && r.Category != rejection.TooLarge
	denied := r.Category == rejection.SecurityError // a permission is checked only as its table commits
	return isolate.Refusal{Message: r.Message, Row: r.Row, TooLarge: r.Divisible, OfTable: ofTable, Partial: denied, At: now}
}

// send sends src until the server has accepted all of it, and then returns nil,
// nil. If the policy gives a group up or j yields, it returns that refusal. An error
// is that of ctx or src, a *transport.DialError, or a limit that was reached.
func (c *Client) send(ctx context.Context, src source, j *judge) (*Refusal, error) {
	if !c.refused.IsZero() && time.Since(c.refused) >= refusedLife {
		c.hangUp(nil)
	}
	for attempts := 0; ctx.Err() == nil; {
		if err := c.reconnect(ctx); err != nil {
			return nil, err
		}
		v, err := c.attempt(ctx, src)
		if err != nil || v.Outcome == transport.Accepted {
			return nil, err
		}
		d := j.decide(v, time.Now())
		if err := c.react(v, d); err != nil {
			return nil, err
		}
		refusal := &Refusal{Error: d.refusal, Row: v.Row, Divisible: v.Divisible, poison: d.poison}
		switch {
		case d.final():
			c.backoff.Reset() // setting a group aside is progress
			return refusal, nil
		case d.yield:
			return refusal, nil
		case d.refusal != nil:
			refusal.numberRow(refusal.Row)
			c.retryLater(d.refusal)
		case !d.outage: // there are smaller messages to try
			continue
		case !c.sound:
			c.pause = max(c.pause, c.backoff.Next())
		}
		attempts++
		if attempts == c.opts.Limits.Attempts {
			return nil, fmt.Errorf("the server takes no rows: gave up after %d tries: %w", attempts, causeOf(v))
		}
	}
	return nil, ctx.Err()
}

// retryLater tells of a refusal, and makes the next connection wait.
func (c *Client) retryLater(e *rejection.Error) {
	c.observer.retrying(e)
	c.pause = max(c.pause, c.backoff.Next())
}

// react deals with the connection and its endpoint after a verdict other than
// Accepted. It returns an error if the server has denied the sender for good.
func (c *Client) react(v transport.Verdict, d decision) error {
	if v.Usable && d.final() && !d.demote {
		if c.refused.IsZero() {
			c.refused = time.Now()
		}
		return nil
	}
	cause := causeOf(v)
	c.hangUp(cause)
	if denial := c.dialer.Denied(c.addr, v.Err); denial != nil && d.outage {
		// The credentials may only have expired, so they get one new connection.
		if c.denied && denial.Terminal {
			return denial
		}
		if c.denied && denial.Auth {
			cause = denial
		}
		c.denied = denial.Auth
		c.pause = max(c.pause, denial.RetryAfter)
	}
	if d.demote {
		c.dialer.Demote(c.addr)
	}
	if d.outage {
		c.observer.outage(cause)
	}
	return nil
}

// attempt sends src on the present connection, and hangs up after an error.
func (c *Client) attempt(ctx context.Context, src source) (transport.Verdict, error) {
	if err := src.open(c.conn.Limit()); err != nil {
		return transport.Verdict{}, err
	}
	v, err := c.conn.Send(ctx, src)
	src.close()
	c.sound = c.sound || v.Progress || v.Idle && time.Since(c.since) > c.opts.Settled
	c.denied = c.denied && !c.sound
	switch {
	case ctx.Err() != nil && v.Outcome != transport.Accepted:
		c.hangUp(nil)
		return v, ctx.Err()
	case errors.Is(err, errPlanned):
		c.hangUp(nil)
	case err != nil:
		c.hangUp(err)
	}
	return v, err
}

// causeOf describes a verdict other than Accepted.
func causeOf(v transport.Verdict) error {
	if v.Err != nil {
		return v.Err
	}
	return fmt.Errorf("the server answered %v: %q", v.Category, v.Message)
}

func (c *Client) hangUp(cause error) {
	if c.conn == nil {
		return
	}
	c.conn.Close()
	c.conn = nil
	c.refused = time.Time{}
	c.pause = backoff.Pace
	if c.sound {
		c.backoff.Reset()
	}
	c.observer.disconnected(c.addr, cause, c.sound)
}

// reconnect makes sure of a connection, trying for as long as the limits allow.
func (c *Client) reconnect(ctx context.Context) error {
	limit := c.opts.Limits.FirstRounds
	if c.reached {
		limit = c.opts.Limits.LaterRounds
	}
	for round := 1; c.conn == nil; round++ {
		if err := backoff.Sleep(ctx, c.pause); err != nil {
			return err
		}
		switch failure := c.dial(ctx); {
		case failure == nil:
		case failure.Terminal || ctx.Err() != nil:
			return failure
		case round == limit:
			return fmt.Errorf("gave up after %d tries: %w", round, failure)
		default:
			c.observer.outage(failure)
		}
	}
	return nil
}

// dial makes one round of attempts.
func (c *Client) dial(ctx context.Context) *transport.DialError {
	conn, addr, failure := c.dialer.Dial(ctx, c.observer.connectFailed)
	if failure != nil {
		c.pause = max(c.backoff.Next(), failure.RetryAfter)
		return failure
	}
	c.conn = conn
	c.addr = addr
	c.since = time.Now()
	c.sound = false
	c.observer.connected(addr, conn.Limit())
	c.reached = true
	return nil
}

// silent is the observer of a Client that reports only through its results.
type silent struct{}

func (silent) connected(string, int)            {}
func (silent) connectFailed(string, error)      {}
func (silent) disconnected(string, error, bool) {}
func (silent) outage(error)                     {}
func (silent) retrying(*rejection.Error)        {}
