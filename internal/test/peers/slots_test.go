package peers

import (
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
	"github.com/qferry/qferry/sf"
)

// offlineKeys let a client start and stop without a server, and give its backlog several segments.
const offlineKeys = "initial_connect_retry=async;close_flush_timeout_millis=0;sf_max_segment_bytes=1048576;"

var quiet = sender.WithLogger(slog.New(slog.DiscardHandler))

func peersWithSlots() []peer {
	return slices.DeleteFunc(officialPeers(), func(p peer) bool { return !p.hasSlot })
}

func TestSlotsOfPeersDrain(t *testing.T) {
	needPeers(t)
	for _, p := range peersWithSlots() {
		rows := sampleSheet(p)
		file := rows.save(t)
		for _, c := range []struct {
			name      string
			afterAcks bool // the slot has a watermark, and symbols that only resolved frames brought
			end       func(*harness)
		}{
			{"closed", false, (*harness).close},
			{"killed", false, (*harness).kill},
			{"closed_after_acks", true, (*harness).close},
			{"killed_after_acks", true, (*harness).kill},
		} {
			t.Run(p.name()+"/"+c.name, func(t *testing.T) {
				first, dir := startServer(t), t.TempDir()
				if !c.afterAcks {
					goOffline(t, first)
				}
				h := startHarness(t, p, anyColumns, file)
				h.open(sampleFrameRows, p.conf(first.Addr(), dir)+offlineKeys)
				if c.afterAcks {
					h.write(rows.length)
					h.drain()
					goOffline(t, first)
				}
				h.write(rows.length)
				c.end(h)

				// The tables carry over, as the Rust client gives scale 0 to a decimal
				// column that it has seen before and that is now all null.
				srv := startServer(t)
				for _, table := range first.Tables() {
					require.NoError(t, srv.CreateTable(table))
				}
				requireDrains(t, srv, onlySlot(t, dir), rows.length)
				requireRows(t, srv, rows, rows.length)
				requireTypes(t, srv, rows)
			})
		}
	}
}

// goOffline shuts clients out of a server, which keeps its port.
func goOffline(t *testing.T, srv *qwptest.Server) {
	srv.RefuseUpgrades(http.StatusServiceUnavailable, 0)
	srv.Cut()
	require.NoError(t, srv.Wait(t.Context(), func() bool { return srv.Stats().Open == 0 }))
}

func onlySlot(t *testing.T, sfDir string) string {
	slots, err := sf.Find(sfDir)
	require.NoError(t, err)
	require.Len(t, slots, 1)
	segments, err := filepath.Glob(filepath.Join(slots[0], "*.sfa"))
	require.NoError(t, err)
	require.Greater(t, len(segments), 1)
	return slots[0]
}

// requireDrains has qferry send a slot that holds that many rows, and no damage.
func requireDrains(t *testing.T, srv *qwptest.Server, slot string, rows int) {
	stats, err := sf.Drain(t.Context(), srv.Conf(), slot, nil, quiet)
	require.NoError(t, err)
	require.EqualValues(t, rows, stats.RowsRecovered)
	require.EqualValues(t, rows, stats.RowsAcked)
	require.Zero(t, stats.DamagedFrames)
	require.Zero(t, stats.DamagedFiles)
}
