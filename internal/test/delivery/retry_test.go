package delivery

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

const (
	retrying     = sceneSlot + "dlq_retry=on;dlq_retry_max_backoff_millis=8000;"
	longestPause = 8 * time.Second
)

// leaveArchives has an earlier process, which retries nothing, archive what write writes.
func (sc *scene) leaveArchives(keys string, write func(s *sender.Sender)) {
	sc.T.Helper()
	s := sc.open(sceneSlot+"quarantine=off;"+keys, sc.Handler()) // an archive for each batch
	write(s)
	_ = s.Drain(sc.Ctx) // it returns the rejections
	require.NoError(sc.T, s.Close(sc.Ctx))
}

// leaveBadRows leaves an archive of one bad row for each id.
func (sc *scene) leaveBadRows(from, to int64) {
	sc.T.Helper()
	sc.leaveArchives("error_inbox_capacity=4096;", func(s *sender.Sender) { sc.rejectEach(s, from, to) })
}

// mend makes the table take rig.BadRow.
func (sc *scene) mend() {
	sc.T.Helper()
	require.NoError(sc.T, sc.AlterColumn(rig.Table, textColumnN))
}

// awaitRows waits until the table has n rows, and returns how long that took.
func (sc *scene) awaitRows(table string, n int) time.Duration {
	sc.T.Helper()
	return elapsed(func() { require.NoError(sc.T, sc.WaitRows(sc.Ctx, table, n)) })
}

// pass lets time pass, for a test of what does or does not happen meanwhile. That
// time does not count against the scene's context.
func (sc *scene) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
	sc.Ctx = rig.Context(sc.T)
}

func (sc *scene) sortedIDs() []int64 { return slices.Sorted(slices.Values(sc.IDs())) }

// idsOf returns the ids in any table, in order of arrival.
func (sc *scene) idsOf(table string) []int64 {
	ids := []int64{}
	for _, v := range sc.Values(table, "id") {
		ids = append(ids, v.Int64())
	}
	return ids
}

// writeTo writes a row that any table without a schema takes.
func (sc *scene) writeTo(s *sender.Sender, table string, id int64) {
	sc.T.Helper()
	require.NoError(sc.T, s.Table(table).Int64Column("id", id).At(sc.Ctx, rig.Time(id)))
}

// writeHopeless publishes a row that the table refuses even once it is mended.
func (sc *scene) writeHopeless(s *sender.Sender, n int64) {
	sc.T.Helper()
	require.NoError(sc.T, s.Table(rig.Table).StringColumn("id", fmt.Sprint("never ", n)).At(sc.Ctx, rig.Time(n)))
	require.NoError(sc.T, s.Flush(sc.Ctx))
}

// countOps counts the operations of a kind on files whose path contains text.
func (sc *scene) countOps(kind crashfs.Kind, text string) *atomic.Int64 {
	var n atomic.Int64
	sc.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == kind && strings.Contains(op.Path, text) {
			n.Add(1)
		}
		return nil
	})
	return &n
}

func TestRowsComeBackOnceTheTableIsMended(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.Net.SetLatency(sc.Addr(), 25*time.Millisecond)
		s := sc.open(retrying, sc.Handler())
		for id := int64(0); id < 600; id += 2 { // the fault lasts for five minutes
			sc.Publish(s, id, id+1)
			sc.Publish(s, 0, 0, id+1)
			sc.pass(time.Second)
		}
		sc.pass(2 * time.Second) // for the last stretch
		require.Greater(t, len(sc.archives()), 100)
		require.Zero(t, s.Stats().RowsRedelivered)

		sc.mend()
		took := sc.awaitRows(rig.Table, 600)
		require.Less(t, took, longestPause+300*60*time.Millisecond, "a pause, and a round trip for each archive")
		sc.pass(time.Second)
		stats := s.Stats()
		rig.Balanced(t, stats)
		require.Equal(t, [3]int64{300, 300, 300}, [3]int64{stats.RowsAcked, stats.RowsRejected, stats.RowsRedelivered})
		require.Positive(t, sc.logged("archived rows were delivered"))
		require.Greater(t, len(sc.archives()), 100, "a program may still be about to read them")

		sc.pass(time.Minute)
		require.Empty(t, sc.disk.Files(sceneArchives))
		require.Equal(t, rig.Range(0, 600), sc.sortedIDs())
		require.Equal(t, 1, sc.Net.Open(sc.Addr()), "an idle retrier has no connection")
	})
}

func TestArchivesStayWithoutTheKey(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.leaveBadRows(0, 3)
		sc.mend()
		sc.open(sceneSlot)
		sc.pass(time.Hour)
		require.Empty(t, sc.IDs())
		require.Len(t, sc.archives(), 3)
	})
}

func TestAThousandArchivesCostOneProbeARound(t *testing.T) {
	rig.Heavy(t)
	for name, keys := range map[string]string{"batches": "", "transactions": "transaction=on;"} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(t *testing.T, sc *scene) {
				const archives, rowsEach = 1000, 3
				sc.leaveArchives(keys+"error_inbox_capacity=4096;", func(s *sender.Sender) {
					for id := int64(0); id < archives*rowsEach; id += rowsEach {
						sc.Publish(s, 0, 0, id, id+1, id+2)
					}
				})
				var probes rig.Recorder[time.Time]
				sc.Intercept(func(qwptest.Request) qwptest.Action {
					probes.Add(time.Now())
					return qwptest.Action{}
				})
				s := sc.open(retrying)
				sc.pass(time.Minute)
				reads := sc.countOps(crashfs.Open, dlq.RecordFile)
				early := len(probes.All())
				sc.pass(10 * time.Minute)

				times := probes.All()[early:]
				for i := 1; i < len(times); i++ {
					require.GreaterOrEqual(t, times[i].Sub(times[i-1]), longestPause/2, "one message in a round")
					require.LessOrEqual(t, times[i].Sub(times[i-1]), longestPause+time.Second)
				}
				require.Greater(t, len(times), 60)
				require.LessOrEqual(t, reads.Load(), int64(5*len(times)), "a round reads one archive")

				sc.mend()
				sc.awaitRows(rig.Table, archives*rowsEach)
				sc.pass(time.Minute)
				require.Equal(t, rig.Range(0, archives*rowsEach), sc.sortedIDs())
				require.EqualValues(t, archives*rowsEach, s.Stats().RowsRedelivered)
			})
		})
	}
}

func TestHopelessArchivesDoNotHoldOthersBack(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.leaveArchives("", func(s *sender.Sender) {
			for n := range int64(200) {
				if n == 100 {
					sc.rejectEach(s, 0, 10)
				}
				sc.writeHopeless(s, n)
			}
		})
		sc.open(retrying)
		sc.pass(10 * time.Minute)
		sc.mend()
		require.Less(t, sc.awaitRows(rig.Table, 10), 5*longestPause)

		before := sc.Stats().Rejections
		sc.pass(2 * time.Minute)
		require.Less(t, sc.Stats().Rejections-before, int64(20+35), "the sweep's credit, and then a probe a round")
		require.Equal(t, rig.Range(0, 10), sc.sortedIDs())
		require.Len(t, sc.archives(), 200)
	})
}

func TestHealthyTablesOfAMixedBatchComeBackAtOnce(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.Net.SetLatency(sc.Addr(), 25*time.Millisecond)
		s := sc.open(retrying)
		for batch := range int64(30) {
			require.NoError(t, rig.BadRow(sc.Ctx, s, batch))
			for id := batch * 10; id < batch*10+10; id++ {
				sc.writeTo(s, "left", id)
				sc.writeTo(s, "right", id)
			}
			require.NoError(t, s.Flush(sc.Ctx))
			took := sc.awaitRows("left", int(batch+1)*10) + sc.awaitRows("right", int(batch+1)*10)
			require.Less(t, took, 1500*time.Millisecond)
			sc.pass(10 * time.Second)
		}
		require.Empty(t, sc.IDs())
		sc.mend()
		sc.awaitRows(rig.Table, 30)
		sc.pass(2 * time.Minute)
		require.Equal(t, rig.Range(0, 300), sc.idsOf("left"))
		require.Equal(t, rig.Range(0, 300), sc.idsOf("right"))
		require.Equal(t, rig.Range(0, 30), sc.sortedIDs())
		require.Empty(t, sc.archives())
	})
}

func TestRetryFindsTheGoodRowsOfABatch(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(retrying + "auto_flush=off;")
		require.NoError(t, rig.BadRow(sc.Ctx, s, 5000)) // the first probe meets this one
		sc.Publish(s, 0, 2500, 5001)
		require.Less(t, sc.awaitRows(rig.Table, 2500), 3*time.Second)
		sc.pass(10 * time.Minute)
		require.Equal(t, rig.Range(0, 2500), sc.sortedIDs())
		require.Len(t, sc.archives(), 1, "two of its rows are still waiting")
	})
}

func TestRetryNeverSplitsATransaction(t *testing.T) {
	var commits rig.Recorder[int]
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(retrying + "transaction=on;auto_flush_rows=3;")
		for id := range int64(10) {
			sc.writeTo(s, "other", id)
		}
		sc.Publish(s, 0, 10, 10)
		sc.pass(5 * time.Minute)
		require.Empty(t, commits.All())

		sc.mend()
		sc.awaitRows(rig.Table, 11)
		sc.pass(2 * time.Minute)
		require.ElementsMatch(t, []int{10, 11}, commits.All(), "one for each table")
		require.Equal(t, rig.Range(0, 10), sc.idsOf("other"))
		require.Empty(t, sc.archives())
	}, qwptest.WithCommitHook(func(rows []qwp.Row) { commits.Add(len(rows)) }))
}

func TestAnArchiveOfManyFlushesGoesInLargeBatches(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		const flushes = 2500
		w, err := dlq.New(sc.disk, "/sf", "default").Begin()
		require.NoError(t, err)
		add := func(flags qwp.Flags, id int64, tables ...string) {
			var rows []qwp.Row
			for _, table := range tables {
				rows = append(rows, qwp.Row{
					Table: table, Timestamp: qwp.TimestampValue(id), Fields: []qwp.Field{{Name: "id", Value: qwp.LongValue(id)}},
				})
			}
			messages, err := qwp.Pack(rows, flags, 1<<20)
			require.NoError(t, err)
			require.NoError(t, w.Add(messages[0]))
		}
		for id := range int64(flushes) {
			add(0, id, "denied", "healthy")
		}
		add(qwp.FlagDeferCommit, 0, "in_transaction")
		add(qwp.FlagDeferCommit, 1, "in_transaction")
		_, err = w.Commit(dlq.Record{Category: rejection.SecurityError, Rows: 2*flushes + 2})
		require.NoError(t, err)
		sc.DenyInserts("denied", true)

		sc.open(retrying)
		sc.pass(100 * time.Millisecond)
		require.Equal(t, rig.Range(0, flushes), sc.idsOf("healthy"))
		require.Equal(t, rig.Range(0, 2), sc.idsOf("in_transaction"))
		require.LessOrEqual(t, sc.Stats().Messages, int64(1+4+2), "a refused probe, a probe and three batches, and the transaction")

		sc.DenyInserts("denied", false)
		sc.pass(2 * time.Minute)
		require.ElementsMatch(t, rig.Range(0, flushes), sc.idsOf("denied"))
		require.Equal(t, flushes+2, sc.RowCount("healthy")+sc.RowCount("in_transaction"))
		require.Empty(t, sc.archives())
	})
}

func TestPoisonIsRetried(t *testing.T) {
	for name, action := range map[string]qwptest.Action{
		"refused": {Reject: qwp.StatusInternalError, Text: "boom"}, "hung up on": {Drop: true},
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(t *testing.T, sc *scene) {
				sc.onRow(7, func() qwptest.Action { return action })
				s := sc.open(retrying + "on_poison=reject_and_continue;")
				require.Error(t, sc.Publish(s, 0, 20).Wait(sc.Ctx))
				sc.awaitRows(rig.Table, 19)
				sc.pass(time.Minute)
				sc.Intercept(nil)
				require.LessOrEqual(t, sc.awaitRows(rig.Table, 20), longestPause+time.Second)
				sc.pass(time.Minute)
				require.Equal(t, rig.Range(0, 20), sc.sortedIDs())
			})
		})
	}
}

func TestALockedArchiveIsSkippedForTheRound(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.leaveBadRows(0, 3)
		sc.mend()
		lock, err := dlq.Lock(sc.disk, sc.archives()[0].Path)
		require.NoError(t, err)
		sc.open(retrying)
		require.Less(t, sc.awaitRows(rig.Table, 2), time.Second)
		sc.pass(time.Minute)
		require.Equal(t, rig.Range(1, 3), sc.IDs())

		require.NoError(t, lock.Close())
		sc.awaitRows(rig.Table, 3)
	})
}

func TestRetryUsesReplaysRecord(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.leaveArchives("", func(s *sender.Sender) {
			sc.Publish(s, 0, 0, 0, 1, 2, 3)
			sc.Publish(s, 0, 0, 4, 5)
		})
		s := sc.open(retrying)
		sc.pass(time.Minute)
		// This is what a replay with --drop-column would record.
		archives := sc.archives()
		require.NoError(t, dlq.SaveProgress(sc.disk, archives[0].Path, dlq.Progress{Delivered: []dlq.Range{{Start: 1, End: 3}}}))
		require.NoError(t, dlq.SaveProgress(sc.disk, archives[1].Path, dlq.Progress{Delivered: []dlq.Range{{End: 2}}, Complete: true}))
		sc.mend()
		sc.pass(2 * time.Minute)
		require.Equal(t, []int64{0, 3}, sc.sortedIDs())
		require.EqualValues(t, 2, s.Stats().RowsRedelivered)
		require.Empty(t, sc.archives())
	})
}

func TestUncommittedAndDamagedArchivesAreLeftAlone(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		earlier := sc.open(sceneSlot+"transaction=on;", sc.Handler())
		sc.Write(earlier, 100, 103)
		require.NoError(t, earlier.Close(sc.Ctx))
		sc.pass(time.Second)
		sc.leaveBadRows(0, 2)
		require.NoError(t, sc.disk.Flip(sc.archives()[1].Path+"/frames.seg", 40, 1))
		sc.mend()

		sc.open(retrying)
		sc.pass(2 * time.Hour)
		require.Equal(t, []int64{1}, sc.IDs())
		require.Len(t, sc.archives(), 2)
		require.Equal(t, 1, sc.logged("a damaged archive is not retried"))
	})
}

func TestAnArchiveIsKeptUntilTheHandlerHasHadIt(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		release := make(chan struct{})
		s := sc.open(retrying, sender.WithErrorHandler(func(e *rejection.Error) {
			<-release
			sc.Reports.Add(e)
		}))
		require.Error(t, sc.Publish(s, 0, 0, 0).Wait(sc.Ctx))
		sc.mend()
		sc.pass(30 * time.Minute)
		require.Equal(t, []int64{0}, sc.IDs())
		close(release)
		require.Equal(t, []int64{0}, rig.RejectedIDs(t, sc.told(rejection.Archived)[0]))
		sc.pass(time.Minute)
		require.Empty(t, sc.archives())
	})
}

func TestShortLivedSendersRetryAndRemove(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.leaveBadRows(0, 5)
		sc.mend()
		for range 2 {
			s := sc.open(retrying)
			sc.pass(100 * time.Millisecond)
			require.NoError(t, s.Close(sc.Ctx))
			sc.pass(time.Hour)
		}
		require.Equal(t, rig.Range(0, 5), sc.IDs())
		require.Empty(t, sc.archives())
	})
}

func TestRetryInMemoryModeWithAnArchiveFolder(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("dlq_dir=/sf;dlq_retry=on;")
		require.Error(t, sc.Publish(s, 0, 0, 0).Wait(sc.Ctx))
		sc.mend()
		sc.awaitRows(rig.Table, 1)
	})
}

func TestRetriesSurvivePruning(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(retrying + "dlq_max_age_millis=30000;")
		for id := range int64(100) {
			sc.Publish(s, 0, 0, id)
			sc.pass(time.Second)
		}
		sc.mend()
		sc.pass(5 * time.Minute)
		ids := sc.sortedIDs()
		require.GreaterOrEqual(t, len(ids), 15)
		require.Equal(t, rig.Range(100-int64(len(ids)), 100), ids, "those that were not pruned first")
		require.Zero(t, sc.logged("cannot be"))
	})
}

func TestDeniedTransactionOverSeveralTablesIsNotRetried(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(retrying + "transaction=on;on_security_error=reject_and_continue;")
		require.NoError(t, s.Table("other").Int64Column("id", 0).AtNow(sc.Ctx))
		sc.DenyInserts(rig.Table, true)
		require.Error(t, sc.Publish(s, 0, 1).Wait(sc.Ctx))
		sc.pass(2 * time.Minute)
		require.LessOrEqual(t, sc.RowCount("other"), 1)
		require.Equal(t, 1, sc.logged("is not retried"))
	})
}

func TestTransactionOverSeveralTablesIsNotRetriedOnceARetryIsDenied(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.leaveArchives("transaction=on;", func(s *sender.Sender) {
			require.NoError(t, s.Table("other").Int64Column("id", 0).AtNow(sc.Ctx))
			sc.Publish(s, 0, 0, 0)
		})
		sc.mend()
		sc.DenyInserts(rig.Table, true)
		sc.open(retrying)
		sc.pass(2 * time.Minute)
		require.LessOrEqual(t, sc.RowCount("other"), 1)
		require.Equal(t, 1, sc.logged("is not retried"))
		require.Len(t, sc.archives(), 1)
	})
}

func TestRetriesCountTowardBytesSent(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.leaveBadRows(0, 3)
		sc.mend()
		before := sc.Stats().Bytes
		s := sc.open(retrying)
		sc.awaitRows(rig.Table, 3)
		sc.pass(time.Second)
		require.GreaterOrEqual(t, s.Stats().BytesSent, sc.Stats().Bytes-before)
	})
}
