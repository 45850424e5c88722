//go:build unix

package vfs

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOpenRefusesAllButRegularFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, errors.Join(os.WriteFile("file", nil, 0o600), os.Symlink("file", "link"),
		os.Symlink("nowhere", "dangling"), os.Mkdir("dir", 0o700), unix.Mkfifo("fifo", 0o600)))
	for _, name := range []string{"link", "dangling", "dir", "fifo"} {
		for _, mode := range []Mode{Read, Write, Create} {
			_, err := OS.Open(name, mode)
			require.ErrorIs(t, err, ErrNotRegular, "%s, mode %d", name, mode)
		}
	}
	_, err := OS.List("fifo")
	require.Error(t, err)
}

func TestSymlinkedFoldersAndModes(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, errors.Join(MkdirAll(OS, "real"), MkdirAll(OS, "tree"), os.Symlink("../real", "tree/link")))
	require.NoError(t, MkdirAll(OS, "tree/link"))
	require.NoError(t, MkdirAll(OS, "tree/link/a/b"))
	require.NoError(t, WriteAtomic(OS, "tree/link/a/file", nil))
	require.NoError(t, RemoveAll(OS, "tree"))
	require.NoDirExists(t, "tree")
	for name, want := range map[string]os.FileMode{"real/a/b": 0o700, "real/a/file": 0o600} {
		info, err := os.Stat(name)
		require.NoError(t, err)
		require.Equal(t, want, info.Mode().Perm())
	}
}

func TestTruncationUnderAMappingIsAnError(t *testing.T) {
	f, err := OS.Open(filepath.Join(t.TempDir(), "a"), CreateNew)
	require.NoError(t, err)
	defer f.Close()
	require.NoError(t, f.Reserve(1<<20))
	m, err := f.Map(1 << 20)
	require.NoError(t, err)
	defer m.Close()
	require.NoError(t, f.Truncate(0))
	m.Prefault()
	require.ErrorIs(t, Guard(func() error { m.Bytes()[1<<19] = 1; return nil }), ErrFault)
	require.ErrorIs(t, Guard(func() error { touch(m.Bytes()); return nil }), ErrFault)
}

func TestReserveAllocatesBlocks(t *testing.T) {
	const size = 1<<20 + 1
	for name, reserve := range map[string]func(File) error{
		"native":   func(f File) error { return f.Reserve(size) },
		"fallback": func(f File) error { return writeZeros(f, 3, size) },
	} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
		f, err := OS.Open(path, Write)
		require.NoError(t, err)
		require.NoError(t, errors.Join(reserve(f), f.Close()))
		var st unix.Stat_t
		require.NoError(t, unix.Stat(path, &st))
		require.GreaterOrEqual(t, st.Blocks*512, int64(size), name)
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.True(t, bytes.Equal(append([]byte("old"), make([]byte, size-3)...), data), name)
	}
}

func TestProbingNeverFailsALock(t *testing.T) {
	name := filepath.Join(t.TempDir(), ".lock")
	var stop atomic.Bool
	var probers sync.WaitGroup
	defer probers.Wait()
	defer stop.Store(true)
	probers.Go(func() {
		for !stop.Load() {
			_, err := OS.Locked(name)
			assert.NoError(t, err)
		}
	})
	for range 2000 {
		lock, err := OS.Lock(name)
		require.NoError(t, err)
		require.NoError(t, lock.Close())
	}
}

func TestChildDoesNotInheritALock(t *testing.T) {
	name := filepath.Join(t.TempDir(), ".lock")
	lock, err := OS.Lock(name)
	require.NoError(t, err)
	child := exec.Command("cat")
	stdin, err := child.StdinPipe()
	require.NoError(t, err)
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	defer func() { assert.NoError(t, errors.Join(stdin.Close(), child.Wait())) }()
	_, err = stdin.Write([]byte("\n"))
	require.NoError(t, err)
	_, err = stdout.Read(make([]byte, 1)) // the child is running
	require.NoError(t, err)

	require.NoError(t, lock.(osLock).f.Close()) // no unlock, as when a process dies
	locked, err := OS.Locked(name)
	require.NoError(t, err)
	require.False(t, locked)
}
