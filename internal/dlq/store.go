package dlq

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/internal/vfs"
)

// A writer waits this long for another to finish.
const (
	lockWait  = time.Second
	lockPause = time.Millisecond
)

// A Store is the archives of one slot. It is safe for concurrent use, and other
// Stores and processes may share its folder.
type Store struct {
	fs   vfs.FS
	slot string
	dir  string

	// tidy is false while a temp folder may be lying about.
	tidy atomic.Bool
	// doubtful is the archive of a Commit that failed after its rename and
	// could not take it back.
	doubtful atomic.Pointer[attempt]
}

// New returns the Store in <root>/<slot>/rejected. It does no I/O.
func New(fs vfs.FS, root, slot string) *Store {
	return &Store{fs: fs, slot: slot, dir: filepath.Join(root, slot, Folder)}
}

// Dir returns the folder that holds the archives.
func (s *Store) Dir() string { return s.dir }

// Prepare creates the folder, sweeps it unless a writer is at work, and proves
// that it can be written. [vfs.IsFull] tells an error that may pass by itself.
func (s *Store) Prepare() error {
	if err := vfs.MkdirAll(s.fs, s.dir); err != nil {
		return err
	}
	if err := s.trySweep(); err != nil {
		return err
	}
	temp := tempName(s.dir)
	if err := s.fs.Mkdir(temp); err != nil {
		return err
	}
	err := writeNew(s.fs, filepath.Join(temp, "probe"), []byte{0}, false)
	// Another process's sweep may have taken the probe away.
	return errors.Join(vfs.IgnoreMissing(err), vfs.RemoveAll(s.fs, temp))
}

// Sync makes durable every archive that is visible, such as one that a process
// renamed into place just before it died.
func (s *Store) Sync() error {
	if err := s.fs.SyncDir(s.dir); err != nil {
		return vfs.IgnoreMissing(err)
	}
	return s.fs.SyncDir(filepath.Dir(s.dir))
}

// lock excludes other writers and sweeps.
func (s *Store) lock(wait time.Duration) (io.Closer, error) {
	for start := time.Now(); ; time.Sleep(lockPause) {
		lock, err := s.fs.Lock(filepath.Join(filepath.Dir(s.dir), storeLockFile))
		if !errors.Is(err, vfs.ErrLocked) || time.Since(start) >= wait {
			return lock, err
		}
	}
}

func (s *Store) trySweep() error {
	lock, err := s.lock(0)
	if errors.Is(err, vfs.ErrLocked) {
		return nil
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	return s.sweep()
}

// sweep removes temp folders. The caller holds the lock, so no live writer has
// one. A folder that resists is left for next time, and is no error.
func (s *Store) sweep() error {
	entries, err := s.fs.List(s.dir)
	if err != nil {
		return err
	}
	var temps []string
	for _, e := range entries {
		if strings.HasPrefix(e.Name, tempPrefix) {
			temps = append(temps, filepath.Join(s.dir, e.Name))
		}
	}
	s.tidy.Store(destroy(s.fs, s.dir, temps...) == nil)
	return nil
}

// destroy deletes temp folders of dir. It syncs dir first: one of them may have
// been an archive, and a power cut must not bring that name back half empty.
func destroy(fs vfs.FS, dir string, temps ...string) error {
	if len(temps) == 0 {
		return nil
	}
	if err := fs.SyncDir(dir); err != nil {
		return err
	}
	var errs []error
	for _, temp := range temps {
		errs = append(errs, vfs.RemoveAll(fs, temp))
	}
	return errors.Join(errs...)
}

func tempName(dir string) string { return filepath.Join(dir, tempPrefix+randomHex(8)) }

func randomHex(bytes int) string {
	b := make([]byte, bytes)
	_, _ = rand.Read(b) // it never fails
	return hex.EncodeToString(b)
}

func writeNew(fs vfs.FS, name string, data []byte, sync bool) error {
	f, err := fs.Open(name, vfs.CreateNew)
	if err != nil {
		return err
	}
	if len(data) > 0 {
		_, err = f.WriteAt(data, 0)
	}
	if err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// MarkReported records that an archive's report has reached the handler. A
// power cut may undo that, and the report is then repeated. An archive that is
// gone is no error.
func MarkReported(fs vfs.FS, path string) error {
	return vfs.IgnoreMissing(fs.Remove(filepath.Join(path, markerFile)))
}

// Lock keeps an archive from being pruned or locked by anyone else. It does not
// wait: the error then matches [vfs.ErrLocked].
func Lock(fs vfs.FS, path string) (io.Closer, error) {
	lock, err := fs.Lock(filepath.Join(path, lockFile))
	if err != nil {
		return nil, err
	}
	// Pruning may have moved the archive between the open and the lock.
	if _, err := fs.Stat(path); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}
