package delivery

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

const periodic = sceneSlot + "sf_durability=periodic;sf_sync_interval_millis=5000;"

// survivors returns the ids that a new sender delivers from a disk, to a server of its own.
func survivors(t *testing.T, disk *crashfs.FS) []int64 {
	t.Helper()
	next := &scene{Rig: rig.InMemory(t), disk: disk}
	s := next.open(sceneSlot)
	require.NoError(t, s.Drain(next.Ctx))
	require.NoError(t, s.Close(next.Ctx))
	return next.IDs()
}

// onSegmentSync has hook called for each sync of a segment.
func (sc *scene) onSegmentSync(hook func() error) {
	sc.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync && strings.HasSuffix(op.Path, ".sfa") {
			return hook()
		}
		return nil
	})
}

func TestDurableRowsSurviveAPowerCut(t *testing.T) {
	ways := map[string]func(*scene, *sender.Sender) error{
		"Sync":        func(sc *scene, s *sender.Sender) error { return s.Sync(sc.Ctx) },
		"WaitDurable": func(sc *scene, s *sender.Sender) error { return sc.Publish(s, 0, 0).WaitDurable(sc.Ctx) },
	}
	for name, makeDurable := range ways {
		for _, keys := range []string{"memory;", "periodic;", "flush;", "memory;transaction=on;", "periodic;transaction=on;"} {
			t.Run(name+" "+keys, func(t *testing.T) {
				inScene(t, func(t *testing.T, sc *scene) {
					s := sc.open(sceneSlot + "sf_max_segment_bytes=1k;auto_flush_rows=7;sf_durability=" + keys)
					sc.Stop()
					rng := rand.New(rand.NewPCG(1, 1))
					for end := int64(60); end <= 180; end += 60 {
						sc.Write(s, end-60, end)
						require.NoError(t, makeDurable(sc, s))
						require.Equal(t, rig.Range(0, end), survivors(t, sc.disk.PowerCut(nil)))
					}
					sc.Write(s, 180, 240) // what becomes of these must not harm the others
					for range 4 {
						require.Subset(t, survivors(t, sc.disk.PowerCut(rng)), rig.Range(0, 180))
					}
				})
			})
		}
	}
}

func TestReceiptsShareThePeriodicSync(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(periodic)
		sc.Stop()
		var syncs atomic.Int64
		sc.onSegmentSync(func() error {
			syncs.Add(1)
			return nil
		})
		results := make(chan error, 20)
		require.Zero(t, elapsed(func() {
			for id := range int64(cap(results)) {
				receipt := sc.Publish(s, id, id+1)
				go func() { results <- receipt.WaitDurable(sc.Ctx) }()
			}
		}))
		time.Sleep(4 * time.Second)
		require.Empty(t, results)
		require.Empty(t, survivors(t, sc.disk.PowerCut(nil)))
		for range cap(results) {
			require.NoError(t, <-results)
		}
		require.EqualValues(t, 1, syncs.Load())
		require.Zero(t, elapsed(func() {
			sc.Write(s, 20, 21)
			require.NoError(t, s.Sync(sc.Ctx))
		}))
	})
}

func TestSyncVouchesOnlyForFramesThatItSaw(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(periodic + "transaction=on;auto_flush_rows=1;")
		sc.Stop()
		sc.Write(s, 90, 95)
		time.Sleep(6 * time.Second) // the open transaction is synced
		require.NoError(t, s.Rollback())
		reused := sc.Publish(s, 0, 1) // its frames have the same numbers
		require.ErrorIs(t, reused.WaitDurable(ended()), context.Canceled)

		proceed := make(chan struct{})
		sc.onSegmentSync(func() error {
			<-proceed
			return nil
		})
		time.Sleep(5 * time.Second)
		during := sc.Publish(s, 1, 2)
		close(proceed)
		require.NoError(t, reused.WaitDurable(sc.Ctx))
		require.ErrorIs(t, during.WaitDurable(ended()), context.Canceled)
	})
}

func TestAcceptedAndArchivedRowsAreDurable(t *testing.T) {
	for _, keys := range []string{periodic, "dlq_dir=/sf;"} {
		inScene(t, func(t *testing.T, sc *scene) {
			s := sc.open(keys)
			require.Less(t, elapsed(func() {
				require.NoError(t, sc.Publish(s, 0, 2).WaitDurable(sc.Ctx))
				require.NoError(t, sc.Publish(s, 2, 3, 3).WaitDurable(sc.Ctx))
			}), time.Second)
			cut := &scene{Rig: sc.Rig, disk: sc.disk.PowerCut(nil)}
			require.Equal(t, rig.Range(2, 4), cut.archivedIDs())
		})
	}
}

func TestWithNoFolderOnlyTheServerMakesRowsDurable(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("")
		sc.Stall()
		sc.Write(s, 0, 2)
		brief, cancel := context.WithTimeout(sc.Ctx, time.Second)
		defer cancel()
		require.ErrorIs(t, s.Sync(brief), context.DeadlineExceeded)
		sc.Resume()
		require.NoError(t, s.Sync(sc.Ctx))
		require.Equal(t, rig.Range(0, 2), sc.IDs())

		sc.Stop()
		receipt := sc.Publish(s, 2, 3)
		require.ErrorIs(t, s.Close(sc.Ctx), sender.ErrUndelivered)
		require.ErrorIs(t, receipt.WaitDurable(sc.Ctx), sender.ErrClosed)
	})
}

func TestFailingSync(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(periodic)
		sc.Stop()
		sc.onSegmentSync(func() error { return crashfs.ErrIO })
		receipt := sc.Publish(s, 0, 3)
		require.ErrorIs(t, s.Sync(sc.Ctx), crashfs.ErrIO)
		require.ErrorIs(t, s.Sync(sc.Ctx), crashfs.ErrIO)
		brief, cancel := context.WithTimeout(sc.Ctx, time.Minute)
		defer cancel()
		err := receipt.WaitDurable(brief)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, crashfs.ErrIO)

		sc.disk.SetHook(nil)
		require.NoError(t, s.Sync(sc.Ctx))
		require.NoError(t, receipt.WaitDurable(ended()))
		require.Equal(t, rig.Range(0, 3), survivors(t, sc.disk.PowerCut(nil)))
	})
}

func TestSyncObeysItsContextOnAHungDisk(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(periodic)
		sc.Stop()
		hung := make(chan struct{})
		defer close(hung)
		sc.onSegmentSync(func() error {
			<-hung
			return nil
		})
		sc.Write(s, 0, 1)
		brief, cancel := context.WithTimeout(sc.Ctx, time.Second)
		defer cancel()
		require.ErrorIs(t, s.Sync(brief), context.DeadlineExceeded)
	})
}

func TestCloseAnswersTheWaitsForDurability(t *testing.T) {
	for _, fault := range []error{nil, crashfs.ErrIO} {
		inScene(t, func(t *testing.T, sc *scene) {
			p := sc.poolOfOne(periodic + "close_flush_timeout_millis=0;")
			sc.Stop()
			var receipt sender.Receipt
			require.NoError(t, p.Do(sc.Ctx, func(s *sender.Sender) error {
				receipt = sc.Publish(s, 0, 3)
				return nil
			}))
			result := make(chan error)
			go func() { result <- receipt.WaitDurable(sc.Ctx) }()
			sc.onSegmentSync(func() error {
				time.Sleep(time.Millisecond) // a waiter that is woken too soon gets its turn
				return fault
			})
			require.ErrorIs(t, p.Close(sc.Ctx), fault)
			for _, err := range []error{<-result, receipt.WaitDurable(ended())} {
				if fault == nil {
					require.NoError(t, err)
				} else {
					require.ErrorIs(t, err, sender.ErrClosed)
				}
			}
		})
	}
}

func TestDiscardedRowsAreNotDurable(t *testing.T) {
	check := func(sc *scene, s *sender.Sender, receipt sender.Receipt, want rejection.Category) {
		synctest.Wait()
		for _, err := range []error{receipt.WaitDurable(sc.Ctx), s.Sync(sc.Ctx)} {
			require.ErrorIs(sc.T, err, sender.ErrUndelivered)
			require.Equal(sc.T, want, rig.Rejection(sc.T, err).Category)
		}
		require.NoError(sc.T, s.Sync(sc.Ctx), "a loss is told once")
	}
	inScene(t, func(_ *testing.T, sc *scene) {
		s := sc.open(periodic + "dlq=off;")
		check(sc, s, sc.Publish(s, 0, 2, 2), rejection.SchemaMismatch)
	})
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(periodic + sceneSmall + "sf_when_full=drop_oldest;sf_compact=off;auto_flush_rows=4;")
		sc.Stop()
		check(sc, s, sc.Publish(s, 0, 500), rejection.Overflow)
		require.Equal(t, rig.Range(s.Stats().RowsLost, 500), survivors(t, sc.disk.PowerCut(nil)))
	})
}
