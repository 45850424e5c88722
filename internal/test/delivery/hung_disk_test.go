package delivery

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/sender"
)

// hang makes operations of one kind on paths that contain part wait for release.
// reached is closed when the first does.
func hang(disk *crashfs.FS, kind crashfs.Kind, part string) (reached <-chan struct{}, release func()) {
	first, released := make(chan struct{}), make(chan struct{})
	noteFirst := sync.OnceFunc(func() { close(first) })
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == kind && strings.Contains(op.Path, part) {
			noteFirst()
			<-released
		}
		return nil
	})
	return first, func() { close(released) }
}

// requireGivesUp checks that a Close with a context of a second returns its error,
// after the grace that disk work gets.
func (sc *scene) requireGivesUp(closeIt func(context.Context) error) {
	sc.T.Helper()
	ctx, cancel := context.WithTimeout(sc.Ctx, time.Second)
	defer cancel()
	took := elapsed(func() { require.ErrorIs(sc.T, closeIt(ctx), context.DeadlineExceeded) })
	require.LessOrEqual(sc.T, took, 4*time.Second+100*time.Millisecond)
}

func TestCloseWithUnflushedRowsObeysItsContextOnAHungDisk(t *testing.T) {
	for name, c := range map[string]struct {
		keys string
		kind crashfs.Kind
		part string
	}{
		"a new symbol":        {"", crashfs.Write, ".symbol-dict"},
		"a sync":              {"sf_durability=flush;", crashfs.Sync, ".sfa"},
		"an open transaction": {"transaction=on;", crashfs.Rename, "rejected"},
	} {
		for _, owner := range []string{"sender", "lease", "pool"} {
			t.Run(name+" of a "+owner, func(t *testing.T) {
				inScene(t, func(t *testing.T, sc *scene) {
					sc.Stop()
					keys := sceneSlot + c.keys + "auto_flush=off;close_flush_timeout_millis=0;"
					var s *sender.Sender
					var p *pool.Pool
					slot := "default"
					if owner == "sender" {
						s = sc.open(keys)
					} else {
						var err error
						p, slot = sc.poolOfOne(keys), "default-0"
						s, err = p.Borrow(sc.Ctx)
						require.NoError(t, err)
					}
					flushed := sc.Publish(s, 0, 3)
					sc.Write(s, 3, 6)
					synctest.Wait()
					_, release := hang(sc.disk, c.kind, c.part)
					if owner == "pool" {
						sc.requireGivesUp(p.Close)
					} else {
						sc.requireGivesUp(s.Close)
					}
					if owner != "lease" {
						require.ErrorIs(t, flushed.Wait(sc.Ctx), sender.ErrClosed)
					}

					release()
					if p != nil {
						require.NoError(t, p.Close(sc.Ctx))
					}
					synctest.Wait()
					require.NoError(t, sc.Restart())
					next := sc.open(sceneSlot + "sender_id=" + slot + ";")
					require.NoError(t, next.Drain(sc.Ctx))
					require.Zero(t, s.Stats().RowsLost)
					require.EqualValues(t, 6, int64(sc.RowCount(rig.Table))+s.Stats().RowsRejected, "the rows were saved in the end")
				})
			})
		}
	}
}

// The timer holds a lock while it hangs, which would stop a bubble's clock.
func TestCloseObeysItsContextWhileTheIdleTimerHangs(t *testing.T) {
	t.Parallel()
	r, disk := rig.New(t), crashfs.New()
	s := r.Connect(sceneSlot+"auto_flush_interval=1;", rig.OnDisk(disk))
	reached, release := hang(disk, crashfs.Reserve, ".sfa")
	r.Write(s, 0, 1)
	<-reached
	ctx, cancel := context.WithCancel(r.Ctx)
	cancel()
	require.ErrorIs(t, s.Close(ctx), context.Canceled)
	release()
	require.NoError(t, s.Close(r.Ctx))
	require.EqualValues(t, 1, s.Stats().RowsPublished)
}

func TestCloseObeysItsContextWhileAnOrphanHangs(t *testing.T) {
	inScene(t, func(_ *testing.T, sc *scene) {
		sc.leaveBacklog(slowRate, time.Second, "orphan")
		reached, release := hang(sc.disk, crashfs.List, "orphan")
		defer release()
		s := sc.open(sceneSlot + "drain_orphans=on;")
		<-reached
		sc.requireGivesUp(s.Close)
	})
}

// Each call here has to wait, and so to look at its context.
func TestNilContextIsTheBackground(t *testing.T) {
	var none context.Context
	inScene(t, func(t *testing.T, sc *scene) {
		sc.limitLink(10*time.Millisecond, 0)
		s, err := sender.Connect(none, sc.Conf()+sceneSmall+"auto_flush_rows=10;", sc.Options()...)
		require.NoError(t, err)
		for id := range int64(500) {
			require.NoError(t, rig.Row(none, s, id))
		}
		ids := rig.Range(0, 3000)
		_, err = s.WriteColumns(none, "columns", sender.Int64s("id", ids))
		require.NoError(t, err)
		require.Positive(t, s.Stats().BackpressureWaits)
		require.NoError(t, s.Drain(none))
		require.NoError(t, rig.Row(none, s, 500))
		receipt, err := s.Publish(none)
		require.NoError(t, err)
		require.NoError(t, receipt.Wait(none))
		require.NoError(t, s.Close(none))

		p, err := pool.Open(none, sc.Conf(), sc.Options()...)
		require.NoError(t, err)
		require.NoError(t, p.Do(none, func(s *sender.Sender) error { return rig.Row(none, s, 501) }))
		require.NoError(t, p.Drain(none))
		require.NoError(t, p.Close(none))
		require.Equal(t, rig.Range(0, 502), sc.IDs())
		require.Equal(t, len(ids), sc.RowCount("columns"))
	})
}
