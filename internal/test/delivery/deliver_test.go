package delivery

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// modes runs a test in a bubble, once in memory mode and once with an sf_dir.
func modes(t *testing.T, test func(t *testing.T, r *rig.Rig, keys string)) {
	for _, mode := range []string{"memory", "disk"} {
		t.Run(mode, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				keys := ""
				if mode == "disk" {
					keys = "sf_dir=" + t.TempDir() + ";"
				}
				test(t, rig.InMemory(t), keys)
			})
		})
	}
}

func TestRowsArriveInOrderThroughRotation(t *testing.T) {
	modes(t, func(t *testing.T, r *rig.Rig, keys string) {
		s := r.Connect(keys + "sf_max_segment_bytes=4k;sf_max_total_bytes=16k;auto_flush_rows=50;")
		r.Write(s, 0, 5000)
		require.NoError(t, s.Drain(r.Ctx))
		require.Equal(t, rig.Range(0, 5000), r.IDs())
		stats := s.Stats()
		require.EqualValues(t, 5000, stats.RowsAcked)
		require.Zero(t, stats.BacklogBytes)
		rig.Balanced(t, stats)
		require.NoError(t, s.Close(r.Ctx))
	})
}

func TestOutageIsWaitedOut(t *testing.T) {
	modes(t, func(t *testing.T, r *rig.Rig, keys string) {
		s := r.Connect(keys)
		require.NoError(t, r.Publish(s, 0, 10).Wait(r.Ctx))
		r.Stop()
		receipt := r.Publish(s, 10, 20) // its first symbol is in the resolved frame
		time.Sleep(5 * time.Minute)
		stats := s.Stats()
		require.False(t, stats.Connected)
		require.Equal(t, rejection.Connection, rig.Rejection(t, stats.Stall).Category)
		require.EqualValues(t, 10, stats.BacklogRows)
		require.Equal(t, 5*time.Minute, stats.OldestPending)

		require.NoError(t, r.Restart())
		require.NoError(t, receipt.Wait(r.Ctx))
		require.Equal(t, rig.Range(0, 20), r.IDs())
		require.NoError(t, s.Stats().Stall)
	})
}

func TestBacklogIsDeliveredByTheNextSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.InMemory(t)
		keys := "sf_max_segment_bytes=1k;auto_flush_rows=7;sf_dir=" + t.TempDir() + ";"
		r.Stop()
		for round := range int64(3) {
			s := r.Connect(keys)
			receipt := r.Publish(s, round*100, round*100+100)
			require.NoError(t, s.Close(r.Ctx))
			require.ErrorIs(t, receipt.Wait(r.Ctx), sender.ErrClosed)
		}
		require.NoError(t, r.Restart())
		s := r.Connect(keys)
		require.NoError(t, s.Drain(r.Ctx))
		require.Equal(t, rig.Range(0, 300), r.IDs())
		require.EqualValues(t, 300, s.Stats().RowsRecovered)
		rig.Balanced(t, s.Stats())
	})
}

// No policy is set here: this pins the default.
func TestRejectedBatchIsSetAsideByDefault(t *testing.T) {
	modes(t, func(t *testing.T, r *rig.Rig, keys string) {
		s := r.Connect(keys)
		before := r.Publish(s, 0, 10)
		bad := r.Publish(s, 10, 19, 19)
		after := r.Publish(s, 20, 30) // uses a symbol first seen in the rejected frame
		require.NoError(t, before.Wait(r.Ctx))
		require.NoError(t, after.Wait(r.Ctx))
		e := rig.Rejection(t, bad.Wait(r.Ctx))
		require.Equal(t, rejection.SchemaMismatch, e.Category)
		require.Equal(t, rejection.RejectAndContinue, e.Policy)
		require.Equal(t, keys != "", e.Outcome == rejection.Archived)
		require.Equal(t, rig.Range(10, 20), rig.RejectedIDs(t, e))
		require.Equal(t, rig.Range(0, 10, 20, 30), r.IDs())
		rig.Balanced(t, s.Stats())
	})
}
