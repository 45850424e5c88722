// Package writer joins a batch to a ferry: it decides when rows go into the
// slot, and waits when they cannot.
//
// A [Core] lasts as long as its slot is open. A [Handle] is one owner's use of
// it: a whole sender's life, or one lease. Packages sender and pool share them
// here, so that neither needs an exported way into the other.
package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/ferry"
	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/internal/slot"
)

// ErrBackpressure is documented in package sender.
var ErrBackpressure = errors.New("qferry: no room for more rows")

// A Core is an open slot with the rows on their way into it.
type Core struct {
	*ferry.Ferry
	cfg                   *config.Config
	flushRows, flushBytes int

	// mu is taken once a row, and shared with the idle timer and with Close. It
	// is never held while waiting.
	mu      sync.Mutex
	batch   *batch.Batch
	since   time.Time // of the batch's first row
	overdue bool      // the batch should be in the slot, and is not
	open    bool      // the slot holds frames of an open transaction
	timer   *time.Timer
	armed   bool
}

// Open opens the slot called name and starts to drain it.
func Open(ctx context.Context, cfg *config.Config, name string, hub *notify.Hub, mode config.InitialConnect, lifetime time.Duration) (*Core, error) {
	f, err := ferry.Open(ctx, cfg, name, hub)
	if err != nil {
		return nil, err
	}
	if err := f.Start(ctx, mode, lifetime); err != nil {
		return nil, errors.Join(err, f.Close(ctx, 0))
	}
	size := func(n int64) int { return int(min(cmp.Or(n, math.MaxInt), math.MaxInt)) }
	return &Core{
		Ferry: f, cfg: cfg,
		flushRows: size(int64(cfg.AutoFlushRows)), flushBytes: min(size(cfg.AutoFlushBytes), size(cfg.MaxBufSize)),
		batch: batch.New(batch.Options{
			MaxNameLen: cfg.MaxNameLen, MaxSymbols: cfg.MaxSymbols,
			InitialSize: int(min(cfg.InitBufSize, math.MaxInt32)), Deferred: cfg.Transaction,
		}, f.Dictionary().List),
	}, nil
}

// WarnOfNoArchives says, if it is so by default, that rejected rows will not be saved.
func WarnOfNoArchives(cfg *config.Config, hub *notify.Hub) {
	if cfg.DLQ && cfg.DLQDir == "" {
		hub.Log(slog.LevelWarn, "with no sf_dir and no dlq_dir, rejected rows will have no copy on disk")
	}
}

// All that follows needs c.mu.

// begin is called before the first row of a batch.
func (c *Core) begin() {
	c.batch.Limit, c.since = c.FrameLimit(), time.Now()
	if !c.armed && c.cfg.AutoFlushInterval > 0 {
		c.arm(c.cfg.AutoFlushInterval)
	}
}

// arm sets the idle timer. A flush leaves it running, since resetting it would
// cost more than a small flush does; it checks the batch's age when it fires.
func (c *Core) arm(d time.Duration) {
	if c.armed = true; c.timer == nil {
		c.timer = time.AfterFunc(d, c.tick)
	} else {
		c.timer.Reset(d)
	}
}

// retryPause is how often a full disk is tried: nothing signals that someone
// else has made room.
const retryPause = 100 * time.Millisecond

func (c *Core) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.armed = false; c.batch.Len() == 0 || c.Halted() != nil {
		return
	}
	if left := c.cfg.AutoFlushInterval - time.Since(c.since); left > 0 {
		c.arm(left)
	} else if c.publish(false) != nil { // the ferry has reported why
		c.arm(max(c.cfg.AutoFlushInterval, retryPause))
	}
}

// due reports whether the batch has reached a limit.
func (c *Core) due() bool { return c.batch.Len() >= c.flushRows || c.batch.Size() >= c.flushBytes }

// publish puts the batch into the slot, frame by frame, without waiting.
func (c *Core) publish(commit bool) error {
	if c.batch.Exhausted() && c.RestartDictionary() {
		c.batch.RestartDictionary()
	}
	for c.batch.Len() > 0 {
		if err := c.Append(c.batch, c.since); err != nil {
			c.overdue = true
			return err
		}
		c.batch.Pop()
		c.open = c.cfg.Transaction
	}
	if c.overdue = false; commit && c.open {
		if err := c.Append(nil, time.Now()); err != nil {
			return err
		}
		c.open = false
	}
	return nil
}

// publishWaiting is publish, waiting for space for up to patience: for each
// frame, or in Close for them all. It lets go of c.mu while it waits. If the
// handle is closed meanwhile, it returns ErrClosed, unless it is Close that calls.
func (h *Handle) publishWaiting(ctx context.Context, commit bool, patience time.Duration) error {
	c, closing := h.core, h.closed
	var changed <-chan struct{}
	var deadline <-chan time.Time
	left, expired := 0, patience <= 0
	for {
		err := c.publish(commit)
		if deadline != nil && !closing && c.batch.Len() < left {
			deadline, expired = time.After(patience), false
		}
		left = c.batch.Len()
		switch {
		case err == nil:
			return nil
		case errors.Is(err, slot.ErrOversize):
			return fmt.Errorf("%w: %w; roll it back", ErrBackpressure, err)
		case !ferry.Temporary(err):
			return err
		case c.Halted() != nil:
			return errors.Join(c.Halted(), err)
		case expired || h.evicted:
			return fmt.Errorf("%w: %w", ErrBackpressure, err)
		case changed == nil: // room that comes from now on will be noticed
			changed = c.Changes()
			continue
		case deadline == nil:
			deadline = time.After(patience)
			c.CountWait()
		}

		var retry <-chan time.Time
		if !errors.Is(err, slot.ErrFull) {
			retry = time.After(retryPause)
		}
		h.interrupt = make(chan struct{})
		interrupt := h.interrupt
		c.mu.Unlock()
		var cause error
		select {
		case <-changed:
		case <-retry:
		case <-interrupt:
		case <-deadline:
			expired = true
		case <-ctx.Done():
			cause = ctx.Err()
		}
		changed = c.Changes()
		c.mu.Lock()
		switch {
		case h.closed && !closing:
			return ferry.ErrClosed
		case cause != nil && (c.overdue || commit && c.open):
			return fmt.Errorf("%w while waiting for room: %w", cause, err)
		}
	}
}

// discard forgets the batch.
func (c *Core) discard() {
	dict := c.Dictionary()
	c.batch.Discard(dict.Len())
	c.overdue = false
}
