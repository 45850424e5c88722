package storage

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
	"github.com/qferry/qferry/sf"
)

// These tests take files away from a sender that holds its slot.

// Within soon a sender that is writing has noticed, and within eventually an idle one.
const soon, eventually = 2 * time.Second, 12 * time.Second

// removals are the ways in which all of a slot's files can go.
var removals = map[string]func(at *site){
	"folder removed": func(at *site) { require.NoError(at.T, vfs.RemoveAll(at.fs, at.slot)) },
	"sf_dir removed": func(at *site) { require.NoError(at.T, vfs.RemoveAll(at.fs, at.sfDir)) },
	"folder renamed": func(at *site) { require.NoError(at.T, at.fs.Rename(at.slot, at.slot+".old")) },
	"files removed":  func(at *site) { at.remove(at.snapshot().names()...) },
}

func forEachRemoval(t *testing.T, test func(t *testing.T, at *site, remove func())) {
	for name, remove := range removals {
		t.Run(name, func(t *testing.T) {
			onEachDisk(t, func(t *testing.T, at *site) {
				test(t, at, func() {
					synctest.Wait()
					remove(at)
				})
			})
		})
	}
}

func TestRowsThatAreStillOpenAreSaved(t *testing.T) {
	forEachRemoval(t, func(t *testing.T, at *site, remove func()) {
		for keys, notice := range map[string]func(s watchedSender){
			"sf_durability=flush;":    func(s watchedSender) { at.trade(s, 20, 21) },
			"sf_durability=periodic;": func(watchedSender) { time.Sleep(soon) },
			"sf_durability=memory;":   func(s watchedSender) { require.NoError(t, s.Close(at.Ctx)) },
		} {
			at.Stop()
			s := at.start(plainPages + keys)
			at.trade(s, 0, 20)
			remove()
			notice(s)
			require.Len(t, s.damageReports(), 1, keys)
			require.Zero(t, s.Stats().RowsLost, keys)
			require.Positive(t, s.Stats().DamagedFiles, keys)

			// What the disk has at this moment is enough.
			survivor := at.another().copyIn(at.snapshot())
			if disk, simulated := at.fs.(*crashfs.FS); simulated {
				survivor.fs = disk.PowerCut(nil)
			}
			require.NoError(t, s.Close(at.Ctx))
			require.NoError(t, at.Restart())
			for _, at := range []*site{survivor, at} {
				a := at.verifyAndDrain(keys)
				require.Equal(t, rig.Range(0, s.Stats().RowsPublished), a.delivered, keys)
				require.False(t, a.told(), keys)
			}
			require.NoError(t, vfs.RemoveAll(at.fs, at.slot+".old"))
		}
	})
}

func TestRowsThatAreGoneAreCountedAndTheSenderCarriesOn(t *testing.T) {
	for _, keys := range []string{plainPages, smallSegments} {
		forEachRemoval(t, func(t *testing.T, at *site, remove func()) {
			s := at.start(keys)
			at.trade(s, 0, 100)
			require.NoError(t, s.Drain(at.Ctx))
			at.Stop()
			require.NoError(t, s.Table("trades").Int64Column("id", 100).Symbol("side", sideOf(100)).At(at.Ctx, rig.Time(100)))
			receipt, err := s.Publish(at.Ctx)
			require.NoError(t, err)
			at.trade(s, 101, 700)
			time.Sleep(eventually)
			at.trade(s, 700, 710)
			remove()
			at.trade(s, 710, 1000)
			time.Sleep(soon)

			lost := s.Stats().RowsLost
			require.Positive(t, lost, "it is counted during the outage")
			require.LessOrEqual(t, lost, int64(600))
			rig.Balanced(t, s.Stats())
			require.Equal(t, rejection.Damaged, rig.Rejection(t, receipt.Wait(at.Ctx)).Category)

			require.NoError(t, at.Restart())
			bad := at.Publish(s.Sender, 0, 0, 1)
			require.NotEmpty(t, rig.Rejection(t, bad.Wait(at.Ctx)).Path, "archives are written again")
			require.NoError(t, s.Close(at.Ctx))
			require.Equal(t, rig.Range(0, 100, 100+lost, 1000), at.takeTrades())
			require.Equal(t, lost, s.Stats().RowsLost)
			rig.Balanced(t, s.Stats())
		})
	}
}

// The sender is in the middle of its backlog, with frames in flight, whenever the files go.
func TestFilesGoAgainAndAgainUnderASenderThatIsConnected(t *testing.T) {
	for _, keys := range []string{tinySegments, "sf_max_segment_bytes=8k;sf_durability=periodic;sf_sync_interval_millis=300;"} {
		onEachDisk(t, func(t *testing.T, at *site) {
			const rows = 1500
			at.Net.SetRate(at.Addr(), 2<<10)
			s := at.start(keys)
			for id := int64(0); id < rows; id += 50 {
				at.trade(s, id, id+50)
				time.Sleep(400 * time.Millisecond)
				if id%350 == 300 {
					synctest.Wait()
					removals["folder removed"](at)
				}
			}
			_ = s.Drain(at.Ctx) // it fails for the rows that are gone
			require.NoError(t, s.Close(at.Ctx))

			delivered, stats := at.takeTrades(), s.Stats()
			rig.Balanced(t, stats)
			require.True(t, slices.IsSorted(delivered))
			require.Contains(t, delivered, int64(rows-1))
			require.LessOrEqual(t, stats.RowsAcked, int64(len(delivered)))
			require.EqualValues(t, rows, stats.RowsAcked+stats.RowsLost)
		})
	}
}

func TestCloseTellsOfRowsThatHaveJustGone(t *testing.T) {
	forEachRemoval(t, func(t *testing.T, at *site, remove func()) {
		at.Stop()
		s := at.start(tinySegments)
		at.trade(s, 0, 30)
		remove()
		require.ErrorIs(t, s.Close(at.Ctx), sender.ErrUndelivered)
		lost := s.Stats().RowsLost
		require.EqualValues(t, 28, lost)
		rig.Balanced(t, s.Stats())

		require.NoError(t, at.Restart())
		a := at.verifyAndDrain()
		require.Equal(t, rig.Range(lost, 30), a.delivered)
		require.False(t, a.told(), "no loss is counted twice")
	})
}

func TestSyncVouchesOnlyForRowsThatAreInTheFolder(t *testing.T) {
	forEachRemoval(t, func(t *testing.T, at *site, remove func()) {
		at.Stop()
		s := at.start(tinySegments)
		at.trade(s, 0, 3)
		remove()
		require.NoError(t, s.Sync(at.Ctx))
		saved := at.another().copyIn(at.snapshot())

		at.trade(s, 3, 30)
		at.remove(at.snapshot().matching(".sfa")[2])
		require.ErrorIs(t, s.Sync(at.Ctx), sender.ErrUndelivered)
		require.ErrorIs(t, s.Close(at.Ctx), sender.ErrUndelivered)
		require.NoError(t, at.Restart())
		require.Equal(t, rig.Range(0, 3), saved.drain().delivered)
	})
}

func TestAnIdleSenderNoticesToo(t *testing.T) {
	forEachRemoval(t, func(t *testing.T, at *site, remove func()) {
		at.Stop()
		s := at.start(plainPages)
		at.trade(s, 0, 5)
		time.Sleep(time.Hour)
		at.Ctx = rig.Context(t)
		remove()
		time.Sleep(eventually)
		require.Len(t, s.damageReports(), 1)
		require.NoError(t, at.Restart())
		killed := at.another().copyIn(at.snapshot())
		require.NoError(t, s.Drain(at.Ctx))
		require.Equal(t, rig.Range(0, 5), at.takeTrades())
		require.Equal(t, rig.Range(0, 5), killed.drain().delivered)
	})
}

func TestEachFileRemovedOrReplacedWhileOpen(t *testing.T) {
	meddlings := map[string]func(at *site, name string, other []byte){
		"removed":     func(at *site, name string, _ []byte) { at.remove(name) },
		"overwritten": func(at *site, name string, other []byte) { at.copyIn(snapshot{name: other}) },
		"replaced": func(at *site, name string, other []byte) {
			require.NoError(at.T, vfs.WriteAtomic(at.fs, filepath.Join(at.slot, name), other))
		},
	}
	onEachDisk(t, func(t *testing.T, first *site) {
		_, backup := first.fill(tinySegments, 1001, 1004, 1021)
		n := 0
		for how, meddle := range meddlings {
			for i, backupName := range backup.names() {
				n++
				if first.isReal() && n%everyNth(4) != 0 {
					continue
				}
				at := first.another()
				at.Ctx = rig.Context(t)
				at.Stop()
				s := at.start(tinySegments)
				at.trade(s, 0, 20)
				name := at.snapshot().names()[i] // as in the backup, a spare segment comes last
				meddle(at, name, backup[backupName])
				time.Sleep(soon)
				at.trade(s, 20, 30)
				require.NoError(t, at.Restart())
				_ = s.Drain(at.Ctx) // it fails for the rows that are gone
				require.NoError(t, s.Close(at.Ctx), how, name)

				a := aftermath{delivered: at.takeTrades(how, name), reports: s.reports.All(), stats: s.Stats()}
				a.requireAccounted(t, rig.Range(0, 30), how, name)
				require.Len(t, a.delivered, among(a.delivered, rig.Range(0, 30)), how, name)
				require.EqualValues(t, 30, int64(len(a.delivered))+a.stats.RowsLost, how, name)
				require.NotEmpty(t, damageReports(a), how, name)
			}
		}
	})
}

func TestASegmentThatIsCutShortAndRemovedIsNotCalledPutBack(t *testing.T) {
	const rows = 200 // they reach into a fourth page
	for _, size := range []int64{0, 1000, 2 * pageSize} {
		onEachDisk(t, func(t *testing.T, at *site) {
			at.Stop()
			s := at.start(plainPages)
			at.trade(s, 0, rows)
			name := at.snapshot().matching(".sfa")[0]
			f, err := at.fs.Open(filepath.Join(at.slot, name), vfs.Write)
			require.NoError(t, err)
			require.NoError(t, errors.Join(f.Truncate(size), f.Close()))
			at.remove(name)
			time.Sleep(soon)
			require.ErrorContains(t, s.damageReports()[0], "overwritten: "+name, size)
			require.NotContains(t, s.damageReports()[0].Error(), "put back", size)

			require.NoError(t, at.Restart())
			_ = s.Drain(at.Ctx) // it fails for the rows that are gone
			require.NoError(t, s.Close(at.Ctx))
			delivered := at.takeTrades()
			require.InDelta(t, size/64, len(delivered), 2, "what is left of it is saved")
			require.EqualValues(t, rows, int64(len(delivered))+s.Stats().RowsLost, size)
		})
	}
}

func TestAnotherSlotsFramesAreNotSavedAsTheSlotsOwn(t *testing.T) {
	onEachDisk(t, func(t *testing.T, at *site) {
		_, other := at.another().fill(plainPages, 1001, 1001, 1201)
		at.Stop()
		s := at.start(plainPages)
		at.trade(s, 0, 200)
		name := at.snapshot().matching(".sfa")[0]
		at.copyIn(snapshot{name: other[other.matching(".sfa")[0]]}).remove(name)
		time.Sleep(soon)
		require.NoError(t, at.Restart())
		_ = s.Drain(at.Ctx) // it fails for the rows that are gone
		require.NoError(t, s.Close(at.Ctx))
		require.Empty(t, at.takeTrades())
		require.EqualValues(t, 200, s.Stats().RowsLost)
	})
}

func TestASegmentThatIsOverwrittenWhileItIsSent(t *testing.T) {
	const rows = 1000
	for _, size := range []string{"128k", "48k"} { // it still takes frames, or is full
		onEachDisk(t, func(t *testing.T, at *site) {
			keys := "sf_compact=off;sf_max_segment_bytes=" + size + ";"
			_, other := at.another().fill(keys, 10_001, 10_001, 10_001+rows)
			at.Stop()
			s := at.start(keys + "sf_max_send_rate=2k;")
			at.trade(s, 0, rows)
			require.NoError(t, at.Restart())
			require.NoError(t, at.WaitRows(at.Ctx, "trades", 1))
			at.copyIn(snapshot{at.snapshot().matching(".sfa")[0]: other[other.matching(".sfa")[0]]})
			_ = s.Drain(at.Ctx) // it fails for the rows that are gone
			require.NoError(t, s.Close(at.Ctx))

			a := aftermath{delivered: at.takeTrades(size), reports: s.reports.All(), stats: s.Stats()}
			require.Less(t, slices.Max(a.delivered), int64(rows), size)
			require.Positive(t, a.stats.RowsLost, size)
			a.requireAccounted(t, rig.Range(0, rows), size)
			rig.Balanced(t, a.stats)
		})
	}
}

func TestAMissingSegmentBehindOthersIsToldAtOnce(t *testing.T) {
	onEachDisk(t, func(t *testing.T, at *site) {
		at.Stop()
		s := at.start(tinySegments)
		at.trade(s, 0, 30)
		at.remove(at.snapshot().matching(".sfa")[1])
		time.Sleep(soon)
		require.ErrorContains(t, s.damageReports()[0], "7 rows")
		require.ErrorIs(t, s.Close(at.Ctx), sender.ErrUndelivered)

		require.NoError(t, at.Restart())
		a := at.verifyAndDrain()
		require.Equal(t, rig.Range(0, 7, 14, 30), a.delivered)
		require.EqualValues(t, 7, s.Stats().RowsLost+a.stats.RowsLost)
	})
}

func TestATransactionThatLostItsStartIsNeverSent(t *testing.T) {
	for _, end := range []string{"commit first", "commit", "rollback"} {
		onEachDisk(t, func(t *testing.T, at *site) {
			at.Stop()
			s := at.start("sf_max_segment_bytes=600;transaction=on;auto_flush_rows=1;")
			at.trade(s, 0, 2)
			for id := int64(2); id < 30; id++ {
				require.NoError(t, s.Table("trades").Int64Column("id", id).Symbol("side", sideOf(id)).At(at.Ctx, rig.Time(id)))
			}
			if end == "commit first" {
				require.NoError(t, s.Flush(at.Ctx))
			}
			synctest.Wait()
			removals["folder removed"](at)
			time.Sleep(soon)
			if end == "rollback" {
				require.NoError(t, s.Rollback())
			}
			require.NoError(t, s.Flush(at.Ctx))
			at.trade(s, 30, 32)
			require.NoError(t, at.Restart())
			_ = s.Drain(at.Ctx) // it fails for the rows that are gone
			require.NoError(t, s.Close(at.Ctx))

			stats := s.Stats()
			delivered := at.takeTrades()
			require.Subset(t, rig.Range(30, 32), delivered, end)
			require.Contains(t, delivered, int64(31), end)
			require.Equal(t, stats.RowsPublished, int64(len(delivered))+stats.RowsLost+stats.RowsRejected, "%s: %+v", end, stats)
			require.Zero(t, stats.BacklogRows, end)
		})
	}
}

func TestASecondSenderIsRefusedWithoutTheLockFile(t *testing.T) {
	for _, replaced := range []bool{false, true} {
		onEachDisk(t, func(t *testing.T, at *site) {
			at.Stop()
			s := at.start(tinySegments)
			at.trade(s, 0, 20)
			at.remove(".lock")
			if replaced {
				at.copyIn(snapshot{".lock": nil})
			}
			_, err := at.tryStart("")
			require.ErrorIs(t, err, sender.ErrSlotLocked)
			if at.isReal() {
				_, err = sf.Drain(at.Ctx, at.Conf(), at.slot, nil, at.Options()...)
				require.ErrorIs(t, err, sender.ErrSlotLocked)
				_, err = sf.Skip(at.Ctx, at.slot, "")
				require.ErrorIs(t, err, sender.ErrSlotLocked)
				status, err := sf.Inspect(at.slot)
				require.NoError(t, err)
				require.True(t, status.Held)
			}

			time.Sleep(soon)
			held, err := at.fs.Locked(filepath.Join(at.slot, ".lock"))
			require.NoError(t, err)
			require.True(t, held, "other clients know only this lock")
			at.trade(s, 20, 30)
			require.NoError(t, s.Close(at.Ctx))
			require.NoError(t, at.Restart())
			require.Equal(t, rig.Range(0, 30), at.drain().delivered)
		})
	}
}

func TestASenderWhoseFolderIsTakenLeavesItAlone(t *testing.T) {
	for _, outlasts := range []bool{false, true} {
		onEachDisk(t, func(t *testing.T, at *site) {
			at.Stop()
			first := at.start(plainPages + "sf_durability=flush;")
			at.trade(first, 0, 10)
			synctest.Wait()
			removals["folder removed"](at)
			second := at.start(plainPages)
			at.trade(second, 1001, 1011)
			time.Sleep(soon)
			before := at.snapshot()

			require.ErrorIs(t, at.tryTrade(first.Sender, 10), sender.ErrSlotLocked)
			time.Sleep(soon)
			require.Error(t, first.Stats().Stall)
			if !outlasts {
				require.ErrorIs(t, first.Close(at.Ctx), sender.ErrUndelivered)
				require.EqualValues(t, 11, first.Stats().RowsLost)
				rig.Balanced(t, first.Stats())
			}
			require.Equal(t, before, at.snapshot())
			require.NoError(t, second.Close(at.Ctx))
			require.NoError(t, at.Restart())

			if outlasts {
				at.trade(first, 11, 12)
				require.NoError(t, first.Drain(at.Ctx))
				require.NoError(t, first.Close(at.Ctx))
				require.Equal(t, rig.Range(0, 12), at.takeTrades())
			}
			require.Equal(t, rig.Range(1001, 1011), at.drain().delivered)
		})
	}
}

func TestAPoolCarriesOnInNewFolders(t *testing.T) {
	onEachDisk(t, func(t *testing.T, at *site) {
		at.Stop()
		p, err := pool.Open(at.Ctx, at.conf(plainPages), at.Options(rig.OnDisk(at.fs))...)
		require.NoError(t, err)
		defer p.Close(at.Ctx)
		tradeOnTwoSlots := func(id int64) {
			require.NoError(t, p.Do(at.Ctx, func(s *sender.Sender) error {
				require.NoError(t, at.tryTrade(s, id))
				return p.Do(at.Ctx, func(s *sender.Sender) error { return at.tryTrade(s, id+1) })
			}))
		}
		tradeOnTwoSlots(0)
		synctest.Wait()
		removals["sf_dir removed"](at)
		tradeOnTwoSlots(2)
		require.NoError(t, p.Close(at.Ctx))

		require.NoError(t, at.Restart())
		p, err = pool.Open(at.Ctx, at.conf(plainPages), at.Options(rig.OnDisk(at.fs))...)
		require.NoError(t, err)
		defer p.Close(at.Ctx)
		require.NoError(t, p.Drain(at.Ctx))
		require.Equal(t, rig.Range(0, 4), slices.Sorted(slices.Values(at.takeTrades())))
	})
}
