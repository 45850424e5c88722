package delivery

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// A gateway stands between a sender and the scene's server, as a proxy does.
type gateway struct {
	conf   string
	answer atomic.Pointer[http.HandlerFunc] // if it is not nil, the server is not asked
}

func (sc *scene) gateway() *gateway {
	listener, err := sc.Net.Listen("127.0.0.1:0")
	require.NoError(sc.T, err)
	g := &gateway{conf: "http::addr=" + listener.Addr().String() + ";" + sceneSlot}
	pass := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: sc.Addr()})
	pass.ErrorLog = log.New(io.Discard, "", 0)
	pass.Transport = &http.Transport{DialContext: sc.Net.Dial, DisableKeepAlives: true}
	server := &http.Server{ReadHeaderTimeout: time.Hour, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answer := g.answer.Load(); answer != nil {
			(*answer)(w, r)
			return
		}
		pass.ServeHTTP(w, r)
	})}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	sc.T.Cleanup(func() {
		require.NoError(sc.T, server.Close())
		require.ErrorIs(sc.T, <-served, http.ErrServerClosed)
	})
	return g
}

func (g *gateway) answerWith(status int, header, value string) {
	g.answer.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set(header, value)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, `{"message":"bad header: `+r.Header.Get("Authorization")+`"}`)
	})))
}

func TestAnswersThatAreNotQuestDBsSettleNoRows(t *testing.T) {
	for _, status := range []int{200, 302, 307, 400, 404, 407, 429, 500, 502, 503} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			inScene(t, func(t *testing.T, sc *scene) {
				g := sc.gateway()
				s := sc.openConf(g.conf + "token=hunter2;on_server_error=drop;on_poison=drop;")
				g.answerWith(status, "Location", "http://"+sc.Addr()+"/write")
				receipt := sc.Publish(s, 0, 3)
				time.Sleep(5 * time.Minute)
				require.EqualValues(t, 3, s.Stats().BacklogRows)
				require.Error(t, s.Stats().Stall)
				require.NotContains(t, fmt.Sprint(s.Stats().Stall, sc.Reports.All()), "hunter2")
				require.NoError(t, s.Table("odd").Float64Array1DColumn("a", []float64{1}).AtNow(sc.Ctx), "it is no old server")

				g.answer.Store(nil)
				require.NoError(t, receipt.Wait(sc.Ctx))
				require.NoError(t, s.Drain(sc.Ctx))
				require.Equal(t, rig.Range(0, 3), sc.IDs())
			})
		})
	}
}

func TestRetryAfterOnAWriteIsObeyed(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		g := sc.gateway()
		s := sc.openConf(g.conf)
		g.answerWith(http.StatusTooManyRequests, "Retry-After", "20")
		receipt := sc.Publish(s, 0, 1)
		time.Sleep(time.Second)
		g.answer.Store(nil)
		require.InDelta(t, 19, elapsed(func() { require.NoError(t, receipt.Wait(sc.Ctx)) }).Seconds(), 0.5)
	})
}

func TestTokenThatExpiresBetweenRequests(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		var token atomic.Value
		token.Store("first")
		source := sender.WithTokenSource(func(context.Context) (string, error) { return token.Load().(string), nil })
		renewing := connectConf(sc.Rig, "http::addr="+sc.Addr()+";", source, sc.Handler())
		fixed := connectConf(sc.Rig, sc.HTTPConf())

		sc.SetToken("second")
		token.Store("second")
		require.NoError(t, sc.Publish(renewing, 0, 1).Wait(sc.Ctx))
		synctest.Wait() // for the handler
		require.Empty(t, sc.Reports.All())

		err := sc.Publish(fixed, 1, 2).Wait(sc.Ctx)
		require.ErrorIs(t, err, sender.ErrHalted)
		require.Equal(t, rejection.SecurityError, rig.Rejection(t, err).Category)
		require.EqualValues(t, 1, fixed.Stats().BacklogRows)
	}, qwptest.WithToken("first"))
}

func TestProxyKeyCarriesRequests(t *testing.T) {
	r := rig.New(t)
	var authorization rig.Recorder[string]
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(req *httputil.ProxyRequest) {
		assert.Equal(t, r.Addr(), req.In.URL.Host)
		authorization.Add(req.In.Header.Get("Proxy-Authorization"))
	}})
	defer proxy.Close()
	s := connectConf(r, r.HTTPConf()+"proxy=http://u:p@"+proxy.Listener.Addr().String()+";")
	require.NoError(t, r.Publish(s, 0, 3).Wait(r.Ctx))
	require.Equal(t, rig.Range(0, 3), r.IDs())
	require.Equal(t, []string{"Basic dTpw", "Basic dTpw"}, authorization.All())
}

func TestForbiddenFromAGatewayGetsOneFreshToken(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		g := sc.gateway()
		s := connectConf(sc.Rig, g.conf, sender.WithTokenSource(func(context.Context) (string, error) {
			g.answer.Store(nil)
			return "fresh", nil
		}))
		for id := range int64(3) {
			g.answerWith(http.StatusForbidden, "Server", "gateway")
			require.NoError(t, sc.Publish(s, id, id+1).Wait(sc.Ctx))
		}
		for range 3 { // an idle sender meets it too
			g.answerWith(http.StatusForbidden, "Server", "gateway")
			time.Sleep(time.Minute)
			require.False(t, s.Stats().Halted)
		}
	})
}

// The server commits the tables of a request in turn, and names no line if one fails.
func TestFailedCommitOfOneTableRepeatsOtherRowsOnlyOnce(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		var committed rig.Recorder[string]
		g := sc.gateway()
		sc.Stop()
		s := sc.openConf(g.conf + "auto_flush_rows=1;on_write_error=drop;")
		for id := range int64(60) {
			table := map[bool]string{false: "good", true: "bad"}[id%15 == 14]
			require.NoError(t, s.Table(table).Int64Column("id", id).AtServerTime(sc.Ctx))
		}
		g.answer.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			assert.NoError(t, err)
			for line := range strings.Lines(string(body)) {
				committed.Add(line)
			}
			if !strings.Contains(string(body), "bad") {
				w.WriteHeader(http.StatusNoContent)
				return
			}
			w.WriteHeader(http.StatusInternalServerError)
			_, _ = io.WriteString(w, `{"code":"internal error","message":"commit error for table: bad","errorId":"1"}`)
		})))
		require.Error(t, s.Drain(sc.Ctx))
		require.EqualValues(t, 4, s.Stats().RowsRejected)
		require.EqualValues(t, 56, s.Stats().RowsAcked)
		times := map[string]int{}
		for _, line := range committed.All() {
			times[line]++
			require.LessOrEqual(t, times[line], 2, line)
		}
	})
}

// The settings need no credentials, so only a write finds that they are missing.
func TestMissingCredentialsAreFoundByTheFirstWrite(t *testing.T) {
	for keys, want := range map[string]rejection.Outcome{"": rejection.Halted, "on_auth_error=retry;": rejection.Stalled} {
		inScene(t, func(t *testing.T, sc *scene) {
			s := sc.openConf("http::addr=" + sc.Addr() + ";" + sceneSlot + keys)
			sc.Publish(s, 0, 1)
			time.Sleep(10 * time.Second)
			reports := sc.told(want)
			require.Len(t, reports, 1)
			require.Equal(t, rejection.SecurityError, reports[0].Category)
			require.EqualValues(t, 1, s.Stats().BacklogRows)
		}, qwptest.WithToken("secret"))
	}
}
