package relay

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/prom"
)

// ping answers as QuestDB does, which includes the header that InfluxDB's clients look for.
func ping(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("X-Influxdb-Version", "v2.7.4")
	w.WriteHeader(http.StatusNoContent)
}

// settings tells QuestDB's clients what they may send. The answer is the relay's own, as the
// server may be out of reach.
func settings(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, `{"config":{"accepting.writes":["http"],"line.proto.support.versions":[1,2,3],`+
		`"ilp.proto.transports":["http"],"cairo.max.file.name.length":127},"preferences.version":0,"preferences":{}}`)
}

// health answers in InfluxDB's format. An outage of the server is no failure: that is what the
// relay is for, and a restart would not end it.
func (r *Relay) health(w http.ResponseWriter, _ *http.Request) {
	stats := r.pool.Stats()
	code, status, state := http.StatusOK, "pass", "not connected"
	switch {
	case stats.Halted:
		code, status, state = http.StatusServiceUnavailable, "fail", "a slot has halted"
	case stats.Connected:
		state = "connected"
	}
	writeJSON(w, code, map[string]string{
		"name": "qferry relay", "version": config.Version(), "status": status,
		"message": fmt.Sprintf("%s; rows waiting: %d", state, stats.BacklogRows),
	})
}

// writeJSON declares the answer's length, so that it is complete once it is flushed.
func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	text, _ := json.Marshal(body) // bodies have only strings and numbers
	text = append(text, '\n')
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(status)
	_, _ = w.Write(text) // it fails only if the client has gone
}

// scrape needs the token, as the metrics can name tables.
func (r *Relay) scrape(w http.ResponseWriter, req *http.Request) {
	if !r.authorised(req) {
		r.refuse(w, req, errToken)
		return
	}
	r.metrics.handler.ServeHTTP(w, req)
}

// metrics are the pool's, the process's and the relay's own.
type metrics struct {
	handler  http.Handler
	requests *prometheus.CounterVec
}

func newMetrics(p *pool.Pool) *metrics {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "qferry_relay_requests_total", Help: "Writes, and other requests that were refused, by the HTTP status of the answer.",
	}, []string{"code"})
	// An alert on a rate misses the first event of a series that did not exist.
	for _, status := range []int{http.StatusNoContent, http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusServiceUnavailable} {
		requests.WithLabelValues(strconv.Itoa(status))
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(requests, prom.NewPoolCollector(p, nil), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &metrics{handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), requests: requests}
}

func (m *metrics) count(status int) { m.requests.WithLabelValues(strconv.Itoa(status)).Inc() }
