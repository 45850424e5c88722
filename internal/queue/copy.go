package queue

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/qwp"
)

// A sink takes what is set aside: an archive being written, or memory.
type sink interface {
	Add(msg []byte) error
	AddDamaged(raw []byte) error
}

// maxArchivedMessage lets any row through that any client can have stored.
const maxArchivedMessage = 16 << 20

// A copier rewrites rows as messages that need no other file. Only its sink can
// make it fail: were it the rows, no retry would help and the slot would be stuck.
type copier struct {
	to    sink
	flags qwp.Flags

	record    dlq.Record // of what has been copied
	cause     error      // record.Cause, as an error
	seen      slot.Span  // collects the names of the tables
	damaged   int64      // frames that could not be read
	malformed int64      // rows that could be read, but not encoded
}

// addRows copies the rows that can be encoded, and counts the others, which only
// another client can have stored: a column given twice, say.
func (c *copier) addRows(rows []qwp.Row) error {
	msgs, err := qwp.Pack(rows, c.flags, maxArchivedMessage)
	switch half := len(rows) / 2; {
	case err == nil:
		c.record.Rows += int64(len(rows))
	case half == 0:
		c.malformed++
	default:
		if err := c.addRows(rows[:half]); err != nil {
			return err
		}
		return c.addRows(rows[half:])
	}
	addTablesOf(&c.seen, rows)
	for _, msg := range msgs {
		if err := c.to.Add(msg); err != nil {
			return err
		}
	}
	return nil
}

// addRuns is addRows that begins a new message at each of the indexes in cuts.
func (c *copier) addRuns(rows []qwp.Row, cuts []int) error {
	start := 0
	for _, end := range cuts {
		if err := c.addRows(rows[start:end]); err != nil {
			return err
		}
		start = end
	}
	return c.addRows(rows[start:])
}

// addFrame copies a frame's rows, and its bytes if that leaves any out.
func (c *copier) addFrame(f *slot.Frame, dict *symbols.Dictionary) error {
	if !f.Damaged {
		if m, err := dict.Decode(f.Data); err == nil {
			before := c.malformed
			if err := c.addRows(slices.Collect(m.Rows())); err != nil || c.malformed == before {
				return err
			}
			return c.addBytes(f)
		}
	}
	c.record.LostRows += f.Rows
	c.damaged += f.To - f.From + 1
	return c.addBytes(f)
}

func (c *copier) addBytes(f *slot.Frame) error {
	return c.to.AddDamaged(slices.Clone(f.Data)) // a fault must strike here, not in a system call
}

// copyRows gives the job's rows to a sink, and describes them.
func (a *archiver) copyRows(job archiveJob, to sink) (*copier, error) {
	e, span := job.reason, job.span
	c := &copier{to: to, flags: qwp.FlagGorilla | qwp.FlagDeltaSymbols, cause: e.Err, record: dlq.Record{
		Slot: a.tell.Slot, Epoch: a.slot.Epoch(), From: span.From, To: span.To, RejectedFSN: e.RejectedFSN,
		Category: e.Category, Policy: e.Policy, Message: e.Message, SourceRows: span.Rows,
	}}
	if span.Transaction {
		c.flags |= qwp.FlagDeferCommit
	}
	err := c.addRuns(job.only, job.cuts)
	if err != nil {
		return c, err
	}
	c.record.SourceSHA256, err = hashFrames(a.slot, span, func(f *slot.Frame, dict *symbols.Dictionary) error {
		switch {
		case job.only == nil:
			return c.addFrame(f, dict)
		case c.malformed > 0:
			return c.addBytes(f)
		}
		return nil
	})
	if err == nil {
		err = c.addRows(job.extra)
	}

	c.record.Tables = c.seen.Tables
	c.record.LostRows += c.malformed
	if c.record.LostRows > 0 {
		c.cause = errors.Join(c.cause, fmt.Errorf("%d of the rows cannot be sent again (damaged or malformed)", c.record.LostRows))
	}
	if c.cause != nil {
		c.record.Cause = c.cause.Error()
	}
	if job.only == nil {
		c.record.SourceRows = c.record.Rows + c.record.LostRows
	}
	return c, err
}

// hashFrames returns the SHA-256 of the frames of span, and shows each to visit.
func hashFrames(s *slot.Slot, span slot.Span, visit slot.Visitor) (string, error) {
	h := sha256.New()
	err := s.Walk(span.From, span.To, func(f *slot.Frame, dict *symbols.Dictionary) error {
		h.Write(f.Data)
		return visit(f, dict)
	})
	return hex.EncodeToString(h.Sum(nil)), err
}

// A memorySink keeps rejected rows for their Error when there is no archive.
type memorySink struct {
	msgs [][]byte
	size int
}

// maxKept is far above a frame, so only a very large transaction is cut short.
const maxKept = 128 << 20

func (m *memorySink) Add(msg []byte) error {
	m.size += len(msg)
	if m.size <= maxKept {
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
