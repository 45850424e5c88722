package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/ferry"
)

// A Handle is one owner's use of a core. Package sender documents its methods.
type Handle struct {
	row     batch.Row // only the owner's goroutine touches it
	core    *Core
	account ferry.Account
	lender  Lender

	// Guarded by core.mu.
	closed    bool
	evicted   bool          // it may wait for space no longer
	interrupt chan struct{} // wakes the owner from a wait for space
}

// A Lender gives a handle its core.
type Lender interface {
	// Return takes the core back from a handle that has closed. Its result
	// includes h.Untold(), taken before anyone else has the core.
	Return(ctx context.Context, h *Handle) error
	// Returned waits for whatever of Return a second Close should see done.
	Returned(ctx context.Context) error
	// Patience returns how long a closing handle may wait for space.
	Patience() time.Duration
}

// NewHandle returns a handle, to be given a core by [Core.Lend].
func NewHandle() *Handle {
	h := new(Handle)
	h.row.Init()
	return h
}

// Lend makes h the core's next handle. The last one must be closed.
func (c *Core) Lend(h *Handle, lender Lender, failFast bool) *Handle {
	h.core, h.lender = c, lender
	c.Enroll(&h.account, c.cfg.FailOnRejection.Or(failFast))
	return h
}

// Row returns the row being built.
func (h *Handle) Row() *batch.Row { return &h.row }

// Stats describes the handle's slot.
func (h *Handle) Stats() ferry.Stats { return h.core.Stats() }

// Resume clears a failure set by fail_on_rejection.
func (h *Handle) Resume() { h.account.Resume() }

// usable needs core.mu.
func (h *Handle) usable() error {
	if h.closed {
		return ferry.ErrClosed
	}
	return h.core.Halted()
}

// admit makes sure that the batch may take more rows. If it is past a limit, a
// bulk write flushes it even with auto_flush=off, as nothing else would bound
// its memory. It needs core.mu.
func (h *Handle) admit(ctx context.Context, bulk bool) error {
	c := h.core
	if err := h.usable(); err != nil {
		return err
	}
	if failure := h.account.Failure(); failure != nil {
		return failure
	}
	if c.due() && !c.cfg.AutoFlush && !bulk {
		return fmt.Errorf("%w: unflushed rows have reached max_buf_size; call Flush", ErrBackpressure)
	}
	if c.overdue && c.cfg.AutoFlush || c.due() {
		if err := h.publishWaiting(ctx, false, c.cfg.AppendDeadline); err != nil {
			return err
		}
	}
	if c.batch.Len() == 0 {
		c.begin()
	}
	return nil
}

// autoFlush needs core.mu. The rows have been taken whatever comes of it: after
// a failure, the next call waits or fails before it takes any.
func (c *Core) autoFlush() {
	if c.due() {
		if c.overdue = true; c.cfg.AutoFlush {
			_ = c.publish(false)
		}
	}
}

// End ends the row being built, and returns nil if it took it.
func (h *Handle) End(ctx context.Context) error { return h.end(ctx, false) }

func (h *Handle) end(ctx context.Context, bulk bool) (err error) {
	c := h.core
	c.mu.Lock()
	if h.closed || c.overdue || c.batch.Len() == 0 || c.Halted() != nil || h.account.Failure() != nil {
		err = h.admit(ctx, bulk)
	}
	if err == nil {
		if err = c.batch.Add(&h.row); c.due() {
			c.autoFlush()
		}
	}
	c.mu.Unlock()
	h.row.Reset()
	return err
}

// ErrMidRow refuses a whole row, or many, while one is being built.
var ErrMidRow = fmt.Errorf("%w: the row started with Table has not been ended", batch.ErrInvalidRow)

// maxRun is how many rows are appended at a time. It keeps their structs in the
// processor's cache from one column to the next, and Close from waiting long.
const maxRun = 1024

// Write appends n rows of the vectors, and returns how many it took.
func (h *Handle) Write(ctx context.Context, table string, vectors []batch.Vector, base unsafe.Pointer, n int) (int, error) {
	if h.row.Started() {
		return 0, ErrMidRow
	}
	if n == 1 {
		h.row.Stage(table, vectors, base, 0)
		if err := h.end(ctx, true); err != nil {
			return 0, rowError(0, err)
		}
		return 1, nil
	}
	c := h.core
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := h.usable(); err != nil {
		return 0, err
	}
	inRuns := c.batch.StartRuns(table, vectors, n)
	for i, pause := 0, maxRun; i < n; {
		if i >= pause {
			c.mu.Unlock()
			pause = i + maxRun
			c.mu.Lock()
			if err := ctx.Err(); err != nil {
				return i, err
			}
		}
		if err := h.admit(ctx, true); err != nil {
			return i, err
		}
		took := 0
		if inRuns {
			took = c.batch.AddRun(vectors, base, i, min(n-i, maxRun, c.flushRows-c.batch.Len()), c.flushBytes-c.batch.Size())
		}
		if took == 0 {
			h.row.Stage(table, vectors, base, i)
			err := c.batch.Add(&h.row)
			if h.row.Reset(); err != nil {
				return i, rowError(i, err)
			}
			took = 1
		}
		i += took
		c.autoFlush()
	}
	return n, nil
}

// rowError says which row of a call is invalid.
func rowError(i int, err error) error {
	if errors.Is(err, batch.ErrInvalidRow) {
		return fmt.Errorf("row %d: %w", i, err)
	}
	return err
}

// Publish puts the finished rows into the slot and commits. The claim can be
// waited for only if it is wanted.
func (h *Handle) Publish(ctx context.Context, wanted bool) (ferry.Claim, error) {
	c := h.core
	c.mu.Lock()
	defer c.mu.Unlock()
	err := h.usable()
	if err == nil {
		err = h.publishWaiting(ctx, true, c.cfg.AppendDeadline)
	}
	if err != nil {
		return ferry.Claim{To: -1}, err
	}
	return c.Claim(&h.account, wanted), nil
}

// Drain flushes, and waits until every frame in the slot is resolved.
func (h *Handle) Drain(ctx context.Context) error {
	claim, err := h.Publish(ctx, false)
	if err != nil {
		return err
	}
	return Join(h.core.Await(ctx, claim.To), h.core.Untold(&h.account))
}

// Join is errors.Join that leaves a single error as it is, for callers who
// compare or assert it.
func Join(a, b error) error {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return errors.Join(a, b)
}

// Rollback forgets the row being built, the batch and the open transaction.
func (h *Handle) Rollback() error {
	h.row.Reset()
	c := h.core
	c.mu.Lock()
	defer c.mu.Unlock()
	if h.closed {
		return ferry.ErrClosed
	}
	c.discard()
	c.open = false
	return Join(c.Halted(), c.Rollback())
}

// Close saves the finished rows and gives the core back. A later call returns
// nil.
func (h *Handle) Close(ctx context.Context) error {
	c := h.core
	c.mu.Lock()
	if h.closed {
		c.mu.Unlock()
		return h.lender.Returned(ctx)
	}
	h.closed = true
	h.wake()
	err := h.save(ctx)
	c.mu.Unlock()
	return Join(err, h.lender.Return(ctx, h))
}

// Evict is Close for the lender. If the owner is in Close already, and waiting
// for space, that wait ends with ctx.
func (h *Handle) Evict(ctx context.Context) error {
	c := h.core
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		h.evicted = true
		h.wake()
	})
	return h.Close(ctx)
}

// wake needs core.mu.
func (h *Handle) wake() {
	if h.interrupt != nil {
		close(h.interrupt)
		h.interrupt = nil
	}
}

// Untold returns the rejections that Close must report.
func (h *Handle) Untold() error {
	if h.core.cfg.ErrorHandler != nil {
		return nil
	}
	return h.core.Untold(&h.account)
}

// save leaves the batch empty and no transaction open. It needs core.mu.
func (h *Handle) save(ctx context.Context) error {
	c := h.core
	if c.batch.Len() == 0 && !c.open {
		return nil
	}
	if !c.cfg.Transaction {
		err := h.publishWaiting(ctx, false, h.lender.Patience())
		if err != nil {
			err = c.Lose(int64(c.batch.Len()), err)
			c.discard()
		}
		return err
	}

	if !c.cfg.DropOldest { // good rows must not make way for these
		_ = c.publish(false) // what does not fit is archived from memory
	}
	dict, n := c.Dictionary(), c.batch.Len()
	rows, err := c.batch.Take(dict.Len())
	c.overdue, c.open = false, false
	lost := c.Lose(int64(n-len(rows)), err)
	report, err := c.Abandon(rows)
	if report != nil && c.cfg.ErrorHandler == nil {
		err = Join(report, err)
	}
	return Join(lost, err)
}

// Close stops the core, as [ferry.Ferry.Close] does. Its handle must be closed.
func (c *Core) Close(ctx context.Context, patience time.Duration) error {
	c.mu.Lock()
	if c.timer != nil {
		c.timer.Stop() // if it has fired, it finds the batch empty
	}
	c.mu.Unlock()
	return c.Ferry.Close(ctx, patience)
}
