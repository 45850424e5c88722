package replay_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/replay"
)

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// This test measures the whole process, so it is not parallel. The server shares
// that heap, and refuses the transaction so as not to store it.
func TestATransactionIsNotHeldInMemory(t *testing.T) {
	srv, err := qwptest.Start(qwptest.WithoutRows())
	require.NoError(t, err)
	defer srv.Stop()
	srv.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Reject: qwp.StatusSchemaMismatch} })
	conf := srv.Conf()
	if rig.OverHTTP() {
		conf = srv.HTTPConf()
	}
	messages := make([][]qwp.Row, 200)
	message := rows(0, 1000)
	for i := range messages {
		messages[i] = message
	}
	path, err := save(t.TempDir(), 1, rejection.SchemaMismatch, qwp.FlagDeferCommit, messages...)
	require.NoError(t, err)

	before := liveHeap()
	var peak int64
	results, err := replay.Run(t.Context(), conf, path, replay.Options{}, watchTail(func([]byte) { peak = max(peak, liveHeap()) }))
	require.NoError(t, err)
	require.EqualValues(t, 200_000, results[0].Refused)
	require.Positive(t, peak, "the heap was never measured")
	require.Less(t, peak-before, int64(32<<20))
}
