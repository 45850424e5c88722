package link_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/link"
	"github.com/qferry/qferry/qwp"
)

func txn(name string, n int64) []qwp.TableTxn { return []qwp.TableTxn{{Name: name, Txn: n}} }

func TestDeliver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusal := qwp.Response{Status: qwp.StatusSchemaMismatch, Sequence: 3, Message: "no"}
		c := connect(t, "", func(p *peer) {
			p.upgrade()
			for _, want := range []byte{1, 1, 0} {
				assert.Equal(t, want, p.frame().payload[5]&1, "the defer flag")
			}
			p.reply(qwp.Response{Sequence: 1})
			time.Sleep(time.Second)
			p.reply(qwp.Response{Sequence: 2, Tables: txn("t", 1)})
			p.frame()
			p.reply(refusal)
			<-t.Context().Done()
		})
		start, plain, deferred := time.Now(), qwp.Commit(), qwp.Commit()
		deferred[5] |= byte(qwp.FlagDeferCommit)
		nack, err := c.Deliver(t.Context(), [][]byte{plain, deferred, deferred})
		require.NoError(t, err)
		require.Nil(t, nack)
		require.Equal(t, time.Second, time.Since(start))
		require.Equal(t, qwp.Commit(), plain)

		nack, err = c.Deliver(t.Context(), [][]byte{plain, make([]byte, 1<<20)})
		require.NoError(t, err, "a refusal arrives while the write is stuck")
		require.Equal(t, refusal.Append(nil), nack.Append(nil))
	})
}

func TestDeliverFailures(t *testing.T) {
	then := func(r qwp.Response) script {
		return func(p *peer) { p.frame(); p.reply(r); p.drain() }
	}
	for want, server := range map[string]script{
		"never sent":                then(qwp.Response{Sequence: 1}),
		"naming no pending message": then(qwp.Response{Status: qwp.StatusSchemaMismatch, Sequence: -1}),
		"close 1009":                func(p *peer) { p.frame(); p.send(opClose, []byte{0x03, 0xf1}) },
		"no progress within":        (*peer).drain,
		"ack_timeout_millis (1m0s)": func(p *peer) { <-p.t.Context().Done() },
		"no progress": func(p *peer) {
			for p.frame(); p.t.Context().Err() == nil; {
				time.Sleep(time.Second)
				p.send(opPong, nil)
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := connect(t, "", func(p *peer) { p.upgrade(); server(p) })
			start := time.Now()
			nack, err := c.Deliver(t.Context(), [][]byte{qwp.Commit()})
			require.ErrorContains(t, err, want)
			require.Nil(t, nack)
			require.Less(t, time.Since(start), 61*time.Second)
			require.Error(t, c.Ping())
			time.Sleep(time.Second)
		})
	}
}

func TestDeliverObeysItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := connect(t, "", accept()).Deliver(ctx, [][]byte{qwp.Commit()})
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestASlowLinkIsNotADeadOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, "", func(p *peer) {
			p.upgrade()
			for range 1000 {
				time.Sleep(time.Second)
				_, _ = io.CopyN(io.Discard, p.r, 500)
			}
			p.reply(qwp.Response{})
		})
		_, err := c.Deliver(t.Context(), [][]byte{make([]byte, 500_000-14)})
		require.NoError(t, err)
	})
}

func TestDeliverWaitsForTheUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, "request_durable_ack=on;ack_timeout_millis=1000", func(p *peer) {
			p.upgrade("X-QWP-Durable-Ack: enabled")
			p.frame()
			p.reply(qwp.Response{Tables: txn("Trades", 5)})
			p.reply(qwp.Response{Status: qwp.StatusDurableAck, Tables: txn("trades", 4)})
			var empty int64
			for pings := 0; pings < 52; {
				if f := p.frame(); f.opcode == opPing {
					pings++
					p.send(opPong, nil)
				} else if !assert.Equal(t, qwp.Commit(), f.payload) {
					return
				} else if empty++; empty < 3 {
					p.reply(qwp.Response{Sequence: empty})
				}
			}
			assert.EqualValues(t, 3, empty, "one for each timeout, while they are answered")
			p.reply(qwp.Response{Status: qwp.StatusDurableAck, Tables: txn("TRADES", 6)})
		})
		start := time.Now()
		_, err := c.Deliver(t.Context(), [][]byte{qwp.Commit()})
		require.NoError(t, err)
		require.Equal(t, 52*200*time.Millisecond, time.Since(start))
	})
}

func TestDurable(t *testing.T) {
	var d link.Durable
	want := func(mark int64, waiting bool) {
		t.Helper()
		got, ok := d.Covered()
		require.Equal(t, mark > 0, ok)
		require.Equal(t, mark, got)
		require.Equal(t, waiting, d.Waiting())
	}
	want(0, false)
	d.Accepted(10, append(txn("a", 1), txn("B", 7)...))
	d.Accepted(20, txn("c", 0))
	d.Accepted(30, nil)
	d.Uploaded(txn("A", 3))
	want(0, true)
	d.Uploaded(txn("b", 7))
	want(10, true)
	d.Uploaded(txn("c", 0))
	want(30, false)

	d.Accepted(40, txn("a", 3))
	want(40, false) // uploaded before its OK came

	d.Accepted(50, txn("b", 1))
	want(40, true) // the old table's uploads say nothing of a new one
	d.Uploaded(txn("b", 1))
	want(50, false)
}

func TestDurableDoesNotAllocate(t *testing.T) {
	var d link.Durable
	n := int64(0)
	require.Zero(t, testing.AllocsPerRun(1, func() {
		for range 10_000 {
			n++
			d.Accepted(n, txn("Trades", n))
			d.Uploaded(txn("TRADES", n-5))
		}
	}))
}
