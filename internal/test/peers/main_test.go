package peers

import (
	"flag"
	"testing"
	"time"

	"github.com/qferry/qferry/internal/test/bench"
)

var (
	buildDir = flag.String("peers", "", "the `folder` in which make has built the harnesses")
	speed    = flag.Bool("speed", false, "measure the peers beside qferry")
	rounds   = flag.Int("rounds", 5, "pairs of runs for each line")
	seconds  = flag.Float64("seconds", 1, "about how long a run takes")
	filter   = flag.String("filter", "", "measure only the lines whose workload/peer/way matches this `regexp`")
	untuned  = flag.Bool("untuned", false, "give each peer its default keys and 1000 rows a frame, as qferry has")
	outsider = flag.String("extra", "", "the absolute `path` of another harness to measure, which writes by name over ws::")
)

func TestMain(m *testing.M) { bench.Main(m) }

func needPeers(t *testing.T) {
	t.Helper()
	if *buildDir == "" {
		t.Skip("run by make peers-check and make peers-bench")
	}
}

func runTime() time.Duration { return time.Duration(*seconds * float64(time.Second)) }
