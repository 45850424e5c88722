package slot

import (
	"errors"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/vfs"
)

// Maintain does the slow work that appends and acks leave behind: it unmaps
// full segments, prepares the next one and removes resolved ones. It returns
// when to call it again without a signal, or 0 for no need.
func (s *Slot) Maintain() (again time.Duration, err error) {
	s.sealFaulted()
	again = s.tendSpare()
	s.releaseSealed(0)
	err = errors.Join(s.retryScrub(), s.trim(), s.mendWatermark())
	s.tendReserve()
	s.index.compact()
	return again, err
}

// sealFaulted gives up an active segment that a cursor could not read.
func (s *Slot) sealFaulted() {
	s.mu.Lock()
	n := len(s.mu.segs)
	faulted := n > 0 && s.mu.segs[n-1].faulted && !s.mu.segs[n-1].sealed
	s.mu.Unlock()
	if faulted {
		s.w.Lock()
		defer s.w.Unlock()
		s.seal()
	}
}

// trim removes the sealed segments whose frames are all resolved. It needs no
// free space.
func (s *Slot) trim() error {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	for {
		s.mu.Lock()
		acked := s.mu.acked
		var g *seg
		if len(s.mu.segs) > 0 {
			g = s.mu.segs[0]
		}
		done := g != nil && g.sealed && g.refs == 0 && g.end() <= acked+1
		// The newest may still hold the start of a group that was cut off. Removed
		// before the rest of it, it would leave a later start a gap to report.
		done = done && (s.mu.scrubs == 0 || len(s.mu.segs) > 1)
		s.mu.Unlock()
		if !done {
			return nil
		}

		// The file's absence must not look like a loss to a later start.
		s.index.add(record{kind: recordFloor, base: acked + 1})
		if g.frames == 0 { // the watermark cannot account for this one
			if err := s.index.settle(); err != nil {
				return err
			}
		}
		if s.durable() {
			s.syncing.Lock()
			err := s.syncWatermark()
			s.syncing.Unlock()
			if err != nil && !vfs.IsFull(err) { // a copy-on-write disk needs the space first
				return err
			}
		}
		if g.name != "" {
			if err := s.removeFiles(g.name); err != nil {
				return err
			}
		}
		s.mu.Lock()
		s.mu.segs[0] = nil
		s.mu.segs = s.mu.segs[1:]
		s.forget(g)
		s.mu.Unlock()
	}
}

// reclaim frees the space of resolved frames now, without waiting for Maintain.
func (s *Slot) reclaim() error {
	s.releaseSealed(0)
	return s.trim()
}

// forget needs s.mu.
func (s *Slot) forget(g *seg) {
	s.mu.diskBytes -= g.size
	s.mu.unsynced = slices.DeleteFunc(s.mu.unsynced, func(u *seg) bool { return u == g })
}

var errBusy = errors.New("a segment is still being read")

// removeResolved removes every segment of a slot with nothing pending, for
// good: frames that came back would meet another dictionary. It needs s.w.
func (s *Slot) removeResolved() error {
	s.seal()
	if err := s.reclaim(); err != nil {
		return err
	}
	s.mu.Lock()
	left := len(s.mu.segs)
	s.mu.Unlock()
	if left > 0 {
		return errBusy
	}
	return s.FS.SyncDir(s.Dir)
}
