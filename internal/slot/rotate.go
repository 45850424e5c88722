package slot

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/segment"
)

// rotate starts a segment with room for need bytes. It needs s.w.
func (s *Slot) rotate(need int) error {
	const busy = time.Second
	hot := s.w.active != nil && time.Since(s.w.started) < busy && !s.Volatile && !s.durable()
	least := int64(segment.HeaderSize + need)
	g, err := s.newSegment(least, hot)
	if errors.Is(err, ErrFull) || vfs.IsFull(err) {
		if st := s.State(); st.Acked == st.Last {
			s.seal() // so that it can go too
		}
		if err := s.reclaim(); err != nil {
			return err
		}
		g, err = s.newSegment(least, false)
	}
	if errors.Is(err, ErrFull) && s.openBytes()+least > s.MaxBytes {
		return ErrOversize
	}
	if err != nil {
		return err
	}

	now := time.Now()
	g.base, g.created, g.used = s.State().Last+1, now.UnixMicro(), segment.HeaderSize
	err = vfs.Guard(func() error {
		segment.Header{Base: g.base, Created: now}.Append(g.mapping.Bytes()[:0])
		return nil
	})
	if err != nil {
		s.discard(g)
		return fmt.Errorf("write %s: %w", s.path(g.name), err)
	}
	s.seal()
	s.releaseSealed(1)
	s.w.active, s.w.started = g, now
	s.mu.Lock()
	s.mu.segs = append(s.mu.segs, g)
	if s.durable() {
		s.mu.unsynced, s.mu.dirChanged = append(s.mu.unsynced, g), true
	}
	if s.mu.committed == s.mu.last {
		s.w.commit = g.tip()
	}
	r := s.recordOf(g)
	s.mu.Unlock()
	s.index.add(r)
	s.addChore()
	return nil
}

// openBytes returns the size of the segments that the open group pins.
func (s *Slot) openBytes() (n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range slices.Backward(s.mu.segs) {
		if g.end() <= s.mu.committed+1 {
			break
		}
		n += g.size
	}
	return n
}

// seal ends appends to the active segment. It needs s.w. Unmapping is slow, so
// that is left to releaseSealed.
func (s *Slot) seal() {
	g := s.w.active
	if g == nil {
		return
	}
	s.w.active = nil
	s.mu.Lock()
	g.sealed = true
	s.mu.sealed = append(s.mu.sealed, g)
	r := s.recordOf(g)
	s.mu.Unlock()
	s.index.add(r)
}

// releaseSealed unmaps sealed segments until at most keep remain.
func (s *Slot) releaseSealed(keep int) {
	for {
		s.mu.Lock()
		if len(s.mu.sealed) <= keep {
			s.mu.Unlock()
			return
		}
		g := s.mu.sealed[0]
		s.mu.sealed = slices.Delete(s.mu.sealed, 0, 1)
		s.mu.Unlock()
		s.release(g)
	}
}
