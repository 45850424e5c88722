package qwptest_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

func TestUpgrade(t *testing.T) {
	run(t, func(t *testing.T, e env) {
		assert.Equal(t, http.Header{
			"Upgrade": {"websocket"}, "Connection": {"Upgrade"}, "Sec-Websocket-Accept": {"s3pPLMBiTxaQ9kYGzzhZRbK+xOo="},
			"X-Qwp-Version": {"1"}, "X-Qwp-Max-Batch-Size": {"2097138"}, "X-Questdb-Role": {"STANDALONE"},
		}, e.dialDurable().expect().header)

		for _, name := range []string{"Origin", "Upgrade", "Connection", "Sec-WebSocket-Key"} {
			assert.Equal(t, 400, e.dial(name, "eA==").expect("end").status, name)
		}
		assert.Equal(t, 426, e.dial("Sec-WebSocket-Version", "8").status)

		e.SetRole(qwptest.PrimaryCatchup)
		c := e.dial()
		assert.Equal(t, 421, c.status)
		assert.Equal(t, "PRIMARY_CATCHUP", c.header.Get("X-QuestDB-Role"))

		e.RefuseUpgrades(503, 1500*time.Millisecond)
		c = e.dial()
		assert.Equal(t, 503, c.status)
		assert.Equal(t, "2", c.header.Get("Retry-After"))
		assert.Equal(t, qwptest.Stats{Connections: 1, Open: 1, Refused: 7}, e.Stats())
	})
}

func TestAuth(t *testing.T) {
	run(t, func(t *testing.T, e env) {
		status := func(auth string) int { return e.dial("Authorization", auth).status }
		assert.Equal(t, "ws::addr="+e.Addr()+";username=u;password=p;;;", e.Conf())
		assert.Equal(t, []int{101, 401, 401, 401}, []int{status("Basic dTpwOw=="), status("Basic dTpw"), status(""), status("Bearer ")})
		e.SetBasicAuth("", "")
		e.SetToken("new")
		assert.Equal(t, []int{101, 401, 401}, []int{status("Bearer new"), status("Bearer old"), status("Basic dTpwOw==")})
	}, qwptest.WithBasicAuth("u", "p;"))
}

func TestFraming(t *testing.T) {
	for name, tc := range map[string]struct {
		input []byte
		want  []string
	}{
		"fragment":         {frame(0x02, qwp.Commit()), []string{"OK 0 t=1", "close 1002", "end"}},
		"continuation":     {frame(0x80, nil), []string{"OK 0 t=1", "close 1002", "end"}},
		"text":             {frame(0x81, nil), []string{"OK 0 t=1", "close 1003", "end"}},
		"header too big":   {frame(0x82, make([]byte, 101))[:14], []string{"OK 0 t=1", "close 1009", "end"}},
		"ping":             {frame(0x89, []byte("!")), []string{"OK 0 t=1", "pong!"}},
		"pong":             {frame(0x8A, nil), []string{"OK 0 t=1"}},
		"close":            {frame(0x88, []byte{3, 0xE9}), []string{"OK 0 t=1", "close 1001", "end"}},
		"close, no code":   {frame(0x88, nil), []string{"OK 0 t=1", "close 1000", "end"}},
		"close, illegal":   {frame(0x88, []byte{0, 1}), []string{"OK 0 t=1", "close 1000", "end"}},
		"close, reserved":  {frame(0x88, []byte{3, 0xEC}), []string{"OK 0 t=1", "close 1002", "end"}},
		"unmasked":         {[]byte{0x82, 0}, []string{"end"}},
		"reserved bit":     {frame(0xC2, nil), []string{"end"}},
		"unknown opcode":   {frame(0x83, nil), []string{"end"}},
		"fragmented ping":  {frame(0x09, nil), []string{"end"}},
		"long ping":        {frame(0x89, make([]byte, 126)), []string{"end"}},
		"close of one":     {frame(0x88, []byte{3}), []string{"end"}},
		"empty and commit": {slices.Concat(frame(0x82, nil), frame(0x82, qwp.Commit())), []string{"OK 2 t=1"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, e env) {
				c := e.dial().write(frame(0x82, data("t", 1)), tc.input).expect(tc.want...)
				assert.Empty(t, c.header.Get("X-QWP-Max-Batch-Size"))
			}, qwptest.WithHiddenMessageSize(100))
		})
	}
}

func TestAcksAreBatched(t *testing.T) {
	run(t, func(_ *testing.T, e env) {
		c := e.dial().send(data("Big", 0)).expect("OK 0 Big=1")
		c.send(append(slices.Repeat([][]byte{data("big", 0)}, 9), data("a", 0))...).expect("OK 8 Big=9", "OK 10 Big=10 a=1")
	})
}

func TestDeferredMessages(t *testing.T) {
	run(t, func(_ *testing.T, e env) {
		c := e.dial().send(data("t", 1), deferred("t", 2), deferred("t", 3)).expect("OK 0 t=1").ping().expect("pong")
		e.expectIDs("t", 1)
		c.send(qwp.Commit(), data("t", 4)).expect("OK 3 t=2", "OK 4 t=3")
		c.send(deferred("t", 5)).expect().conn.Close()
		e.dial().send(qwp.Commit()).expect("OK 0")
		e.expectIDs("t", 1, 2, 3, 4)
	})
}

func TestForcedCommit(t *testing.T) {
	run(t, func(_ *testing.T, e env) {
		e.dial().send(deferred("t", 1), deferred("t", 2), deferred("t", 3)).expect("OK 1 t=1")
		e.expectIDs("t", 1, 2)

		rowless := qwp.Commit()
		rowless[5] = byte(qwp.FlagDeferCommit)
		e.dial().send(rowless, deferred("t", 4), deferred("t", 5)).expect()
		e.expectIDs("t", 1, 2, 4, 5)
	}, qwptest.WithMaxUncommittedRows(2))
}

func TestRejectionRollsBackAndSilences(t *testing.T) {
	run(t, func(t *testing.T, e env) {
		bad := pack(0, id("fresh", 1), row("t", "", qwp.SymbolValue("x")))
		e.dial().send(data("t", 1), deferred("t", 2), bad, data("t", 3)).
			expect("OK 0 t=1", "SCHEMA_MISMATCH 2 cannot write SYMBOL to column [column=id, type=LONG]").
			send(qwp.Commit()).ping().expect("pong")
		e.expectIDs("t", 1)
		e.expectIDs("fresh")
		assert.Len(t, e.Tables(), 2, "the table that the refused message created stays")

		gap := data("t", 1)
		gap[12] = 5
		assert.Regexp(t, `^\[DICTIONARY_GAP 0 .*5.*0[^\]]*\]$`, e.dial().send(gap, data("t", 1)).replies())
		assert.Regexp(t, `^\[PARSE_ERROR 0 [^\]]*\]$`, e.dial().send([]byte("junk")).replies())

		e.RejectNext(qwp.StatusWriteError, strings.Repeat("x", 2000))
		e.dial().send(qwp.Commit(), data("t", 1)).expect("OK 0", "WRITE_ERROR 1 "+strings.Repeat("x", 1024))
		assert.EqualValues(t, 4, e.Stats().Rejections)
	})
}

func TestPermissions(t *testing.T) {
	run(t, func(_ *testing.T, e env) {
		e.DenyInserts("B", true)
		e.dial().send(pack(0, id("b", 1), id("a", 1))).expect("SECURITY_ERROR 0 Access denied [INSERT on b]")
		e.expectIDs("a", 1)
		e.SetReadOnly(true)
		e.dial().send(data("a", 2)).expect("SECURITY_ERROR 0 Write permission denied")
	})
}

func TestIdleTimeout(t *testing.T) {
	run(t, func(_ *testing.T, e env) {
		c := e.dial()
		time.Sleep(298 * time.Second)
		c.ping().expect("pong")
		time.Sleep(297 * time.Second)
		c.expect()
		time.Sleep(2 * time.Second)
		c.expect("end")
	})
}

func TestTLSOverLoopback(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	srv, err := qwptest.Start(qwptest.WithTLS())
	require.NoError(t, err)
	defer srv.Stop()
	url := "wss://" + srv.Addr() + "/api/v4/write"
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(srv.CertPEM()))
	require.NoError(t, srv.Restart())

	dialer := websocket.Dialer{TLSClientConfig: &tls.Config{RootCAs: roots}, WriteBufferSize: 1024}
	ws, resp, err := dialer.DialContext(ctx, url, nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	defer ws.Close()
	require.NoError(t, ws.WriteMessage(websocket.BinaryMessage, data("t", 1)))
	require.NoError(t, srv.WaitRows(ctx, "t", 1))

	require.NoError(t, ws.WriteMessage(websocket.BinaryMessage, bytes.Repeat([]byte{0}, 5000)))
	for err == nil {
		_, _, err = ws.ReadMessage()
	}
	assert.True(t, websocket.IsCloseError(err, 1002), "gorilla fragments above its buffer: %v", err)
}

func TestBadOptions(t *testing.T) {
	for _, opt := range []qwptest.Option{
		qwptest.WithListener(nil), qwptest.WithMaxMessageSize(-1), qwptest.WithHiddenMessageSize(17 << 20),
		qwptest.WithIdleTimeout(0), qwptest.WithMaxUncommittedRows(0), qwptest.WithAddr("no port"),
	} {
		_, err := qwptest.Start(opt)
		assert.Error(t, err)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(slices.Concat(frame(0x82, data("t", 1)), frame(0x89, nil), frame(0x88, nil)))
	f.Add([]byte{0x82, 0xFE, 0, 1, 0, 0, 0, 0, 7})
	f.Fuzz(func(t *testing.T, input []byte) {
		run(t, func(_ *testing.T, e env) {
			e.dial().write(input[:min(len(input), 4096)]).replies()
			e.dial().send(qwp.Commit()).expect("OK 0")
		}, qwptest.WithMaxMessageSize(4096))
	})
}
