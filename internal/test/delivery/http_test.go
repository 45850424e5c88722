package delivery

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// The tests here are about what is particular to line protocol over HTTP. make
// test-http runs all the others over it too.

// openConf is open with a whole connect string.
func (sc *scene) openConf(conf string) *sender.Sender {
	sc.T.Helper()
	return connectConf(sc.Rig, conf, rig.OnDisk(sc.disk), sceneLog(sc.log.Add).option(), sc.Handler())
}

func (sc *scene) openHTTP(keys string) *sender.Sender {
	sc.T.Helper()
	return sc.openConf(sc.HTTPConf() + sceneSlot + "sf_max_segment_bytes=64k;" + keys)
}

// offline has write fill the slot of a sender that has not yet met the server.
func (sc *scene) offline(keys string, write func(*sender.Sender)) *sender.Sender {
	sc.T.Helper()
	sc.Stop()
	s := sc.openHTTP(keys)
	write(s)
	require.NoError(sc.T, sc.Restart())
	return s
}

func TestRoundTripsDoNotBoundTheRateOfFlushes(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.limitLink(100*time.Millisecond, 0)
		s := sc.offline("auto_flush_rows=1;", func(s *sender.Sender) { sc.Write(s, 0, 5000) })
		require.NoError(t, s.Drain(sc.Ctx))
		require.Equal(t, rig.Range(0, 5000), sc.IDs())
		require.LessOrEqual(t, sc.Stats().Messages, int64(6))
	})
}

func TestRejectionInALongRequestCostsOnlyItsFlush(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		var receipts []sender.Receipt
		isBad := func(flush int64) bool { return flush == 0 || flush == 70 || flush == 71 || flush == 199 }
		s := sc.offline("", func(s *sender.Sender) {
			for flush := range int64(200) {
				sc.Write(s, 3*flush, 3*flush+1)
				if isBad(flush) {
					require.NoError(t, rig.BadRow(sc.Ctx, s, 3*flush+1))
				} else {
					sc.Write(s, 3*flush+1, 3*flush+2)
				}
				receipts = append(receipts, sc.Publish(s, 3*flush+2, 3*flush+3))
			}
		})
		for flush, receipt := range receipts {
			if err := receipt.Wait(sc.Ctx); isBad(int64(flush)) {
				e := rig.Rejection(t, err)
				require.Equal(t, rejection.SchemaMismatch, e.Category)
				require.Contains(t, e.Message, "row 2 of the batch: table: t, column: n")
			} else {
				require.NoError(t, err)
			}
		}
		require.Equal(t, rig.Range(3, 210, 216, 597), sc.IDs())
		require.Equal(t, rig.Range(0, 3, 210, 216, 597, 600), sc.archivedIDs())
		require.EqualValues(t, 1, sc.Stats().Connections)
		rig.Balanced(t, s.Stats())
	})
}

func TestRefusalThatNamesNoLineIsTracedToItsFlush(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.refuseRow(37)
		s := sc.offline("auto_flush_rows=1;", func(s *sender.Sender) { sc.Write(s, 0, 100) })
		require.Error(t, s.Drain(sc.Ctx))
		require.Equal(t, rig.Range(0, 37, 38, 100), sc.IDs())
		require.Equal(t, []int64{37}, sc.archivedIDs())
	})
}

func TestIsolationUsesTheLinesThatTheServerNames(t *testing.T) {
	for every, mostRequests := range map[int64]int64{400: 7, 30: 80, 3: 100} {
		inScene(t, func(t *testing.T, sc *scene) {
			s := sc.openHTTP("reject_scope=rows;auto_flush=off;")
			var good, bad []int64
			for id := range int64(1000) {
				require.NoError(t, s.Table("other").Int64Column("id", id).AtNow(sc.Ctx))
				if id%every == 1 {
					bad = append(bad, id)
					require.NoError(t, rig.BadRow(sc.Ctx, s, id))
				} else {
					good = append(good, id)
					sc.Write(s, id, id+1)
				}
			}
			proven := len(bad) > 64 // then the rest of the rows that are like the bad ones go together
			require.Equal(t, proven, strings.Contains(rig.Rejection(t, s.Drain(sc.Ctx)).Error(), "not tried"))
			require.Equal(t, good, sc.IDs())
			require.Equal(t, 1000, sc.RowCount("other"))
			require.Equal(t, bad, sc.archivedIDs())
			require.LessOrEqual(t, sc.Stats().Messages, mostRequests)
		})
	}
}

func TestIsolationGetsPastATableWhoseRowsAreAllBad(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.openHTTP("reject_scope=rows;auto_flush=off;")
		for id := range int64(2000) {
			require.NoError(t, rig.BadRow(sc.Ctx, s, id))
			require.NoError(t, s.Table("other").Int64Column("id", id).AtNow(sc.Ctx))
		}
		require.EqualValues(t, 2000, rig.Rejection(t, s.Drain(sc.Ctx)).RowCount)
		require.Equal(t, 2000, sc.RowCount("other"))
		require.Less(t, sc.Stats().Messages, int64(600))
	})
}

func TestTransactionOfAnySizeIsOneRequest(t *testing.T) {
	const rowSize = 64 << 10
	for _, keys := range []string{"", "compression=gzip;"} {
		for _, rows := range []int64{10, 200} {
			t.Run(fmt.Sprint(keys, rows), func(t *testing.T) {
				inScene(t, func(t *testing.T, sc *scene) {
					s := sc.openHTTP("transaction=on;auto_flush_rows=4;" + keys)
					require.NoError(t, sc.publishPadded(s, 0, rows, rowSize).Wait(sc.Ctx))
					require.EqualValues(t, 1, sc.Stats().Messages)

					for id := rows; id < 2*rows; id++ {
						paddedRow(sc.Rig, s, id, rowSize)
					}
					refused := sc.Publish(s, 0, 0, 2*rows)
					require.NoError(t, sc.Publish(s, 2*rows+1, 2*rows+2).Wait(sc.Ctx))
					require.Contains(t, rig.Rejection(t, refused.Wait(sc.Ctx)).Message, fmt.Sprint("row ", rows+1, " of"))
					require.Equal(t, rig.Range(0, rows, 2*rows+1, 2*rows+2), sc.IDs())
				})
			})
		}
	}
}

func TestLargeTransactionThatIsCutOffCommitsOnceAndWhole(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.limitLink(0, 1<<20)
		s := sc.openHTTP("transaction=on;auto_flush_rows=4;")
		receipt := sc.publishPadded(s, 0, 200, 64<<10)
		time.Sleep(8 * time.Second)
		sc.Cut()
		require.Empty(t, sc.IDs())
		require.NoError(t, receipt.Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 200), sc.IDs())
	})
}

func TestLargeTransactionWithAnUnsendableEndCommitsNothing(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.offline("transaction=on;auto_flush_rows=4;", func(s *sender.Sender) {
			for id := range int64(200) {
				paddedRow(sc.Rig, s, id, 64<<10)
			}
			require.NoError(t, s.Table("prices").DecimalColumnFromString("price", "1.5").AtNow(sc.Ctx))
			require.NoError(t, s.Flush(sc.Ctx))
			sc.Publish(s, 200, 201)
		})
		require.ErrorContains(t, s.Drain(sc.Ctx), "decimals need line protocol version 3")
		require.Equal(t, []int64{200}, sc.IDs())
	}, qwptest.WithRelease("9.0.2"))
}

func TestBacklogSurvivesAChangeOfScheme(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		confs := []string{sc.Server.Conf(), sc.HTTPConf(), sc.Server.Conf()}
		for i := range int64(2) {
			sc.Stop()
			s := sc.openConf(confs[i] + sceneSlot)
			sc.Publish(s, 100*i, 100*i+100)
			require.NoError(t, s.Close(sc.Ctx))
			require.NoError(t, sc.Restart())

			s = sc.openConf(confs[i+1] + sceneSlot)
			require.NoError(t, s.Drain(sc.Ctx))
			require.NoError(t, s.Close(sc.Ctx))
		}
		require.Equal(t, rig.Range(0, 200), sc.IDs())
	})
}

func TestRequestsShrinkToTheLimitOfAProxy(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		var large sender.Receipt
		s := sc.offline("", func(s *sender.Sender) {
			for id := int64(0); id < 3000; id += 10 {
				sc.Publish(s, id, id+10)
			}
			large = sc.Publish(s, 3000, 3900)
			sc.Publish(s, 3900, 3910)
		})
		require.NoError(t, s.Drain(sc.Ctx))
		require.NoError(t, large.Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 3910), sc.IDs())
		mixed := rig.Rejection(t, sc.Publish(s, 5000, 5900, 5900).Wait(sc.Ctx))
		require.Equal(t, rejection.SchemaMismatch, mixed.Category)
		require.NoError(t, s.Close(sc.Ctx))

		s = sc.openHTTP("transaction=on;")
		e := rig.Rejection(t, sc.Publish(s, 4000, 4900).Wait(sc.Ctx))
		require.Equal(t, rejection.TooLarge, e.Category)
		require.ElementsMatch(t, rig.Range(5900, 5901, 4000, 4900), sc.archivedIDs(), "a transaction is never divided")
	}, qwptest.WithHiddenMessageSize(8<<10))
}

func TestGzipIsUsedIfTheServerTakesIt(t *testing.T) {
	for release, compressed := range map[string]bool{"9.3.4": true, "9.0.2": false} {
		inScene(t, func(t *testing.T, sc *scene) {
			s := sc.openHTTP("compression=gzip;")
			require.NoError(t, sc.publishPadded(s, 0, 100, 1000).Wait(sc.Ctx))
			require.Equal(t, rig.Range(0, 100), sc.IDs())
			require.Equal(t, compressed, sc.bytesWritten() < 10_000, release)
		}, qwptest.WithRelease(release))
	}
}

// beyondOldServers has a row for each thing that some server cannot take.
var beyondOldServers = map[string]func(sc *scene, s *sender.Sender) error{
	"arrays need": func(sc *scene, s *sender.Sender) error {
		return s.Table("odd").Float64Array1DColumn("a", []float64{1}).AtNow(sc.Ctx)
	},
	"decimals need": func(sc *scene, s *sender.Sender) error {
		return s.Table("odd").DecimalColumnFromString("d", "1.5").AtNow(sc.Ctx)
	},
	"would round": func(sc *scene, s *sender.Sender) error {
		require.NoError(sc.T, s.Table("fine").Int64Column("n", 1).AtNano(sc.Ctx, time.Unix(1, 1000)))
		return s.Table("fine").Int64Column("n", 1).AtNano(sc.Ctx, time.Unix(1, 1001))
	},
}

func TestValueThatTheServerCannotTakeIsABadRowOnceThatIsKnown(t *testing.T) {
	for reason, write := range beyondOldServers {
		inScene(t, func(t *testing.T, sc *scene) {
			s := sc.offline("reject_scope=rows;", func(s *sender.Sender) {
				sc.Write(s, 0, 5)
				require.NoError(t, write(sc, s), "the server's version is not known yet")
			})
			e := rig.Rejection(t, s.Drain(sc.Ctx))
			require.Equal(t, rejection.Archived, e.Outcome)
			require.EqualValues(t, 1, e.RowCount)
			require.ErrorContains(t, e, reason)
			require.Contains(t, fmt.Sprint(sc.archives()[0].Record), reason)

			err := write(sc, s)
			require.ErrorIs(t, err, sender.ErrInvalidRow)
			require.ErrorContains(t, err, reason)
			require.NoError(t, sc.Publish(s, 5, 6).Wait(sc.Ctx))
			require.Equal(t, rig.Range(0, 6), sc.IDs())
		}, qwptest.WithRelease("8.x"))
	}
}

func TestColumnsAreCheckedForNanosecondsToo(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.openHTTP("")
		times := []int64{1000, 2000, 3000, 4000, 5000, 6001, 7000}
		n, err := s.WriteColumns(sc.Ctx, "fine", sender.Int64s("n", times), sender.TimesNano(times))
		require.ErrorIs(t, err, sender.ErrInvalidRow)
		require.Equal(t, 5, n)
	}, qwptest.WithRelease("9.0.2"))
}

func TestRowsThatNoLineCanCarryAreBadRows(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		sc.Stop()
		s := sc.openHTTP("")
		require.ErrorIs(t, s.Table("t").BinaryColumn("b", []byte{1}).AtNow(sc.Ctx), sender.ErrInvalidRow)
		require.ErrorIs(t, s.Table("t").BinaryColumn("b", nil).AtNow(sc.Ctx), sender.ErrInvalidRow)
		values := []int64{1, 2, 3, 4, 5, 6}
		nulls := []bool{4: true, 5: false}
		n, err := s.WriteColumns(sc.Ctx, "t", sender.Int64s("id", values).WithNulls(nulls), sender.TimesMicro(values))
		require.ErrorIs(t, err, sender.ErrInvalidRow)
		require.Equal(t, 4, n)
		require.NoError(t, s.Table("t").BinaryColumn("b", nil).Int64Column("id", 1).AtNow(sc.Ctx))
	})
}

func TestUpgradeOfTheServerIsNoticed(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.openHTTP("")
		write := beyondOldServers["arrays need"]
		require.ErrorIs(t, write(sc, s), sender.ErrInvalidRow)
		sc.Stop()
		require.NoError(t, sc.Restart(qwptest.WithRelease("9.3.4")))
		time.Sleep(2 * time.Second)
		require.NoError(t, write(sc, s))
		require.NoError(t, s.Drain(sc.Ctx))
	}, qwptest.WithRelease("8.x"))
}

func TestVersionThatTheServerLacksIsAnError(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		_, err := tryConf(sc.Rig, sc.HTTPConf()+sceneSlot+"protocol_version=3;")
		require.ErrorContains(t, err, "versions [1 2], and protocol_version is 3")
	}, qwptest.WithRelease("9.0.2"))
}

func TestServerWithoutQWPSuggestsHTTP(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		_, err := tryConf(sc.Rig, sc.Server.Conf())
		require.ErrorContains(t, err, "use http::")
	}, qwptest.WithRelease("9.3.4"))
}

func TestPuzzlingRefusalsAreExplained(t *testing.T) {
	for _, c := range []struct {
		status     qwp.Status
		text, want string
	}{
		{qwp.StatusInternalError, "failed to create table update details for: t", "the table is missing"},
		{qwp.StatusWriteError, "type coercion from VARCHAR to LONG is not supported [column=n]", "QuestDB 9.4"},
		{qwp.StatusParseError, "invalid schema mode", "QuestDB is 9.4.0"},
	} {
		inScene(t, func(t *testing.T, sc *scene) {
			s := sc.openConf(sc.Server.Conf() + "on_server_error=reject_and_continue;")
			sc.RejectNext(c.status, c.text)
			require.ErrorContains(t, sc.Publish(s, 0, 1).Wait(sc.Ctx), c.want)
		})
	}
}

func TestColumnNamedLikeTheDesignatedTimestampIsExplained(t *testing.T) {
	for _, scheme := range []string{"ws", "http"} {
		inScene(t, func(t *testing.T, sc *scene) {
			_, rest, _ := strings.Cut(sc.HTTPConf(), "::")
			s := sc.openConf(scheme + "::" + rest)
			require.NoError(t, s.Table("new").Int64Column("n", 1).AtNow(sc.Ctx))
			require.NoError(t, s.Drain(sc.Ctx))
			require.NoError(t, s.Table("new").TimestampColumn("timestamp", time.Now()).AtServerTime(sc.Ctx))
			require.NoError(t, s.Drain(sc.Ctx))
			require.Zero(t, sc.logged("designated timestamp, and the row"))

			for _, other := range []string{"a", "b"} {
				require.NoError(t, s.Table("new").Int64Column("Timestamp", 1).Int64Column(other, 1).AtNow(sc.Ctx))
			}
			require.ErrorContains(t, s.Drain(sc.Ctx), "give its value to At", scheme)
			require.Equal(t, 1, sc.logged("designated timestamp, and the row"))
		})
	}
}

// Rows with the server's time are packed a flush at a time, and each flush a table at a time.
func TestRowThatTheServerNamesIsTracedInAKeptTransaction(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		s := connectConf(in.Rig, in.HTTPConf()+"transaction=on;auto_flush_rows=2;auto_flush_interval=off;")
		for range 5 {
			for range 2 {
				require.NoError(t, s.Table(rig.Table).Int64Column("n", 1).AtServerTime(in.Ctx))
				require.NoError(t, s.Table(brokenTable).StringColumn("n", "guest").AtServerTime(in.Ctx))
			}
			require.Contains(t, rig.Rejection(t, s.Drain(in.Ctx)).Message, "row 2 of the batch")
		}
	})
}
