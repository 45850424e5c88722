package vfs

import (
	"errors"
	"fmt"
	"io"
	iofs "io/fs"
	"math"
	"path/filepath"
	"syscall"
)

// IsFull reports whether err means that a disk or a quota is full.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || isSystemFull(err) }

// ReadFile returns the content of a file. If that is over limit bytes it reads
// nothing, and the error matches [ErrTooLarge].
func ReadFile(fs FS, name string, limit int64) ([]byte, error) {
	f, err := fs.Open(name, Read)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	if size > limit || size > math.MaxInt {
		return nil, pathError("read", name, fmt.Errorf("%w: %d bytes, limit %d", ErrTooLarge, size, limit))
	}
	data := make([]byte, size)
	n, err := f.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// TempSuffix ends the name of a file that [WriteAtomic] has not finished.
const TempSuffix = ".tmp"

// WriteAtomic durably replaces the content of a file, by way of name+".tmp".
// After an error or a crash the file has all of the old content or all of the
// new. Calls for one name must not overlap.
func WriteAtomic(fs FS, name string, data []byte) error {
	return FillAtomic(fs, name, func(f File) error {
		_, err := f.WriteAt(data, 0)
		return err
	})
}

// FillAtomic is [WriteAtomic] with content that fill writes to an empty file.
func FillAtomic(fs FS, name string, fill func(File) error) error {
	tmp := name + TempSuffix
	f, err := fs.Open(tmp, CreateNew)
	if errors.Is(err, iofs.ErrExist) { // left by a crash
		if err = RemoveAll(fs, tmp); err == nil {
			f, err = fs.Open(tmp, CreateNew)
		}
	}
	if err != nil {
		return err
	}
	err = fill(f)
	if err == nil {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if err == nil {
		err = fs.Rename(tmp, name)
	}
	if err != nil {
		_ = fs.Remove(tmp) // or else the next call does
		return err
	}
	return fs.SyncDir(filepath.Dir(name))
}

// MkdirAll durably creates a folder and any missing parents. The path may lead
// through symlinks to folders.
//
// It also syncs the parent of the deepest folder that exists already, since a
// call that failed or was killed may have created that one without syncing it.
func MkdirAll(fs FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	err := checkDir(fs, dir)
	switch {
	case parent == dir:
		return err
	case err == nil:
		// A parent that we may not read is not one that we created a folder in.
		if err := fs.SyncDir(parent); !errors.Is(err, iofs.ErrPermission) {
			return err
		}
		return nil
	case !errors.Is(err, iofs.ErrNotExist):
		return err
	}
	if err := MkdirAll(fs, parent); err != nil {
		return err
	}
	if err = fs.Mkdir(dir); errors.Is(err, iofs.ErrExist) {
		err = checkDir(fs, dir)
	}
	if err != nil {
		return err
	}
	return fs.SyncDir(parent)
}

// checkDir returns nil for a folder or a symlink to one.
func checkDir(fs FS, dir string) error {
	e, err := fs.Stat(dir)
	switch {
	case err != nil || e.Dir:
		return err
	case e.Regular:
		return pathError("mkdir", dir, errNotDir)
	}
	_, err = fs.List(dir)
	return err
}

// errNotDir is not ENOTDIR, which on Windows matches ErrNotExist.
var errNotDir = errors.New("not a directory")

// RemoveAll removes a file, or a folder with all that it holds. It follows no
// symlink and syncs nothing. A missing name is no error.
func RemoveAll(fs FS, name string) error {
	e, err := fs.Stat(name)
	if err != nil {
		return IgnoreMissing(err)
	}
	return removeTree(fs, name, e.Dir)
}

func removeTree(fs FS, name string, dir bool) error {
	if dir {
		entries, err := fs.List(name)
		if err != nil {
			return IgnoreMissing(err)
		}
		for _, e := range entries {
			if err := removeTree(fs, filepath.Join(name, e.Name), e.Dir); err != nil {
				return err
			}
		}
	}
	return IgnoreMissing(fs.Remove(name))
}

// IgnoreMissing returns nil if err says that a file does not exist, or else err.
func IgnoreMissing(err error) error {
	if errors.Is(err, iofs.ErrNotExist) {
		return nil
	}
	return err
}
