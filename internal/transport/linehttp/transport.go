// Package linehttp is the transport for line protocol over HTTP, which every
// QuestDB since 7.4 takes.
//
// A connection has one request in flight, of as many whole groups as suit the
// link. The server commits nothing of a request that has a bad line, and names
// that line. So the groups before it are sent again, and then its own is refused.
//
// The decisions are plain state with no I/O: outbox (which groups go next, and
// which is at fault), sizer (how large a request may be) and answer (what a
// response means).
package linehttp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/internal/wire"
)

// Options say how to connect, and how long to wait.
type Options struct {
	TLS *tls.Config // from [transport.ClientTLS]; nil for http::
	// Dial replaces TCP, and with it any proxy. It may be nil.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Proxy is as in [http.Transport]. If it is nil, the environment decides.
	Proxy func(*http.Request) (*url.URL, error)

	ConnectTimeout time.Duration // up to the end of the TLS handshake
	HelloTimeout   time.Duration // for each request that precedes the rows
	// A request with rows is given up when nothing has moved for RequestTimeout,
	// and as long again as its bytes would take at MinThroughput a second.
	RequestTimeout time.Duration
	MinThroughput  int64 // 0 adds nothing
	MaxSendRate    int64 // bytes a second; 0 for no limit

	ClientID string
	Version  int // of line protocol; 0 for the newest that the server has
	Gzip     bool

	// BytesSent, unless it is nil, counts the bytes sent of the bodies that hold rows.
	BytesSent *atomic.Int64
}

// A Transport makes connections, and passes on to each what earlier ones learnt.
type Transport struct {
	opts   Options
	gaps   atomic.Uint32  // a wire.Gaps
	limits map[string]int // by address, where a request was too large
	// failed means that the latest call of Send ended over a request. The next starts
	// with one group, so that a second failure can be put down to that.
	failed   bool
	timeouts int // in a row
	// apartUntil is the last frame of the latest request that may have been
	// committed in part. Up to there, requests do not mix tables.
	apartUntil int64
}

// New returns a Transport. It does no I/O.
func New(o Options) *Transport {
	t := &Transport{opts: o, limits: map[string]int{}, apartUntil: transport.None}
	t.gaps.Store(uint32(assumed(o.Version).Gaps()))
	return t
}

// Gaps implements [transport.Transport].
func (t *Transport) Gaps() wire.Gaps { return wire.Gaps(t.gaps.Load()) }

// Connect implements [transport.Transport].
func (t *Transport) Connect(ctx context.Context, addr, authorization string) (transport.Conn, error) {
	c := newConn(t, addr, authorization)
	if err := c.negotiate(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// limit returns the size that requests to addr keep to, unless one group is larger.
func (t *Transport) limit(addr string) int { return cmp.Or(t.limits[addr], maxRequest) }

// learn takes in the answer to a request with rows.
func (t *Transport) learn(a answer) {
	switch {
	case a.accepted():
		t.timeouts = 0
	case errors.Is(a.err, transport.ErrTimeout):
		t.timeouts++
	}
}

// timeout returns the present RequestTimeout. One timeout is most likely a dead
// link. From the second on, each doubles the wait, or a server that is only slow
// would be sent the same rows for ever.
func (t *Transport) timeout() time.Duration {
	timeout := t.opts.RequestTimeout
	for range t.timeouts - 1 {
		timeout = transport.LongerTimeout(timeout, t.opts.RequestTimeout)
	}
	return timeout
}
