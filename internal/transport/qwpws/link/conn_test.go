package link_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/transport/qwpws/link"
	"github.com/qferry/qferry/qwp"
)

func TestEachMessageIsOneMaskedFrame(t *testing.T) { synctest.Test(t, testFrames) }

func testFrames(t *testing.T) {
	data := make([]byte, link.MaxMessage)
	_, _ = rand.Read(data)
	sizes := []int{1023, 16383, 16384, 16387, 65535, 65536, link.MaxMessage}
	for n := range 130 {
		sizes = append(sizes, n)
	}
	c := connect(t, options(), func(p *peer) {
		p.upgrade()
		keys := map[[4]byte]bool{}
		for _, n := range sizes {
			f := p.frame()
			assert.True(t, f.opcode == opBinary && bytes.Equal(data[:n], f.payload), "size %d", n)
			keys[f.key] = true
		}
		assert.Greater(t, len(keys), len(sizes)-3, "keys repeat")
		f := p.frame()
		assert.Equal(t, []byte{opClose, 0x03, 0xe8}, append([]byte{f.opcode}, f.payload...))
	})
	for _, n := range sizes {
		c.Queue(data[:n])
	}
	require.Greater(t, c.Queued(), link.MaxMessage)
	require.NoError(t, c.Flush())
	require.Zero(t, c.Queued())
	c.Queue(nil)
	c.Shutdown()
	require.Error(t, c.Flush())
}

func TestSendingDoesNotAllocate(t *testing.T) {
	c := dial(t, options(), listen(t, nil, accept()))
	msg := make([]byte, 20_000)
	require.Zero(t, testing.AllocsPerRun(200, func() {
		c.Queue(msg[:100])
		c.Queue(msg)
		if err := c.Flush(); err != nil {
			t.Error(err)
		}
	}))
}

func TestAPongWaitsForTheFrameAndTheReaderDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msg := bytes.Repeat([]byte("x"), 100_000)
		c := connect(t, options(), func(p *peer) {
			p.upgrade()
			_, _ = p.r.Peek(1)
			p.send(opPing, []byte("hi"))
			p.reply(qwp.Response{Sequence: 7})
			time.Sleep(time.Hour)
			assert.True(t, bytes.Equal(msg, p.frame().payload))
			f := p.frame()
			assert.Equal(t, "10 hi", fmt.Sprintf("%d %s", f.opcode, f.payload))
		})
		start, flushed := time.Now(), make(chan error)
		c.Queue(msg)
		go func() { flushed <- c.Flush() }()
		r, err := c.Read()
		require.NoError(t, err)
		require.EqualValues(t, 7, r.Sequence)
		require.Zero(t, time.Since(start))
		require.NoError(t, <-flushed)
	})
}

func TestPings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, options(), func(p *peer) {
			p.upgrade()
			assert.EqualValues(t, opPing, p.frame().opcode)
			p.send(opPong, nil)
			p.send(opPing, nil)
			assert.EqualValues(t, opPong, p.frame().opcode, "an idle client answers")
			p.reply(qwp.Response{})
		})
		start, pongs := time.Now(), 0
		c.OnPong(func() { pongs++ })
		time.Sleep(time.Minute)
		require.NoError(t, c.Ping())
		_, err := c.Read()
		require.NoError(t, err)
		require.Equal(t, 1, pongs)
		require.Equal(t, start, c.LastSent())
	})
}

func TestReadErrors(t *testing.T) {
	for name, tc := range map[string]struct {
		bytes    string
		protocol bool
		code     int
	}{
		"hang-up":   {},
		"cut short": {bytes: "\x82\x0b\x00"},
		"close":     {bytes: "\x88\x02\x03\xf1", code: 1009},
		"malformed": {bytes: "\x82\x02\x00\x00", protocol: true},
		"text":      {bytes: "\x81\x00", protocol: true},
		"huge":      {bytes: "\x82\x7f\x00\x00\x00\x01\x00\x00\x00\x00", protocol: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := connect(t, options(), func(p *peer) {
				p.upgrade()
				_, _ = io.WriteString(p, tc.bytes)
			})
			for range 2000 {
				_, err := c.Read()
				require.Error(t, err)
				require.Equal(t, tc.code, link.CloseCode(err))
				if tc.protocol {
					require.ErrorIs(t, err, link.ErrProtocol)
				} else {
					require.NotErrorIs(t, err, link.ErrProtocol)
				}
			}
		})
	}
}

func TestReadOutlivesAWriteError(t *testing.T) {
	c := dial(t, options(), listen(t, nil, func(p *peer) {
		p.upgrade()
		p.reply(qwp.Response{Sequence: 3})
	}))
	require.Eventually(t, func() bool {
		c.Queue(nil)
		return c.Flush() != nil
	}, time.Minute, time.Millisecond)
	require.Error(t, c.Ping())
	r, err := c.Read()
	require.NoError(t, err)
	require.EqualValues(t, 3, r.Sequence)
}

func TestCloseUnblocksEverything(t *testing.T) {
	for _, rate := range []int64{0, 1} {
		synctest.Test(t, func(t *testing.T) {
			o := options()
			o.MaxSendRate = rate
			c := connect(t, o, func(p *peer) {
				p.upgrade()
				_, _ = p.r.Peek(1)
				<-t.Context().Done()
			})
			start, errs := time.Now(), make(chan error)
			c.Queue(make([]byte, 100_000))
			go func() { errs <- c.Flush() }()
			go func() { _, err := c.Read(); errs <- err }()
			synctest.Wait()
			c.Shutdown()
			c.Close()
			require.Error(t, <-errs)
			require.Error(t, <-errs)
			require.Zero(t, time.Since(start))
		})
	}
}

func TestShutdownDoesNotWaitForADeafServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		connect(t, options(), func(p *peer) {
			p.upgrade()
			<-t.Context().Done()
		}).Shutdown()
		require.Less(t, time.Since(start), 100*time.Millisecond)
	})
}

func TestSendRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := options()
		o.MaxSendRate = 10_000
		c := connect(t, o, func(p *peer) {
			p.upgrade()
			last := time.Now().Add(time.Hour)
			for buf := make([]byte, 1<<20); ; last = time.Now() {
				n, err := p.r.Read(buf)
				if err != nil {
					return
				}
				assert.LessOrEqual(t, n, 500)
				assert.LessOrEqual(t, time.Since(last), 50*time.Millisecond)
			}
		})
		time.Sleep(time.Hour)
		start := time.Now()
		c.Queue(make([]byte, 100_000))
		require.NoError(t, c.Flush())
		require.InDelta(t, 10, time.Since(start).Seconds(), 0.1)
	})
}

func BenchmarkQueue(b *testing.B) {
	for _, n := range []int{100, 1000, 32 << 10, 1 << 20} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			c := dial(b, options(), listen(b, nil, accept()))
			msg := make([]byte, n)
			b.SetBytes(int64(n))
			b.ReportAllocs()
			for b.Loop() {
				c.Queue(msg)
				if c.Queued() > 256<<10 {
					c.Discard()
				}
			}
		})
	}
}
