// Package sf looks into store-and-forward slots, and mends those that no
// program holds. It is what the qferry command is built on.
//
// A slot is the folder <sf_dir>/<sender_id>, in which a sender keeps frames
// until the server has taken them. Slots of QuestDB's own clients are read too.
//
// [Find], [Inspect], [Verify] and [Rows] never write and take no lock, so they
// are safe beside a running sender. [Drain] and [Skip] take the slot's lock, and
// fail with sender.ErrSlotLocked while someone else has it.
package sf

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/await"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// Find returns dir if it is a slot, and otherwise the slots directly inside it.
func Find(dir string) ([]string, error) {
	folder, err := slot.Probe(vfs.OS, dir)
	if err != nil {
		return nil, err
	}
	if folder.Slot {
		return []string{dir}, nil
	}
	entries, err := vfs.OS.List(dir)
	var slots []string
	for _, e := range entries {
		if !e.Dir {
			continue
		}
		path := filepath.Join(dir, e.Name)
		// One that cannot be listed may be a slot. Inspect will say what is wrong.
		if folder, err := slot.Probe(vfs.OS, path); err != nil || folder.Slot {
			slots = append(slots, path)
		}
	}
	return slots, err
}

// A Status describes a slot.
type Status struct {
	Held bool // a sender has it open
	PID  int  // that sender's process, or 0 if unknown

	// From and To are the pending frames, inclusive. With none, To < From.
	From, To int64
	Rows     int64     // in those frames
	Bytes    int64     // of those frames, as they were written: compacted, they take less
	Oldest   time.Time // no pending frame is older; zero with none
	// DiskBytes is the size of the segments, to which MaxBytes applies. MaxBytes
	// is the last sender's sf_max_total_bytes, or 0 if unknown.
	DiskBytes, MaxBytes int64

	// UncommittedFrames follow To and are not sent. They are a transaction in
	// progress or, if the slot is not held, what the next sender will archive.
	UncommittedFrames, UncommittedRows int64

	// Unclean means that the last sender did not close the slot.
	Unclean bool
	// Halt is why the last sender halted, or nil.
	Halt *rejection.Error
	// Damage lists what is corrupt or missing. Inspect finds only some of it.
	Damage []Damage
	// Mended names the compacted files in Damage whose flaws cost no rows, as their
	// parity mends them. Only Verify finds those.
	Mended []string
}

// A Damage is a run of frames that cannot be read, or a file that has cost none of the
// slot's: a damaged one that holds no frames, a compacted one that its parity mends, or
// one that has been copied in and does not belong. It is also the error that [Rows]
// yields for frames that cannot be read.
type Damage struct {
	File     string // "" if it is missing
	From, To int64  // the frames, inclusive; with none, To < From
	Rows     int64  // in them, or in a file that does not belong; 0 if unknown
}

// Error describes the damage.
func (d Damage) Error() string {
	what := fmt.Sprintf("frames %d to %d are", d.From, d.To)
	switch {
	case d.To < d.From:
		return d.File + " is damaged, or is not the slot's own"
	case d.To == d.From:
		what = fmt.Sprintf("frame %d is", d.From)
	}
	if d.File == "" {
		return what + " missing"
	}
	return what + " damaged in " + d.File
}

// Inspect describes a slot quickly, without reading its backlog.
func Inspect(dir string) (Status, error) {
	s, st, err := inspect(dir)
	if err != nil {
		return Status{}, err
	}
	for _, g := range s.KnownDamage() {
		st.Damage = append(st.Damage, Damage(g))
	}
	return st, nil
}

func inspect(dir string) (*slot.Slot, Status, error) {
	s, found, held, err := slot.Inspect(vfs.OS, dir)
	if err != nil {
		return nil, Status{}, err
	}
	state := s.State()
	st := Status{
		Held: held, From: state.Acked + 1, To: state.Committed, Rows: state.Pending.Rows, Bytes: state.Pending.Bytes,
		Oldest: state.Oldest, DiskBytes: state.DiskBytes, MaxBytes: s.MaxBytes(), Unclean: found.Unclean,
		UncommittedFrames: state.Last - state.Committed, UncommittedRows: state.Open.Rows,
	}
	if held {
		st.PID = slot.HolderPID(vfs.OS, dir)
	}
	for _, name := range slices.Concat(found.Rebuilt, found.Stale, found.Garbage) {
		st.Damage = append(st.Damage, Damage{File: name, To: -1})
	}
	for _, strays := range found.Strays {
		for _, file := range strays.Files {
			st.Damage = append(st.Damage, Damage{File: file.Name, To: -1, Rows: file.Rows})
		}
	}
	if h := s.LastHalt(); h != nil && (h.To < h.From || h.To >= st.From) {
		st.Halt = &rejection.Error{
			Category: h.Category, Policy: rejection.Terminal, Outcome: rejection.Halted, Message: h.Message,
			Slot: filepath.Base(dir), From: h.From, To: h.To, RejectedFSN: h.RejectedFSN, Tables: h.Tables, RowCount: h.Rows,
		}
		if h.Cause != "" {
			st.Halt.Err = errors.New(h.Cause)
		}
	}
	return s, st, nil
}

// Verify is Inspect, after checking and decoding every frame that is not resolved.
func Verify(ctx context.Context, dir string) (Status, error) {
	s, st, err := inspect(dir)
	if err != nil {
		return Status{}, err
	}
	last := st.To
	if !st.Held { // a sender may roll these back at any moment
		last += st.UncommittedFrames
	}
	err = s.Walk(st.From, last, func(f *slot.Frame, dict *symbols.Dictionary) error {
		if _, damage := decode(f, dict); damage != nil {
			st.Damage = append(st.Damage, *damage)
		}
		return await.Context(ctx).Err()
	})
	if err != nil {
		return st, err
	}
	for _, name := range s.FlawedFiles() {
		if !slices.ContainsFunc(st.Damage, func(d Damage) bool { return d.File == name }) {
			st.Damage = append(st.Damage, Damage{File: name, To: -1})
			st.Mended = append(st.Mended, name)
		}
	}
	return st, nil
}

func decode(f *slot.Frame, dict *symbols.Dictionary) (qwp.Message, *Damage) {
	if !f.Damaged {
		if m, err := dict.Decode(f.Data); err == nil {
			return m, nil
		}
	}
	return qwp.Message{}, &Damage{File: f.File, From: f.From, To: f.To, Rows: f.Rows}
}

// Rows yields a slot's pending rows, in order. For frames that cannot be read it
// yields a [Damage] and goes on; any other error is the last thing yielded.
func Rows(dir string) iter.Seq2[qwp.Row, error] {
	return func(yield func(qwp.Row, error) bool) {
		s, st, err := inspect(dir)
		stop := errors.New("stop")
		if err == nil {
			err = s.Walk(st.From, st.To, func(f *slot.Frame, dict *symbols.Dictionary) error {
				m, damage := decode(f, dict)
				if damage != nil && !yield(qwp.Row{}, *damage) {
					return stop
				}
				for row := range m.Rows() {
					if !yield(row, nil) {
						return stop
					}
				}
				return nil
			})
		}
		if err != nil && !errors.Is(err, stop) {
			yield(qwp.Row{}, err)
		}
	}
}
