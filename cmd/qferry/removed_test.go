package main

import (
	"bytes"
	"fmt"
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

// twoSlots returns an sf_dir with two slots that nobody holds, of 3,000 rows and then of 2.
func twoSlots(t *testing.T) (r *rig.Rig, dir string, paths []string) {
	r, dir = rig.New(t), t.TempDir()
	r.Stop()
	for i, rows := range []int64{3000, 2} {
		name := fmt.Sprint("slot-", i)
		s := r.Connect("close_flush_timeout_millis=0;sf_dir=" + dir + ";sender_id=" + name + ";")
		r.Publish(s, 0, rows)
		require.NoError(t, s.Close(r.Ctx))
		paths = append(paths, filepath.Join(dir, name))
	}
	require.NoError(t, r.Restart())
	return r, dir, paths
}

// vanish removes an archive or a slot at once, as a running sender may.
func vanish(t *testing.T, path string) {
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

// requirePassedOver runs a command, and removes path at its first output. The command must
// succeed, print want, and say that path has gone.
func requirePassedOver(t *testing.T, path, want string, args ...string) {
	var stdout, stderr bytes.Buffer
	out := &hookedWriter{Writer: &stdout, hook: func() { vanish(t, path) }}
	root := (&app{Console: console.New(out, &stderr)}).root()
	root.SetArgs(args)
	require.NoError(t, root.ExecuteContext(t.Context()), args)
	require.Contains(t, stdout.String(), want)
	require.Equal(t, path+" has been removed meanwhile\n", stderr.String())
}

func TestArchiveThatGoesWhileItsFolderIsReadIsPassedOver(t *testing.T) {
	t.Parallel()
	for want, command := range map[string]string{"1 slot and 1 archive checked, 0 damaged": "verify", `"id":2999`: "rejected export"} {
		_, dir, paths := twoArchives(t)
		requirePassedOver(t, paths[1], want, append(strings.Fields(command), dir)...)
	}
}

func TestSlotThatGoesWhileItsFolderIsReadIsPassedOver(t *testing.T) {
	t.Parallel()
	for command, want := range map[string]string{"verify": "1 slot and 0 archives checked, 0 damaged", "dump": `"id":2999`, "drain": "3000 delivered"} {
		t.Run(command, func(t *testing.T) {
			r, dir, paths := twoSlots(t)
			args := []string{command, dir}
			if command == "drain" {
				args = append(args, "--conf", r.Conf())
			}
			requirePassedOver(t, paths[1], want, args...)
			require.NoDirExists(t, paths[1])
		})
	}
}

func TestStatusLeavesOutASlotThatHasGoneSinceTheListing(t *testing.T) {
	t.Parallel()
	_, _, paths := twoSlots(t)
	vanish(t, paths[0])
	reports, err := inspectSlots(paths)
	require.NoError(t, err)
	require.Len(t, reports, 1)
	require.EqualValues(t, 2, reports[0].PendingRows)
}

func TestReplayPassesOverAnArchiveThatGoesWhileItWaits(t *testing.T) {
	t.Parallel()
	r, dir, paths := twoArchives(t)
	other, err := dlq.Lock(vfs.OS, paths[0])
	require.NoError(t, err)
	defer other.Close()

	p := start(t, "rejected", "replay", dir, "--conf", r.Conf())
	p.await("someone else is replaying")
	vanish(t, paths[0])
	p.await("has been removed meanwhile")
	require.NoError(t, p.cmd.Wait())
	require.Contains(t, p.stdout.String(), "2 rows delivered from 1 archive; 0 still waiting")
}
