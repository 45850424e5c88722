package recovery

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/slot/sidefile"
	"github.com/qferry/qferry/segment"
)

// This file finds the segments that do not belong among the slot's own: copies, those of
// other lives, and those that the index speaks against.

// A Stray is a segment or a compacted file that is not part of the slot.
type Stray struct {
	Name string
	Rows int64 // 0 for a copy of frames that the slot has
}

// An OtherLife is the files of another life of the slot, or of another slot. Together they
// make a slot of their own.
type OtherLife struct {
	Life     folder.Life
	Segments []Stray
	// SideFiles are those that the segments need, as far as they are there.
	SideFiles []string
}

// dropCopies takes out each segment whose frames are the first ones of another, under the
// same header.
func (s *survey) dropCopies() error {
	type header struct{ base, created int64 }
	originals := map[header]*segmentFile{}
	for _, seg := range slices.SortedStableFunc(slices.Values(s.segments), s.compareClaims) {
		if !seg.hasHeader || seg.compacted != nil {
			continue
		}
		original, seen := originals[header{seg.Base, seg.Created}]
		if !seen {
			originals[header{seg.Base, seg.Created}] = seg
			continue
		}
		copied, err := s.isCopyOf(seg, original)
		if err != nil {
			return err
		}
		if copied {
			s.strays = append(s.strays, Stray{Name: seg.Name})
			s.drop(seg)
		}
	}
	return nil
}

// compareClaims puts first the segment whose name is likelier to be the one it was given.
func (s *survey) compareClaims(a, b *segmentFile) int {
	claim := func(seg *segmentFile) int {
		_, numbered := segstore.Number(seg.Name)
		switch {
		case seg.record != nil:
			return 3
		case numbered && s.hasSymbols(seg.life):
			return 2
		case numbered:
			return 1
		}
		return 0
	}
	return cmp.Compare(claim(b), claim(a))
}

// isCopyOf reports whether seg has frames, and original starts with them all.
func (s *survey) isCopyOf(seg, original *segmentFile) (copied bool, err error) {
	err = segstore.View(s.dir, seg.Name, func(data []byte) error {
		return segstore.View(s.dir, original.Name, func(originalData []byte) error {
			used := segment.Used(data)
			copied = used > segment.HeaderSize && bytes.HasPrefix(originalData, data[:used])
			return nil
		})
	})
	return copied, err
}

// drop takes a segment out of the survey.
func (s *survey) drop(seg *segmentFile) {
	s.segments = slices.DeleteFunc(s.segments, func(other *segmentFile) bool { return other == seg })
}

// hasSymbols reports whether the folder has a dictionary that is sure to be this life's: its
// mirror or, in another client's slot, the one that goes with a manifest.
func (s *survey) hasSymbols(life folder.Life) bool {
	return s.listed[life.Mirror()] || life == folder.Unmarked && s.listed[folder.Manifest]
}

// chooseLife decides which life the slot is in, and takes out the segments of any other. It
// prefers a life that has its symbols, and of those the one that was written last.
func (s *survey) chooseLife() error {
	if len(s.segments) == 0 {
		s.life = s.index.Life
		return nil
	}
	s.life = s.segments[0].life
	if !slices.ContainsFunc(s.segments, func(seg *segmentFile) bool { return seg.life != s.life }) {
		return nil
	}
	var best *segmentFile
	strays := map[*segmentFile]Stray{} // what each would be, of those that have frames
	for _, seg := range s.segments {
		frames, rows, err := s.measure(seg)
		if err != nil {
			return err
		}
		if frames == 0 {
			continue
		}
		strays[seg] = Stray{Name: seg.Name, Rows: rows}
		if best == nil || s.outranks(seg, best) {
			best = seg
			s.life = seg.life
		}
	}
	for _, seg := range slices.Clone(s.segments) {
		if seg.life == s.life {
			continue
		}
		seg.record = nil
		if stray, hasFrames := strays[seg]; hasFrames { // countFrames deals with the others
			other := s.otherLife(seg.life)
			other.Segments = append(other.Segments, stray)
			if pageMap := folder.PageMap(seg.Name); s.listed[pageMap] {
				other.SideFiles = append(other.SideFiles, pageMap)
			}
			s.drop(seg)
		}
	}
	return nil
}

// outranks reports whether a makes a better case for its life than b does.
func (s *survey) outranks(a, b *segmentFile) bool {
	if s.hasSymbols(a.life) != s.hasSymbols(b.life) {
		return s.hasSymbols(a.life)
	}
	return a.newestCreated() > b.newestCreated()
}

// measure counts the intact frames of a segment, and their rows.
func (s *survey) measure(seg *segmentFile) (frames, rows int64, err error) {
	switch {
	case seg.compacted != nil:
		return seg.compacted.Frames, seg.compacted.Rows, nil
	case seg.hasCount() && seg.record.Frames > 0:
		return seg.record.Frames, seg.record.Rows, nil
	}
	err = segstore.View(s.dir, seg.Name, func(data []byte) error {
		result := scan.Segment(data)
		frames = result.Frames
		rows = result.Rows
		return nil
	})
	return frames, rows, err
}

// otherLife returns the entry of s.otherLives for a life, which it adds if need be.
func (s *survey) otherLife(life folder.Life) *OtherLife {
	i := slices.IndexFunc(s.otherLives, func(other OtherLife) bool { return other.Life == life })
	if i < 0 {
		i = len(s.otherLives)
		isAbsent := func(name string) bool { return !s.listed[name] }
		sideFiles := slices.DeleteFunc([]string{life.Mirror(), life.Inherited()}, isAbsent)
		s.otherLives = append(s.otherLives, OtherLife{Life: life, SideFiles: sideFiles})
	}
	return &s.otherLives[i]
}

// dropUnlisted takes out the segments that the index does not list, where it would if they
// were the slot's own. Their frames have been counted.
func (s *survey) dropUnlisted() {
	var listed []*segmentFile
	for _, seg := range s.segments {
		if s.isListed(seg) {
			listed = append(listed, seg)
		}
	}
	if s.live || len(listed) == 0 {
		return
	}
	last := slices.MaxFunc(listed, func(a, b *segmentFile) int { return cmp.Compare(a.Base, b.Base) })
	for _, seg := range slices.Clone(s.segments) {
		if s.isListed(seg) || !seg.hasHeader {
			continue
		}
		overlaps := slices.ContainsFunc(listed, func(other *segmentFile) bool { return seg.Base < other.End() && other.Base < seg.End() })
		switch {
		case seg.madeBefore(last) && seg.End() <= s.index.Floor: // a power cut can bring a trimmed one back
			s.unused = append(s.unused, seg.Name)
		case seg.compacted != nil && !overlaps: // a crash can come before its record
			continue
		case seg.compacted != nil, s.contradictsIndex(seg, last, overlaps):
			s.strays = append(s.strays, Stray{Name: seg.Name, Rows: seg.Tip.Rows})
		default:
			continue
		}
		s.drop(seg)
	}
}

// isListed reports whether the index has a record of this very file.
func (s *survey) isListed(seg *segmentFile) bool {
	if seg.compacted != nil {
		_, listed := s.index.Segments[sidefile.NameKey(seg.Name)]
		return listed
	}
	return seg.record != nil
}

// contradictsIndex reports whether a plain segment that the index does not list cannot be one
// that was added after the index was written. last is the last segment that it does list.
func (s *survey) contradictsIndex(seg, last *segmentFile, overlaps bool) bool {
	switch {
	case s.index.Segments[sidefile.NameKey(seg.Name)].Frames > 0: // it has taken another's name
		return true
	case seg.madeBefore(last): // in a marked life, it may be a missing one that has been put back
		return overlaps || s.life == folder.Unmarked
	}
	return s.index.Closed && s.noOtherClient() && seg.Created < last.newestCreated()
}

// noOtherClient reports whether qferry is the only client to have opened the slot since it
// last did. The older ones replace our watermark, and the newer flag each segment.
func (s *survey) noOtherClient() bool {
	return s.hasOurWatermark && !s.hasFlagged()
}

func (s *survey) hasFlagged() bool {
	return slices.ContainsFunc(s.segments, func(seg *segmentFile) bool { return seg.flagged })
}

// madeBefore reports whether the segment's name shows it to be older than other.
func (f *segmentFile) madeBefore(other *segmentFile) bool {
	m, numbered := segstore.Number(f.Name)
	n, otherNumbered := segstore.Number(other.Name)
	return numbered && otherNumbered && m < n
}

// newestCreated returns when the last of the file's segments was created.
func (f *segmentFile) newestCreated() int64 {
	if f.compacted != nil {
		return f.compacted.Newest
	}
	return f.Created
}
