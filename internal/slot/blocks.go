package slot

import (
	"errors"
	"slices"

	"github.com/qferry/qferry/internal/slot/compact"
	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/vfs"
)

// A block is some frames of a compacted file, in memory. It does not change, so
// cursors share it.
type block struct {
	of     *logSegment // the segment that it was loaded for
	reader scan.Reader // at its first frame; a cursor steps through a copy
	end    int64       // the FSN after its last frame
}

func newBlock(of *logSegment, b *compact.Block, name string, base int64) *block {
	return &block{of: of, reader: b.Reader(name, base), end: base + b.End.Frames}
}

// loadBlock returns the block of a compacted file that holds fsn, or nil if the file
// is missing. The last one is kept, as a rejection reads its group several times.
func (s *Slot) loadBlock(seg *logSegment, fsn int64) (*block, error) {
	s.mu.Lock()
	last := s.log.lastBlock
	tip := seg.Tip
	s.mu.Unlock()
	if last != nil && last.of == seg && last.reader.Base <= fsn && fsn < last.end {
		return last, nil
	}
	found, mended, err := segstore.ReadBlock(s.dir, seg.Name, fsn-seg.Base, tip)
	if found == nil {
		return nil, err
	}
	s.noteMended(seg, mended)
	b := newBlock(seg, found, seg.Name, seg.Base)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log.lastBlock = b
	return b, nil
}

// findMovedBlock is for an inspected slot in which the file of seg has vanished. If
// the slot's owner has compacted it, it returns the block that now holds fsn.
func (s *Slot) findMovedBlock(seg *logSegment, fsn int64) (*block, error) {
	const attempts = 100 // the owner may merge the new file in turn
	span, named := segstore.SpanOf(seg.Name)
	if !named {
		return nil, nil
	}
	covers := func(entry vfs.Entry) bool {
		other, ok := segstore.SpanOf(entry.Name)
		return ok && segstore.IsCompacted(entry.Name) && other.First <= span.First && span.Last <= other.Last
	}
	misses := 0
	for range attempts {
		entries, err := s.dir.FS.List(s.dir.Path)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(entries, covers)
		if i < 0 && misses > 0 {
			return nil, nil
		}
		if i < 0 { // one listing can miss both a file and the one that replaces it
			misses++
			continue
		}
		var moved *block
		err = segstore.ViewCompacted(s.dir, entries[i].Name, func(f *compact.File) error {
			found, err := f.Block(fsn - f.Base)
			if found != nil {
				moved = newBlock(seg, found, entries[i].Name, f.Base)
			}
			return err
		})
		if !folder.IsMissing(err) {
			return moved, err
		}
	}
	return nil, errors.New("the slot's files keep changing")
}

// A Mend says that part of a compacted file had to be made up from its parity. That
// cost no rows.
type Mend struct {
	File string
	// Unreadable is the I/O error that the part gave, or nil if it was corrupt.
	Unreadable error
}

// noteMended records, once for each file, that reading it took parity. cause is as
// [compact.File.Mended] returns it.
func (s *Slot) noteMended(seg *logSegment, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cause == nil || seg.mended {
		return
	}
	seg.mended = true
	mend := Mend{File: seg.Name}
	if !errors.Is(cause, compact.ErrDamaged) {
		mend.Unreadable = cause
	}
	s.log.mends = append(s.log.mends, mend)
	s.signalChore()
}

// TakeMends returns the mends since the last call. [Slot.Chores] signals each.
func (s *Slot) TakeMends() []Mend {
	s.mu.Lock()
	defer s.mu.Unlock()
	mends := s.log.mends
	s.log.mends = nil
	return mends
}

// FlawedFiles reads every page of the compacted files, and returns the names of those
// that have a corrupt or unreadable one, whether or not parity makes up for it.
func (s *Slot) FlawedFiles() (names []string) {
	for _, seg := range s.allSegments() {
		if !seg.file.Compacted() {
			continue
		}
		if err := segstore.ViewCompacted(s.dir, seg.Name, (*compact.File).Check); vfs.IgnoreMissing(err) != nil {
			names = append(names, seg.Name)
		}
	}
	return names
}
