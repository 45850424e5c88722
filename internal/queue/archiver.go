package queue

import (
	"fmt"
	"iter"
	"log/slog"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// ArchiveOptions say where rejected rows are kept, and for how long.
type ArchiveOptions struct {
	FS vfs.FS
	// Root holds a folder for each slot. With "", rejected rows have no copy on disk.
	Root string
	// Separate means that Root is not where the slots are.
	Separate  bool
	Retention dlq.Retention
}

// OpenArchives returns the archives of tell's slot, or nil if there is no
// destination. A separate root that is unusable is an error. Trouble in the slot's
// own folder, or a full disk, is only logged: it must not keep a backlog from
// draining, and stalls the slot if an archive is ever needed.
func OpenArchives(o ArchiveOptions, tell notify.Reporter) (*dlq.Store, error) {
	if o.Root == "" {
		return nil, nil
	}
	store := dlq.New(o.FS, o.Root, tell.Slot)
	if err := store.Prepare(); err != nil {
		if o.Separate && !vfs.IsFull(err) {
			return nil, fmt.Errorf("dlq_dir is unusable: %w", err)
		}
		tell.Log(slog.LevelWarn, "archives cannot be written at present", slog.Any("error", err))
	}
	return store, nil
}

// An archiver copies a slot's frames into archives, and reports those. It is safe
// for concurrent use.
type archiver struct {
	fs    vfs.FS
	store *dlq.Store // nil if archives have no destination
	slot  *slot.Slot
	tell  notify.Reporter

	// writing is full while an archive is written, so that only another process
	// can be in the way of the folder's lock or the slot's reserve.
	writing chan struct{}
	// reported is signalled when an archive has been reported, after which
	// retention may take it.
	reported chan struct{}
	earlier  earlierArchives
}

func newArchiver(s *slot.Slot, o ArchiveOptions, tell notify.Reporter) (*archiver, error) {
	store, err := OpenArchives(o, tell)
	return &archiver{
		fs: o.FS, store: store, slot: s, tell: tell,
		writing: make(chan struct{}, 1), reported: make(chan struct{}, 1),
	}, err
}

// An archiveJob is rows to be set aside.
type archiveJob struct {
	span   slot.Span
	reason *rejection.Error
	only   []qwp.Row // unless it is nil, these take the place of the span's rows
	cuts   []int     // the indexes in only, ascending, at which a new message must begin
	extra  []qwp.Row // these follow the span's rows
}

// save makes a durable archive of the job's rows or, with no destination, a
// copy in memory.
func (a *archiver) save(job archiveJob) (out outcome, err error) {
	if a.store == nil {
		var kept memorySink
		c, err := a.copyRows(job, &kept)
		out = a.outcomeOf(c.record, "", c.cause, kept.rows)
		out.damaged = c.damaged
		return out, err
	}
	a.writing <- struct{}{}
	defer func() { <-a.writing }()
	err = a.slot.WithReserve(func() error {
		w, err := a.store.Begin()
		if err != nil {
			return err
		}
		defer w.Abort()
		c, err := a.copyRows(job, w)
		if err != nil {
			return err
		}
		path, err := w.Commit(c.record)
		out = a.outcomeOf(c.record, path, c.cause, dlq.Rows(a.fs, path))
		out.damaged = c.damaged
		return err
	})
	if err != nil {
		return outcome{}, fmt.Errorf("rows set aside as %v cannot be archived in %s: %w", job.reason.Category, a.store.Dir(), err)
	}
	return out, nil
}

// outcomeOf describes the rows of a record. path is "" if they are in memory.
func (a *archiver) outcomeOf(r dlq.Record, path string, cause error, rows iter.Seq2[qwp.Row, error]) outcome {
	e := rejection.Error{
		Category: r.Category, Policy: r.Policy, Outcome: rejection.Archived, Message: r.Message, Err: cause,
		Slot: a.tell.Slot, From: r.From, To: r.To, RejectedFSN: r.RejectedFSN,
		Tables: r.Tables, RowCount: r.Rows + r.LostRows, Path: path,
	}
	if path == "" {
		e.Outcome = rejection.Discarded
	}
	return outcome{report: e.WithRows(rows), rejected: r.Rows, lost: r.LostRows}
}

// report tells of a retirement. Its archive stays marked until that is done, so
// that the next start can make up for a report which a crash cut off.
func (a *archiver) report(e *rejection.Error) {
	a.tell.Hub.Report(e, func() {
		if e.Path != "" {
			_ = dlq.MarkReported(a.fs, e.Path) // at worst it is reported again
			signal(a.reported)
		}
	})
}
