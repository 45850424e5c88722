package recovery

import (
	"cmp"
	"slices"

	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/segment"
)

// countFrames finds each segment's tip, drops the files with no frames and the strays
// among the others, and puts the rest in order. It reads only those that the index cannot
// answer for, and the newest.
func (s *survey) countFrames() error {
	var kept []*segmentFile
	for _, seg := range s.segments {
		if s.live && !seg.hasBase() {
			continue // it was a spare when its header was read, whatever it holds by now
		}
		if r := seg.record; seg.hasCount() && r.Frames > 0 {
			seg.Tip = scan.Position{Offset: int(r.Used), Frames: r.Frames, Rows: r.Rows}
		} else if err := s.scanSegment(seg); err != nil {
			return err
		}
		switch {
		case seg.Tip.Frames == 0:
			s.unused = append(s.unused, seg.Name)
		case !seg.hasBase() && seg.scanned.Frames == 0:
			s.garbage = append(s.garbage, seg.Name)
		case seg.life != s.life: // chooseLife has found no intact frame in it, and its base means nothing here
			s.garbage = append(s.garbage, seg.Name)
		default:
			kept = append(kept, seg)
		}
	}
	s.segments = kept
	s.dropUnlisted()
	kept = s.segments
	sortSegments(kept)
	for i, seg := range kept {
		// Another client may have appended to what was our newest segment.
		if seg.scanned == nil && seg.compacted == nil && (i+1 == len(kept) || kept[i+1].Base != seg.End()) {
			if err := s.scanSegment(seg); err != nil {
				return err
			}
		}
	}
	return nil
}

// scanSegment reads a whole segment and sets its tip. Each gap counts as one
// frame, unless the index knows of more.
func (s *survey) scanSegment(seg *segmentFile) error {
	var result scan.Result
	err := segstore.ViewOwn(s.dir, segstore.IdentityOf(&seg.Layout), func(data []byte) error {
		s.vanished = s.vanished || data == nil
		data = s.cutStrayTail(seg, data)
		result = scan.Segment(data)
		// An append in progress looks like damage, but not twice in one place.
		for try := 0; s.live && len(result.Gaps) > 0 && try < 8; try++ {
			first := result.Gaps[0]
			result = scan.Segment(data)
			if len(result.Gaps) > 0 && result.Gaps[0] == first {
				break
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Frames may have followed if the index says so, or if a crash caught the
	// segment still taking them.
	result.CutShort = result.Used < seg.Tip.Offset || !seg.hasCount() && s.mayHaveCrashed()
	seg.scanned = &result

	tip := scan.Position{Offset: max(result.Used, seg.Tip.Offset), Frames: result.Frames, Rows: result.Rows}
	for _, gap := range result.Gaps {
		inPadding := seg.hasCount() && int64(gap.Offset) >= seg.record.Used
		if !inPadding {
			tip.Frames += gap.Frames
			tip.Rows += gap.Rows
		}
	}
	if len(result.Gaps) > 0 && !seg.hasCount() { // a page map may know what they hide
		pageMap, err := segstore.IdentityOf(&seg.Layout).ReadPageMap(s.dir)
		if err != nil {
			return err
		}
		tip.Frames = max(tip.Frames, pageMap.End.Frames)
		tip.Rows = max(tip.Rows, pageMap.End.Rows)
	}
	if r := seg.record; r != nil && r.Frames >= tip.Frames {
		tip.Frames = r.Frames
		tip.Rows = max(r.Rows, result.Rows)
	}
	seg.Tip = tip
	return nil
}

// fitGaps gives the gaps of a segment that has been scanned their sizes, once its count is final.
func (f *segmentFile) fitGaps() {
	f.Gaps = f.scanned.Fit(f.Tip)
	// If its end may be gone, the tip goes beyond its bytes, so that the index will say so. A later
	// start would else put all missing frames into an earlier gap, and join the transaction at
	// this segment's end to the one at the start of the next.
	if len(f.Gaps) > len(f.scanned.Gaps) && f.scanned.FirstUnsizedGap() >= 0 {
		f.Tip.Offset = max(f.Tip.Offset, f.scanned.Used+1)
	}
}

// cutStrayTail returns a segment's bytes without the frames after the last that the index knows
// of, unless they can have been appended.
func (s *survey) cutStrayTail(seg *segmentFile, data []byte) []byte {
	if s.live || !seg.hasCount() || int(seg.record.Used) < segment.HeaderSize {
		return data
	}
	end := min(int(seg.record.Used), len(data))
	if !scan.HasFrame(data, end) || s.looksAppended(data, end) {
		return data
	}
	if !seg.strayTail {
		seg.strayTail = true
		s.flawed = append(s.flawed, File{seg.Name, slices.Clone(data)})
	}
	return data[:end]
}

// looksAppended reports whether a frame starts at off, directly after an intact one. A stray page
// spoils the frame that reaches into it, unless it begins just where the frames end.
func (s *survey) looksAppended(data []byte, off int) bool {
	gaps := scan.Segment(data[:off]).Gaps
	afterDamage := len(gaps) > 0 && gaps[len(gaps)-1].End == off
	return scan.StartsFrame(data, off) && !afterDamage && (off%scan.PageSize != 0 || !s.noOtherClient())
}

// sortSegments orders segments by base if that makes a perfect chain. Otherwise a
// base may be wrong, and the order of creation is better where names give it.
func sortSegments(segments []*segmentFile) {
	slices.SortStableFunc(segments, func(a, b *segmentFile) int { return cmp.Compare(a.Base, b.Base) })
	chained, numbered := true, true
	for i, seg := range segments {
		_, ok := segstore.Number(seg.Name)
		numbered = numbered && ok
		chained = chained && seg.hasBase() && (i == 0 || segments[i-1].End() == seg.Base)
	}
	if !chained && numbered {
		slices.SortFunc(segments, func(a, b *segmentFile) int {
			m, _ := segstore.Number(a.Name)
			n, _ := segstore.Number(b.Name)
			return cmp.Compare(m, n)
		})
	}
}
