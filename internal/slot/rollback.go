package slot

import (
	"errors"
	"fmt"
	"slices"

	"github.com/qferry/qferry/internal/vfs"
)

// A scrub is the disk work that remains after frames have been cut off.
type scrub struct {
	records []record // for the index
	files   []string // to remove, newest first
	seg     *seg     // to zero in, if any
	starts  []int    // where its removed frames began, oldest first
	end     int
}

// Rollback removes the open group. Its frames are out of the slot even after
// an error, but nothing can be appended until their bytes are off the disk.
func (s *Slot) Rollback() error {
	s.w.Lock()
	defer s.w.Unlock()
	if st := s.State(); st.Last == st.Committed {
		return s.finishScrub()
	}
	starts := s.w.starts
	s.w.starts = nil
	return s.cut(s.w.commit, starts)
}

// cut removes every frame after p, all of which are in the open group. starts
// may say where those in p's segment begin. It needs s.w.
func (s *Slot) cut(p position, starts []int) error {
	s.trimming.Lock()
	s.syncing.Lock()
	s.mu.Lock()
	job := &scrub{}
	s.mu.scrubs++
	keep := slices.Index(s.mu.segs, p.seg) + 1 // none, if p's segment has been trimmed
	removed := slices.Clone(s.mu.segs[keep:])
	for _, g := range slices.Backward(removed) {
		r := s.recordOf(g)
		r.kind = recordGone
		job.records = append(job.records, r)
		if g.name != "" {
			job.files = append(job.files, g.name)
		}
		s.mu.last -= g.frames
		s.mu.open.sub(g.amount())
		s.forget(g)
	}
	s.mu.segs = s.mu.segs[:keep]
	if g := p.seg; keep > 0 && g.frames > p.frames {
		if g.name != "" {
			job.seg, job.starts, job.end = g, append([]int{p.off}, starts...), g.used
		}
		s.mu.last -= g.frames - p.frames
		s.mu.open.sub(Amount{g.rows - p.rows, int64(g.used - p.off)})
		g.used, g.frames, g.rows, g.synced = p.off, p.frames, p.rows, min(g.synced, p.off)
		g.gaps = nil
		job.records = append(job.records, s.recordOf(g))
	}
	if s.mu.last <= s.mu.committed {
		s.mu.last, s.mu.open = s.mu.committed, Amount{}
	}
	s.mu.Unlock()
	s.syncing.Unlock()
	s.trimming.Unlock()

	if slices.Contains(removed, s.w.active) {
		s.release(s.w.active)
		s.w.active = nil
	}
	s.releaseSealed(0)
	s.w.unwanted = append(s.w.unwanted, job)
	return s.finishScrub()
}

// finishScrub takes removed frames off the disk, newest first, so that a crash
// leaves only the beginning of an open group. It syncs in every durability
// mode: were one to come back after a power cut, a later frame would commit it.
// It needs s.w.
func (s *Slot) finishScrub() error {
	for len(s.w.unwanted) > 0 {
		if err := s.scrub(s.w.unwanted[0]); err != nil {
			if !s.scrubFailed.Swap(true) {
				s.addChore()
			}
			return fmt.Errorf("remove frames from %s: %w", s.Dir, err)
		}
		s.w.unwanted = s.w.unwanted[1:]
		s.mu.Lock()
		s.mu.scrubs--
		s.mu.Unlock()
		s.addChore()
	}
	return nil
}

// retryScrub finishes a scrub that no append may come to finish.
func (s *Slot) retryScrub() error {
	if !s.scrubFailed.Load() {
		return nil
	}
	s.w.Lock()
	defer s.w.Unlock()
	err := s.finishScrub()
	s.scrubFailed.Store(err != nil)
	return err
}

func (s *Slot) scrub(job *scrub) error {
	s.index.add(job.records...)
	err := s.index.settle()
	if err == nil {
		err = s.removeFiles(job.files...)
	}
	if err == nil && len(job.files) > 0 {
		err = s.FS.SyncDir(s.Dir)
	}
	if err == nil && job.seg != nil {
		err = s.zero(job)
	}
	return err
}

func (s *Slot) zero(job *scrub) (err error) {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	f, err := s.FS.Open(s.path(job.seg.name), vfs.Write)
	if missing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()

	size, err := f.Size()
	if err != nil {
		return err
	}
	end := int(min(int64(job.end), size)) // growing a truncated file would take space
	zeros := make([]byte, min(end, 1<<20))
	for _, start := range slices.Backward(job.starts) {
		for off := start; off < end; off += len(zeros) {
			if _, err := f.WriteAt(zeros[:min(len(zeros), end-off)], int64(off)); err != nil {
				return err
			}
		}
		end = min(end, start)
	}
	if err := f.Sync(); err != nil {
		s.mu.Lock()
		job.seg.syncFailed = true
		s.mu.Unlock()
		return err
	}
	return nil
}
