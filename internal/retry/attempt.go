package retry

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/resend"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// try makes an attempt, and tells the schedule what came of it.
func (r *Retrier) try(ctx context.Context, a attempt) {
	out, err := r.lockAndSend(ctx, a)
	r.owner.Count(a.part.archive.slot, queue.Stats{BytesSent: r.sent.Swap(0)})
	switch {
	case err == nil:
		r.failing = false
		r.schedule.record(a, out, time.Now())
	case ctx.Err() != nil || errors.Is(err, errYielded): // the part keeps its turn
	default:
		if !r.failing {
			r.hub.Log(slog.LevelWarn, "archived rows cannot be retried at present",
				slog.String("archive", a.part.archive.path), slog.Any("error", err))
		}
		r.failing = true
		r.schedule.recordFailure(a, out, time.Now())
	}
}

// lockAndSend sends what is left of the attempt's part. The outcome holds even
// after an error.
func (r *Retrier) lockAndSend(ctx context.Context, a attempt) (outcome, error) {
	path := a.part.archive.path
	locked, err := resend.Open(r.fs, path)
	if err != nil {
		return r.unreadable(a.part.archive, err)
	}
	defer locked.Close()

	var found survey
	if !locked.Progress().Complete {
		if err := locked.Verify(); err != nil {
			return r.unreadable(a.part.archive, err)
		}
		if found, err = surveyArchive(ctx, r.fs, path, locked.Progress()); err != nil {
			return r.unreadable(a.part.archive, err)
		}
	}
	out := outcome{progress: true, done: true} // if a replay has delivered the part
	if left := found.waiting[a.lane.table]; left != nil {
		out, err = r.sendPart(ctx, locked, a, left)
	}
	if locked.Unsaved() {
		err = r.saveProgress(ctx, locked, err)
	}
	if locked.Progress().Complete || len(found.tables) == 0 {
		now := time.Now()
		a.part.archive.finished = true
		r.disposal.add(path, now, now)
	}
	return out, err
}

// unreadable returns the result of an attempt that could not lock or read its archive.
func (r *Retrier) unreadable(a *archive, err error) (outcome, error) {
	if errors.Is(err, fs.ErrNotExist) {
		r.scanDue = time.Now() // others may have gone with it
	}
	if errors.Is(err, vfs.ErrLocked) || r.giveUp(a, err) {
		return outcome{skipped: true}, nil
	}
	return outcome{}, err
}

// sendPart sends the rows that are left of a part, or only a probe if that is refused.
func (r *Retrier) sendPart(ctx context.Context, locked *resend.Archive, a attempt, left *remains) (outcome, error) {
	table := a.lane.table
	var result resend.Result
	var counted int64
	count := func(sofar resend.Result) {
		r.countDelivered(a.part.archive.slot, table, sofar.Delivered-counted)
		counted = sofar.Delivered
	}
	o := resend.Options{SkipTransaction: table != transactions, Even: true, Progress: count}

	var err error
	sampled := a.probe && table != transactions && left.rows > 1
	if sampled {
		sample := left.pickSample(a.sample)
		o.Wanted = func(number int64, _ qwp.Row) bool { return number == sample }
		err = locked.Send(ctx, r.client, o, &result)
	}
	restSent := err == nil && (!sampled || result.Delivered > 0)
	if restSent {
		o.Wanted = func(_ int64, row qwp.Row) bool { return wire.Fold(row.Table) == table }
		if a.search && left.rows > 1 {
			o.Isolate = searchable
		}
		err = locked.Send(ctx, r.client, o, &result)
	}
	count(result) // rows whose progress could not be saved are delivered too
	if err == nil && result.Skipped != "" {
		err = errors.New(result.Skipped)
	}
	if result.Refused > 0 {
		r.hub.Log(slog.LevelDebug, "archived rows were refused again", slog.String("archive", a.part.archive.path),
			slog.String("category", result.Category.String()), slog.String("message", result.Message))
	}
	if table == transactions && mayCommitInPart(a.part.archive, result.Category) {
		r.logDenied(a.part.archive)
		return outcome{done: true}, err
	}
	searched := restSent && err == nil && a.search && result.Undecided == 0 && searchable(result.Category)
	return outcome{progress: result.Delivered > 0, done: result.Delivered == left.rows, searched: searched}, err
}

// searchable reports whether a refusal may be about only some of a table's rows.
func searchable(c rejection.Category) bool { return c != rejection.SecurityError }

// saveProgress keeps trying to record rows that the server has accepted, after the
// failure cause. Meanwhile the archive stays locked, so that nobody repeats those
// rows, and no others are sent, as they could not be recorded either. Once ctx has
// ended it tries one last time.
func (r *Retrier) saveProgress(ctx context.Context, locked *resend.Archive, cause error) error {
	r.hub.Log(slog.LevelWarn, "retries wait until their progress can be saved", slog.Any("error", cause))
	r.rest()
	for pauses := r.pauses; ; {
		ended := backoff.Sleep(ctx, pauses.Next())
		if err := locked.Save(); err == nil || ended != nil || errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
}
