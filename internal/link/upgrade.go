package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/websocket"
)

// maxHandshake bounds what is read of an HTTP response.
const maxHandshake = 256 << 10

var errNotDurable = errors.New("the server does not grant durable acks, which request_durable_ack=on asks for")

// connect makes one attempt on endpoint i.
func (d *Dialer) connect(ctx context.Context, i int, authorization string) (*Conn, error) {
	addr := d.cfg.Addrs[i]
	sock, stream, err := d.open(ctx, addr)
	if err != nil {
		return nil, err
	}
	c := newConn(d.cfg, i, sock, stream)

	header := http.Header{}
	header.Set("X-QWP-Max-Version", "1")
	header.Set("X-QWP-Client-Id", d.cfg.ClientID)
	if authorization != "" {
		header.Set("Authorization", authorization)
	}
	if d.cfg.DurableAck {
		header.Set("X-QWP-Request-Durable-Ack", "true")
	}

	ctx, cancel := context.WithTimeout(ctx, d.cfg.AuthTimeout)
	defer cancel()
	var answered bool
	err = sock.during(ctx, func() error {
		view := &readerSide{Conn: stream, c: c, budget: maxHandshake}
		dialer := websocket.Dialer{
			NetDial:         func(string, string) (net.Conn, error) { return view, nil },
			WriteBufferSize: 1, // it writes no data frames
		}
		// Any TLS is already in place, so the scheme is always ws.
		target := url.URL{Scheme: "ws", Host: addr, Path: "/write/v4"}
		ws, resp, err := dialer.Dial(target.String(), header)
		if resp != nil {
			defer resp.Body.Close()
			if answered = resp.StatusCode != http.StatusSwitchingProtocols; answered {
				return newRefusal(resp, authorization, time.Now())
			}
		}
		if err != nil {
			return fmt.Errorf("upgrade: %w", err)
		}
		view.upgraded = true
		return c.start(ws, resp.Header)
	})
	switch {
	case err == nil:
		return c, nil
	case ctx.Err() != nil && !answered:
		return nil, fmt.Errorf("no answer to the upgrade within %v (auth_timeout_ms)", d.cfg.AuthTimeout)
	}
	return nil, err
}

// start checks what the server granted and makes c ready for use.
func (c *Conn) start(ws *websocket.Conn, granted http.Header) error {
	if v := granted.Get("X-QWP-Version"); v != "1" {
		return fmt.Errorf("the server does not speak QWP version 1 (X-QWP-Version is %.20q)", v)
	}
	// The library takes up compression that it never offered, and its read limit
	// would then count a reply's bytes before they are inflated.
	if granted.Get("Sec-WebSocket-Extensions") != "" {
		return errors.New("the server chose a WebSocket extension that was not offered")
	}
	if c.cfg.DurableAck && !strings.EqualFold(granted.Get("X-QWP-Durable-Ack"), "enabled") {
		return errNotDurable
	}
	limit, err := strconv.ParseInt(granted.Get("X-QWP-Max-Batch-Size"), 10, 64)
	if err != nil || limit <= 0 {
		limit = DefaultLimit
	}
	c.limit.Store(min(limit, MaxMessage))
	c.ws = ws
	ws.SetReadLimit(maxReply)
	ws.SetPongHandler(func(string) error {
		if c.onPong != nil {
			c.onPong()
		}
		return nil
	})
	return nil
}

// A refusal is an HTTP answer other than the upgrade.
type refusal struct {
	status     int
	role       string
	reason     string
	retryAfter time.Duration
}

func newRefusal(resp *http.Response, authorization string, now time.Time) *refusal {
	r := &refusal{
		status:     resp.StatusCode,
		role:       resp.Header.Get("X-QuestDB-Role"),
		retryAfter: retryAfter(resp.Header.Get("Retry-After"), now),
	}
	// Only a 400 explains itself. Something in between may echo the request.
	if r.status == http.StatusBadRequest {
		body, _ := io.ReadAll(resp.Body)
		_, secret, _ := strings.Cut(authorization, " ")
		if secret == "" || !strings.Contains(string(body), secret[:min(len(secret), 4)]) {
			r.reason = strings.TrimSpace(string(body))
		}
	}
	return r
}

func (r *refusal) Error() string {
	s := strings.TrimSpace(fmt.Sprintf("upgrade refused: HTTP %d %s", r.status, http.StatusText(r.status)))
	switch {
	case r.status == http.StatusUnauthorized || r.status == http.StatusForbidden:
		s += " (check the credentials)"
	case r.status == http.StatusNotFound:
		s += " (QWP needs QuestDB 10.0 or later, on its HTTP port)"
	case r.role != "":
		s += fmt.Sprintf(" (the node's role is %.40q)", r.role)
	case r.reason != "":
		s += fmt.Sprintf(": %.200q", r.reason)
	}
	return s
}

// retryAfter reads a Retry-After header, in seconds or as a date.
func retryAfter(value string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if t, err := http.ParseTime(value); err == nil {
		return min(max(t.Sub(now), 0), maxRetryAfter)
	}
	return 0
}
