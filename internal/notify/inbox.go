package notify

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A note is one call to an observer.
type note struct {
	call  func()
	vital bool
}

// An inbox runs notes in order, on a goroutine that exists only while there are
// any. Posting never blocks.
type inbox struct {
	capacity int
	panicked func(cause any) // any, as that is what recover returns

	mu      sync.Mutex
	notes   []note
	idle    chan struct{} // nil with no goroutine; closed when it ends
	started time.Time     // of the present call
	closed  bool
}

// post queues n. In a full inbox a vital note takes the place of the oldest
// ordinary one. It reports whether any note was dropped.
func (b *inbox) post(n note) (dropped bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return true
	}
	if dropped = len(b.notes) >= b.capacity; dropped {
		i := slices.IndexFunc(b.notes, func(old note) bool { return !old.vital })
		if i < 0 || !n.vital {
			return true
		}
		b.notes = slices.Delete(b.notes, i, i+1)
	}
	b.notes = append(b.notes, n)
	if b.idle == nil {
		b.idle, b.started = make(chan struct{}), time.Now()
		go b.run()
	}
	return dropped
}

func (b *inbox) run() {
	finished := false
	defer func() {
		if finished {
			return
		}
		// The observer panicked or ended the goroutine. Carry on in another.
		if cause := recover(); cause != nil {
			b.panicked(cause)
		}
		go b.run()
	}()
	for n, ok := b.next(); ok; n, ok = b.next() {
		n.call()
	}
	finished = true
}

func (b *inbox) next() (note, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.notes) == 0 {
		close(b.idle)
		b.idle, b.notes = nil, nil
		return note{}, false
	}
	n := b.notes[0]
	b.notes[0] = note{}
	b.notes, b.started = b.notes[1:], time.Now()
	return n, true
}

// Limits on how long close waits for an observer.
const (
	stuckAfter = time.Second           // for one call, which may itself be in Close
	lastChance = 50 * time.Millisecond // once the context has ended
)

// close waits for the queued notes, unless the observer is stuck or ctx ends.
// It returns the number that will never be run.
func (b *inbox) close(ctx context.Context) (dropped int) {
	for waiting := true; waiting; {
		b.mu.Lock()
		idle, left := b.idle, stuckAfter-time.Since(b.started)
		b.mu.Unlock()
		if idle == nil || left <= 0 {
			break
		}
		expired := ctx.Done()
		if ctx.Err() != nil {
			expired, left, waiting = nil, lastChance, false
		}
		select {
		case <-idle:
		case <-expired:
		case <-time.After(left):
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	dropped, b.notes, b.closed = len(b.notes), nil, true
	return dropped
}
