package slot

import (
	"sync"
	"time"

	"github.com/qferry/qferry/internal/vfs"
)

// spares guards the files that are made ahead of need: the next segment of a
// slot that is filling fast, and the reserve of disk for an archive.
type spares struct {
	sync.Mutex
	number   uint64    // for the next segment's name
	next     *seg      // mapped, its page faults taken, and still all zeros
	wanted   time.Time // when a busy slot last rotated
	reserved int64     // bytes
	lent     int       // archives for which the reserve has been given up
	litter   []string  // unused files that could not be removed
}

// spareLife is how long a spare waits. Kept longer, its zeros would be written
// to the disk for nothing.
const spareLife = 2 * time.Second

// segmentSize leaves room under the cap for a second segment, so that one can
// be written while the other drains.
func (s *Slot) segmentSize() int64 { return min(s.SegmentBytes, s.MaxBytes/2, maxSegmentBytes) }

// newSegment returns a mapped segment of at least least bytes.
func (s *Slot) newSegment(least int64, hot bool) (g *seg, err error) {
	p := &s.spares
	p.Lock()
	defer p.Unlock()
	defer func() {
		if err != nil { // another spare would only be discarded again
			p.wanted = time.Time{}
		} else if hot {
			p.wanted = time.Now()
		}
	}()
	if g := p.next; g != nil {
		if p.next = nil; g.size >= least {
			return g, nil
		}
		s.discardLocked(g)
	}
	room := s.MaxBytes - s.State().DiskBytes
	if room < least || p.lent > 0 {
		return nil, ErrFull
	}
	s.restoreReserve()
	const scrap = 64 << 10 // worth trying for when a whole segment does not fit the disk
	size := min(max(s.segmentSize(), least), room)
	g, err = s.create(size, hot)
	if small := max(least, scrap); vfs.IsFull(err) && small < size {
		g, err = s.create(small, false)
	}
	return g, err
}

// create needs s.spares.
func (s *Slot) create(size int64, prefault bool) (*seg, error) {
	g := &seg{name: segmentName(s.spares.number), size: size, refs: 1}
	s.spares.number++
	var err error
	if g.file, g.mapping, err = s.mapForWriting(g.name, vfs.CreateNew, size); err != nil {
		s.removeUnused(g.name)
		return nil, err
	}
	if prefault {
		g.mapping.Prefault()
	}
	s.mu.Lock()
	s.mu.diskBytes += size
	s.mu.Unlock()
	return g, nil
}

// discard removes a segment that never held a frame.
func (s *Slot) discard(g *seg) {
	s.spares.Lock()
	defer s.spares.Unlock()
	s.discardLocked(g)
}

func (s *Slot) discardLocked(g *seg) {
	s.release(g)
	s.removeUnused(g.name)
	s.mu.Lock()
	s.mu.diskBytes -= g.size
	s.mu.Unlock()
}

// removeUnused needs s.spares. What it cannot remove it tries again next time,
// and recovery removes the rest.
func (s *Slot) removeUnused(name string) {
	p := &s.spares
	p.litter = append(p.litter, name)
	if s.removeFiles(p.litter...) == nil {
		p.litter = p.litter[:0]
	}
}

// tendSpare makes or discards the spare segment. It returns when to call again,
// or 0 for no need.
func (s *Slot) tendSpare() time.Duration {
	p := &s.spares
	p.Lock()
	defer p.Unlock()
	left := spareLife - time.Since(p.wanted)
	switch size := s.segmentSize(); {
	case left <= 0 && p.next != nil:
		s.discardLocked(p.next)
		p.next = nil
	case left > 0 && p.next == nil && p.lent == 0 && s.State().DiskBytes+size <= s.MaxBytes:
		p.next, _ = s.create(size, true) // the appender meets any error itself
	}
	if p.next == nil {
		return 0
	}
	return left
}

// tendReserve keeps the reserve up while the slot holds anything.
func (s *Slot) tendReserve() {
	s.spares.Lock()
	defer s.spares.Unlock()
	if s.State().DiskBytes > 0 {
		s.restoreReserve()
	}
}

// restoreReserve grows the reserve as far as the disk lets it, so that what one
// archive left over is there for the next. It stops at the slot's own size, as
// no group is larger, which leaves half of a tiny disk for frames. It needs
// s.spares.
func (s *Slot) restoreReserve() {
	const (
		least = 64 << 10 // an archive is several files, and a folder
		block = 4 << 10
	)
	p := &s.spares
	want := max(least, min(s.segmentSize(), s.State().DiskBytes))
	if !s.Reserve || p.lent > 0 || p.reserved >= want {
		return
	}
	f, err := s.FS.Open(s.path(reserveName), vfs.Create)
	if err != nil {
		return
	}
	defer f.Close()
	for step := want - p.reserved; p.reserved < want; step /= 2 {
		if f.Reserve(p.reserved+step) == nil {
			p.reserved += step
		}
		if step <= block {
			break
		}
	}
}

// WithReserve calls write, and if that finds the disk full, gives up the slot's
// reserve and calls it again. The slot does not grow meanwhile.
func (s *Slot) WithReserve(write func() error) error {
	err := write()
	if !vfs.IsFull(err) || !s.Reserve {
		return err
	}
	p := &s.spares
	p.Lock()
	p.lent++
	s.dropSpares(true)
	p.Unlock()
	err = write()
	p.Lock()
	p.lent--
	p.Unlock()
	if err == nil { // to restore the reserve; after a failure that would only cause a retry
		s.addChore()
	}
	return err
}

// dropSpares needs s.spares.
func (s *Slot) dropSpares(reserveToo bool) {
	p := &s.spares
	if p.next != nil {
		s.discardLocked(p.next)
		p.next = nil
	}
	if reserveToo {
		s.removeUnused(reserveName)
		p.reserved = 0
	}
}

// closeSpares leaves the reserve with a backlog: the disk may be full by the
// time that drains.
func (s *Slot) closeSpares(drained bool) {
	s.spares.Lock()
	defer s.spares.Unlock()
	s.dropSpares(drained)
}
