package slot

import (
	"errors"
	"fmt"
	"sort"

	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/segment"
)

// A seg is one segment file, or a run of frames whose file is missing.
type seg struct {
	name    string // "" if missing
	base    int64
	created int64 // Unix microseconds
	size    int64 // of the file

	// The rest is guarded by Slot.mu.
	frames, rows int64
	used         int // bytes written, with the header
	sealed       bool
	faulted      bool  // its mapping cannot be trusted
	gaps         []gap // known damage
	hint         position
	synced       int  // bytes known to be on stable storage
	syncFailed   bool // those after synced must be written again

	// The file is mapped while someone holds a reference: the appender or a
	// cursor. It stays open only if it was mapped for writing.
	refs    int
	mapping vfs.Mapping
	file    vfs.File
}

// A position is the boundary after some frames of a segment.
type position struct {
	seg          *seg
	off          int
	frames, rows int64
}

// end returns the FSN after the segment's last frame.
func (g *seg) end() int64 { return g.base + g.frames }

func (g *seg) tip() position { return position{g, g.used, g.frames, g.rows} }

func (g *seg) amount() Amount { return Amount{g.rows, int64(max(0, g.used-segment.HeaderSize))} }

// find returns the segment that holds fsn, or nil. The caller holds s.mu.
func (s *Slot) find(fsn int64) *seg {
	segs := s.mu.segs
	i := sort.Search(len(segs), func(i int) bool { return segs[i].end() > fsn })
	if i == len(segs) || segs[i].base > fsn {
		return nil
	}
	return segs[i]
}

// errTrimmed means that a cursor has fallen behind the watermark.
var errTrimmed = errors.New("the frame has left the slot")

// acquire returns the segment that holds fsn and its bytes, which are none if
// its file is missing or empty. Pair it with release.
func (s *Slot) acquire(fsn int64) (*seg, []byte, error) {
	s.mu.Lock()
	g := s.find(fsn)
	if g == nil {
		s.mu.Unlock()
		return nil, nil, errTrimmed
	}
	g.refs++
	m := g.mapping
	s.mu.Unlock()
	if m != nil {
		return g, m.Bytes(), nil
	}

	m, err := s.mapFile(g.name)
	if err != nil {
		s.release(g)
		return nil, nil, err
	}
	if m == nil {
		return g, nil, nil
	}
	s.mu.Lock()
	if g.mapping == nil {
		g.mapping, m = m, nil
	}
	data := g.mapping.Bytes()
	s.mu.Unlock()
	if m != nil { // another cursor was quicker
		_ = m.Close()
	}
	return g, data, nil
}

func (s *Slot) release(g *seg) {
	s.mu.Lock()
	var m vfs.Mapping
	var f vfs.File
	if g.refs--; g.refs == 0 {
		m, f, g.mapping, g.file = g.mapping, g.file, nil, nil
		if g.end() <= s.mu.acked+1 {
			s.addChore()
		}
	}
	s.mu.Unlock()
	// No promise rests on either call, so its failure loses nothing. On Windows,
	// unmapping what was written also syncs it.
	if m != nil {
		_ = m.Close()
	}
	if f != nil {
		_ = f.Close()
	}
}

// maxSegmentBytes is the most that can be mapped on every platform.
const maxSegmentBytes = 1<<31 - 1

// mapFile maps a segment for reading. It returns nil for a missing or empty one.
func (s *Slot) mapFile(name string) (vfs.Mapping, error) {
	if name == "" {
		return nil, nil
	}
	f, err := s.FS.Open(s.path(name), vfs.Read)
	if missing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil || size == 0 {
		return nil, err
	}
	return f.Map(int(min(size, maxSegmentBytes)))
}

// viewFile calls f with the bytes of a segment that is not in use.
func (s *Slot) viewFile(name string, f func(data []byte)) error {
	m, err := s.mapFile(name)
	if err != nil {
		return err
	}
	var data []byte
	if m != nil {
		defer m.Close()
		data = m.Bytes()
	}
	if err := vfs.Guard(func() error { f(data); return nil }); err != nil {
		return fmt.Errorf("read %s: %w", s.path(name), err)
	}
	return nil
}
