package linehttp_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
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

func TestBatchThatAProxyObjectsToCostsOnlyItself(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusLengthRequired} {
		synctest.Test(t, func(t *testing.T) {
			r := rig.InMemory(t)
			addr := gateway(r, func(w http.ResponseWriter, req *http.Request) bool {
				body, err := io.ReadAll(req.Body)
				req.Body = io.NopCloser(strings.NewReader(string(body)))
				objects := err != nil || strings.Contains(string(body), "id=3i")
				if objects {
					w.WriteHeader(status)
				}
				return objects
			})
			r.Stop() // so that the batches share a request
			conf := "http::addr=" + addr + ";initial_connect_retry=async;on_poison=reject_and_continue;fail_on_rejection=off;"
			s, err := sender.Connect(r.Ctx, conf, r.Options()...)
			require.NoError(t, err)
			defer s.Close(r.Ctx)
			r.Publish(s, 0, 2)
			refused := r.Publish(s, 2, 4)
			last := r.Publish(s, 4, 6)
			require.NoError(t, r.Restart())

			require.Equal(t, rejection.Unknown, rig.Rejection(t, refused.Wait(r.Ctx)).Category)
			require.NoError(t, last.Wait(r.Ctx))
			require.Equal(t, rig.Range(0, 2, 4, 6), r.IDs())
		})
	}
}

func TestMinThroughputGivesALargeRequestMoreTime(t *testing.T) {
	for rate, repeated := range map[string]bool{"100": false, "off": true} {
		synctest.Test(t, func(t *testing.T) {
			r := rig.InMemory(t)
			r.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Delay: 5 * time.Second} })
			s, err := sender.Connect(r.Ctx, r.HTTPConf()+"request_timeout=1000;request_min_throughput="+rate, r.Options()...)
			require.NoError(t, err)
			defer s.Close(r.Ctx)
			require.NoError(t, r.Publish(s, 0, 30).Wait(r.Ctx)) // about 1,000 bytes
			require.Equal(t, repeated, r.Stats().Messages > 1, rate)
		})
	}
}

func TestTLSConfigurationMayOfferHTTP2(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		assert.Equal(t, 1, req.ProtoMajor)
		w.WriteHeader(http.StatusNoContent)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	shared := &tls.Config{RootCAs: x509.NewCertPool(), NextProtos: []string{"h2", "http/1.1"}}
	shared.RootCAs.AddCert(server.Certificate())

	s, err := sender.Connect(t.Context(), "https::addr="+server.Listener.Addr().String(), sender.WithTLSConfig(shared), rig.Quiet())
	require.NoError(t, err)
	require.NoError(t, s.Close(t.Context()))
	require.Equal(t, []string{"h2", "http/1.1"}, shared.NextProtos)
}
