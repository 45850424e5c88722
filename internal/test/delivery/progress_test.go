package delivery

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/replay"
)

const (
	briefTimeout     = 2 * time.Second
	briefTimeoutKeys = "ack_timeout_millis=2000;on_poison=reject_and_continue;"
)

// rejectedArchives returns a folder with that many archives of two good rows
// each, from id 0 on. Replay reads only the real disk.
func rejectedArchives(t *testing.T, r *rig.Rig, archives int64) (dir string) {
	t.Helper()
	dir = t.TempDir()
	s := r.Connect("sf_max_segment_bytes=32k;dlq_dir=" + dir + ";")
	for n := range archives {
		r.RejectNext(qwp.StatusSchemaMismatch, "")
		require.NotEmpty(t, rig.Rejection(t, r.Publish(s, 2*n, 2*n+2).Wait(r.Ctx)).Path)
	}
	require.NoError(t, s.Close(r.Ctx))
	return dir
}

// deliverers each deliver the rows from 0 up to 4, as two small messages in turn.
// They call arm before the first of those.
var deliverers = map[string]func(t *testing.T, r *rig.Rig, keys string, arm func()){
	"sender": func(t *testing.T, r *rig.Rig, keys string, arm func()) {
		s := r.Connect(keys)
		arm()
		require.NoError(t, r.Publish(s, 0, 2).Wait(r.Ctx))
		require.NoError(t, r.Publish(s, 2, 4).Wait(r.Ctx))
	},
	"isolation": func(t *testing.T, r *rig.Rig, keys string, arm func()) {
		s := r.Connect(keys + "reject_scope=rows;")
		rig.OnlyQWP(t, "refusals that name no row")
		r.RejectNext(qwp.StatusSchemaMismatch, "")
		arm()
		require.NoError(t, r.Publish(s, 0, 4).Wait(r.Ctx))
	},
	"replay": func(t *testing.T, r *rig.Rig, keys string, arm func()) {
		dir := rejectedArchives(t, r, 2)
		arm()
		results, err := replay.Run(r.Ctx, r.Conf()+keys, dir, replay.Options{}, r.Options()...)
		require.NoError(t, err)
		require.Len(t, results, 2)
		require.True(t, results[0].Complete && results[1].Complete, "%+v", results)
	},
}

// A tappedListener lets a test write to the server's end of the latest connection.
type tappedListener struct {
	net.Listener
	latest *atomic.Pointer[net.Conn]
}

func (l tappedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.latest.Store(&conn)
	}
	return conn, err
}

// tapServer restarts the server, and returns what finds its end of the latest connection.
func tapServer(r *rig.Rig) (latest func() net.Conn) {
	var conn atomic.Pointer[net.Conn]
	require.NoError(r.T, r.Restart(qwptest.WithListener(func(addr string) (net.Listener, error) {
		ln, err := r.Net.Listen(addr)
		return tappedListener{ln, &conn}, err
	})))
	return func() net.Conn { return *conn.Load() }
}

// repeatReply writes a short reply to conn ten times a second, until that fails
// or half a minute has passed.
func repeatReply(conn net.Conn, reply qwp.Response) {
	const finalBinaryFrame = 0x82
	payload := reply.Append(nil)
	frame := slices.Concat([]byte{finalBinaryFrame, byte(len(payload))}, payload)
	for range 300 {
		if _, err := conn.Write(frame); err != nil {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func TestRepliesThatSayNothingNewAreNoProgress(t *testing.T) {
	rig.OnlyQWP(t, "durable acks")
	const durable = "request_durable_ack=on;"
	firstCommit := []qwp.TableTxn{{Name: rig.Table, Txn: 1}}
	for name, c := range map[string]struct {
		keys  string
		reply qwp.Response
	}{
		"old OK":                   {"", qwp.Response{Status: qwp.StatusOK, Sequence: 0}},
		"old OK with durable acks": {durable, qwp.Response{Status: qwp.StatusOK, Sequence: 0, Tables: firstCommit}},
		"empty durable ack":        {durable, qwp.Response{Status: qwp.StatusDurableAck}},
		"old durable ack":          {durable, qwp.Response{Status: qwp.StatusDurableAck, Tables: firstCommit}},
	} {
		for who, deliver := range deliverers {
			t.Run(name+" to "+who, func(t *testing.T) {
				withServer(t, func(t *testing.T, r *rig.Rig) {
					latest := tapServer(r)
					var lasted time.Duration // the connection, after its second message
					var repeater sync.WaitGroup
					defer repeater.Wait()
					var once sync.Once
					ignoreSecondMessage := func(req qwptest.Request) (action qwptest.Action) {
						if req.Sequence == 1 {
							once.Do(func() {
								action.Silent = true
								conn := latest()
								repeater.Go(func() { lasted = elapsed(func() { repeatReply(conn, c.reply) }) })
							})
						}
						return action
					}
					deliver(t, r, briefTimeoutKeys+c.keys, func() { r.Intercept(ignoreSecondMessage) })
					repeater.Wait()
					require.InDelta(t, 1.3, lasted.Seconds()/briefTimeout.Seconds(), 0.4, "in timeouts")
					require.Equal(t, rig.Range(0, 4), r.IDs())
				}, qwptest.WithDurableAcks(0))
			})
		}
	}
}

func TestSmallFrameWhoseCommitOutlastsTheTimeoutIsDelivered(t *testing.T) {
	for who, commit := range map[string]time.Duration{"sender": 3 * briefTimeout, "isolation": 3 * briefTimeout, "replay": 3 * briefTimeout / 2} {
		t.Run(who, func(t *testing.T) {
			withServer(t, func(t *testing.T, r *rig.Rig) {
				deliverers[who](t, r, briefTimeoutKeys, func() {
					r.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Delay: commit} })
				})
				require.Subset(t, r.IDs(), rig.Range(0, 4))
				require.LessOrEqual(t, r.RowCount(rig.Table), 4*8, "each try that timed out has committed too")
			})
		})
	}
}

func TestOrderlyCloseBlamesNoRowsInReplay(t *testing.T) {
	rig.OnlyQWP(t, "Close frames")
	const normalClosure, goingAway = 1000, 1001
	for _, code := range []int{normalClosure, goingAway} {
		for _, isolate := range []bool{false, true} {
			t.Run(fmt.Sprint(code, " isolate ", isolate), func(t *testing.T) {
				withServer(t, func(t *testing.T, r *rig.Rig) {
					dir := rejectedArchives(t, r, 1)
					var tries atomic.Int64
					r.Intercept(func(qwptest.Request) qwptest.Action {
						tries.Add(1)
						return qwptest.Action{CloseCode: code}
					})
					results, err := replay.Run(r.Ctx, r.Conf()+"max_frame_rejections=3;", dir, replay.Options{Isolate: isolate}, r.Options()...)
					require.Len(t, results, 1)
					require.Zero(t, results[0].Refused)
					require.Error(t, err)
					require.EqualValues(t, 3, tries.Load())
				})
			})
		}
	}
}

func TestCancelledReplaySendsNoMore(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		dir := t.TempDir()
		s := r.Connect("dlq_dir=" + dir + ";")
		r.RejectNext(qwp.StatusSchemaMismatch, "")
		require.Error(t, r.Publish(s, 0, 64).Wait(r.Ctx))

		r.Intercept(func(req qwptest.Request) qwptest.Action {
			if hasRow(req, 32) {
				return qwptest.Action{Reject: qwp.StatusSchemaMismatch}
			}
			return qwptest.Action{}
		})
		ctx, cancel := context.WithCancel(r.Ctx)
		_, err := replay.Run(ctx, r.Conf(), dir, replay.Options{Isolate: true, Progress: func(replay.Result) { cancel() }}, r.Options()...)
		require.ErrorIs(t, err, context.Canceled)
		synctest.Wait()
		require.Equal(t, rig.Range(0, 32), r.IDs())
	})
}

func TestReplayDoesNotSearchABatchThatLacksAPermission(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		dir := rejectedArchives(t, r, 1)
		r.DenyInserts(rig.Table, true)
		before := r.Stats().Messages
		results, err := replay.Run(r.Ctx, r.Conf(), dir, replay.Options{Isolate: true}, r.Options()...)
		require.NoError(t, err)
		require.EqualValues(t, 2, results[0].Refused)
		require.EqualValues(t, 1, r.Stats().Messages-before)
	})
}
