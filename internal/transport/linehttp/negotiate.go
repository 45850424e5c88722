package linehttp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/lineproto"
	"github.com/qferry/qferry/internal/transport"
)

// negotiate finds out what the server understands.
func (c *conn) negotiate(ctx context.Context) error {
	opts := &c.transport.opts
	s, err := c.readSettings(ctx)
	if err != nil {
		return err
	}
	// No settings may mean an old server, or a proxy with no server behind it. A write that passes
	// shows a server, which may have come back only just now. So the settings are read again.
	tried := s.absent()
	if tried {
		if err := c.tryWrite(ctx); err != nil {
			return err
		}
		s, err = c.readSettings(ctx)
		if err != nil {
			return err
		}
	}
	dialect, err := s.dialect(opts.Version)
	if err != nil {
		return err
	}
	// Anyone may read the settings, so they prove nothing about credentials.
	if !tried && (c.client.authorization != "" || opts.Gzip) {
		if err := c.tryWrite(ctx); err != nil {
			return err
		}
	}
	c.out.encoder.Dialect = dialect
	c.transport.gaps.Store(uint32(dialect.Gaps()))
	c.negotiated = time.Now()
	c.answered = c.negotiated
	return nil
}

// readSettings returns the zero value if the server has none. That makes it pass for an old
// one, whose sender refuses the newer types. So a fault that may pass must be an error.
func (c *conn) readSettings(ctx context.Context) (settings, error) {
	r, err := c.client.do(ctx, request{method: http.MethodGet, path: "/settings", timeout: c.transport.opts.HelloTimeout})
	if err == nil && r.status/100 == 2 {
		err = r.bodyErr
	}
	if err != nil {
		return settings{}, fmt.Errorf("GET /settings: %w", explainHello(err))
	}
	// With a chosen version, a proxy need not let anything through but /write.
	blocked := r.status/100 == 4 && r.status != http.StatusRequestTimeout && r.status != http.StatusTooManyRequests
	empty := r.status/100 == 2 && len(bytes.TrimSpace(r.body)) == 0
	switch {
	case blocked && c.transport.opts.Version != 0, r.status == http.StatusNotFound, empty:
		return settings{}, nil
	case r.status != http.StatusOK:
		return settings{}, fmt.Errorf("GET /settings: %w", r.asError)
	}
	return parseSettings(r.body)
}

// tryWrite posts no rows, and settles whether the server takes gzip.
func (c *conn) tryWrite(ctx context.Context) error {
	c.gzip = c.transport.opts.Gzip
	r, err := c.client.do(ctx, c.writeRequest(nil, c.transport.opts.HelloTimeout))
	if err == nil && c.gzip && r.status == http.StatusUnsupportedMediaType {
		c.gzip = false
		r, err = c.client.do(ctx, c.writeRequest(nil, c.transport.opts.HelloTimeout))
	}
	switch {
	case err != nil:
		return fmt.Errorf("POST /write: %w", explainHello(err))
	case r.status == http.StatusNotFound:
		return fmt.Errorf("POST /write: %w (line protocol needs QuestDB 7.4 or later, on its HTTP port)", r.asError)
	case r.status != http.StatusNoContent:
		return fmt.Errorf("POST /write: %w", r.asError)
	}
	return nil
}

func explainHello(err error) error {
	if errors.Is(err, transport.ErrTimeout) {
		return errors.New("no answer within auth_timeout_ms")
	}
	return err
}

// settings are what a server says of itself.
type settings struct {
	Edition  string `json:"release.type"`
	Release  string `json:"release.version"`
	Versions []int  `json:"line.proto.support.versions"` // nil before QuestDB 9
}

// absent reports whether nothing in s shows that it came from QuestDB.
func (s settings) absent() bool { return s.Release == "" && len(s.Versions) == 0 }

func parseSettings(body []byte) (settings, error) {
	var all struct {
		settings           // where servers before 8.3 put them
		Config   *settings `json:"config"`
	}
	if err := json.Unmarshal(body, &all); err != nil {
		return settings{}, errors.New("GET /settings: the answer is not QuestDB's; is addr its HTTP port?")
	}
	if all.Config != nil {
		return *all.Config, nil
	}
	return all.settings, nil
}

// dialect returns how to write to the server. chosen is protocol_version, or 0.
func (s settings) dialect(chosen int) (lineproto.Dialect, error) {
	usable := slices.DeleteFunc(slices.Clone(s.Versions), func(v int) bool {
		return v < 1 || v > lineproto.MaxVersion || chosen != 0 && v != chosen
	})
	switch {
	case len(s.Versions) == 0:
		return lineproto.Dialect{Version: max(chosen, 1), Nanos: chosen >= 3}, nil
	case len(usable) > 0:
		return lineproto.Dialect{Version: slices.Max(usable), Nanos: s.hasNanos()}, nil
	case chosen != 0:
		return lineproto.Dialect{}, fmt.Errorf("%w: it takes line protocol versions %v, and protocol_version is %d", transport.ErrUnsupported, s.Versions, chosen)
	}
	return lineproto.Dialect{}, fmt.Errorf("%w: it takes only line protocol versions %v", transport.ErrUnsupported, s.Versions)
}

// hasNanos reports whether the server has TIMESTAMP_NS. That came with 9.1, and
// version 3 with 9.2. Other editions number their releases differently.
func (s settings) hasNanos() bool {
	if slices.Max(s.Versions) >= 3 {
		return true
	}
	var major, minor int
	_, err := fmt.Sscanf(s.Release, "%d.%d", &major, &minor)
	return err == nil && s.Edition == "OSS" && slices.Compare([]int{major, minor}, []int{9, 1}) >= 0
}

// assumed returns the most that a server not yet heard from may understand.
func assumed(chosen int) lineproto.Dialect {
	if chosen == 0 {
		chosen = lineproto.MaxVersion
	}
	return lineproto.Dialect{Version: chosen, Nanos: true}
}
