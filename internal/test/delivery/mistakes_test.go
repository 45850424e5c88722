package delivery

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/sender"
)

const (
	neverEnded    = "never ended"
	concurrentUse = "concurrent use of a Sender by two goroutines"
)

// beginRow is rig.Row without its end.
func beginRow(s *sender.Sender, id int64) *sender.Sender {
	return s.Table(rig.Table).Int64Column("id", id).Symbol("host", rig.Host(id))
}

// elsewhere runs f on another goroutine, and returns its result.
func elsewhere[T any](f func() T) T {
	result := make(chan T)
	go func() { result <- f() }()
	return <-result
}

func (sc *scene) poolOfOne(keys string) *pool.Pool {
	sc.T.Helper()
	opts := sc.Options(rig.OnDisk(sc.disk), sceneLog(sc.log.Add).option())
	p, err := pool.Open(sc.Ctx, sc.Conf()+"sender_pool_max=1;sf_max_segment_bytes=32k;"+keys, opts...)
	require.NoError(sc.T, err)
	sc.T.Cleanup(func() { _ = p.Close(sc.T.Context()) })
	return p
}

func TestDoFailsForARowThatWasNeverEnded(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		p := sc.poolOfOne("")
		for _, publishes := range []bool{false, true} {
			err := p.Do(sc.Ctx, func(s *sender.Sender) (err error) {
				beginRow(s, 9)
				if publishes {
					_, err = s.Publish(sc.Ctx)
				}
				return err
			})
			require.ErrorIs(t, err, sender.ErrInvalidRow)
			require.ErrorContains(t, err, neverEnded)
		}
		require.NoError(t, p.Do(sc.Ctx, func(s *sender.Sender) error { return rig.Row(sc.Ctx, s, 0) }))
		require.NoError(t, p.Drain(sc.Ctx))
		require.Equal(t, []int64{0}, sc.IDs())
		require.Zero(t, sc.logged(neverEnded), "the error is enough")
	})
}

func TestCloseWarnsOfARowThatWasNeverEnded(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("")
		sc.Write(s, 0, 1)
		require.Error(t, beginRow(s, 9).At(sc.Ctx, time.Time{}))
		beginRow(s, 9)
		require.NoError(t, s.Rollback())
		require.NoError(t, s.Close(sc.Ctx))
		require.Zero(t, sc.logged(neverEnded))

		s = sc.open("")
		sc.Write(s, 1, 2)
		require.NoError(t, beginRow(s, 9).Close(sc.Ctx))
		require.Equal(t, 1, sc.logged(neverEnded))
		require.Equal(t, []int64{1}, sc.IDs())

		lease, err := sc.poolOfOne("").Borrow(sc.Ctx)
		require.NoError(t, err)
		require.NoError(t, beginRow(lease, 9).Close(sc.Ctx))
		require.Equal(t, 2, sc.logged(neverEnded))
	})
}

func TestCloseWarnsOfAnUnendedRowAfterAWaitForRoom(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSmall + "auto_flush_rows=4;sf_append_deadline_millis=10;")
		sc.Stall()
		_, err := sc.fill(s, 0)
		require.ErrorIs(t, err, sender.ErrBackpressure)
		sc.Resume()
		require.NoError(t, s.Drain(sc.Ctx))

		require.NoError(t, beginRow(s, 9).Close(sc.Ctx))
		require.Equal(t, 1, sc.logged(neverEnded))
	})
}

func TestFlushFailsOnlyForARowThatCanNoLongerBeEnded(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("")
		sc.Write(s, 0, 1)
		require.NoError(t, beginRow(s, 1).Drain(sc.Ctx))
		_, err := s.WriteColumns(sc.Ctx, rig.Table, sender.Int64s("id", []int64{9}))
		require.ErrorIs(t, err, sender.ErrInvalidRow)
		require.NoError(t, s.At(sc.Ctx, rig.Time(1)))

		beginRow(s, 8)
		_, err = beginRow(s, 9).Publish(sc.Ctx)
		require.ErrorIs(t, err, sender.ErrInvalidRow)
		require.ErrorContains(t, err, neverEnded)
		require.NoError(t, s.Drain(sc.Ctx))
		require.Equal(t, rig.Range(0, 2), sc.IDs())
	})
}

// None of this is concurrent use, though the sender passes among goroutines.
func TestMistakesOfOneGoroutineAtATimeFailAlone(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("")
		for id := int64(0); id < 6; id += 3 {
			elsewhere(func() *sender.Sender { return beginRow(s, 99) })
			require.ErrorIs(t, elsewhere(func() error { return rig.Row(sc.Ctx, s, 99) }), sender.ErrInvalidRow)
			require.NoError(t, elsewhere(func() error { return rig.Row(sc.Ctx, s, id) }))
			time.Sleep(time.Second) // the idle timer flushes
			sc.Write(s, id+1, id+2)
			require.ErrorIs(t, s.At(sc.Ctx, rig.Time(99)), sender.ErrInvalidRow)
			require.NoError(t, elsewhere(func() error {
				_, err := s.WriteColumns(sc.Ctx, rig.Table, sender.Int64s("id", []int64{id + 2}),
					sender.Symbols("host", []string{rig.Host(id + 2)}), sender.Times([]time.Time{rig.Time(id + 2)}))
				return err
			}))
		}
		require.NoError(t, s.Close(sc.Ctx))
		require.Equal(t, rig.Range(0, 6), sc.IDs())
	})
}

func TestRowThatTwoGoroutinesMixedNeverReachesTheSlot(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		p := sc.poolOfOne("auto_flush_rows=2;")
		s, err := p.Borrow(sc.Ctx)
		require.NoError(t, err)
		before := sc.Publish(s, 0, 1)

		s.Table(rig.Table).Int64Column("id", 30)
		var mixed error
		require.NoError(t, elsewhere(func() error {
			mixed = rig.Row(sc.Ctx, s, 60)
			err := rig.Row(sc.Ctx, s, 61)
			s.Table(rig.Table).Int64Column("id", 62)
			return err
		}))
		require.ErrorContains(t, mixed, "two goroutines")
		err = s.Symbol("host", rig.Host(30)).At(sc.Ctx, rig.Time(30)) // it would make the batch due
		require.ErrorContains(t, err, concurrentUse)
		require.NotErrorIs(t, err, sender.ErrInvalidRow, "programs skip those")

		for i, err := range []error{rig.Row(sc.Ctx, s, 2), s.Flush(sc.Ctx), s.Rollback(), s.Sync(sc.Ctx)} {
			require.ErrorContains(t, err, concurrentUse, i)
		}
		err = s.Close(sc.Ctx)
		require.ErrorContains(t, err, concurrentUse)
		require.ErrorIs(t, err, sender.ErrUndelivered)
		require.NoError(t, before.Wait(sc.Ctx))

		require.NoError(t, p.Do(sc.Ctx, func(next *sender.Sender) error {
			require.ErrorIs(t, rig.Row(sc.Ctx, s, 9), sender.ErrClosed)
			return rig.Row(sc.Ctx, next, 1)
		}))
		require.NoError(t, p.Drain(sc.Ctx))
		require.Equal(t, rig.Range(0, 2), sc.IDs())
		require.EqualValues(t, 1, p.Stats().RowsLost)
		rig.Balanced(t, p.Stats().Stats)
		require.Equal(t, 1, sc.logged("a sender has stopped"))
	})
}

func TestSecondGoroutineIsCaughtWhileTheFirstWaitsForRoom(t *testing.T) {
	columns := func(sc *scene, s *sender.Sender) error {
		_, err := s.WriteColumns(sc.Ctx, "other", sender.Int64s("n", make([]int64, 10_000)))
		return err
	}
	byName := func(sc *scene, s *sender.Sender) error {
		_, err := sc.fill(s, 0)
		return err
	}
	for _, first := range []func(*scene, *sender.Sender) error{columns, byName} {
		for _, second := range []func(*scene, *sender.Sender) error{columns, byName} {
			inScene(t, func(t *testing.T, sc *scene) {
				s := sc.open(sceneSmall + "auto_flush_rows=4;")
				sc.Stall()
				result := make(chan error)
				go func() { result <- first(sc, s) }()
				synctest.Wait()
				require.Error(t, second(sc, s))
				sc.Resume()
				require.ErrorContains(t, <-result, concurrentUse)
				rig.Balanced(t, s.Stats())
			})
		}
	}
}
