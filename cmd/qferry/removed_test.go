package main

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/qwp"
)

// twoArchives returns an sf_dir whose one slot has two archives, of 3,000 rows and then of 2.
func twoArchives(t *testing.T) (r *rig.Rig, dir string, paths []string) {
	r, dir = rig.New(t), t.TempDir()
	s := r.Connect("auto_flush=off;sf_dir=" + dir + ";")
	for _, rows := range []int64{3000, 2} {
		r.RejectNext(qwp.StatusSchemaMismatch, "")
		paths = append(paths, rig.Rejection(t, r.Publish(s, 0, rows).Wait(r.Ctx)).Path)
	}
	return r, dir, paths
}

// removeArchive makes an archive vanish at once, as a sender with dlq_retry=on does.
func removeArchive(t *testing.T, path string) {
	require.NoError(t, os.Rename(path, filepath.Join(t.TempDir(), "removed")))
}

// A hookedWriter calls a function before its first write.
type hookedWriter struct {
	io.Writer
	once sync.Once
	hook func()
}

func (w *hookedWriter) Write(p []byte) (int, error) {
	w.once.Do(w.hook)
	return w.Writer.Write(p)
}

func TestArchiveThatGoesWhileItsFolderIsReadIsPassedOver(t *testing.T) {
	t.Parallel()
	for want, command := range map[string]string{"1 slot and 1 archive checked, 0 damaged": "verify", `"id":2999`: "rejected export"} {
		_, dir, paths := twoArchives(t)
		var stdout, stderr bytes.Buffer
		out := &hookedWriter{Writer: &stdout, hook: func() { removeArchive(t, paths[1]) }}
		root := (&app{Console: console.New(out, &stderr)}).root()
		root.SetArgs(append(strings.Fields(command), dir))
		require.NoError(t, root.ExecuteContext(t.Context()), command)
		require.Contains(t, stdout.String(), want)
		require.Equal(t, paths[1]+" has been removed meanwhile\n", stderr.String())
	}
}

func TestReplayPassesOverAnArchiveThatGoesWhileItWaits(t *testing.T) {
	t.Parallel()
	r, dir, paths := twoArchives(t)
	other, err := dlq.Lock(vfs.OS, paths[0])
	require.NoError(t, err)
	defer other.Close()

	p := start(t, "rejected", "replay", dir, "--conf", r.Conf())
	p.await("someone else is replaying")
	removeArchive(t, paths[0])
	p.await("has been removed meanwhile")
	require.NoError(t, p.cmd.Wait())
	require.Contains(t, p.stdout.String(), "2 rows delivered from 1 archive; 0 still waiting")
}
