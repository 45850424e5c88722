package relay_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/memnet"
	"github.com/qferry/qferry/internal/relay"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

// A scene is a relay in front of a server, on loopback or in a bubble.
type scene struct {
	t      testing.TB
	ctx    context.Context
	server *qwptest.Server
	relay  *relay.Relay
	addr   string
	dial   dialFunc
	client *http.Client
	disk   *crashfs.FS // in a bubble
	// stop ends Serve, and waits for it.
	stop func()
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

func defaults() relay.Options {
	return relay.Options{MaxBody: 8 << 20, MaxLine: 1 << 20, MaxRequests: 64, ReadTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)}
}

func newServer(t *testing.T, opts ...qwptest.Option) *qwptest.Server {
	server, err := qwptest.Start(opts...)
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	return server
}

// onEachTransport runs a test with a relay that forwards over ws::, and with one over http::.
func onEachTransport(t *testing.T, keys string, test func(t *testing.T, s *scene)) {
	for scheme, conf := range map[string]func(*qwptest.Server, ...*qwptest.Server) string{"ws": (*qwptest.Server).Conf, "http": (*qwptest.Server).HTTPConf} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			server := newServer(t)
			s := start(t, conf(server)+"sf_dir="+t.TempDir()+";"+keys, defaults())
			s.server = server
			test(t, s)
		})
	}
}

// startWith starts a relay that forwards over ws::.
func startWith(t *testing.T, o relay.Options) *scene {
	server := newServer(t)
	s := start(t, server.Conf()+"sf_dir="+t.TempDir()+";", o)
	s.server = server
	return s
}

// start starts a relay on loopback.
func start(t testing.TB, conf string, o relay.Options, opts ...sender.Option) *scene {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return serve(t, l, nil, new(net.Dialer).DialContext, conf, o, opts...)
}

// inBubble runs a test in fake time, with the network and the disk in memory. The relay
// forwards over ws::.
func inBubble(t *testing.T, o relay.Options, test func(t *testing.T, s *scene)) {
	synctest.Test(t, func(t *testing.T) {
		network, disk := memnet.New(), crashfs.New()
		server := newServer(t, qwptest.WithListener(network.Listen))
		l, err := network.Listen("127.0.0.1:0")
		require.NoError(t, err)
		s := serve(t, l, nil, network.Dial, server.Conf()+"sf_dir=/sf;", o, rig.OnDisk(disk), sender.WithDialer(network.Dial))
		s.server, s.disk = server, disk
		test(t, s)
	})
}

// serve opens a relay that answers on l, which dial can reach, with TLS unless secure is nil.
func serve(t testing.TB, l net.Listener, secure *tls.Config, dial dialFunc, conf string, o relay.Options, opts ...sender.Option) *scene {
	ctx := rig.Context(t)
	r, err := relay.Open(ctx, conf+"reconnect_max_backoff_millis=50;close_flush_timeout_millis=0;", o, opts...)
	require.NoError(t, err)
	serving, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		assert.NoError(t, r.Serve(serving, l, secure))
	}()
	s := &scene{t: t, ctx: ctx, relay: r, addr: l.Addr().String(), dial: dial}
	// The client keeps no connection, so each request also shows that none is needed for order.
	s.client = &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	s.stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(func() {
		s.stop()
		if err := r.Close(context.WithoutCancel(ctx)); !errors.Is(err, sender.ErrHalted) {
			assert.NoError(t, err)
		}
	})
	return s
}

type answer struct {
	status int
	header http.Header
	text   string
	// These are of an error in QuestDB's format.
	Code, Message, ErrorID string
	Line                   int
}

func read(t testing.TB, resp *http.Response) answer {
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	a := answer{status: resp.StatusCode, header: resp.Header, text: string(text)}
	if resp.Header.Get("Content-Type") == "application/json" {
		assert.NoError(t, json.Unmarshal(text, &a))
	}
	return a
}

// send makes a request. headers are pairs of a name and a value. It may be called from any goroutine.
func (s *scene) send(method, path string, body io.Reader, headers ...string) answer {
	req, err := http.NewRequestWithContext(s.ctx, method, "http://"+s.addr+path, body)
	if !assert.NoError(s.t, err) {
		return answer{}
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := s.client.Do(req)
	if !assert.NoError(s.t, err) {
		return answer{}
	}
	return read(s.t, resp)
}

func (s *scene) post(text string, headers ...string) answer {
	return s.send(http.MethodPost, "/write", strings.NewReader(text), headers...)
}

func (s *scene) mustPost(text string, headers ...string) {
	s.t.Helper()
	a := s.post(text, headers...)
	require.Equal(s.t, http.StatusNoContent, a.status, a.text)
}

// drain waits until the slots hold no rows.
func (s *scene) drain() {
	s.t.Helper()
	require.Eventually(s.t, func() bool { return s.relay.Stats().BacklogRows == 0 }, time.Minute, time.Millisecond)
}

// ids drains, and returns those of the rows that the server has in the table t.
func (s *scene) ids() []int64 {
	s.t.Helper()
	s.drain()
	ids := []int64{}
	for _, row := range s.server.Rows("t") {
		ids = append(ids, row.Get("id").Int64())
	}
	return ids
}

// lines returns a line for each id from from up to to, with a text of padding bytes.
func lines(from, to int64, padding int) string {
	var text strings.Builder
	for id := from; id < to; id++ {
		fmt.Fprintf(&text, "t,host=h%d id=%di,note=%q %d\n", id%7, id, strings.Repeat("x", padding), rig.Time(id).UnixNano())
	}
	return text.String()
}

func zip(t testing.TB, text string) string {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return zipped.String()
}
