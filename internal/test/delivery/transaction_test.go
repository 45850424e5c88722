package delivery

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

const inTransactions = sceneSlot + "transaction=on;auto_flush_rows=4;"

func TestTransactionIsSentOnlyOnceCommitted(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(inTransactions)
		sc.Write(s, 0, 10)
		require.NoError(t, s.Table("other").Int64Column("id", 1).AtNow(sc.Ctx))
		time.Sleep(time.Minute)
		require.Zero(t, sc.Stats().Messages)

		receipt := sc.Publish(s, 10, 12)
		require.Greater(t, receipt.To-receipt.From, int64(3))
		require.NoError(t, receipt.Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 12), sc.IDs())
		require.Equal(t, 1, sc.RowCount("other"))
	})
}

func TestRejectedTransactionIsArchivedWhole(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(inTransactions + "reject_scope=rows;") // which must not split it
		require.NoError(t, s.Table("other").Int64Column("id", 0).Symbol("host", rig.Host(0)).At(sc.Ctx, rig.Time(0)))
		sc.Write(s, 1, 5)
		require.NoError(t, rig.BadRow(sc.Ctx, s, 5))
		bad := sc.Publish(s, 6, 14)
		good := sc.Publish(s, 14, 20)
		require.NoError(t, good.Wait(sc.Ctx))

		e := rig.Rejection(t, bad.Wait(sc.Ctx))
		require.Equal(t, []int64{bad.From, bad.To, bad.From + 1}, []int64{e.From, e.To, e.RejectedFSN})
		require.Equal(t, []string{"other", rig.Table}, e.Tables)
		require.Equal(t, rig.Range(0, 14), sc.archivedIDs())
		require.Equal(t, rig.Range(14, 20), sc.IDs())
		require.Zero(t, sc.RowCount("other"))
		rig.Balanced(t, s.Stats())
	})
}

func TestRollbackLeavesNoTrace(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(inTransactions + "sf_max_segment_bytes=1k;")
		sc.Stop()
		first := sc.Publish(s, 0, 5)
		sc.Write(s, 5, 202) // several segments, and a row in the batch
		s.Table(rig.Table).Int64Column("id", -1)
		require.NoError(t, s.Rollback())
		second := sc.Publish(s, 200, 210) // uses a symbol of the rows rolled back
		require.Equal(t, first.To+1, second.From)
		require.EqualValues(t, 15, s.Stats().RowsPublished)

		sc.crash(s)
		require.NoError(t, sc.Restart())
		require.NoError(t, sc.open(sceneSlot).Drain(sc.Ctx))
		require.Equal(t, rig.Range(0, 5, 200, 210), sc.IDs())
		require.Empty(t, sc.archives())
	})
}

func TestRollbackWithoutTransactionsForgetsOnlyTheBatch(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("auto_flush_rows=4;")
		sc.Write(s, 0, 7)
		require.NoError(t, s.Rollback())
		require.NoError(t, sc.Publish(s, 7, 9).Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 4, 7, 9), sc.IDs())
	})
}

func TestCloseArchivesAnOpenTransaction(t *testing.T) {
	for name, keys := range map[string]string{
		"on disk":        inTransactions,
		"not yet framed": sceneSlot + "transaction=on;sf_when_full=drop_oldest;",
		"in memory":      "transaction=on;auto_flush_rows=4;",
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(t *testing.T, sc *scene) {
				s := sc.open(keys)
				sc.Publish(s, 0, 3)
				sc.Write(s, 3, 13)
				e := rig.Rejection(t, s.Close(sc.Ctx))
				require.Equal(t, rejection.Uncommitted, e.Category)
				require.NotContains(t, e.Error(), "rejected FSN")
				require.Equal(t, rig.Range(3, 13), rig.RejectedIDs(t, e))
				require.EqualValues(t, 10, s.Stats().RowsRejected)
				rig.Balanced(t, s.Stats())

				require.NoError(t, sc.Publish(sc.open(keys), 13, 15).Wait(sc.Ctx))
				require.Equal(t, rig.Range(0, 3, 13, 15), sc.IDs())
			})
		})
	}
}

func TestCrashedTransactionNeverJoinsTheNextCommit(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(inTransactions)
		require.NoError(t, sc.Publish(s, 0, 3).Wait(sc.Ctx))
		sc.Write(s, 3, 11)
		sc.crash(s)

		// While it cannot be archived, nothing is appended after it.
		sc.failArchives(crashfs.Rename, crashfs.ErrIO)
		s = sc.open(inTransactions, sc.Handler())
		sc.Write(s, 11, 13)
		require.ErrorIs(t, s.Flush(sc.Ctx), sender.ErrBackpressure)
		require.ErrorIs(t, s.Stats().Stall, crashfs.ErrIO)
		rig.Balanced(t, s.Stats())

		sc.disk.SetHook(nil)
		require.NoError(t, s.Drain(sc.Ctx), "it is no rejection of this sender's frames")
		require.Equal(t, rig.Range(0, 3, 11, 13), sc.IDs())
		require.Equal(t, rig.Range(3, 11), sc.archivedIDs())
		require.Len(t, sc.told(rejection.Archived), 1)
		require.Equal(t, rejection.Uncommitted, sc.told(rejection.Archived)[0].Category)
		rig.Balanced(t, s.Stats())
	})
}

func TestCrashBetweenArchiveAndRollbackMakesOneArchive(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(inTransactions)
		sc.Write(s, 0, 10)
		var renamed atomic.Bool
		kill := sync.OnceValue(sc.disk.Kill)
		sc.disk.SetHook(func(op crashfs.Op) error {
			if isStatusFile(op) {
				return nil
			}
			if renamed.Load() {
				kill()
			}
			if op.Kind == crashfs.Rename {
				renamed.Store(true)
			}
			return nil
		})
		require.Error(t, s.Close(sc.Ctx))
		require.True(t, renamed.Load())
		sc.disk = kill()

		s = sc.open(inTransactions, sc.Handler())
		require.EqualValues(t, 10, s.Stats().RowsRecovered)
		require.Equal(t, rig.Range(0, 10), sc.archivedIDs())
		require.Len(t, sc.told(rejection.Archived), 1)
	})
}

func TestOversizeTransactionFailsAtOnce(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(inTransactions + sceneSmall)
		require.NoError(t, sc.Publish(s, 0, 3).Wait(sc.Ctx))
		began := time.Now()
		_, err := sc.fill(s, 3)
		require.ErrorIs(t, err, sender.ErrBackpressure)
		require.ErrorContains(t, err, "transaction is larger than sf_max_total_bytes")
		require.ErrorIs(t, s.Flush(sc.Ctx), sender.ErrBackpressure)
		require.Zero(t, time.Since(began))

		require.NoError(t, s.Rollback())
		require.NoError(t, sc.Publish(s, 3, 9).Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 9), sc.IDs())
		require.NoError(t, s.Stats().Stall)
	})
}

func TestCloseArchivesAllOfAnOversizeTransaction(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(inTransactions + sceneSmall)
		n, _ := sc.fill(s, 0)
		require.Equal(t, n, rig.Rejection(t, s.Close(sc.Ctx)).RowCount)
		require.Equal(t, rig.Range(0, n), sc.archivedIDs())
		rig.Balanced(t, s.Stats())
	})
}

func TestTransactionThatCloseCannotArchiveWaitsForTheNextStart(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(inTransactions)
		sc.Write(s, 0, 10)
		sc.failArchives(crashfs.Mkdir, crashfs.ErrIO)
		err := s.Close(sc.Ctx)
		require.ErrorIs(t, err, crashfs.ErrIO)
		require.NotErrorIs(t, err, sender.ErrUndelivered)

		sc.disk.SetHook(nil)
		sc.open(inTransactions)
		require.Equal(t, rig.Range(0, 10), sc.archivedIDs())
	})
}

func TestTransactionThatCannotBeArchivedIsRetriedAtAPace(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(inTransactions)
		sc.Write(s, 0, 8)
		sc.crash(s)
		sc.failArchives(crashfs.Mkdir, crashfs.ErrFull)
		s = sc.open(inTransactions)
		time.Sleep(time.Minute) // which never ends if the maintainer spins
		require.Less(t, sc.disk.Ops(), 1000)

		sc.disk.SetHook(nil)
		time.Sleep(5 * time.Second)
		require.NoError(t, s.Stats().Stall)
		require.Equal(t, rig.Range(0, 8), sc.archivedIDs())
	})
}
