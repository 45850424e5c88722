package slot

import (
	"fmt"
	"slices"

	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/slot/sidefile"
)

// An erasure is the disk work that remains after frames have been taken out of
// the log. It can be done again from the start after a failure.
type erasure struct {
	records []sidefile.Record // for the index
	remove  []*logSegment     // whole segments, newest first
	zeroIn  *segstore.Segment // the segment that loses only its end, or nil
	starts  []int             // where the frames to be zeroed begin, oldest first
	end     int               // where the last of them ends
	keep    int64             // how many frames precede them
}

// Rollback removes the open group. Its frames are out of the slot even after
// an error, but nothing can be appended until their bytes are off the disk.
func (s *Slot) Rollback() error {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	if state := s.State(); state.Last == state.Committed {
		return s.finishErasures()
	}
	offsets := s.tail.openOffsets
	s.tail.openOffsets = nil
	return s.truncate(s.tail.groupStart, offsets)
}

// truncate removes every frame after b, all of which are in the open group.
// offsets may say where those in b's segment begin. The caller holds s.appendMu.
func (s *Slot) truncate(b boundary, offsets []int) error {
	s.trimMu.Lock()
	s.syncMu.Lock()
	s.mu.Lock()
	job := s.log.truncate(b)
	for _, seg := range job.remove {
		s.store.Forget(seg.file)
	}
	s.mu.Unlock()
	if job.zeroIn != nil {
		job.zeroIn.Rewind(b.at.Offset)
		job.starts = append(job.starts, offsets...)
	}
	s.syncMu.Unlock()
	s.trimMu.Unlock()

	if slices.Contains(job.remove, s.tail.active) {
		s.release(s.tail.active)
		s.tail.active = nil
	}
	s.releaseSealed(0)
	s.tail.erasures = append(s.tail.erasures, job)
	return s.finishErasures()
}

// finishErasures takes all removed frames off the disk. After a failure, the next
// append, Close or Maintain tries again. The caller holds s.appendMu.
func (s *Slot) finishErasures() error {
	for len(s.tail.erasures) > 0 {
		if err := s.erase(s.tail.erasures[0]); err != nil {
			// Only the first failure signals, or Maintain would call itself for ever.
			failedBefore := s.eraseFailed.Swap(true)
			if !failedBefore {
				s.signalChore()
			}
			return fmt.Errorf("remove frames from %s: %w", s.dir.Path, err)
		}
		s.tail.erasures = s.tail.erasures[1:]
		s.mu.Lock()
		s.log.erasures--
		s.mu.Unlock()
		s.signalChore() // a trim may have been waiting for this
	}
	return nil
}

// Erasing reports whether frames that are out of the slot are still on the disk, where the
// next owner would find them.
func (s *Slot) Erasing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.erasures > 0
}

// retryErasures finishes a failed erasure, as no append may come to do so.
func (s *Slot) retryErasures() error {
	if !s.eraseFailed.Load() {
		return nil
	}
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	err := s.finishErasures()
	s.eraseFailed.Store(err != nil)
	return err
}

// erase takes frames off the disk, newest first, so that a crash leaves only the
// beginning of an open group. It syncs in every durability mode: were a frame to
// come back after a power cut, a later one would commit it.
func (s *Slot) erase(job *erasure) error {
	if s.lockedOut.Load() {
		return ErrLocked
	}
	// The index goes first, or a later start would report the frames as lost.
	s.index.Add(job.records...)
	if err := s.index.SyncOrRemove(); err != nil {
		return err
	}
	for _, seg := range job.remove {
		if err := seg.file.Remove(); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(job.remove, func(seg *logSegment) bool { return !seg.Missing() }) {
		if err := s.dir.Sync(); err != nil {
			return err
		}
	}
	if job.zeroIn == nil {
		return nil
	}
	// Only whole groups are compacted, but a power cut or damage can take the commit
	// of one that began in a compacted file.
	if job.zeroIn.Compacted() {
		return s.WithReserve(func() error { return job.zeroIn.Shorten(job.keep) })
	}
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	return job.zeroIn.Zero(job.starts, job.end)
}
