package sf_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/internal/test/testenv"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/segment"
	"github.com/qferry/qferry/sender"
	"github.com/qferry/qferry/sf"
)

func keysFor(slot string) string {
	return "sf_dir=" + filepath.Dir(slot) + ";sf_max_segment_bytes=512;auto_flush_interval=off;close_flush_timeout_millis=0;"
}

// backlog returns a closed slot with rows 0 to 99 in ten frames.
func backlog(t *testing.T) (r *rig.Rig, slot string) {
	r, slot = rig.New(t), filepath.Join(t.TempDir(), "default")
	r.RefuseUpgrades(503, 0)
	s := r.Connect(keysFor(slot) + "auto_flush_rows=10;sf_max_total_bytes=1m;")
	r.Publish(s, 0, 100)
	require.NoError(t, s.Close(r.Ctx))
	r.RefuseUpgrades(0, 0)
	return r, slot
}

func rowsOf(t *testing.T, slot string) (ids []int64, damage []sf.Damage) {
	for row, err := range sf.Rows(slot) {
		if d, ok := errors.AsType[sf.Damage](err); ok {
			damage = append(damage, d)
			continue
		}
		require.NoError(t, err)
		ids = append(ids, rig.ID(t, row))
	}
	return ids, damage
}

// snapshot returns the time and content of everything below dir.
func snapshot(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			data, _ := os.ReadFile(path) // none for a folder
			all[path] = info.ModTime().String() + string(data)
		}
		return err
	}))
	return all
}

func edit(t *testing.T, path string, change func([]byte)) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	change(data)
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func segments(t *testing.T, slot string) []string {
	files, err := filepath.Glob(filepath.Join(slot, "*.sfa"))
	require.NoError(t, err)
	return files
}

func copyOf(t *testing.T, dir string) string {
	to := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

func TestFindAndInspect(t *testing.T) {
	_, slot := backlog(t)
	require.NoError(t, os.Mkdir(filepath.Join(slot, "..", "other"), 0o700))
	for _, dir := range []string{slot, filepath.Dir(slot)} {
		slots, err := sf.Find(dir)
		require.NoError(t, err)
		require.Equal(t, []string{slot}, slots)
	}
	st, err := sf.Inspect(slot)
	require.NoError(t, err)
	require.Positive(t, st.Bytes)
	require.WithinDuration(t, time.Now(), st.Oldest, time.Hour)
	require.Equal(t, sf.Status{
		To: 9, Rows: 100, Bytes: st.Bytes, Oldest: st.Oldest, DiskBytes: int64(512 * len(segments(t, slot))), MaxBytes: 1 << 20,
	}, st)

	_, err = sf.Inspect(filepath.Join(slot, "missing"))
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestInspectionFindsDamageAndNeverWrites(t *testing.T) {
	r, slot := backlog(t)
	first := segments(t, slot)[0]
	edit(t, first, func(b []byte) { b[100] ^= 1 })
	edit(t, filepath.Join(slot, ".symbol-dict"), func(b []byte) { b[12] ^= 1 })
	require.NoError(t, os.Remove(filepath.Join(slot, ".lock")))
	require.NoError(t, os.WriteFile(filepath.Join(slot, ".ack-watermark.tmp"), nil, 0o600))
	before := snapshot(t, slot)

	frame := sf.Damage{File: filepath.Base(first), Rows: 10}
	st, err := sf.Verify(r.Ctx, slot)
	require.NoError(t, err)
	require.Equal(t, []sf.Damage{{File: ".symbol-dict", To: -1}, frame}, st.Damage)
	ids, damage := rowsOf(t, slot)
	require.Equal(t, rig.Range(10, 100), ids)
	require.Equal(t, []sf.Damage{frame}, damage)
	_, err = sf.Inspect(slot)
	require.NoError(t, err)
	require.Equal(t, before, snapshot(t, slot))

	ctx, cancel := context.WithCancel(r.Ctx)
	cancel()
	_, err = sf.Verify(ctx, slot)
	require.ErrorIs(t, err, context.Canceled)
}

// Work in proportion to the gap would never end.
func TestHugeClaimedGapIsOneDamage(t *testing.T) {
	r, slot := backlog(t)
	require.NoError(t, os.Remove(filepath.Join(slot, ".qferry-index")))
	edit(t, slices.Max(segments(t, slot)), func(b []byte) { b[14] = 0x7f })
	st, err := sf.Verify(r.Ctx, slot)
	require.NoError(t, err)
	require.Len(t, st.Damage, 1)
	require.Greater(t, st.Damage[0].To, int64(1)<<54)

	_, err = sf.Drain(r.Ctx, r.Conf(), slot, nil, rig.Quiet())
	require.NoError(t, err)
	require.Equal(t, rig.Range(0, 100), r.IDs())
}

func TestInspectionOfABusySlot(t *testing.T) {
	r, slot := rig.New(t), filepath.Join(t.TempDir(), "default")
	s := r.Connect(keysFor(slot) + "sf_max_total_bytes=8k;transaction=on;auto_flush_rows=2;")
	ctx, cancel := context.WithCancel(r.Ctx)
	var producer sync.WaitGroup
	defer producer.Wait()
	defer cancel()
	producer.Go(func() {
		// Of each ten ids, five are rolled back and five committed.
		var err error
		for id := int64(0); err == nil; id++ {
			if err = errors.Join(ctx.Err(), rig.Row(ctx, s, id)); err == nil && id%10 == 4 {
				err = s.Rollback()
			} else if err == nil && id%10 == 9 {
				err = s.Flush(ctx)
			}
		}
		if !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
	for looks := 0; (looks < 100 || r.RowCount(rig.Table) < 250) && !t.Failed(); looks++ {
		st, err := sf.Inspect(slot)
		if looks%2 == 0 {
			st, err = sf.Verify(r.Ctx, slot)
		}
		require.NoError(t, err)
		require.True(t, st.Held && st.PID == os.Getpid() && !st.Unclean && st.Damage == nil, "%+v", st)
		ids, damage := rowsOf(t, slot)
		require.Empty(t, damage)
		require.True(t, slices.IsSorted(ids), ids)
		require.False(t, slices.ContainsFunc(ids, func(id int64) bool { return id%10 < 5 }), ids)
	}
}

func TestDrain(t *testing.T) {
	r, slot := backlog(t)
	r.RefuseUpgrades(503, 0)
	_, err := sf.Drain(r.Ctx, r.Conf(), slot, nil, rig.Quiet())
	require.Error(t, err, "an unreachable server")
	holder := r.Connect(keysFor(slot))
	_, err = sf.Drain(r.Ctx, r.Conf(), slot, nil, rig.Quiet())
	require.ErrorIs(t, err, sender.ErrSlotLocked)
	require.NoError(t, holder.Close(r.Ctx))
	_, err = sf.Drain(r.Ctx, r.Conf(), t.TempDir(), nil, rig.Quiet())
	require.ErrorContains(t, err, "not a slot")

	r.RefuseUpgrades(0, 0)
	var last sender.Stats
	stats, err := sf.Drain(r.Ctx, r.Conf()+"sender_id=ignored;", slot, func(s sender.Stats) { last = s }, rig.Quiet())
	require.NoError(t, err)
	require.EqualValues(t, 100, stats.RowsAcked)
	require.EqualValues(t, 100, last.RowsAcked)
	require.Equal(t, rig.Range(0, 100), r.IDs())
	require.Empty(t, segments(t, slot))
}

func TestDrainUnderThePresetDoesNotWaitForAServerThatIsDown(t *testing.T) {
	r, slot := backlog(t)
	conf := r.Conf() + "preset=unattended;"
	r.RefuseUpgrades(503, 0)
	_, err := sf.Drain(r.Ctx, conf, slot, nil, rig.Quiet())
	require.ErrorContains(t, err, "503")

	r.RefuseUpgrades(0, 0)
	_, err = sf.Drain(r.Ctx, conf, slot, nil, rig.Quiet())
	require.NoError(t, err)
	require.Equal(t, rig.Range(0, 100), r.IDs())
}

func TestSkippedRowsAreNotRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, slot := rig.InMemory(t), filepath.Join(t.TempDir(), "default")
		s := r.Connect(keysFor(slot) + "on_schema_error=terminal;")
		require.ErrorIs(t, r.Publish(s, 0, 3, 3).Wait(r.Ctx), sender.ErrHalted)
		require.ErrorIs(t, s.Close(r.Ctx), sender.ErrHalted)
		report, err := sf.Skip(r.Ctx, slot, "")
		require.NoError(t, err)
		require.Equal(t, rejection.SchemaMismatch, report.Category)

		s = r.Connect(keysFor(slot) + "dlq_retry=on;")
		require.Error(t, r.Publish(s, 10, 13, 13).Wait(r.Ctx))
		time.Sleep(5 * time.Minute)
		require.Equal(t, rig.Range(10, 13), slices.Sorted(slices.Values(r.IDs())))
	})
}

func TestSkipFreesAHaltedSlot(t *testing.T) {
	r, slot := backlog(t)
	r.RefuseUpgrades(503, 0)
	s := r.Connect(keysFor(slot))
	r.Publish(s, 100, 101, 101)
	r.Publish(s, 102, 110)
	require.NoError(t, s.Close(r.Ctx))
	r.RefuseUpgrades(0, 0)
	conf := r.Conf() + "on_schema_error=terminal;"
	_, err := sf.Drain(r.Ctx, conf, slot, nil, rig.Quiet())
	require.ErrorIs(t, err, sender.ErrHalted)
	st, err := sf.Inspect(slot)
	require.NoError(t, err)
	require.Equal(t, rejection.SchemaMismatch, st.Halt.Category)

	report, err := sf.Skip(r.Ctx, slot, "")
	require.NoError(t, err)
	require.Equal(t, rig.Range(100, 102), rig.RejectedIDs(t, report))
	st, err = sf.Inspect(slot)
	require.NoError(t, err)
	require.Nil(t, st.Halt)
	_, err = sf.Drain(r.Ctx, conf, slot, nil, rig.Quiet())
	require.NoError(t, err)
	require.Equal(t, rig.Range(0, 100, 102, 110), r.IDs())
	_, err = sf.Skip(r.Ctx, slot, "")
	require.ErrorContains(t, err, "no pending frames")
}

func TestUnknownVersionIsRefusedUntouched(t *testing.T) {
	r, slot := backlog(t)
	edit(t, segments(t, slot)[1], func(b []byte) { b[4] = 2 })
	before := snapshot(t, slot)
	_, err := sf.Inspect(slot)
	require.ErrorIs(t, err, segment.ErrVersion)
	_, err = sf.Drain(r.Ctx, r.Conf(), slot, nil, rig.Quiet())
	require.ErrorIs(t, err, segment.ErrVersion)
	after, pid := snapshot(t, slot), filepath.Join(slot, ".lock.pid")
	after[pid] = before[pid]
	require.Equal(t, before, after)
}

func TestSlotsOfTheOfficialGoClientVerify(t *testing.T) {
	for _, name := range []string{"go-main", "go-pr64"} {
		st, err := sf.Verify(t.Context(), copyOf(t, testenv.SharedFile(t, "slots/"+name+"/default")))
		require.NoError(t, err)
		require.EqualValues(t, 1200, st.Rows)
		require.Empty(t, st.Damage)
	}
}

func TestDrainThatRunsOutOfTimeRepeatsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rows = 5000
		r, slot := rig.InMemory(t), filepath.Join(t.TempDir(), "default")
		r.RefuseUpgrades(503, 0)
		s := r.Connect("sf_dir=" + filepath.Dir(slot) + ";auto_flush_rows=10;close_flush_timeout_millis=0;")
		r.Publish(s, 0, rows)
		require.NoError(t, s.Close(r.Ctx))
		r.RefuseUpgrades(0, 0)

		r.Net.SetRate(r.Addr(), 16<<10)
		ctx, cancel := context.WithTimeout(r.Ctx, 4*time.Second)
		defer cancel()
		_, err := sf.Drain(ctx, r.Conf(), slot, nil, r.Options()...)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		time.Sleep(time.Minute) // whatever was written arrives
		_, err = sf.Drain(r.Ctx, r.Conf(), slot, nil, r.Options()...)
		require.NoError(t, err)
		require.Equal(t, rig.Range(0, rows), r.IDs())
	})
}
