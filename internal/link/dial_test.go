package link_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/link"
)

func TestUpgradeRequest(t *testing.T) {
	for settings, authorization := range map[string]string{"": "", "user=u;pass=p": "Basic dTpw", "token=t": "Bearer t"} {
		c := connect(t, "client_id=me;request_durable_ack=on;"+settings, func(p *peer) {
			p.upgrade("X-QWP-Durable-Ack: enabled")
			assert.Equal(t, "GET a:9000/write/v4", p.req.Method+" "+p.req.Host+p.req.RequestURI)
			for name, want := range map[string]string{
				"Authorization": authorization, "Origin": "", "X-QWP-Max-Version": "1", "X-QWP-Client-Id": "me", "X-QWP-Request-Durable-Ack": "true",
			} {
				assert.Equal(t, want, p.req.Header.Get(name), name)
			}
		})
		require.Equal(t, "a:9000", c.Endpoint())
	}
}

func TestFailedUpgrades(t *testing.T) {
	badRequest := func(body string) script {
		return func(p *peer) {
			p.request()
			p.respond(400)
			fmt.Fprint(p, body)
		}
	}
	for want, tc := range map[string]struct {
		server         script
		terminal, auth bool
	}{
		"HTTP 401":                {refuse(401), true, true},
		"HTTP 403":                {refuse(403), true, true},
		"QuestDB 10.0 or later":   {server: refuse(404)},
		`role is "REPLICA"`:       {server: refuse(421, "X-QuestDB-Role: REPLICA")},
		`"no Upgrade header"`:     {server: badRequest("no Upgrade header")},
		"HTTP 400":                {server: badRequest("Authorization: Bearer hunter")},
		"not grant durable acks":  {server: accept(), terminal: true},
		"not speak QWP version 1": {server: func(p *peer) { p.switchProtocols("X-QWP-Version: 2") }},
		"extension that was not offered": {server: func(p *peer) {
			p.switchProtocols("X-QWP-Version: 1", "Sec-WebSocket-Extensions: permessage-deflate; server_no_context_takeover; client_no_context_takeover")
		}},
		"EOF":                        {server: func(p *peer) { p.request() }},
		"response is too long":       {server: refuse(503, "X: "+strings.Repeat("x", 1<<20))},
		"15s (auth_timeout_ms)":      {server: (*peer).drain},
		"a:9000: connection refused": {},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, "ws::addr=a,b;token=hunter;request_durable_ack=on", map[string]script{"a": tc.server})
			err := c.fail(t.Context())
			require.ErrorContains(t, err, want)
			require.NotContains(t, err.Error(), "hunter")
			require.Equal(t, []bool{tc.terminal, tc.auth}, []bool{err.Terminal, err.Auth}, want)
			if tc.terminal {
				require.Equal(t, []string{"a:9000"}, c.failed)
			} else {
				require.Equal(t, []string{"a:9000", "b:9000"}, c.failed)
				require.ErrorIs(t, err, errRefused)
			}
		})
	}
}

func TestRanking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "ws::addr=a,b,c,d", map[string]script{
			"a": refuse(421, "X-QuestDB-Role: REPLICA"), "b": refuse(421, "X-QuestDB-Role: PRIMARY_CATCHUP"), "c": accept(),
		})
		c.connect()
		require.Equal(t, []string{"a", "b", "c"}, c.dialed)
		conn := c.connect()
		require.Equal(t, []string{"c"}, c.dialed, "the one that worked is first")

		c.Broke(conn)
		c.hosts["c"] = nil
		require.Error(t, c.fail(t.Context()))
		require.Equal(t, []string{"b", "d", "a", "c"}, c.dialed, "a replica is late and the broken one is last")
	})
}

func TestBrokenEndpointsTakeTurns(t *testing.T) {
	c := newCluster(t, "ws::addr=a,b,c", map[string]script{"a": accept(), "b": accept(), "c": accept()})
	for _, want := range "abcabc" {
		conn := c.connect()
		require.Equal(t, string(want)+":9000", conn.Endpoint())
		c.Broke(conn)
	}
}

func TestBlackHoleCostsOneConnectTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		conn := newCluster(t, "ws::addr=hole,b;connect_timeout=700", map[string]script{"b": accept()}).connect()
		require.Equal(t, "b:9000", conn.Endpoint())
		require.Equal(t, 700*time.Millisecond, time.Since(start))
	})
}

func TestDialObeysItsContext(t *testing.T) {
	for _, conf := range []string{"ws::addr=hole,b", "ws::addr=a,b", "wss::addr=a,b"} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			c := newCluster(t, conf, map[string]script{"a": (*peer).drain, "b": accept()})
			require.ErrorIs(t, c.fail(ctx), context.Canceled)
			require.Equal(t, time.Second, time.Since(start))
			require.Empty(t, c.failed)
		})
	}
}

func TestRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for value, want := range map[string]time.Duration{
			"7": 7 * time.Second, "99999999999999999999": time.Minute, "-1": 0, "soon": 0,
			time.Now().Add(9 * time.Second).UTC().Format(http.TimeFormat): 9 * time.Second,
		} {
			c := newCluster(t, "ws::addr=a", map[string]script{"a": refuse(503, "Retry-After: "+value)})
			require.Equal(t, want, c.fail(t.Context()).RetryAfter, value)
		}

		c := newCluster(t, "ws::addr=a,b", map[string]script{"a": refuse(429, "Retry-After: 7")})
		require.Zero(t, c.fail(t.Context()).RetryAfter, "b asked for no pause")
		require.Error(t, c.fail(t.Context()))
		require.Equal(t, []string{"b"}, c.dialed)
		time.Sleep(7 * time.Second)
		require.Error(t, c.fail(t.Context()))
		require.Equal(t, []string{"a", "b"}, c.dialed)
	})
}

func TestTokenSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var source func() (string, error)
		c := newCluster(t, "ws::addr=a", map[string]script{"a": refuse(401)}, func(cfg *config.Config) {
			cfg.TokenSource = func(context.Context) (string, error) { return source() }
		})
		for want, broken := range map[string]func() (string, error){
			"vault is sealed":   func() (string, error) { return "", errors.New("vault is sealed") },
			"panic: boom":       func() (string, error) { panic("boom") },
			"control character": func() (string, error) { return "a\nb", nil },
			"deadline exceeded": func() (string, error) { <-t.Context().Done(); return "", nil },
		} {
			source = broken
			err := c.fail(t.Context())
			require.ErrorContains(t, err, want)
			require.False(t, err.Terminal || err.Auth)
			synctest.Wait()
		}

		source = func() (string, error) { return "stale", nil }
		err := c.fail(t.Context())
		require.True(t, err.Auth && !err.Terminal)
		c.hosts["a"] = refuse(403)
		require.True(t, c.fail(t.Context()).Terminal)

		source = func() (string, error) { return "fresh\n", nil }
		c.hosts["a"] = func(p *peer) {
			p.upgrade()
			assert.Equal(t, "Bearer fresh", p.req.Header.Get("Authorization"))
		}
		c.connect()
	})
}

func TestLimit(t *testing.T) {
	for advertised, want := range map[string]int{"": link.DefaultLimit, "-4": link.DefaultLimit, "600": 600, "16777216": link.MaxMessage} {
		require.Equal(t, want, connect(t, "", accept("X-QWP-Max-Batch-Size: "+advertised)).Limit())
	}

	server := accept("X-QWP-Max-Batch-Size: 64000")
	c := newCluster(t, "ws::addr=a,b", map[string]script{"a": server, "b": server})
	conn := c.connect()
	for _, step := range []struct{ sent, limit int }{{64000, 32000}, {8000, 4000}, {100, 1024}} {
		conn.Queue(make([]byte, step.sent))
		c.TooBig(conn)
		conn = c.connect()
		require.Equal(t, step.limit, conn.Limit())
	}
	c.Broke(conn)
	require.Equal(t, 64000, c.connect().Limit(), "each endpoint has its own limit")
}

// FuzzServer feeds arbitrary bytes to the client, before or after the upgrade.
func FuzzServer(f *testing.F) {
	f.Add(false, []byte("HTTP/1.1 503\r\nRetry-After: 1\r\n\r\n"))
	f.Add(false, []byte("HTTP/1.1 101 x\r\n\r\n"))
	f.Add(true, []byte("\x82\x0b\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x89\x00\x88\x02\x03\xe8"))
	f.Add(true, []byte("\x82\x7f\x7f\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, upgraded bool, data []byte) {
		c := newCluster(t, "ws::addr=a", map[string]script{"a": func(p *peer) {
			if upgraded {
				p.upgrade()
			} else {
				p.request()
			}
			done := make(chan struct{})
			go func() { p.drain(); close(done) }()
			_, _ = p.Write(data)
			p.Close()
			<-done
		}})
		if !upgraded {
			require.LessOrEqual(t, c.fail(t.Context()).RetryAfter, time.Minute)
			return
		}
		conn, replies := c.connect(), 0
		for _, err := conn.Read(); err == nil; _, err = conn.Read() {
			replies++
		}
		conn.Close()
		require.LessOrEqual(t, replies, len(data))
	})
}
