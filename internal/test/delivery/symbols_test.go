package delivery

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

func TestTenRowsOnANewConnectionCostLittleWhateverTheDictionary(t *testing.T) {
	const keys = sceneSlot + "auto_flush=off;"
	// Each delivers the rows from 10 up to 20, of which the first has an old symbol.
	for name, c := range map[string]struct {
		keys    string
		deliver func(t *testing.T, sc *scene, s *sender.Sender)
	}{
		"reconnect": {deliver: func(t *testing.T, sc *scene, s *sender.Sender) {
			sc.Cut()
			require.NoError(t, sc.Publish(s, 10, 20).Wait(sc.Ctx))
		}},
		"restart": {deliver: func(t *testing.T, sc *scene, s *sender.Sender) {
			require.NoError(t, s.Close(sc.Ctx))
			require.NoError(t, sc.Publish(sc.open(keys), 10, 20).Wait(sc.Ctx))
		}},
		"restart with a backlog": {deliver: func(t *testing.T, sc *scene, s *sender.Sender) {
			sc.Stop()
			sc.Publish(s, 10, 20)
			require.NoError(t, s.Close(sc.Ctx))
			require.NoError(t, sc.Restart())
			require.NoError(t, sc.open(keys).Drain(sc.Ctx))
		}},
		"rejection": {deliver: func(t *testing.T, sc *scene, s *sender.Sender) {
			sc.rejectEach(s, 99, 100)
			require.NoError(t, sc.Publish(s, 10, 20).Wait(sc.Ctx))
		}},
		"isolation": {keys: "reject_scope=rows;", deliver: func(t *testing.T, sc *scene, s *sender.Sender) {
			sc.Publish(s, 10, 15, 99)
			require.NoError(t, sc.Publish(s, 15, 20).Wait(sc.Ctx))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, size := range []int{4 << 10, 32 << 10, 1 << 20} {
				inScene(t, func(t *testing.T, sc *scene) {
					s := sc.open(keys + c.keys)
					sc.Publish(s, 0, 10)
					sc.growDictionary(s, size)
					before := sc.bytesWritten()
					c.deliver(t, sc, s)
					time.Sleep(time.Minute) // an idle connection earns no dictionary
					require.Equal(t, rig.Range(0, 20), sc.IDs())
					require.Less(t, sc.bytesWritten()-before, int64(16<<10), "with a dictionary of %d bytes", size)
				})
			}
		})
	}
}

func TestFlappingLinkThatCanCarryAFrameBlamesNoRow(t *testing.T) {
	inScene(t, func(t *testing.T, sc *scene) {
		s := sc.open(sceneSlot + "on_poison=reject_and_continue;")
		sc.growDictionary(s, 256<<10)
		sc.limitLink(20*time.Millisecond, 32<<10)
		sc.Net.Cut(sc.Addr())
		receipt := sc.Publish(s, 0, 1)
		for range 30 {
			time.Sleep(2 * time.Second)
			sc.Net.Cut(sc.Addr())
		}
		require.Zero(t, s.Stats().BacklogRows)
		require.NoError(t, receipt.Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 1), sc.IDs())
	})
}

func usesDictionary(req qwptest.Request) bool { return req.Message.Flags&qwp.FlagDeltaSymbols != 0 }

func TestRowsPayForTheOldDictionaryUntilTheConnectionHasIt(t *testing.T) {
	rig.OnlyQWP(t, "a dictionary for each connection")
	const dictionary, rows, rowSize = 256 << 10, 1000, 1 << 10
	for name, keys := range map[string]string{"batches": "auto_flush=off;", "transactions": "transaction=on;auto_flush_rows=4;"} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(t *testing.T, sc *scene) {
				s := sc.open(keys)
				sc.growDictionary(s, dictionary)
				sc.Cut()
				requests := sc.recordMessages()
				for id := int64(0); id < rows; id += 10 {
					require.NoError(t, sc.publishPadded(s, id, id+10, rowSize).Wait(sc.Ctx))
				}
				require.Equal(t, rig.Range(0, rows), sc.IDs())
				require.EqualValues(t, 2, sc.Stats().Connections)

				var symbolBytes, rowBytes int
				for _, req := range requests.All() {
					for _, symbol := range req.Message.Delta {
						symbolBytes += len(symbol)
					}
					for _, block := range req.Message.Blocks {
						rowBytes += block.RowCount * rowSize
					}
					// Half a byte for each byte of rows, with slack, and one step ahead at most.
					require.LessOrEqual(t, symbolBytes, 8<<10+64<<10+rowBytes*2/3, "after %d bytes of rows", rowBytes)
					if rowBytes > 3*dictionary {
						require.True(t, usesDictionary(req), "after %d bytes of rows", rowBytes)
					}
				}
				require.Less(t, symbolBytes, dictionary+16<<10, "each symbol is registered once")
			})
		})
	}
}

func TestConnectionThatWasThereFromTheStartAlwaysUsesTheDictionary(t *testing.T) {
	rig.OnlyQWP(t, "a dictionary for each connection")
	inScene(t, func(t *testing.T, sc *scene) {
		requests := sc.recordMessages()
		s := sc.open("transaction=on;auto_flush_rows=4;")
		sc.growDictionary(s, 256<<10)
		sc.Write(s, 100, 110) // these symbols get into the dictionary, and into no frame that is sent
		require.NoError(t, s.Rollback())
		time.Sleep(time.Minute)
		require.NoError(t, sc.Publish(s, 0, 110).Wait(sc.Ctx))
		require.Equal(t, rig.Range(0, 110), sc.IDs())
		for _, req := range requests.All() {
			require.True(t, usesDictionary(req), "message %d", req.Sequence)
		}
	})
}
