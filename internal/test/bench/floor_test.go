package bench_test

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/bench"
)

func dial(b *testing.B, addr string) *websocket.Conn {
	conn, resp, err := websocket.DefaultDialer.Dial("ws://"+addr+"/write/v4", nil)
	require.NoError(b, err)
	require.NoError(b, resp.Body.Close())
	b.Cleanup(func() { _ = conn.Close() })
	return conn
}

// frameSize returns the size of a workload's frames, once its symbols are known.
func frameSize(b *testing.B, sink bench.Sink, workload string) int {
	s := connect(b, bench.Conf(b, sink.DownAddr)+"close_flush_timeout_millis=0;")
	write := bench.FrameWriter(client{s}, workload)
	pass := func() int64 {
		for from := 0; from < bench.Rows; from += bench.FrameRows {
			require.NoError(b, write(from))
		}
		require.NoError(b, s.Flush(ctx))
		return s.Stats().BacklogBytes
	}
	first := pass()
	return int(pass()-first) * bench.FrameRows / bench.Rows
}

// BenchmarkFloor is what any client must do with a workload's bytes, given that
// they are encoded already: copy them, checksum them and write them to loopback.
// It uses no file. It also shows how much the sink can take.
func BenchmarkFloor(b *testing.B) {
	sink := bench.StartSink(b)
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	for _, w := range workloads {
		var frame []byte
		b.Run(w, func(b *testing.B) {
			if frame == nil {
				frame = make([]byte, frameSize(b, sink, w))
			}
			conn := dial(b, sink.Addr)
			acked := make(chan error, 1)
			go func() {
				for {
					_, ok, err := conn.ReadMessage()
					if err != nil || int(binary.LittleEndian.Uint64(ok[1:])) == b.N-1 {
						acked <- err
						return
					}
				}
			}()
			var out []byte
			flush := func() error {
				_, err := conn.NetConn().Write(out)
				out = out[:0]
				return err
			}
			b.SetBytes(int64(len(frame)))
			bench.Throughput(b, bench.FrameRows, func(int) error {
				const masked, longLength = 0x80, 127
				out = binary.BigEndian.AppendUint64(append(out, 0x80|websocket.BinaryMessage, masked|longLength), uint64(len(frame)))
				out = append(binary.BigEndian.AppendUint32(out, crc32.Checksum(frame, castagnoli)), frame...)
				if len(out) < 256<<10 {
					return nil
				}
				return flush()
			}, func() error {
				require.NoError(b, flush())
				return <-acked
			})
		})
	}

	b.Run("echo", func(b *testing.B) {
		conn, msg, times := dial(b, sink.Addr), make([]byte, 100), make([]time.Duration, b.N)
		for i := range times {
			start := time.Now()
			err := conn.WriteMessage(websocket.BinaryMessage, msg)
			var reply io.Reader
			if err == nil {
				_, reply, err = conn.NextReader()
			}
			if err == nil {
				_, err = io.Copy(io.Discard, reply)
			}
			times[i] = time.Since(start)
			require.NoError(b, err)
		}
		bench.Percentiles(b, times, 50)
	})
}
