package retry

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/vfs"
)

// scanRest is the least time between two listings.
const scanRest = 250 * time.Millisecond

// scan lists the archives. It reads those that it has not seen before, and forgets
// those that are gone.
func (r *Retrier) scan(ctx context.Context) {
	began := time.Now()
	listed, err := r.list()
	// A long run of rejections must not keep the retrier listing a large folder.
	r.scanRested = time.Now().Add(max(scanRest, 10*time.Since(began)))

	paths := make(map[string]bool, len(r.known))
	for _, f := range listed {
		for _, e := range f.entries {
			paths[e.Path] = true
		}
	}
	for path, a := range r.known {
		if !paths[path] && err == nil {
			a.finished = true
			delete(r.known, path)
		}
	}

	known := len(r.known)
	err = errors.Join(err, r.admitAll(ctx, listed))
	if len(r.known) > known {
		r.scanPauses.Reset()
	}
	r.scanDue = time.Now().Add(r.scanPauses.Next())
	if err != nil && ctx.Err() == nil && !r.scanFailed {
		r.hub.Log(slog.LevelWarn, "some archives cannot be read for a retry at present", slog.Any("error", err))
	}
	r.scanFailed = err != nil
}

// A folder is the archives of one slot.
type folder struct {
	slot    string
	entries []dlq.Entry
}

// list returns the archives that are the retrier's business. It opens none of them.
func (r *Retrier) list() ([]folder, error) {
	adopted, err := r.adoptedSlots()
	var folders []folder
	for _, name := range slices.Concat(r.owner.Slots, adopted) {
		entries, listErr := dlq.Entries(r.fs, r.archiveRoot, name)
		err = errors.Join(err, listErr)
		folders = append(folders, folder{slot: name, entries: entries})
	}
	return folders, err
}

// adoptedSlots returns the slots that the owner has taken over, and that no other
// process has open.
func (r *Retrier) adoptedSlots() (adopted []string, err error) {
	if r.owner.Adopts == nil {
		return nil, nil
	}
	root := r.slotRoot
	if root == "" { // slots in memory leave only their archives
		root = r.archiveRoot
	}
	names, err := r.fs.Folders(root)
	open := r.openQueues()
	for _, name := range names {
		if slices.Contains(r.owner.Slots, name) || !r.owner.Adopts(name) {
			continue
		}
		if open[name] != nil || r.closedEmpty(name) {
			adopted = append(adopted, name)
		}
	}
	return adopted, vfs.IgnoreMissing(err)
}

func (r *Retrier) openQueues() map[string]*queue.Queue {
	open := map[string]*queue.Queue{}
	for _, q := range r.owner.Queues() {
		open[q.Name()] = q
	}
	return open
}

// closedEmpty reports whether a slot that the owner does not have open is known
// to have neither frames nor another owner.
func (r *Retrier) closedEmpty(name string) bool {
	if r.slotRoot == "" {
		return true
	}
	found, err := slot.Probe(r.fs, filepath.Join(r.slotRoot, name))
	return vfs.IgnoreMissing(err) == nil && !found.Segments && !found.Failed
}

// A newcomer is an archive that is not yet known, with its record.
type newcomer struct {
	archive *archive
	record  dlq.Record
}

// admitAll schedules the listed archives that are new, oldest first. It returns the
// latest error for one that cannot be read for now, which the next scan tries again.
func (r *Retrier) admitAll(ctx context.Context, listed []folder) (failure error) {
	var newcomers []newcomer
	for _, a := range r.admissible(listed) {
		if ctx.Err() != nil {
			return nil
		}
		record, err := dlq.Load(r.fs, a.path)
		if err == nil {
			newcomers = append(newcomers, newcomer{archive: a, record: record})
		} else if !r.giveUp(a, err) {
			failure = err
		}
	}
	slices.SortStableFunc(newcomers, func(a, b newcomer) int {
		return cmp.Or(a.record.Time.Compare(b.record.Time), cmp.Compare(a.record.From, b.record.From))
	})
	for _, n := range newcomers {
		if ctx.Err() != nil {
			return nil
		}
		if err := r.admit(ctx, n); err == nil {
			r.known[n.archive.path] = n.archive
		} else if !r.giveUp(n.archive, err) {
			failure = err
		}
	}
	return failure
}

// admissible returns the listed archives that are new, but not those whose frames
// may still be in their slot. Such an archive may yet be withdrawn and written
// again, and after a crash it is what keeps its frames from being sent twice.
func (r *Retrier) admissible(listed []folder) (archives []*archive) {
	open := r.openQueues() // after the listing, so that none is older than an archive
	for _, f := range listed {
		entries := slices.DeleteFunc(f.entries, func(e dlq.Entry) bool { return r.known[e.Path] != nil })
		if q := open[f.slot]; q != nil {
			entries = slices.DeleteFunc(entries, q.HasFramesOf)
		} else if len(entries) > 0 && !r.closedEmpty(f.slot) {
			continue
		}
		for _, e := range entries {
			archives = append(archives, &archive{path: e.Path, slot: f.slot})
		}
	}
	return archives
}

// admit reads a new archive, and hands it to the schedule or the disposal, unless
// it is one to leave alone.
func (r *Retrier) admit(ctx context.Context, n newcomer) error {
	if !retriable(n.record) {
		return nil
	}
	path := n.archive.path
	progress, err := dlq.LoadProgress(r.fs, path)
	if err != nil {
		return err
	}
	var found survey
	if !progress.Complete {
		if found, err = surveyArchive(ctx, r.fs, path, progress); err != nil {
			return err
		}
	}
	now := time.Now()
	n.archive.severalTables = len(n.record.Tables) > 1
	if found.waiting[transactions] != nil && mayCommitInPart(n.archive, n.record.Category) {
		r.logDenied(n.archive)
		return nil
	}
	if len(found.tables) > 0 {
		r.schedule.add(n.archive, found.tables, causeOf(n.record), now)
		return nil
	}
	since, err := dlq.ProgressTime(r.fs, path)
	if err != nil {
		since = now // which only keeps it a little longer
	}
	r.disposal.add(path, since, now)
	return nil
}

// logDenied says that a is left to an operator, because of [mayCommitInPart].
func (r *Retrier) logDenied(a *archive) {
	r.hub.Log(slog.LevelWarn, "a denied transaction over several tables is not retried; replay it once it is allowed", slog.String("archive", a.path))
}

// giveUp leaves an archive alone from now on, if err says that it is damaged or
// gone. It reports whether that is so.
func (r *Retrier) giveUp(a *archive, err error) bool {
	damaged := errors.Is(err, dlq.ErrDamaged)
	if !damaged && !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	if damaged {
		r.known[a.path] = a
		r.hub.Log(slog.LevelWarn, "a damaged archive is not retried", slog.String("slot", a.slot), slog.Any("error", err))
	} else {
		delete(r.known, a.path)
	}
	a.finished = true
	return true
}
