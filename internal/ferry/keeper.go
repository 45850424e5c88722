package ferry

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/rejection"
)

// A keeper is the state of the goroutine that does the disk work which neither
// the producer nor the send loop should wait for.
type keeper struct {
	*Ferry
	mustSync, mustPrune bool
	listed              bool // the archives of earlier processes are known

	slotPauses, archivePauses backoff.Backoff
	// While one of these is set, its work waits for it whatever else wakes the
	// keeper. A failed archive itself signals a chore.
	archiveRetry, pruneRest <-chan time.Time
}

// keep runs the keeper. With nothing due it sleeps.
func (f *Ferry) keep(ctx context.Context) {
	var syncDue, pruneDue <-chan time.Time
	if f.cfg.Durability != config.DurabilityMemory && !f.slot.Volatile {
		syncDue = time.Tick(f.cfg.SyncInterval) // with flush, only the watermark is left to sync
	}
	prunes := f.store != nil && (f.cfg.DLQMaxBytes > 0 || f.cfg.DLQMaxAge > 0)
	if prunes {
		pruneDue = time.Tick(prunePeriod(f.cfg.DLQMaxAge))
	}
	pauses := backoff.New(f.cfg.InitialBackoff, f.cfg.MaxBackoff)
	k := &keeper{Ferry: f, mustPrune: prunes, slotPauses: pauses, archivePauses: pauses}
	var again <-chan time.Time
	for { // at least once, so that even the briefest sender makes the reports that are owed
		if wait := k.tendSlot(); wait > 0 {
			again = time.After(wait)
		}
		k.tendArchives()
		f.mu.Lock()
		f.broadcast() // space may have come free
		f.mu.Unlock()

		select {
		case <-ctx.Done():
			if k.mustPrune && k.listed {
				f.prune()
			}
			return
		case <-f.slot.Chores():
		case <-again:
		case <-syncDue:
			k.mustSync = true
		case <-pruneDue:
			k.mustPrune = true
		case <-f.nudge:
			k.mustPrune = prunes
		case <-k.archiveRetry:
			k.archiveRetry = nil
		case <-k.pruneRest:
			k.pruneRest = nil
		}
	}
}

// tendSlot returns when to call it again, or 0 for no need.
func (k *keeper) tendSlot() time.Duration {
	wait, err := k.slot.Maintain()
	if k.mustSync {
		syncErr := k.slot.Sync()
		k.mustSync, err = syncErr != nil, errors.Join(err, syncErr)
	}
	if !k.listed {
		_, listErr := k.loadPrior()
		k.listed, err = listErr == nil, errors.Join(err, listErr)
	}
	if err != nil {
		k.stall(stallDisk, k.problem(rejection.Storage, rejection.Stalled, err))
		return k.slotPauses.Next()
	}
	k.setStall(stallDisk, nil)
	k.slotPauses.Reset()
	return wait
}

func (k *keeper) tendArchives() {
	// Pruning reads every archive's record, so a long run of rejections must not
	// start one apiece, nor may it take more than a tenth of the time.
	if k.mustPrune && k.listed && k.pruneRest == nil {
		began := time.Now()
		k.prune()
		rest := max(min(time.Second, prunePeriod(k.cfg.DLQMaxAge)), 10*time.Since(began))
		k.mustPrune, k.pruneRest = false, time.After(rest)
	}
	if k.archiveRetry != nil {
		return
	}
	if err, unread := k.settleAbandoned(), k.reportUnread(); err != nil || unread {
		k.archiveRetry = time.After(k.archivePauses.Next())
	} else {
		k.archivePauses.Reset()
	}
}

// prunePeriod is how often an idle sender looks at its archives.
func prunePeriod(maxAge time.Duration) time.Duration {
	if maxAge == 0 {
		return 10 * time.Second
	}
	return min(max(maxAge/4, 50*time.Millisecond), 10*time.Second)
}

func (f *Ferry) prune() {
	f.archiving.Lock()
	defer f.archiving.Unlock()
	pruned, err := f.store.Prune(f.cfg.DLQMaxBytes, f.cfg.DLQMaxAge, time.Now())
	if err != nil {
		f.log(slog.LevelWarn, "old archives cannot be pruned", slog.Any("error", err))
	}
	if pruned.Archives > 0 {
		f.count(func(s *Stats) { s.ArchivesPruned += pruned.Archives })
		f.log(slog.LevelWarn, "pruned the oldest archives", slog.Int64("archives", pruned.Archives),
			slog.Int64("rows", pruned.Rows), slog.Int64("bytes", pruned.Bytes))
	}
}
