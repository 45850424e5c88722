package queue

import (
	"time"

	"github.com/qferry/qferry/rejection"
)

// A Stall is one of the things that can be stuck at the same time.
type Stall int

// The stalls, the most telling first.
const (
	// StallHead means that the oldest group can be neither delivered nor retired.
	// It ends by itself when a group is.
	StallHead        Stall = iota
	stallUncommitted       // an open transaction cannot be archived
	stallDisk              // syncs or trims fail
	stallArchives          // the archives cannot be listed
	StallLink              // there is no connection
	stallSpace             // the slot takes no frames
	stallDropping          // rows have been dropped, and none delivered since
	stallTable             // the rows of some tables keep being refused; others move
	stallCount
)

// stalls holds the cause of each stall. It is plain state.
type stalls struct {
	causes [stallCount]*rejection.Error

	// These describe the latest report of stallSpace.
	spaceCategory rejection.Category
	spaceReported time.Time
}

// first returns the most telling cause, or nil.
func (s *stalls) first() error {
	for _, cause := range s.causes {
		if cause != nil {
			return cause
		}
	}
	return nil
}

// SetStall records in Stats why something is stuck, or with nil that it no longer
// is. It reports whether that is news: a stall began, or has another category.
func (q *Queue) SetStall(kind Stall, cause *rejection.Error) (news bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	old := q.mu.stalls.causes[kind]
	q.setStall(kind, cause)
	return cause != nil && (old == nil || old.Category != cause.Category)
}

// ReportStall is SetStall that also tells the handler, if it is news.
func (q *Queue) ReportStall(kind Stall, cause *rejection.Error) {
	if q.SetStall(kind, cause) {
		q.tell.Report(cause)
	}
}

// stallOnDisk reports err as a stall of this kind, or with nil ends that.
func (q *Queue) stallOnDisk(kind Stall, err error) {
	if err == nil {
		q.SetStall(kind, nil)
	} else {
		q.ReportStall(kind, q.tell.Stalled(rejection.Storage, err))
	}
}

// stallOnSpace records that the slot takes no frames. A slot that runs at its cap
// fills many times a second, so that is reported at most once a minute.
func (q *Queue) stallOnSpace(e *rejection.Error) {
	q.full.Store(true)
	q.mu.Lock()
	defer q.mu.Unlock()
	s := &q.mu.stalls
	q.setStall(stallSpace, e)
	if s.spaceCategory != e.Category || time.Since(s.spaceReported) >= time.Minute {
		s.spaceCategory = e.Category
		s.spaceReported = time.Now()
		q.tell.Report(e)
	}
}

// endSpaceStall notes that no rows are waiting for room any more.
func (q *Queue) endSpaceStall() {
	if q.full.Load() {
		q.full.Store(false)
		q.SetStall(stallSpace, nil)
	}
}

// WriteStall returns why the slot takes no frames, or nil. Stats shows that only
// while there is no other stall, and it is usually another that fills the slot.
func (q *Queue) WriteStall() error {
	if !q.full.Load() {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if cause := q.mu.stalls.causes[stallSpace]; cause != nil {
		return cause
	}
	return nil
}
