package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Linux has one page cache, so fdatasync writes what was stored to a mapping.
const syncCoversMappings = true

func syncData(f *os.File) error { return pathError("sync", f.Name(), call(f, unix.Fdatasync)) }

// allocate starts at 0 to fill the holes of a sparse file too.
func allocate(f *os.File, _, size int64) error {
	return call(f, func(fd int) error { return unix.Fallocate(fd, 0, 0, size) })
}

// populate reports whether the kernel knows how to prefault b.
func populate(b []byte) bool {
	_ = unix.Madvise(b, unix.MADV_HUGEPAGE)
	return !errors.Is(unix.Madvise(b, unix.MADV_POPULATE_WRITE), unix.EINVAL)
}
