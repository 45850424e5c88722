// Package backoff spaces out retries.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Pace is the pause before reconnecting after a retirement or a refused probe.
// Those are progress, so it does not grow; it only keeps a long run of them
// from storming the server.
const Pace = 5 * time.Millisecond

// A Backoff yields growing pauses. It is plain state, for one goroutine.
type Backoff struct {
	initial, limit, ceiling time.Duration
}

// New returns a Backoff that starts at initial and never exceeds limit.
func New(initial, limit time.Duration) Backoff {
	limit = max(limit, 1)
	initial = min(max(initial, 1), limit)
	return Backoff{initial: initial, limit: limit, ceiling: initial}
}

// Next returns a pause from the upper half of a range that doubles at each
// call. The jitter keeps senders that failed together from retrying together.
func (b *Backoff) Next() time.Duration {
	d := b.ceiling
	b.ceiling += min(d, b.limit-d)
	return d - rand.N(d/2+1)
}

// Reset starts again from the initial pause.
func (b *Backoff) Reset() { b.ceiling = b.initial }

// Sleep waits for d and returns nil, or returns ctx.Err() as soon as ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	if err := ctx.Err(); err != nil || d <= 0 {
		return err
	}
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
