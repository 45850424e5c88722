package dlq

import (
	"errors"
	iofs "io/fs"
	"path/filepath"
	"runtime"
	"time"

	"github.com/qferry/qferry/internal/vfs"
)

// reportGrace is how long an archive is kept for a handler that has yet to be
// told its path.
const reportGrace = time.Minute

// Pruned counts what was removed. An archive whose record is damaged adds no rows.
type Pruned struct{ Archives, Rows, Bytes int64 }

// awaitsReport reports whether the archive is new and has not reached a handler.
func (i Info) awaitsReport(now time.Time) bool {
	return i.Unreported && (now.Sub(i.marked).Abs() < reportGrace || now.Sub(i.Record.Time).Abs() < reportGrace)
}

// Prune removes the archives older than maxAge, and then the oldest until the
// rest fit in maxBytes. Zero turns a limit off. It spares archives that are
// locked, await their report or cannot be read. It goes on after an error, and
// the counts hold either way.
func (s *Store) Prune(maxBytes int64, maxAge time.Duration, now time.Time) (Pruned, error) {
	var pruned Pruned
	if maxBytes <= 0 && maxAge <= 0 {
		return pruned, nil
	}
	infos, err := Survey(s.fs, s.dir)
	if err != nil {
		return pruned, err
	}
	var total int64
	for _, info := range infos {
		total += info.Bytes
	}
	var errs []error
	bin := Bin{FS: s.fs}
	for _, info := range infos {
		if info.Err != nil && !errors.Is(info.Err, ErrDamaged) {
			errs = append(errs, info.Err)
			continue
		}
		due := maxBytes > 0 && total > maxBytes || maxAge > 0 && now.Sub(info.Record.Time) > maxAge
		if !due || info.awaitsReport(now) {
			continue
		}
		switch err := bin.Put(info.Path); {
		case err == nil:
			pruned = Pruned{pruned.Archives + 1, pruned.Rows + info.Record.Rows, pruned.Bytes + info.Bytes}
			total -= info.Bytes
		case errors.Is(err, iofs.ErrNotExist):
			total -= info.Bytes
		case !errors.Is(err, vfs.ErrLocked):
			errs = append(errs, err)
		}
	}
	if err := bin.Empty(); err != nil {
		errs = append(errs, err)
		s.tidy.Store(false)
	} else if !s.tidy.Load() {
		errs = append(errs, vfs.IgnoreMissing(s.trySweep()))
	}
	return pruned, errors.Join(errs...)
}

// A Bin removes archives in two steps, so that none is ever seen in part. What
// a crash leaves in it is swept like any temp folder.
type Bin struct {
	FS    vfs.FS
	temps map[string][]string // by folder
}

// Put takes an archive out of sight, unless it is locked.
func (b *Bin) Put(path string) error {
	lock, err := Lock(b.FS, path)
	if err != nil {
		return err
	}
	if runtime.GOOS == "windows" {
		// A folder with an open file cannot be renamed there, which also stops
		// us if someone takes the lock meanwhile.
		_ = lock.Close()
	} else {
		defer lock.Close()
	}
	dir := filepath.Dir(path)
	temp := tempName(dir)
	if err := b.FS.Rename(path, temp); err != nil {
		return err
	}
	if b.temps == nil {
		b.temps = map[string][]string{}
	}
	b.temps[dir] = append(b.temps[dir], temp)
	return nil
}

// Empty deletes what was put in.
func (b *Bin) Empty() error {
	var errs []error
	for dir, temps := range b.temps {
		errs = append(errs, destroy(b.FS, dir, temps...))
	}
	b.temps = nil
	return errors.Join(errs...)
}

// Locked reports whether someone holds the archive's [Lock]. It writes nothing.
func Locked(fs vfs.FS, path string) (bool, error) { return fs.Locked(filepath.Join(path, lockFile)) }
