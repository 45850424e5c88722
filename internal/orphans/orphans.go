// Package orphans drains, in the background, slots that earlier processes left
// in an sf_dir and that nobody will write to again.
package orphans

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/ferry"
	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/rejection"
)

// A Claim says what a slot's name means to the sender or pool that looks at it.
type Claim uint8

// The claims.
const (
	InUse Claim = iota // it opens the slot itself
	// Own slots are always drained. One that is held is waited for, as its
	// holder is probably the last process, still exiting.
	Own
	// Sibling slots are drained with drain_orphans, if nobody holds them at the
	// start. Looking again later could lock a neighbour out as it restarts.
	Sibling
)

// Drainers are the goroutines that drain orphans, at most
// max_background_drainers at a time.
type Drainers struct {
	cfg    config.Config
	hub    *notify.Hub
	turns  chan struct{}
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.Mutex
	jobs    []*job
	changed chan struct{}
}

// A job is the listing of sf_dir, or the draining of one slot. Its fields are
// guarded by Drainers.mu.
type job struct {
	ferry   *ferry.Ferry // kept after it is closed, for its counters
	busy    bool
	err     error // why it is not getting anywhere
	unclean error // from closing the ferry
}

// Start looks for orphans and drains them until [Drainers.Close].
func Start(ctx context.Context, cfg *config.Config, hub *notify.Hub, claim func(name string) Claim) *Drainers {
	d := &Drainers{cfg: *cfg, hub: hub, turns: make(chan struct{}, max(1, cfg.MaxDrainers)), changed: make(chan struct{})}
	d.cfg.LockWait = 0
	ctx, d.cancel = context.WithCancel(context.WithoutCancel(ctx))
	if cfg.Dir != "" {
		d.spawn(ctx, "", func(*job) error { return d.list(ctx, claim) })
	}
	return d
}

// errHeld is why a job pauses when that is no fault.
var errHeld = errors.New("held")

// spawn runs attempt until it returns nil.
func (d *Drainers) spawn(ctx context.Context, name string, attempt func(*job) error) {
	j := &job{}
	d.update(func() { j.busy, d.jobs = true, append(d.jobs, j) })
	d.tasks.Go(func() {
		for told := false; ; {
			err := attempt(j)
			if errors.Is(err, errHeld) || err == nil || ctx.Err() != nil {
				d.update(func() { j.busy, j.err = false, nil })
			} else {
				e := Unopened(name, err)
				if d.update(func() { j.busy, j.err = false, e }); !told {
					told = true
					d.hub.Report(e, nil)
				}
			}
			if err == nil || backoff.Sleep(ctx, d.cfg.HousekeeperInterval) != nil {
				return
			}
			d.update(func() { j.busy = true })
		}
	})
}

// Unopened describes a slot that may hold rows and cannot be opened for now.
func Unopened(name string, cause error) *rejection.Error {
	return &rejection.Error{
		Category: rejection.Storage, Policy: rejection.Retriable, Outcome: rejection.Stalled,
		Err: cause, Slot: name, To: -1, RejectedFSN: -1,
	}
}

func (d *Drainers) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	close(d.changed)
	d.changed = make(chan struct{})
}

func (d *Drainers) list(ctx context.Context, claimOf func(string) Claim) error {
	entries, err := d.cfg.FS.List(d.cfg.Dir)
	if err != nil {
		return fmt.Errorf("look for slots to drain: %w", err)
	}
	for _, e := range entries {
		if !e.Dir || e.Name == "lost+found" { // at the top of a volume, and only root may list it
			continue
		}
		if claim := claimOf(e.Name); claim == Own || claim == Sibling && d.cfg.DrainOrphans {
			d.spawn(ctx, e.Name, func(j *job) error { return d.drain(ctx, j, e.Name, claim) })
		}
	}
	return nil
}

func (d *Drainers) drain(ctx context.Context, j *job, name string, claim Claim) error {
	folder, err := slot.Probe(d.cfg.FS, filepath.Join(d.cfg.Dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // someone has removed it
	} else if err != nil || !folder.Segments {
		return err
	}
	if folder.Failed {
		d.hub.Log(slog.LevelWarn, "another client has marked a slot as failed, so it is not drained", slog.String("slot", name))
		return nil
	}
	select {
	case d.turns <- struct{}{}:
		defer func() { <-d.turns }()
	case <-ctx.Done():
		return nil
	}
	f, err := ferry.Open(ctx, &d.cfg, name, d.hub)
	switch locked := errors.Is(err, slot.ErrLocked); {
	case locked && claim == Own:
		return errHeld
	case locked:
		return nil
	case err != nil:
		return err
	}
	d.update(func() { j.ferry = f })
	err = f.Start(ctx, config.ConnectAsync, 0)
	for changed := f.Changes(); err == nil && !f.Empty() && f.Halted() == nil && ctx.Err() == nil; changed = f.Changes() {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	if closeErr := f.Close(ctx, 0); f.Halted() == nil { // a halt has been reported
		d.update(func() { j.unclean = closeErr })
	}
	return err
}

// Wait returns once every orphan has been drained or is held by someone else.
// It returns the errors of those that have halted or cannot be opened.
func (d *Drainers) Wait(ctx context.Context) error {
	for {
		var errs []error
		busy := false
		d.mu.Lock()
		for _, j := range d.jobs {
			if busy, errs = busy || j.busy, append(errs, j.err); j.ferry != nil {
				errs = append(errs, j.ferry.Halted())
			}
		}
		changed := d.changed
		d.mu.Unlock()
		if !busy {
			return errors.Join(errs...)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// AddTo adds the orphans' figures to s.
func (d *Drainers) AddTo(s *ferry.Stats) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, j := range d.jobs {
		switch {
		case j.ferry == nil:
			s.Add(ferry.Stats{Stall: j.err})
		case j.ferry.Empty():
			s.AddCounters(j.ferry.Stats())
		default:
			s.Add(j.ferry.Stats())
		}
	}
}

// Close waits up to patience for the orphans to drain, and then stops. What is
// left stays on disk.
func (d *Drainers) Close(ctx context.Context, patience time.Duration) error {
	if patience > 0 {
		wait, cancel := context.WithTimeout(ctx, patience)
		_ = d.Wait(wait) // its errors have been reported
		cancel()
	}
	d.cancel()
	d.tasks.Wait()
	var errs []error
	for _, j := range d.jobs {
		errs = append(errs, j.unclean)
	}
	return errors.Join(errs...)
}
