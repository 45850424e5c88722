package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/slot/bookmark"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// How long to wait at the end for a backlog that does not shrink.
const (
	offlinePatience   = time.Second      // with no connection and the rows safe on disk
	interruptPatience = 2 * time.Second  // after Ctrl-C
	stallPatience     = 30 * time.Second // otherwise
	pollInterval      = 100 * time.Millisecond
)

// How much goes into one flush.
const (
	defaultFlushRows = 1000    // that of auto_flush_rows
	resumeFlushRows  = 20_000  // with --resume, where each flush waits for the disk
	flushBytes       = 1 << 20 // so that rows of many columns do not pile up
)

// A destination is the sender of an ingest.
type destination struct {
	*app
	conf   string
	cfg    *config.Config
	sender *sender.Sender

	onlyCopy bool          // the input cannot be read again
	bookmark bookmark.Func // for --resume
}

func (a *app) newDestination(conf string) (*destination, error) {
	cfg, err := config.Parse(conf, append([]sender.Option{a.logTo}, a.ingestOptions...)...)
	if err != nil {
		return nil, usageError{err}
	}
	return &destination{app: a, conf: conf, cfg: cfg}, nil
}

// connect does nothing the second time.
func (d *destination) connect(ctx context.Context) (err error) {
	if d.sender != nil {
		return nil
	}
	options := append([]sender.Option{d.logTo, config.ForCommand, d.configure}, d.ingestOptions...)
	d.sender, err = sender.Connect(ctx, d.conf, options...)
	return err
}

func (d *destination) configure(c *config.Config) {
	c.ErrorHandler = func(*rejection.Error) {} // the log tells of each, so Close need not
	c.CloseTimeout = 0                         // finish has done the waiting
	if d.cfg.DLQDir == "" && !d.onlyCopy {
		c.DLQ = false // the file is a copy of any rejected rows, so spare the warning that there is none
	}
	// Nobody is here to call Flush, and a slow pipe's rows must not wait.
	c.AutoFlush = true
	if c.AutoFlushRows == 0 && c.AutoFlushBytes == 0 {
		c.AutoFlushRows = defaultFlushRows
	}
	c.AutoFlushBytes = cmp.Or(c.AutoFlushBytes, flushBytes)
	c.AutoFlushInterval = cmp.Or(c.AutoFlushInterval, 100*time.Millisecond)
	if d.bookmark == nil {
		return
	}
	// The server must never have a row that a power cut could take from the slot.
	c.Durability, c.Bookmark = config.DurabilityFlush, d.bookmark
	c.AutoFlushInterval = 0 // so bookmarks are asked for only during the load's own calls
	if c.AutoFlushRows == defaultFlushRows {
		c.AutoFlushRows = resumeFlushRows
	}
}

// close is for the paths that wrote nothing. After finish it does nothing.
func (d *destination) close() {
	if d.sender != nil {
		_ = d.sender.Close(context.Background())
	}
}

// finish puts all rows into the slot, waits for as long as the server takes
// them, and closes the sender. A transaction is committed only if it is whole.
// If the rows get into the slot, it calls flushed before it closes.
func (d *destination) finish(ctx context.Context, whole bool, flushed func()) error {
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(interruptPatience, cancel) })()

	var err error
	if !whole && d.cfg.Transaction {
		err = d.sender.Rollback()
	} else if d.sender.Flush(grace) == nil { // if it fails, so will Close
		d.await(grace)
		flushed()
	}
	if err = errors.Join(err, d.sender.Close(grace)); err == nil && whole && d.sender.Stats().BacklogRows > 0 {
		return ctx.Err()
	}
	return err
}

func (d *destination) await(ctx context.Context) {
	resolved, progressed, online := int64(-1), time.Now(), time.Now()
	for ctx.Err() == nil {
		wait, cancel := context.WithTimeout(ctx, pollInterval)
		_ = d.sender.Drain(wait) // Stats tells how it went
		cancel()
		s, now := d.sender.Stats(), time.Now()
		if s.ResolvedFSN != resolved {
			resolved, progressed = s.ResolvedFSN, now
		}
		if s.Connected || progressed.After(online) {
			online = now
		}
		offline := d.cfg.Dir != "" && now.Sub(online) > offlinePatience
		if s.ResolvedFSN >= s.PublishedFSN || s.Halted || offline || now.Sub(progressed) > stallPatience {
			return
		}
	}
}

func (d *destination) summary(s sender.Stats) string {
	text := fates(s, "buffered in "+d.cfg.Dir)
	if s.RowsRecovered > 0 {
		text += fmt.Sprintf(" (with %s from an earlier run)", console.Count(s.RowsRecovered, "row"))
	}
	return text
}

func (d *destination) advise(s sender.Stats) {
	if s.BacklogRows > 0 && !s.Halted {
		d.Notef("the next sender on this slot delivers the buffered rows, or run: qferry drain %s", console.Arg(d.cfg.Dir))
	}
	switch {
	case s.Archives > 0:
		d.Notef("to see the rejected rows, run: qferry rejected list %s", console.Arg(d.cfg.DLQDir))
	case s.RowsRejected > 0 && d.cfg.DLQDir == "":
		d.Notef("the rejected rows were not kept: add sf_dir or dlq_dir to the connect string to archive them")
	}
}
