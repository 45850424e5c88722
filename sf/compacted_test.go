package sf_test

import (
	"context"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/sf"
)

func compactedFiles(t *testing.T, slot string) []string {
	files, err := filepath.Glob(filepath.Join(slot, "*.sfc"))
	require.NoError(t, err)
	return files
}

// tableRows returns the ids that sf.Rows finds in rig.Table, where there is no damage.
func tableRows(t *testing.T, slot string, each func()) (ids []int64) {
	for row, err := range sf.Rows(slot) {
		require.NoError(t, err)
		if row.Table == rig.Table {
			ids = append(ids, rig.ID(t, row))
		}
		each()
	}
	return ids
}

func TestACompactedSlotIsInspectedSkippedAndDrained(t *testing.T) {
	slot := filepath.Join(copyOf(t, "testdata/v2"), "default")
	st, err := sf.Inspect(slot)
	require.NoError(t, err)
	require.EqualValues(t, 3002+300, st.Rows)
	require.Less(t, st.DiskBytes, st.Bytes)

	report, err := sf.Skip(t.Context(), slot, "")
	require.NoError(t, err)
	require.Equal(t, []int64{8}, rig.RejectedIDs(t, report))
	require.Equal(t, rig.Range(9, 3010), tableRows(t, slot, func() {}))

	r := rig.New(t)
	_, err = sf.Drain(r.Ctx, r.Conf(), slot, nil, rig.Quiet())
	require.NoError(t, err)
	require.Equal(t, rig.Range(9, 3010), r.IDs())
	require.Empty(t, slices.Concat(compactedFiles(t, slot), segments(t, slot)))
}

func TestADrainThatGetsNowhereCompactsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, slot := rig.InMemory(t), filepath.Join(t.TempDir(), "default")
		r.Stop()
		s := r.Connect(offlineKeys(slot) + "sf_compact=off;")
		r.Write(s, 0, 1000)
		require.NoError(t, s.Close(r.Ctx))

		ctx, cancel := context.WithTimeout(r.Ctx, time.Minute)
		defer cancel()
		stats, err := sf.Drain(ctx, r.Conf()+"initial_connect_retry=async;", slot, nil, r.Options()...)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.EqualValues(t, 1000, stats.BacklogRows)
		require.Empty(t, compactedFiles(t, slot))
	})
}

func TestVerifyTellsOfDamageThatParityMends(t *testing.T) {
	for _, off := range []int{20, -20} { // in the header, and in the parity itself
		slot := filepath.Join(copyOf(t, "testdata/v2"), "default")
		file := compactedFiles(t, slot)[0]
		edit(t, file, func(data []byte) { data[(len(data)+off)%len(data)] ^= 1 })
		st, err := sf.Verify(t.Context(), slot)
		require.NoError(t, err)
		require.Equal(t, []sf.Damage{{File: filepath.Base(file), To: -1}}, st.Damage)
		require.Equal(t, []string{filepath.Base(file)}, st.Mended)
		require.Equal(t, rig.Range(8, 3010), tableRows(t, slot, func() {}))
	}
}

// offlineKeys make a sender that has no server compact as it writes, whenever it is at its cap.
func offlineKeys(slot string) string {
	return "sf_dir=" + filepath.Dir(slot) + ";sf_max_segment_bytes=16k;auto_flush_rows=1;close_flush_timeout_millis=0;" +
		"sf_append_deadline_millis=0;sf_max_total_bytes=256k;"
}

// No time passes in the bubble, so nothing is compacted until the writes reach the cap.
func TestRowsFollowsFramesThatAreCompactedWhileItReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, slot := rig.InMemory(t), filepath.Join(t.TempDir(), "default")
		r.RefuseUpgrades(503, 0)
		s := r.Connect(offlineKeys(slot))
		r.Write(s, 0, 2000)
		second := segments(t, slot)[1]
		next := int64(2000)
		ids := tableRows(t, slot, func() {
			for slices.Contains(segments(t, slot), second) && next < 20_000 {
				r.Write(s, next, next+100)
				next += 100
			}
		})
		require.NoFileExists(t, second)
		require.Equal(t, rig.Range(0, 2000), ids)
	})
}

func TestInspectingBesideACompactingSenderMissesNothing(t *testing.T) {
	r, slot := rig.New(t), filepath.Join(t.TempDir(), "default")
	r.RefuseUpgrades(503, 0)
	s := r.Connect(offlineKeys(slot))
	r.Write(s, 0, 1)
	done := make(chan error, 1)
	var producer sync.WaitGroup
	defer producer.Wait()
	producer.Go(func() {
		var err error
		for id := int64(1); id < 15_000 && err == nil; id++ {
			err = rig.Row(r.Ctx, s, id)
		}
		done <- err
	})
	for len(done) == 0 {
		flushed := s.Stats().BacklogRows
		st, err := sf.Inspect(slot)
		require.NoError(t, err)
		require.Empty(t, st.Damage)
		require.Zero(t, st.From)
		require.Equal(t, st.To+1, st.Rows)
		require.GreaterOrEqual(t, st.Rows, flushed)
	}
	require.NoError(t, <-done)
	require.NotEmpty(t, compactedFiles(t, slot))
}

func TestABacklogOfVersion1IsCompacted(t *testing.T) {
	slot := filepath.Join(copyOf(t, "testdata/v1"), "default")
	old := segments(t, slot)
	r := rig.New(t)
	r.RefuseUpgrades(503, 0)
	s := r.Connect(offlineKeys(slot))
	r.Write(s, 30, 5000)
	require.NotSubset(t, segments(t, slot), old[:1])
	r.RefuseUpgrades(0, 0)
	require.NoError(t, s.Drain(r.Ctx))
	require.Equal(t, rig.Range(10, 5000), r.IDs())
}
