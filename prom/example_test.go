package prom_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/qferry/qferry/prom"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

func Example() {
	ctx := context.Background()
	srv, err := qwptest.Start()
	if err != nil {
		panic(err)
	}
	defer srv.Stop()
	s, err := sender.Connect(ctx, srv.Conf())
	if err != nil {
		panic(err)
	}
	defer s.Close(ctx)
	mux := http.NewServeMux()

	registry := prometheus.NewRegistry()
	registry.MustRegister(prom.NewSenderCollector(s, prometheus.Labels{"sender": "trades"}))
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	if err := errors.Join(s.Table("trades").Float64Column("price", 1.5).AtNow(ctx), s.Drain(ctx)); err != nil {
		panic(err)
	}
	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "qferry_rows_acked_total") {
			fmt.Print(line)
		}
	}
	// Output: qferry_rows_acked_total{sender="trades"} 1
}
