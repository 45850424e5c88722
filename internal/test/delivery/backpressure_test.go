package delivery

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

func TestIdleTimerNeverSendsHalfARow(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("")
		sc.Write(s, 0, 2)
		s.Table(rig.Table).Int64Column("id", 2)
		time.Sleep(99 * time.Millisecond)
		require.Empty(t, sc.IDs())
		time.Sleep(2 * time.Millisecond)
		require.Equal(t, rig.Range(0, 2), sc.IDs())
		time.Sleep(time.Second)
		require.Equal(t, rig.Range(0, 2), sc.IDs())

		require.NoError(t, s.Symbol("host", rig.Host(2)).At(sc.Ctx, rig.Time(2)))
		require.NoError(t, sc.WaitRows(sc.Ctx, rig.Table, 3))
		require.Equal(t, rig.Range(0, 3), sc.IDs())
	})
}

func TestIdleTimerReportsAFullSlotAndTriesAgain(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSmall, sc.Handler())
		sc.Stall()
		n := int64(0)
		for ; s.Stats().Stall == nil; n += 10 {
			sc.Write(s, n, n+10)
			time.Sleep(101 * time.Millisecond)
		}
		time.Sleep(10 * time.Second)
		stalls := sc.told(rejection.Stalled)
		require.Len(t, stalls, 1)
		require.Equal(t, rejection.Overflow, stalls[0].Category)

		sc.Resume() // and the producer does nothing
		require.NoError(t, sc.WaitRows(sc.Ctx, rig.Table, int(n)))
		require.Equal(t, rig.Range(0, n), sc.IDs())
		synctest.Wait() // the server can have the rows before the timer's flush has ended
		require.NoError(t, s.Stats().Stall)
	})
}

func TestBackpressureTakesNoRowAndLosesNone(t *testing.T) {
	for _, keys := range []string{"", sceneSlot} {
		inScene(t, func(t *testing.T, sc *scene) {
			s := sc.open(keys + sceneSmall + "auto_flush_rows=10;sf_append_deadline_millis=2000;")
			sc.Stop()
			began := time.Now()
			n, err := sc.fill(s, 0)
			require.ErrorIs(t, err, sender.ErrBackpressure)
			require.Equal(t, 2*time.Second, time.Since(began))
			require.ErrorIs(t, s.Flush(sc.Ctx), sender.ErrBackpressure)
			brief, cancel := context.WithTimeout(sc.Ctx, time.Second)
			defer cancel()
			require.ErrorIs(t, rig.Row(brief, s, n), context.DeadlineExceeded)
			require.EqualValues(t, 3, s.Stats().BackpressureWaits)

			require.NoError(t, sc.Restart())
			require.NoError(t, sc.WaitRows(sc.Ctx, rig.Table, 1))
			require.NoError(t, sc.Publish(s, n, n+5).Wait(sc.Ctx))
			require.Equal(t, rig.Range(0, n+5), sc.IDs())
		})
	}
}

func TestAppendDeadlineMeasuresLackOfProgress(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Delay: time.Second} })
		s := sc.open(sceneSmall + "auto_flush=off;sf_append_deadline_millis=3000;")
		for range 10 { // a frame each
			require.NoError(t, s.Table("wide").StringColumn("text", strings.Repeat("x", 3000)).AtNow(sc.Ctx))
		}
		require.NoError(t, s.Drain(sc.Ctx))
		require.Equal(t, 10, sc.RowCount("wide"))
		require.EqualValues(t, 1, s.Stats().BackpressureWaits)
	})
}

func TestMaxBufSizeBoundsUnflushedRows(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("auto_flush=off;max_buf_size=2k;")
		n, err := sc.fill(s, 0)
		require.ErrorIs(t, err, sender.ErrBackpressure)
		require.ErrorContains(t, err, "max_buf_size")
		time.Sleep(time.Minute)
		require.Zero(t, s.Stats().RowsPublished)
		require.NoError(t, s.Flush(sc.Ctx))
		require.NoError(t, sc.Publish(s, n, n+1).Wait(sc.Ctx))

		s = sc.open("auto_flush_rows=off;auto_flush_interval=off;max_buf_size=2k;")
		sc.Write(s, n+1, 3*n)
		require.Positive(t, s.Stats().RowsPublished)
		require.NoError(t, s.Drain(sc.Ctx))
		require.Equal(t, rig.Range(0, 3*n), sc.IDs())
	})
}

func TestFlushWhoseSyncFailsKeepsItsRowsAndSendsNone(t *testing.T) {
	for _, keys := range []string{"", "transaction=on;"} {
		inScene(t, func(t *testing.T, sc *scene) {
			s := sc.open(sceneSlot + keys + "sf_durability=flush;auto_flush=off;")
			require.NoError(t, sc.Publish(s, 0, 3).Wait(sc.Ctx))
			sc.onSegmentSync(func() error { return crashfs.ErrIO })
			sc.Write(s, 3, 6)
			require.ErrorIs(t, s.Flush(sc.Ctx), crashfs.ErrIO)
			time.Sleep(time.Second)
			require.Equal(t, rig.Range(0, 3), sc.IDs())

			sc.disk.SetHook(nil)
			require.NoError(t, s.Drain(sc.Ctx))
			require.Equal(t, rig.Range(0, 6), sc.IDs())
		})
	}
}

func TestDropOldestIsNeverCalledDelivered(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSmall+"sf_when_full=drop_oldest;auto_flush_rows=10;", sc.Handler())
		sc.Stop()
		time.Sleep(2 * time.Second) // in which the sender finds the server gone
		first := sc.Publish(s, 0, 10)
		sc.Write(s, 10, 400)
		require.Equal(t, rejection.Overflow, rig.Rejection(t, first.Wait(sc.Ctx)).Category)
		require.NoError(t, sc.Restart())
		require.Error(t, s.Drain(sc.Ctx))

		lost := int64(0)
		for _, e := range sc.told(rejection.Discarded) {
			lost += e.RowCount
		}
		require.Equal(t, lost, s.Stats().RowsLost)
		require.Equal(t, rig.Range(lost, 400), sc.IDs())
	})
}
