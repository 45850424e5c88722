package delivery

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

func awaitHangUp(t *testing.T, events *eventLog) error {
	t.Helper()
	return events.Await(t, func(e sender.ConnectionEvent) bool { return e.Kind == sender.Disconnected }).Err
}

// onFirstConn applies an action to the first connection's messages.
func onFirstConn(r *rig.Rig, a qwptest.Action) {
	r.Intercept(func(req qwptest.Request) qwptest.Action {
		if req.Conn > 1 {
			return qwptest.Action{}
		}
		return a
	})
}

func TestDeadLinkIsAbandonedAfterTheAckTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		kill func(*rig.Rig)
		size int
	}{
		"answers only pings": {func(r *rig.Rig) { onFirstConn(r, qwptest.Action{Silent: true}) }, 10},
		"stops reading":      {func(r *rig.Rig) { r.Stall() }, 300_000}, // more than the socket takes
		"partition":          {func(r *rig.Rig) { r.Net.BlackHole(r.Addr(), true) }, 10},
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(t *testing.T, r *rig.Rig) {
				r.Net.SetBuffer(8 << 10)
				next := rig.New(t, qwptest.WithListener(r.Net.Listen))
				var events eventLog
				s := connectConf(r, r.Conf(next.Server), events.option(), r.Handler())
				time.Sleep(100 * time.Second) // idle time does not count
				c.kill(r)
				paddedRow(r, s, 0, c.size)
				receipt := r.Publish(s, 0, 0)
				require.InDelta(t, 60, elapsed(func() { require.NoError(t, receipt.Wait(r.Ctx)) }).Seconds(), 0.5)
				require.ErrorContains(t, awaitHangUp(t, &events), "ack_timeout_millis")
				require.Equal(t, rig.Range(0, 1), next.IDs())
				synctest.Wait() // for the handler
				require.Len(t, r.Reports.All(), 1)
			})
		})
	}
}

func TestTrickleOfRowsDoesNotHideASilentServer(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		onFirstConn(r, qwptest.Action{Silent: true})
		s := r.Connect("ack_timeout_millis=8000;")
		for id := range int64(13) {
			r.Publish(s, id, id+1)
			time.Sleep(time.Second)
		}
		require.Equal(t, rig.Range(0, 13), r.IDs(), "within one and a half timeouts")
	})
}

func TestSlowLinkIsKept(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		r.Net.SetBuffer(1 << 10)
		s := r.Connect("ack_timeout_millis=2000;")
		r.Throttle(2000)
		for id := range int64(3) {
			paddedRow(r, s, id, 20_000) // five timeouts each
			require.NoError(t, s.Flush(r.Ctx))
		}
		require.Greater(t, elapsed(func() { require.NoError(t, s.Drain(r.Ctx)) }), 29*time.Second)
		require.Equal(t, rig.Range(0, 3), r.IDs())
		require.EqualValues(t, 1, r.Stats().Connections)
	})
}

func TestSlowLinkBehindALargeBufferGetsThrough(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		s := r.Connect("ack_timeout_millis=2000;sf_max_segment_bytes=64k;")
		r.Throttle(3000)
		paddedRow(r, s, 0, 20_000) // one write takes it all, and it needs 7 s
		require.NoError(t, s.Drain(r.Ctx))
		require.EqualValues(t, 4, r.Stats().Connections, "they were given 2, 2, 4 and 8 s")
	})
}

func TestSlowServerIsKept(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		onFirstConn(r, qwptest.Action{Delay: 25 * time.Second})
		s := r.Connect("")
		for id := range int64(10) {
			r.Publish(s, id, id+1)
			time.Sleep(10 * time.Second)
		}
		require.NoError(t, s.Drain(r.Ctx))
		require.Equal(t, rig.Range(0, 10), r.IDs())
		require.EqualValues(t, 1, r.Stats().Connections)
	})
}

func TestKeepalivesHoldAnIdleConnection(t *testing.T) {
	rig.OnlyQWP(t, "pings")
	for keys, pings := range map[string]int64{"": 36, "ack_timeout_millis=3600000;": 9} {
		withServer(t, func(t *testing.T, r *rig.Rig) {
			s := r.Connect(keys)
			require.NoError(t, r.Publish(s, 0, 1).Wait(r.Ctx))
			time.Sleep(9*time.Minute + time.Second)
			require.Equal(t, qwptest.Stats{Connections: 1, Open: 1, Messages: 1, Bytes: r.Stats().Bytes, Pings: pings}, r.Stats())
		})
	}
}

// A bubble's clock moves only when all are asleep, so any polling would show.
func TestRowsAndAcksWaitForNoTimer(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		s := r.Connect("")
		for id := range int64(5) {
			time.Sleep(1234567 * time.Microsecond)
			require.Zero(t, elapsed(func() { require.NoError(t, r.Publish(s, id, id+1).Wait(r.Ctx)) }))
		}
	})
}

func TestStallOutlastsAReconnectToASilentServer(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		r.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Silent: true} })
		s := r.Connect("")
		receipt := r.Publish(s, 0, 1)
		time.Sleep(90 * time.Second)
		stats := s.Stats()
		require.True(t, stats.Connected)
		require.ErrorContains(t, stats.Stall, "no progress")

		r.Intercept(nil)
		require.NoError(t, receipt.Wait(r.Ctx))
		require.NoError(t, s.Stats().Stall)
	})
}

func TestFramesArePipelined(t *testing.T) {
	rig.OnlyQWP(t, "several messages in flight")
	withServer(t, func(t *testing.T, r *rig.Rig) {
		onFirstConn(r, qwptest.Action{Silent: true})
		s := r.Connect("auto_flush_rows=1;")
		for id := range int64(100) {
			r.Write(s, id, id+1)
			time.Sleep(10 * time.Millisecond) // so that it is not merged
		}
		require.EqualValues(t, 100, r.Stats().Messages)
		require.EqualValues(t, 1, r.Stats().Connections, "they went without an ack, on the first connection")
	})
}

func TestLastOKIsReadAfterAWriteError(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		dialer, breakWrites := breakableWrites(r)
		onFirstConn(r, qwptest.Action{Delay: time.Second})
		s := r.Connect("", dialer)
		r.Publish(s, 0, 5)
		synctest.Wait()
		breakWrites()
		require.Less(t, elapsed(func() { require.NoError(t, r.Publish(s, 5, 10).Wait(r.Ctx)) }), 6*time.Second)
		require.Equal(t, rig.Range(0, 10), r.IDs())
	})
}

func TestFailedKeepaliveEndsTheConnection(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		dialer, breakWrites := breakableWrites(r)
		s := r.Connect("", dialer)
		breakWrites()
		time.Sleep(30 * time.Second)
		require.Zero(t, elapsed(func() { require.NoError(t, r.Publish(s, 0, 5).Wait(r.Ctx)) }))
	}, qwptest.WithIdleTimeout(time.Hour))
}

func TestReplyToWhatWasNeverSentTrimsNothing(t *testing.T) {
	for name, reply := range map[string][]byte{
		"the next message": (&qwp.Response{Sequence: 1}).Append(nil),
		"far ahead":        (&qwp.Response{Sequence: math.MaxInt64}).Append(nil),
		"negative":         (&qwp.Response{Sequence: -1}).Append(nil),
		"a refusal":        (&qwp.Response{Status: qwp.StatusSchemaMismatch, Sequence: 1}).Append(nil),
		"garbage":          {0, 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(t *testing.T, r *rig.Rig) {
				onFirstConn(r, qwptest.Action{Reply: reply, Silent: true})
				s := r.Connect("", r.Handler())
				require.NoError(t, r.Publish(s, 0, 5).Wait(r.Ctx))
				require.Equal(t, rig.Range(0, 5), r.IDs())
				synctest.Wait() // for the handler
				require.Len(t, r.Reports.All(), 1)
				require.Equal(t, rejection.Stalled, r.Reports.All()[0].Outcome)
				require.NoError(t, s.Stats().Stall)
			})
		})
	}
}

func TestAckForAFrameThatPacingHoldsBackTrimsNothing(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		r.Stop()
		onFirstConn(r, qwptest.Action{Reply: (&qwp.Response{Sequence: 9}).Append(nil), Silent: true})
		s := r.Connect("sf_max_send_rate=100;auto_flush_rows=1;initial_connect_retry=async;")
		receipt := r.Publish(s, 0, 10)
		require.NoError(t, r.Restart())
		require.NoError(t, receipt.Wait(r.Ctx))
		require.Equal(t, rig.Range(0, 10), r.IDs())
	})
}

func TestStrayReplyWithNothingPendingLeavesNoStall(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		ok := (&qwp.Response{}).Append(nil)
		onFirstConn(r, qwptest.Action{Reply: ok, Reject: qwp.StatusInternalError, AfterCommit: true})
		s := r.Connect("")
		require.NoError(t, r.Publish(s, 0, 5).Wait(r.Ctx))
		time.Sleep(time.Second)
		require.EqualValues(t, 2, r.Stats().Connections)
		require.NoError(t, s.Stats().Stall)
	})
}

func TestSendRatePacesCatchingUp(t *testing.T) {
	withServer(t, func(t *testing.T, r *rig.Rig) {
		s := r.Connect("sf_max_send_rate=10k;ack_timeout_millis=1000;auto_flush_rows=1;")
		time.Sleep(time.Minute) // which earns no burst
		for id := range int64(5) {
			paddedRow(r, s, id, 20<<10)
		}
		require.InDelta(t, 10, elapsed(func() { require.NoError(t, s.Drain(r.Ctx)) }).Seconds(), 0.2)
		require.EqualValues(t, 1, r.Stats().Connections)
	})
}
