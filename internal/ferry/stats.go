package ferry

import (
	"cmp"
	"errors"
	"time"

	"github.com/qferry/qferry/rejection"
)

// Stats is sender.Stats, which documents the fields.
type Stats struct {
	RowsPublished, RowsRecovered, RowsAcked, RowsRejected, RowsLost int64

	BacklogRows, BacklogBytes, BufferBytes, BufferLimit int64
	OldestPending                                       time.Duration
	PublishedFSN, ResolvedFSN                           int64

	Connected, Halted bool
	Stall             error

	Reconnects, FramesReplayed, BackpressureWaits int64
	Archives, ArchivesPruned                      int64
	DamagedFrames, DamagedFiles                   int64
	UncleanShutdown                               bool
	DroppedNotifications                          int64
}

// A stallKind is one of the things that can be stuck at the same time, the most
// telling first.
type stallKind int

const (
	stallHead      stallKind = iota // the oldest group can be neither delivered nor retired
	stallAbandoned                  // an open transaction cannot be archived
	stallDisk                       // syncs or trims fail
	stallLink                       // there is no connection
	stallSpace                      // the slot takes no frames
	stallKinds
)

// setStall records why something is stuck, or with nil that it no longer is.
// It reports whether that is news: a stall began, or has another kind of cause.
func (f *Ferry) setStall(kind stallKind, cause error) (news bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	old := f.mu.stalls[kind]
	f.mu.stalls[kind] = cause
	return cause != nil && (old == nil || categoryOf(old) != categoryOf(cause))
}

func categoryOf(err error) rejection.Category {
	if e, ok := errors.AsType[*rejection.Error](err); ok {
		return e.Category
	}
	return 0
}

// count changes the counters.
func (f *Ferry) count(change func(*Stats)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.mu.stats)
}

// Stats returns a consistent snapshot.
func (f *Ferry) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	s, st := f.mu.stats, f.slot.State()
	s.RowsPublished += st.Published
	s.PublishedFSN, s.ResolvedFSN = st.Committed, st.Acked
	s.BufferBytes, s.BufferLimit = st.DiskBytes, f.cfg.MaxTotalBytes
	if !f.mu.closed || !f.slot.Volatile {
		s.BacklogRows, s.BacklogBytes = st.Pending.Rows, st.Pending.Bytes
		if !st.Oldest.IsZero() {
			s.OldestPending = max(0, time.Since(st.Oldest))
		}
	}
	s.Stall = f.Halted()
	if s.Halted = s.Stall != nil; !s.Halted && !f.mu.closed {
		s.Stall = cmp.Or(f.mu.stalls[:]...)
	}
	s.DroppedNotifications = f.hub.Dropped()
	return s
}

// AddCounters adds to s what only ever grows in t.
func (s *Stats) AddCounters(t Stats) {
	s.RowsPublished += t.RowsPublished
	s.RowsRecovered += t.RowsRecovered
	s.RowsAcked += t.RowsAcked
	s.RowsRejected += t.RowsRejected
	s.RowsLost += t.RowsLost
	s.Reconnects += t.Reconnects
	s.FramesReplayed += t.FramesReplayed
	s.BackpressureWaits += t.BackpressureWaits
	s.Archives += t.Archives
	s.ArchivesPruned += t.ArchivesPruned
	s.DamagedFrames += t.DamagedFrames
	s.DamagedFiles += t.DamagedFiles
	s.UncleanShutdown = s.UncleanShutdown || t.UncleanShutdown
}

// Add makes s describe t's slot as well. FSNs have no sum, and are left alone.
func (s *Stats) Add(t Stats) {
	s.AddCounters(t)
	s.BacklogRows += t.BacklogRows
	s.BacklogBytes += t.BacklogBytes
	s.BufferBytes += t.BufferBytes
	s.BufferLimit += t.BufferLimit
	s.OldestPending = max(s.OldestPending, t.OldestPending)
	s.Connected = s.Connected || t.Connected
	if s.Stall == nil || t.Halted && !s.Halted {
		s.Stall = t.Stall
	}
	s.Halted = s.Halted || t.Halted
}
