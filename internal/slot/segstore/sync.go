package segstore

import (
	"errors"
	"slices"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/vfs"
)

// Synced returns how many of the segment's first bytes are known to be durable.
func (s *Segment) Synced() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.synced
}

// Sync makes the bytes before offset end survive a power cut. After an error, the
// next call writes them again first. A file that has been removed is no error.
//
// Sync holds a reference to a writable segment while it works. Like
// [Segment.Release], it reports whether that turned out to be the last.
func (s *Segment) Sync(end int) (idle bool, err error) {
	s.mu.Lock()
	mapped := s.mapped
	writable := mapped.File != nil
	if writable {
		s.refs++
	}
	s.mu.Unlock()
	if writable {
		err = s.syncFile(mapped, end)
		return s.Release(), err
	}

	f, err := s.dir.Open(s.name, vfs.Write)
	if err != nil {
		return false, vfs.IgnoreMissing(err)
	}
	defer f.Close()
	return false, s.syncFile(folder.Mapped{File: f}, end)
}

// syncFile syncs an open file, with its mapping if it has one, and records the
// outcome.
func (s *Segment) syncFile(open folder.Mapped, end int) (err error) {
	s.mu.Lock()
	synced := s.synced
	failedBefore := s.syncFailed
	s.mu.Unlock()

	if open.Mapping != nil {
		err = open.Mapping.Flush()
	}
	if err == nil && failedBefore {
		err = folder.Redirty(open.File, int64(synced), int64(end))
	}
	if err == nil {
		err = open.File.Sync()
	}
	if err != nil {
		s.noteFailedSync(open.File, end)
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.syncFailed = false
	s.synced = end
	return nil
}

// noteFailedSync has the next sync write the unsynced bytes again. It also writes those before
// end at once, as that sync may be the next owner's, who will not know of the failure.
func (s *Segment) noteFailedSync(f vfs.File, end int) {
	s.mu.Lock()
	s.syncFailed = true
	synced := s.synced
	s.mu.Unlock()
	_ = folder.Redirty(f, int64(synced), int64(end)) // the caller has the first error
}

// Rewind notes that the bytes from off on will be overwritten, and so must be
// synced again.
func (s *Segment) Rewind(off int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = min(s.synced, off)
}

// Zero durably overwrites the bytes from starts[0] to end with zeros. The offsets
// in starts ascend, and divide the range into pieces. The last piece goes first,
// so a crash leaves the first ones. A missing file is no error.
func (s *Segment) Zero(starts []int, end int) (err error) {
	f, err := s.dir.Open(s.name, vfs.Write)
	if err != nil {
		return vfs.IgnoreMissing(err)
	}
	defer func() { err = errors.Join(err, f.Close()) }()

	size, err := f.Size()
	if err != nil {
		return err
	}
	end = int(min(int64(end), size)) // growing a truncated file would take space
	zeros := make([]byte, min(end, 1<<20))
	pieceEnd := end
	for _, start := range slices.Backward(starts) {
		for off := start; off < pieceEnd; off += len(zeros) {
			if _, err := f.WriteAt(zeros[:min(len(zeros), pieceEnd-off)], int64(off)); err != nil {
				return err
			}
		}
		pieceEnd = min(pieceEnd, start)
	}
	if err := f.Sync(); err != nil {
		s.noteFailedSync(f, end) // the failure concerns the unsynced frames before the zeros too
		return err
	}
	return nil
}
