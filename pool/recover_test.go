package pool_test

import (
	"context"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

func TestKeyKeepsItsOrderAcrossRestarts(t *testing.T) {
	bubble(t, func(t *testing.T, b bench) {
		b.Stop()
		for round := range int64(3) {
			p := b.open(onDisk)
			began := time.Now()
			s := b.borrowSlot(p, 3)
			require.Zero(t, time.Since(began), "the backlog is not waited for")
			require.Equal(t, round*10, s.Stats().BacklogRows)
			b.Write(s, round*10, round*10+10)
			b.giveBack(s)
			require.NoError(t, p.Close(b.Ctx))
		}
		require.NoError(t, b.Restart())
		require.NoError(t, b.open(onDisk).Drain(b.Ctx))
		require.Equal(t, rig.Range(0, 30), b.IDs())
	})
}

func TestBorrowPrefersASlotWithNoOldBacklog(t *testing.T) {
	bubble(t, func(t *testing.T, b bench) {
		b.leave("default-2", 0, 10)
		b.Stop()
		require.Zero(t, b.borrow(b.open(onDisk)).Stats().BacklogRows)
	})
}

func TestLeftoversAreDrainedThroughOutagesAndRejections(t *testing.T) {
	bubble(t, func(t *testing.T, b bench) {
		for i, name := range []string{"default-0", "default-1", "default-7", "default-12", "default-ingest-0"} {
			b.leave(name, 0, 0, 100+int64(i))
			b.leave(name, int64(i)*10, int64(i)*10+10)
		}
		for _, name := range []string{"default", "default-x", "default-1-0", "other-0"} {
			b.leave(name, 200, 201)
		}
		b.Stop()
		p := b.open(onDisk+"sender_pool_max=2;max_background_drainers=2;", b.Handler())
		brief, cancel := context.WithTimeout(b.Ctx, 6*time.Minute) // longer than reconnect_max_duration_millis
		defer cancel()
		require.ErrorIs(t, p.Drain(brief), context.DeadlineExceeded)

		require.NoError(t, b.Restart())
		require.NoError(t, p.Drain(b.Ctx))
		require.Equal(t, rig.Range(0, 50), b.sortedIDs())
		stats := p.Stats()
		require.EqualValues(t, 55, stats.RowsRecovered)
		require.EqualValues(t, 5, stats.RowsRejected)
		rig.Balanced(t, stats.Stats)
		e := b.Reports.Await(t, func(e *rejection.Error) bool { return e.Slot == "default-12" && e.Outcome == rejection.Archived })
		require.Equal(t, []int64{103}, rig.RejectedIDs(t, e))
		b.hold("default-12") // it has been let go
	})
}

func TestLeftoversAreDrainedOnceTheirHolderExits(t *testing.T) {
	bubble(t, func(t *testing.T, b bench) {
		inside, beyond := b.hold("default-2"), b.hold("default-9")
		b.Publish(inside, 0, 5)
		b.Publish(beyond, 5, 10)
		p := b.open(onDisk, b.Handler())
		time.Sleep(time.Minute)
		require.NoError(t, p.Drain(b.Ctx))
		b.giveBack(inside, beyond)
		require.NoError(t, b.WaitRows(b.Ctx, rig.Table, 10))
		require.Empty(t, b.Reports.All())
	})
}

func TestUnreadableLeftoverIsReportedAndTriedAgain(t *testing.T) {
	for _, name := range []string{"default-2", "default-9"} {
		bubble(t, func(t *testing.T, b bench) {
			b.leave(name, 0, 5)
			b.disk.SetHook(func(op crashfs.Op) error {
				if strings.Contains(op.Path, name) {
					return fs.ErrPermission
				}
				return nil
			})
			p := b.open(onDisk, b.Handler())
			time.Sleep(time.Minute + time.Second)
			require.Equal(t, name, rig.Rejection(t, p.Drain(b.Ctx)).Slot)
			require.ErrorIs(t, p.Stats().Stall, fs.ErrPermission)
			require.Len(t, b.Reports.All(), 1)

			b.disk.SetHook(nil)
			require.NoError(t, b.WaitRows(b.Ctx, rig.Table, 5))
			require.NoError(t, p.Drain(b.Ctx))
			require.NoError(t, p.Stats().Stall)
		})
	}
}

func TestDrainWaitsForALeftoverThatIsBeingOpened(t *testing.T) {
	bubble(t, func(t *testing.T, b bench) {
		holder := b.hold("default-2")
		b.Publish(holder, 0, 5)
		p := b.open(onDisk)
		b.giveBack(holder)
		release := make(chan struct{})
		b.disk.SetHook(func(op crashfs.Op) error {
			if strings.Contains(op.Path, "default-2") {
				<-release
			}
			return nil
		})
		time.Sleep(6 * time.Second)
		drained := later(func() error { return p.Drain(b.Ctx) })
		early := len(drained)
		close(release)
		require.NoError(t, <-drained)
		require.Zero(t, early)
		require.Equal(t, rig.Range(0, 5), b.IDs())
	})
}

func TestHaltedLeftoverKeepsItsRowsAndItsTurnPasses(t *testing.T) {
	bubble(t, func(t *testing.T, b bench) {
		b.leave("default-8", 0, 0, 99)
		b.leave("default-9", 0, 5)
		p := b.open(onDisk + "on_schema_error=terminal;max_background_drainers=1;")
		err := p.Drain(b.Ctx)
		require.ErrorIs(t, err, sender.ErrHalted)
		require.Equal(t, "default-8", rig.Rejection(t, err).Slot)
		require.Equal(t, rig.Range(0, 5), b.IDs())
		require.EqualValues(t, 1, b.hold("default-8").Stats().BacklogRows)
	})
}

func TestDrainOrphans(t *testing.T) {
	const keys = onDisk + "drain_orphans=on;"
	for name, start := range map[string]func(b bench) func(context.Context) error{
		"pool": func(b bench) func(context.Context) error { return b.open(keys, b.Handler()).Close },
		"sender": func(b bench) func(context.Context) error {
			return b.Connect(keys, b.Handler(), rig.OnDisk(b.disk)).Close
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, b bench) {
				b.leave("gone", 0, 0, 99)
				b.leave("gone", 0, 5)
				b.leave("also-gone", 5, 10)
				b.Publish(b.hold("alive"), 10, 15)
				require.NoError(t, b.disk.Mkdir("/sf/lost+found"))
				b.disk.SetHook(func(op crashfs.Op) error {
					if strings.HasSuffix(op.Path, "lost+found") {
						return fs.ErrPermission
					}
					return nil
				})

				require.NoError(t, start(b)(b.Ctx), "Close gives the drainers time")
				require.Equal(t, rig.Range(0, 10), b.sortedIDs())
				require.Len(t, b.Reports.All(), 1)
				require.Equal(t, "gone", b.Reports.All()[0].Slot)
			})
		})
	}
}

// Were the slot closed, the pool would find those rows when it next looks, and report them again.
func TestIdleSlotStaysOpenUntilItsRolledBackRowsAreOffTheDisk(t *testing.T) {
	bubble(t, func(t *testing.T, b bench) {
		p := b.open(onDisk+"transaction=on;auto_flush_rows=1;dlq=off;sender_pool_min=0;idle_timeout_ms=1000;", b.Handler())
		s := b.borrow(p)
		require.NoError(t, s.Table("t").Int64Column("id", 1).AtNow(b.Ctx))
		b.disk.SetHook(func(op crashfs.Op) error {
			if op.Kind == crashfs.Write || op.Kind == crashfs.Sync || op.Kind == crashfs.Remove {
				return crashfs.ErrIO
			}
			return nil
		})
		require.ErrorIs(t, s.Close(b.Ctx), crashfs.ErrIO)
		time.Sleep(time.Minute)
		require.Equal(t, 1, p.Stats().Idle)

		b.disk.SetHook(nil)
		time.Sleep(time.Minute)
		require.Zero(t, p.Stats().Idle)
		require.EqualValues(t, 1, p.Stats().RowsRejected)
	})
}
