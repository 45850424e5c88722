package slot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/vfs"
)

// ErrLocked means that another sender holds the slot.
var ErrLocked = errors.New("the slot is in use")

// takeLock locks the slot, trying for as long as wait.
func takeLock(ctx context.Context, fs vfs.FS, dir string, wait time.Duration) (io.Closer, error) {
	const pause = 20 * time.Millisecond // flock cannot be both blocking and cancellable
	for start := time.Now(); ; {
		lock, err := fs.Lock(filepath.Join(dir, lockName))
		if !errors.Is(err, vfs.ErrLocked) {
			if err == nil {
				notePID(fs, dir)
			}
			return lock, err
		}
		holder := "another process"
		if pid := HolderPID(fs, dir); pid != 0 {
			holder = "process " + strconv.Itoa(pid)
		}
		err = fmt.Errorf("%w by %s (give each sender its own sender_id, or set sf_lock_wait_millis)", ErrLocked, holder)
		left := wait - time.Since(start)
		if left <= 0 {
			return nil, err
		}
		if cause := backoff.Sleep(ctx, min(pause, left)); cause != nil {
			return nil, errors.Join(err, cause)
		}
	}
}

// notePID is only for messages, so a full disk must not make it fail the open.
func notePID(fs vfs.FS, dir string) {
	f, err := fs.Open(filepath.Join(dir, pidName), vfs.Create)
	if err != nil {
		return
	}
	defer f.Close()
	n, _ := f.WriteAt([]byte(strconv.Itoa(os.Getpid())+"\n"), 0)
	_ = f.Truncate(int64(n))
}

// HolderPID returns the process that last locked the slot, or 0 if unknown.
func HolderPID(fs vfs.FS, dir string) int {
	data, _ := vfs.ReadFile(fs, filepath.Join(dir, pidName), 32)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(data)))
	return pid
}

// A Folder says what a folder that may be a slot holds.
type Folder struct {
	Slot     bool // it is, or was, a slot
	Segments bool // it may hold frames, or know of lost ones
	Failed   bool // another client has set it aside
}

// Probe looks into a folder without opening it as a slot.
func Probe(fs vfs.FS, dir string) (Folder, error) {
	entries, err := fs.List(dir)
	f := Folder{Failed: strings.Contains(filepath.Base(dir), ".unreplayable-")}
	for _, e := range entries {
		f.Segments = f.Segments || strings.HasSuffix(e.Name, segmentSuffix) || e.Name == indexName
		f.Slot = f.Slot || f.Segments || e.Name == lockName
		f.Failed = f.Failed || e.Name == failedName
	}
	return f, err
}
