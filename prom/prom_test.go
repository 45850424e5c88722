package prom_test

import (
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/prom"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

var quiet = sender.WithLogger(slog.New(slog.DiscardHandler))

func server(t *testing.T) *qwptest.Server {
	srv, err := qwptest.Start()
	require.NoError(t, err)
	t.Cleanup(srv.Stop)
	return srv
}

func scrape(t *testing.T, c prometheus.Collector) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(c))
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, f := range families {
		values[f.GetName()] = f.GetMetric()[0].GetCounter().GetValue() + f.GetMetric()[0].GetGauge().GetValue()
	}
	return values
}

func TestSender(t *testing.T) {
	ctx, srv := t.Context(), server(t)
	s, err := sender.Connect(ctx, srv.Conf()+"close_flush_timeout_millis=0;sf_max_total_bytes=64m;sf_dir="+t.TempDir(), quiet)
	require.NoError(t, err)
	defer s.Close(ctx)
	c := prom.NewSenderCollector(s, nil)
	write := func(rows int, v float64) {
		for range rows {
			require.NoError(t, s.Table("t").Float64Column("v", v).AtNow(ctx))
		}
		require.NoError(t, s.Flush(ctx))
	}
	require.NoError(t, srv.CreateTable(qwptest.Table{Name: "t", Columns: []qwptest.Column{{Name: "v", Type: qwp.TypeLong}}}))
	write(2, 0.5)
	write(3, 1)
	require.Error(t, s.Drain(ctx))
	assert.Equal(t, 1.0, scrape(t, c)["qferry_connected"])
	srv.Stop()
	write(4, 1)

	got := scrape(t, c)
	for name, want := range map[string]float64{
		"rows_published_total": 9, "rows_acked_total": 3, "rows_rejected_total": 2, "backlog_rows": 4,
		"rows_lost_total": 0, "halted": 0, "buffer_limit_bytes": 64 << 20,
	} {
		require.Contains(t, got, "qferry_"+name)
		assert.Equal(t, want, got["qferry_"+name], name)
	}
	assert.Positive(t, got["qferry_backlog_bytes"])
	assert.Positive(t, got["qferry_archives_total"])
	assert.Positive(t, got["qferry_sent_bytes_total"])

	require.NoError(t, s.Close(ctx))
	assert.Equal(t, 3.0, scrape(t, c)["qferry_rows_acked_total"])
}

func TestPool(t *testing.T) {
	ctx := t.Context()
	p, err := pool.Open(ctx, server(t).Conf(), quiet)
	require.NoError(t, err)
	defer p.Close(ctx)
	c := prom.NewPoolCollector(p, prometheus.Labels{"pool": "main"})
	require.NoError(t, p.Do(ctx, func(s *sender.Sender) error {
		assert.Equal(t, 1.0, scrape(t, c)["qferry_pool_leased_senders"])
		return s.Table("t").Int64Column("v", 1).AtNow(ctx)
	}))
	require.NoError(t, p.Drain(ctx))
	got := scrape(t, c)
	assert.Equal(t, 1.0, got["qferry_rows_acked_total"])
	assert.Equal(t, 1.0, got["qferry_pool_idle_senders"])

	problems, err := testutil.CollectAndLint(c)
	require.NoError(t, err)
	assert.Empty(t, problems)

	doc, err := os.ReadFile("../docs/operations.md")
	require.NoError(t, err)
	for name := range got {
		assert.Contains(t, string(doc), "| `"+name+"` |")
	}
	got["qferry_table_failing"] = 0 // it has no sample while no table fails
	for _, name := range regexp.MustCompile(`qferry_\w+`).FindAllString(string(doc), -1) {
		assert.Contains(t, got, name, "the docs name a metric that does not exist")
	}
}

func TestLibraryLinksNoMetricsNoArrowAndNoCommand(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../sender", "../pool", "../replay", "../archive", "../sf").Output()
	require.NoError(t, err)
	deps := string(out)
	require.Contains(t, strings.Fields(deps), "github.com/gorilla/websocket")
	for _, banned := range []string{"github.com/prometheus/", "go.opentelemetry.io/", "google.golang.org/protobuf", "github.com/spf13/",
		"arrow", "\ngolang.org/x/term", "\ngolang.org/x/text", "/internal/ingest", "/internal/export", "/qwptest"} {
		assert.NotContains(t, deps, banned)
	}
}
