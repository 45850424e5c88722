package ferry

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// An archiveJob is rows to be set aside.
type archiveJob struct {
	span slot.Span
	err  *rejection.Error
	// rows are set aside after those of span or, if partial, in their place.
	rows    []qwp.Row
	partial bool
}

// A sink takes what is set aside: an archive being written, or memory.
type sink interface {
	Add(msg []byte) error
	AddDamaged(raw []byte) error
}

// maxArchivedMessage lets any row through that any client can have stored.
const maxArchivedMessage = 16 << 20

// save makes a durable archive of the job's rows or, with no destination, a
// copy in memory.
func (f *Ferry) save(job archiveJob) (out outcome, err error) {
	if f.store == nil {
		var kept memorySink
		rec, damaged, err := f.copyRows(job, &kept)
		return f.outcomeOf(rec, "", job.err.Err, kept.rows, damaged), err
	}
	// Listed later, the new archive would look like one that a crash left unreported.
	if _, err := f.loadPrior(); err != nil {
		return outcome{}, err
	}
	err = f.slot.WithReserve(func() error {
		w, err := f.store.Begin()
		if err != nil {
			return err
		}
		defer w.Abort()
		rec, damaged, err := f.copyRows(job, w)
		if err != nil {
			return err
		}
		path, err := w.Commit(rec)
		out = f.outcomeOf(rec, path, job.err.Err, dlq.Rows(f.cfg.FS, path), damaged)
		return err
	})
	if err != nil {
		return outcome{}, fmt.Errorf("rows set aside as %v cannot be archived in %s: %w", job.err.Category, f.store.Dir(), err)
	}
	return out, nil
}

// copyRows rewrites rows as messages that need no other file. It returns their
// record, and the number of frames that could not be read.
func (f *Ferry) copyRows(job archiveJob, to sink) (rec dlq.Record, damaged int64, err error) {
	e := job.err
	rec = dlq.Record{
		Slot: f.name, Epoch: f.slot.Epoch(), From: job.span.From, To: job.span.To, RejectedFSN: e.RejectedFSN,
		Category: e.Category, Policy: e.Policy, Message: e.Message, SourceRows: job.span.Rows,
	}
	if e.Err != nil {
		rec.Cause = e.Err.Error()
	}
	flags := qwp.FlagGorilla | qwp.FlagDeltaSymbols
	if job.span.Transaction {
		flags |= qwp.FlagDeferCommit
	}
	var names slot.Span
	add := func(rows []qwp.Row) error {
		for i := range rows {
			if i == 0 || rows[i].Table != rows[i-1].Table {
				names.AddTables(rows[i].Table)
			}
		}
		rec.Rows += int64(len(rows))
		msgs, err := qwp.Pack(rows, flags, maxArchivedMessage)
		for _, msg := range msgs {
			if err == nil {
				err = to.Add(msg)
			}
		}
		return err
	}
	rec.SourceSHA256, err = f.hashFrames(job.span.From, job.span.To, func(fr *slot.Frame, dict *slot.Dictionary) error {
		if job.partial {
			return nil
		}
		if !fr.Damaged {
			if m, err := dict.Decode(fr.Data); err == nil {
				if err := add(slices.Collect(m.Rows())); !errors.Is(err, qwp.ErrRowTooLarge) {
					return err
				}
				rec.Rows -= fr.Rows
			}
		}
		rec.LostRows, damaged = rec.LostRows+fr.Rows, damaged+fr.To-fr.From+1
		return to.AddDamaged(slices.Clone(fr.Data)) // a fault must strike here, not in a system call
	})
	if err == nil {
		err = add(job.rows)
	}
	if rec.Tables = names.Tables; !job.partial {
		rec.SourceRows = rec.Rows + rec.LostRows
	}
	return rec, damaged, err
}

// hashFrames returns the SHA-256 of a run of frames, and shows each to visit.
func (f *Ferry) hashFrames(from, to int64, visit slot.Visitor) (string, error) {
	h := sha256.New()
	err := f.slot.Walk(from, to, func(fr *slot.Frame, dict *slot.Dictionary) error {
		h.Write(fr.Data)
		return visit(fr, dict)
	})
	return hex.EncodeToString(h.Sum(nil)), err
}

// outcomeOf describes the rows of a record. path is "" if they are in memory.
func (f *Ferry) outcomeOf(rec dlq.Record, path string, cause error, rows iter.Seq2[qwp.Row, error], damaged int64) outcome {
	e := rejection.Error{
		Category: rec.Category, Policy: rec.Policy, Outcome: rejection.Archived, Message: rec.Message, Err: cause,
		Slot: f.name, From: rec.From, To: rec.To, RejectedFSN: rec.RejectedFSN,
		Tables: rec.Tables, RowCount: rec.Rows + rec.LostRows, Path: path,
	}
	if path == "" {
		e.Outcome = rejection.Discarded
	}
	return outcome{err: e.WithRows(rows), rejected: rec.Rows, lost: rec.LostRows, damaged: damaged}
}

// A memorySink keeps rejected rows for their Error when there is no archive.
type memorySink struct {
	msgs [][]byte
	size int
}

// maxKept is far above a frame, so only a very large transaction is cut short.
const maxKept = 128 << 20

func (m *memorySink) Add(msg []byte) error {
	if m.size += len(msg); m.size <= maxKept {
		m.msgs = append(m.msgs, msg)
	}
	return nil
}

func (*memorySink) AddDamaged([]byte) error { return nil }

func (m *memorySink) rows(yield func(qwp.Row, error) bool) {
	for _, msg := range m.msgs {
		decoded, err := qwp.Decode(msg, nil)
		if err != nil {
			yield(qwp.Row{}, err)
			return
		}
		for row := range decoded.Rows() {
			if !yield(row, nil) {
				return
			}
		}
	}
	if m.size > maxKept {
		yield(qwp.Row{}, errors.New("the remaining rows were too many to keep in memory"))
	}
}
