package slot

import (
	"errors"
	"slices"
	"sort"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/vfs"
)

// Writes and syncs go on succeeding when their file has been removed, so a slot has to look
// whether its files are still there. A look holds up no append. restore.go mends what it finds.

// A Depth says how much [Slot.CheckFiles] looks at.
type Depth uint8

// The depths.
const (
	// CheckSome looks at the lock, the side files, the active segment and, from one call
	// to the next, at each of the other segments in turn.
	CheckSome Depth = iota
	// CheckAll looks at every segment, and is the last look before Close. So a segment that
	// cannot be saved now is given up, unless [ErrFolderGone] says that all of them are lost.
	CheckAll
)

// segmentsPerCheck bounds the cost of [CheckSome] in a large backlog.
const segmentsPerCheck = 32

// CheckFiles makes sure that the slot's folder has its files. It puts back those that have been
// removed, renamed or replaced, in a new folder if need be, and [Slot.TakeIncident] then tells
// of that. After an error the owner should call it again. If that is from putting files back,
// appends fail until a call succeeds. Calls must not overlap one another or Close.
func (s *Slot) CheckFiles(depth Depth) error {
	err := s.restoreUnless(func() (bool, error) { return s.filesInPlace(depth) })
	if depth == CheckAll && s.mustRestore.Load() && !errors.Is(err, ErrFolderGone) {
		s.giveUpUnsaved()
	}
	return err
}

// checkBeforeSync is CheckFiles for just the segments that have something to sync.
func (s *Slot) checkBeforeSync() error {
	s.mu.Lock()
	segments := slices.DeleteFunc(slices.Clone(s.log.unsynced), (*logSegment).isSynced)
	s.mu.Unlock()
	return s.restoreUnless(func() (bool, error) { return s.segmentsInPlace(segments) })
}

// restoreUnless restores the folder if that is due, or if inPlace finds something amiss.
func (s *Slot) restoreUnless(inPlace func() (bool, error)) error {
	if s.opts.Volatile {
		return nil
	}
	if !s.mustRestore.Load() {
		if ok, err := inPlace(); ok || err != nil {
			return err
		}
	}
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	return explainFullDisk(s.dir, s.restore())
}

// filesInPlace reports whether nothing looks amiss. A trim or a rollback at the same time can
// make it say false.
func (s *Slot) filesInPlace(depth Depth) (bool, error) {
	if inPlace, err := s.fileLock.inPlace(); !inPlace {
		return false, err
	}
	// A timed check does not wait behind a producer's write, which may hang. The next one looks.
	if depth == CheckAll || !s.dictFiles.Busy() {
		if displaced, err := s.displacedSideFiles(); len(displaced) > 0 || err != nil {
			return false, err
		}
	}
	s.mu.Lock()
	segments := s.log.segmentsToCheck(depth)
	s.mu.Unlock()
	return s.segmentsInPlace(segments)
}

// segmentsInPlace reports whether none of these segments needs restoring.
func (s *Slot) segmentsInPlace(segments []*logSegment) (bool, error) {
	for _, seg := range segments {
		if state, err := s.checkSegment(seg); state != fileInPlace {
			return false, err
		}
	}
	return true, nil
}

// segmentsToCheck returns the segments whose turn it is, and the newest.
func (l *logState) segmentsToCheck(depth Depth) []*logSegment {
	n := len(l.segments)
	if depth == CheckAll || n <= segmentsPerCheck {
		return slices.Clone(l.segments)
	}
	first := sort.Search(n, func(i int) bool { return l.segments[i].End() > l.nextCheck }) % n
	turn := l.segments[first:min(first+segmentsPerCheck, n)]
	l.nextCheck = turn[len(turn)-1].End()
	if first+len(turn) == n { // the newest may grow, and would then have every turn
		l.nextCheck = 0
	}
	return append(slices.Clone(turn), l.segments[n-1])
}

// displacedSideFiles returns the names of the side files that are not as the slot left them.
func (s *Slot) displacedSideFiles() (names []string, err error) {
	names, err = s.dictFiles.Displaced()
	check := func(name string, inPlace func() (bool, error)) {
		if err != nil {
			return
		}
		var ok bool
		ok, err = inPlace()
		if !ok && err == nil {
			names = append(names, name)
		}
	}
	check(folder.Watermark, s.watermark.InPlace)
	check(folder.Index, s.index.InPlace)

	s.mu.Lock()
	inherited := s.log.life.Inherited()
	hasInherited := len(s.log.inherited) > 0
	fenced := !s.log.compacting && s.log.hasCompacted()
	s.mu.Unlock()
	if hasInherited {
		check(inherited, func() (bool, error) { return s.dir.Has(inherited) })
	}
	if fenced {
		check(segstore.FenceName, func() (bool, error) { return segstore.FenceStands(s.dir) })
	}
	return names, err
}

// A fileState is what has become of a segment's file.
type fileState uint8

const (
	fileUnknown     fileState = iota // an error kept it from being told
	fileInPlace                      // or it is no longer needed
	fileDisplaced                    // its name leads to nothing, or to another file
	fileOverwritten                  // it takes appends, and has lost bytes that were written to it
)

// checkSegment looks at a segment's file. That a sealed one has been overwritten or replaced is
// left to the cursor that reads it.
func (s *Slot) checkSegment(seg *logSegment) (fileState, error) {
	s.mu.Lock()
	active := !seg.sealed
	needed := !seg.Missing() && (active || !s.log.isResolved(seg))
	written := [...]scan.Landmark{seg.checked, seg.committed}
	if active {
		seg.file.Retain()
		defer s.release(seg)
	}
	s.mu.Unlock()
	if !needed {
		return fileInPlace, nil
	}

	inPlace, err := seg.file.InPlace(active)
	switch {
	case err != nil:
		return fileUnknown, err
	case !inPlace:
		return fileDisplaced, nil
	case active && !stillHas(seg, written[:]):
		return fileOverwritten, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	seg.checked = written[1]
	return fileInPlace, nil
}

// stillHas reports whether a segment that is mapped has its header and these frames. Appending
// to a file that has been overwritten gives it the right last frame again, so it takes an
// earlier one to show that. A mapping that faults is left to the append or cursor that meets it.
func stillHas(seg *logSegment, frames []scan.Landmark) (has bool) {
	_, data := seg.file.Loaded()
	err := vfs.Guard(func() error {
		has = !segstore.Identity{Base: seg.Base, Created: seg.Created}.HeaderIsAnothers(data)
		for _, frame := range frames {
			has = has && (frame == scan.Landmark{} || frame.StandsIn(data))
		}
		return nil
	})
	return has || data == nil || errors.Is(err, vfs.ErrFault)
}

// restoreIfDisplaced restores the folder if the active segment's file is not in it or, with no
// such segment, if the lock is not. That is cheap enough for each durable flush and each new
// segment. It notices a missing folder too. The caller holds s.appendMu.
func (s *Slot) restoreIfDisplaced() error {
	if s.opts.Volatile {
		return nil
	}
	if active := s.tail.active; active != nil {
		if state, err := s.checkSegment(active); state == fileInPlace || err != nil {
			return err
		}
	} else if inPlace, err := s.fileLock.inPlace(); inPlace || err != nil {
		return err
	}
	return s.restore()
}
