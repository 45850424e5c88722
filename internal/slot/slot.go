// Package slot stores an ordered queue of QWP frames in a folder of segment
// files, with the watermark below which they are resolved and the dictionary
// that their symbols need. docs/format.md describes the files.
//
// Frames have consecutive sequence numbers (FSNs), in three runs:
//
//	… acked ] ( pending: whole groups … committed ] ( the open group … last ]
//
// A group is what the server commits as one: an ordinary frame, or the deferred
// frames of a transaction and the frame that commits them. A frame is resolved
// once the server has accepted it or the owner has given it up.
//
// A Slot starts no goroutine and never waits for space. Its owner appends from
// one goroutine at a time, reads through cursors, and calls [Slot.Maintain]
// whenever [Slot.Chores] signals. It calls [Slot.CheckFiles] now and then, as
// nothing signals that someone has removed a file.
//
// This package is the live log. It is built on these, each of which imports only
// those after it:
//
//	recovery  reads a folder, and plans how it opens
//	segstore  creates, maps, syncs and removes segment files
//	compact   the format of a compacted file, which takes the place of segments
//	streams   rearranges frames so that they compress well
//	sidefile  reads and writes the other files
//	bookmark  keeps notes of how far the sources of rows have been read
//	scan      finds frames and damage in a segment's bytes
//	folder    names the files
package slot

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/qferry/qferry/internal/slot/bookmark"
	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/slot/sidefile"
	"github.com/qferry/qferry/internal/vfs"
)

// A Durability says when appended frames are synced to stable storage.
type Durability uint8

// The durabilities.
const (
	SyncNever     Durability = iota // the kernel writes frames back in its own time
	SyncOnRequest                   // in [Slot.Sync] and [Slot.Close]
	SyncEachGroup                   // also before an append that ends a group returns
)

// Options say where a slot is and how it behaves.
type Options struct {
	FS  vfs.FS
	Dir string
	// Volatile marks an FS that ends with the process. Side files are left out,
	// and nothing is synced.
	Volatile bool
	// SegmentBytes is the usual size of a segment, and MaxBytes the cap on all.
	SegmentBytes int64
	MaxBytes     int64
	Durability   Durability
	// Reserve keeps about one segment of disk aside; see [Slot.WithReserve].
	Reserve bool
	// Compact lets [Slot.Compact] work. Without it, Open expands any compacted files.
	Compact bool
	// Bookmark, unless it is nil, gives the bookmark of each frame. It needs SyncEachGroup, and
	// frames that each commit by themselves.
	Bookmark bookmark.Func
	// NewLife, unless it is nil, takes the place of [folder.NewLife]. Tests use it.
	NewLife func() folder.Life
}

func (o *Options) newLife() folder.Life {
	if o.NewLife != nil {
		return o.NewLife()
	}
	return folder.NewLife()
}

// A Slot is an open slot folder. It is safe for concurrent use.
type Slot struct {
	// These do not change once Open or Inspect has returned.
	opts      Options
	dir       folder.Dir
	epoch     uuid.UUID
	fileLock  *folderLock // nil if the slot is only inspected
	inspected bool
	live      bool          // it is inspected while another process may be writing
	chores    chan struct{} // see Chores
	store     *segstore.Store
	// These three are nil, and store nothing, if the slot is volatile or inspected.
	index     *sidefile.IndexWriter
	dictFiles *sidefile.DictionaryWriter
	watermark *sidefile.WatermarkWriter

	// appendMu is held to append, roll back or close. It guards tail.
	appendMu sync.Mutex
	tail     tail
	// eraseFailed tells Maintain, without appendMu, that tail.erasures needs it.
	eraseFailed atomic.Bool

	// startedSyncing is set by StartSyncing, under mu.
	startedSyncing atomic.Bool

	// mustRestore is set while the folder may lack files that restore would write, and
	// lockedOut while it is not even locked, so that nothing in it may be changed. Both
	// change under appendMu.
	mustRestore, lockedOut atomic.Bool

	// trimMu is held while segments are taken out of the log, at either end.
	trimMu sync.Mutex
	// fence belongs to Compact while log.compacting is set, and else to trimMu.
	fence segstore.Fence
	// syncMu is held while segments are synced, cut short or zeroed, so that a
	// sync never vouches for bytes that a rollback has changed meanwhile.
	syncMu sync.Mutex

	// mu guards log and the segments in it. It is never held across a system call.
	mu  sync.Mutex
	log logState
}

// State is a snapshot of a slot.
type State struct {
	// Frames up to Acked are resolved, those up to Committed are pending, and
	// those up to Last are the open group.
	Acked, Committed, Last int64
	Pending, Open          Amount
	// Published counts the rows that have become pending since Open.
	Published int64
	// DiskBytes is what counts against the cap.
	DiskBytes int64
	// Oldest is about when the oldest pending frame was written, or zero.
	Oldest time.Time
}

// State returns the slot's present state.
func (s *Slot) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := &s.log
	return State{
		Acked: l.acked, Committed: l.committed, Last: l.last, Pending: l.pending, Open: l.open,
		Published: l.published, DiskBytes: s.store.DiskBytes(), Oldest: l.oldestPending(),
	}
}

// Acked returns the watermark: every frame up to it is resolved.
func (s *Slot) Acked() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.acked
}

// Committed returns the last frame of the newest whole group.
func (s *Slot) Committed() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.committed
}

// allSegments returns the segments that are in the log now, oldest first.
func (s *Slot) allSegments() []*logSegment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.log.segments)
}

// Epoch changes whenever the slot's FSNs restart.
func (s *Slot) Epoch() uuid.UUID { return s.epoch }

// stamp returns what the index and the watermark say of whose frames they are about.
func (s *Slot) stamp() sidefile.Stamp {
	s.mu.Lock()
	defer s.mu.Unlock()
	return sidefile.Stamp{Life: s.log.life, Epoch: s.epoch}
}

// MaxBytes returns the slot's cap. For an inspected slot that is the cap which its
// last owner recorded, or 0 if unknown.
func (s *Slot) MaxBytes() int64 { return s.opts.MaxBytes }

// Resolve moves the watermark to fsn, the end of a pending group, over frames that
// add up to a. If fsn is pending it moves even if there is an error, which then
// means only that a later start may send those frames again.
func (s *Slot) Resolve(fsn int64, a Amount) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.log.resolve(fsn, a); err != nil {
		return err
	}
	// This is inside the lock so that a trim never sees an ack that the file lacks.
	err := s.watermark.Store(fsn)
	if oldest := s.log.segments[0]; err != nil || oldest.sealed && s.log.isResolved(oldest) {
		s.signalChore()
	}
	return err
}

// OldestSegmentEnd returns the last pending frame of the oldest segment: the
// watermark must reach it before any space comes free. It returns false if
// that segment has no pending frame.
func (s *Slot) OldestSegmentEnd() (int64, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.log.segments) == 0 {
		return 0, false
	}
	end := min(s.log.segments[0].End()-1, s.log.committed)
	return end, end > s.log.acked
}
