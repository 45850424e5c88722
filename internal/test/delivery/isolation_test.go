package delivery

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

const isolating = sceneSlot + "reject_scope=rows;auto_flush=off;"

// refuseRow makes a row bad for its values, so that only halving can find it.
func (sc *scene) refuseRow(id int64) {
	sc.onRow(id, func() qwptest.Action { return qwptest.Action{Reject: qwp.StatusSchemaMismatch} })
}

func TestIsolationDeliversTheOther999ExactlyOnce(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.refuseRow(617)
		s := sc.open(isolating)
		bad := sc.Publish(s, 0, 1000)
		after := sc.Publish(s, 1000, 1003)
		require.NoError(t, after.Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 617, 618, 1003), sc.IDs())

		require.EqualValues(t, 1, rig.Rejection(t, bad.Wait(sc.Ctx)).RowCount)
		require.Equal(t, []int64{617}, sc.archivedIDs())
		require.EqualValues(t, 1000, sc.archives()[0].Record.SourceRows)
		stats := s.Stats()
		require.Equal(t, []int64{1002, 1, 1}, []int64{stats.RowsAcked, stats.RowsRejected, stats.Archives})
	})
}

func TestIsolationSplitsByTableAndColumnsFirst(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(isolating)
		require.NoError(t, s.Table("other").StringColumn("n", "text").AtNow(sc.Ctx))
		sc.Write(s, 0, 30)
		require.NoError(t, rig.BadRow(sc.Ctx, s, 30))
		e := rig.Rejection(t, sc.Publish(s, 31, 60).Wait(sc.Ctx))
		require.Equal(t, []string{rig.Table}, e.Tables)
		require.Equal(t, []int64{30}, sc.archivedIDs())
		require.Equal(t, rig.Range(0, 30, 31, 60), sc.IDs())
		require.Equal(t, 1, sc.RowCount("other"))
		require.LessOrEqual(t, sc.Stats().Rejections, int64(4))
	})
}

func TestIsolationThatFindsNothingRejectsNothing(t *testing.T) {
	rig.OnlyQWP(t, "refusals that name no row")
	inScene(t, func(t *testing.T, sc *scene) {
		sc.RejectNext(qwp.StatusSchemaMismatch, "just this once")
		s := sc.open(isolating, sc.Handler())
		require.NoError(t, sc.Publish(s, 0, 8).Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 8), sc.IDs())
		require.Empty(t, sc.archives())
		require.EqualValues(t, 8, s.Stats().RowsAcked)
	})
}

func TestIsolationProbesLessWhileEveryRowIsBad(t *testing.T) {
	rig.OnlyQWP(t, "refusals that name no row")
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(isolating)
		var probes []int64
		for batch := range int64(2) {
			before := sc.Stats().Rejections
			e := rig.Rejection(t, sc.Publish(s, 0, 0, rig.Range(batch*150, batch*150+150)...).Wait(sc.Ctx))
			require.EqualValues(t, 150, e.RowCount)
			require.ErrorContains(t, e, "not tried on their own")
			probes = append(probes, sc.Stats().Rejections-before-1)
		}
		require.LessOrEqual(t, probes[0], int64(256))
		require.Less(t, probes[1], probes[0]/2)
		require.Equal(t, rig.Range(0, 300), sc.archivedIDs())
	})
}

func TestIsolationArchivesOnlyOnceThePartsAreDurable(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(isolating + "request_durable_ack=on;")
		bad := sc.Publish(s, 0, 5, 5)
		time.Sleep(2 * time.Second)
		require.Equal(t, rig.Range(0, 5), sc.IDs())
		require.Empty(t, sc.archives())
		require.EqualValues(t, 6, s.Stats().BacklogRows)
		time.Sleep(time.Minute)
		require.ErrorContains(t, s.Stats().Stall, "no upload")

		sc.Upload()
		require.Equal(t, []int64{5}, rig.RejectedIDs(t, rig.Rejection(t, bad.Wait(sc.Ctx))))
		require.Equal(t, rig.Range(0, 5), sc.IDs())
	}, qwptest.WithManualUploads())
}

func TestIsolationLosesNothingToFaultsPartWay(t *testing.T) {
	faults := []qwptest.Action{{Drop: true}, {Drop: true, AfterCommit: true}, {Reject: qwp.StatusWriteError}, {Silent: true}}
	for i, fault := range faults {
		inScene(t, func(t *testing.T, sc *scene) {
			var messages atomic.Int64
			sc.Intercept(func(req qwptest.Request) qwptest.Action {
				bad := hasRow(req, 5)
				switch {
				case messages.Add(1)%3 == 0 && (!bad || !fault.AfterCommit):
					return fault
				case bad:
					return qwptest.Action{Reject: qwp.StatusSchemaMismatch}
				}
				return qwptest.Action{}
			})
			s := sc.open(isolating + "on_poison=reject_and_continue;")
			require.Error(t, sc.Publish(s, 0, 16).Wait(sc.Ctx))
			require.Equal(t, []int64{5}, sc.archivedIDs(), i)
			require.Equal(t, rig.Range(0, 5, 6, 16), slices.Compact(slices.Sorted(slices.Values(sc.IDs()))), i)
			rig.Balanced(t, s.Stats())
			require.NoError(t, s.Stats().Stall)
		})
	}
}

func TestIsolationReportsAPartThatIsPoison(t *testing.T) {
	rig.OnlyQWP(t, "refusals that name no row")
	inScene(t, func(t *testing.T, sc *scene) {
		sc.RejectNext(qwp.StatusSchemaMismatch, "")
		sc.onRow(0, func() qwptest.Action { return qwptest.Action{Drop: true} })
		s := sc.open(isolating, sc.Handler())
		receipt := sc.Publish(s, 0, 4)
		time.Sleep(time.Second)
		require.Empty(t, sc.Reports.All(), "so far it is an ordinary outage")
		time.Sleep(20 * time.Second)
		require.ErrorContains(t, sc.told(rejection.Stalled)[0], "poison")

		sc.Intercept(nil)
		require.NoError(t, receipt.Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 4), sc.IDs())
	})
}

func TestIsolationCutOffByACrashStartsAgain(t *testing.T) {
	rig.OnlyQWP(t, "refusals that name no row")
	inScene(t, func(t *testing.T, sc *scene) {
		sc.refuseRow(9)
		s := sc.open(isolating)
		sc.Publish(s, 0, 16)
		require.NoError(t, sc.WaitRows(sc.Ctx, rig.Table, 8))
		sc.crash(s)
		require.Empty(t, sc.archives())

		require.NoError(t, sc.open(isolating).Drain(sc.Ctx))
		require.Equal(t, []int64{9}, sc.archivedIDs())
		require.Equal(t, rig.Range(0, 8, 0, 9, 10, 16), sc.IDs())
	})
}

func TestTerminalRefusalOfAPartHaltsWithTheBatchKept(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.RejectNext(qwp.StatusSchemaMismatch, "")
		sc.RejectNext(qwp.StatusSecurityError, "")
		s := sc.open(isolating)
		err := sc.Publish(s, 0, 4).Wait(sc.Ctx)
		require.ErrorIs(t, err, sender.ErrHalted)
		require.Equal(t, rejection.SecurityError, rig.Rejection(t, err).Category)
		require.EqualValues(t, 4, s.Stats().BacklogRows)
	})
}

func TestStoredRowTooLargeForTheServer(t *testing.T) {
	for _, scope := range []string{"batch", "rows"} {
		for name, limit := range map[string]func(int) qwptest.Option{"advertised": qwptest.WithMaxMessageSize, "hidden": qwptest.WithHiddenMessageSize} {
			t.Run(scope+" "+name, func(t *testing.T) {
				inScene(t, func(t *testing.T, sc *scene) {
					sc.Stop()
					s := sc.open(sceneSlot + "reject_scope=" + scope + ";")
					sc.Write(s, 0, 3)
					require.NoError(t, s.Table(rig.Table).Int64Column("id", 3).Symbol("host", rig.Host(3)).
						StringColumn("text", strings.Repeat("x", 80<<10)).At(sc.Ctx, rig.Time(3)))
					bad := sc.Publish(s, 4, 6)
					after := sc.Publish(s, 6, 8)
					require.NoError(t, sc.Restart(limit(70<<10)))
					require.NoError(t, after.Wait(sc.Ctx))

					require.Equal(t, rejection.TooLarge, rig.Rejection(t, bad.Wait(sc.Ctx)).Category)
					archived, delivered := rig.Range(0, 6), rig.Range(6, 8)
					if scope == "rows" || name == "hidden" && rig.OverHTTP() { // which divides a batch for a proxy
						archived, delivered = []int64{3}, rig.Range(0, 3, 4, 8)
					}
					require.Equal(t, archived, sc.archivedIDs())
					require.Equal(t, delivered, sc.IDs())
				})
			})
		}
	}
}

func TestIsolationFindsTheRowThatDropsTheConnection(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.onRow(5, func() qwptest.Action { return qwptest.Action{Drop: true} })
		s := sc.open(isolating + "on_poison=reject_and_continue;")
		require.Equal(t, rejection.Connection, rig.Rejection(t, sc.Publish(s, 0, 8).Wait(sc.Ctx)).Category)
		require.Equal(t, []int64{5}, sc.archivedIDs())
		require.Equal(t, rig.Range(0, 5, 6, 8), sc.IDs())
	})
}
