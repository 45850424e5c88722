package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/sender"
)

// A load moves the rows of one input to one destination.
type load struct {
	*app
	in      *ingest.Input
	reader  *ingest.Reader
	dest    *destination
	bad     *ingest.BadFiles
	resume  bool
	journal *journal // nil if there is no slot to keep it in, or the input has no path

	rows       int64           // taken by the sender
	last       ingest.Position // of the last record that was taken, kept as bad, or passed over
	earlierBad int64           // bad lines among those that an earlier run has read
	resumable  bool            // the journal says exactly how far the load has come
	copied     atomic.Bool
}

// prepare connects, and looks up what earlier runs have loaded.
func (l *load) prepare(ctx context.Context, table string) error {
	if l.dest.cfg.Dir != "" && hasPaths(l.in) {
		l.journal = newJournal(l.dest.cfg, l.bad.Sync)
	}
	if l.resume {
		l.dest.bookmark, l.resumable = l.journal.bookmark, true
	}
	if err := l.dest.connect(ctx); err != nil {
		return err
	}
	if l.journal == nil {
		return nil
	}
	stop := l.Progress(func() console.Step { return console.Step{Label: "looking for earlier runs"} })
	err := l.journal.open(ctx, l.in, l.reader.Plan(), table)
	stop()
	switch {
	case err != nil && !l.resume && ctx.Err() == nil:
		l.Notef("warning: cannot tell whether an earlier run has sent these rows: %v", err)
		l.journal = nil
		return nil
	case err != nil:
		return err
	case l.resume:
		return l.journal.resume(l.Console)
	}
	l.journal.warnOfRerun(l.Console)
	l.journal.warnOfTwins(l.Console)
	return nil
}

func (l *load) run(ctx context.Context, start time.Time) error {
	stop := l.Progress(l.step)
	copyErr := l.copy(ctx)
	l.copied.Store(true)
	finishErr := l.dest.finish(ctx, copyErr == nil, l.noteEnd)
	stop()

	total := l.dest.sender.Stats()
	l.Resultf("%s read in %v: %s", console.Count(l.rows, "row"), time.Since(start).Round(time.Millisecond), l.dest.summary(total))
	for _, file := range l.bad.Files {
		l.Resultf("%s kept in %s", console.Count(file.Count, "bad line"), file.Path)
	}
	if l.earlierBad > 0 {
		l.Resultf("%s kept by an earlier run", console.Count(l.earlierBad, "bad line"))
	}
	l.dest.advise(total)
	if copyErr != nil {
		l.reportStop(total)
	}
	if errors.Is(copyErr, sender.ErrHalted) && errors.Is(finishErr, sender.ErrHalted) {
		copyErr = nil // one telling is enough
	}
	if err := errors.Join(copyErr, finishErr, l.bad.Close()); err != nil {
		return err
	}
	if l.bad.Count+l.earlierBad+total.RowsRejected+total.RowsLost+total.DamagedFrames > 0 {
		return errIncomplete
	}
	return nil
}

// reportStop says how far a load has come that stopped early, and what running it again would do.
func (l *load) reportStop(total sender.Stats) {
	at := l.reader.Describe(l.last)
	switch {
	case l.dest.cfg.Transaction:
		l.Notef("the transaction was rolled back")
		return
	case total.RowsLost > 0:
		l.Notef("stopped before the end of the input, at %s; the lost rows came before that", at)
	default:
		l.Notef("stopped before the end of the input: nothing after %s was taken", at)
	}
	switch {
	case l.resume && total.RowsLost > 0:
		l.Notef("run the same command to go on: the rows that did not get into the slot are read again")
	case l.resume:
		l.Notef("run the same command to go on from there")
	case l.rows == 0 || l.in.IsPipe():
	case l.resumable:
		l.Notef("add --resume to go on from there; without it, the same command sends the earlier rows twice")
	default:
		l.Notef("the same command would send the earlier rows twice; a load with sf_dir and --resume can go on where it stops")
	}
}

func (l *load) step() console.Step {
	s := l.dest.sender.Stats()
	if l.copied.Load() {
		total := s.RowsPublished + s.RowsRecovered
		return console.Step{Label: "waiting for the server to confirm " + console.Count(s.BacklogRows, "row"), Done: total - s.BacklogRows, Total: total}
	}
	return inputStep(l.in, fmt.Sprintf("%s read, %d delivered", console.Count(s.RowsPublished, "row"), s.RowsAcked))
}

func (l *load) copy(ctx context.Context) error {
	for {
		row, err := l.reader.Next(ctx)
		var bad *ingest.BadLine
		if err != nil {
			bad, _ = errors.AsType[*ingest.BadLine](err)
		}
		switch {
		case err == nil || bad != nil:
		case errors.Is(err, io.EOF):
			return nil
		default:
			return err
		}
		at := l.reader.Position()
		if l.journal != nil {
			err = l.takeAndNote(ctx, at, &row, bad)
		} else {
			err = l.take(ctx, &row, bad)
		}
		if err != nil {
			return err
		}
		l.last = at
	}
}

// take gives the sender a row, or keeps a bad line.
func (l *load) take(ctx context.Context, row *qwp.Row, bad *ingest.BadLine) error {
	if bad == nil {
		err := l.dest.sender.WriteRow(ctx, *row)
		if err == nil {
			l.rows++
			return nil
		}
		if !errors.Is(err, sender.ErrInvalidRow) {
			return err
		}
		bad = l.reader.Refuse(err)
	}
	l.reportBadLine(bad, l.bad.Count+1)
	return l.bad.Keep(bad)
}

// takeAndNote is take for a load that has a journal. It passes over what an earlier run has read.
func (l *load) takeAndNote(ctx context.Context, at ingest.Position, row *qwp.Row, bad *ingest.BadLine) error {
	if at.Record == 1 {
		if err := l.beginFile(ctx, at.File); err != nil {
			return err
		}
	}
	file := &l.journal.files[at.File]
	if at.Record <= file.skip {
		if bad != nil {
			l.earlierBad++
		}
		return file.checkSkipped(at)
	}
	if l.resume {
		l.journal.expect(l.rows, at)
	}
	if err := l.take(ctx, row, bad); err != nil {
		return err
	}
	file.reached = at
	return nil
}

func (l *load) beginFile(ctx context.Context, file int) error {
	switch {
	case l.resume: // a frame has one bookmark, and so the rows of one file
		if err := l.dest.sender.Flush(ctx); err != nil {
			return err
		}
		return l.journal.save()
	case !l.dest.cfg.Transaction:
		_ = l.journal.begin(file) // a load that did not ask for a journal does not fail for it
	}
	return nil
}

// noteEnd writes down how far the load has come, once its rows would survive a power cut. If that
// fails, the journal stays as it was, which is true of fewer rows or says that it does not know.
func (l *load) noteEnd() {
	ctx, cancel := context.WithTimeout(context.Background(), stallPatience) // it is wanted most after Ctrl-C
	defer cancel()
	if l.journal != nil && l.dest.sender.Sync(ctx) == nil && l.journal.save() == nil {
		l.resumable = true
	}
}
