package qwptest_test

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

func TestIntercept(t *testing.T) {
	for name, tc := range map[string]struct {
		action qwptest.Action
		want   []string
		ids    []int64
	}{
		"accept":        {qwptest.Action{}, []string{"OK 2 t=3"}, []int64{0, 1, 2}},
		"reject":        {qwptest.Action{Reject: 0x55, Text: "no"}, []string{"OK 0 t=1", "Status(0x55) 1 no"}, []int64{0}},
		"reject late":   {qwptest.Action{Reject: qwp.StatusInternalError, AfterCommit: true}, []string{"OK 0 t=1", "INTERNAL_ERROR 1"}, []int64{0, 1}},
		"drop":          {qwptest.Action{Drop: true}, []string{"OK 0 t=1", "end"}, []int64{0}},
		"drop late":     {qwptest.Action{Drop: true, AfterCommit: true}, []string{"OK 0 t=1", "end"}, []int64{0, 1}},
		"close late":    {qwptest.Action{CloseCode: 1011, AfterCommit: true}, []string{"OK 0 t=1", "close 1011", "end"}, []int64{0, 1}},
		"silent":        {qwptest.Action{Silent: true}, []string{"OK 0 t=1"}, []int64{0}},
		"delay":         {qwptest.Action{Delay: time.Hour}, []string{"OK 0 t=1"}, []int64{0}},
		"short delay":   {qwptest.Action{Delay: time.Millisecond}, []string{"OK 0 t=1", "OK 2 t=3"}, []int64{0, 1, 2}},
		"forged answer": {qwptest.Action{Reply: qwp.Response{Sequence: 99}.Append(nil)}, []string{"OK 0 t=1", "OK 99", "OK 2 t=3"}, []int64{0, 1, 2}},
		"raw bytes":     {qwptest.Action{Raw: []byte{0x8A, 0}}, []string{"OK 0 t=1", "pong", "OK 2 t=3"}, []int64{0, 1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, e env) {
				e.Intercept(func(r qwptest.Request) qwptest.Action {
					assert.Equal(t, 1, r.Conn)
					assert.Equal(t, "me", r.Header.Get("X-QWP-Client-Id"))
					assert.Equal(t, data("t", r.Sequence), r.Bytes)
					assert.Equal(t, []qwp.Row{id("t", r.Sequence)}, slices.Collect(r.Message.Rows()))
					if r.Sequence == 1 {
						return tc.action
					}
					return qwptest.Action{}
				})
				e.dial("X-QWP-Client-Id", "me").send(data("t", 0), data("t", 1), data("t", 2)).expect(tc.want...)
				e.expectIDs("t", tc.ids...)
			})
		})
	}
}

func TestStopAndRestart(t *testing.T) {
	run(t, func(t *testing.T, e env) {
		addr := e.Addr()
		c := e.dial().send(data("t", 1), deferred("t", 2)).expect("OK 0 t=1")
		e.Stop()
		c.expect("end")
		assert.Zero(t, e.Stats().Open)
		_, err := e.net.Dial(t.Context(), "tcp", addr)
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)

		require.NoError(t, e.Restart(qwptest.WithMaxMessageSize(500)))
		assert.Equal(t, addr, e.Addr())
		assert.Equal(t, "500", e.dial().send(data("t", 3)).expect("OK 0 t=2").header.Get("X-QWP-Max-Batch-Size"))
		e.expectIDs("t", 1, 3)
	})
}

func TestStallThrottleAndCut(t *testing.T) {
	run(t, func(t *testing.T, e env) {
		c := e.dial().expect()
		e.Stall()
		c.send(data("t", 1)).ping().expect()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		assert.EqualError(t, e.WaitRows(ctx, "t", 1), `qwptest: table "t" has 0 of 1 rows: context deadline exceeded`)
		e.Resume()
		c.expect("OK 0 t=1", "pong")

		e.Throttle(1000)
		start := time.Now()
		c.send(pack(0, row("t", "text", qwp.VarcharValue(strings.Repeat("x", 400_000)))))
		require.NoError(t, e.WaitRows(t.Context(), "t", 2))
		assert.InDelta(t, 400, time.Since(start).Seconds(), 1)
		c.expect("OK 1 t=2")

		e.Stall()
		e.Cut()
		c.expect("end")
	})
}

func TestDurableAcksArePolled(t *testing.T) {
	run(t, func(t *testing.T, e env) {
		plain := e.dial().send(data("t", 1)).expect("OK 0 t=1")
		c := e.dialDurable().send(data("T", 2)).expect("OK 0 t=2").ping().expect("pong")
		assert.Equal(t, "enabled", c.header.Get("X-QWP-Durable-Ack"))
		plain.send(data("t", 3)).expect("OK 1 t=3")
		e.Upload()
		c.expect().ping().expect("DURABLE_ACK t=3", "pong").ping().expect("pong")
		plain.ping().expect("pong")
	}, qwptest.WithManualUploads())

	run(t, func(_ *testing.T, e env) {
		c := e.dialDurable().send(data("t", 1)).expect("OK 0 t=1")
		time.Sleep(time.Minute)
		c.send(data("t", 2)).expect("OK 1 t=2", "DURABLE_ACK t=1")
	}, qwptest.WithDurableAcks(time.Minute))
}

func TestDemotion(t *testing.T) {
	run(t, func(_ *testing.T, e env) {
		c := e.dial().send(data("t", 1)).expect("OK 0 t=1")
		e.SetRole(qwptest.Replica)
		c.ping().expect("pong").send(data("t", 2)).expect("close 1000", "end")
		e.expectIDs("t", 1)
	})
	run(t, func(_ *testing.T, e env) {
		c := e.dialDurable().send(data("t", 1)).expect("OK 0 t=1")
		e.SetRole(qwptest.Replica)
		c.send(data("t", 2)).expect().ping().expect("pong")
		e.Upload()
		c.ping().expect("DURABLE_ACK t=1", "pong", "close 1000")
		c.write(frame(0x88, nil)).expect("end")
		e.expectIDs("t", 1)
	}, qwptest.WithManualUploads())
}

func TestOnlyUploadsSurviveFailover(t *testing.T) {
	run(t, func(t *testing.T, a env) {
		require.NoError(t, a.CreateTable(qwptest.Table{Name: "t", Columns: []qwptest.Column{{Name: "id", Type: qwp.TypeLong}}, DedupKeys: []string{"id"}}))
		replica, err := a.StartReplica()
		require.NoError(t, err)
		defer replica.Stop()
		b := env{replica, a.t, a.net}
		assert.Equal(t, "ws::addr="+a.Addr()+","+b.Addr()+";", a.Conf(replica))
		assert.Equal(t, 421, b.dial().status)

		old := a.dialDurable().send(data("t", 1)).expect("OK 0 t=1")
		a.Upload()
		old.send(data("t", 2)).expect("OK 1 t=2", "DURABLE_ACK t=1")
		b.SetRole(qwptest.Primary)
		b.expectIDs("t", 1)
		assert.Equal(t, 421, a.dial().status)

		b.dial().send(data("t", 3), data("t", 2)).expect("OK 1 t=3")
		b.Upload()
		old.send(data("t", 4)).ping().expect("pong") // its transaction 2 is not the one uploaded
		time.Sleep(10 * time.Second)
		old.ping().expect("pong", "close 1000")
		b.expectIDs("t", 1, 3, 2)
	}, qwptest.WithManualUploads())
}

func TestStoppedNodeUploadsNothing(t *testing.T) {
	run(t, func(t *testing.T, a env) {
		b, err := a.StartReplica()
		require.NoError(t, err)
		defer b.Stop()
		c := a.dial().send(data("t", 1)).expect("OK 0 t=1")
		c.send(data("t", 2)).expect("OK 1 t=2")
		a.Stop()
		time.Sleep(time.Hour)
		b.SetRole(qwptest.Primary)
		a.expectIDs("t", 1)
	}, qwptest.WithDurableAcks(1500*time.Millisecond))
}
