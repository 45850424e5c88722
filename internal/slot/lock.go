package slot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/vfs"
)

// ErrLocked means that another sender holds the slot.
var ErrLocked = errors.New("the slot is in use")

// ErrFolderGone means that the slot's folder has been removed, renamed or replaced, and that
// the slot could not get a new one.
var ErrFolderGone = errors.New("the slot's folder is gone")

// A folderLock is two locks. The one on the file .lock is what every client takes. The one on
// the folder keeps qferry out even if that file has been removed. Both end with Close or with
// the process. It is safe for concurrent use.
type folderLock struct {
	dir folder.Dir

	mu       sync.Mutex // guards the rest, and is held while they are used
	onFolder vfs.Handle // nil until it is taken
	onFile   vfs.Handle // nil until it is taken
}

// takeLock locks the slot, trying for as long as wait. If another has it, the error matches
// ErrLocked.
func takeLock(ctx context.Context, dir folder.Dir, wait time.Duration) (*folderLock, error) {
	const pause = 20 * time.Millisecond // flock cannot be both blocking and cancellable
	for start := time.Now(); ; {
		lock := &folderLock{dir: dir}
		_, err := lock.renew()
		if err == nil {
			return lock, nil
		}
		left := wait - time.Since(start)
		if !errors.Is(err, ErrLocked) || left <= 0 {
			return nil, err
		}
		if cause := backoff.Sleep(ctx, min(pause, left)); cause != nil {
			return nil, errors.Join(err, cause)
		}
	}
}

// holds reports whether the handle, which may be nil, is of what path now leads to.
func holds(h vfs.Handle, path string) (bool, error) {
	if h == nil {
		return false, nil
	}
	return h.IsAt(path)
}

// inPlace reports whether the locks are still those of the slot's folder.
func (l *folderLock) inPlace() (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if same, err := holds(l.onFolder, l.dir.Path); !same {
		return false, err
	}
	return holds(l.onFile, l.dir.Join(folder.Lock))
}

// folderGone reports whether the folder that was locked is known to be no longer at its path.
func (l *folderLock) folderGone() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	same, err := holds(l.onFolder, l.dir.Path)
	return !same && err == nil
}

// renew takes each lock that is not in place, and reports whether there was one. It creates
// the folder if need be. If another has the slot, the error matches ErrLocked.
func (l *folderLock) renew() (renewed bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	hadFolder, err := holds(l.onFolder, l.dir.Path)
	if err != nil {
		return false, err
	}
	hadFile, err := holds(l.onFile, l.dir.Join(folder.Lock))
	if err != nil || hadFolder && hadFile {
		return false, err
	}

	onFolder, onFile := l.onFolder, l.onFile
	if !hadFolder {
		if err := vfs.MkdirAll(l.dir.FS, l.dir.Path); err != nil {
			return false, err
		}
		onFolder, err = l.dir.FS.LockDir(l.dir.Path)
		if err != nil {
			return false, l.explain(err)
		}
	}
	if !hadFile {
		onFile, err = l.dir.FS.Lock(l.dir.Join(folder.Lock))
		if err != nil {
			closeUnless(onFolder, l.onFolder)
			return false, l.explain(err)
		}
	}
	closeUnless(l.onFolder, onFolder)
	closeUnless(l.onFile, onFile)
	l.onFolder = onFolder
	l.onFile = onFile
	writePID(l.dir)
	return true, nil
}

// closeUnless gives up a lock, which may be nil, unless it is the one to keep.
func closeUnless(lock, keep vfs.Handle) {
	if lock != nil && lock != keep {
		_ = lock.Close() // the lock ends all the same
	}
}

// explain names the holder in an error that says that a lock is taken.
func (l *folderLock) explain(err error) error {
	if !errors.Is(err, vfs.ErrLocked) {
		return err
	}
	holder := "another process"
	if pid := HolderPID(l.dir.FS, l.dir.Path); pid != 0 {
		holder = "process " + strconv.Itoa(pid)
	}
	return fmt.Errorf("%w by %s (give each sender its own sender_id, or set sf_lock_wait_millis)", ErrLocked, holder)
}

// Close gives up both locks.
func (l *folderLock) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.onFile.Close(), l.onFolder.Close())
}

// isHeld reports whether someone holds either lock of a slot. It writes nothing.
func isHeld(dir folder.Dir) (bool, error) {
	if held, err := dir.FS.Locked(dir.Join(folder.Lock)); held || vfs.IgnoreMissing(err) != nil {
		return held, err
	}
	return dir.FS.DirLocked(dir.Path)
}

// writePID records this process as the lock's holder. That is only for messages,
// so a failure, such as a full disk, does not fail the open.
func writePID(dir folder.Dir) {
	f, err := dir.Open(folder.PID, vfs.Create)
	if err != nil {
		return
	}
	defer f.Close()
	n, _ := f.WriteAt([]byte(strconv.Itoa(os.Getpid())+"\n"), 0)
	_ = f.Truncate(int64(n))
}

// HolderPID returns the process that last locked the slot, or 0 if unknown.
func HolderPID(fs vfs.FS, dir string) int {
	data, _ := vfs.ReadFile(fs, filepath.Join(dir, folder.PID), 32)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(data)))
	return pid
}
