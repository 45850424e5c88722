package delivery

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// withLimits runs a test whose sender starts offline, knowing no limit. Restart
// brings up a server that takes 1500 bytes, and says so or does not.
func withLimits(t *testing.T, keys string, test func(t *testing.T, r *rig.Rig, s *sender.Sender)) {
	for name, limit := range map[string]qwptest.Option{
		"advertised": qwptest.WithMaxMessageSize(1500), "hidden": qwptest.WithHiddenMessageSize(1500),
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(t *testing.T, r *rig.Rig) {
				r.Stop()
				test(t, r, connectConf(r, r.Conf()+"sf_dir=/sf;sf_max_segment_bytes=64k;"+keys))
			}, limit)
		})
	}
}

func TestStoredFrameIsCutAgain(t *testing.T) {
	rig.OnlyQWP(t, "groups that are cut into messages")
	withLimits(t, "", func(t *testing.T, r *rig.Rig, s *sender.Sender) {
		var commits rig.Recorder[int]
		r.Publish(s, 0, 400)
		r.Publish(s, 400, 402) // it fits, but its symbols come after a dictionary that does not
		require.NoError(t, r.Restart(qwptest.WithCommitHook(func(rows []qwp.Row) { commits.Add(len(rows)) })))
		require.NoError(t, s.Drain(r.Ctx))
		require.Equal(t, []int{400, 2}, commits.All())

		connections := r.Stats().Connections
		receipt := r.Publish(s, 402, 800)
		require.Greater(t, receipt.To, receipt.From, "new frames keep to the limit")
		require.NoError(t, receipt.Wait(r.Ctx))
		require.Equal(t, rig.Range(0, 800), r.IDs())
		require.Equal(t, connections, r.Stats().Connections)
	})
}

func TestTransactionStaysWholeWhenCutAgain(t *testing.T) {
	rig.OnlyQWP(t, "groups that are cut into messages")
	withLimits(t, "transaction=on;auto_flush_rows=150;", func(t *testing.T, r *rig.Rig, s *sender.Sender) {
		var commits rig.Recorder[int]
		bad := r.Publish(s, 0, 399, 399)
		good := r.Publish(s, 400, 800)
		require.NoError(t, r.Restart(qwptest.WithCommitHook(func(rows []qwp.Row) { commits.Add(len(rows)) })))
		require.Equal(t, rig.Range(0, 400), rig.RejectedIDs(t, rig.Rejection(t, bad.Wait(r.Ctx))))
		require.NoError(t, good.Wait(r.Ctx))
		require.Equal(t, []int{400}, commits.All())
		require.Equal(t, rig.Range(400, 800), r.IDs())
	})
}

func TestRowThatCannotFitRejectsItsGroup(t *testing.T) {
	rig.OnlyQWP(t, "groups that are cut into messages")
	for keys, delivered := range map[string][]int64{
		"":                                  rig.Range(0, 5, 11, 15),
		"transaction=on;auto_flush_rows=2;": rig.Range(0, 5, 11, 15),
		"reject_scope=rows;":                rig.Range(0, 10, 11, 15),
	} {
		t.Run(keys, func(t *testing.T) {
			withLimits(t, keys, func(t *testing.T, r *rig.Rig, s *sender.Sender) {
				r.Publish(s, 0, 5)
				r.Write(s, 5, 10)
				paddedRow(r, s, 10, 5000)
				bad := r.Publish(s, 0, 0)
				after := r.Publish(s, 11, 15)
				require.NoError(t, r.Restart())
				e := rig.Rejection(t, bad.Wait(r.Ctx))
				require.Equal(t, rejection.TooLarge, e.Category)
				require.Equal(t, rejection.Archived, e.Outcome)
				require.Len(t, rig.RejectedIDs(t, e), 15-len(delivered))
				require.NoError(t, after.Wait(r.Ctx))
				require.Equal(t, delivered, r.IDs())
				rig.Balanced(t, s.Stats())
			})
		})
	}
}

func TestSymbolThatCannotFitHoldsUpNoOtherRow(t *testing.T) {
	withLimits(t, "", func(t *testing.T, r *rig.Rig, s *sender.Sender) {
		require.NoError(t, s.Table(rig.Table).Symbol("host", strings.Repeat("x", 3000)).AtNow(r.Ctx))
		bad := r.Publish(s, 0, 0)
		after := r.Publish(s, 0, 10)
		require.NoError(t, r.Restart())
		require.Equal(t, rejection.TooLarge, rig.Rejection(t, bad.Wait(r.Ctx)).Category)
		require.NoError(t, after.Wait(r.Ctx))
		require.NoError(t, r.Publish(s, 10, 20).Wait(r.Ctx))
		require.Equal(t, rig.Range(0, 20), r.IDs())
	})
}

func TestDictionaryLargerThanTheLimitIsRegisteredAgain(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		s := r.Connect("")
		require.NoError(t, r.Publish(s, 0, 1500).Wait(r.Ctx)) // 500 symbols
		r.Cut()
		require.NoError(t, r.Publish(s, 0, 1).Wait(r.Ctx))
		require.Equal(t, rig.Range(0, 1500, 0, 1), r.IDs())
		require.EqualValues(t, 2, r.Stats().Connections)
	}, qwptest.WithMaxMessageSize(1024))
}

func TestPiecesOfOneFrameAreNoReplay(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		r.Stop()
		s := r.Connect("initial_connect_retry=async;")
		for id := range int64(12) {
			paddedRow(r, s, id, 50_000) // more in all than one write takes
		}
		receipt := r.Publish(s, 0, 0)
		require.NoError(t, r.Restart())
		require.NoError(t, receipt.Wait(r.Ctx))
		require.Zero(t, s.Stats().FramesReplayed)
	}, qwptest.WithMaxMessageSize(64<<10), qwptest.WithoutRows())
}

// The server closes the connection on a fragment.
func TestLargestMessageIsOneWebSocketFrame(t *testing.T) {
	rig.OnlyQWP(t, "groups that are cut into messages")
	r := rig.New(t, qwptest.WithMaxMessageSize(16<<20), qwptest.WithoutRows())
	s := r.Connect("auto_flush=off;")
	paddedRow(r, s, 0, 2<<20-4096)
	require.NoError(t, s.Drain(r.Ctx))
	stats := r.Stats()
	require.EqualValues(t, 1, stats.Messages)
	require.InDelta(t, 2<<20, stats.Bytes, 4096)
}

func TestFullDictionaryNeverBlocksTheProducer(t *testing.T) {
	rig.OnlyQWP(t, "a dictionary for each connection")
	withServer(t, func(t *testing.T, r *rig.Rig) {
		var deltas rig.Recorder[bool]
		r.Intercept(func(req qwptest.Request) qwptest.Action {
			deltas.Add(req.Message.Flags&qwp.FlagDeltaSymbols != 0)
			return qwptest.Action{}
		})
		s := connectConf(r, r.Conf()+"sf_dir=/sf;sf_max_segment_bytes=4k;auto_flush_rows=9;", func(c *config.Config) { c.MaxSymbols = 10 })
		r.Stall()
		require.Zero(t, elapsed(func() { r.Publish(s, 0, 90) })) // 30 symbols
		r.Resume()
		require.NoError(t, s.Drain(r.Ctx))
		require.Contains(t, deltas.All(), false)

		// The slot is empty, so a new dictionary begins, on the same connection.
		for from := int64(90); from < 108; from += 6 {
			require.NoError(t, r.Publish(s, from, from+6).Wait(r.Ctx))
			synctest.Wait()
		}
		require.True(t, deltas.All()[len(deltas.All())-1])
		r.Cut()
		time.Sleep(time.Second)
		require.NoError(t, r.Publish(s, 108, 110).Wait(r.Ctx))
		require.Equal(t, rig.Range(0, 110), r.IDs())
	})
}
