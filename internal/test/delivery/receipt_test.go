package delivery

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

// ended returns a cancelled context, with which a wait gives its answer without waiting.
func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// positionsOf waits for a receipt, and returns the positions of each of its rejections.
func (sc *scene) positionsOf(r sender.Receipt) (all [][]int) {
	sc.T.Helper()
	rejections, err := r.WaitSettled(sc.Ctx)
	require.NoError(sc.T, err)
	for _, rej := range rejections {
		positions, known := r.Positions(rej)
		require.True(sc.T, known, "%v", rej)
		all = append(all, positions)
	}
	return all
}

func TestWaitHasNoRejectionUntilAllIsSettled(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("auto_flush_rows=2;")
		require.NoError(t, rig.BadRow(sc.Ctx, s, 0))
		sc.Write(s, 1, 4)
		require.NoError(t, sc.WaitRows(sc.Ctx, rig.Table, 2))
		sc.Stall()
		receipt := sc.Publish(s, 4, 6, 6)

		soFar, unsettled := receipt.WaitSettled(ended())
		require.Len(t, soFar, 1)
		for i, err := range []error{unsettled, receipt.Wait(ended()), s.Drain(ended())} {
			require.Equal(t, context.Canceled, err, i)
		}

		sc.Resume()
		require.Same(t, soFar[0], receipt.Wait(sc.Ctx))
		require.Equal(t, [][]int{{0, 1}, {6}}, sc.positionsOf(receipt))
		require.NoError(t, s.Drain(sc.Ctx), "both have been returned")
	})
}

func TestCloseLeavesAReceiptUnsettled(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open("auto_flush_rows=1;")
		require.NoError(t, rig.BadRow(sc.Ctx, s, 0))
		synctest.Wait()
		sc.Stop()
		receipt := sc.Publish(s, 1, 3)
		require.Error(t, s.Drain(ended()))
		require.EqualValues(t, 1, rig.Rejection(t, s.Close(sc.Ctx)).RowCount, "Drain has kept it")
		require.Equal(t, sender.ErrClosed, receipt.Wait(sc.Ctx))
	})
}

func TestHaltSettlesNothing(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		receipt := sc.Publish(sc.open(sceneSlot+"on_schema_error=terminal;"), 0, 1, 1)
		rejections, err := receipt.WaitSettled(sc.Ctx)
		require.Empty(t, rejections)
		require.ErrorIs(t, err, sender.ErrHalted)
		_, known := receipt.Positions(rig.Rejection(t, err))
		require.False(t, known)
		require.NoError(t, receipt.WaitDurable(sc.Ctx), "the rows are in the slot")
	})
}

func TestReceiptOfAFailedPublishFails(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSmall + "auto_flush_rows=4;sf_append_deadline_millis=10;")
		sc.Stall()
		_, _ = sc.fill(s, 0)
		receipt, err := s.Publish(sc.Ctx)
		require.ErrorIs(t, err, sender.ErrBackpressure)
		sc.Resume()
		require.NoError(t, s.Drain(sc.Ctx))

		_, settled := receipt.WaitSettled(sc.Ctx)
		for i, got := range []error{receipt.Wait(sc.Ctx), settled, receipt.WaitDurable(sc.Ctx)} {
			require.ErrorIs(t, got, err, i)
		}
		require.NotContains(t, map[sender.Receipt]bool{{}: true}, receipt, "receipts can be compared")
	})
}

type order struct {
	ID   int64     `qdb:"id"`
	Host string    `qdb:"host,symbol"`
	N    *string   `qdb:"n"`
	Time time.Time `qdb:",timestamp"`
}

// writeSome writes a few rows of one table in one of the three ways, from id on, and
// returns how many.
func (in *incident) writeSome(rng *rand.Rand, s *sender.Sender, id int64) int64 {
	table := []string{rig.Table, brokenTable, "ORDERS"}[rng.IntN(3)]
	n := []int64{1, 1, 2, 6}[rng.IntN(4)]
	var orders []order
	var hosts, texts []string
	var times []time.Time
	var good []bool
	for i := range n {
		o := order{ID: id + i, Host: rig.Host(id + i), Time: rig.Time(id + i)}
		text := ""
		if table != rig.Table && rng.IntN(3) == 0 {
			text = "guest"
			o.N = &text
		}
		orders, hosts, texts = append(orders, o), append(hosts, o.Host), append(texts, text)
		times, good = append(times, o.Time), append(good, text == "")
	}
	var err error
	switch rng.IntN(4) {
	case 0:
		_, err = s.WriteColumns(in.Ctx, table, sender.Int64s("id", rig.Range(id, id+n)), sender.Symbols("host", hosts),
			sender.Strings("n", texts).WithNulls(good), sender.Times(times))
	case 1:
		structs, _ := sender.NewTable[order](table)
		_, err = structs.Write(in.Ctx, s, orders...)
	case 2: // a row that is not taken, and one whose type starts another block
		require.ErrorIs(in.T, s.Table("elsewhere").Symbol("s", "\xff").AtNow(in.Ctx), sender.ErrInvalidRow)
		require.NoError(in.T, s.Table(table).Int64Column("id", id).Symbol("host", hosts[0]).Int64Column("n", 1).At(in.Ctx, times[0]))
		return 1
	default:
		for i, text := range texts {
			in.write(s, table, id+int64(i), text)
		}
	}
	require.NoError(in.T, err)
	return n
}

func TestPositionsAreThoseOfTheRejectedRows(t *testing.T) {
	for _, keys := range []string{
		"", "quarantine=off;", "reject_scope=rows;", "reject_scope=rows;dlq=off;", "transaction=on;", "reject_scope=rows;auto_flush=off;",
	} {
		t.Run(keys, func(t *testing.T) {
			inIncident(t, slowLink, func(t *testing.T, in *incident) {
				if !strings.Contains(keys, "auto_flush") {
					keys += "auto_flush_rows=11;"
				}
				s := in.open(sceneSlot + keys)
				rng := rand.New(rand.NewPCG(1, 2))
				firstIDs := map[sender.Receipt]int64{}
				id := int64(0)
				for range 30 {
					first := id
					for range 1 + rng.IntN(25) {
						id += in.writeSome(rng, s, id)
						time.Sleep(time.Duration(rng.IntN(20)) * time.Millisecond)
					}
					firstIDs[in.publish(s)] = first
				}

				var rejected []int64
				for receipt, first := range firstIDs {
					positions := in.positionsOf(receipt)
					rejections, _ := receipt.WaitSettled(ended())
					for i, rej := range rejections {
						var ids []int64
						for _, position := range positions[i] {
							ids = append(ids, first+int64(position))
						}
						require.Equal(t, slices.Sorted(slices.Values(rig.RejectedIDs(t, rej))), ids)
						rejected = append(rejected, ids...)
					}
				}
				require.NotEmpty(t, rejected)
				all := slices.Concat(in.IDs(), in.idsIn(brokenTable), rejected)
				require.Equal(t, rig.Range(0, id), slices.Sorted(slices.Values(all)))
			}, qwptest.WithMaxMessageSize(1024))
		})
	}
}

func TestPositionsOfRowsThatWereDropped(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSmall + "sf_when_full=drop_oldest;auto_flush_rows=4;")
		sc.Stop()
		const each = 30 // so that a drop takes parts of several receipts
		var receipts []sender.Receipt
		for id := int64(0); id < 20*each; id += each {
			receipts = append(receipts, sc.Publish(s, id, id+each))
		}
		synctest.Wait() // a request that has yet to fail may still hold rows that were dropped
		require.NoError(t, sc.Restart())

		var dropped []int64
		for i, receipt := range receipts {
			for _, position := range slices.Concat(sc.positionsOf(receipt)...) {
				dropped = append(dropped, int64(i*each+position))
			}
		}
		require.NotEmpty(t, dropped)
		require.Equal(t, rig.Range(0, 20*each), append(dropped, sc.IDs()...))
	})
}

func TestPositionsAfterARollback(t *testing.T) {
	for keys, known := range map[string]bool{"auto_flush_rows=2;transaction=on;": true, "auto_flush=off;": true, "auto_flush_rows=2;": false} {
		inScene(t, func(t *testing.T, sc *scene) {
			s := sc.open(keys)
			sc.Write(s, 0, 3)
			require.NoError(t, s.Rollback())
			receipt := sc.Publish(s, 3, 4, 4)
			positions, got := receipt.Positions(rig.Rejection(t, receipt.Wait(sc.Ctx)))
			require.Equal(t, known, got, keys)
			if known {
				require.Equal(t, []int{0, 1}, positions)
			}
			require.Equal(t, [][]int{{0}}, sc.positionsOf(sc.Publish(s, 0, 0, 5)), "the next receipt starts afresh")
		})
	}
}

func TestPositionsStartAfterAFlushWhoseWaitFailed(t *testing.T) {
	for _, flush := range []func(*sender.Sender, context.Context) error{(*sender.Sender).Sync, (*sender.Sender).Drain} {
		inScene(t, func(t *testing.T, sc *scene) {
			s := sc.open("reject_scope=rows;")
			sc.Stall()
			sc.Write(s, 0, 5)
			require.ErrorIs(t, flush(s, ended()), context.Canceled)
			receipt := sc.Publish(s, 5, 7, 7)
			sc.Resume()
			require.Equal(t, [][]int{{2}}, sc.positionsOf(receipt))
		})
	}
}

func TestPositionsStartWithEachLease(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		p := sc.poolOfOne("reject_scope=rows;")
		s, err := p.Borrow(sc.Ctx)
		require.NoError(t, err)
		sc.Write(s, 0, 5)
		require.NoError(t, s.Close(sc.Ctx))

		var receipt sender.Receipt
		sc.Stall()
		require.NoError(t, p.Do(sc.Ctx, func(s *sender.Sender) error {
			receipt = sc.Publish(s, 5, 7, 7)
			return nil
		}))
		sc.Resume()
		require.Equal(t, [][]int{{2}}, sc.positionsOf(receipt))
	})
}
