package storage

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/segment"
	"github.com/qferry/qferry/sender"
)

// fillSlot flushes ten rows at a time until that fails, and returns the next id.
// The rows of the last flush are still held.
func fillSlot(t testing.TB, ctx context.Context, s *sender.Sender, next int64) (int64, error) { //nolint:revive // t comes first in a helper
	for limit := next + 1_000_000; next < limit; {
		for range 10 {
			require.NoError(t, rig.Row(ctx, s, next))
			next++
		}
		if err := s.Flush(ctx); err != nil {
			return next, err
		}
	}
	t.Fatal("the slot never filled")
	return 0, nil
}

func TestFullDiskIsNamedAndWaitedOut(t *testing.T) {
	for _, mode := range []string{"memory", "flush"} {
		onDiskRig(t, func(t *testing.T, r *diskRig) {
			disk := crashfs.New()
			r.Stop()
			s := r.mustOpen(disk, "sf_max_segment_bytes=2k;sf_durability="+mode, r.Handler())
			// Two rejections in one segment: the reserve must do for both.
			r.Publish(s, 0, 1, 1)
			r.Publish(s, 2, 3, 3)
			synctest.Wait()
			disk.SetCapacity(disk.Usage().Bytes + 8<<10)
			next, err := fillSlot(t, r.Ctx, s, 4)
			require.ErrorIs(t, err, sender.ErrBackpressure)
			require.ErrorContains(t, err, "the disk that holds "+diskSlot+" is full")
			require.ErrorIs(t, r.Reports.Await(t, func(e *rejection.Error) bool { return e.Category == rejection.Storage }), crashfs.ErrFull)

			disk.SetCapacity(disk.Usage().Bytes)
			before := disk.Ops()
			require.Error(t, s.Flush(r.Ctx)) // waits for 30 s
			require.Less(t, disk.Ops()-before, 30*200, "a busy loop")

			require.NoError(t, r.Restart())
			require.NoError(t, s.Flush(r.Ctx))
			_ = s.Drain(r.Ctx) // it tells of the rejections
			require.Equal(t, rig.Range(4, next), r.take())
			require.EqualValues(t, 2, s.Stats().Archives)
			require.NoError(t, s.Stats().Stall)
		})
	}
}

func TestBacklogDrainsFromADiskThatFilledMeanwhile(t *testing.T) {
	for _, lose := range []string{"", ".ack-watermark", ".qferry-index", ".symbol-dict"} {
		onDiskRig(t, func(t *testing.T, r *diskRig) {
			disk := crashfs.New()
			r.Stop()
			s := r.mustOpen(disk, "sf_max_segment_bytes=1k;auto_flush_rows=10;")
			r.Publish(s, 0, 1, 1)
			r.Publish(s, 2, 200)
			require.NoError(t, s.Close(r.Ctx))
			if lose != "" {
				require.NoError(t, disk.Remove(diskSlot+"/"+lose))
			}
			disk.SetCapacity(disk.Usage().Bytes)
			require.NoError(t, r.Restart())
			a := r.reopen(disk, "", lose)
			require.Equal(t, rig.Range(2, 200), a.delivered, lose)
			require.Equal(t, rig.Range(0, 2), a.archived, lose)
		})
	}
}

func TestAcksThatCannotBeRecordedAreNotTakenForDamage(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		disk := crashfs.New()
		r.Stop()
		s := r.mustOpen(disk, "sf_max_segment_bytes=1k;auto_flush_rows=10;")
		r.Publish(s, 0, 199, 199)
		require.NoError(t, s.Close(r.Ctx))

		disk.SetHook(func(op crashfs.Op) error { // a disk on which even an overwrite needs room
			if op.Kind == crashfs.Write || op.Kind == crashfs.Reserve {
				return crashfs.ErrFull
			}
			return nil
		})
		require.NoError(t, r.Restart())
		r.mustOpen(disk, "on_schema_error=terminal;") // which keeps the last segment
		time.Sleep(time.Minute)
		require.Equal(t, rig.Range(0, 190), r.take())

		next := r.mustOpen(disk.Kill(), "", r.Handler())
		require.NoError(t, r.Publish(next, 200, 201).Wait(r.Ctx))
		synctest.Wait()
		require.Len(t, r.Reports.All(), 1)
		require.Equal(t, rejection.SchemaMismatch, r.Reports.All()[0].Category)
		require.Zero(t, next.Stats().RowsLost)
	})
}

func TestSenderStartsOnAFullDisk(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		disk := crashfs.New()
		r.reopen(disk, "", "first run")
		disk.SetCapacity(disk.Usage().Bytes)
		s := r.mustOpen(disk, "sf_max_segment_bytes=1k;sf_durability=flush;")
		r.Write(s, 0, 5)
		require.ErrorContains(t, s.Flush(r.Ctx), "is full")
		time.AfterFunc(time.Second, func() { disk.SetCapacity(-1) })
		require.NoError(t, s.Drain(r.Ctx))
		time.Sleep(time.Minute)
		require.Equal(t, rig.Range(0, 5), r.take())
		require.Empty(t, r.reopen(disk.PowerCut(nil), "", "acks are recorded again").delivered)
	})
}

func TestArchiveWithNoRoomStallsAndResumes(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		disk := crashfs.New()
		r.Stop()
		s := r.mustOpen(disk, "sf_max_segment_bytes=1k;", r.Handler())
		r.Publish(s, 0, 1, 1)
		after := r.Publish(s, 2, 4)
		disk.SetCapacity(0)
		require.NoError(t, r.Restart())
		e := r.Reports.Await(t, func(e *rejection.Error) bool { return e.Category == rejection.Storage })
		require.Equal(t, rejection.Stalled, e.Outcome)
		require.Error(t, s.Stats().Stall)
		disk.SetCapacity(-1)
		require.NoError(t, after.Wait(r.Ctx))
		require.Equal(t, rig.Range(2, 4), r.take())
	})
}

func TestFailedSyncIsNotCoveredByALaterOne(t *testing.T) {
	for _, file := range []string{".sfa", ".symbol-dict", ".qferry-symbols", diskSlot} {
		for _, restart := range []bool{false, true} {
			onDiskRig(t, func(t *testing.T, r *diskRig) {
				const keys = "sf_max_segment_bytes=4k;sf_durability=periodic;sf_sync_interval_millis=1000;"
				disk := crashfs.New()
				disk.SetPageSize(16)
				r.Stop()
				s := r.mustOpen(disk, keys, r.Handler())
				if strings.HasPrefix(file, ".qferry-symbols") {
					file = path.Base(mirrorIn(disk))
				}
				disk.SetHook(func(op crashfs.Op) error {
					if (op.Kind == crashfs.Sync || op.Kind == crashfs.SyncDir) && strings.HasSuffix(op.Path, file) {
						return crashfs.ErrIO
					}
					return nil
				})
				r.Publish(s, 0, 30)
				require.ErrorIs(t, r.Reports.Await(t, func(e *rejection.Error) bool { return e.Category == rejection.Storage }), crashfs.ErrIO)
				if restart {
					require.Error(t, s.Close(r.Ctx))
					disk = disk.Kill()
					s = r.mustOpen(disk, keys)
				}
				disk.SetHook(nil)
				r.Publish(s, 30, 60)
				time.Sleep(10 * time.Second)
				cut := disk.PowerCut(nil)
				require.NoError(t, s.Close(r.Ctx))
				require.NoError(t, r.Restart())
				a := r.reopen(cut, "", file)
				require.Equal(t, rig.Range(0, 60), a.delivered, file)
				require.Zero(t, a.stats.DamagedFiles, file)
			})
		}
	}
}

func TestRollbackAfterAFailedCommitIsFinal(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		disk := crashfs.New()
		s := r.mustOpen(disk, "sf_max_segment_bytes=4k;sf_durability=flush;transaction=on;auto_flush_rows=2;")
		r.Write(s, 0, 6)
		disk.SetHook(func(op crashfs.Op) error {
			if op.Kind == crashfs.Sync {
				return crashfs.ErrIO
			}
			return nil
		})
		require.Error(t, s.Flush(r.Ctx))
		require.Empty(t, r.reopen(disk.Kill(), "", "killed after the failure").delivered)
		require.Error(t, s.Rollback())
		disk.SetHook(nil)
		require.NoError(t, r.Publish(s, 6, 12).Wait(r.Ctx))
		require.Equal(t, rig.Range(6, 12), r.take())
	})
}

// If a power cut brought rolled-back frames back, the next commit would take them with it.
func TestRolledBackFramesStayGoneAfterAPowerCut(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		disk := crashfs.New()
		r.Stop()
		s := r.mustOpen(disk, "sf_max_segment_bytes=512;sf_durability=periodic;transaction=on;auto_flush_rows=1;")
		r.Write(s, 0, 3)
		time.Sleep(time.Minute)
		file := segmentsIn(disk)[0]
		require.Greater(t, segment.Used(contentOf(t, disk.PowerCut(nil), file)), segment.HeaderSize)
		require.NoError(t, s.Rollback())
		require.LessOrEqual(t, segment.Used(contentOf(t, disk.PowerCut(nil), file)), segment.HeaderSize)
	})
}

const dropKeys = "sf_when_full=drop_oldest;sf_max_segment_bytes=1k;sf_max_total_bytes=4k;"

func TestDropOldestDropsWholeGroups(t *testing.T) {
	for _, link := range []string{"down", "silent"} {
		onDiskRig(t, func(t *testing.T, r *diskRig) {
			s := r.mustOpen(crashfs.New(), dropKeys+"transaction=on;auto_flush_rows=4;", r.Handler())
			if link == "down" {
				r.Stop()
			} else {
				r.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Silent: true} })
			}
			synctest.Wait()
			var receipts []sender.Receipt
			for id := int64(0); id < 400; id += 10 {
				receipts = append(receipts, r.Publish(s, id, id+10))
				synctest.Wait()
				require.LessOrEqual(t, s.Stats().BufferBytes, int64(4<<10))
			}
			r.Stop()
			r.Intercept(nil)
			require.NoError(t, r.Restart())
			require.NoError(t, receipts[39].Wait(r.Ctx))

			lost := s.Stats().RowsLost
			require.True(t, lost > 0 && lost%10 == 0 && lost < 350, lost)
			require.Equal(t, rig.Range(lost, 400), r.take())
			for i, receipt := range receipts {
				if err := receipt.Wait(r.Ctx); int64(i*10) < lost {
					require.Equal(t, rejection.Overflow, rig.Rejection(t, err).Category)
				} else {
					require.NoError(t, err)
				}
			}
			synctest.Wait()
			drops := slices.DeleteFunc(r.Reports.All(), func(e *rejection.Error) bool { return e.Outcome != rejection.Discarded })
			tried := link == "silent" || rig.OverHTTP() // where the first request is what finds the link down
			require.Equal(t, tried, strings.Contains(drops[0].Error(), "may have been delivered"), drops[0])
			for _, e := range drops {
				lost -= e.RowCount
			}
			require.Zero(t, lost)
			rig.Balanced(t, s.Stats())
		})
	}
}

func TestDropOldestSparesWhatIsPinned(t *testing.T) {
	t.Run("open transaction", func(t *testing.T) {
		onDiskRig(t, func(t *testing.T, r *diskRig) {
			s := r.mustOpen(crashfs.New(), dropKeys+"transaction=on;auto_flush_rows=4;")
			var err error
			for id := int64(0); err == nil; id++ {
				require.Less(t, id, int64(1000))
				err = rig.Row(r.Ctx, s, id)
			}
			require.ErrorIs(t, err, sender.ErrBackpressure)
			require.Zero(t, s.Stats().RowsLost)
		})
	})
	t.Run("group being archived", func(t *testing.T) {
		onDiskRig(t, func(t *testing.T, r *diskRig) {
			disk := crashfs.New()
			s := r.mustOpen(disk, dropKeys)
			disk.SetHook(func(op crashfs.Op) error {
				if strings.Contains(op.Path, "/rejected/") {
					return crashfs.ErrIO
				}
				return nil
			})
			bad := r.Publish(s, 0, 1, 1)
			synctest.Wait()
			_, err := fillSlot(t, r.Ctx, s, 2)
			require.ErrorIs(t, err, sender.ErrBackpressure)
			require.Zero(t, s.Stats().RowsLost)
			disk.SetHook(nil)
			require.Equal(t, rig.Range(0, 2), rig.RejectedIDs(t, rig.Rejection(t, bad.Wait(r.Ctx))))
		})
	})
	t.Run("halted head", func(t *testing.T) {
		onDiskRig(t, func(t *testing.T, r *diskRig) {
			disk := crashfs.New()
			r.Stop()
			s := r.mustOpen(disk, dropKeys+"on_schema_error=terminal;auto_flush=off;")
			bad := r.Publish(s, 0, 1, 1)
			r.Publish(s, 2, 100)
			r.Write(s, 100, 200) // too many for the room that is left
			require.NoError(t, r.Restart())
			require.ErrorIs(t, bad.Wait(r.Ctx), sender.ErrHalted)
			require.ErrorIs(t, s.Close(r.Ctx), sender.ErrHalted)
			a := r.reopen(disk, "", "after the halt")
			require.Equal(t, rig.Range(0, 2), a.archived)
			require.Equal(t, 98, among(rig.Range(2, 100), a.delivered))
		})
	})
}

func TestDropOldestOnAFullDiskDropsNoMoreThanItNeeds(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		disk := crashfs.New()
		r.Stop()
		s := r.mustOpen(disk, "sf_when_full=drop_oldest;sf_compact=off;sf_max_segment_bytes=1k;auto_flush_rows=10;")
		r.Publish(s, 0, 500)
		time.Sleep(10 * time.Second) // the spare segment goes
		for id := int64(501); id < 510; id += 3 {
			disk.SetCapacity(disk.Usage().Bytes)
			r.Publish(s, id, id+1) // the segment has room, but the dictionary has none
			synctest.Wait()
		}
		stats := s.Stats()
		require.Positive(t, stats.RowsLost)
		require.Greater(t, stats.BacklogRows, int64(300))
	})
}

func TestCancelledProducerGetsATrueAnswer(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		s := r.mustOpen(crashfs.New(), "sf_max_segment_bytes=256;sf_max_total_bytes=512;auto_flush_rows=2;")
		// Each ack, which frees space, comes at the very moment of a deadline.
		r.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Delay: time.Second} })
		var taken []int64
		for id := range int64(100) {
			ctx, cancel := context.WithTimeout(r.Ctx, time.Second)
			if err := rig.Row(ctx, s, id); err == nil {
				taken = append(taken, id)
			} else {
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
			cancel()
		}
		require.NoError(t, s.Drain(r.Ctx))
		require.Equal(t, taken, r.take())
		require.Positive(t, s.Stats().BackpressureWaits)
	})
}

func TestBacklogCostsOnlyDisk(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		const keys, rows = "sf_compact=off;sf_max_segment_bytes=512;auto_flush_rows=10;", 2000
		disk := crashfs.New()
		var mapped, peak atomic.Int64
		disk.SetHook(func(op crashfs.Op) error {
			if op.Kind == crashfs.Map {
				u := disk.Usage()
				mapped.Add(1)
				peak.Store(max(peak.Load(), int64(u.Files), int64(u.Mappings)))
			}
			return nil
		})
		r.Stop()
		s := r.mustOpen(disk, keys)
		r.Publish(s, 0, rows)
		require.NoError(t, s.Close(r.Ctx))
		require.GreaterOrEqual(t, len(segmentsIn(disk)), 100)

		mapped.Store(0)
		s = r.mustOpen(disk, keys)
		require.Less(t, mapped.Load(), int64(8), "opening read the backlog")
		require.EqualValues(t, rows, s.Stats().BacklogRows)
		require.NoError(t, r.Restart())
		require.NoError(t, s.Drain(r.Ctx))
		require.Equal(t, rig.Range(0, rows), r.take())
		require.Less(t, peak.Load(), int64(12))
	})
}

func TestDiskUseReturnsToIdle(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		const limit = 2 << 10
		disk := crashfs.New()
		s := r.mustOpen(disk, "sf_max_segment_bytes=512;sf_max_total_bytes=2k;auto_flush_rows=1;")
		pass := func(bytes int) int64 {
			for range bytes / 256 {
				require.NoError(t, s.Table("big").StringColumn("s", strings.Repeat("x", 256)).At(r.Ctx, rig.Time(0)))
			}
			require.NoError(t, s.Drain(r.Ctx))
			time.Sleep(10 * time.Second)
			require.Len(t, segmentsIn(disk), 1)
			index := len(contentOf(t, disk, diskSlot+"/.qferry-index"))
			require.Less(t, index, 20<<10)
			return disk.Usage().Bytes - int64(index)
		}
		require.Equal(t, pass(limit), pass(100*limit))
		require.NoError(t, s.Close(r.Ctx))
		require.Less(t, disk.Usage().Bytes, int64(16), disk.Files("/sf"))
	})
}

func TestLockNamesItsHolderAndIsWaitedFor(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		disk := crashfs.New()
		first := r.mustOpen(disk, "")
		for _, keys := range []string{"", "sf_lock_wait_millis=500;"} {
			_, err := r.open(disk, keys)
			require.ErrorIs(t, err, sender.ErrSlotLocked)
			require.ErrorContains(t, err, "process "+strconv.Itoa(os.Getpid()))
		}
		time.AfterFunc(time.Second, func() { _ = first.Close(r.Ctx) })
		r.mustOpen(disk, "sf_lock_wait_millis=5000;")
	})
}

func TestLockOutlastsAHungWrite(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		disk, hung := crashfs.New(), make(chan struct{})
		s := r.mustOpen(disk, "sf_max_segment_bytes=1k;")
		disk.SetHook(func(op crashfs.Op) error {
			if op.Kind == crashfs.Rename && strings.Contains(op.Path, "/rejected/") {
				<-hung
			}
			return nil
		})
		r.Publish(s, 0, 1, 1)
		synctest.Wait()
		ctx, cancel := context.WithTimeout(r.Ctx, time.Second)
		defer cancel()
		require.ErrorIs(t, s.Close(ctx), context.DeadlineExceeded)
		_, err := r.open(disk, "")
		require.ErrorIs(t, err, sender.ErrSlotLocked)
		close(hung)
		require.Equal(t, rig.Range(0, 2), r.reopen(disk, "sf_lock_wait_millis=1000;sf_max_segment_bytes=1k;", "afterwards").archived)
	})
}

func TestFullDictionaryRestartsAcrossCrashes(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		few := func(c *config.Config) { c.MaxSymbols = 3 }
		c := &crashRun{diskRig: r, disk: crashfs.New(), mode: "flush"}
		c.disk.SetPageSize(16)
		c.s = r.mustOpen(c.disk, "sf_max_segment_bytes=512;sf_durability=flush;transaction=on;", few)
		var checks rig.Recorder[func()]
		c.disk.SetHook(func(op crashfs.Op) error {
			if changesDisk(op.Kind) {
				disk, book := c.freeze()
				checks.Add(func() {
					book.check(r, disk.Kill(), book.flushed, fmt.Sprint("killed before ", op))
					book.check(r, disk.PowerCut(cutOf(op, 0)), book.synced, fmt.Sprint("power cut before ", op))
				})
			}
			return nil
		})
		for range 3 {
			c.flush(7, false)
			c.flush(7, false)
			require.NoError(t, c.s.Drain(r.Ctx))
			synctest.Wait()
		}
		c.flush(2, false)
		c.disk.SetHook(nil)
		require.NotContains(t, string(contentOf(t, c.disk, diskSlot+"/.symbol-dict")), "h0", "it never restarted")
		require.NoError(t, c.s.Drain(r.Ctx))
		require.NoError(t, c.s.Close(r.Ctx))
		require.Equal(t, rig.Range(0, 44), r.take())
		for chunk := range slices.Chunk(checks.All(), everyNth(5)) {
			chunk[0]()
		}
	})
}
