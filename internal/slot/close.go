package slot

import (
	"errors"
	"fmt"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/sidefile"
)

// Close releases the slot, and its lock last. All cursors must be closed. A
// slot with nothing left in it is emptied of its files.
func (s *Slot) Close() error {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	if s.tail.closed || s.fileLock == nil {
		return nil
	}
	s.tail.closed = true
	if s.lockedOut.Load() { // the folder is not ours to change, which CheckFiles has reported
		s.sealAndRelease()
		s.store.Close(false)
		s.closeSideFiles()
		return s.fileLock.Close()
	}
	err := s.finishErasures()
	s.sealAndRelease()

	state := s.State()
	drained := err == nil && state.Acked == state.Last
	s.store.Close(drained)
	if drained {
		err = s.removeAllSegments()
	} else {
		s.SavePageMaps()
		err = errors.Join(err, s.syncUnchecked())
	}
	// Without these records, the next start takes the shutdown for a crash.
	if err == nil && !drained {
		s.index.Add(sidefile.Record{Kind: sidefile.RecordFloor, Base: state.Acked + 1}, sidefile.Record{Kind: sidefile.RecordClosed})
	}
	s.closeSideFiles()
	// The side files go only once the segments, which need them, are durably gone.
	if err == nil && drained {
		life := s.stamp().Life
		err = s.dir.Remove(folder.Inherited, life.Inherited(), life.Mirror(), folder.Dictionary, folder.Index, folder.Watermark, folder.Halt)
		_ = s.dir.Remove(folder.Status) // no sender reads it
	}
	if err != nil {
		err = fmt.Errorf("close slot %s: %w", s.dir.Path, err)
	}
	return errors.Join(err, s.fileLock.Close())
}

// closeSideFiles closes the writers that are open. It syncs nothing.
func (s *Slot) closeSideFiles() {
	s.index.Close()
	s.dictFiles.Close()
	s.watermark.Close()
}
