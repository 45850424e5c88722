package storage

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

const (
	diskKeys = "sf_dir=/sf;close_flush_timeout_millis=0;auto_flush_interval=off;init_buf_size=1k;"
	diskSlot = "/sf/default"
)

// everyNth returns n under the race detector, which makes each case of a sweep
// several times as costly, and otherwise 1.
func everyNth(n int) int {
	if rig.RaceDetector() {
		return n
	}
	return 1
}

// powerCuts is how many outcomes of each power cut a sweep tries.
func powerCuts() uint64 {
	n, _ := strconv.ParseUint(os.Getenv("QFERRY_POWER_CUTS"), 10, 32)
	return max(1, n)
}

// A diskRig is a rig whose server hands over its rows, so that one server can
// serve many cases.
type diskRig struct {
	*rig.Rig
	mu   sync.Mutex
	rows []qwp.Row
}

func onDiskRig(t *testing.T, test func(t *testing.T, r *diskRig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newDiskRig(t)) })
}

func newDiskRig(t *testing.T) *diskRig {
	r := &diskRig{}
	r.Rig = rig.InMemory(t, qwptest.WithoutRows(), qwptest.WithMaxMessageSize(16<<10), qwptest.WithCommitHook(func(rows []qwp.Row) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.rows = append(r.rows, rows...)
	}))
	return r
}

// arrived returns the rows that have arrived since take was last called.
func (r *diskRig) arrived() []qwp.Row {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.rows)
}

// take returns the ids of the rows that have arrived, having checked their values,
// and forgets those rows.
func (r *diskRig) take() []int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	ids := []int64{}
	for _, row := range r.rows {
		ids = append(ids, rig.ID(r.T, row))
	}
	r.rows = nil
	return ids
}

// open is Connect with no cleanup, which would pile up in a sweep.
func (r *diskRig) open(disk vfs.FS, keys string, opts ...sender.Option) (*sender.Sender, error) {
	return sender.Connect(r.Ctx, r.Conf()+diskKeys+keys, r.Options(append(opts, rig.OnDisk(disk))...)...)
}

func (r *diskRig) mustOpen(disk vfs.FS, keys string, opts ...sender.Option) *sender.Sender {
	r.T.Helper()
	return r.Connect(diskKeys+keys, append(opts, rig.OnDisk(disk))...)
}

// An aftermath is what the next sender made of a slot.
type aftermath struct {
	delivered, archived []int64
	reports             []*rejection.Error
	stats               sender.Stats
}

// newRow is the id of the row that reopen writes. Its symbol is new to a slot.
const newRow = 9000

// reopen opens a slot, writes one more row, drains and closes. The result leaves
// that row out.
func (r *diskRig) reopen(disk *crashfs.FS, keys, what string) (a aftermath) {
	t := r.T
	t.Helper()
	var reports rig.Recorder[*rejection.Error]
	s, err := r.open(disk, cmp.Or(keys, "sf_max_segment_bytes=512;"), sender.WithErrorHandler(reports.Add))
	require.NoError(t, err, what)
	defer s.Close(r.Ctx)
	require.NoError(t, rig.Row(r.Ctx, s, newRow), what)
	require.NoError(t, s.Drain(r.Ctx), what)
	require.NoError(t, s.Close(r.Ctx), what)

	a.delivered, a.reports, a.stats = r.take(), reports.All(), s.Stats()
	require.Equal(t, len(a.delivered)-1, slices.Index(a.delivered, newRow), what)
	a.delivered = a.delivered[:len(a.delivered)-1]
	require.True(t, slices.IsSorted(a.delivered), "%s: %v", what, a.delivered)
	n := a.stats
	require.Equal(t, n.RowsPublished+n.RowsRecovered, n.RowsAcked+n.RowsRejected+n.RowsLost, "%s: %+v", what, n)
	require.Empty(t, segmentsIn(disk), what)
	require.Empty(t, compactedIn(disk), what)
	u := disk.Usage()
	require.Zero(t, u.Files+u.Mappings+u.Locks, what)

	for _, path := range disk.Files(diskSlot + "/rejected") {
		if dir, ok := strings.CutSuffix(path, "/rejection.json"); ok {
			for row, err := range dlq.Rows(disk, dir) {
				if err == nil { // rows that damage destroyed end in an error
					a.archived = append(a.archived, rig.ID(t, row))
				}
			}
		}
	}
	return a
}

func segmentsIn(disk *crashfs.FS) []string  { return filesIn(disk, ".sfa") }
func compactedIn(disk *crashfs.FS) []string { return filesIn(disk, ".sfc") }

// requireNoStrays checks that no file of a slot would be taken for another's. Neither a crash
// nor a disk error may make it seem so.
func requireNoStrays(t testing.TB, disk *crashfs.FS, what string) {
	if _, found, _, err := slot.Inspect(disk, diskSlot); !errors.Is(err, fs.ErrNotExist) {
		require.NoError(t, err, what)
		require.Empty(t, found.Stale, what)
		require.Empty(t, found.Strays, what)
	}
}

// mirrorIn returns the path of the dictionary's mirror, whose name has the slot's life in it.
func mirrorIn(disk *crashfs.FS) string {
	files := disk.Files(diskSlot)
	return files[slices.IndexFunc(files, func(path string) bool { return strings.Contains(path, ".qferry-symbols") })]
}

func filesIn(disk *crashfs.FS, suffix string) []string {
	return slices.DeleteFunc(disk.Files(diskSlot), func(path string) bool { return !strings.HasSuffix(path, suffix) })
}

// among counts the members of ids that are in any of sets.
func among(ids []int64, sets ...[]int64) (n int) {
	all := slices.Concat(sets...)
	slices.Sort(all)
	for _, id := range ids {
		if _, found := slices.BinarySearch(all, id); found {
			n++
		}
	}
	return n
}
