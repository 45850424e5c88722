package bench_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/bench"
)

// BenchmarkRelay has 4 connections post the narrow workload to qferry relay, 25 times over,
// and waits until the sink has it. It needs Linux's /proc. Run it once.
func BenchmarkRelay(b *testing.B) {
	const clients, passes = 4, 25
	command := filepath.Join(b.TempDir(), "qferry")
	output, err := exec.CommandContext(ctx, "go", "build", "-o", command, "github.com/qferry/qferry/cmd/qferry").CombinedOutput()
	require.NoError(b, err, "%s", output)
	sink := bench.StartSink(b)
	for _, scheme := range []string{"ws", "http"} {
		for _, requestRows := range []int{100, 5000, 100_000} {
			b.Run(fmt.Sprint(scheme, "/", requestRows), func(b *testing.B) {
				bodies := narrowLines(requestRows)
				url, pid := startRelay(b, command, scheme+"::addr="+sink.Addr+";sf_dir="+b.TempDir()+";")
				client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
				defer client.CloseIdleConnections()
				b.ResetTimer()
				var wg sync.WaitGroup
				for c := range clients {
					wg.Go(func() {
						for i := c; i < b.N*passes*len(bodies); i += clients {
							assert.Empty(b, request(b, client, http.MethodPost, url+"/write", bodies[i%len(bodies)]))
						}
					})
				}
				wg.Wait()
				total := float64(b.N * passes * bench.Rows)
				done := fmt.Sprintf("\nqferry_rows_acked_total %g\n", total)
				require.Eventually(b, func() bool {
					return strings.Contains(request(b, client, http.MethodGet, url+"/metrics", nil), done)
				}, time.Minute, 10*time.Millisecond)
				b.StopTimer()
				b.ReportMetric(total/b.Elapsed().Seconds()/1e6, "Mlines/s")
				b.ReportMetric(peakResident(b, pid)/1e6, "peak-MB")
			})
		}
	}
}

// narrowLines returns the narrow workload as the bodies of requests.
func narrowLines(requestRows int) [][]byte {
	bodies := make([][]byte, bench.Rows/requestRows)
	for i, r := range bench.NarrowRows() {
		body := &bodies[i/requestRows]
		*body = fmt.Appendf(*body, "trades,symbol=%s,side=%s price=%v,amount=%v %d\n", r.Symbol, r.Side, r.Price, r.Amount, r.Time.UnixNano())
	}
	return bodies
}

func startRelay(b *testing.B, command, conf string) (url string, pid int) {
	cmd := exec.CommandContext(ctx, command, "relay", "--listen", "127.0.0.1:0", "--conf", conf)
	stderr, err := cmd.StderrPipe()
	require.NoError(b, err)
	require.NoError(b, cmd.Start())
	messages := bufio.NewReader(stderr)
	b.Cleanup(func() {
		require.NoError(b, cmd.Process.Signal(os.Interrupt))
		rest, _ := io.ReadAll(messages) // only for the message of a failure
		require.NoError(b, cmd.Wait(), "%s", rest)
	})
	for listening := false; !listening; {
		line, err := messages.ReadString('\n')
		require.NoError(b, err)
		url, listening = strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	}
	return url, cmd.Process.Pid
}

// request returns the body of the answer.
func request(b *testing.B, client *http.Client, method, url string, body []byte) string {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if !assert.NoError(b, err) {
		return ""
	}
	resp, err := client.Do(req)
	if !assert.NoError(b, err) {
		return ""
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	assert.NoError(b, err)
	return string(answer)
}

// peakResident returns the most bytes that a process has had in memory, mapped files included.
func peakResident(b *testing.B, pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		b.Skip(err)
	}
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	require.NoError(b, err)
	return kib * 1024
}
