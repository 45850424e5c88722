package slot

import (
	"errors"

	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/wire"
)

// Dictionary returns the dictionary that new frames continue.
func (s *Slot) Dictionary() symbols.Dictionary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.dict
}

// extendDictionary takes in the symbols that a new frame defines, and stores
// them. Their ids are taken for good even if that fails, so that the files can
// never hold another text for one. The caller holds s.appendMu.
func (s *Slot) extendDictionary(head wire.Head) error {
	list := &s.log.dict.List
	if head.DeltaStart > list.Len() {
		return errors.New("a frame's symbols do not continue the dictionary")
	}
	if head.DeltaStart+head.DeltaCount > list.Len() {
		entries := head.Delta
		for range list.Len() - head.DeltaStart { // these are known already
			_, entries, _ = symbols.Next(entries)
		}
		// The entries are in a mapping and may fault, so they are copied outside
		// the lock.
		grown := *list
		grown.AddEntries(entries)
		s.mu.Lock()
		*list = grown
		s.mu.Unlock()
	}
	return s.dictFiles.Store(list)
}

// RestartDictionary begins an empty dictionary if the slot holds no unresolved
// frames and its segments can be removed. It reports whether it did. The slot is then in a
// new life.
func (s *Slot) RestartDictionary() bool {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	if state := s.State(); state.Acked < state.Last || s.tail.closed || s.lockedOut.Load() {
		return false
	}
	if s.finishErasures() != nil {
		return false
	}
	if s.removeAllSegments() != nil {
		return false
	}
	old, life := s.stamp().Life, s.opts.newLife()
	s.mu.Lock()
	s.log.dict = symbols.Dictionary{ID: s.log.dict.ID + 1}
	s.log.summed = symbolsSum{}
	s.log.inherited = nil
	s.log.life = life
	s.mu.Unlock()
	if s.opts.Volatile {
		return true
	}
	s.store.BeginLife(life)
	s.dictFiles.Reset(life)
	s.watermark.Reset(s.stamp())
	s.index.Reset(s.stamp())
	_ = s.dir.Remove(old.Mirror(), old.Inherited()) // or else the next start does
	s.mustRestore.Store(true)                       // that writes the new life's side files, before its first frame
	return true
}
