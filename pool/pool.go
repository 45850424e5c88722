// Package pool shares senders among goroutines.
//
// A [Pool] keeps between sender_pool_min and sender_pool_max slots open, each
// with a connection, and leases them out first come, first served:
//
//	err := p.Do(ctx, func(s *sender.Sender) error {
//		return s.Table("clicks").Symbol("page", page).AtNow(ctx)
//	})
//
// Each lease is a fresh [sender.Sender]. Nothing passes from one to the next: no
// half-built row, no open transaction, no error. A rejection belongs to the lease
// that wrote the rows, and a [sender.Receipt] outlasts its lease, so give the
// sender back first and wait for the server afterwards.
//
// Rows keep their order within a slot. [Pool.BorrowKey] always gives one key the
// same slot.
//
// With sf_dir, a pool also delivers what an earlier, perhaps larger, pool left.
package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/qferry/qferry/internal/await"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/ferry"
	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/internal/orphans"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/retry"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/internal/writer"
	"github.com/qferry/qferry/sender"
)

// A Pool is safe for concurrent use.
type Pool struct {
	cfg     *config.Config
	hub     *notify.Hub
	orphans *orphans.Drainers
	retrier *retry.Retrier  // nil without dlq_retry
	rounds  *await.Rounds   // the housekeeper's
	life    context.Context // ends when Close begins
	end     context.CancelFunc
	tasks   sync.WaitGroup // the housekeeper, borrowers opening a slot, and leases
	done    chan struct{}  // closed when Close has finished

	mu sync.Mutex
	roster
	closed  bool
	stopBy  time.Time     // when Close stops waiting for acks; zero unless it waits
	timer   *time.Timer   // for the longest waiter
	alarm   time.Time     // when it fires; zero if it is not set
	opened  chan struct{} // closed when an attempt to open a slot ends; nil until Drain waits
	retired queue.Stats   // of slots that have been closed
}

// Open opens sender_pool_min slots. The first connects as [sender.Connect] does,
// unless lazy_connect is on; all others connect in the background, so that
// borrowing never waits for the network. opts may mix this package's options, such as
// [WithSize], with those of package sender.
func Open(ctx context.Context, conf string, opts ...sender.Option) (*Pool, error) {
	ctx = await.Context(ctx)
	cfg, err := config.Parse(conf, opts...)
	if err != nil {
		return nil, err
	}
	p := &Pool{cfg: cfg, hub: notify.New(cfg.Observers()), rounds: await.NewRounds(), done: make(chan struct{})}
	if p.retrier, err = retry.New(cfg, p.hub); err != nil {
		return nil, err
	}
	p.life, p.end = context.WithCancel(context.WithoutCancel(ctx))
	for i := range cfg.PoolMax {
		p.members = append(p.members, &member{pool: p, name: cfg.SenderID + "-" + strconv.Itoa(i)})
	}
	if err := p.start(ctx); err != nil {
		p.end()
		for _, m := range p.members {
			if m.core != nil {
				err = errors.Join(err, m.core.Close(ctx, 0))
			}
		}
		p.hub.Close(ctx)
		return nil, err
	}
	writer.WarnOfNoArchives(cfg, p.hub)
	p.orphans = orphans.Start(ctx, cfg, p.hub, p.claim)
	p.retrier.Start(ctx, p.asOwner())
	p.tasks.Go(p.housekeep)
	return p, nil
}

func (p *Pool) start(ctx context.Context) error {
	cfg := p.cfg
	if cfg.PoolMin == 0 { // no slot will check these now
		if _, err := ferry.NewDialer(cfg, nil); err != nil {
			return err
		}
		first := notify.Reporter{Hub: p.hub, Slot: p.members[0].name}
		if _, err := queue.OpenArchives(ferry.QueueOptions(cfg, first.Slot).Archives, first); err != nil {
			return err
		}
		if cfg.Dir != "" {
			if err := vfs.MkdirAll(cfg.FS, cfg.Dir); err != nil {
				return err
			}
		}
	}
	for i, m := range p.members[:cfg.PoolMin] {
		mode := config.ConnectAsync
		if i == 0 && !cfg.LazyConnect {
			mode = cfg.InitialConnect
		}
		core, err := writer.Open(ctx, cfg, m.name, p.hub, mode, cfg.MaxLifetime)
		if err != nil {
			return err
		}
		m.core = core
		p.rest(m, time.Now())
	}
	for _, m := range p.members[cfg.PoolMin:] {
		m.unchecked = cfg.Dir != ""
	}
	p.adopt()
	return nil
}

// claim says what a folder in sf_dir is to the pool.
func (p *Pool) claim(name string) orphans.Claim {
	if slices.ContainsFunc(p.members, func(m *member) bool { return m.name == name }) {
		return orphans.InUse
	}
	rest, ours := strings.CutPrefix(name, p.cfg.SenderID+"-")
	if _, err := strconv.ParseUint(strings.TrimPrefix(rest, "ingest-"), 10, 32); ours && err == nil {
		return orphans.Own
	}
	return orphans.Sibling
}

// Do leases a sender for as long as f runs. If f returns nil, Do flushes, which
// commits a transaction. If f fails or panics, Do calls Rollback. Either way it
// gives the sender back. If f leaves a row that it has not ended, that is a failure
// too, and Do returns [sender.ErrInvalidRow].
func (p *Pool) Do(ctx context.Context, f func(*sender.Sender) error) (err error) {
	s, err := p.Borrow(ctx)
	if err != nil {
		return err
	}
	flushed := false
	defer func() {
		if !flushed {
			_ = s.Rollback() // its errors are Close's too, or stop the next append
		}
		if closeErr := s.Close(ctx); closeErr != nil && !errors.Is(err, closeErr) {
			err = errors.Join(err, closeErr)
		}
	}()
	err = f(s)
	if err == nil && (*writer.Handle)(s).Row().Started() {
		err = writer.ErrUnended
	}
	if err == nil {
		err = s.Flush(ctx)
		if errors.Is(err, sender.ErrClosed) && p.life.Err() == nil {
			err = nil // f gave the sender back itself
		}
		flushed = err == nil
	}
	return err
}

// Drain waits until all that has been flushed so far, to any slot, is accepted
// or retired, and so is all in the slots that the pool can adopt now. It does not
// wait for a slot that another process holds. Rejections go to the leases and the
// handler; Drain reports only slots that cannot go on.
func (p *Pool) Drain(ctx context.Context) error {
	ctx = await.Context(ctx)
	if err := p.awaitRound(ctx); err != nil {
		return err
	}
	type goal struct {
		core *writer.Core
		fsn  int64
	}
	var goals []goal
	var errs []error
	p.mu.Lock()
	for !p.closed && slices.ContainsFunc(p.members, (*member).recovering) {
		if p.opened == nil {
			p.opened = make(chan struct{})
		}
		opened := p.opened
		p.mu.Unlock()
		select {
		case <-opened:
		case <-p.life.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
		p.mu.Lock()
	}
	closed := p.closed
	for _, m := range p.members {
		if m.core != nil {
			goals = append(goals, goal{m.core, m.core.Queue.Stats().PublishedFSN})
		}
		errs = append(errs, m.stall)
	}
	p.mu.Unlock()
	if closed {
		return sender.ErrClosed
	}
	for _, g := range goals {
		err := g.core.Queue.Await(ctx, g.fsn)
		errs = append(errs, err)
		if err != nil && ctx.Err() != nil {
			return errors.Join(errs...)
		}
	}
	errs = append(errs, p.orphans.Wait(ctx))
	if p.life.Err() != nil {
		errs = append(errs, sender.ErrClosed)
	}
	return errors.Join(errs...)
}

// triedOpening wakes the calls of Drain that wait for a slot to open. It needs p.mu.
func (p *Pool) triedOpening() {
	if p.opened != nil {
		close(p.opened)
		p.opened = nil
	}
}

// Stats describes a pool.
type Stats struct {
	// Stats sums all slots, closed and adopted ones too. Connected and Halted are
	// true if they are of any. The FSNs have no meaning here, and are -1.
	sender.Stats

	Leased  int // senders that are out
	Idle    int // open slots that could be leased
	Waiting int // calls waiting for one
}

// Stats returns a snapshot. It may be called after Close.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	sum := p.retired
	s := Stats{Waiting: p.waiting}
	for _, m := range p.members {
		if m.core == nil {
			sum.Add(queue.Stats{Stall: m.stall})
			continue
		}
		sum.Add(m.core.Queue.Stats())
		if m.state == leased {
			s.Leased++
		} else if m.state == idle && m.core.Queue.Halted() == nil && !p.closed {
			s.Idle++
		}
	}
	p.orphans.AddTo(&sum)
	sum.PublishedFSN, sum.ResolvedFSN, sum.DroppedNotifications = -1, -1, p.hub.Dropped()
	s.Stats = sender.Stats(sum)
	return s
}

// Close wakes waiting borrowers with [sender.ErrClosed] and ends the leases that
// are out, keeping their finished rows. It then closes every slot as
// [sender.Sender.Close] does, all within one close_flush_timeout_millis. Later
// calls return nil.
func (p *Pool) Close(ctx context.Context) error {
	ctx = await.Context(ctx)
	p.mu.Lock()
	again := p.closed
	p.closed = true
	var leases []*writer.Handle
	if !again {
		p.end()
		p.retrier.Stop()
		p.failAll(sender.ErrClosed)
		if p.timer != nil {
			p.timer.Stop()
		}
		// The leases' waits for room may take the whole timeout, so the slots are
		// told now when to stop sending.
		if p.cfg.CloseTimeout > 0 {
			p.stopBy = ferry.Deadline(ctx, p.cfg.CloseTimeout)
		}
		for _, m := range p.members {
			p.passOnDeadline(m)
			if m.lease != nil {
				leases = append(leases, m.lease)
			}
		}
	}
	p.mu.Unlock()
	if again {
		return await.Closed(ctx, p.done)
	}

	result := make(chan error, 1)
	go func() {
		result <- p.shutDown(ctx, leases)
		close(p.done)
	}()
	var err error
	if await.Disk(ctx, p.done, diskGrace) {
		err = <-result
	} else {
		err = fmt.Errorf("a slot is still closing: %w", context.Cause(ctx))
		p.failWaits()
	}
	p.hub.Close(ctx) // after done, as the handler may be in Close too
	if err != nil {
		return fmt.Errorf("close pool: %w", err)
	}
	return nil
}

// passOnDeadline makes m's slot stop sending in time, if it is open and Close has
// begun. It needs p.mu.
func (p *Pool) passOnDeadline(m *member) {
	if m.core != nil && !p.stopBy.IsZero() {
		m.core.StopBy(p.stopBy)
	}
}

// diskGrace is how long Close waits, once its context has ended, for disk work
// that cannot be interrupted. The slot concerned stays locked until that is over.
// It outlasts a slot's own grace, whose error names the slot.
const diskGrace = await.DiskGrace + time.Second

// failWaits frees those who wait for slots that Close has given up on.
func (p *Pool) failWaits() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		if m.core != nil {
			m.core.Queue.FailWaits()
		}
	}
}

func (p *Pool) shutDown(ctx context.Context, leases []*writer.Handle) error {
	deadline := time.Now().Add(p.cfg.CloseTimeout)
	if !p.stopBy.IsZero() { // nothing changes it any more
		p.orphans.StopBy(p.stopBy)
	}
	grace, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	err := each(leases, func(h *writer.Handle) error { return h.Evict(grace) })
	p.tasks.Wait()

	closers := []func(context.Context, time.Duration) error{p.orphans.Close, p.retrier.Close}
	for _, m := range p.members { // nothing changes them any more
		if m.core != nil {
			closers = append(closers, m.core.Close)
		}
	}
	return errors.Join(err, each(closers, func(shut func(context.Context, time.Duration) error) error {
		return shut(ctx, time.Until(deadline))
	}))
}

// each calls f for all items at once.
func each[T any](items []T, f func(T) error) error {
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = f(item) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
