package peers

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/sender"
)

// peersThatOpenSlots leaves out the pool, which gives its slots other names.
func peersThatOpenSlots() (peers []peer) {
	for _, p := range peersWithSlots() {
		if p.way == byName {
			peers = append(peers, p)
		}
	}
	return peers
}

func TestPeersTakeOverAnUncompactedSlot(t *testing.T) {
	needPeers(t)
	for _, p := range peersThatOpenSlots() {
		t.Run(p.name(), func(t *testing.T) {
			rows, dir := sampleSheet(p), t.TempDir()
			s := writeOffline(t, rows, "sf_compact=off;sf_dir="+dir+";")
			require.NoError(t, s.Close(t.Context()))

			srv := startServer(t)
			h := startHarness(t, p, anyColumns, rows.save(t))
			h.open(sampleFrameRows, p.conf(srv.Addr(), dir))
			h.write(rows.length) // with the symbols that it has found in the slot
			h.drain()
			h.close()
			requireRows(t, srv, rows, 2*rows.length)
		})
	}
}

func TestPeersRefuseACompactedSlot(t *testing.T) {
	needPeers(t)
	for _, p := range peersThatOpenSlots() {
		t.Run(p.name(), func(t *testing.T) {
			rows, dir := sampleSheet(p), t.TempDir()
			slot := filepath.Join(dir, "default")
			s := writeOffline(t, rows, "sf_dir="+dir+";")
			require.Eventually(t, func() bool {
				compacted, err := filepath.Glob(filepath.Join(slot, "*.sfc"))
				return err == nil && len(compacted) > 0
			}, time.Minute, 10*time.Millisecond)
			require.NoError(t, s.Close(t.Context()))
			before := readFiles(t, slot)

			srv := startServer(t)
			h := startHarness(t, p, anyColumns, rows.save(t))
			require.Error(t, h.try("open 1 "+p.conf(srv.Addr(), dir)))
			h.kill()
			after := readFiles(t, slot)
			for name, content := range before {
				require.True(t, after[name] == content, "%s has changed", name)
			}
			requireDrains(t, srv, slot, rows.length)
			requireRows(t, srv, rows, rows.length)
		})
	}
}

// writeOffline returns a sender that has flushed the rows, and cannot deliver them.
func writeOffline(t *testing.T, rows sheet, keys string) *sender.Sender {
	down := startServer(t)
	goOffline(t, down)
	s, err := sender.Connect(t.Context(), down.Conf()+offlineKeys+keys, quiet)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close(t.Context()) }) // for a test that fails before it closes
	for i := range rows.length {
		r := rows.row(i)
		out := qwp.Row{Table: r.table, Timestamp: qwp.TimestampValue(r.micros)}
		for j, v := range r.values {
			if !v.IsNull() {
				out.Fields = append(out.Fields, qwp.Field{Name: rows.columns[j].Name, Value: v})
			}
		}
		require.NoError(t, s.WriteRow(t.Context(), out))
	}
	require.NoError(t, s.Flush(t.Context()))
	return s
}

// readFiles returns the content of each file, but for the one that names the lock's last holder.
func readFiles(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == ".lock.pid" {
			return err
		}
		content, err := os.ReadFile(path)
		files[path] = string(content)
		return err
	}))
	return files
}
