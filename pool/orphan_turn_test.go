package pool_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

// leaveStalled leaves n orphans. Each holds ten rows, a row for the suspended
// table, and ten more rows.
func (b bench) leaveStalled(n int64) {
	for i := range n {
		name := fmt.Sprint("default-", 10+i)
		b.leave(name, i*20, i*20+10)
		b.writeSuspended(b.hold(name))
		b.leave(name, i*20+10, i*20+20)
	}
}

func TestStalledOrphansGiveUpTheirTurn(t *testing.T) {
	bubble(t, func(t *testing.T, b bench) {
		mend := b.suspend()
		b.leaveStalled(3)
		late := b.hold("default-9") // so that it asks for its turn after the others
		b.Publish(late, 60, 70)
		p := b.open(onDisk + "max_background_drainers=1;")
		time.Sleep(time.Second)
		b.giveBack(late)
		time.Sleep(time.Minute)
		require.Subset(t, b.IDs(), rig.Range(60, 70))
		require.Error(t, p.Stats().Stall)
		brief, cancel := context.WithTimeout(b.Ctx, time.Minute)
		defer cancel()
		require.ErrorIs(t, p.Drain(brief), context.DeadlineExceeded)

		mend()
		require.NoError(t, p.Drain(b.Ctx))
		require.Equal(t, rig.Range(0, 70), b.sortedIDs())
		require.Equal(t, 3, b.RowCount(suspended))
		stats := p.Stats()
		require.EqualValues(t, 73, stats.RowsRecovered)
		require.NoError(t, stats.Stall)
		rig.Balanced(t, stats.Stats)
	})
}

func TestMendedOrphanWaitsForATurn(t *testing.T) {
	for _, restart := range []bool{false, true} {
		bubble(t, func(t *testing.T, b bench) {
			b.writeSuspended(b.hold("default-8"))
			b.leave("default-8", 0, 10)
			late := b.hold("default-9")
			b.Publish(late, 10, 20)
			var mended atomic.Bool
			b.Intercept(func(req qwptest.Request) qwptest.Action {
				for row := range req.Message.Rows() {
					switch {
					case row.Table == suspended && !mended.Load():
						return qwptest.Action{Reject: qwp.StatusWriteError}
					case row.Get("id").Int64() == 10 && !mended.Load():
						mended.Store(true)
						return qwptest.Action{Delay: time.Minute, Drop: true} // default-9 keeps the turn meanwhile
					}
				}
				return qwptest.Action{}
			})
			p := b.open(onDisk + "max_background_drainers=1;ack_timeout_millis=600000;")
			time.Sleep(time.Second)
			b.giveBack(late)
			time.Sleep(30 * time.Second)
			require.Equal(t, 1, b.RowCount(suspended))
			require.Empty(t, b.IDs())

			if restart {
				require.NoError(t, p.Close(b.Ctx))
				p = b.open(onDisk)
			}
			require.NoError(t, p.Drain(b.Ctx))
			require.Equal(t, rig.Range(0, 20), b.sortedIDs())
			require.Equal(t, 1, b.RowCount(suspended))
		})
	}
}

func TestOrphansKeepTheirTurnInAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T, b bench) {
		b.leave("default-8", 0, 10)
		b.leave("default-9", 10, 20)
		b.Stop()
		p := b.open(onDisk + "max_background_drainers=1;")
		time.Sleep(time.Minute)
		require.EqualValues(t, 10, p.Stats().RowsRecovered, "only one has been opened")
	})
}
