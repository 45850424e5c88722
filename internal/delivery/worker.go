package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/rejection"
)

// WorkerOptions say how a queue is drained.
type WorkerOptions struct {
	Client      Options
	IsolateRows bool          // deliver the good rows of a refused group
	Quarantine  bool          // let other rows pass those that the server refuses
	Lifetime    time.Duration // of a connection; 0 for no limit
	RetryAuth   bool          // refused credentials are like any other failure of the first connect
	// OutageGrace is how long an outage may hold rows up before the handler is told.
	OutageGrace time.Duration
}

// A Worker drains a queue. FrameLimit, Hurry and StopBy may be called from any goroutine;
// Connect and then Run from one.
type Worker struct {
	opts   WorkerOptions
	queue  *queue.Queue
	tell   notify.Reporter
	client *Client

	frameLimit atomic.Int64
	deadline   atomic.Pointer[time.Time] // by which the last ack should come; nil for none
	closing    atomic.Bool

	down       outage
	judge      judge // of the queue's own groups
	barrier    int64 // as for queue.NewReader
	caughtUp   bool  // the latest flow ended with nothing more to send
	quarantine quarantine
	probing    *batch   // of the turn under way, or nil
	failing    []string // the tables that Stats names
}

// NewWorker returns a Worker. It does no I/O.
func NewWorker(q *queue.Queue, d *transport.Dialer, o WorkerOptions, tell notify.Reporter) *Worker {
	w := &Worker{opts: o, queue: q, tell: tell}
	w.client = newClient(d, o.Client, w)
	w.quarantine = quarantine{opts: &w.opts, records: map[string]*record{}}
	w.judge = judge{policy: o.Client.Policy}
	if o.Quarantine && o.Client.Policy.OnPoison == rejection.RejectAndContinue {
		// Other tables' rows need not wait until a group has become poison.
		w.judge.yieldAfter = o.Client.Policy.MaxFailures
	}
	w.frameLimit.Store(transport.DefaultLimit)
	return w
}

// FrameLimit returns the size that the latest server wants frames to keep to.
func (w *Worker) FrameLimit() int { return int(w.frameLimit.Load()) }

// Hurry says that the worker will soon be stopped. It then sends the rows that it has kept
// apart without a rest.
func (w *Worker) Hurry() {
	w.closing.Store(true)
	w.queue.Wake()
}

// StopBy makes Run return rather than send a group whose ack is not likely to
// come by the deadline. The next process would send that group again. Only the
// first call counts.
func (w *Worker) StopBy(deadline time.Time) {
	margin := min(time.Until(deadline)/20, time.Second)
	w.deadline.CompareAndSwap(nil, new(deadline.Add(-margin)))
}

// A FirstConnect says what to do if the first round of attempts fails. The zero
// value is to return the error.
type FirstConnect struct {
	Offline  bool          // succeed, and leave it to Run
	Retry    bool          // keep trying
	RetryFor time.Duration // but no longer than this, unless it is 0
}

// Connect makes the first connection. Without it, Run does.
func (w *Worker) Connect(ctx context.Context, mode FirstConnect) error {
	caller := ctx
	if mode.Retry && mode.RetryFor > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, mode.RetryFor)
		defer cancel()
	}
	for {
		failure := w.client.dial(ctx)
		switch {
		case failure == nil:
			return nil
		case failure.Terminal || failure.Auth && !mode.Retry && !w.opts.RetryAuth:
			return fmt.Errorf("connect: %w", w.fatal(failure))
		case mode.Offline && ctx.Err() == nil:
			w.outage(failure)
			return nil
		case !mode.Retry:
			return fmt.Errorf("connect: %w", failure)
		}
		if backoff.Sleep(ctx, w.client.pause) != nil {
			why := cmp.Or(caller.Err(), errors.New("reconnect_max_duration_millis has passed"))
			return fmt.Errorf("connect: %w: %w", why, failure)
		}
	}
}

// fatal describes a failure to connect that trying again would not mend.
func (w *Worker) fatal(failure *transport.DialError) *rejection.Error {
	e := &rejection.Error{
		Category: rejection.ProtocolViolation, Policy: rejection.Terminal, Err: failure,
		Slot: w.tell.Slot, To: -1, RejectedFSN: -1,
	}
	if failure.Auth {
		e.Category = rejection.SecurityError
	}
	return e
}

// Run delivers groups until ctx ends, the queue halts, or the time given to StopBy
// is up.
func (w *Worker) Run(ctx context.Context) {
	defer w.abandonKept()
	defer w.client.Close()
	pauses := w.opts.Client.Backoff
	for w.queue.Halted() == nil {
		err := w.step(ctx)
		failure, unreachable := errors.AsType[*transport.DialError](err)
		switch {
		case ctx.Err() != nil || errors.Is(err, errOutOfTime):
			return
		case unreachable:
			w.queue.Halt(w.fatal(failure))
		case err == nil || errors.Is(err, errPlanned) || errors.Is(err, queue.ErrDropped):
			pauses.Reset()
		default: // the slot cannot be read just now
			w.queue.ReportStall(queue.StallHead, w.tell.Stalled(rejection.Storage, err))
			_ = backoff.Sleep(ctx, pauses.Next()) // the next step sees an end of ctx
		}
	}
}

// step tends the rows that are kept back, and then lets the others flow.
func (w *Worker) step(ctx context.Context) error {
	q := &w.quarantine
	w.collect()
	if q.active() {
		if err := w.tend(ctx); err != nil || q.settling || w.queue.Halted() != nil {
			return err
		}
	}
	if !q.kept.Any {
		err := w.persist(ctx, nil, func() (err error) {
			w.barrier, err = w.queue.RetireArchived()
			return err
		})
		if err != nil {
			return err
		}
	}
	return w.flow(ctx)
}

// flow sends groups until one needs more than that, and deals with it, or until the
// quarantine has something to do.
func (w *Worker) flow(ctx context.Context) error {
	src := newStream(w)
	refusal, err := w.client.send(ctx, src, &w.judge)
	if src.reader != nil {
		w.caughtUp = src.reader.CaughtUp()
		w.quarantine.settling = src.reader.Blocked() && w.quarantine.active()
	}
	if errors.Is(err, queue.ErrDamaged) {
		refusal = &Refusal{Error: &rejection.Error{
			Category: rejection.Damaged, Policy: rejection.RejectAndContinue, Err: err,
			From: src.group, To: src.group, RejectedFSN: -1,
		}}
	}
	if refusal == nil {
		return err
	}
	return w.giveUp(ctx, refusal)
}

// persist repeats disk work on which the oldest group waits, reporting the stall,
// until it succeeds, the group is dropped or ctx ends. h may be nil.
func (w *Worker) persist(ctx context.Context, h *queue.Hold, work func() error) error {
	pauses := w.opts.Client.Backoff
	for failed := false; ; failed = true {
		err := work()
		if err == nil || errors.Is(err, queue.ErrDropped) {
			if failed {
				w.queue.SetStall(queue.StallHead, nil)
			}
			return err
		}
		e := w.tell.Stalled(rejection.Storage, err)
		if h != nil {
			e = h.Describe(e)
		}
		w.queue.SetStall(queue.StallHead, e)
		if !failed {
			w.tell.Report(e)
		}
		if err := backoff.Sleep(ctx, pauses.Next()); err != nil {
			return err
		}
	}
}
