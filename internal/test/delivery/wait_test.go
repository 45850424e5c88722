package delivery

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

func TestReceiptCoversTheAutoFlushesBeforeIt(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("auto_flush_rows=2;")
		require.NoError(t, sender.Receipt{}.Wait(sc.Ctx))
		empty := sc.Publish(s, 0, 0)
		require.Less(t, empty.To, empty.From)
		require.NoError(t, empty.Wait(sc.Ctx))

		require.NoError(t, rig.BadRow(sc.Ctx, s, 0))
		sc.Write(s, 1, 6)
		require.NoError(t, sc.WaitRows(sc.Ctx, rig.Table, 4)) // retired before there is a receipt
		bad := sc.Publish(s, 6, 7)
		good := sc.Publish(s, 7, 8)
		require.Equal(t, []int64{0, 3, 4, 4}, []int64{bad.From, bad.To, good.From, good.To})
		require.NoError(t, good.Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 2), rig.RejectedIDs(t, rig.Rejection(t, bad.Wait(sc.Ctx))))
	})
}

func TestReceiptTellsTheTruthHoweverLate(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSlot, sc.Handler())
		good := sc.Publish(s, 0, 2)
		bad := sc.Publish(s, 2, 3, 3)
		require.NoError(t, sc.Publish(s, 4, 6).Wait(sc.Ctx))
		sc.Stop()
		pending := sc.Publish(s, 6, 8)
		brief, cancel := context.WithTimeout(sc.Ctx, time.Second)
		defer cancel()
		require.ErrorIs(t, pending.Wait(brief), context.DeadlineExceeded)
		require.ErrorIs(t, s.Drain(brief), context.DeadlineExceeded)

		woken := make(chan error)
		go func() { woken <- pending.Wait(sc.Ctx) }()
		require.NoError(t, s.Close(sc.Ctx))
		require.ErrorIs(t, <-woken, sender.ErrClosed)
		for range 2 {
			require.NoError(t, good.Wait(brief))
			require.Same(t, sc.told(rejection.Archived)[0], bad.Wait(brief))
		}
	})
}

func TestDrainReturnsWhatNoWaitHas(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("")
		receipts := sc.rejectEach(s, 0, 70)
		require.Error(t, receipts[69].Wait(sc.Ctx)) // one of those summed up
		require.Error(t, receipts[1].Wait(sc.Ctx))

		var joined interface{ Unwrap() []error }
		require.ErrorAs(t, s.Drain(sc.Ctx), &joined)
		errs := joined.Unwrap()
		require.Len(t, errs, 63+1)
		for i, fsn := range rig.Range(0, 1, 2, 64) {
			require.Equal(t, fsn, rig.Rejection(t, errs[i]).From)
		}
		require.EqualError(t, errs[63], "and 5 more rejections, of 5 rows")

		require.NoError(t, s.Drain(sc.Ctx))
		require.EqualValues(t, 66, rig.Rejection(t, receipts[66].Wait(sc.Ctx)).From)
		require.NoError(t, s.Close(sc.Ctx))
	})
}

func TestReceiptsTakeNoMemoryDuringAnOutage(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("sf_max_segment_bytes=2m;")
		sc.Stop()
		heapAfter := func(flushes int) int64 {
			for range flushes {
				err := s.Table(rig.Table).Int64Column("id", 0).AtNow(sc.Ctx)
				if _, published := s.Publish(sc.Ctx); err != nil || published != nil {
					t.Fatal(err, published)
				}
			}
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc)
		}
		const flushes = 20_000
		before := heapAfter(100)
		require.Less(t, heapAfter(flushes)-before, int64(4*flushes), "under a pointer each")
	})
}

func TestCloseReturnsRejectionsUnlessThereIsAHandler(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSlot)
		require.NoError(t, rig.BadRow(sc.Ctx, s, 0))
		require.Equal(t, []int64{0}, rig.RejectedIDs(t, rig.Rejection(t, s.Close(sc.Ctx))))

		s = sc.open(sceneSlot, sc.Handler())
		require.NoError(t, rig.BadRow(sc.Ctx, s, 1))
		require.NoError(t, s.Close(sc.Ctx))
		require.Len(t, sc.Reports.All(), 1, "Close waits for the handler")
	})
}

func TestRejectionOfAnEarlierProcessIsNeverReturned(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.Stop()
		s := sc.open(sceneSlot)
		sc.Publish(s, 0, 1, 1)
		require.NoError(t, s.Close(sc.Ctx))

		require.NoError(t, sc.Restart())
		s = sc.open(sceneSlot + "fail_on_rejection=on;")
		require.NoError(t, s.Drain(sc.Ctx))
		require.NoError(t, sc.Publish(s, 2, 3).Wait(sc.Ctx))
		require.NoError(t, s.Close(sc.Ctx))
		require.EqualValues(t, 2, s.Stats().RowsRejected)
		require.Equal(t, 1, sc.logged("2 rows of table t archived in"))
	})
}

func TestFailOnRejectionRefusesRowsUntilResume(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("fail_on_rejection=on;auto_flush=off;")
		sc.Stall()
		bad := sc.Publish(s, 0, 0, 0)
		sc.Write(s, 1, 3)
		sc.Resume()
		e := rig.Rejection(t, bad.Wait(sc.Ctx))

		require.Same(t, e, rig.Row(sc.Ctx, s, 3))
		n, err := s.WriteColumns(sc.Ctx, rig.Table, sender.Int64s("id", []int64{3}), sender.TimesMicro([]int64{1}))
		require.Zero(t, n)
		require.ErrorIs(t, err, e)
		require.NoError(t, s.Drain(sc.Ctx), "rows already taken are published")
		require.Same(t, e, rig.Row(sc.Ctx, s, 3))

		s.Resume()
		require.NoError(t, sc.Publish(s, 4, 5).Wait(sc.Ctx))
		require.Equal(t, []int64{1, 2, 4}, sc.IDs())
	})
}

func TestHaltFailsEveryCallAndKeepsEveryRow(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSlot+"auto_flush=off;", sender.WithSchemaMismatchPolicy(rejection.Terminal), sc.Handler())
		sc.Stall()
		good := sc.Publish(s, 0, 2)
		bad := sc.Publish(s, 2, 3, 3)
		later := sc.Publish(s, 4, 6)
		sc.Write(s, 6, 8)
		sc.Resume()
		require.NoError(t, good.Wait(sc.Ctx))
		for i, err := range []error{
			bad.Wait(sc.Ctx), later.Wait(sc.Ctx), rig.Row(sc.Ctx, s, 8), s.Flush(sc.Ctx), s.Drain(sc.Ctx), s.Stats().Stall, s.Close(sc.Ctx),
		} {
			require.ErrorIs(t, err, sender.ErrHalted, i)
			require.Same(t, sc.told(rejection.Halted)[0], rig.Rejection(t, err), i)
		}
		require.Empty(t, sc.archives())

		require.NoError(t, sc.AlterColumn(rig.Table, textColumnN))
		require.NoError(t, sc.open(sceneSlot).Drain(sc.Ctx))
		require.Equal(t, rig.Range(0, 8), sc.IDs())
	})
}

func TestHaltWakesAProducerThatWaitsForRoom(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSmall + "auto_flush_rows=4;")
		sc.RejectNext(qwp.StatusParseError, "no")
		sc.Stall()
		go func() {
			synctest.Wait()
			sc.Resume()
		}()
		began := time.Now()
		n, err := sc.fill(s, 0)
		require.ErrorIs(t, err, sender.ErrHalted)
		require.Less(t, time.Since(began), time.Second)

		// Two things are wrong, and Close gives both.
		err = s.Close(sc.Ctx)
		require.True(t, errors.Is(err, sender.ErrHalted) && errors.Is(err, sender.ErrUndelivered), "%v", err)
		require.Equal(t, n, s.Stats().RowsLost)
		rig.Balanced(t, s.Stats())
	})
}
