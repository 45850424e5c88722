package writer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/qferry/qferry/internal/await"
	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/queue"
)

// A Handle is one owner's use of a core. Package sender documents its methods.
type Handle struct {
	row     batch.Row // only the owner's goroutine touches it
	guard   guard
	core    *Core
	account queue.Account
	lender  Lender
	closing atomic.Bool // Close has been called

	// Guarded by core.mu.
	closed    bool
	evicted   bool          // it may wait for space no longer
	unended   bool          // Table has found a row open, and no error has said so yet
	interrupt chan struct{} // wakes the owner from a wait for space; nil unless it is in one
	misuse    error         // set once two goroutines have used it
}

// NewHandle returns a handle, to be given a core by [Core.Lend].
func NewHandle() *Handle {
	h := new(Handle)
	h.row.Init()
	return h
}

// Lend makes h the core's next handle. The last one must be closed.
func (c *Core) Lend(h *Handle, lender Lender, failFast bool) *Handle {
	h.core = c
	h.lender = lender
	c.Queue.SetOwner(&h.account, c.opts.failOnRejection.Or(failFast))
	return h
}

// Row returns the row being built.
func (h *Handle) Row() *batch.Row { return &h.row }

// Stats describes the handle's slot.
func (h *Handle) Stats() queue.Stats { return h.core.Queue.Stats() }

// Resume clears a failure set by fail_on_rejection.
func (h *Handle) Resume() { h.account.Resume() }

// usable returns why the handle takes no more calls, or nil. It needs core.mu.
func (h *Handle) usable() error {
	if h.closed {
		return queue.ErrClosed
	}
	if h.misuse != nil {
		return h.misuse
	}
	return h.core.Queue.Halted()
}

// makeRoom makes sure that the batch may take more rows. If it is past a limit, a
// bulk write flushes it even with auto_flush=off, as nothing else would bound
// its memory. It needs core.mu.
func (h *Handle) makeRoom(ctx context.Context, bulk bool) error {
	c := h.core
	if err := h.usable(); err != nil {
		return err
	}
	if failure := h.account.Failure(); failure != nil {
		return failure
	}
	if c.due() && !c.opts.autoFlush && !bulk {
		return fmt.Errorf("%w: unflushed rows have reached max_buf_size; call Flush", ErrBackpressure)
	}
	if c.overdue && c.opts.autoFlush || c.due() {
		if err := h.publishWaiting(ctx, false, c.opts.appendDeadline); err != nil {
			return err
		}
	}
	if c.batch.Len() == 0 {
		c.begin()
	}
	return nil
}

// End ends the row being built, and returns nil if it took it.
func (h *Handle) End(ctx context.Context) error { return h.end(ctx, false) }

func (h *Handle) end(ctx context.Context, bulk bool) (err error) {
	c := h.core
	ticket := h.guard.ticket()
	c.mu.Lock()
	if h.closed || h.misuse != nil || c.overdue || c.batch.Len() == 0 || c.Queue.Halted() != nil || h.account.Failure() != nil {
		err = h.makeRoom(ctx, bulk)
	}
	if err == nil {
		err = c.batch.Add(&h.row)
	}
	h.release(ticket)
	if h.guard.watching > 0 || h.guard.overlapped(ticket) {
		err = h.endInDoubt(ticket, bulk, err)
	}
	if c.due() && err == nil { // the check is inlined, and the call is not
		c.flushIfDue()
	}
	c.mu.Unlock()
	return err
}

// ErrMidRow refuses a whole row, or many, while one is being built.
var ErrMidRow = fmt.Errorf("%w: the row started with Table has not been ended", batch.ErrInvalidRow)

// Write appends n rows of the vectors, and returns how many it took.
func (h *Handle) Write(ctx context.Context, table string, vectors []batch.Vector, base unsafe.Pointer, n int) (int, error) {
	ticket, alone := h.guard.claim(callClaim)
	if !alone || h.row.Started() {
		return 0, h.refuseWrite(ticket)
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
	defer h.release(ticket)
	if err := h.usable(); err != nil {
		return 0, err
	}
	inRuns := c.batch.StartRuns(table, vectors, n)
	for i, pause := 0, batch.MaxRun; i < n; {
		if i >= pause { // so that Close does not wait long
			c.mu.Unlock()
			pause = i + batch.MaxRun
			c.mu.Lock()
			if err := await.Context(ctx).Err(); err != nil {
				return i, err
			}
		}
		if err := h.makeRoom(ctx, true); err != nil {
			return i, err
		}
		took := 0
		if inRuns {
			took = c.batch.AddRun(vectors, base, i, min(n-i, c.opts.flushRows-c.batch.Len()), c.opts.flushBytes-c.batch.Size())
		}
		if took == 0 {
			h.row.Stage(table, vectors, base, i)
			err := c.batch.Add(&h.row)
			h.row.Reset()
			if err != nil {
				return i, rowError(i, err)
			}
			took = 1
		}
		if h.guard.overlapped(ticket) {
			return i, h.stopForConcurrentUse(took)
		}
		i += took
		c.flushIfDue()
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

// Publish puts the finished rows into the slot and commits. The receipt can be
// waited for only if it is wanted.
func (h *Handle) Publish(ctx context.Context, wanted bool) (queue.Receipt, error) {
	c := h.core
	c.mu.Lock()
	defer c.mu.Unlock()
	err := h.usable()
	if err == nil && h.unended { // a row that is merely open may still be ended
		h.unended = false
		err = ErrUnended
	}
	if err == nil {
		err = h.publishWaiting(ctx, true, c.opts.appendDeadline)
	}
	if err != nil {
		return queue.Receipt{To: -1, Err: fmt.Errorf("qferry: the Publish of this receipt failed: %w", err)}, err
	}
	receipt := c.Queue.Receipt(&h.account, wanted)
	if wanted {
		receipt.Rows = c.frames.Map()
	}
	c.frames.Reset()
	return receipt, nil
}

// Sync flushes, and waits until the handle's rows would survive a power cut.
func (h *Handle) Sync(ctx context.Context) error {
	if _, err := h.Publish(ctx, false); err != nil {
		return err
	}
	return h.core.Queue.Sync(await.Context(ctx), &h.account)
}

// Drain flushes, and waits until every frame in the slot is resolved.
func (h *Handle) Drain(ctx context.Context) error {
	receipt, err := h.Publish(ctx, false)
	if err != nil {
		return err
	}
	if err := h.core.Queue.Await(await.Context(ctx), receipt.To); err != nil {
		return err // beside a rejection, it would pass for a settled result
	}
	return h.core.Queue.TakeRejections(&h.account)
}

// Rollback forgets the row being built, the batch and the open transaction.
func (h *Handle) Rollback() error {
	c := h.core
	ticket, _ := h.guard.claim(callClaim)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !h.guard.onlyCall(ticket) {
		_ = h.stopForConcurrentUse(0) // usable returns it below
	}
	h.release(ticket)
	if h.closed {
		return queue.ErrClosed
	}
	c.discard()
	c.open = false
	if c.opts.transaction {
		c.frames.Reset()
	} else if !c.frames.Empty() {
		c.frames.Spoil() // the program cannot know how many of its rows were flushed before
	}
	return queue.Join(h.usable(), c.Queue.Rollback())
}
