package linehttp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/internal/transport/socket"
)

// maxResponse bounds what is read of a response's head, and of its body.
const maxResponse = 256 << 10

// A client makes requests to one server, one at a time, and gives up on those
// that stop moving. It follows no redirect.
type client struct {
	opts          *Options
	addr          string
	authorization string
	http          *http.Transport
	hungUp        func() // is called, on any goroutine, when a socket closes
	announced     bool   // the latest response said that the socket would close

	mu     sync.Mutex
	socket *socket.Socket // the latest, or nil
	closed bool
}

func newClient(o *Options, addr, authorization string, hungUp func()) *client {
	c := &client{opts: o, addr: addr, authorization: authorization, hungUp: hungUp}
	c.http = &http.Transport{
		Proxy: c.proxy, DialContext: c.dial, DisableCompression: true, MaxResponseHeaderBytes: maxResponse,
		MaxConnsPerHost: 1, WriteBufferSize: 32 << 10, TLSClientConfig: o.TLS.Clone(),
	}
	return c
}

func (c *client) proxy(r *http.Request) (*url.URL, error) {
	if c.opts.Dial != nil {
		return nil, nil
	}
	lookup := c.opts.Proxy
	if lookup == nil {
		lookup = http.ProxyFromEnvironment
	}
	found, err := lookup(r)
	if err != nil {
		return nil, transport.ErrBadProxy
	}
	return found, nil
}

func (c *client) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	dial := c.opts.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	ctx, cancel := context.WithTimeout(ctx, c.opts.ConnectTimeout)
	defer cancel()
	raw, err := dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	s := socket.New(raw, c.opts.RequestTimeout, c.opts.MaxSendRate)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errors.Join(net.ErrClosed, s.Close())
	}
	c.socket = s
	return &dataSocket{s, c.hungUp}, nil
}

// A dataSocket counts all that is written to it as data.
type dataSocket struct {
	*socket.Socket
	onClose func()
}

func (s *dataSocket) Write(p []byte) (int, error) { return s.WriteData(s.Socket, p) }

func (s *dataSocket) Close() error {
	defer s.onClose()
	return s.Socket.Close()
}

func (c *client) latestSocket() *socket.Socket {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.socket
}

// hungUpUnannounced reports whether the socket has closed although the latest
// response did not say that it would. There must have been a response.
func (c *client) hungUpUnannounced() bool {
	select {
	case <-c.latestSocket().Closed():
		return !c.announced
	default:
		return false
	}
}

// close closes the socket, which ends the goroutines that net/http has for it.
func (c *client) close() {
	c.mu.Lock()
	c.closed = true
	s := c.socket
	c.mu.Unlock()
	if s != nil {
		_ = s.Close()
	}
	c.http.CloseIdleConnections()
}

// A request is what a client is asked to send.
type request struct {
	method, path string
	body         io.Reader // nil for none
	length       int64     // of body, or -1 if that is not known
	gzipped      bool
	timeout      time.Duration // without movement, and before MinThroughput is allowed for
	sent         *atomic.Int64 // counts what is sent of body, unless it is nil
}

// A response is all of a server's answer.
type response struct {
	status  int
	body    []byte
	bodyErr error                  // why body is only the start of what was sent, or nil
	asError *transport.StatusError // for a caller to whom the status is one
}

// errCutOff is matched by the error for a connection that failed after the whole
// request had been written.
var errCutOff = errors.New("the connection failed before the answer")

// do makes a request. When it returns, r.body is no longer being read.
func (c *client) do(ctx context.Context, r request) (response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	body := &requestBody{reader: r.body, total: r.sent}
	connected := make(chan struct{}, 1)
	var written atomic.Bool
	var watchdog sync.WaitGroup
	watchdog.Go(func() {
		cancel(c.watch(ctx, connected, r.timeout, body))
		body.detach()
	})
	defer watchdog.Wait()
	defer cancel(nil)

	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:      func(httptrace.GotConnInfo) { signal(connected) },
		WroteRequest: func(info httptrace.WroteRequestInfo) { written.Store(info.Err == nil) },
	})
	resp, err := c.http.RoundTrip(c.newRequest(r, body).WithContext(traced))
	switch {
	case err == nil:
		return c.read(resp), nil
	case ctx.Err() != nil:
		return response{}, context.Cause(ctx)
	case written.Load():
		return response{}, fmt.Errorf("%w: %w", errCutOff, err)
	}
	return response{}, err
}

func (c *client) newRequest(r request, body *requestBody) *http.Request {
	req := &http.Request{Method: r.method, URL: &url.URL{Scheme: "http", Host: c.addr, Path: r.path}, Header: http.Header{}}
	if c.opts.TLS != nil {
		req.URL.Scheme = "https"
	}
	req.Header.Set("User-Agent", c.opts.ClientID)
	if c.authorization != "" {
		req.Header.Set("Authorization", c.authorization)
	}
	if r.length != 0 {
		req.Body = io.NopCloser(body)
		req.ContentLength = r.length
		req.Header.Set("Content-Type", "text/plain; charset=utf-8")
	}
	if r.gzipped {
		req.Header.Set("Content-Encoding", "gzip")
	}
	return req
}

// read takes in a response. The status stands even if the body is cut short.
func (c *client) read(resp *http.Response) response {
	defer resp.Body.Close()
	c.announced = resp.Close
	r := response{status: resp.StatusCode}
	r.body, r.bodyErr = io.ReadAll(io.LimitReader(resp.Body, maxResponse))
	copied := *resp
	copied.Body = io.NopCloser(bytes.NewReader(r.body))
	r.asError = transport.NewStatusError(&copied, c.authorization)
	return r
}

// watch returns nil when ctx ends, or else why the request is to be given up.
func (c *client) watch(ctx context.Context, connected <-chan struct{}, timeout time.Duration, body *requestBody) error {
	timer := time.NewTimer(c.opts.ConnectTimeout)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return nil
	case <-timer.C:
		return fmt.Errorf("no connection within %v (connect_timeout)", c.opts.ConnectTimeout)
	case <-connected:
	}
	start := time.Now()
	for left := timeout; ; {
		timer.Reset(min(left, timeout/4))
		select {
		case <-ctx.Done():
			return nil
		case <-timer.C:
		}
		allowed := timeout
		if rate := c.opts.MinThroughput; rate > 0 {
			allowed += time.Duration(float64(body.taken.Load()) / float64(rate) * float64(time.Second))
		}
		quiet := min(time.Since(start), time.Since(c.latestSocket().LastSent()))
		left = allowed - quiet
		if left <= 0 {
			return fmt.Errorf("%w (or request_timeout): no answer for %v", transport.ErrTimeout, quiet.Round(time.Millisecond))
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
