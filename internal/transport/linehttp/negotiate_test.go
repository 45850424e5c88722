package linehttp_test

import (
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/sender"
)

// gateway starts a reverse proxy in front of r's server, and returns its address. It
// passes on each request that answer declines.
func gateway(r *rig.Rig, answer func(http.ResponseWriter, *http.Request) (answered bool)) string {
	listener, err := r.Net.Listen("127.0.0.1:0")
	require.NoError(r.T, err)
	pass := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.Addr()})
	pass.Transport = &http.Transport{DialContext: r.Net.Dial, DisableKeepAlives: true}
	server := &http.Server{ReadHeaderTimeout: time.Hour, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !answer(w, req) {
			pass.ServeHTTP(w, req)
		}
	})}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	r.T.Cleanup(func() {
		require.NoError(r.T, server.Close())
		require.ErrorIs(r.T, <-served, http.ErrServerClosed)
	})
	return listener.Addr().String()
}

// A server that is taken for an old one would have its newer types refused.
func TestPassingFaultDoesNotMakeTheServerSeemOld(t *testing.T) {
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	for name, c := range map[string]struct {
		keys      string
		fault     http.HandlerFunc
		writesToo bool // meet the fault, and not only the settings
		once      bool // the fault is over by the next request
	}{
		"settings cut off after the head": {fault: func(w http.ResponseWriter, _ *http.Request) {
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}},
		"maintenance page in JSON": {writesToo: true, fault: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"status":"maintenance"}`)
		}},
		"rate limit":      {keys: "protocol_version=2;", fault: status(http.StatusTooManyRequests)},
		"request timeout": {keys: "protocol_version=2;", fault: status(http.StatusRequestTimeout)},
		"one 404":         {once: true, fault: status(http.StatusNotFound)},
		"one empty page":  {once: true, fault: status(http.StatusOK)},
		"one 403":         {once: true, keys: "protocol_version=2;", fault: status(http.StatusForbidden)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := rig.InMemory(t)
				var mended atomic.Bool
				addr := gateway(r, func(w http.ResponseWriter, req *http.Request) bool {
					faulty := !mended.Load() && (c.writesToo || req.URL.Path == "/settings")
					if faulty {
						mended.CompareAndSwap(false, c.once)
						c.fault(w, req)
					}
					return faulty
				})
				s, err := sender.Connect(r.Ctx, "http::addr="+addr+";initial_connect_retry=async;"+c.keys, r.Options()...)
				require.NoError(t, err)
				defer s.Close(r.Ctx)
				time.Sleep(time.Second)

				s.Table("newer").Float64Array1DColumn("a", []float64{1}).TimestampNanosColumn("at", time.Unix(1, 1))
				require.NoError(t, s.AtNow(r.Ctx))
				mended.Store(true)
				require.NoError(t, s.Drain(r.Ctx))
				require.Equal(t, 1, r.RowCount("newer"))
			})
		})
	}
}

func TestServerWhoseSettingsAreBlockedIsWrittenTo(t *testing.T) {
	for keys, c := range map[string]struct {
		status int
		arrays bool
	}{
		"":                    {http.StatusNotFound, false},
		"protocol_version=2;": {http.StatusForbidden, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := rig.InMemory(t)
			addr := gateway(r, func(w http.ResponseWriter, req *http.Request) bool {
				blocked := req.URL.Path == "/settings"
				if blocked {
					w.WriteHeader(c.status)
				}
				return blocked
			})
			s, err := sender.Connect(r.Ctx, "http::addr="+addr+";"+keys, r.Options()...)
			require.NoError(t, err)
			defer s.Close(r.Ctx)

			err = s.Table("newer").Float64Array1DColumn("a", []float64{1}).AtNow(r.Ctx)
			require.Equal(t, c.arrays, err == nil, "%q: %v", keys, err)
			require.NoError(t, r.Publish(s, 0, 2).Wait(r.Ctx))
			require.Equal(t, rig.Range(0, 2), r.IDs())
		})
	}
}
