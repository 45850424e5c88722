package slot

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/slot/sidefile"
	"github.com/qferry/qferry/internal/symbols"
)

// logState is the slot's account of its frames. It does no I/O and has no lock of
// its own: Slot.mu guards it.
type logState struct {
	segments               []*logSegment // oldest first, with no FSN left out
	acked, committed, last int64         // as in State
	pending, open          Amount
	published              int64    // rows that have become pending since Open
	syncedBelow            int64    // the whole groups below this FSN survive a power cut
	times                  timeline // when the pending frames were written

	// dict changes under Slot.appendMu too, so the appender may read it without Slot.mu.
	dict      symbols.Dictionary
	life      folder.Life          // it begins afresh with dict
	summed    symbolsSum           // of dict, as far as a record has needed it
	inherited []sidefile.Inherited // dictionaries of older frames, oldest first

	// Disk work that is still to be done.
	toRelease  []*logSegment // sealed, but the appender's reference is still held
	unsynced   []*logSegment // may have bytes to sync; kept only if the slot syncs
	dirChanged bool          // a segment has been created since the folder was synced
	erasures   int           // len(tail.erasures), for those who do not hold Slot.appendMu

	// What ties the files to the slot.
	unmapped  []*logSegment // may have landmarks that their page maps lack
	nextCheck int64         // CheckFiles goes on with the segment that has this frame
	anyGone   bool          // some segment is, or was, gone
	incident  Incident      // not yet taken

	// Compaction.
	compacting bool                // a compacted file is being made
	leftovers  []*segstore.Segment // files that are not in the log, and must be removed
	unfreed    *segstore.Segment   // counts their size against the cap until then, or is nil
	lastBlock  *block              // the one most recently loaded, or nil
	mends      []Mend              // not yet taken
}

// A logSegment is one segment of the log. Slot.mu guards what changes in it: Tip,
// Gaps and the fields after file. Tip changes under Slot.appendMu too, so the
// appender may read it without Slot.mu.
type logSegment struct {
	scan.Layout
	file *segstore.Segment

	sealed  bool          // it takes no more frames
	faulted bool          // a cursor met a memory fault in it
	hint    scan.Position // at or before the first pending frame, or zero; cursors start from it

	keepAsIs bool // it is not to be compacted or merged
	replaced bool // another file has taken its place in the log
	mended   bool // that it needed its parity has been noted

	gone      bool           // it stands in for a file that went while the slot was open
	tracked   bool           // it is in logState.unmapped
	landmarks scan.Landmarks // kept until its page map has them all
	mapped    int            // how many of them that has
	// newest is its last frame, committed the last that ended a group, and checked what
	// committed was at the last check. Each is zero if this process has written none.
	newest, committed, checked scan.Landmark
	committedEnd               scan.Position // after committed
}

// A symbolsSum is the checksum of a dictionary's first entries.
type symbolsSum struct {
	count int
	sum   uint32
}

// A boundary is a place between two frames of the log.
type boundary struct {
	segment *logSegment // nil in a log that has never had one
	at      scan.Position
}

// end returns the boundary after the segment's last frame.
func (seg *logSegment) end() boundary { return boundary{seg, seg.Tip} }

// room returns the bytes that are free after the segment's last frame.
func (seg *logSegment) room() int { return int(seg.Size) - seg.Tip.Offset }

// find returns the segment that holds fsn, or nil.
func (l *logState) find(fsn int64) *logSegment {
	i := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].End() > fsn })
	if i == len(l.segments) || l.segments[i].Base > fsn {
		return nil
	}
	return l.segments[i]
}

// isResolved reports whether all of a segment's frames are resolved.
func (l *logState) isResolved(seg *logSegment) bool { return seg.End() <= l.acked+1 }

// addFrame adds a frame at the end of seg to the open group, and returns its FSN.
func (l *logState) addFrame(seg *logSegment, frame scan.Landmark, a Amount) int64 {
	seg.newest = frame
	if seg.tracked {
		seg.landmarks.Note(frame, a.Rows)
	}
	seg.Tip.Advance(1, a)
	l.open.Add(a)
	l.last++
	return l.last
}

// commit makes the open group, which ends in seg, pending.
func (l *logState) commit(seg *logSegment, now time.Time) {
	seg.committed = seg.newest
	seg.committedEnd = seg.Tip
	l.times.note(l.committed+1, now)
	l.pending.Add(l.open)
	l.published += l.open.Rows
	l.committed = l.last
	l.open = Amount{}
}

// resolve moves the watermark to fsn, over frames that add up to a.
func (l *logState) resolve(fsn int64, a Amount) error {
	if fsn <= l.acked || fsn > l.committed {
		return fmt.Errorf("frame %d is not pending", fsn)
	}
	l.acked = fsn
	l.pending.Sub(a)
	if fsn == l.committed { // amounts of damage are estimates, and may leave a remainder
		l.pending = Amount{}
	}
	l.times.resolve(fsn, l.committed)
	return nil
}

// truncate takes every frame after b out of the log, all of which are in the open
// group. It returns what remains to be done on disk.
func (l *logState) truncate(b boundary) *erasure {
	keep := slices.Index(l.segments, b.segment) + 1 // none, if b's segment has been trimmed
	if b.segment != nil && b.segment.replaced {     // it had no open frame, so b is at its end
		keep = sort.Search(len(l.segments), func(i int) bool { return l.segments[i].End() > b.segment.End() })
	}
	job := &erasure{}
	for _, seg := range slices.Backward(l.segments[keep:]) {
		record := l.record(seg)
		record.Kind = sidefile.RecordRemoved
		job.records = append(job.records, record)
		job.remove = append(job.remove, seg)
		l.last -= seg.Tip.Frames
		l.open.Sub(seg.Amount())
		l.dropUnsynced(seg)
	}
	l.segments = l.segments[:keep]
	// The segment that b is in stays, but loses its end.
	if seg := b.segment; keep > 0 && seg.Tip.Frames > b.at.Frames {
		if !seg.Missing() {
			job.zeroIn = seg.file
			job.starts = []int{b.at.Offset}
			job.end = seg.Tip.Offset
			job.keep = b.at.Frames
		}
		l.last -= seg.Tip.Frames - b.at.Frames
		l.open.Sub(Amount{Rows: seg.Tip.Rows - b.at.Rows, Bytes: int64(seg.Tip.Offset - b.at.Offset)})
		seg.Tip = b.at
		seg.landmarks.Truncate(b.at.Offset)
		seg.Gaps = nil // a cursor will find those that remain again
		job.records = append(job.records, l.record(seg))
	}
	if l.last <= l.committed { // the whole open group has gone, whatever its estimates left over
		l.last = l.committed
		l.open = Amount{}
	}
	l.erasures++
	return job
}

// trimmable returns the oldest segment if its file may be removed, or else nil.
func (l *logState) trimmable() *logSegment {
	// The newest segment may still hold the start of a group that was rolled back.
	// Removed before the rest of that, it would leave a later start a gap to report.
	if len(l.segments) == 0 || len(l.segments) == 1 && l.erasures > 0 {
		return nil
	}
	if oldest := l.segments[0]; oldest.sealed && l.isResolved(oldest) && !oldest.file.InUse() {
		return oldest
	}
	return nil
}

// dropOldest takes the oldest segment out of the log.
func (l *logState) dropOldest() {
	if l.lastBlock != nil && (l.lastBlock.of == l.segments[0] || l.lastBlock.of.replaced) {
		l.lastBlock = nil
	}
	l.dropUnsynced(l.segments[0])
	l.segments[0] = nil // or the slice would keep it alive
	l.segments = l.segments[1:]
}

// dropUnsynced spares a segment that is leaving the log any further sync.
func (l *logState) dropUnsynced(seg *logSegment) {
	l.unsynced = slices.DeleteFunc(l.unsynced, func(other *logSegment) bool { return other == seg })
}

// openGroupFileBytes returns the size of the segments that hold frames of the open
// group, which no ack can free.
func (l *logState) openGroupFileBytes() (n int64) {
	for _, seg := range slices.Backward(l.segments) {
		if seg.End() <= l.committed+1 {
			break
		}
		n += seg.Size
	}
	return n
}

// amountThrough measures the unresolved frames up to fsn, if that is the last pending frame or
// the last of a segment. It needs none of their bytes.
func (l *logState) amountThrough(fsn int64) (a Amount, ok bool) {
	a = l.pending
	if fsn == l.committed {
		return a, true
	}
	a.Add(l.open)
	for _, seg := range slices.Backward(l.segments) {
		if seg.End() <= fsn+1 {
			return a, seg.End() == fsn+1
		}
		a.Sub(seg.Amount())
	}
	return a, false
}

// oldestPending returns about when the oldest pending frame was written, or zero.
func (l *logState) oldestPending() time.Time {
	if l.acked >= l.committed {
		return time.Time{}
	}
	if at, ok := l.times.at(l.acked + 1); ok {
		return at
	}
	return time.UnixMicro(l.find(l.acked + 1).Created)
}

// dictionaryAt returns the dictionary for a frame, and the FSN at which that
// ceases to be in force.
func (l *logState) dictionaryAt(fsn int64) (dict symbols.Dictionary, until int64) {
	for _, old := range l.inherited {
		if fsn < old.Until {
			return old.Dictionary, old.Until
		}
	}
	return l.dict, math.MaxInt64
}

// record returns the index record that describes a segment as it is now.
func (l *logState) record(seg *logSegment) sidefile.Record {
	l.summed = symbolsSum{l.dict.Len(), sidefile.SymbolsSum(l.summed.sum, l.dict.Entries(l.summed.count, l.dict.Len()))}
	r := sidefile.Record{
		Kind: sidefile.RecordActive, Symbols: uint32(l.dict.Len()), SymbolsSum: l.summed.sum, Key: sidefile.NameKey(seg.Name),
		Base: seg.Base, Created: seg.Created, Frames: seg.Tip.Frames, Rows: seg.Tip.Rows, Used: int64(seg.Tip.Offset),
	}
	if seg.sealed {
		r.Kind = sidefile.RecordSealed
	}
	if seg.Missing() { // it has no name to tell it from other stand-ins
		r.Key = uint64(seg.Base)
	}
	return r
}

// records returns all that a new index file needs.
func (l *logState) records() []sidefile.Record {
	all := make([]sidefile.Record, 0, 1+len(l.segments))
	all = append(all, sidefile.Record{Kind: sidefile.RecordFloor, Base: l.acked + 1})
	for _, seg := range l.segments {
		all = append(all, l.record(seg))
	}
	return all
}
