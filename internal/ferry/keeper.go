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

// keep does the disk work that neither the producer nor the send loop should
// wait for. With nothing due it sleeps.
func (f *Ferry) keep(ctx context.Context) {
	var syncDue, pruneDue <-chan time.Time
	if f.cfg.Durability != config.DurabilityMemory && !f.slot.Volatile {
		syncDue = time.Tick(f.cfg.SyncInterval) // with flush, only the watermark is left to sync
	}
	if f.store != nil && (f.cfg.DLQMaxBytes > 0 || f.cfg.DLQMaxAge > 0) {
		pruneDue = time.Tick(prunePeriod(f.cfg.DLQMaxAge))
	}
	again := time.NewTimer(0)
	defer again.Stop()
	pauses := backoff.New(f.cfg.InitialBackoff, f.cfg.MaxBackoff)
	mustSync, mustPrune, listed := false, pruneDue != nil, false
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.slot.Chores():
		case <-again.C:
		case <-syncDue:
			mustSync = true
		case <-pruneDue:
			mustPrune = true
		case <-f.nudge:
			mustPrune = pruneDue != nil
		}

		wait, err := f.slot.Maintain()
		if mustSync {
			syncErr := f.slot.Sync()
			mustSync, err = syncErr != nil, errors.Join(err, syncErr)
		}
		if !listed {
			_, listErr := f.loadPrior()
			listed, err = listErr == nil, errors.Join(err, listErr)
		}
		if mustPrune && listed {
			f.prune()
			mustPrune = false
		}
		if err != nil {
			f.stall(stallDisk, f.problem(rejection.Storage, rejection.Stalled, err))
		}
		_, unsettled := f.settleAbandoned()

		f.mu.Lock()
		if err == nil {
			f.mu.stalls[stallDisk] = nil
		}
		f.broadcast() // space may have come free
		f.mu.Unlock()
		if err != nil || unsettled != nil {
			wait = pauses.Next()
		} else {
			pauses.Reset()
		}
		if wait > 0 {
			again.Reset(wait)
		}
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
