package delivery

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

const askDurable = "request_durable_ack=on;"

func TestOnlyADurableAckTrims(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		s := r.Connect(askDurable)
		require.NoError(t, s.Table("T").Int64Column("id", 0).AtNow(r.Ctx)) // the server says "t"
		receipt := r.Publish(s, 1, 5)
		time.Sleep(10*time.Second + time.Millisecond)
		require.Equal(t, 5, r.RowCount(rig.Table))
		require.EqualValues(t, 5, s.Stats().BacklogRows)
		require.EqualValues(t, 50, r.Stats().Pings)

		r.Upload()
		require.LessOrEqual(t, elapsed(func() { require.NoError(t, receipt.Wait(r.Ctx)) }), 200*time.Millisecond)
		time.Sleep(10 * time.Second)
		require.LessOrEqual(t, r.Stats().Pings, int64(53), "it asks only while it waits")
	}, qwptest.WithManualUploads())
}

func TestLateUploadIsAStallAndNoDeadLink(t *testing.T) {
	for _, keys := range []string{"", "durable_ack_keepalive_interval_millis=0;"} {
		withServer(t, func(t *testing.T, r *rig.Rig) {
			s := r.Connect(askDurable+"ack_timeout_millis=4000;"+keys, r.Handler())
			receipt := r.Publish(s, 0, 5)
			time.Sleep(3 * time.Second)
			require.NoError(t, s.Stats().Stall)
			time.Sleep(20 * time.Second)
			require.ErrorContains(t, s.Stats().Stall, "no upload")
			require.Len(t, r.Reports.All(), 1)

			r.Upload()
			require.NoError(t, receipt.Wait(r.Ctx))
			time.Sleep(10 * time.Second)
			require.NoError(t, s.Stats().Stall)
			require.EqualValues(t, 1, r.Stats().Connections)
			require.Equal(t, rig.Range(0, 5), r.IDs())
		}, qwptest.WithManualUploads())
	}
}

func TestDurableAcksMustBeGranted(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		_, err := tryConf(r, r.Conf()+askDurable+"sf_dir=/sf;")
		require.ErrorContains(t, err, "durable acks")
		s := r.Connect(askDurable + "initial_connect_retry=async;")
		time.Sleep(time.Second)
		require.ErrorIs(t, rig.Row(r.Ctx, s, 0), sender.ErrHalted)
	})
}

func TestFailoverResendsWhatWasNotUploaded(t *testing.T) {
	rig.OnlyQWP(t, "durable acks")
	for name, lose := range map[string]func(*qwptest.Server){"crash": (*qwptest.Server).Stop, "demotion": func(*qwptest.Server) {}} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(t *testing.T, r *rig.Rig) {
				next := addNode(r, qwptest.WithDurableAcks(time.Second))
				s := connectConf(r, r.Conf(next)+askDurable)
				uploaded := r.Publish(s, 0, 10)
				require.NoError(t, r.WaitRows(r.Ctx, rig.Table, 10))
				r.Upload()
				require.NoError(t, uploaded.Wait(r.Ctx))
				accepted := r.Publish(s, 10, 20)
				require.NoError(t, r.WaitRows(r.Ctx, rig.Table, 20))

				lose(r.Server)
				next.SetRole(qwptest.Primary)
				require.Equal(t, rig.Range(0, 10), r.IDs())
				require.NoError(t, r.Publish(s, 20, 30).Wait(r.Ctx))
				require.NoError(t, accepted.Wait(r.Ctx))
				require.Equal(t, rig.Range(0, 30), r.IDs())
			}, qwptest.WithManualUploads())
		})
	}
}

// The old primary answers pings for ever, and no new row comes to make it close.
func TestIdleSenderLeavesADemotedNodeThatOwesUploads(t *testing.T) {
	rig.OnlyQWP(t, "durable acks")
	for within, bad := range map[time.Duration][]int64{2 * time.Minute: nil, 7 * time.Minute: {99}} {
		withServer(t, func(t *testing.T, r *rig.Rig) {
			next := addNode(r, qwptest.WithDurableAcks(time.Second))
			s := connectConf(r, r.Conf(next)+askDurable+"durable_ack_keepalive_interval_millis=5000;")
			receipt := r.Publish(s, 0, 10)
			r.Publish(s, 0, 0, bad...)
			time.Sleep(time.Second)
			next.SetRole(qwptest.Primary)
			require.Less(t, elapsed(func() { require.NoError(t, receipt.Wait(r.Ctx)) }), within)
			require.Equal(t, rig.Range(0, 10), r.IDs())
		}, qwptest.WithManualUploads())
	}
}

func TestIsolationLeavesADemotedNodeThatOwesUploads(t *testing.T) {
	rig.OnlyQWP(t, "durable acks")
	withServer(t, func(t *testing.T, r *rig.Rig) {
		next := addNode(r, qwptest.WithDurableAcks(time.Second))
		s := connectConf(r, r.Conf(next)+askDurable+"reject_scope=rows;ack_timeout_millis=4000;")
		receipt := r.Publish(s, 0, 4, 99)
		time.Sleep(20 * time.Second)
		require.Equal(t, rig.Range(0, 4), r.IDs(), "a late upload repeats nothing")
		next.SetRole(qwptest.Primary)
		require.Equal(t, []int64{99}, rig.RejectedIDs(t, rig.Rejection(t, receipt.Wait(r.Ctx))))
		require.Equal(t, rig.Range(0, 4), r.IDs())
	}, qwptest.WithManualUploads())
}

func TestRejectionWaitsForEarlierUploads(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		s := r.Connect(askDurable + "ack_timeout_millis=2000;")
		before := r.Publish(s, 0, 10)
		bad := r.Publish(s, 10, 19, 19)
		after := r.Publish(s, 20, 30)
		time.Sleep(9 * time.Second)
		require.EqualValues(t, 30, s.Stats().BacklogRows)
		require.NoError(t, before.Wait(r.Ctx))
		require.Equal(t, rig.Range(10, 20), rig.RejectedIDs(t, rig.Rejection(t, bad.Wait(r.Ctx))))
		require.NoError(t, after.Wait(r.Ctx))
		require.Equal(t, rig.Range(0, 10, 20, 30), r.IDs())
	}, qwptest.WithDurableAcks(10*time.Second))
}

func TestRejectionGetsPastUploadsOfAnyDelay(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		s := r.Connect(askDurable + "ack_timeout_millis=1000;")
		before := r.Publish(s, 0, 10)
		synctest.Wait() // so that it travels alone
		bad := r.Publish(s, 0, 0, 99)
		require.NoError(t, before.Wait(r.Ctx))
		require.Equal(t, rejection.SchemaMismatch, rig.Rejection(t, bad.Wait(r.Ctx)).Category)
		require.Equal(t, rig.Range(0, 10, 0, 10), r.IDs(), "it waited 10 s, and then sent the good batch alone")
	}, qwptest.WithDurableAcks(30*time.Second))
}

// The transaction's first frames go out, and get no answer, before the row that
// cannot fit is met.
func TestUnsendableGroupWaitsForEarlierUploads(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		r.Stop()
		s := r.Connect(askDurable + "ack_timeout_millis=2000;initial_connect_retry=async;transaction=on;auto_flush_rows=5;")
		before := r.Publish(s, 0, 10)
		r.Write(s, 10, 20)
		paddedRow(r, s, 20, 5000)
		bad := r.Publish(s, 0, 0)
		require.NoError(t, r.Restart())
		require.NoError(t, before.Wait(r.Ctx))
		require.Equal(t, rejection.TooLarge, rig.Rejection(t, bad.Wait(r.Ctx)).Category)
		require.Equal(t, rig.Range(0, 10), r.IDs())
	}, qwptest.WithDurableAcks(10*time.Second), qwptest.WithMaxMessageSize(2000))
}

func TestForcedCommitsInsideATransactionTrimNothing(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		s := r.Connect(askDurable + "transaction=on;auto_flush_rows=5;")
		r.Intercept(func(qwptest.Request) qwptest.Action {
			return qwptest.Action{Delay: time.Second} // so each frame's OK and upload are reported apart
		})
		receipt := r.Publish(s, 0, 20) // four frames and a commit
		time.Sleep(4500 * time.Millisecond)
		require.Equal(t, 20, r.RowCount(rig.Table))
		r.Upload()
		require.EqualValues(t, 20, s.Stats().BacklogRows)
		require.NoError(t, receipt.Wait(r.Ctx))

		// The commit's own OK names no table, and is durable only after the others.
		receipt = r.Publish(s, 20, 40)
		time.Sleep(20 * time.Second)
		require.EqualValues(t, 20, s.Stats().BacklogRows)
		r.Upload()
		require.NoError(t, receipt.Wait(r.Ctx))
		require.Equal(t, rig.Range(0, 40), r.IDs())
	}, qwptest.WithManualUploads(), qwptest.WithMaxUncommittedRows(5))
}

func TestTableMadeAgainWhileUploadsAreDue(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		s := r.Connect(askDurable)
		for id := range int64(3) {
			r.Publish(s, id, id+1)
		}
		time.Sleep(time.Second)
		require.NoError(t, r.DropTable(rig.Table))
		receipt := r.Publish(s, 3, 4)
		time.Sleep(time.Second)
		require.EqualValues(t, 4, s.Stats().BacklogRows)
		r.Upload()
		require.NoError(t, receipt.Wait(r.Ctx))
	}, qwptest.WithManualUploads())
}

func TestFrameThatDropsTheConnectionBehindAnUploadIsPoison(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.onRow(1, func() qwptest.Action { return qwptest.Action{Drop: true} })
		s := sc.open("request_durable_ack=on;on_poison=reject_and_continue;", sc.Handler())
		good := sc.Publish(s, 0, 1)
		poison := sc.Publish(s, 1, 2)
		require.NoError(t, good.Wait(sc.Ctx))
		require.ErrorContains(t, poison.Wait(sc.Ctx), "poison")
		require.LessOrEqual(t, sc.RowCount(rig.Table), 2, "the good row is repeated at most once")
	}, qwptest.WithDurableAcks(time.Second))
}
