// Package queue keeps the account of one slot: which frames are pending, what
// became of the others, and who is waiting to know. It does no networking.
//
// One producer appends frames. One [Reader] hands them out for sending, and
// marks them accepted. A group that cannot be delivered is retired through a
// [Hold]. Under drop_oldest the producer retires groups too, and takes them from
// either.
//
// A Reader can keep back the rows of some tables, so that the others pass them. The
// groups that are then partly delivered form the lead. They stay pending until the rows
// kept back are accepted or archived.
//
// A started Queue has three goroutines. The maintainer trims, syncs and checks the
// slot. The compactor shrinks a backlog that is not moving. The archivist does all the
// work whose cost grows with the number of archives.
package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/guest"
	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/rejection"
)

// Package sender documents these.
var (
	ErrHalted      = errors.New("qferry: halted")
	ErrClosed      = errors.New("qferry: closed")
	ErrUndelivered = errors.New("qferry: rows were lost")
)

// Options say where a queue keeps its frames and archives, and how.
type Options struct {
	Slot         slot.Options
	LockWait     time.Duration // for the slot's last owner to let go
	Guest        bool          // the caller is the slot's guest; otherwise any guest is asked to leave
	SyncInterval time.Duration // 0 for no periodic sync
	DropOldest   bool          // make room in a full slot by dropping rows
	Archives     ArchiveOptions
	Backoff      backoff.Backoff // between attempts at disk work that fails
	BytesSent    *atomic.Int64   // the transport's count, for Stats; may be nil

	AppendDeadline time.Duration // how long the producer waits for room before it gives up
	KeepFormat     bool          // no compactor is started; for a queue that has no producer
}

// A Queue is an open slot. Append, Rollback, Abandon and Lose belong to one
// producer at a time; the rest is safe for concurrent use.
type Queue struct {
	opts     Options
	tell     notify.Reporter
	slot     *slot.Slot
	archiver *archiver
	// recovered is the last frame that an earlier process left pending.
	recovered int64

	halted      atomic.Pointer[error] // set once
	full        atomic.Bool           // stallSpace is set
	health      atomic.Int32          // a Health; written under mu
	paused      atomic.Bool           // see Pause
	alarm       alarm                 // wakes the reader
	syncWanted  chan struct{}         // signalled to make the maintainer sync now
	uncommitted uncommitted
	compactor   compactor

	stop  context.CancelFunc // ends the goroutines
	tasks sync.WaitGroup

	// reading is held to read pending frames and to drop them, so that no frame
	// is dropped while it is being read. It is never held while waiting for the
	// network or for a sync.
	reading sync.Mutex

	// mu is held to move the slot's watermark, so that these agree with it.
	mu struct {
		sync.Mutex
		ledger  ledger
		lead    lead
		stats   Stats
		stalls  stalls
		waiters waiters
		syncs   syncs
		reader  *Reader       // nil between readers
		hold    *Hold         // on the oldest group, or nil
		sent    int64         // no frame above it has ever been handed out
		changed chan struct{} // nil until someone waits; see Changes
		closed  bool

		backlogLost       bool // Close has found the slot's folder gone, and counted its rows
		warnedOfWatermark bool // the log has said that acks cannot be recorded
	}
}

// Open opens and recovers a slot. If an earlier process left a transaction open,
// Open archives it.
func Open(ctx context.Context, o Options, tell notify.Reporter) (*Queue, error) {
	openSlot := guest.OpenAsOwner
	if o.Guest {
		openSlot = slot.Open
	}
	s, found, err := openSlot(ctx, o.Slot, o.LockWait)
	if err != nil {
		return nil, err
	}
	a, err := newArchiver(s, o.Archives, tell)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	state := s.State()
	q := &Queue{opts: o, tell: tell, slot: s, archiver: a, recovered: state.Committed, stop: func() {}}
	q.alarm.ring = make(chan struct{}, 1)
	q.syncWanted = make(chan struct{}, 1)
	q.uncommitted.failed = make(chan struct{}, 1)
	q.compactor.init(o.Backoff)
	q.mu.sent = state.Committed
	q.mu.stats = Stats{
		RowsRecovered:   state.Pending.Rows, // an open group counts once it is archived
		UncleanShutdown: found.Unclean,
		DamagedFiles:    int64(len(found.Rebuilt) + len(found.Garbage)),
	}
	q.announce(found, state)
	q.announceStrays(found)
	if state.Last > state.Committed {
		_, _ = q.abandon(nil, true) // a failure is reported, and the maintainer tries again
	}
	return q, nil
}

// announce reports what recovery found.
func (q *Queue) announce(found slot.Recovery, state slot.State) {
	if found.Unclean {
		msg := "the slot was not closed by its last sender"
		if q.opts.Slot.Durability != slot.SyncEachGroup {
			msg += "; if the machine lost power, the newest rows may be gone"
		}
		q.tell.Log(slog.LevelWarn, msg)
	}
	for _, name := range found.Rebuilt {
		q.tell.Log(slog.LevelWarn, "a damaged file was set aside and rebuilt", slog.String("file", name))
	}
	if found.BareDictionary {
		q.tell.Log(slog.LevelWarn, "the slot's dictionary has no checksums; it agrees with the frames, and is used")
	}
	if found.StillCompacted != nil {
		q.tell.Log(slog.LevelWarn, "sf_compact is off, but compacted files remain until they are delivered", slog.Any("error", found.StillCompacted))
	}
	for _, path := range found.Garbage {
		q.tell.Report(q.tell.Discarded(rejection.Damaged, fmt.Errorf("a segment with no readable frame was set aside as %s", path)))
	}
	if frames := state.Committed - state.Acked; frames > 0 {
		q.tell.Log(slog.LevelInfo, "found a backlog", slog.Int64("rows", state.Pending.Rows), slog.Int64("frames", frames))
	}
}

// Start forgets why the slot's last sender halted, and starts the goroutines.
func (q *Queue) Start() {
	_ = q.slot.ClearHalt() // the note only informs an operator
	ctx, stop := context.WithCancel(context.Background())
	q.stop = stop
	q.tasks.Go(func() { q.maintain(ctx) })
	q.startCompactor(ctx)
	if q.archiver.store != nil {
		q.tasks.Go(func() { q.tendArchives(ctx) })
	}
}

// Volatile reports whether the slot is in memory, and so ends with Close.
func (q *Queue) Volatile() bool { return q.opts.Slot.Volatile }

// Empty reports whether closing the queue now would leave nothing behind.
func (q *Queue) Empty() bool {
	state := q.slot.State()
	return state.Acked == state.Last && !q.uncommitted.pending.Load() && !q.slot.Erasing()
}

// Pending reports whether any whole group is unresolved.
func (q *Queue) Pending() bool { return q.slot.Acked() < q.slot.Committed() }

// Halted returns the reason why the queue has stopped for good, or nil.
func (q *Queue) Halted() error {
	if err := q.halted.Load(); err != nil {
		return *err
	}
	return nil
}

// Halt stops the queue for good because of e, with its frames in the slot.
func (q *Queue) Halt(e *rejection.Error) {
	e.Policy = rejection.Terminal
	e.Outcome = rejection.Halted
	note := slot.Halt{
		Category: e.Category, Message: e.Message, From: e.From, To: e.To, RejectedFSN: e.RejectedFSN,
		Tables: e.Tables, Rows: e.RowCount,
	}
	if e.Err != nil {
		note.Cause = e.Err.Error()
	}
	_ = q.slot.NoteHalt(note) // it only informs an operator
	err := fmt.Errorf("%w: %w", ErrHalted, e)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.halted.Store(&err) // first, so that a handler finds the sender as it is told
	q.tell.Report(e)
	q.broadcast()
}

// Close joins the goroutines, accounts for rows that are lost, and releases the
// slot. Any Reader must be closed. It may be called once, and takes as long as
// the disk does.
func (q *Queue) Close() error {
	q.stop()
	q.tasks.Wait()
	err := errors.Join(q.checkFilesAtClose(), q.retryUncommitted())
	q.reportMends()
	unpublished := q.uncommitted.unsavedRows()
	state := q.slot.State()
	q.mu.Lock()
	backlog := state.Pending.Rows - q.mu.lead.delivered
	backlogLost := q.mu.backlogLost
	q.mu.Unlock()
	var lost error
	if q.Volatile() {
		unpublished += state.Open.Rows
		lost = q.lose(backlog, unpublished, errors.New("the sender closed before the server took them, and has no sf_dir"))
	} else {
		lost = q.lose(0, unpublished, errors.New("they were in an open transaction that could not be archived"))
		if state.Committed > state.Acked && !backlogLost {
			q.tell.Log(slog.LevelInfo, "closed with a backlog, for the next sender to deliver", slog.Int64("rows", backlog))
		}
	}
	q.endWaits(false)
	defer q.endWaits(true) // closing the slot syncs it, which may be what a wait is for
	return errors.Join(q.Halted(), lost, err, q.slot.Close())
}

// signal makes c, which has a buffer of one, ready to receive from.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
