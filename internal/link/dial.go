// Package link makes and carries QWP connections.
//
// A [Dialer] picks an endpoint and performs the upgrade. A [Conn] has one
// goroutine that writes and one that reads; [Conn.Deliver] plays both for
// callers that send one group at a time. [Durable] follows durable acks. When
// to dial, what to send and when to give up are the caller's decisions.
package link

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/qferry/qferry/internal/config"
)

// Limits on the size of a message.
const (
	MaxMessage   = 2 << 20             // whatever a server advertises
	DefaultLimit = 19 * (1 << 20) / 10 // when a server advertises none
	minLimit     = 1 << 10             // where halving stops
)

// maxRetryAfter keeps a wrong header from parking a sender.
const maxRetryAfter = time.Minute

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

// A Dialer makes connections and remembers how each endpoint behaved. It is
// safe for concurrent use.
type Dialer struct {
	cfg    *config.Config
	tls    *tls.Config // nil for ws::
	proxy  func(*http.Request) (*url.URL, error)
	failed func(endpoint string, err error)

	mu        sync.Mutex
	endpoints endpoints
}

// NewDialer returns a Dialer, having read tls_roots. Dial calls failed, unless
// it is nil, for each attempt that fails.
func NewDialer(cfg *config.Config, failed func(endpoint string, err error)) (*Dialer, error) {
	tlsConfig, err := clientTLS(cfg)
	if err != nil {
		return nil, err
	}
	if failed == nil {
		failed = func(string, error) {}
	}
	return &Dialer{
		cfg: cfg, tls: tlsConfig, proxy: http.ProxyFromEnvironment, failed: failed,
		endpoints: newEndpoints(len(cfg.Addrs)),
	}, nil
}

// Dial tries each endpoint once, best first, and returns the first connection.
// Its error is a *DialError. The connection outlives ctx.
func (d *Dialer) Dial(ctx context.Context) (*Conn, error) {
	now := time.Now()
	d.mu.Lock()
	order := d.endpoints.round(now)
	d.mu.Unlock()

	authorization, err := d.authorization(ctx)
	if err != nil {
		if ctx.Err() == nil {
			d.failed(d.cfg.Addrs[order[0]], err)
		}
		return nil, &DialError{causes: []error{err}}
	}
	failure := new(DialError)
	for _, i := range order {
		c, err := d.connect(ctx, i, authorization)
		if err == nil {
			d.mu.Lock()
			d.endpoints.connected(i)
			c.lowerLimit(d.endpoints.all[i].ceiling)
			d.mu.Unlock()
			return c, nil
		}
		if ctx.Err() != nil {
			failure.causes = append(failure.causes, fmt.Errorf("%s: %w", d.cfg.Addrs[i], ctx.Err()))
			return nil, failure
		}
		now = time.Now()
		d.record(i, err, now, failure)
		d.failed(d.cfg.Addrs[i], err)
		if failure.Terminal {
			return nil, failure
		}
	}
	d.mu.Lock()
	failure.RetryAfter = d.endpoints.pause(now)
	d.mu.Unlock()
	return nil, failure
}

// record adds a failed attempt to the ranking and to the round's error.
func (d *Dialer) record(i int, err error, now time.Time, failure *DialError) {
	failure.causes = append(failure.causes, fmt.Errorf("%s: %w", d.cfg.Addrs[i], err))
	rank, notBefore := candidate, time.Time{}
	if errors.Is(err, errNotDurable) {
		failure.Terminal, failure.Auth = true, false
	} else if r, ok := errors.AsType[*refusal](err); ok {
		notBefore = now.Add(r.retryAfter)
		switch r.status {
		case http.StatusUnauthorized:
			failure.Terminal, failure.Auth = d.cfg.TokenSource == nil, true
		case http.StatusForbidden:
			failure.Terminal, failure.Auth = true, true
		case http.StatusMisdirectedRequest:
			if r.role != "" && !strings.EqualFold(r.role, "PRIMARY_CATCHUP") {
				rank = replica
			}
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endpoints.tried(i, rank, notBefore)
}

// Broke sends the endpoint of c to the back of the next round.
func (d *Dialer) Broke(c *Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endpoints.broke(c.index)
}

// TooBig records that the server closed c with code 1009. It halves the limit
// of c and of later connections to its endpoint until that is below the
// largest message sent on c, but not below 1 KiB.
func (d *Dialer) TooBig(c *Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c.lowerLimit(d.endpoints.tooBig(c.index, c.Limit(), int(c.largest.Load())))
}

// authorization returns the value of the Authorization header, if any.
func (d *Dialer) authorization(ctx context.Context) (string, error) {
	switch cfg := d.cfg; {
	case cfg.TokenSource != nil:
		token, err := d.askToken(ctx)
		if err != nil {
			return "", fmt.Errorf("token source: %w", err)
		}
		// A token read from a file often ends in a newline.
		if token = strings.TrimSpace(token); token == "" || strings.ContainsFunc(token, unicode.IsControl) {
			return "", errors.New("token source: the token is empty or has a control character")
		}
		return "Bearer " + token, nil
	case cfg.Token.IsSet():
		return "Bearer " + cfg.Token.Reveal(), nil
	case cfg.Username != "":
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(cfg.Username+":"+cfg.Password.Reveal())), nil
	}
	return "", nil
}

// askToken calls the application's token source. One that ignores its context
// is left behind, since waiting for it would hang Close.
func (d *Dialer) askToken(ctx context.Context) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, d.cfg.AuthTimeout)
	defer cancel()
	var token string
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v", p)
			}
			done <- err
		}()
		token, err = d.cfg.TokenSource(ctx)
	}()
	select {
	case err := <-done:
		return token, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
