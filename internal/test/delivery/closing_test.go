package delivery

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/sender"
)

// A bubble fails if a goroutine outlives it, so each test here also shows that
// Close leaves none.

func TestCloseSendsFinishedRowsAndIsIdempotent(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSlot)
		sc.Write(s, 0, 3)
		s.Table(rig.Table).Int64Column("id", 3)
		require.NoError(t, s.Close(sc.Ctx))
		require.NoError(t, s.Close(sc.Ctx))
		require.Equal(t, rig.Range(0, 3), sc.IDs())
		for _, err := range []error{s.AtNow(sc.Ctx), s.Flush(sc.Ctx), s.Drain(sc.Ctx), s.Rollback()} {
			require.ErrorIs(t, err, sender.ErrClosed)
		}
		usage := sc.disk.Usage()
		require.Zero(t, usage.Files+usage.Mappings+usage.Locks)
	})
}

func TestCloseKeepsToItsDeadline(t *testing.T) {
	for _, c := range []struct {
		keys          string
		timeout, want time.Duration
	}{
		{"", time.Hour, 5 * time.Second},
		{"", time.Second, time.Second},
		{"close_flush_timeout_millis=0;", time.Hour, 0},
		{"close_flush_timeout_millis=-1;", time.Hour, 0},
	} {
		for _, mode := range []string{"", sceneSlot} {
			inScene(t, func(t *testing.T, sc *scene) {
				s := sc.open(mode + c.keys)
				sc.Stall()
				sc.Write(s, 0, 7)
				ctx, cancel := context.WithTimeout(sc.Ctx, c.timeout)
				defer cancel()
				began := time.Now()
				err := s.Close(ctx)
				require.InDelta(t, c.want.Seconds(), time.Since(began).Seconds(), 0.3, c)
				if mode == sceneSlot {
					require.NoError(t, err)
					require.EqualValues(t, 7, s.Stats().BacklogRows)
				} else {
					require.ErrorIs(t, err, sender.ErrUndelivered)
					require.ErrorContains(t, err, "(7)")
					require.EqualValues(t, 7, s.Stats().RowsLost)
				}
				rig.Balanced(t, s.Stats())
			})
		}
	}
}

func TestCloseWakesTheProducerAndCountsWhatHasNoRoom(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSlot + sceneSmall + "auto_flush_rows=10;")
		sc.Stop()
		var n int64
		woken := make(chan error)
		go func() {
			var err error
			n, err = sc.fill(s, 0)
			woken <- err
		}()
		synctest.Wait()
		began := time.Now()
		err := s.Close(sc.Ctx)
		require.Equal(t, 5*time.Second, time.Since(began), "one timeout for room and for acks")
		require.ErrorIs(t, err, sender.ErrUndelivered)
		require.ErrorIs(t, err, sender.ErrBackpressure)
		require.ErrorContains(t, err, "rows were lost (10): no room")
		require.ErrorIs(t, <-woken, sender.ErrClosed)
		require.Equal(t, n-10, s.Stats().BacklogRows)
		rig.Balanced(t, s.Stats())
	})
}

func TestRowThatRacesWithCloseIsIncludedOrRefused(t *testing.T) {
	for _, keys := range []string{"auto_flush_rows=3;", "transaction=on;auto_flush_rows=3;", sceneSmall} {
		for start := int64(0); start < 40; start += 13 {
			t.Run(fmt.Sprint(keys, start), func(t *testing.T) {
				inScene(t, func(t *testing.T, sc *scene) {
					s := sc.open(sceneSlot+keys, sc.Handler())
					sc.Write(s, 0, start)
					closed := make(chan error)
					for range 2 {
						go func() {
							_ = s.Stats() // for the race detector
							closed <- s.Close(sc.Ctx)
						}()
					}
					n := start
					for ; n < start+200; n++ {
						if err := rig.Row(sc.Ctx, s, n); err != nil {
							require.ErrorIs(t, err, sender.ErrClosed)
							break
						}
					}
					require.NoError(t, <-closed)
					require.NoError(t, <-closed)
					require.Equal(t, rig.Range(0, n), append(sc.IDs(), sc.archivedIDs()...))
				})
			})
		}
	}
}

func TestCloseDoesNotWaitForEverOnAHungDisk(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSlot)
		release := make(chan struct{})
		sc.disk.SetHook(func(op crashfs.Op) error {
			if op.Kind == crashfs.Rename {
				<-release
			}
			return nil
		})
		bad := sc.Publish(s, 0, 0, 0)
		ctx, cancel := context.WithTimeout(sc.Ctx, time.Second)
		defer cancel()
		require.ErrorIs(t, s.Close(ctx), context.DeadlineExceeded)
		require.ErrorIs(t, bad.Wait(sc.Ctx), sender.ErrClosed)

		close(release)
		synctest.Wait()
		sc.open(sceneSlot, sc.Handler())
		require.Equal(t, []int64{0}, sc.archivedIDs())
		synctest.Wait()
		require.Len(t, sc.Reports.All(), 1)
	})
}
