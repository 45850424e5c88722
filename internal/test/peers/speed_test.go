package peers

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/bench"
)

// TestSpeed prints a table of rates. It asserts only that the peers do the work.
func TestSpeed(t *testing.T) {
	needPeers(t)
	if !*speed {
		t.Skip("run by make peers-bench")
	}
	require.Positive(t, *rounds)
	wanted, err := regexp.Compile(*filter)
	require.NoError(t, err)
	all := officialPeers()
	if *outsider != "" {
		all = append(all, outsidePeer(*outsider))
	}
	sink := bench.StartSink(t)

	fmt.Println("| Workload | Peer | Its frames and segments | qferry's line | qferry, M rows/s | Peer | Ratio |")
	fmt.Println("|---|---|---|---|---|---|---|")
	for _, w := range workloads {
		var rowWriters, columnWriters []peer
		for _, p := range all {
			if len(p.settings) == 0 || !wanted.MatchString(w.name+"/"+p.name()) {
				continue
			}
			if p.way == byName {
				rowWriters = append(rowWriters, p)
			} else if !w.byNameOnly {
				columnWriters = append(columnWriters, p)
			}
		}
		for _, peers := range [][]peer{rowWriters, columnWriters} {
			if len(peers) > 0 {
				t.Run(w.name, func(t *testing.T) { measure(t, w, peers, sink) })
			}
		}
	}
}

// measure prints a line for each of the peers, which all write by name or all from columns.
func measure(t *testing.T, w workload, peers []peer, sink bench.Sink) {
	rows := w.sheet()
	file := rows.save(t)
	runners := []*runner{qferryRunner(t, w.name, peers[0].way)}
	for _, p := range peers {
		h := startHarness(t, p, w.name, file)
		requireFaithful(t, h, rows)
		runners = append(runners, peerRunner(t, h, sink))
	}

	// Each round has one run of each. The order rotates, so that drift favours nobody.
	rates := make([][]float64, len(runners))
	for round := range *rounds {
		for turn := range runners {
			i := (round + turn) % len(runners)
			rates[i] = append(rates[i], runners[i].runFor(runTime()))
		}
	}

	t.Logf("rows a second in each round, qferry first: %.3g", rates)
	ours := rates[0]
	for i, p := range peers {
		theirs := rates[1+i]
		ratios := make([]float64, *rounds)
		for round := range ratios {
			ratios[round] = ours[round] / theirs[round]
		}
		fmt.Printf("| %s | %s | %s | %s | %.2f | %.2f | **%.2fx** (%.2f-%.2f) |\n",
			w.name, p.label, runners[1+i].label, runners[0].label,
			median(ours)/1e6, median(theirs)/1e6, median(ratios), slices.Min(ratios), slices.Max(ratios))
	}
}

// requireFaithful asserts that the code to be timed writes the workload's rows. The sink cannot tell.
func requireFaithful(t *testing.T, h *harness, rows sheet) {
	const n = 10 * bench.FrameRows
	srv := startServerFor(t, h.peer, rows, n)
	h.open(bench.FrameRows, h.peer.conf(srv.Addr(), t.TempDir()))
	h.write(n)
	h.drain()
	requireRows(t, srv, rows, n)
	h.close()
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
