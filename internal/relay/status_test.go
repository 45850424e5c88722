package relay_test

import (
	"encoding/base64"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

func (s *scene) get(path string, headers ...string) answer {
	return s.send(http.MethodGet, path, nil, headers...)
}

func TestToken(t *testing.T) {
	o := defaults()
	o.Token = "sesame"
	s := startWith(t, o)
	basic := func(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }
	for _, wrong := range []string{"", "sesame", "Bearer", "Bearer sesam", "Bearer sesame2", "Digest sesame", basic("sesame:"), basic("me:open")} {
		a := s.post(lines(9, 10, 0), "Authorization", wrong)
		require.Equal(t, http.StatusUnauthorized, a.status, wrong)
		require.NotContains(t, a.text, "sesame")
		require.Equal(t, http.StatusUnauthorized, s.get("/metrics", "Authorization", wrong).status)
	}
	for id, right := range []string{"Bearer sesame", "token sesame", basic("anyone:sesame")} {
		s.mustPost(lines(int64(id), int64(id)+1, 0), "Authorization", right)
		require.Equal(t, http.StatusOK, s.get("/metrics", "Authorization", right).status)
	}
	require.Equal(t, rig.Range(0, 3), s.ids())
	for path, status := range map[string]int{"/ping": 204, "/settings": 200, "/health": 200, "/exec": 404, "/write": 405} {
		require.Equal(t, status, s.get(path).status, path)
		require.Equal(t, http.StatusForbidden, s.get(path, "Origin", "https://example.invalid").status, path)
	}
}

func TestMetricsAndHealth(t *testing.T) {
	onEachTransport(t, "on_parse_error=terminal;", func(t *testing.T, s *scene) {
		s.server.Stop()
		s.mustPost(lines(0, 3, 0))
		s.post("bad")
		metrics := s.get("/metrics").text
		for _, want := range []string{`qferry_relay_requests_total{code="204"} 1`, `qferry_relay_requests_total{code="400"} 1`, "qferry_backlog_rows 3"} {
			require.Contains(t, metrics, want+"\n")
		}
		a := s.get("/health")
		require.Equal(t, http.StatusOK, a.status)
		require.Contains(t, a.Message, "rows waiting: 3")

		s.server.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Reject: qwp.StatusParseError} })
		require.NoError(t, s.server.Restart())
		require.Eventually(t, func() bool { return s.get("/health").status == http.StatusServiceUnavailable }, time.Minute, time.Millisecond)
		require.Equal(t, http.StatusServiceUnavailable, s.post(lines(3, 4, 0)).status)
	})
}

// A sender asks for the settings, and then sends binary doubles, arrays and decimals.
func TestSenderWritesThroughTheRelay(t *testing.T) {
	s := startWith(t, defaults())
	snd, err := sender.Connect(s.ctx, "http::addr="+s.addr+";compression=gzip;", rig.Quiet())
	require.NoError(t, err)
	snd.Table("t").Float64Column("x", 0.1).Float64Array2DColumn("m", [][]float64{{1}, {2}}).DecimalColumnFromString("d", "-1.50")
	require.NoError(t, snd.StringColumn("s", "a\n\\b").At(s.ctx, time.Unix(1, 0)))
	require.NoError(t, snd.Close(s.ctx))
	s.drain()
	require.Equal(t, `t x=0.1 m=[[1],[2]] d=-1.50 s="a\n\\b" @1970-01-01T00:00:01.000000Z`, s.server.Rows("t")[0].String())
}
