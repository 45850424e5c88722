package recovery

import (
	"slices"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/sidefile"
)

// judgeWatermark makes sure that a watermark which was written for other frames resolves none
// of the slot's. Call it once those have been numbered.
func (s *survey) judgeWatermark() {
	w := &s.watermark
	if s.live || !w.Valid || len(s.segments) == 0 {
		return
	}
	resolved := max(s.index.Floor, s.segments[0].Base) - 1 // by other evidence, if the index matches
	switch {
	case s.watermarkIsAnothers(), s.watermarkIsUnproven() && w.Value >= max(s.newest().End(), s.index.Floor):
		*w = sidefile.Mark{FullSize: w.FullSize && s.indexMatches, Damaged: true}
	case s.watermarkIsUnproven() && w.Value > resolved:
		w.Value = resolved // it still explains why earlier segments are gone
	default:
		return
	}
	s.staleWatermark = true
}

// watermarkIsAnothers reports whether the watermark is of another life.
func (s *survey) watermarkIsAnothers() bool {
	stamp := s.watermark.Stamp
	switch {
	case stamp == sidefile.Stamp{}:
		return s.staleIndex()
	case stamp.Life != s.life:
		return true
	case s.life != folder.Unmarked:
		return false
	}
	// Only their epochs tell unmarked lives apart.
	return s.indexMatches && stamp.Epoch != s.index.Epoch || s.staleIndex() && stamp.Epoch == s.index.Epoch
}

// watermarkIsUnproven reports whether the slot's last owner would have left more evidence of
// the acks in the watermark: a stamp and, if it closed the slot, a floor in the index.
func (s *survey) watermarkIsUnproven() bool {
	if !s.indexMatches || !s.index.Stamps || s.hasFlagged() {
		return false
	}
	return s.watermark.Stamp == sidefile.Stamp{} || s.index.Closed
}

// placeWatermark decides which frames are resolved, in a slot that has segments.
// Unless their numbering is sure, none is.
func (s *survey) placeWatermark(sure bool) {
	s.acked = s.segments[0].Base - 1
	if !sure {
		return
	}
	newest := s.newest()
	last := newest.End() - 1
	// A value beyond the last frame is about other frames, unless a live owner has
	// moved on since they were counted.
	if s.watermark.Valid && (s.watermark.Value <= last || s.live) {
		s.acked = max(s.acked, min(s.watermark.Value, last))
	}
	// A manifest is stale if a client that ignores manifests has written since.
	stale := slices.ContainsFunc(s.segments, func(seg *segmentFile) bool { return !seg.flagged })
	if s.manifest.Valid && s.manifest.Value <= last+1 && !stale {
		s.acked = max(s.acked, s.manifest.Value-1)
	}
	// No later segment tells how many frames a gap in the newest one hides, so any
	// after it may be numbered too low, and must not be taken for resolved.
	if newest.countIsGuess() {
		i := newest.scanned.FirstUnsizedGap()
		gaps := newest.scanned.Gaps
		if i < len(gaps)-1 || gaps[i].End < newest.scanned.End {
			gapFSN := newest.Base + gaps[i].IntactBefore + int64(i)
			s.acked = min(s.acked, gapFSN-1)
		}
	}
	if s.indexMatches {
		s.acked = max(s.acked, min(s.index.Floor-1, last))
	}
}

// guardFirstGroup deals with a crash after which sending would start at the oldest
// segment, with nothing to show that a group begins there. A missing frame in
// front of it keeps the end of a transaction from being sent as a whole one.
func (s *survey) guardFirstGroup() {
	if s.live || !s.mayHaveCrashed() || !s.watermark.FullSize || !s.watermark.Valid {
		return
	}
	first := s.segments[0]
	vouched := first.Base == 0 || first.Base == s.index.Floor || first.Base == s.watermark.Value+1
	if !first.Missing() && s.acked < first.Base && !vouched {
		s.segments = slices.Insert(s.segments, 0, s.standIn(first.Base-1, first.Base))
		s.acked = first.Base - 2
	}
}
