// Package relay takes line protocol over HTTP and puts its rows into the slots of a pool, which
// delivers them. docs/relay.md says what its clients can rely on.
//
// A request's body is first read into memory, so that a slow client holds up no other. Its lines
// are then parsed into the batch of one lease, and flushed only if all are good.
package relay

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/sender"
)

// Options are a relay's settings. The limits must be positive.
type Options struct {
	// Token is what clients must present, or "" to let anyone write.
	Token string
	// Nanos keeps the nanoseconds of a timestamp that has no suffix. Without it they become
	// microseconds, as they do in a table that QuestDB creates from such a line.
	Nanos bool

	MaxBody     int           // bytes, both before and after gzip
	MaxLine     int           // bytes
	MaxRequests int           // writes at a time
	ReadTimeout time.Duration // for a whole request to arrive

	Logger *slog.Logger
}

// A Relay is an open pool, and the HTTP endpoints in front of it.
type Relay struct {
	opts    Options
	pool    *pool.Pool
	turns   chan struct{} // holds an element for each write under way
	memory  *budget
	metrics *metrics
	logged  logPace
	routes  *http.ServeMux
}

// A ConfError is a connect string that a relay cannot use.
type ConfError struct{ error }

// Open opens the pool that conf describes. That must have sf_dir, and has preset=unattended
// whether it says so or not.
func Open(ctx context.Context, conf string, o Options, opts ...sender.Option) (*Relay, error) {
	conf, err := unattended(conf, opts)
	if err != nil {
		return nil, ConfError{err}
	}
	memory, err := newBudget(o.MaxBody)
	if err != nil {
		return nil, err
	}
	p, err := pool.Open(ctx, conf, append(opts, func(c *config.Config) {
		c.Logger = o.Logger
		// Nothing of a request may reach the slot before its last line has been read.
		c.AutoFlush = false
		c.WholeFlushes = true
		c.MaxBufSize = 2 * int64(o.MaxBody)
	})...)
	if err != nil {
		return nil, errors.Join(err, memory.close())
	}
	r := &Relay{opts: o, pool: p, turns: make(chan struct{}, o.MaxRequests), memory: memory, metrics: newMetrics(p)}
	r.routes = http.NewServeMux()
	r.routes.HandleFunc("POST /write", r.write)
	r.routes.HandleFunc("POST /api/v2/write", r.write)
	r.routes.HandleFunc("GET /ping", ping)
	r.routes.HandleFunc("GET /settings", settings)
	r.routes.HandleFunc("GET /health", r.health)
	r.routes.HandleFunc("GET /metrics", r.scrape)
	return r, nil
}

// unattended checks conf, and returns it with the preset.
func unattended(conf string, opts []sender.Option) (string, error) {
	cfg, err := config.Parse(conf, opts...)
	switch {
	case err != nil:
		return "", err
	case cfg.Dir == "":
		return "", errors.New("the connect string needs sf_dir: a relay acknowledges rows before the server has them, so it must keep them on disk")
	case cfg.Transaction:
		return "", errors.New("the connect string cannot have transaction=on: one row that the server refuses would then cost its whole request")
	case cfg.Unattended:
		return conf, nil
	}
	conf = strings.Replace(conf, "::", "::preset=unattended;", 1)
	if _, err := config.Parse(conf, opts...); err != nil {
		return "", fmt.Errorf("a relay has preset=unattended, and cannot have another preset: %w", err)
	}
	return conf, nil
}

// Stats describes the pool. It may be called after Close.
func (r *Relay) Stats() pool.Stats { return r.pool.Stats() }

// Close closes the pool, once Serve has returned. Rows that have not been delivered by then stay
// in its slots.
func (r *Relay) Close(ctx context.Context) error {
	return errors.Join(r.pool.Close(ctx), r.memory.close())
}

// answer answers one request.
func (r *Relay) answer(w http.ResponseWriter, req *http.Request) {
	// Any web page can make its visitor's browser post to loopback, but not without this header.
	if _, fromBrowser := req.Header["Origin"]; fromBrowser {
		r.refuseUnread(w, req, errBrowser)
		return
	}
	r.routes.ServeHTTP(w, req)
}

// authorised reports whether req has the token, in any of the ways that QuestDB's and
// InfluxDB's clients send one.
func (r *Relay) authorised(req *http.Request) bool {
	if r.opts.Token == "" {
		return true
	}
	_, given, isBasic := req.BasicAuth()
	if !isBasic {
		scheme, token, _ := strings.Cut(req.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") && !strings.EqualFold(scheme, "Token") {
			return false
		}
		given = token
	}
	// Digests are compared, so that the time taken does not give away the token's length.
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(r.opts.Token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}
