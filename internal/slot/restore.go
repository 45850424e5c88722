package slot

import (
	"errors"
	"fmt"
	"slices"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/slot/sidefile"
	"github.com/qferry/qferry/internal/vfs"
)

// Restoring a folder takes these steps. Each finds its own work, so all can be done again after
// a failure.
//
//  1. Take the lock again, in a new folder if need be. Without it, nothing is touched.
//  2. Write the side files from memory. Symbols come before the frames that need them.
//  3. Copy each segment that is still mapped. Put a stand-in in the place of any other.
//  4. Write the index, which then tells the next start of the stand-ins.
//
// A file that is found under one of the slot's names is kept, as <name>.corrupt.

// An Incident is what has been done to the files of an open slot.
type Incident struct {
	// Restored names the files that have been put back whole.
	Restored []string
	// Overwritten names segments that have lost frames, which a cursor will meet as damage.
	Overwritten []string
	// Gone names the segments that could not be saved. [Slot.Gone] describes their frames.
	Gone []string
}

// Files counts the files concerned.
func (i Incident) Files() int { return len(i.Restored) + len(i.Overwritten) + len(i.Gone) }

// TakeIncident returns what has been found since the last call. [Slot.Chores] signals it.
func (s *Slot) TakeIncident() Incident {
	s.mu.Lock()
	defer s.mu.Unlock()
	incident := s.log.incident
	s.log.incident = Incident{}
	return incident
}

// note adds names to a list of s.log.incident.
func (s *Slot) note(list *[]string, names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*list = append(*list, names...)
}

// restore puts back whatever the folder lacks. The caller holds s.appendMu.
func (s *Slot) restore() error {
	s.trimMu.Lock()
	defer s.trimMu.Unlock()
	s.mustRestore.Store(true)
	err := s.restoreLock()
	if err == nil {
		// Segments are saved even if side files are not, as frames also define symbols.
		sideErr := s.restoreSideFiles()
		err = s.restoreSegments()
		if err == nil && s.tail.shared {
			s.seal()
			s.tail.shared = false
		}
		s.compactIndex()
		err = errors.Join(sideErr, err, s.index.SyncOrRemove())
	}
	if err != nil {
		return fmt.Errorf("restore the files of %s: %w", s.dir.Path, err)
	}
	s.mustRestore.Store(false)
	s.signalChore()
	return nil
}

// restoreLock takes any lock that is not in place. While that fails, the slot is locked out.
func (s *Slot) restoreLock() error {
	renewed, err := s.fileLock.renew()
	s.lockedOut.Store(err != nil)
	s.tail.shared = s.tail.shared || errors.Is(err, ErrLocked)
	if err != nil && s.fileLock.folderGone() {
		return fmt.Errorf("%w: %w", ErrFolderGone, err)
	}
	if renewed {
		s.store.DistrustUnused()
		s.note(&s.log.incident.Restored, folder.Lock)
	}
	return err
}

// restoreSideFiles writes from memory the side files that are missing or not the slot's own. It
// only resets the index, which restore writes last.
func (s *Slot) restoreSideFiles() error {
	displaced, err := s.displacedSideFiles()
	if err != nil {
		return err
	}
	stamp := s.stamp()
	for _, name := range displaced {
		if name != segstore.FenceName {
			if _, err := s.dir.SetAside(name); vfs.IgnoreMissing(err) != nil {
				return err
			}
		}
		switch name {
		case folder.Dictionary, stamp.Life.Mirror():
			s.dictFiles.Reset(stamp.Life)
		case folder.Watermark:
			s.watermark.Reset(stamp)
		case folder.Index:
			s.index.Reset(stamp)
		}
		s.note(&s.log.incident.Restored, name)
	}

	s.mu.Lock()
	inherited := s.log.inherited
	fenced := !s.log.compacting && s.log.hasCompacted()
	s.mu.Unlock()
	err = errors.Join(
		s.dictFiles.Store(&s.log.dict.List), sidefile.WriteInherited(s.dir, stamp.Life, inherited),
		s.watermark.Repair(), s.watermark.RemoveIfStale(),
	)
	if fenced {
		err = errors.Join(err, s.fence.Mend())
	}
	return err
}

// restoreSegments deals with each segment whose file has gone or been overwritten.
func (s *Slot) restoreSegments() error {
	for _, seg := range s.allSegments() {
		state, err := s.checkSegment(seg)
		switch state {
		case fileDisplaced:
			err = s.saveOrGiveUp(seg)
		case fileOverwritten:
			s.abandonOverwritten(seg)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// abandonOverwritten ends appends to a segment that has lost frames, and fails the flush that may
// be waiting for it to be synced.
func (s *Slot) abandonOverwritten(seg *logSegment) {
	s.mu.Lock()
	seg.faulted = true
	s.mu.Unlock()
	if seg == s.tail.active {
		s.seal()
	}
	s.note(&s.log.incident.Overwritten, seg.Name)
}

// saveOrGiveUp deals with a segment whose file is not in the folder.
func (s *Slot) saveOrGiveUp(seg *logSegment) error {
	s.store.DistrustUnused()
	seg.file.Retain()
	defer s.release(seg)
	frames, intact := s.copyMapped(seg)
	if len(frames) == 0 && seg.sealed {
		s.giveUp(seg)
		return nil
	}

	if _, err := s.dir.SetAside(seg.Name); vfs.IgnoreMissing(err) != nil {
		return err
	}
	s.mu.Lock()
	resolved := s.log.isResolved(seg)
	s.mu.Unlock()
	if !resolved {
		if err := s.WithReserve(func() error { return s.dir.Replace(seg.Name, frames) }); err != nil {
			return err
		}
	}
	if !intact { // a new page map would vouch for whatever has taken the place of its frames
		s.abandonOverwritten(seg)
		return nil
	}
	if !resolved {
		s.remapPages(seg, frames)
	}
	if seg == s.tail.active { // its mapping is of the old file
		s.seal()
	}
	s.note(&s.log.incident.Restored, seg.Name)
	return nil
}

// copyMapped returns as much of a segment, up to its last frame, as its mapping gives. intact is
// false if the file has been cut short or overwritten. The caller holds a reference and s.appendMu.
func (s *Slot) copyMapped(seg *logSegment) (frames []byte, intact bool) {
	data, _ := seg.file.Loaded()
	data = data[:min(len(data), seg.Tip.Offset)]
	frames = make([]byte, 0, len(data))
	err := vfs.Guard(func() error {
		for page := range slices.Chunk(data, scan.PageSize) { // so that a fault spares the pages before it
			frames = append(frames, page...)
		}
		return nil
	})
	s.mu.Lock()
	written := []scan.Landmark{seg.checked, seg.committed}
	s.mu.Unlock()
	return frames, err == nil && stillHas(seg, written)
}

// giveUpUnsaved gives up the segments that a failed restore has left with no file. Their
// frames are only in memory, which ends with Close.
func (s *Slot) giveUpUnsaved() {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	s.trimMu.Lock()
	defer s.trimMu.Unlock()
	s.seal()
	for _, seg := range s.allSegments() {
		if state, _ := s.checkSegment(seg); state == fileDisplaced { // the caller has an error to return already
			s.giveUp(seg)
		}
	}
	if !s.lockedOut.Load() {
		s.compactIndex()
	}
}

// giveUp puts a stand-in in the place of a sealed segment, whose space then comes free. The
// caller holds s.appendMu and s.trimMu.
func (s *Slot) giveUp(seg *logSegment) {
	s.syncMu.Lock() // so that no sync is left holding a reference to it
	s.mu.Lock()
	standIn := s.adopt(scan.Layout{Created: seg.Created, Base: seg.Base, Tip: seg.Tip})
	standIn.gone = true
	standIn.keepAsIs = true
	s.log.anyGone = true
	s.log.replace(run{seg}, standIn)
	s.store.Forget(seg.file)
	s.mu.Unlock()
	s.syncMu.Unlock()
	if s.tail.groupStart.segment == seg {
		s.tail.groupStart.segment = standIn
	}
	if !s.lockedOut.Load() {
		_ = s.dir.Remove(folder.PageMap(seg.Name)) // or else the next start does
	}
	s.index.Reset(s.stamp())
	s.note(&s.log.incident.Gone, seg.Name)
}

// Gone describes the pending frames whose files went while the slot was open. rows counts the
// rows of them all. oldest is the run of them that directly follows the watermark; with no such
// run it has To < From.
func (s *Slot) Gone() (oldest Span, rows int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := &s.log
	oldest = Span{From: l.acked + 1, To: l.acked, Damaged: true}
	if !l.anyGone {
		return oldest, 0
	}
	var later int64 // the rows of those that lie behind intact frames
	for _, seg := range l.segments {
		switch last := min(seg.End()-1, l.committed); {
		case !seg.gone || last <= l.acked || last < seg.Base:
		case seg.Base <= oldest.To+1:
			oldest.To = last
		default:
			later += seg.Tip.Rows
		}
	}
	if oldest.To >= oldest.From {
		oldest.Amount, _ = l.amountThrough(oldest.To)
	}
	return oldest, min(oldest.Rows+later, l.pending.Rows)
}

// HasGone reports whether any pending frame from from to to is one that [Slot.Gone] describes.
func (s *Slot) HasGone(from, to int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := &s.log
	for fsn := max(from, l.acked+1); l.anyGone && fsn <= min(to, l.committed); {
		seg := l.find(fsn)
		if seg.gone {
			return true
		}
		fsn = seg.End()
	}
	return false
}
