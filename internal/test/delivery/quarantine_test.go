package delivery

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

const slowLink = 50 * time.Millisecond

// mixedFlushes publishes a flush every 100 ms, with one row for each table: an even id for
// rig.Table, and an odd one that brokenTable refuses.
func (in *incident) mixedFlushes(s *sender.Sender, from, to int64) (last sender.Receipt) {
	for id := from; id < to; id += 2 {
		in.write(s, rig.Table, id, "")
		in.write(s, brokenTable, id+1, "guest")
		last = in.publish(s)
		time.Sleep(100 * time.Millisecond)
	}
	return last
}

func evens(from, to int64) []int64 {
	return slices.DeleteFunc(rig.Range(from, to), func(id int64) bool { return id%2 == 1 })
}

// requireEachOnce checks that each id below end is either on the server or archived, once.
func (in *incident) requireEachOnce(end int64) {
	in.T.Helper()
	require.Equal(in.T, rig.Range(0, end), slices.Sorted(slices.Values(slices.Concat(in.IDs(), in.idsIn(brokenTable), in.allArchived()))))
}

func TestFirstRejectionsCostTheirWholeBatches(t *testing.T) {
	for keys, delivered := range map[string][]int64{"": evens(4, 60), "quarantine=off;": {}} {
		inIncident(t, slowLink, func(t *testing.T, in *incident) {
			s := in.open(sceneSlot + keys)
			require.Error(t, in.mixedFlushes(s, 0, 60).Wait(in.Ctx))
			require.Equal(t, delivered, in.IDs())
			in.requireEachOnce(60)
			require.Equal(t, keys != "", len(in.archives()) == 30)
		})
	}
}

func TestTableThatIsOnlySometimesRefusedLosesOnlyThoseBatches(t *testing.T) {
	rig.Heavy(t)
	for name, isBad := range map[string]func(flush int64) bool{
		"every other":  func(flush int64) bool { return flush%2 == 0 },
		"three of 4":   func(flush int64) bool { return flush%4 != 0 },
		"bursts":       func(flush int64) bool { return flush%30 < 7 },
		"long bursts":  func(flush int64) bool { return flush%25 < 20 },
		"longer still": func(flush int64) bool { return flush%33 >= 3 },
		"at random":    func(flush int64) bool { return rand.New(rand.NewPCG(uint64(flush), 1)).IntN(100) < 40 },
		"one in fifty": func(flush int64) bool { return flush%50 == 0 },
	} {
		for _, told := range []string{"by its values", "by nothing"} {
			t.Run(name+" "+told, func(t *testing.T) {
				inIncident(t, slowLink, func(t *testing.T, in *incident) {
					const perFlush = rowsPerSecond / 10
					spoils := func(id int64) bool { return id%perFlush == 50 && isBad(id/perFlush) }
					if told == "by nothing" {
						in.refuseIf(func(row qwp.Row) bool { return spoils(row.Get("id").Int64()) }, qwptest.Action{Reject: qwp.StatusSchemaMismatch})
					}
					flaky := share(10)
					l := in.loadSender("", func(s *sender.Sender, id int64) {
						switch {
						case !flaky(id):
							in.write(s, rig.Table, id, "")
						case spoils(id) && told != "by nothing":
							in.write(s, brokenTable, id, "guest")
						default:
							in.write(s, brokenTable, id, "")
						}
					})
					l.run(20 * time.Second)
					for _, id := range l.finish() {
						require.True(t, isBad(id/perFlush), "row %d was in a good flush", id)
					}
					require.Less(t, l.slowest(11*time.Second, not(flaky)), 2*time.Second)
					require.True(t, slices.IsSorted(in.idsIn(brokenTable)))
				})
			})
		}
	}
}

// The good flushes have the same columns and types as the bad ones, and come only after
// the fault has been proven.
func TestGoodFlushesBetweenLongRunsOfBadValuesAreDelivered(t *testing.T) {
	rig.Heavy(t)
	text := func(good string) func(*sender.Sender, bool) {
		return func(s *sender.Sender, bad bool) { s.StringColumn("v", map[bool]string{false: good, true: "n/a"}[bad]) }
	}
	for name, c := range map[string]struct {
		column qwptest.Column
		set    func(s *sender.Sender, bad bool)
	}{
		"number":  {qwptest.Column{Type: qwp.TypeLong}, text("17")},
		"uuid":    {qwptest.Column{Type: qwp.TypeUUID}, text("123e4567-e89b-12d3-a456-426614174000")},
		"time":    {qwptest.Column{Type: qwp.TypeTimestamp}, text("2024-01-02T03:04:05.000000Z")},
		"boolean": {qwptest.Column{Type: qwp.TypeBoolean}, text("True")},
		"long256": {qwptest.Column{Type: qwp.TypeLong256}, text("0x12ab")},
		"scale": {qwptest.Column{Type: qwp.TypeDecimal64, Precision: 18, Scale: 2}, func(s *sender.Sender, bad bool) {
			s.DecimalColumn("v", sender.NewDecimal(1234, map[bool]int{false: 2, true: 3}[bad]))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "number" || name == "time" || name == "boolean" {
				rig.OnlyQWP(t, "text that is parsed for such a column")
			}
			inIncident(t, slowLink, func(t *testing.T, in *incident) {
				c.column.Name = "v"
				require.NoError(t, in.CreateTable(qwptest.Table{Name: "flaky", Columns: []qwptest.Column{c.column}}))
				isBad := func(id int64) bool { return id/(rowsPerSecond/10)%65 < 60 }
				l := in.loadSender("", func(s *sender.Sender, id int64) {
					c.set(s.Table("flaky").Int64Column("id", id).Symbol("host", rig.Host(id)), isBad(id))
					require.NoError(t, s.At(in.Ctx, rig.Time(id)))
				})
				l.run(15 * time.Second)
				require.Empty(t, slices.DeleteFunc(l.finish(), isBad))
			})
		})
	}
}

func TestLastingFaultThatTheServerDoesNotExplainMeetsTheTargets(t *testing.T) {
	rig.Heavy(t)
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		const seconds = 60
		in.refuseIf(func(row qwp.Row) bool { return row.Table == brokenTable }, qwptest.Action{Reject: qwp.StatusSchemaMismatch})
		bad := share(10)
		l := in.loadSender("", in.mismatched(bad))
		l.run(seconds * time.Second)
		require.LessOrEqual(t, in.Stats().Connections, int64(2*seconds))
		require.LessOrEqual(t, len(in.archives()), seconds)
		l.finish()
		require.Less(t, l.slowest(3*time.Second, not(bad)), 2*time.Second)
	})
}

func TestFixOfTheProgramCostsNoGoodBatch(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		const fixed = 5*rowsPerSecond + 600
		l := in.loadPool("", func(s *sender.Sender, id int64) {
			in.write(s, brokenTable, id, map[bool]string{true: "guest"}[id < fixed])
		})
		l.run(14 * time.Second)
		require.Equal(t, rig.Range(0, fixed), l.finish())
		require.NoError(t, l.stats().Stall)
	})
}

func TestTwoFailingTablesHealApart(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		tables := []string{"healthy", brokenTable, rig.Table}
		l := in.loadSender("", func(s *sender.Sender, id int64) { in.write(s, tables[id%3], id, "guest") })
		l.run(10 * time.Second)
		require.Equal(t, "orders,t", l.stats().FailingTables)
		require.Less(t, in.Stats().Connections, int64(30))

		require.NoError(t, in.AlterColumn(rig.Table, textColumnN))
		l.run(5 * time.Second)
		require.Equal(t, "orders", l.stats().FailingTables)
		l.finish()
		require.Less(t, l.slowest(3*time.Second, func(id int64) bool { return id%3 == 0 }), 2*time.Second)
		require.Less(t, l.slowest(10200*time.Millisecond, func(id int64) bool { return id%3 == 2 }), 3*time.Second)
	})
}

func TestFailingTableSplitsNoTransaction(t *testing.T) {
	for _, scope := range []string{"batch", "rows"} {
		inIncident(t, slowLink, func(t *testing.T, in *incident) {
			const perFlush = rowsPerSecond / 10
			spoilt := func(id int64) bool { return id/perFlush%4 != 0 }
			l := in.loadSender("transaction=on;auto_flush_rows=70;reject_scope="+scope+";", func(s *sender.Sender, id int64) {
				in.mismatched(func(id int64) bool { return spoilt(id) && id%50 == 7 })(s, id)
			})
			l.run(15 * time.Second)
			require.Less(t, in.Stats().Connections, int64(2*15+10))
			require.Equal(t, brokenTable, l.stats().FailingTables)
			require.NoError(t, in.AlterColumn(brokenTable, textColumnN))
			l.run(3 * time.Second)

			archived := l.finish()
			require.Zero(t, len(archived)%perFlush)
			require.Empty(t, slices.DeleteFunc(archived, spoilt))
			require.Less(t, l.slowest(5*time.Second, not(spoilt)), 2500*time.Millisecond)
			require.True(t, slices.IsSorted(in.IDs()))
		})
	}
}

func TestDeniedTableRepeatsNoTransactionAroundIt(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		const denied = "vault" // which commits after rig.Table
		require.NoError(t, in.CreateTable(qwptest.Table{Name: denied}))
		in.DenyInserts(denied, true)
		s := in.open(sceneSlot + "transaction=on;on_security_error=reject_and_continue;")
		for id := range int64(60) {
			in.write(s, []string{rig.Table, denied}[id%2], id, "")
			in.publish(s)
			time.Sleep(100 * time.Millisecond)
		}
		require.Equal(t, denied, s.Stats().FailingTables)
		require.Error(t, s.Drain(in.Ctx))
		require.Equal(t, evens(0, 60), in.IDs())
	})
}

func TestLeaseDoesNotWaitForAnotherLeasesFailingRows(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		p, err := pool.Open(in.Ctx, in.Conf()+"sender_pool_max=1;", in.Options(in.dial)...)
		require.NoError(t, err)
		defer p.Close(in.Ctx)
		lease := func(table string, id int64, n string) sender.Receipt {
			s, err := p.Borrow(in.Ctx)
			require.NoError(t, err)
			defer s.Close(in.Ctx)
			in.write(s, table, id, n)
			return in.publish(s)
		}
		for id := int64(0); id < 100; id += 2 {
			lease(brokenTable, id, "guest")
			took := elapsed(func() { require.NoError(t, lease(rig.Table, id+1, "").Wait(in.Ctx)) })
			require.Less(t, took, 8*slowLink)
		}
	})
}

func TestCloseRepeatsNoRowAroundAFailingTable(t *testing.T) {
	for name, before := range map[string]func(*incident){
		"connected": func(*incident) {},
		"offline":   func(in *incident) { in.Stop() },
	} {
		for _, keys := range []string{"", "close_flush_timeout_millis=0;", "reject_scope=rows;"} {
			t.Run(name+" "+keys, func(t *testing.T) {
				inIncident(t, slowLink, func(t *testing.T, in *incident) {
					s := in.open(sceneSlot + keys)
					in.mixedFlushes(s, 0, 90)
					require.NoError(t, in.Wait(in.Ctx, func() bool { return len(in.arrived(88)) > 0 }))
					time.Sleep(slowLink)
					before(in)
					require.Error(t, s.Close(in.Ctx))
					rig.Balanced(t, s.Stats())

					require.NoError(t, in.Restart())
					_ = in.open(sceneSlot).Drain(in.Ctx) // it returns rejections
					in.requireEachOnce(90)
				})
			})
		}
	}
}

func TestCloseDiscardsNoRowThatWasNotRefused(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		s := in.open(sceneSlot + "dlq=off;")
		in.mixedFlushes(s, 0, 90)
		in.Stop()
		require.Error(t, s.Close(in.Ctx))
		require.Positive(t, s.Stats().BacklogRows)

		require.NoError(t, in.AlterColumn(brokenTable, textColumnN))
		require.NoError(t, in.Restart())
		require.NoError(t, in.open(sceneSlot).Drain(in.Ctx))
		require.EqualValues(t, 45+2, int64(in.RowCount(brokenTable))+s.Stats().RowsRejected)
	})
}

func TestBriefJobsGetPastAFailingTable(t *testing.T) {
	rig.Heavy(t)
	for scope, timeouts := range map[string][]int{"batch": {5000, 1500}, "rows": {5000, 1500, 700}} {
		for _, timeout := range timeouts {
			t.Run(fmt.Sprint(scope, " ", timeout), func(t *testing.T) {
				inIncident(t, slowLink, func(t *testing.T, in *incident) {
					const jobs, perJob = 4, 6000
					bad := share(30)
					for job := range int64(jobs) {
						s := in.open(fmt.Sprintf("%sreject_scope=%s;close_flush_timeout_millis=%d;", sceneSlot, scope, timeout))
						for id := job * perJob; id < (job+1)*perJob; id++ {
							in.mismatched(bad)(s, id)
						}
						_ = s.Close(in.Ctx) // it returns rejections
						require.Less(t, s.Stats().BacklogRows, int64(perJob))
					}
					_ = in.open(sceneSlot + "reject_scope=" + scope + ";").Drain(in.Ctx)
					in.requireEachOnce(jobs * perJob)
					require.True(t, slices.IsSorted(in.IDs()))
					if scope == "rows" {
						require.Empty(t, slices.DeleteFunc(in.allArchived(), bad))
					}
				})
			})
		}
	}
}

func TestLostWatermarkRepeatsNoStretchThatWasArchived(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		s := in.open(sceneSlot)
		require.Error(t, in.mixedFlushes(s, 0, 120).Wait(in.Ctx))
		messages := in.Stats().Messages
		in.crash(s)
		require.NoError(t, in.disk.Remove("/sf/default/.ack-watermark"))

		next := in.open(sceneSlot)
		require.NoError(t, next.Drain(in.Ctx))
		require.Equal(t, []int64{120, 60 + 2}, []int64{next.Stats().RowsRecovered, next.Stats().RowsRejected})
		require.Equal(t, messages, in.Stats().Messages)
		in.requireEachOnce(120)
	})
}

func TestDropOldestCountsOnlyTheRowsThatWereKeptBack(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		s := in.open(sceneSlot+"sf_max_segment_bytes=4k;sf_max_total_bytes=16k;sf_when_full=drop_oldest;", in.Handler())
		kept := in.mixedFlushes(s, 0, 90)
		require.NoError(t, in.Wait(in.Ctx, func() bool { return len(in.arrived(88)) > 0 }))
		time.Sleep(slowLink)
		in.Stop()
		require.Positive(t, s.Stats().BacklogRows)
		var last sender.Receipt
		for id := int64(90); id < 3000; id += 10 {
			last = in.Publish(s, id, id+10)
			rig.Balanced(t, s.Stats())
		}
		e := rig.Rejection(t, kept.Wait(in.Ctx))
		require.Equal(t, []any{rejection.Overflow, int64(1), []string{brokenTable}}, []any{e.Category, e.RowCount, e.Tables})

		require.NoError(t, in.Restart())
		require.NoError(t, last.Wait(in.Ctx))
		stats := s.Stats()
		require.EqualValues(t, in.RowCount(rig.Table), stats.RowsAcked)
		require.Len(t, in.allArchived(), int(stats.RowsRejected))
		require.Zero(t, stats.BacklogRows)
		rig.Balanced(t, stats)
	})
}

func TestTroubleBehindAFailingTableIsDealtWithAsUsual(t *testing.T) {
	t.Run("a halt", func(t *testing.T) {
		inIncident(t, slowLink, func(t *testing.T, in *incident) {
			s := in.open(sceneSlot)
			in.refuseIf(func(row qwp.Row) bool { return row.Get("id").Int64() == 90 }, qwptest.Action{Reject: qwp.StatusSecurityError})
			in.mixedFlushes(s, 0, 90)
			require.ErrorIs(t, in.Publish(s, 90, 91).Wait(in.Ctx), sender.ErrHalted)
			require.EqualValues(t, 1, s.Stats().BacklogRows, "the halt is over the oldest frame, which skip takes")
			in.requireEachOnce(90)
		})
	})
	t.Run("a single rejection", func(t *testing.T) {
		inIncident(t, slowLink, func(t *testing.T, in *incident) {
			s := in.open(sceneSlot)
			in.mixedFlushes(s, 0, 90)
			bad := in.Publish(s, 90, 93, 93)
			good := in.Publish(s, 94, 100)
			require.Equal(t, rig.Range(90, 94), rig.RejectedIDs(t, rig.Rejection(t, bad.Wait(in.Ctx))))
			require.NoError(t, good.Wait(in.Ctx))
			in.requireEachOnce(100)
		})
	})
	t.Run("an archive that fails", func(t *testing.T) {
		inIncident(t, slowLink, func(t *testing.T, in *incident) {
			s := in.open(sceneSlot)
			in.mixedFlushes(s, 0, 90)
			in.failArchives(crashfs.Write, crashfs.ErrIO)
			last := in.mixedFlushes(s, 90, 150)
			require.Equal(t, rejection.Storage, rig.Rejection(t, s.Stats().Stall).Category)
			in.disk.SetHook(nil)
			require.Error(t, last.Wait(in.Ctx))
			in.requireEachOnce(150)
		})
	})
}

func TestBacklogForAFailingTableDrainsInLargeStretches(t *testing.T) {
	rig.Heavy(t)
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		const rows = 300_000 // more than the sender keeps back at once
		in.Stop()
		s := in.open(sceneSlot + "sf_max_segment_bytes=1m;")
		bad := share(50)
		for id := range int64(rows) {
			in.mismatched(bad)(s, id)
		}
		require.NoError(t, in.Restart())
		took := elapsed(func() { require.Error(t, s.Drain(in.Ctx)) })
		require.Less(t, took, 15*time.Second)
		require.Less(t, s.Stats().Archives, int64(20))
		require.Equal(t, rows/2-1000, in.RowCount(rig.Table))
		require.EqualValues(t, rows/2+1000, s.Stats().RowsRejected)
	}, qwptest.WithoutRows())
}

func TestTableThatBreaksAgainIsReportedAgain(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		s := in.open(sceneSlot, in.Handler())
		for incidents := 1; incidents <= 2; incidents++ {
			require.NoError(t, in.AlterColumn(brokenTable, qwptest.Column{Name: "n", Type: qwp.TypeLong}))
			require.Error(t, in.mixedFlushes(s, 0, 90).Wait(in.Ctx))
			require.Len(t, in.told(rejection.Stalled), incidents)
			require.NoError(t, in.AlterColumn(brokenTable, textColumnN))
			require.NoError(t, in.mixedFlushes(s, 0, 10).Wait(in.Ctx))
			synctest.Wait() // a receipt is answered before the list is brought up to date
			require.Empty(t, s.Stats().FailingTables)
		}
	})
}

func TestFailingTableIsForgottenOnceNothingIsWrittenToIt(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		s := in.open(sceneSlot, in.Handler())
		require.Error(t, in.mixedFlushes(s, 0, 90).Wait(in.Ctx))
		require.Equal(t, []string{brokenTable}, rig.Rejection(t, s.Stats().Stall).Tables)
		require.Len(t, in.told(rejection.Stalled), 1)
		connections := in.Stats().Connections
		time.Sleep(2 * time.Minute)
		require.NoError(t, s.Stats().Stall)
		require.LessOrEqual(t, in.Stats().Connections, connections+1)
	})
}

// Over HTTP, QuestDB goes on checking a connection's rows against the column types that it
// has once refused them for.
func TestMendedTableHealsThoughAConnectionRemembersItsFault(t *testing.T) {
	for _, keys := range []string{"", "quarantine=off;"} {
		inIncident(t, 0, func(t *testing.T, in *incident) {
			var mended atomic.Bool
			var stale sync.Map // of connections
			in.Intercept(func(req qwptest.Request) qwptest.Action {
				_, remembers := stale.Load(req.Conn)
				if len(req.Message.Blocks) == 0 || mended.Load() && !remembers {
					return qwptest.Action{}
				}
				stale.Store(req.Conn, true)
				return qwptest.Action{Reject: qwp.StatusSchemaMismatch}
			})
			s := in.open(sceneSlot + keys)
			var last sender.Receipt
			for id := range int64(60) {
				mended.Store(id >= 40)
				last = in.Publish(s, id, id+1)
				time.Sleep(100 * time.Millisecond)
			}
			require.NoError(t, last.Wait(in.Ctx))
		})
	}
}

// A Close that is short of time takes the second fault for proven. That can leave the table
// with nothing to send but a stretch, just after the last one.
func TestCloseDuringTheSearchForASecondFault(t *testing.T) {
	for timeout := 1300; timeout <= 1600; timeout += 100 {
		inIncident(t, slowLink, func(t *testing.T, in *incident) {
			require.NoError(t, in.AddColumn(brokenTable, qwptest.Column{Name: "m", Type: qwp.TypeLong}))
			s := in.open(fmt.Sprintf("%sreject_scope=rows;close_flush_timeout_millis=%d;", sceneSlot, timeout))
			require.Error(t, in.mixedFlushes(s, 0, 90).Wait(in.Ctx))
			for id := int64(90); id < 130; id++ {
				s.Table(brokenTable).Int64Column("id", id).Symbol("host", rig.Host(id)).StringColumn("m", "guest")
				require.NoError(t, s.At(in.Ctx, rig.Time(id)))
				in.publish(s)
			}
			require.Error(t, s.Close(in.Ctx))
			_ = in.open(sceneSlot).Drain(in.Ctx) // it returns rejections
			in.requireEachOnce(130)
		})
	}
}

func TestTransactionsFlowAfterADropHasEndedTheQuarantine(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		s := in.open(sceneSlot+"transaction=on;auto_flush_rows=10;on_poison=reject_and_continue;max_frame_rejections=1;"+
			"sf_max_segment_bytes=1k;sf_max_total_bytes=32k;sf_when_full=drop_oldest;", in.Handler())
		// The write error starts a quarantine. Two rejections are too few to keep it up, so it
		// lasts only while the second waits for its archive.
		in.RejectNext(qwp.StatusWriteError, "busy")
		in.Publish(s, 0, 0, 0)
		dropped := in.Publish(s, 1, 99, 99)
		_ = in.Reports.Await(t, func(e *rejection.Error) bool { return e.Outcome == rejection.Archived })
		time.Sleep(10 * slowLink)

		id := int64(100)
		for ; s.Stats().RowsLost == 0; id++ {
			in.Write(s, id, id+1)
		}
		time.Sleep(slowLink)
		require.NoError(t, in.Publish(s, id, id+1).Wait(in.Ctx))
		require.Equal(t, rejection.Overflow, rig.Rejection(t, dropped.Wait(in.Ctx)).Category)
		require.Equal(t, rig.Range(100, id+1), in.IDs())
	})
}
