package ferry

import (
	"context"
	"errors"
	"log/slog"

	"github.com/qferry/qferry/internal/slot"
)

// Enroll makes a the owner of all frames from now on.
func (f *Ferry) Enroll(a *Account, failFast bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	a.first = f.slot.Committed() + 1
	a.from, a.failFast, f.mu.account = a.first, failFast, a
}

// Claim covers a's frames since its last claim. If it is not wanted, it cannot
// be waited for and costs no memory.
func (f *Ferry) Claim(a *Account, wanted bool) Claim {
	f.mu.Lock()
	defer f.mu.Unlock()
	c := f.mu.claim(a, f.slot.Committed(), wanted)
	c.ferry = f
	return c
}

// Untold returns the rejections of a's frames that no wait has returned.
func (f *Ferry) Untold(a *Account) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return a.tell()
}

// Wait returns nil once the server has accepted every frame of the claim.
func (c Claim) Wait(ctx context.Context) error {
	f := c.ferry
	if f == nil || c.To < c.From {
		return nil
	}
	err := f.Await(ctx, c.To)
	f.mu.Lock()
	defer f.mu.Unlock()
	rejected := c.verdict()
	if err != nil && rejected != nil {
		return errors.Join(rejected, err)
	} else if err != nil {
		return err
	}
	return rejected
}

// Drain waits until every whole group now in the slot is resolved.
func (f *Ferry) Drain(ctx context.Context) error { return f.Await(ctx, f.slot.Committed()) }

// Await waits until the frames up to fsn are resolved.
func (f *Ferry) Await(ctx context.Context, fsn int64) error {
	for {
		f.mu.Lock()
		if f.mu.acked >= fsn {
			f.mu.Unlock()
			return nil
		}
		closed, changed := f.mu.closed, f.changes()
		f.mu.Unlock()
		switch halted := f.Halted(); {
		case closed && halted != nil:
			return errors.Join(ErrClosed, halted)
		case closed:
			return ErrClosed
		case halted != nil:
			return halted
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Changes returns a channel that is closed when frames are resolved, space may
// have come free, or the ferry halts or closes.
func (f *Ferry) Changes() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.changes()
}

// changes, broadcast and advance need f.mu.
func (f *Ferry) changes() chan struct{} {
	if f.mu.changed == nil {
		f.mu.changed = make(chan struct{})
	}
	if f.resting.Load() && f.mu.sent < f.slot.Committed() {
		signal(f.wake)
	}
	return f.mu.changed
}

func (f *Ferry) broadcast() {
	if f.mu.changed != nil {
		close(f.mu.changed)
		f.mu.changed = nil
	}
}

// advance moves the watermark to fsn.
func (f *Ferry) advance(fsn int64, a slot.Amount) {
	if err := f.slot.Resolve(fsn, a); err != nil && !f.mu.markFailed {
		f.mu.markFailed = true
		f.log(slog.LevelWarn, "acks cannot be recorded, so a restart may send rows again", slog.Any("error", err))
	}
	f.mu.resolve(fsn)
	f.mu.stalls[stallHead] = nil
	f.broadcast()
}
