// Package writer joins a batch to a queue: it decides when rows go into the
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
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/ferry"
	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/internal/position"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/segment"
)

// ErrBackpressure is documented in package sender.
var ErrBackpressure = errors.New("qferry: no room for more rows")

// options say when rows are flushed, and what a handle does about trouble.
type options struct {
	autoFlush             bool
	flushRows, flushBytes int           // a batch is due at either
	flushInterval         time.Duration // 0 for no idle timer
	transaction           bool
	appendDeadline        time.Duration // how long a call waits for room
	dropOldest            bool
	wholeFlushes          bool
	failOnRejection       config.Switch
	hasHandler            bool // rejections go to an error handler, so Close need not return them
}

func optionsOf(cfg *config.Config) options {
	limit := func(n int64) int { return int(min(cmp.Or(n, math.MaxInt), math.MaxInt)) }
	return options{
		autoFlush: cfg.AutoFlush, flushInterval: cfg.AutoFlushInterval,
		flushRows: limit(int64(cfg.AutoFlushRows)), flushBytes: min(limit(cfg.AutoFlushBytes), limit(cfg.MaxBufSize)),
		transaction: cfg.Transaction, appendDeadline: cfg.AppendDeadline, dropOldest: cfg.DropOldest,
		failOnRejection: cfg.FailOnRejection, hasHandler: cfg.ErrorHandler != nil, wholeFlushes: cfg.WholeFlushes,
	}
}

// A Core is an open slot with the rows on their way into it.
type Core struct {
	Queue *queue.Queue
	ferry *ferry.Ferry
	opts  options
	tell  notify.Reporter

	// mu guards the rest. It is taken once a row, and shared with the idle timer and
	// with Close. It is held for an append, but never while waiting for room.
	mu      sync.Mutex
	batch   *batch.Batch
	frames  position.Log // those of the handle's next receipt
	since   time.Time    // of the batch's first row
	overdue bool         // the batch should be in the slot, and is not
	open    bool         // the slot holds frames of an open transaction
	timer   *time.Timer
	armed   bool // timer is running
}

// Open opens the slot called name and starts to drain it.
func Open(ctx context.Context, cfg *config.Config, name string, hub *notify.Hub, mode config.InitialConnect, lifetime time.Duration) (*Core, error) {
	f, err := ferry.Open(ctx, cfg, name, hub, lifetime)
	if err != nil {
		return nil, err
	}
	if err := f.Start(ctx, mode); err != nil {
		return nil, errors.Join(err, f.Close(ctx, 0))
	}
	b := batch.New(batch.Options{
		MaxNameLen: cfg.MaxNameLen, MaxSymbols: cfg.MaxSymbols,
		InitialSize: int(min(cfg.InitBufSize, math.MaxInt32)), Deferred: cfg.Transaction,
		Shadowed: func(table, column string) {
			hub.Log(slog.LevelWarn, shadowWarning, slog.String("table", table), slog.String("column", column))
		},
	}, f.Queue.Dictionary().List)
	return &Core{Queue: f.Queue, ferry: f, opts: optionsOf(cfg), tell: notify.Reporter{Hub: hub, Slot: name}, batch: b}, nil
}

const shadowWarning = "a column has the name that the server gives to the designated timestamp, and the row has one as well; " +
	"unless the table exists with another designated timestamp, rename the column or give its value to At"

// WarnOfNoArchives says, if it is so by default, that rejected rows will not be saved.
func WarnOfNoArchives(cfg *config.Config, hub *notify.Hub) {
	if cfg.DLQ && cfg.DLQDir == "" {
		hub.Log(slog.LevelWarn, "with no sf_dir and no dlq_dir, rejected rows will have no copy on disk")
	}
}

// Close stops the core, as [ferry.Ferry.Close] does. Its handle must be closed.
func (c *Core) Close(ctx context.Context, timeout time.Duration) error {
	c.mu.Lock()
	if c.timer != nil {
		c.timer.Stop() // if it has fired, it finds the batch empty
	}
	c.mu.Unlock()
	return c.ferry.Close(ctx, timeout)
}

// retryPause is how often a full disk is tried: nothing signals that someone
// else has made room.
const retryPause = 100 * time.Millisecond

// tick is the idle timer's function.
func (c *Core) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.armed = false
	if c.batch.Len() == 0 || c.Queue.Halted() != nil {
		return
	}
	if left := c.opts.flushInterval - time.Since(c.since); left > 0 {
		c.arm(left)
	} else if c.publish(false) != nil { // the queue has reported why
		c.arm(max(c.opts.flushInterval, retryPause))
	}
}

// begin is called before the first row of a batch. It needs c.mu.
func (c *Core) begin() {
	c.batch.Limit = c.ferry.FrameLimit()
	c.batch.SetGaps(c.ferry.Gaps())
	c.since = time.Now()
	if !c.armed && c.opts.flushInterval > 0 {
		c.arm(c.opts.flushInterval)
	}
}

// arm sets the idle timer. A flush leaves it running, since resetting it would
// cost more than a small flush does; it checks the batch's age when it fires. It
// needs c.mu.
func (c *Core) arm(d time.Duration) {
	c.armed = true
	if c.timer == nil {
		c.timer = time.AfterFunc(d, c.tick)
	} else {
		c.timer.Reset(d)
	}
}

// due reports whether the batch has reached a limit. It needs c.mu.
func (c *Core) due() bool {
	return c.batch.Len() >= c.opts.flushRows || c.batch.Size() >= c.opts.flushBytes
}

// flushIfDue needs c.mu. The rows have been taken whatever comes of it: after a
// failure, the next call waits or fails before it takes any.
func (c *Core) flushIfDue() {
	if !c.due() {
		return
	}
	c.overdue = true
	if c.opts.autoFlush {
		_ = c.publish(false)
	}
}

// publish puts the batch into the slot, frame by frame, without waiting. It needs
// c.mu.
func (c *Core) publish(commit bool) error {
	if c.batch.Exhausted() && c.Queue.RestartDictionary() {
		c.batch.RestartDictionary()
	}
	var frames slot.Source = c.batch
	if c.opts.wholeFlushes {
		frames = wholeBatch{c.batch}
	}
	for c.batch.Len() > 0 {
		if err := c.Queue.Append(frames, c.since); err != nil {
			c.overdue = true
			return err
		}
		c.frames.Add(c.batch.Rows(), c.batch.Order())
		c.batch.Pop()
		c.open = c.opts.transaction
	}
	c.overdue = false
	if commit && c.open {
		if err := c.Queue.Append(nil, time.Now()); err != nil {
			return err
		}
		c.frames.Add(0, nil)
		c.open = false
	}
	return nil
}

// A wholeBatch gives the size of all its frames as the bound of the first. Once the slot has
// taken that one, its segment therefore has room for the others.
type wholeBatch struct{ *batch.Batch }

func (b wholeBatch) Bound() int { return b.Size() + b.HeldFrames()*segment.FrameOverhead }

// discard forgets the batch. It needs c.mu.
func (c *Core) discard() {
	dict := c.Queue.Dictionary()
	c.batch.Discard(dict.Len())
	c.overdue = false
}
