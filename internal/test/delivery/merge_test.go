package delivery

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/bench"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// merging runs a test of what only QWP does. HTTP has many flushes in each request anyway.
func merging(t *testing.T, test func(t *testing.T, sc *scene), opts ...qwptest.Option) {
	t.Helper()
	rig.OnlyQWP(t, "merged messages")
	inScene(t, test, opts...)
}

// backlog returns a sender whose slot has what write has flushed while the server was down.
func (sc *scene) backlog(keys string, write func(*sender.Sender)) *sender.Sender {
	sc.T.Helper()
	sc.Stop()
	s := sc.open(sceneSlot+"sf_max_segment_bytes=256k;"+keys, sc.Handler())
	write(s)
	require.NoError(sc.T, sc.Restart())
	return s
}

// publishEach publishes a flush for each id, with a bad row for those in bad.
func (sc *scene) publishEach(s *sender.Sender, from, to int64, bad ...int64) (receipts []sender.Receipt) {
	for id := from; id < to; id++ {
		if slices.Contains(bad, id) {
			receipts = append(receipts, sc.Publish(s, 0, 0, id))
		} else {
			receipts = append(receipts, sc.Publish(s, id, id+1))
		}
	}
	return receipts
}

// recordMessages collects every message that the server reads from now on.
func (sc *scene) recordMessages() *rig.Recorder[qwptest.Request] {
	var requests rig.Recorder[qwptest.Request]
	sc.Intercept(func(req qwptest.Request) qwptest.Action {
		requests.Add(req)
		return qwptest.Action{}
	})
	return &requests
}

func TestBacklogOfSmallFlushesTravelsInFewMessages(t *testing.T) {
	rig.Heavy(t)
	const rows = 20_000
	for _, keys := range []string{"", "transaction=on;", "request_durable_ack=on;"} {
		for _, perFlush := range []int64{1, 50, 500} {
			t.Run(fmt.Sprint(keys, perFlush), func(t *testing.T) {
				merging(t, func(t *testing.T, sc *scene) {
					sc.Net.SetLatency(sc.Addr(), 10*time.Millisecond)
					s := sc.backlog(keys, func(s *sender.Sender) {
						for id := int64(0); id < rows; id += perFlush {
							sc.Publish(s, id, id+perFlush)
						}
					})
					require.NoError(t, s.Drain(sc.Ctx))
					require.Equal(t, rig.Range(0, rows), sc.IDs())
					require.LessOrEqual(t, sc.Stats().Messages, int64(rows/1000))
					require.EqualValues(t, rows, s.Stats().RowsAcked)
				}, qwptest.WithDurableAcks(100*time.Millisecond))
			})
		}
	}
}

func TestMergedMessageHasOneBlockForEachTableAndFitsTheServer(t *testing.T) {
	const limit = 16 << 10
	merging(t, func(t *testing.T, sc *scene) {
		requests := sc.recordMessages()
		s := sc.backlog("auto_flush_rows=1;", func(s *sender.Sender) {
			for id := range int64(9000) {
				s.Table(fmt.Sprint("table", id%3)).Int64Column("id", id).Symbol("host", rig.Host(id))
				if id%7 == 0 {
					s.StringColumn("note", fmt.Sprint(id))
				}
				require.NoError(t, s.At(sc.Ctx, rig.Time(id)))
			}
		})
		require.NoError(t, s.Drain(sc.Ctx))
		require.Less(t, len(requests.All()), 50)
		for _, req := range requests.All() {
			require.LessOrEqual(t, len(req.Message.Blocks), 3)
			require.Zero(t, req.Message.Flags&qwp.FlagDeferCommit)
		}
		for table := range int64(3) {
			require.Equal(t, 3000, sc.RowCount(fmt.Sprint("table", table)))
			for i, row := range sc.Rows(fmt.Sprint("table", table)) {
				id := rig.ID(t, row)
				require.Equal(t, 3*int64(i)+table, id)
				require.Equal(t, map[bool]string{true: fmt.Sprint(id)}[id%7 == 0], row.Get("note").Text())
			}
		}
	}, qwptest.WithMaxMessageSize(limit))
}

func TestLoneAndFullFramesGoAsTheyAreStored(t *testing.T) {
	merging(t, func(t *testing.T, sc *scene) {
		s := sc.backlog("", func(s *sender.Sender) { sc.Write(s, 0, 5000) })
		require.NoError(t, s.Drain(sc.Ctx))
		require.EqualValues(t, 5, sc.Stats().Messages)

		time.Sleep(time.Second)
		sc.Publish(s, 5000, 5001)
		require.Zero(t, elapsed(func() { require.NoError(t, sc.WaitRows(sc.Ctx, rig.Table, 5001)) }))
	})
}

func TestRejectionInAMergedMessageCostsOnlyItsFlush(t *testing.T) {
	rig.Heavy(t)
	const flushes = 20_000
	for _, bad := range [][]int64{{0}, {1}, {300}, {12_345}, {flushes - 1}, {5000, 5001}, {4000, 15_000}} {
		t.Run(fmt.Sprint(bad), func(t *testing.T) {
			merging(t, func(t *testing.T, sc *scene) {
				var receipts []sender.Receipt
				s := sc.backlog("", func(s *sender.Sender) { receipts = sc.publishEach(s, 0, flushes, bad...) })
				for id, receipt := range receipts {
					if err := receipt.Wait(sc.Ctx); slices.Contains(bad, int64(id)) {
						e := rig.Rejection(t, err)
						require.Equal(t, []int64{int64(id), int64(id), int64(id), 1}, []int64{e.From, e.To, e.RejectedFSN, e.RowCount})
					} else {
						require.NoError(t, err)
					}
				}
				require.Equal(t, slices.DeleteFunc(rig.Range(0, flushes), func(id int64) bool { return slices.Contains(bad, id) }), sc.IDs())
				require.Equal(t, bad, sc.archivedIDs())
				synctest.Wait() // for the handler
				require.Len(t, sc.Reports.All(), len(bad))
				require.LessOrEqual(t, sc.Stats().Connections, int64(1+3*len(bad)))
				require.Less(t, sc.Stats().Messages, int64(700*len(bad)))
				rig.Balanced(t, s.Stats())
			})
		})
	}
}

func TestRejectNextRejectsOneFlushOfAMergedMessage(t *testing.T) {
	for _, after := range []int64{0, 2} {
		for calls := 1; calls <= 2; calls++ {
			merging(t, func(t *testing.T, sc *scene) {
				arm := func() {
					for range calls {
						sc.RejectNext(qwp.StatusSchemaMismatch, "no")
					}
				}
				var messages atomic.Int64
				sc.Intercept(func(qwptest.Request) qwptest.Action {
					if messages.Add(1) == after {
						arm()
					}
					return qwptest.Action{}
				})
				if after == 0 {
					arm()
				}
				s := sc.backlog("", func(s *sender.Sender) { sc.publishEach(s, 0, 5000) })
				require.Equal(t, "no", rig.Rejection(t, s.Drain(sc.Ctx)).Message)
				require.Len(t, sc.archivedIDs(), calls)
				require.Len(t, sc.IDs(), 5000-calls)
				require.EqualValues(t, calls, sc.Stats().Rejections)
			})
		}
	}
}

func TestRejectNextKeepsItsTextWhenRowsAreAlike(t *testing.T) {
	merging(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSlot)
		for _, c := range []struct {
			flushes int
			text    string
		}{{1, "lone"}, {50, "merged"}} {
			sc.Stop()
			time.Sleep(time.Second) // the sender notices while nothing is in flight
			for range c.flushes {
				sc.Publish(s, 0, 1)
			}
			sc.RejectNext(qwp.StatusSchemaMismatch, c.text)
			require.NoError(t, sc.Restart())
			require.Equal(t, c.text, rig.Rejection(t, s.Drain(sc.Ctx)).Message)
			sc.publishEach(s, 0, 100) // merging resumes some way behind a refusal
			require.NoError(t, s.Drain(sc.Ctx))
		}
	})
}

func TestDeniedTableMakesNoMergedRowRepeat(t *testing.T) {
	merging(t, func(t *testing.T, sc *scene) {
		require.NoError(t, sc.CreateTable(qwptest.Table{Name: "denied"}))
		sc.DenyInserts("denied", true)
		s := sc.backlog("on_security_error=reject_and_continue;auto_flush_rows=1;", func(s *sender.Sender) {
			for id := range int64(3000) {
				sc.Write(s, id, id+1)
				if id%700 == 699 {
					require.NoError(t, s.Table("denied").Int64Column("id", id).AtNow(sc.Ctx))
				}
			}
		})
		require.Error(t, s.Drain(sc.Ctx))
		require.Equal(t, rig.Range(0, 3000), sc.IDs())
		require.EqualValues(t, 4, s.Stats().RowsRejected)
	})
}

func TestPoisonInAMergedMessageIsFound(t *testing.T) {
	for _, action := range []qwptest.Action{{Drop: true}, {Reject: qwp.StatusWriteError}} {
		merging(t, func(t *testing.T, sc *scene) {
			sc.onRow(3456, func() qwptest.Action { return action })
			s := sc.backlog("on_poison=reject_and_continue;", func(s *sender.Sender) { sc.publishEach(s, 0, 5000) })
			require.Error(t, s.Drain(sc.Ctx))
			require.Equal(t, []int64{3456}, sc.archivedIDs())
			require.Equal(t, rig.Range(0, 3456, 3457, 5000), sc.IDs())
			require.Less(t, sc.Stats().Connections, int64(25))
		})
	}
}

func TestRowsWithTheServersTimeKeepABlockForEachFlush(t *testing.T) {
	merging(t, func(t *testing.T, sc *scene) {
		requests := sc.recordMessages()
		s := sc.backlog("auto_flush_rows=1;", func(s *sender.Sender) {
			for id := range int64(20) {
				require.NoError(t, s.Table(rig.Table).Int64Column("id", id).AtServerTime(sc.Ctx))
			}
		})
		require.NoError(t, s.Drain(sc.Ctx))
		require.Len(t, requests.All(), 1)
		require.Len(t, requests.All()[0].Message.Blocks, 20)
	})
}

func TestMergedMessagesCrossASlowLinkWellInsideTheTimeout(t *testing.T) {
	rig.Heavy(t)
	const rate, rows = 32_000 / 8, 20_000
	for _, timeout := range []int{60_000, 3000} {
		merging(t, func(t *testing.T, sc *scene) {
			sc.Net.SetBuffer(16 << 20) // as in a modem, it hides the progress of a message
			sc.limitLink(150*time.Millisecond, rate)
			requests := sc.recordMessages()
			s := sc.backlog(fmt.Sprintf("ack_timeout_millis=%d;", timeout), func(s *sender.Sender) { sc.publishEach(s, 0, rows) })
			took := elapsed(func() { require.NoError(t, s.Drain(sc.Ctx)) })
			require.Equal(t, rig.Range(0, rows), sc.IDs())
			require.EqualValues(t, 1, sc.Stats().Connections)
			require.Less(t, took.Seconds(), 1.1*float64(sc.Stats().Bytes)/rate+5, "the link was kept busy")
			require.Less(t, sc.Stats().Bytes, s.Stats().RowsAcked*14)
			for _, req := range requests.All()[2:] {
				require.Less(t, len(req.Bytes), 2*rate)
			}
		})
	}
}

func TestBacklogBehindALargeDictionaryIsMergedToo(t *testing.T) {
	merging(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSlot + "sf_max_segment_bytes=256k;")
		for id := range 5000 {
			require.NoError(t, s.Table("old").Symbol("key", fmt.Sprintf("%0100d", id)).AtNow(sc.Ctx))
		}
		require.NoError(t, s.Drain(sc.Ctx))
		sc.Stop()
		sc.publishEach(s, 0, 5000)
		before := sc.Stats().Messages
		require.NoError(t, sc.Restart())
		require.NoError(t, s.Drain(sc.Ctx))
		require.Equal(t, rig.Range(0, 5000), sc.IDs())
		require.Less(t, sc.Stats().Messages-before, int64(15))
	})
}

func TestOneRowLeasesShareMessages(t *testing.T) {
	const goroutines, each = 8, 50_000 / 8
	merging(t, func(t *testing.T, sc *scene) {
		p, err := pool.Open(sc.Ctx, sc.Conf(), sc.Options()...)
		require.NoError(t, err)
		var writers sync.WaitGroup
		failures := make([]error, goroutines)
		for g := range int64(goroutines) {
			writers.Go(func() {
				for id := g * each; id < (g+1)*each && failures[g] == nil; id++ {
					failures[g] = p.Do(sc.Ctx, func(s *sender.Sender) error { return rig.Row(sc.Ctx, s, id) })
					time.Sleep(160 * time.Microsecond) // 50,000 leases a second in all
				}
			})
		}
		writers.Wait()
		require.Equal(t, make([]error, goroutines), failures)
		require.NoError(t, p.Close(sc.Ctx))
		require.Equal(t, goroutines*each, sc.RowCount(rig.Table))
		require.Less(t, sc.Stats().Messages, int64(1000))
	})
}

func TestDamageAmongMergedFlushesCostsOnlyItsTransaction(t *testing.T) {
	merging(t, func(t *testing.T, sc *scene) {
		sc.Stop()
		s := sc.open(sceneSlot + "transaction=on;auto_flush_rows=1;close_flush_timeout_millis=0;")
		for id := int64(0); id < 60; id += 3 {
			sc.Publish(s, id, id+3)
		}
		require.NoError(t, s.Close(sc.Ctx))
		segment := sc.disk.Files("/sf/default")[slices.IndexFunc(sc.disk.Files("/sf/default"), func(name string) bool { return name[len(name)-4:] == ".sfa" })]
		require.NoError(t, sc.disk.Flip(segment, 2300, 1))

		require.NoError(t, sc.Restart())
		require.NoError(t, sc.open(sceneSlot, sc.Handler()).Drain(sc.Ctx))
		reports := sc.told(rejection.Archived)
		require.Len(t, reports, 1)
		first := reports[0].From / 4 * 3 // each transaction has three frames and a commit
		require.Equal(t, rig.Range(0, first, first+3, 60), sc.IDs())
	})
}

func TestBytesARowOnTheWire(t *testing.T) {
	feeds := map[string]func(*testing.T) (bench.Feed, float64){
		"one reading a flush": func(*testing.T) (bench.Feed, float64) { return bench.Sensors(10_000, 1), 30 },
		"fifty":               func(*testing.T) (bench.Feed, float64) { return bench.Sensors(10_000, 50), 30 },
		"trades":              func(t *testing.T) (bench.Feed, float64) { return bench.Trades(t, bench.TradesInFile), 24 },
	}
	for name, makeFeed := range feeds {
		for _, rate := range []int{0, 32_000 / 8} {
			t.Run(fmt.Sprint(name, " ", rate), func(t *testing.T) {
				feed, most := makeFeed(t)
				merging(t, func(t *testing.T, sc *scene) {
					sc.limitLink(20*time.Millisecond, rate)
					s := sc.backlog(bench.FeedKeys, func(s *sender.Sender) { require.NoError(t, feed.Write(sc.Ctx, s)) })
					require.NoError(t, s.Drain(sc.Ctx))
					require.LessOrEqual(t, float64(s.Stats().BytesSent)/float64(feed.Rows), most)
					require.True(t, rate > 0 || sc.Stats().Messages <= int64(feed.Rows/1000), sc.Stats().Messages)
				}, qwptest.WithoutRows())
			})
		}
	}
}

func TestSlowServerIsNotTakenForASlowLink(t *testing.T) {
	rig.Heavy(t)
	const rows = 60_000
	merging(t, func(t *testing.T, sc *scene) {
		sc.limitLink(time.Millisecond, 0)
		sc.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Delay: 2 * time.Second} })
		s := sc.backlog("", func(s *sender.Sender) { sc.publishEach(s, 0, rows) })
		require.NoError(t, s.Drain(sc.Ctx))
		require.Less(t, sc.Stats().Messages, int64(rows/1000))
	}, qwptest.WithoutRows())
}

func TestTableWithARareBadFlushIsStillMerged(t *testing.T) {
	const flushes = 10_000
	merging(t, func(t *testing.T, sc *scene) {
		var bad []int64
		for id := int64(500); id < flushes; id += 1000 {
			bad = append(bad, id)
		}
		sc.Intercept(func(req qwptest.Request) qwptest.Action {
			if hasRow(req, bad...) {
				return qwptest.Action{Reject: qwp.StatusSchemaMismatch}
			}
			return qwptest.Action{}
		})
		s := sc.backlog("", func(s *sender.Sender) { sc.publishEach(s, 0, flushes) })
		require.Error(t, s.Drain(sc.Ctx))
		require.Equal(t, bad, sc.archivedIDs())
		require.Equal(t, slices.DeleteFunc(rig.Range(0, flushes), func(id int64) bool { return slices.Contains(bad, id) }), sc.IDs())
		require.Less(t, sc.Stats().Messages, int64(flushes/4))
		require.LessOrEqual(t, sc.Stats().Connections, int64(1+3*len(bad)))
	})
}

func TestStretchGivesEachFlushWithTheServersTimeItsOwnBlock(t *testing.T) {
	merging(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSlot)
		for range 50 {
			require.NoError(t, s.Table(rig.Table).StringColumn("n", "guest").AtServerTime(sc.Ctx))
			require.NoError(t, s.Flush(sc.Ctx))
			time.Sleep(100 * time.Millisecond)
		}
		require.Greater(t, s.Stats().BacklogRows, int64(1))
		requests := sc.recordMessages()
		sc.mend()
		require.Error(t, s.Drain(sc.Ctx))
		require.Greater(t, sc.RowCount(rig.Table), 1)
		for _, req := range requests.All() {
			require.False(t, slices.ContainsFunc(req.Message.Blocks, func(b qwp.Block) bool { return b.RowCount > 1 }))
		}
	})
}

func TestRetryGivesEachFlushWithTheServersTimeItsOwnBlock(t *testing.T) {
	merging(t, func(t *testing.T, sc *scene) {
		const flushes = 50
		s := sc.open(retrying)
		for id := range int64(flushes) {
			require.NoError(t, s.Table(rig.Table).Int64Column("id", id).StringColumn("n", "guest").AtServerTime(sc.Ctx))
			require.NoError(t, s.Flush(sc.Ctx))
			time.Sleep(100 * time.Millisecond)
		}
		require.Error(t, s.Drain(sc.Ctx))
		require.Less(t, len(sc.archives()), flushes/2)
		var shared atomic.Bool
		sc.Intercept(func(req qwptest.Request) qwptest.Action {
			for _, block := range req.Message.Blocks {
				if block.RowCount > 1 {
					shared.Store(true)
				}
			}
			if hasRow(req, 30) { // so that one batch is searched
				return qwptest.Action{Reject: qwp.StatusSchemaMismatch}
			}
			return qwptest.Action{}
		})
		sc.mend()
		sc.awaitRows(rig.Table, flushes-1)
		require.False(t, shared.Load())
	})
}

func TestKeptTransactionGivesEachAutoFlushWithTheServersTimeItsOwnBlock(t *testing.T) {
	merging(t, func(t *testing.T, sc *scene) {
		const transactions, rowsEach = 30, 3
		requests := sc.recordMessages()
		s := sc.open(retrying + "transaction=on;auto_flush_rows=1;")
		for range transactions {
			for range rowsEach {
				require.NoError(t, s.Table(rig.Table).StringColumn("n", "guest").AtServerTime(sc.Ctx))
			}
			require.NoError(t, s.Flush(sc.Ctx))
			time.Sleep(100 * time.Millisecond)
		}
		require.Error(t, s.Drain(sc.Ctx))
		require.Less(t, len(sc.archives()), transactions)
		sc.mend()
		sc.awaitRows(rig.Table, transactions*rowsEach)
		for _, req := range requests.All() {
			require.False(t, slices.ContainsFunc(req.Message.Blocks, func(b qwp.Block) bool { return b.RowCount > 1 }))
		}
	})
}
