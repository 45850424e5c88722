package recovery

import (
	"slices"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/sidefile"
	"github.com/qferry/qferry/internal/symbols"
)

// planSymbols decides which dictionary is in force for which frames. It needs
// p.Committed.
func (s *survey) planSymbols(p *Plan) error {
	copies := s.dictionaryCopies()

	// Of the clients that write chunks, qferry keeps a mirror and the others a
	// manifest. With neither, and no chunk, the file may hold bare entries.
	if copies.dict.list.Len() == 0 && copies.mirror.data == nil && s.sideFiles[folder.Manifest] == nil {
		if list, ok := sidefile.ParseBareDictionary(copies.dict.data); ok {
			l, err := s.learnSymbols(p, list, false)
			if err != nil {
				return err
			}
			if !l.forked {
				p.BareDictionary = true
				return nil
			}
		}
	}

	if err := s.judgeCopies(p, copies); err != nil {
		return err
	}
	stored := copies.merge()
	l, err := s.learnSymbols(p, stored.List, copies.anyDistrusted())
	if err == nil && l.conflict != nil && !s.mayReassignIDs(*l.conflict) {
		copies.distrustBoth()
		stored = copies.merge()
		l, err = s.learnSymbols(p, stored.List, true)
	}
	if err != nil {
		return err
	}
	stored.InStep = stored.InStep && !l.forked && p.Continues && s.sideFileLife() == s.life
	p.Repairs.Dictionary = stored
	if p.Continues { // with no frame left, no dictionary can be the wrong one
		s.staleDictionaries = copies.stale(&p.Dictionary.List)
	}
	return nil
}

// mayReassignIDs reports whether a frame that contradicts the stored dictionary can be from a
// client that gives ids new texts. If not, that dictionary was never these frames'.
func (s *survey) mayReassignIDs(c conflict) bool {
	writtenByUs := func(seg *segmentFile) bool {
		return seg.record != nil && seg.Base <= c.fsn && c.fsn < seg.Base+seg.record.Frames
	}
	return c.restates && !slices.ContainsFunc(s.segments, writtenByUs)
}

// storedInherited returns the inherited dictionaries that the folder has.
func (s *survey) storedInherited() []sidefile.Inherited {
	inherited, ok := sidefile.ParseInherited(s.sideFiles[s.sideFileLife().Inherited()])
	if !ok || s.unmarkedFilesAreForeign() {
		return nil
	}
	return inherited
}

// unmarkedFilesAreForeign reports whether the mirror and the inherited dictionaries of an
// unmarked life are as little about its segments as the index is.
func (s *survey) unmarkedFilesAreForeign() bool {
	return s.foreign() && s.life == folder.Unmarked && s.index.Life == folder.Unmarked
}

// learnSymbols sets the plan's dictionaries from the stored one and the frames.
//
// It reads the frames of the segments that were scanned, or of all if the stored
// dictionary is in doubt, or shorter than the index says that it was. In the last case
// it spares a compacted file that was written before the missing symbols.
func (s *survey) learnSymbols(p *Plan, stored symbols.List, inDoubt bool) (*learner, error) {
	l := &learner{dict: symbols.Dictionary{List: stored.Prefix(stored.Len())}, stored: stored.Len(), inherited: s.storedInherited()}
	short := slices.ContainsFunc(s.segments, func(seg *segmentFile) bool {
		return seg.record != nil && int(seg.record.Symbols) > stored.Len()
	})
	checked := s.checkSymbols(&stored)
	newcomer := s.firstNewcomer()
	for i, seg := range s.segments {
		from := max(seg.Base, l.firstUncovered())
		if seg == newcomer && from == seg.Base {
			l.fork(from, 0)
		}
		mayDefineMore := short && (seg.compacted == nil || int(seg.record.Symbols) > stored.Len())
		// With no checksum for the dictionary, the oldest frames are the likeliest to test it.
		mayContradict := checked == refuted || checked == unchecked && (inDoubt || i == 0 && seg.compacted == nil)
		if seg.scanned == nil && !mayDefineMore && !mayContradict {
			l.needed = l.needed || from < seg.End() // frames that are not read may use any symbol
			continue
		}
		err := s.walk(seg, from, seg.End()-1, func(f *scan.Frame, _ scan.Position) {
			if !f.Damaged {
				l.learn(f.From, f.Head)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	l.finish(p.Committed + 1)
	p.Dictionary = l.dict
	p.Inherited = l.inherited
	return l, nil
}

// firstNewcomer returns the first segment that cannot have been there when the index was
// written, nor have been added by another client, or nil. The index is then a backup's, and in
// an unmarked life nothing says whether the segments before it are of the same life.
func (s *survey) firstNewcomer() *segmentFile {
	if s.live || s.life != folder.Unmarked || !s.indexMatches || !s.index.Closed || !s.noOtherClient() {
		return nil
	}
	for _, seg := range s.segments {
		if seg.record == nil && !seg.Missing() {
			return seg
		}
	}
	return nil
}
