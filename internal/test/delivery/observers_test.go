package delivery

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

func firstFrames(reports []*rejection.Error) []int64 {
	fsns := []int64{}
	for _, e := range reports {
		fsns = append(fsns, e.From)
	}
	return fsns
}

// stuckHandler records reports, but takes none after the first until release is closed.
func (sc *scene) stuckHandler(release <-chan struct{}) sender.Option {
	return sender.WithErrorHandler(func(e *rejection.Error) {
		sc.Reports.Add(e)
		<-release
	})
}

func TestHandlerGetsEachRejectionInOrderWithItsArchive(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		var verified rig.Recorder[error]
		s := sc.open(sceneSlot, sender.WithErrorHandler(func(e *rejection.Error) {
			_, err := dlq.Verify(sc.disk, e.Path)
			verified.Add(err)
			sc.Reports.Add(e)
		}))
		sc.rejectEach(s, 0, 5)
		require.NoError(t, s.Close(sc.Ctx))
		require.Equal(t, rig.Range(0, 5), firstFrames(sc.Reports.All()))
		require.Equal(t, make([]error, 5), verified.All())
		require.Equal(t, 5, sc.logged("1 row of table t archived in"))
	})
}

func TestStuckHandlerHoldsNothingUp(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		release := make(chan struct{})
		keys := sceneSlot + "error_inbox_capacity=16;"
		s := sc.open(keys, sc.stuckHandler(release))
		sc.rejectEach(s, 0, 20)
		require.NoError(t, sc.Publish(s, 20, 22).Wait(sc.Ctx))
		require.EqualValues(t, 3, s.Stats().DroppedNotifications)
		require.Equal(t, 3, sc.logged("not keeping up"))
		require.Equal(t, 20, sc.logged("archived in"))
		close(release)
		require.NoError(t, s.Close(sc.Ctx))
		require.Equal(t, rig.Range(0, 17), firstFrames(sc.Reports.All()))

		sc.open(keys, sc.Handler())
		require.Equal(t, rig.Range(0, 20), firstFrames(sc.told(rejection.Archived)), "the next start makes up for the rest")
	})
}

func TestStallsCannotPushARejectionOutOfTheInbox(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		release := make(chan struct{})
		s := sc.open("error_inbox_capacity=16;", sc.stuckHandler(release))
		for round := range int64(2) {
			for range 18 {
				sc.RejectNext(qwp.StatusWriteError, "busy")
			}
			for _, receipt := range sc.rejectEach(s, 2*round, 2*round+2) {
				require.Error(t, receipt.Wait(sc.Ctx))
			}
		}
		close(release)
		require.Equal(t, rig.Range(0, 4), firstFrames(sc.told(rejection.Discarded)))
		require.Positive(t, s.Stats().DroppedNotifications)
	})
}

func TestReportCutOffByACrashIsMadeAtTheNextStart(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		release := make(chan struct{})
		defer close(release)
		s := sc.open(sceneSlot, sc.stuckHandler(release))
		require.Error(t, sc.Publish(s, 0, 2, 2).Wait(sc.Ctx))
		sc.crash(s)

		for range 2 { // the second start has nothing to add
			require.NoError(t, sc.open(sceneSlot, sc.Handler()).Close(sc.Ctx))
			reports := sc.told(rejection.Archived)
			require.Len(t, reports, 2)
			require.Equal(t, reports[0].Error(), reports[1].Error())
			require.Equal(t, rig.Range(0, 3), rig.RejectedIDs(t, reports[1]))
		}
	})
}

func TestObserversCannotHurt(t *testing.T) {
	rig.OnlyQWP(t, "a new connection after each refusal")
	observers := map[string]func(act func()) sender.Option{
		"handler": func(act func()) sender.Option { return sender.WithErrorHandler(func(*rejection.Error) { act() }) },
		"logger":  func(act func()) sender.Option { return sceneLog(func(string) { act() }).option() },
		"listener": func(act func()) sender.Option {
			return sender.WithConnectionListener(func(sender.ConnectionEvent) { act() })
		},
	}
	for who, observer := range observers {
		for _, how := range []string{"panics", "exits", "blocks"} {
			t.Run(who+" "+how, func(t *testing.T) {
				inScene(t, func(t *testing.T, sc *scene) {
					var calls atomic.Int64
					release := make(chan struct{})
					defer close(release)
					s := sc.open(sceneSlot, observer(func() {
						calls.Add(1)
						switch how {
						case "panics":
							panic("ouch")
						case "exits":
							runtime.Goexit()
						}
						<-release
					}))
					sc.rejectEach(s, 0, 3)
					sc.Write(s, 3, 5)
					require.Error(t, s.Drain(sc.Ctx))
					require.Equal(t, rig.Range(3, 5), sc.IDs())
					began := time.Now()
					require.NoError(t, s.Close(sc.Ctx))
					require.LessOrEqual(t, time.Since(began), time.Second)

					if how == "blocks" {
						require.EqualValues(t, 1, calls.Load())
						require.Positive(t, s.Stats().DroppedNotifications)
						require.Equal(t, who == "handler", sc.logged("before the error handler had") == 1)
					} else {
						require.GreaterOrEqual(t, calls.Load(), int64(3), "it is called again")
					}
				})
			})
		}

		t.Run(who+" closes", func(t *testing.T) {
			inScene(t, func(t *testing.T, sc *scene) {
				var s *sender.Sender
				ready := make(chan struct{})
				var closed rig.Recorder[bool]
				s = sc.open(sceneSlot, observer(func() {
					<-ready
					_ = s.Close(sc.Ctx) // with no handler, that is the rejection
					closed.Add(true)
				}))
				sc.Publish(s, 0, 0, 0)
				good := sc.Publish(s, 1, 3)
				close(ready)
				closed.Await(t, func(bool) bool { return true })
				require.NoError(t, good.Wait(sc.Ctx))
				require.ErrorIs(t, rig.Row(sc.Ctx, s, 3), sender.ErrClosed)
				require.NoError(t, s.Close(sc.Ctx))
			})
		})
	}
}

func TestHandlerMayCloseWhileTheOwnerIsClosing(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		var closed rig.Recorder[error]
		var s atomic.Pointer[sender.Sender]
		s.Store(sc.open(sceneSlot, sender.WithErrorHandler(func(*rejection.Error) { closed.Add(s.Load().Close(sc.Ctx)) })))
		require.NoError(t, rig.BadRow(sc.Ctx, s.Load(), 0))
		require.NoError(t, s.Load().Close(sc.Ctx))
		synctest.Wait()
		require.Equal(t, []error{nil}, closed.All())
	})
}
