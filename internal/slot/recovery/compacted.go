package recovery

import (
	"cmp"
	"errors"
	"slices"

	"github.com/qferry/qferry/internal/slot/compact"
	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/slot/sidefile"
	"github.com/qferry/qferry/internal/vfs"
)

// ErrCompacting means that a live owner compacted files while they were being read,
// so that a plan might lack their frames. Reading again will do.
var ErrCompacting = errors.New("the slot's sender is compacting its files")

// addCompacted reads a compacted file's header, which has a checksum and says all
// that an index record does. Without one, the file is garbage.
func (s *survey) addCompacted(entry vfs.Entry) error {
	if _, named := segstore.SpanOf(entry.Name); !named {
		s.garbage = append(s.garbage, entry.Name)
		return nil
	}
	var header compact.Header
	err := segstore.ViewCompacted(s.dir, entry.Name, func(f *compact.File) error {
		header = f.Header
		return nil
	})
	switch {
	case errors.Is(err, compact.ErrDamaged):
		s.garbage = append(s.garbage, entry.Name)
		return nil
	case s.live && folder.IsMissing(err):
		return nil // its owner has removed it since the listing
	case err != nil:
		return err
	}
	s.segments = append(s.segments, &segmentFile{
		Layout: scan.Layout{
			Name: entry.Name, Size: entry.Size, Created: header.Oldest, Base: header.Base, LargestGroup: int64(header.LargestGroup),
		},
		life: segstore.LifeOf(entry.Name), hasHeader: true, compacted: &header,
	})
	return nil
}

// matchCompacted gives each compacted file a record, made from its header. The plain
// segments have been matched already.
//
// In an unmarked life, names do not show whose a file is. There, one that the index does not
// list and that has another epoch has been copied in. Its symbols would be wrong, so it is garbage.
func (s *survey) matchCompacted() {
	known := func(seg *segmentFile) bool {
		_, listed := s.index.Segments[sidefile.NameKey(seg.Name)]
		return listed || s.index.Valid && seg.compacted.Epoch == s.index.Epoch
	}
	for _, seg := range s.segments {
		h := seg.compacted
		if h == nil {
			continue
		}
		s.indexMatches = s.indexMatches || known(seg)
		seg.record = &sidefile.Record{
			Kind: sidefile.RecordSealed, Symbols: h.Symbols, Base: h.Base, Created: h.Oldest,
			Frames: h.Frames, Rows: h.Rows, Used: int64(h.Tip().Offset),
		}
		// The header's count is too high if the dictionary has been cut short since.
		if listed, ok := s.index.Segments[sidefile.NameKey(seg.Name)]; ok {
			seg.record.Symbols = min(h.Symbols, listed.Symbols)
		}
	}
	s.segments = slices.DeleteFunc(s.segments, func(seg *segmentFile) bool {
		stranger := seg.compacted != nil && s.life == folder.Unmarked && s.indexMatches && !known(seg)
		if stranger {
			s.garbage = append(s.garbage, seg.Name)
		}
		return stranger
	})
}

// dropReplaced takes out the files whose frames a compacted file has too. A crash
// leaves those, after the new file has its name and before they are removed.
func (s *survey) dropReplaced() {
	type spanned struct {
		*segmentFile
		segstore.Span
	}
	var files []spanned
	for _, seg := range s.segments {
		if span, ok := segstore.SpanOf(seg.Name); ok {
			files = append(files, spanned{seg, span})
		}
	}
	// In this order a compacted file comes directly before those that it covers. Of two
	// with the same span it has the lesser name, as '-' sorts before '.'.
	slices.SortFunc(files, func(a, b spanned) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Last, a.Last), cmp.Compare(a.Name, b.Name))
	})
	replaced := map[*segmentFile]bool{}
	var cover spanned
	for _, f := range files {
		switch {
		case cover.segmentFile != nil && f.Last <= cover.Last && wentInto(f.segmentFile, cover.compacted):
			replaced[f.segmentFile] = true
			s.replaced = append(s.replaced, f.Name)
		case f.compacted != nil:
			cover = f
		}
	}
	s.segments = slices.DeleteFunc(s.segments, func(seg *segmentFile) bool { return replaced[seg] })
}

// wentInto reports whether seg, whose number a compacted file covers, is the file
// that had the number then. Numbers start afresh with each life of a slot, but times
// of creation do not. A power cut can take a header that was never synced.
func wentInto(seg *segmentFile, h *compact.Header) bool {
	if r := seg.record; r != nil && r.Base+r.Frames > h.Base+h.Frames {
		return false // it has more frames, so the compacted file is an old one that has been copied in
	}
	return !seg.hasBase() || h.Oldest <= seg.Created && seg.Created <= h.Newest
}

// checkNotCompacted returns ErrCompacting if a file has vanished since the folder was
// listed, and a compacted file that may hold its frames has appeared.
func (s *survey) checkNotCompacted() error {
	if !s.live || !s.vanished {
		return nil
	}
	entries, err := s.dir.FS.List(s.dir.Path)
	if slices.ContainsFunc(entries, s.isNewCompacted) {
		return ErrCompacting
	}
	return err
}

func (s *survey) isNewCompacted(entry vfs.Entry) bool {
	return entry.Regular && segstore.IsCompacted(entry.Name) && !s.listed[entry.Name]
}

// walkCompacted is [survey.walk] for a compacted file. It reads only the blocks that
// have those frames.
func (s *survey) walkCompacted(seg *segmentFile, from, to int64, visit visitor) error {
	for from <= to {
		block, _, err := segstore.ReadBlock(s.dir, seg.Name, from-seg.Base, seg.Tip)
		if block == nil {
			s.vanished = true
			return err
		}
		reader := block.Reader(seg.Name, seg.Base)
		for after := block.Start; after.Frames < block.End.Frames && from <= to; {
			f := reader.Step()
			after.Advance(1, f.Amount)
			if block.Damaged {
				after = block.End
			}
			if f.To >= from {
				from = f.To + 1
				visit(f, after)
			}
		}
	}
	return nil
}

// positionAfter returns the position after frame fsn of a compacted file. If that is
// inside a damaged block, it returns the block's start.
func (s *survey) positionAfter(seg *segmentFile, fsn int64) (scan.Position, error) {
	at := scan.Start()
	err := s.walkCompacted(seg, max(fsn, seg.Base), fsn, func(f *scan.Frame, after scan.Position) {
		at = after
		if f.To > fsn {
			at.Advance(f.From-f.To-1, scan.Amount{Rows: -f.Rows, Bytes: -f.Bytes})
		}
	})
	return at, err
}
