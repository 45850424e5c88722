package restart_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/sender"
)

func TestSlotsThatComeFreeLaterAreAdopted(t *testing.T) {
	withEachAdopter(t, func(t *testing.T, v *volume, start func() func(context.Context) error) {
		closing, killed := v.owner("closing"), v.owner("killed")
		v.Publish(closing, 0, 10)
		v.Publish(killed, 10, 20)
		start()
		pass(time.Minute + time.Second)
		require.Empty(t, v.IDs())

		require.NoError(t, closing.Close(v.Ctx))
		v.kill(killed, "killed")
		v.leave("newcomer", 20, 30)
		pass(interval)
		require.Equal(t, rig.Range(0, 30), v.sortedIDs())
		for _, name := range []string{"closing", "killed", "newcomer"} {
			require.Equal(t, 1, v.logged("adopted a slot", "slot="+name, "rows=10"), name)
		}
		require.Equal(t, 1, v.logged("not closed by its last sender", "slot=killed"))

		v.leave("newcomer", 30, 40)
		pass(interval)
		require.Equal(t, rig.Range(0, 40), v.sortedIDs(), "a slot can be adopted again")
		require.Empty(t, v.Reports.All())
	})
}

func TestCloseLooksOnceMore(t *testing.T) {
	withEachAdopter(t, func(t *testing.T, v *volume, start func() func(context.Context) error) {
		stop := start()
		pass(time.Second)
		v.leave("late", 0, 10)
		require.NoError(t, stop(v.Ctx))
		require.Equal(t, rig.Range(0, 10), v.IDs())
	})
}

func TestDrainCoversEverySlotThatCanBeAdoptedNow(t *testing.T) {
	for _, c := range []struct{ keys, slot string }{
		{adopting, "neighbour"}, {onVolume, "default-2"}, {onVolume, "default-9"},
	} {
		t.Run(c.slot, func(t *testing.T) {
			onSharedVolume(t, func(t *testing.T, v *volume) {
				p := v.openPool(c.keys)
				pass(time.Second)
				owner := v.owner(c.slot)
				v.Publish(owner, 0, 10)
				require.NoError(t, p.Drain(v.Ctx), "a slot that is held is not waited for")

				require.NoError(t, owner.Close(v.Ctx))
				began := time.Now()
				require.NoError(t, p.Drain(v.Ctx))
				require.Less(t, time.Since(began), time.Second)
				require.Equal(t, rig.Range(0, 10), v.IDs())
				require.Equal(t, 1, v.logged("adopted a slot", "slot="+c.slot))
				require.EqualValues(t, 10, p.Stats().RowsRecovered)
				rig.Balanced(t, p.Stats().Stats)
			})
		})
	}
}

func TestSiblingsAreLeftAloneWithoutDrainOrphans(t *testing.T) {
	onSharedVolume(t, func(t *testing.T, v *volume) {
		p := v.openPool(onVolume)
		v.leave("full", 0, 10)
		v.leave("empty", 0, 0)
		v.leave("default-9", 0, 0)
		pass(time.Minute)
		require.NoError(t, p.Drain(v.Ctx))
		require.Empty(t, v.IDs())
		require.True(t, v.exists("/sf/empty") && v.exists("/sf/default-9"))
	})
}

func TestAdoptersShareTheWork(t *testing.T) {
	onSharedVolume(t, func(t *testing.T, v *volume) {
		for i := range 3 {
			v.openPool(fmt.Sprintf("%ssender_id=adopter%d;", adopting, i))
		}
		for i := range int64(12) {
			v.leave(fmt.Sprint("gone", i), i*10, i*10+10)
		}
		pass(3 * interval)
		require.Equal(t, rig.Range(0, 120), v.sortedIDs())
		require.Equal(t, 12, v.logged("adopted a slot"))
		require.Empty(t, v.Reports.All())
		left, err := v.disk.Folders("/sf")
		require.NoError(t, err)
		require.ElementsMatch(t, []string{"adopter0-0", "adopter1-0", "adopter2-0"}, left)
	})
}

func TestHaltedSlotIsTriedOnceByEachAdopterUntilItIsMended(t *testing.T) {
	onSharedVolume(t, func(t *testing.T, v *volume) {
		const keys = adopting + "on_schema_error=terminal;"
		v.leave("bad", 0, 0, 99)
		p := v.openPool(keys)
		pass(time.Second)
		v.openPool(keys + "sender_id=other;")
		pass(time.Minute)
		require.Len(t, v.Reports.All(), 2)
		require.ErrorIs(t, p.Drain(v.Ctx), sender.ErrHalted)

		owner := v.Connect(onVolume+"sender_id=bad;", rig.OnDisk(v.disk)) // which sets the batch aside
		require.NoError(t, owner.Drain(v.Ctx))
		require.NoError(t, p.Drain(v.Ctx))
		require.False(t, p.Stats().Halted)
		rig.Balanced(t, p.Stats().Stats)
	})
}

func TestFailedSlotIsWarnedOfOnce(t *testing.T) {
	onSharedVolume(t, func(t *testing.T, v *volume) {
		v.leave("failed", 0, 10)
		require.NoError(t, vfs.WriteAtomic(v.disk, "/sf/failed/.failed", nil))
		v.openPool(adopting)
		pass(time.Minute)
		require.Equal(t, 1, v.logged("marked a slot as failed"))
		require.Empty(t, v.IDs())
	})
}

func TestLookingOnlyReads(t *testing.T) {
	onSharedVolume(t, func(t *testing.T, v *volume) {
		v.leave("other-kept", 0, 0)
		require.NoError(t, vfs.WriteAtomic(v.disk, "/sf/other-kept/notes.txt", nil))
		held, err := v.disk.Lock("/sf/other-kept/.lock")
		require.NoError(t, err)
		v.openPool(adopting)
		var ops atomic.Int64
		v.disk.SetHook(func(op crashfs.Op) error {
			if strings.Contains(op.Path, "other-kept") {
				ops.Add(1)
				if op.Kind != crashfs.List && op.Kind != crashfs.Locked && op.Kind != crashfs.Unlock {
					t.Errorf("%s %s", op.Kind, op.Path)
				}
			}
			return nil
		})
		pass(10 * interval)
		require.InDelta(t, 10, ops.Swap(0), 1, "one operation a look, for a slot that is held")
		require.NoError(t, held.Close())
		pass(10 * interval)
		require.InDelta(t, 20, ops.Load(), 2, "and two for one that is empty")
	})
}
