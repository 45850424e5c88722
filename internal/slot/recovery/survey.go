package recovery

import (
	"maps"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/slot/compact"
	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/slot/sidefile"
	"github.com/qferry/qferry/internal/vfs"
)

// A survey collects the evidence in a folder, and the conclusions drawn so far.
type survey struct {
	dir  folder.Dir
	live bool // the slot's owner may be changing the folder

	segments []*segmentFile // those that hold frames, or did; oldest first once counted
	unused   []string       // empty segments and temp files
	garbage  []string       // named like segments, with no sign of being one
	replaced []string       // a compacted file has their frames too
	hasFence bool

	life       folder.Life // of the segments
	otherLives []OtherLife
	strays     []Stray
	flawed     []File // segments with stray frames after their own

	listed   map[string]bool // every name that has been seen in the folder
	vanished bool            // a file was gone when its frames were to be read

	sideFiles    map[string][]byte // by name; nil for a missing file
	index        sidefile.Index
	indexMatches bool // the index is about these segments
	hasMirror    bool // of any life, which only qferry writes, before a slot's first frame
	watermark    sidefile.Mark
	manifest     sidefile.Mark

	hasOurWatermark bool // the watermark was found in the form that qferry gives it
	// These side files are not about the slot's frames.
	staleWatermark    bool
	staleDictionaries []string

	acked int64 // the last frame that counts as resolved, if there are segments
}

// A segmentFile is the evidence about one segment.
type segmentFile struct {
	scan.Layout
	life      folder.Life
	hasHeader bool             // its header is readable
	flagged   bool             // its header demands a manifest
	record    *sidefile.Record // nil if the index does not know it
	scanned   *scan.Result     // nil if the record was enough
	compacted *compact.Header  // nil unless it is a compacted file
	strayTail bool             // bytes that are not its own follow its frames
}

// hasBase reports whether there is any statement of the segment's first FSN.
func (f *segmentFile) hasBase() bool { return f.hasHeader || f.record != nil }

// hasCount reports whether the index says exactly how many frames it was given.
func (f *segmentFile) hasCount() bool {
	return f.record != nil && f.record.Kind == sidefile.RecordSealed
}

// countIsGuess reports whether a gap may hide any number of frames, with no record
// to say how many.
func (f *segmentFile) countIsGuess() bool {
	return f.scanned != nil && f.scanned.FirstUnsizedGap() >= 0 && !f.hasCount()
}

// appendable reports whether the segment is ours and in perfect order. No other
// takes more frames, so the bytes of a torn frame are never overwritten in part.
func (f *segmentFile) appendable() bool {
	return f.record != nil && f.hasHeader && f.scanned != nil && len(f.Gaps) == 0 && !f.strayTail &&
		f.Tip.Offset == f.scanned.End && f.Size <= folder.MaxSegmentBytes
}

// newest returns the last segment. There must be one.
func (s *survey) newest() *segmentFile { return s.segments[len(s.segments)-1] }

// foreign reports whether the segments have been replaced since our side files
// were written. A lost or damaged index is no evidence of that.
func (s *survey) foreign() bool { return s.index.Valid && !s.indexMatches }

// staleIndex reports whether the index has been copied in from another life of the slot, or
// from another slot. In an unmarked life only a closed one tells that, as a power cut can
// take all the records of the segments that are left.
func (s *survey) staleIndex() bool {
	if !s.foreign() || s.live || s.hasFlagged() {
		return false
	}
	return s.life != folder.Unmarked || s.index.Life != folder.Unmarked || s.index.Closed && s.noOtherClient()
}

// ownedByFirstRelease reports whether qferry's first release was the last to have the slot. It
// leaves the files that it does not know as they were, so they may be out of date.
func (s *survey) ownedByFirstRelease() bool { return s.indexMatches && !s.index.Stamps }

// sideFileLife returns the life whose mirror and inherited dictionaries count.
func (s *survey) sideFileLife() folder.Life {
	if s.ownedByFirstRelease() {
		return folder.Unmarked
	}
	return s.life
}

// indexLost reports whether the slot is ours and has no index. A full disk can
// cause that, as an index that cannot be kept up is removed.
func (s *survey) indexLost() bool { return s.hasMirror && !s.index.Valid && !s.index.Damaged }

// mayHaveCrashed reports whether nothing shows that the slot, which is ours, was
// closed in good order.
func (s *survey) mayHaveCrashed() bool { return s.index.Unclean() || s.indexLost() }

// readFolder finds the segments, numbers their frames and places the watermark.
// The order of its reads matters if the slot is live.
func (s *survey) readFolder() error {
	// A live owner moves the watermark before it removes a segment, so reading
	// that after the listing never makes a delivered segment look lost.
	if err := s.list(); err != nil {
		return err
	}
	if err := s.readSideFiles(folder.Index, folder.Watermark, folder.Manifest); err != nil {
		return err
	}
	s.index = sidefile.ParseIndex(s.sideFiles[folder.Index])
	s.watermark = sidefile.ParseWatermark(s.sideFiles[folder.Watermark])
	s.hasOurWatermark = s.watermark.FullSize && s.watermark.Valid
	s.manifest = sidefile.ParseManifest(s.sideFiles[folder.Manifest])
	if err := s.findOwnSegments(); err != nil {
		return err
	}
	if err := s.countFrames(); err != nil {
		return err
	}
	sure := s.numberFrames()
	s.judgeWatermark()
	s.addMissingEnds()
	if len(s.segments) > 0 {
		s.placeWatermark(sure)
		s.guardFirstGroup()
	}
	for _, seg := range s.segments {
		if seg.scanned != nil {
			seg.fitGaps()
		}
	}
	// Read last, a live owner's dictionary covers every frame that was counted.
	return s.readSideFiles(folder.Dictionary, s.sideFileLife().Mirror(), s.sideFileLife().Inherited())
}

// findOwnSegments leaves in s.segments the files that may be the slot's own, with their
// records, and decides whether the index is about them.
func (s *survey) findOwnSegments() error {
	if err := s.matchRecords(); err != nil {
		return err
	}
	if err := s.dropCopies(); err != nil {
		return err
	}
	s.matchRenamed()
	if err := s.chooseLife(); err != nil {
		return err
	}
	sameLife := s.index.Life == s.life && s.life != folder.Unmarked
	hasRecord := func(seg *segmentFile) bool { return seg.record != nil }
	s.indexMatches = s.index.Valid && (len(s.segments) == 0 || sameLife || slices.ContainsFunc(s.segments, hasRecord))
	s.matchCompacted()
	s.dropReplaced()
	for _, seg := range s.segments {
		seg.HasPageMap = s.listed[folder.PageMap(seg.Name)] && !s.ownedByFirstRelease()
	}
	return nil
}

// list finds the segments and temp files, and reads each segment's header.
//
// A live owner may replace files meanwhile. It makes the compacted file first, so
// nothing has been missed once a further listing shows no new one.
func (s *survey) list() error {
	const maxListings = 100
	for n := range maxListings {
		entries, err := s.dir.FS.List(s.dir.Path)
		if err != nil || n > 0 && !slices.ContainsFunc(entries, s.isNewCompacted) {
			return err
		}
		for _, entry := range entries {
			if err := s.addEntry(entry); err != nil {
				return err
			}
		}
		if !s.live {
			return nil
		}
	}
	return ErrCompacting
}

// addEntry takes in a name in the folder, unless it has been seen before.
func (s *survey) addEntry(entry vfs.Entry) error {
	name := entry.Name
	if !entry.Regular || s.listed[name] {
		return nil
	}
	s.listed[name] = true
	switch {
	case folder.IsMirror(name):
		s.hasMirror = true
	case segstore.IsFence(name):
		s.hasFence = true
	case segstore.IsCompacted(name):
		return s.addCompacted(entry)
	case strings.HasSuffix(name, folder.SegmentSuffix):
		return s.addSegment(entry)
	case strings.HasSuffix(name, vfs.TempSuffix) && (strings.HasPrefix(name, ".") || strings.HasPrefix(name, "sf-")):
		s.unused = append(s.unused, name)
	}
	return nil
}

// addSegment reads a segment's header. If that is damaged, the file's time of
// modification stands in for its time of creation.
func (s *survey) addSegment(entry vfs.Entry) error {
	header, ok, err := segstore.ReadHeader(s.dir, entry.Name)
	if s.live && folder.IsMissing(err) {
		return nil // its owner has removed it since the listing
	}
	if err != nil {
		return err
	}
	seg := &segmentFile{Layout: scan.Layout{Name: entry.Name, Size: entry.Size, Created: entry.ModTime.UnixMicro()}}
	seg.life = segstore.LifeOf(entry.Name)
	if ok {
		seg.hasHeader = true
		seg.Base = header.Base
		seg.Created = header.Created.UnixMicro()
		seg.flagged = header.Flags != 0
	}
	s.segments = append(s.segments, seg)
	return nil
}

// readSideFiles reads files into s.sideFiles, in the order given.
func (s *survey) readSideFiles(names ...string) error {
	for _, name := range names {
		data, err := s.dir.ReadSideFile(name)
		if err != nil {
			return err
		}
		s.sideFiles[name] = data
	}
	return nil
}

// matchRecords pairs segments with their index records, which have a checksum and
// so overrule their headers. Another client may have reused a name, but not
// together with the time of creation.
func (s *survey) matchRecords() error {
	for _, seg := range s.segments {
		record, listed := s.index.Segments[sidefile.NameKey(seg.Name)]
		if !listed || seg.compacted != nil {
			continue
		}
		id := segstore.Identity{Name: seg.Name, Base: record.Base, Created: record.Created, HasPageMap: s.listed[folder.PageMap(seg.Name)]}
		if seg.hasHeader && !id.FitsHeader(seg.Base, seg.Created) {
			own, err := id.HasFile(s.dir)
			if err != nil {
				return err
			}
			if !own {
				continue
			}
			seg.hasHeader = false // its first page is a stray
		}
		s.assignRecord(seg, record)
	}
	return nil
}

// matchRenamed pairs a segment whose name shows no life with a record that has its header,
// and no file.
func (s *survey) matchRenamed() {
	isUnknown := func(seg *segmentFile) bool {
		return seg.record == nil && seg.compacted == nil && seg.hasHeader && seg.life == folder.Unmarked
	}
	if !slices.ContainsFunc(s.segments, isUnknown) {
		return
	}
	fileless := maps.Clone(s.index.Segments)
	for name := range s.listed {
		delete(fileless, sidefile.NameKey(name))
	}
	for key, record := range fileless {
		i := slices.IndexFunc(s.segments, func(seg *segmentFile) bool {
			return isUnknown(seg) && seg.Base == record.Base && seg.Created == record.Created
		})
		if isStandIn := key == uint64(record.Base); i >= 0 && !isStandIn {
			s.assignRecord(s.segments[i], record)
		}
	}
}

// assignRecord makes a record that of seg.
func (s *survey) assignRecord(seg *segmentFile, record sidefile.Record) {
	seg.record = &record
	seg.Base = record.Base
	seg.Created = record.Created
	if seg.life == folder.Unmarked { // it may have been renamed
		seg.life = s.index.Life
	}
}

// nextNumber returns the first number that no name in the slot's life has.
func (s *survey) nextNumber() uint64 {
	next := s.life.FirstNumber()
	for name := range s.listed {
		isSegment := strings.HasSuffix(name, folder.SegmentSuffix) || segstore.IsCompacted(name)
		if n, ok := segstore.Number(name); isSegment && ok && segstore.LifeOf(name) == s.life {
			next = max(next, n)
		}
	}
	return next
}
