package archive_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/archive"
	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

var rows = []qwp.Row{
	{Table: "trades", Timestamp: qwp.TimestampValue(1e6), Fields: []qwp.Field{
		{Name: "symbol", Value: qwp.SymbolValue("BTC")}, {Name: "price", Value: qwp.DoubleValue(64000.5)},
	}},
	{Table: "trades", Timestamp: qwp.TimestampValue(2e6), Fields: []qwp.Field{
		{Name: "Symbol", Value: qwp.SymbolValue("ETH")}, {Name: "price", Value: qwp.VarcharValue("n/a")},
	}},
}

// save archives rows as a sender would have, age hours ago. Its FSN is its age.
func save(root, slot string, age int64) (string, error) {
	w, err := dlq.New(vfs.OS, root, slot).Begin()
	if err != nil {
		return "", err
	}
	defer w.Abort()
	for i := range rows {
		msgs, err := qwp.Pack(rows[i:i+1], qwp.FlagDeltaSymbols, 1<<20)
		if err != nil {
			return "", err
		}
		if err := w.Add(msgs[0]); err != nil {
			return "", err
		}
	}
	return w.Commit(dlq.Record{
		From: age, To: age, RejectedFSN: age, Category: rejection.SchemaMismatch, Policy: rejection.RejectAndContinue,
		Message: "price is not a DOUBLE", Tables: []string{"trades"}, Rows: 2, SourceRows: 2,
		Time: time.Now().Add(-time.Duration(age) * time.Hour),
	})
}

func mustSave(t *testing.T, root, slot string, age int64) string {
	t.Helper()
	path, err := save(root, slot, age)
	require.NoError(t, err)
	return path
}

func ages(archives []*archive.Archive) (ages []int64) {
	for _, a := range archives {
		ages = append(ages, a.From)
	}
	return ages
}

func list(t *testing.T, dir string) []int64 {
	t.Helper()
	archives, err := archive.List(dir)
	require.NoError(t, err)
	return ages(archives)
}

func TestListTakesAnyKindOfFolder(t *testing.T) {
	root := t.TempDir()
	require.Empty(t, list(t, root))
	mustSave(t, root, "a", 1)
	mustSave(t, root, "rejected", 2)
	path := mustSave(t, root, "a", 3)
	require.Equal(t, []int64{3, 2, 1}, list(t, root))
	require.Equal(t, []int64{3, 1}, list(t, filepath.Join(root, "a")))
	require.Equal(t, []int64{3, 1}, list(t, filepath.Dir(path)))
	require.Equal(t, []int64{2}, list(t, filepath.Join(root, "rejected")))
	require.Equal(t, []int64{3}, list(t, path+string(filepath.Separator)))

	copied := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, os.CopyFS(copied, os.DirFS(path)))
	require.Equal(t, []int64{3}, list(t, copied))
}

func TestCouldNotListIsNotEmpty(t *testing.T) {
	root := t.TempDir()
	_, err := archive.List(filepath.Join(root, "missing"))
	require.ErrorIs(t, err, fs.ErrNotExist)
	if runtime.GOOS == "windows" {
		t.Skip("Windows reports a file in place of a folder as missing")
	}
	mustSave(t, root, "a", 1)
	require.NoError(t, os.Mkdir(filepath.Join(root, "b"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(root, "b", "rejected"), nil, 0o600))
	archives, err := archive.List(root)
	require.Error(t, err)
	require.Len(t, archives, 1)
}

func TestOpen(t *testing.T) {
	root := t.TempDir()
	path := mustSave(t, root, "a", 1)
	require.NoError(t, dlq.SaveProgress(vfs.OS, path, dlq.Progress{Delivered: []dlq.Range{{Start: 1, End: 2}}}))
	a, err := archive.Open(path)
	require.NoError(t, err)
	require.NoError(t, a.Verify())
	require.Equal(t, archive.Replay{Rows: 1}, a.Replay)
	require.Equal(t, "a", a.Slot)
	require.Positive(t, a.Size)
	tables, err := a.Tables()
	require.NoError(t, err)
	require.Equal(t, []archive.Table{{Name: "trades", RowCount: 2, Columns: []archive.Column{
		{"symbol", qwp.TypeSymbol}, {"price", qwp.TypeDouble}, {"", qwp.TypeTimestamp}, {"price", qwp.TypeVarchar},
	}}}, tables)

	require.NoError(t, os.Truncate(filepath.Join(path, "replay.json"), 3))
	a, err = archive.Open(path)
	require.NoError(t, err)
	require.ErrorIs(t, a.Replay.Err, archive.ErrDamaged)
	require.ErrorIs(t, a.Verify(), archive.ErrDamaged)

	_, err = archive.Open(root)
	require.ErrorIs(t, err, archive.ErrNotArchive)
	_, err = archive.Open(filepath.Join(root, "missing"))
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestRowsOutliveTheRecord(t *testing.T) {
	root := t.TempDir()
	path := mustSave(t, root, "a", 5)
	require.NoError(t, os.Remove(filepath.Join(path, "rejection.json")))
	archives, err := archive.List(root)
	require.NoError(t, err)
	require.Equal(t, []int64{5}, ages(archives))
	require.ErrorIs(t, archives[0].Err, archive.ErrDamaged)

	a, err := archive.Open(path)
	require.ErrorIs(t, err, archive.ErrDamaged)
	var errs []error
	for _, err := range a.Rows() {
		errs = append(errs, err)
	}
	require.Equal(t, []error{nil, nil, a.Err}, errs)
}

func TestSymlinkInAnArchiveIsNotFollowed(t *testing.T) {
	root := t.TempDir()
	path := mustSave(t, root, "a", 1)
	inside, outside := filepath.Join(path, "frames.seg"), filepath.Join(root, "outside")
	require.NoError(t, os.Rename(inside, outside))
	if err := os.Symlink(outside, inside); err != nil {
		t.Skip("cannot make a symlink:", err)
	}
	a, err := archive.Open(path)
	require.NoError(t, err)
	require.ErrorIs(t, a.Verify(), archive.ErrDamaged)
	tables, err := a.Tables()
	require.ErrorIs(t, err, archive.ErrDamaged)
	require.Empty(t, tables)
	_, err = archive.Prune(root, archive.PruneOptions{})
	require.NoError(t, err)
	require.NoDirExists(t, path)
	require.FileExists(t, outside)
}

func TestPrune(t *testing.T) {
	root := t.TempDir()
	paths := map[int64]string{}
	for _, age := range []int64{1, 3, 5, 7} {
		paths[age] = mustSave(t, root, "a", age)
	}
	done := dlq.Progress{Complete: true}
	require.NoError(t, errors.Join(dlq.SaveProgress(vfs.OS, paths[1], done), dlq.SaveProgress(vfs.OS, paths[5], done)))
	lock, err := dlq.Lock(vfs.OS, paths[7])
	require.NoError(t, err)
	prune := func(opts archive.PruneOptions, removed, busy, left []int64) {
		t.Helper()
		got, err := archive.Prune(root, opts)
		require.NoError(t, err)
		require.Equal(t, [][]int64{removed, busy, left}, [][]int64{ages(got.Removed), ages(got.Busy), list(t, root)})
	}
	_, err = archive.Prune(root, archive.PruneOptions{OlderThan: -1})
	require.Error(t, err)
	prune(archive.PruneOptions{DryRun: true}, []int64{5, 3, 1}, []int64{7}, []int64{7, 5, 3, 1})
	prune(archive.PruneOptions{OlderThan: 2 * time.Hour, Replayed: true}, []int64{5}, nil, []int64{7, 3, 1})
	prune(archive.PruneOptions{OlderThan: 2 * time.Hour}, []int64{3}, []int64{7}, []int64{7, 1})
	require.NoError(t, lock.Close())
	prune(archive.PruneOptions{}, []int64{7, 1}, nil, nil)
	left, err := os.ReadDir(filepath.Dir(paths[1]))
	require.NoError(t, err)
	require.Empty(t, left)
}
