package peers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/bench"
)

// A runner times one contestant on one workload. Rates are in rows a second.
type runner struct {
	label string
	// run writes that many rows to a new slot, and returns their rate up to the last ack.
	run  func(rows int) float64
	rate float64 // of the last run, which decides the length of the next
}

// runFor makes a run of about that length, in whole passes over the workload.
func (r *runner) runFor(d time.Duration) float64 {
	passes := max(1, int(r.rate*d.Seconds()/bench.Rows+0.5))
	r.rate = r.run(passes * bench.Rows)
	return r.rate
}

// untunedSetting is every peer's under -untuned.
var untunedSetting = setting{frameRows: bench.FrameRows}

// peerRunner warms a harness up, and returns a runner for whichever of its settings is fastest.
func peerRunner(t *testing.T, h *harness, sink bench.Sink) *runner {
	settings := h.peer.settings
	if *untuned {
		settings = []setting{untunedSetting}
	}
	var runners []*runner
	for _, s := range settings {
		runners = append(runners, &runner{label: s.String(), run: func(rows int) float64 {
			dir := t.TempDir()
			h.open(s.frameRows, h.peer.conf(sink.Addr, dir)+s.keys())
			start := time.Now()
			h.write(rows)
			h.drain()
			took := time.Since(start)
			h.close()
			require.NoError(t, os.RemoveAll(dir))
			return float64(rows) / took.Seconds()
		}})
	}

	// The first runs give each a rate to go by, and a JVM time to compile.
	best := runners[0]
	best.runFor(0)
	best.runFor(runTime() / 2)
	for _, r := range runners {
		r.rate = best.rate
	}
	var bestRate float64
	for range 2 {
		for _, r := range runners {
			if rate := r.runFor(runTime() / 5); rate > bestRate {
				best, bestRate = r, rate
			}
		}
	}
	return best
}

// qferryLine returns the line of BenchmarkThroughput that comes closest to a way of writing,
// and the rows in its frames. The peers take symbols as indexes when they write from columns.
func qferryLine(way string, untuned bool) (line string, frameRows int) {
	switch {
	case way == byName:
		return "names", bench.FrameRows
	case untuned:
		return "indexes", bench.FrameRows
	}
	return "large", 10 * bench.FrameRows
}

func TestUntunedFramesAreOfOneSize(t *testing.T) {
	for _, p := range officialPeers() {
		_, frameRows := qferryLine(p.way, true)
		require.Equal(t, untunedSetting.frameRows, frameRows, p.name())
	}
}

// qferryRunner returns a runner for qferry's side of a comparison.
func qferryRunner(t *testing.T, workload, way string) *runner {
	line, frameRows := qferryLine(way, *untuned)
	run := func(rows int) float64 { return runBenchmark(t, workload, line, rows/frameRows) }
	return &runner{label: line, run: run, rate: run(bench.Rows)}
}

var reportedRate = regexp.MustCompile(`([\d.]+) Mrows/s`)

// runBenchmark returns the rate of a line of BenchmarkThroughput over so many frames.
func runBenchmark(t *testing.T, workload, line string, frames int) float64 {
	output, err := exec.Command(filepath.Join(*buildDir, "bench.test"), "-test.run=^$",
		fmt.Sprintf("-test.bench=^BenchmarkThroughput$/^%s$/^%s$", workload, line),
		fmt.Sprintf("-test.benchtime=%dx", frames)).CombinedOutput()
	require.NoError(t, err, "%s", output)
	match := reportedRate.FindSubmatch(output)
	require.NotNil(t, match, "%s", output)
	millions, err := strconv.ParseFloat(string(match[1]), 64)
	require.NoError(t, err)
	return millions * 1e6
}
