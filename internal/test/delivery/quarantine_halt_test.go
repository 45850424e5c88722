package delivery

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
	"github.com/qferry/qferry/sf"
)

// The fatal row is kept back with others of its table: in a stretch if it has the table's
// fault, and otherwise ahead of the rows that wait for one.
func TestHaltAmongKeptRowsIsOverTheFlushThatSkipTakes(t *testing.T) {
	const fatal, end = 90, 101
	for _, keys := range []string{"", "reject_scope=rows;", "transaction=on;"} {
		for _, n := range []string{"guest", ""} {
			t.Run(fmt.Sprint(keys, n), func(t *testing.T) {
				inIncident(t, slowLink, func(t *testing.T, in *incident) {
					dir := t.TempDir()
					keys := "sf_dir=" + dir + ";sf_max_segment_bytes=32k;" + keys
					s := in.Connect(keys, in.dial)
					in.refuseIf(func(row qwp.Row) bool { return row.Get("id").Int64() == fatal }, qwptest.Action{Reject: qwp.StatusParseError})
					in.mixedFlushes(s, 0, fatal)
					in.write(s, brokenTable, fatal, n)
					culprit := in.publish(s)
					for id := int64(fatal + 1); id < end; id++ {
						in.write(s, brokenTable, id, "guest")
						in.publish(s)
					}
					err := culprit.Wait(in.Ctx)
					require.ErrorIs(t, err, sender.ErrHalted)
					halt := rig.Rejection(t, err)
					require.Equal(t, []int64{culprit.From, culprit.To, culprit.From - 1}, []int64{halt.From, halt.To, s.Stats().ResolvedFSN})
					require.Error(t, s.Close(in.Ctx))

					skipped, err := sf.Skip(in.Ctx, filepath.Join(dir, "default"), "")
					require.NoError(t, err)
					require.Equal(t, rejection.ParseError, skipped.Category)
					require.Equal(t, []int64{fatal}, rig.RejectedIDs(t, skipped))
					require.NotErrorIs(t, in.Connect(keys, in.dial).Drain(in.Ctx), sender.ErrHalted)
					require.True(t, slices.IsSorted(in.IDs()))
				})
			})
		}
	}
}

func TestRefusalThatWouldHaltButDoesNotRecurStrandsNoKeptRow(t *testing.T) {
	inIncident(t, slowLink, func(t *testing.T, in *incident) {
		s := in.open(sceneSlot)
		last := in.mixedFlushes(s, 0, 90)
		require.NoError(t, in.Wait(in.Ctx, func() bool { return len(in.arrived(88)) > 0 }))
		require.Greater(t, s.Stats().BacklogRows, int64(2))
		var refused atomic.Bool
		in.Intercept(func(qwptest.Request) qwptest.Action {
			if refused.Swap(true) {
				return qwptest.Action{}
			}
			return qwptest.Action{Reject: qwp.StatusParseError}
		})
		require.Equal(t, rejection.SchemaMismatch, rig.Rejection(t, last.Wait(in.Ctx)).Category)
		require.True(t, refused.Load())
		in.requireEachOnce(90)
	})
}
