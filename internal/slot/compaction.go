package slot

import (
	"context"
	"errors"
	"fmt"

	"github.com/qferry/qferry/internal/slot/compact"
	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/slot/sidefile"
	"github.com/qferry/qferry/internal/vfs"
)

// Compaction replaces a run of segments with one compacted file, in these steps:
//
//  1. Build the file in memory, and read each new block back.
//  2. Raise the fence, unless it stands.
//  3. Write the file under a temporary name, sync it, rename it and sync the folder.
//     From here on, recovery would remove the old files itself.
//  4. Put it into the log, in the place of the run.
//  5. Remove the old files, once no cursor is in them. A trim does that.
//
// The first three hold no lock that an append, a sync or a trim needs.

// A Scope says which segments [Slot.Compact] may take.
type Scope uint8

// The scopes.
const (
	ScopeSealed Scope = iota // those that take no more frames
	ScopeAll                 // after those, the one that still does
	ScopeIdle                // the same, and no more frames are expected soon
)

// A Compaction is what came of a call to [Slot.Compact].
type Compaction uint8

// The outcomes.
const (
	CompactionNone    Compaction = iota // there is nothing to compact
	CompactionDone                      // a run has been replaced
	CompactionSkipped                   // a run proved damaged, resolved or not worth it; the next may do
	CompactionWaiting                   // a cursor is still in a file that has been replaced
)

// errKeptAsIs means that some segment of a run has been marked keepAsIs.
var errKeptAsIs = errors.New("the segment is better left as it is")

// CanCompact reports whether Compact would find anything to do.
func (s *Slot) CanCompact(scope Scope) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nextRun(scope != ScopeSealed) != nil
}

// HasCompacted reports whether any of the slot's frames are in a compacted file.
func (s *Slot) HasCompacted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.hasCompacted()
}

// nextRun is [logState.nextRun] for this slot. The caller holds s.mu.
func (s *Slot) nextRun(withActive bool) run {
	if !s.opts.Compact || s.opts.Volatile {
		return nil
	}
	return s.log.nextRun(limitsFor(s.store.SegmentSize(), s.opts.MaxBytes), withActive)
}

// Compact replaces the oldest run of segments that is worth it, about one segment of
// the usual size. The space comes free at once, or when the last cursor has left them.
// After an error the slot has the frames that it had, as durably. Calls must not
// overlap one another or Close.
func (s *Slot) Compact(ctx context.Context, scope Scope) (Compaction, error) {
	if inPlace, err := s.fileLock.inPlace(); !inPlace {
		return CompactionNone, err
	}
	if err := s.reclaim(); err != nil {
		return CompactionNone, err
	}
	if scope != ScopeSealed && !s.CanCompact(ScopeSealed) {
		if err := s.sealForCompaction(); err != nil {
			return CompactionNone, explainFullDisk(s.dir, err)
		}
	}
	old, waiting := s.beginCompaction()
	if waiting {
		return CompactionWaiting, nil
	}
	if old == nil {
		return CompactionNone, nil
	}
	replaced, err := s.compactRun(ctx, old)
	if plain := old.plain(); vfs.IsFull(err) && len(plain) < len(old) { // without merging it needs less space
		replaced, err = s.compactRun(ctx, plain)
	}
	s.endCompaction()
	switch {
	case errors.Is(err, errKeptAsIs), err == nil && !replaced:
		return CompactionSkipped, nil
	case err != nil:
		return CompactionNone, fmt.Errorf("compact %s: %w", s.dir.Path, explainFullDisk(s.dir, err))
	}
	if scope == ScopeIdle && !s.CanCompact(scope) {
		s.store.ShrinkReserve()
	}
	return CompactionDone, nil
}

// sealForCompaction seals the active segment, if that makes a run.
func (s *Slot) sealForCompaction() error {
	defer s.releaseSealed(0) // unmapping is slow, so appends do not wait for it
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	if !s.CanCompact(ScopeAll) {
		return nil
	}
	// Once it is unmapped, a segment that has been removed is beyond saving.
	if err := s.restoreIfDisplaced(); err != nil {
		return err
	}
	s.seal()
	return nil
}

// beginCompaction returns the run to replace, or nil. It returns waiting instead while
// files of an earlier compaction remain: recovery could not tell which to believe of
// two files that overlap in part.
func (s *Slot) beginCompaction() (old run, waiting bool) {
	s.trimMu.Lock() // a trim may be lowering the fence
	defer s.trimMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.log.leftovers) > 0 {
		return nil, true
	}
	old = s.nextRun(false)
	s.log.compacting = old != nil
	return old, false
}

// endCompaction removes the files that have been replaced.
func (s *Slot) endCompaction() {
	s.mu.Lock()
	s.log.compacting = false
	s.mu.Unlock()
	_ = s.reclaim() // Maintain tries again, and reports a failure
	s.signalChore()
}

// compactRun takes a run through the first four steps. It reports false if part of the
// run was trimmed meanwhile.
func (s *Slot) compactRun(ctx context.Context, old run) (replaced bool, err error) {
	name, header := s.describeRun(old)
	var b compact.Builder
	for _, seg := range old {
		if !s.retainIfInLog(seg) {
			return false, nil
		}
		err := s.copyFrames(ctx, &b, seg)
		s.release(seg)
		if unfit(err) {
			return false, s.keepAsIs(seg)
		}
		if err != nil {
			return false, err
		}
	}
	content, err := b.Finish(name, &header)
	size := int64(len(content))
	if unfit(err) || err == nil && old.size()-size < old.plain().size()/8 {
		return false, s.keepAsIs(old.plain()...)
	}
	if err != nil {
		return false, err
	}

	err = s.WithReserve(func() error {
		if err := s.fence.Raise(); err != nil {
			return err
		}
		return s.dir.Replace(name, content)
	})
	replaced = err == nil && s.swap(old, scan.Layout{
		Name: name, Size: size, Created: header.Oldest, Base: header.Base, Tip: header.Tip(), LargestGroup: int64(header.LargestGroup),
	})
	if !replaced {
		s.disown(name)
	}
	return replaced, err
}

// describeRun returns the name of the file that is to replace old, and the part of
// its header that does not follow from the frames.
func (s *Slot) describeRun(old run) (name string, h compact.Header) {
	first, _ := segstore.SpanOf(old[0].Name)
	last, _ := segstore.SpanOf(old[len(old)-1].Name)
	dict := s.Dictionary()
	h = compact.Header{Epoch: s.epoch, Base: old[0].Base, Oldest: old[0].Created, Newest: old[0].Created, Symbols: uint32(dict.Len())}
	for _, seg := range old { // the clock may have been set back
		h.Oldest = min(h.Oldest, seg.Created)
		h.Newest = max(h.Newest, seg.Created)
	}
	return segstore.CompactedName(segstore.Span{First: first.First, Last: last.Last}, s.epoch), h
}

// retainIfInLog takes a reference to seg, unless that is resolved and may be trimmed.
func (s *Slot) retainIfInLog(seg *logSegment) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.log.isResolved(seg) {
		return false
	}
	seg.file.Retain()
	return true
}

// copyFrames gives all of a segment's frames to b. The caller holds a reference to it.
func (s *Slot) copyFrames(ctx context.Context, b *compact.Builder, seg *logSegment) error {
	if seg.file.Compacted() {
		return segstore.ViewCompacted(s.dir, seg.Name, func(f *compact.File) error {
			if f.Frames != seg.Tip.Frames {
				return compact.ErrDamaged
			}
			err := b.AddFile(f, f.Frames)
			s.noteMended(seg, f.Mended())
			return err
		})
	}
	data, _, err := seg.file.Load()
	if err != nil {
		return err
	}
	reader := scan.Reader{Data: data, At: scan.Start()}
	reader.Limit(seg.Tip.Offset)
	return vfs.Guard(func() error {
		for range seg.Tip.Frames {
			f := reader.Step()
			if f == nil {
				return compact.ErrDamaged
			}
			if err := errors.Join(b.Add(f), ctx.Err()); err != nil {
				return err
			}
		}
		if isOverwritten(data, seg.file.Created()) {
			return errOverwritten
		}
		return nil
	})
}

// unfit reports whether an error from building a compacted file would only recur. A
// segment with damage stays as it is, for the cursor that will meet and report that.
func unfit(err error) bool {
	return errors.Is(err, compact.ErrDamaged) || errors.Is(err, compact.ErrTooLarge) || errors.Is(err, vfs.ErrFault) || folder.IsMissing(err)
}

// keepAsIs keeps segments out of later runs, and returns errKeptAsIs.
func (s *Slot) keepAsIs(segments ...*logSegment) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, seg := range segments {
		seg.keepAsIs = true
	}
	return errKeptAsIs
}

// swap puts a durable file into the log, in the place of the run that has the same
// frames. It reports false if part of the run has been trimmed.
func (s *Slot) swap(old run, layout scan.Layout) bool {
	s.trimMu.Lock()
	defer s.trimMu.Unlock()
	s.syncMu.Lock() // so that no sync is left holding a reference to the run
	s.mu.Lock()
	seg := s.adopt(layout)
	replaced := s.log.replace(old, seg)
	var records []sidefile.Record
	if replaced {
		records = append(records, s.log.record(seg))
		for _, gone := range old {
			records = append(records, sidefile.Record{Kind: sidefile.RecordRemoved, Key: sidefile.NameKey(gone.Name)})
		}
		s.leaveOver(old, old.size()-layout.Size)
	} else {
		s.store.Forget(seg.file)
	}
	s.mu.Unlock()
	s.syncMu.Unlock()
	if replaced {
		s.index.Add(records...)
	}
	return replaced
}

// leaveOver hands a run's files to the next trim. The space that their replacement
// saves goes on counting against the cap until they are gone. The caller holds s.mu.
func (s *Slot) leaveOver(old run, saved int64) {
	s.log.unfreed = s.store.Adopt("", max(0, saved))
	for _, seg := range old {
		s.store.Forget(seg.file)
		s.log.leftovers = append(s.log.leftovers, seg.file)
	}
}

// disown hands the next trim a file that did not get into the log, but may have got
// into the folder.
func (s *Slot) disown(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log.leftovers = append(s.log.leftovers, s.store.Adopt(name, 0), s.store.Adopt(name+vfs.TempSuffix, 0))
}

// removeLeftovers durably removes the files that a compaction has left over, once none
// is in use. The caller holds s.trimMu.
func (s *Slot) removeLeftovers() error {
	s.mu.Lock()
	files := s.log.leftovers
	ready := len(files) > 0 && !s.log.compacting
	s.mu.Unlock()
	if !ready {
		return nil
	}
	for _, file := range files {
		if file.InUse() {
			return nil
		}
	}
	for _, file := range files {
		if err := file.Remove(); err != nil {
			return err
		}
	}
	if err := s.dir.Sync(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log.leftovers = nil
	if s.log.unfreed != nil {
		s.store.Forget(s.log.unfreed)
		s.log.unfreed = nil
	}
	return nil
}

// lowerFence removes the fence if no compacted file is left. The caller holds s.trimMu.
func (s *Slot) lowerFence() error {
	s.mu.Lock()
	needless := !s.log.compacting && s.fence.Present && len(s.log.leftovers) == 0 && !s.log.hasCompacted()
	s.mu.Unlock()
	if !needless {
		return nil
	}
	return s.fence.Lower()
}
