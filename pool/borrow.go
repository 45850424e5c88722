package pool

import (
	"cmp"
	"context"
	"hash/fnv"
	"log/slog"
	"time"

	"github.com/qferry/qferry/internal/await"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/writer"
	"github.com/qferry/qferry/sender"
)

// ErrExhausted means that no sender came free within acquire_timeout_ms. It also
// matches [sender.ErrBackpressure].
var ErrExhausted error = exhaustedError{}

// An exhaustedError matches ErrBackpressure without its words, which are about a full buffer.
type exhaustedError struct{}

func (exhaustedError) Error() string { return "qferry: every sender of the pool is in use" }
func (exhaustedError) Unwrap() error { return sender.ErrBackpressure }

// Borrow leases a sender, waiting up to acquire_timeout_ms for one. Its Close
// puts its finished rows into the slot and gives it back; a transaction must be
// committed with Flush first. A stalled slot is lent only if no better one is
// idle or can be opened. Halted slots are passed over, and if all are halted the
// error is [sender.ErrHalted].
func (p *Pool) Borrow(ctx context.Context) (*sender.Sender, error) { return p.borrow(ctx, nil) }

// BorrowKey is Borrow for the one slot that key belongs to, so that a key's rows
// stay in order, also across restarts with the same sender_pool_max. The slot is
// the key's FNV-1a-64 hash modulo that. A key is never moved: it gets its slot even
// if that is stalled, and [sender.ErrHalted] if it is halted.
func (p *Pool) BorrowKey(ctx context.Context, key string) (*sender.Sender, error) {
	h := fnv.New64a()
	_, _ = h.Write([]byte(key))
	return p.borrow(ctx, p.members[h.Sum64()%uint64(len(p.members))])
}

func (p *Pool) borrow(ctx context.Context, want *member) (*sender.Sender, error) {
	ctx = await.Context(ctx)
	var deadline time.Time  // set at the first wait, and kept if a slot fails to open
	h := writer.NewHandle() // here, so that the lock is not held for it
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		g := p.ask(ctx, h, want, &deadline)
		if g.open == nil {
			return (*sender.Sender)(g.lease), g.err
		}
		g, others := p.openFor(ctx, h, g.open, want != nil)
		if g.err == nil || want != nil || !others {
			return (*sender.Sender)(g.lease), g.err
		}
		p.hub.Log(slog.LevelWarn, "the pool cannot grow", slog.Any("error", g.err))
	}
}

// ask takes a slot, or waits for its turn.
func (p *Pool) ask(ctx context.Context, h *writer.Handle, want *member, deadline *time.Time) grant {
	p.mu.Lock()
	g, ok := p.offer(h, want)
	if ok || p.cfg.AcquireTimeout == 0 {
		p.mu.Unlock()
		if !ok {
			g.err = ErrExhausted
		}
		return g
	}
	if deadline.IsZero() {
		*deadline = time.Now().Add(p.cfg.AcquireTimeout)
	}
	w := p.enqueue(want, *deadline)
	w.handle = h
	p.armTimer()
	p.mu.Unlock()

	select {
	case g = <-w.answer:
	case <-ctx.Done():
		p.mu.Lock()
		if w.line != nil {
			p.answer(w, grant{err: ctx.Err()})
		}
		p.mu.Unlock()
		g = <-w.answer // a lease that came first is still good
	}
	w.handle = nil
	p.spare.Put(w)
	return g
}

// offer answers a borrower at once if it can. It needs p.mu.
func (p *Pool) offer(h *writer.Handle, want *member) (grant, bool) {
	if p.closed {
		return grant{err: sender.ErrClosed}, true
	}
	m, err := p.take(want)
	if m == nil {
		return grant{err: err}, err != nil
	}
	p.tasks.Add(1) // until the member is given back
	if m.core == nil {
		return grant{open: m}, true
	}
	return p.lend(h, m), true
}

func (p *Pool) lend(h *writer.Handle, m *member) grant {
	m.state, m.lease = leased, m.core.Lend(h, (*lender)(m), true)
	return grant{lease: m.lease}
}

// dispatch serves waiters, in order, from whatever is available. It needs p.mu.
func (p *Pool) dispatch() {
	for w := p.firstWho(p.canAnswer); w != nil; w = p.firstWho(p.canAnswer) {
		g, ok := p.offer(w.handle, w.want)
		if ok { // or else the free slot has just halted
			p.answer(w, g)
		}
	}
}

// armTimer sets the one timer for the earliest deadline. It needs p.mu.
func (p *Pool) armTimer() {
	w := p.first()
	if w == nil || !p.alarm.IsZero() && !p.alarm.After(w.deadline) {
		return
	}
	p.alarm = w.deadline
	if p.timer == nil {
		p.timer = time.AfterFunc(time.Until(w.deadline), p.expire)
	} else {
		p.timer.Reset(time.Until(w.deadline))
	}
}

func (p *Pool) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for w := p.first(); w != nil && time.Until(w.deadline) <= 0; w = p.first() {
		p.answer(w, grant{err: cmp.Or(p.hopeless(w.want), ErrExhausted)})
	}
	p.alarm = time.Time{}
	p.armTimer()
}

// openFor opens a member for a borrower. After an error, others says whether the
// pool has slots that the borrower might have instead.
func (p *Pool) openFor(ctx context.Context, h *writer.Handle, m *member, keyed bool) (g grant, others bool) {
	cfg := *p.cfg
	p.mu.Lock()
	if !keyed && p.hasOther(m) {
		cfg.LockWait = 0
	}
	p.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.life, cancel)()
	core, err := writer.Open(ctx, &cfg, m.name, p.hub, config.ConnectAsync, cfg.MaxLifetime)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.triedOpening()
	if err == nil {
		m.core, m.unchecked, m.shunned, m.stall = core, false, false, nil
		p.passOnDeadline(m)
		if !p.closed {
			return p.lend(h, m), false
		}
	}
	defer p.tasks.Done()
	m.state = vacant
	if p.closed {
		return grant{err: sender.ErrClosed}, false
	}
	m.shunned = p.hasOther(m) && ctx.Err() == nil
	p.dispatch()
	return grant{err: err}, m.shunned
}

// A lender is a member as its lease sees it.
type lender member

func (l *lender) Closing(context.Context)        {} // the slot goes on sending
func (l *lender) RoomTimeout() time.Duration     { return l.pool.cfg.AppendDeadline }
func (l *lender) Delayed()                       {} // the lease stays out meanwhile
func (l *lender) Returned(context.Context) error { return nil }

func (l *lender) Return(_ context.Context, h *writer.Handle) error {
	m, p := (*member)(l), l.pool
	err := queue.Join(m.core.Queue.Halted(), h.Rejections())
	p.mu.Lock()
	p.rest(m, time.Time{})
	p.dispatch()
	if m.state == idle { // a busy pool need not read the clock
		m.since = time.Now()
	}
	p.mu.Unlock()
	p.tasks.Done()
	return err
}
