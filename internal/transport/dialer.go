package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/internal/wire"
)

// A DialError reports a round in which no endpoint gave a connection.
type DialError struct {
	// Terminal means that trying again cannot help.
	Terminal bool
	// Auth means that a server refused the credentials.
	Auth bool
	// RetryAfter is the time until an endpoint is willing to be tried, if they
	// all asked for a pause.
	RetryAfter time.Duration

	causes []error
}

// Error lists each attempt and why it failed.
func (e *DialError) Error() string {
	texts := make([]string, len(e.causes))
	for i, err := range e.causes {
		texts[i] = err.Error()
	}
	return "cannot connect: " + strings.Join(texts, "; ")
}

// Unwrap returns the causes, with the context's error if it ended the round.
func (e *DialError) Unwrap() []error { return e.causes }

// A Round is the outcome of a call of [Dialer.Dial].
type Round struct {
	Addr    string     // of the connection, if it gave one
	Failure *DialError // why it gave none
}

// A Dialer connects to the best of several endpoints, and remembers how each
// behaved. It belongs to one goroutine.
type Dialer struct {
	// RetryUnsupported makes [ErrUnsupported] a failure like any other, for a sender
	// that would rather wait for the server to change than halt. Set it before use.
	RetryUnsupported bool

	transport   Transport
	credentials Credentials
	endpoints   endpoints
	latest      atomic.Pointer[Round]
}

// NewDialer returns a Dialer for addrs, which are host:port in order of preference.
func NewDialer(t Transport, addrs []string, c Credentials) *Dialer {
	return &Dialer{transport: t, credentials: c, endpoints: newEndpoints(addrs)}
}

// Wrap replaces the dialer's transport by what wrap makes of it. It must be called
// before any other method.
func (d *Dialer) Wrap(wrap func(Transport) Transport) { d.transport = wrap(d.transport) }

// Dial makes a round: it tries each endpoint once, best first, and returns the
// first connection and its address. It calls failed for each attempt that fails.
func (d *Dialer) Dial(ctx context.Context, failed func(addr string, err error)) (Conn, string, *DialError) {
	conn, addr, failure := d.tryEach(ctx, failed)
	d.latest.Store(&Round{Addr: addr, Failure: failure})
	return conn, addr, failure
}

func (d *Dialer) tryEach(ctx context.Context, failed func(addr string, err error)) (Conn, string, *DialError) {
	round := d.endpoints.round(time.Now())
	authorization, err := d.credentials.header(ctx)
	if err != nil {
		if ctx.Err() == nil {
			failed(round[0].addr, err)
		}
		return nil, "", &DialError{causes: []error{err}}
	}
	failure := new(DialError)
	for _, e := range round {
		conn, err := d.transport.Connect(ctx, e.addr, authorization)
		if err == nil {
			d.endpoints.connected(e)
			return conn, e.addr, nil
		}
		if ctx.Err() != nil {
			failure.causes = append(failure.causes, fmt.Errorf("%s: %w", e.addr, ctx.Err()))
			return nil, "", failure
		}
		d.record(e, err, failure)
		failed(e.addr, err)
		if failure.Terminal {
			return nil, "", failure
		}
	}
	failure.RetryAfter = d.endpoints.pause(time.Now())
	return nil, "", failure
}

// record adds a failed attempt to the ranking and to the round's error.
func (d *Dialer) record(e *endpoint, err error, failure *DialError) {
	failure.causes = append(failure.causes, fmt.Errorf("%s: %w", e.addr, err))
	e.reset(candidate)
	if errors.Is(err, ErrUnsupported) && !d.RetryUnsupported {
		failure.Terminal = true
		failure.Auth = false
	}
	status, ok := errors.AsType[*StatusError](err)
	if !ok {
		return
	}
	e.notBefore = time.Now().Add(status.retryAfter)
	switch status.Code {
	case http.StatusUnauthorized:
		failure.Auth = true
		failure.Terminal = !d.credentials.Retry && d.credentials.TokenSource == nil // a source may have a newer token
	case http.StatusForbidden:
		failure.Auth = true
		failure.Terminal = !d.credentials.Retry
	case http.StatusMisdirectedRequest:
		if status.role != "" && !strings.EqualFold(status.role, "PRIMARY_CATCHUP") {
			e.rank = replica
		}
	}
}

// Demote sends the endpoint at addr to the back of the next round.
func (d *Dialer) Demote(addr string) { d.endpoints.demote(addr) }

// Denied takes in the failure of a connection to addr. If that is a *StatusError,
// it returns what the same status would mean for an attempt to connect, and
// otherwise nil.
func (d *Dialer) Denied(addr string, cause error) *DialError {
	if _, ok := errors.AsType[*StatusError](cause); !ok {
		return nil
	}
	failure := new(DialError)
	d.record(d.endpoints.find(addr), cause, failure)
	failure.RetryAfter = d.endpoints.pause(time.Now())
	return failure
}

// Gaps is [Transport.Gaps]. It may be called from any goroutine.
func (d *Dialer) Gaps() wire.Gaps { return d.transport.Gaps() }

// Latest returns the outcome of the latest round, which is zero before the first has
// ended. It may be called from any goroutine.
func (d *Dialer) Latest() Round {
	if r := d.latest.Load(); r != nil {
		return *r
	}
	return Round{}
}
