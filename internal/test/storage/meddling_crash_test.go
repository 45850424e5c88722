package storage

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/segment"
	"github.com/qferry/qferry/sender"
)

// These tests add crashes and disk errors to files that are stale or gone.

// on returns the site on another simulated disk.
func (at *site) on(disk *crashfs.FS) *site { return &site{at.diskRig, disk, at.sfDir, at.slot} }

// crashesDuring returns what a kill and a power cut would leave before each change that run
// makes to the disk.
func (at *site) crashesDuring(run func()) map[string]*crashfs.FS {
	type crash struct {
		what string
		disk *crashfs.FS
	}
	var crashes rig.Recorder[crash]
	disk := at.fs.(*crashfs.FS)
	disk.SetHook(func(op crashfs.Op) error {
		if changesDisk(op.Kind) && op.Index%everyNth(3) == 0 {
			crashes.Add(crash{fmt.Sprint("killed before ", op), disk.Kill()})
			crashes.Add(crash{fmt.Sprint("power cut before ", op), disk.PowerCut(cutOf(op, 0))})
		}
		return nil
	})
	run()
	disk.SetHook(nil)
	all := map[string]*crashfs.FS{}
	for _, c := range crashes.All() {
		all[c.what] = c.disk
	}
	require.NotEmpty(at.T, all)
	return all
}

// durably makes all that a slot's files hold survive a power cut.
func (at *site) durably(layers ...snapshot) *site {
	for _, files := range layers {
		for name, data := range files {
			require.NoError(at.T, at.fs.(*crashfs.FS).WriteFile(at.slot+"/"+name, data))
		}
	}
	return at
}

func TestCrashWhileABackupIsSetAside(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		_, backup := r.simulatedSite().fill(tinySegments, 1001, 1010, 1024)
		_, slot := r.simulatedSite().fill(tinySegments, 0, 11, 40)
		for _, firstRelease := range []bool{false, true} {
			if firstRelease {
				backup, slot = backup.asRelease1(), slot.asRelease1()
			}
			at := r.simulatedSite().durably(slot, backup)
			at.Stop()
			crashes := at.crashesDuring(func() { require.NoError(t, at.start(tinySegments).Close(at.Ctx)) })
			require.NoError(t, at.Restart())
			for what, disk := range crashes {
				a := at.on(disk).drain(what) // it checks the ledger, and each trade's side
				// In a slot of the first release, the backup has overwritten segments.
				if !firstRelease {
					require.Equal(t, rig.Range(11, 40), slices.DeleteFunc(a.delivered, func(id int64) bool { return id < 11 }), what)
				}
			}
		}
	})
}

func TestCrashWhileAFolderIsRestored(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		at := r.simulatedSite()
		at.Stop()
		s := at.start(tinySegments + "sf_durability=flush;")
		at.trade(s, 0, 17)
		synctest.Wait()
		removals["folder removed"](at)
		require.NoError(t, at.fs.SyncDir(at.sfDir))
		crashes := at.crashesDuring(func() { at.trade(s, 17, 18) })
		restored := at.fs.(*crashfs.FS).PowerCut(nil)
		_ = s.Close(at.Ctx) // it may be the first to tell of the loss
		require.NoError(t, at.Restart())

		for what, disk := range crashes {
			requireNoStrays(t, disk, what)
			require.Subset(t, rig.Range(14, 18), at.on(disk).drain(what).delivered, what)
		}
		require.Equal(t, rig.Range(14, 18), at.on(restored).drain().delivered)
	})
}

func TestFailureWhileAFolderIsRestored(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		for n, reached := 0, true; reached; n += everyNth(5) {
			at := r.simulatedSite()
			at.Ctx = rig.Context(t)
			disk := at.fs.(*crashfs.FS)
			at.Stop()
			s := at.start(tinySegments + "sf_durability=periodic;sf_sync_interval_millis=1000;")
			at.trade(s, 0, 17)
			synctest.Wait()
			removals["folder removed"](at)
			failing := disk.Ops() + n
			disk.FailOnce(failing, []error{crashfs.ErrIO, crashfs.ErrFull}[n%2])
			time.Sleep(soon)
			reached = disk.Ops() > failing
			disk.FailOnce(failing, nil)
			time.Sleep(soon)

			at.trade(s, 17, 18)
			time.Sleep(soon)
			require.EqualValues(t, 14, s.Stats().RowsLost, n)
			cut := disk.PowerCut(nil)
			require.NoError(t, s.Close(at.Ctx), n)
			u := disk.Usage()
			require.Zero(t, u.Files+u.Mappings+u.Locks, n)
			require.NoError(t, at.Restart())
			require.Equal(t, rig.Range(14, 18), at.on(cut).drain(n).delivered, n)
		}
	})
}

func TestOnAFullDiskTheReserveSavesARemovedSegment(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		at := r.simulatedSite()
		disk := at.fs.(*crashfs.FS)
		at.Stop()
		s := at.start(plainPages)
		at.trade(s, 0, 100)
		at.remove(at.snapshot().matching(".sfa")...)
		disk.SetCapacity(disk.Usage().Bytes)
		require.NoError(t, s.Close(at.Ctx))
		require.NoError(t, at.Restart())
		require.Equal(t, rig.Range(0, 100), at.drain().delivered)
	})
}

func TestOnAFullDiskRowsWaitInMemoryToBeSaved(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		at := r.simulatedSite()
		disk := at.fs.(*crashfs.FS)
		at.Stop()
		s := at.start(plainPages + "sf_append_deadline_millis=100;")
		at.trade(s, 0, 100)
		synctest.Wait()
		at.remove(at.snapshot().matching(".sfa")...)
		disk.SetCapacity(0) // not even the reserve makes room
		time.Sleep(soon)
		require.ErrorIs(t, at.tryTrade(s.Sender, 100), crashfs.ErrFull)

		require.NoError(t, at.Restart())
		time.Sleep(time.Minute)
		disk.SetCapacity(-1)
		require.NoError(t, s.Drain(at.Ctx))
		require.Equal(t, rig.Range(0, 101), at.takeTrades())
	})
}

// A page map is never synced, so after a power cut it can be older or newer than its segment.
func TestPowerCutsNeverMakeOwnPagesSeemStrays(t *testing.T) {
	const keys = plainPages + "sf_durability=periodic;sf_sync_interval_millis=3600000;transaction=on;auto_flush_rows=1;"
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		for seed := range uint64(120 / everyNth(6)) {
			at := r.simulatedSite()
			at.Ctx = rig.Context(t)
			luck := rand.New(rand.NewPCG(seed, 0))
			at.Stop()
			var synced []int64
			next := int64(0)
			work := func(s watchedSender) []int64 {
				from := next
				for range 1 + luck.IntN(4) {
					rows := luck.Int64N(40)
					at.trade(s, next, next+rows)
					next += rows
					for range luck.IntN(50) {
						require.NoError(t, s.Table("trades").Int64Column("id", -2).At(at.Ctx, rig.Time(0)))
					}
					time.Sleep(time.Duration(luck.IntN(2)) * soon)
					require.NoError(t, s.Rollback())
				}
				return rig.Range(from, next)
			}
			for range 3 {
				s := at.start(keys)
				ids := work(s)
				require.NoError(t, s.Close(at.Ctx))
				if len(ids) > 0 { // the first may be taken with a transaction that a power cut has torn
					synced = append(synced, ids[1:]...)
				}

				s = at.start(keys)
				work(s)
				synctest.Wait()
				cut := at.fs.(*crashfs.FS).PowerCut(luck)
				require.NoError(t, s.Close(at.Ctx))
				requireNoStrays(t, cut, fmt.Sprint(seed))
				at = at.on(cut)
			}
			require.NoError(t, at.Restart())
			a := at.drain(seed)
			require.Equal(t, len(synced), among(synced, a.delivered), "seed %d", seed)
		}
	})
}

func TestAPageMapThatOutlivesItsFramesCondemnsNoOthers(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		killed, _ := r.simulatedSite().fill(plainPages, 0, 0, 200)
		name := killed.matching(".sfa")[0]
		end := segment.HeaderSize
		for range 10 {
			payload, err := segment.FrameAt(killed[name], end)
			require.NoError(t, err)
			end += segment.FrameOverhead + len(payload)
		}
		clear(killed[name][end:]) // as a power cut may

		at := r.simulatedSite().copyIn(killed)
		at.Stop()
		s := at.start(plainPages)
		at.trade(s, 1000, 1200)
		next := at.fs.(*crashfs.FS).Kill()
		require.NoError(t, s.Close(at.Ctx))
		require.NoError(t, at.Restart())
		require.Equal(t, rig.Range(0, 10, 1000, 1200), at.on(next).drain().delivered)
	})
}

func TestCloseCountsRowsThatWentWithALockThatAnotherClientNowHas(t *testing.T) {
	onEachDisk(t, func(t *testing.T, at *site) {
		at.Stop()
		s := at.start(tinySegments)
		at.trade(s, 0, 17)
		at.remove(append(at.snapshot().names(), ".lock")...)
		lock, err := at.fs.Lock(at.slot + "/.lock")
		require.NoError(t, err)
		defer lock.Close()
		require.ErrorIs(t, s.Close(at.Ctx), sender.ErrUndelivered)
		require.EqualValues(t, 17, s.Stats().RowsLost)
		rig.Balanced(t, s.Stats())
		require.Empty(t, at.snapshot(), "the folder is the other's")
	})
}

func TestCloseCountsRowsThatThereIsNoRoomToSave(t *testing.T) {
	for _, removal := range []string{"files removed", "folder removed"} {
		onDiskRig(t, func(t *testing.T, r *diskRig) {
			at := r.simulatedSite()
			at.Stop()
			s := at.start(tinySegments)
			at.trade(s, 0, 17)
			synctest.Wait()
			removals[removal](at)
			disk := at.fs.(*crashfs.FS)
			disk.SetHook(func(op crashfs.Op) error {
				if op.Kind == crashfs.Write {
					return crashfs.ErrFull
				}
				return nil
			})
			require.ErrorIs(t, s.Close(at.Ctx), sender.ErrUndelivered, removal)
			require.EqualValues(t, 17, s.Stats().RowsLost, removal)
			rig.Balanced(t, s.Stats())
		})
	}
}
