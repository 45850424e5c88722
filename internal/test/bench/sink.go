package bench

import (
	"bufio"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/gorilla/websocket"
)

const sinkVariable = "QFERRY_BENCH_SINK"

// Main is the TestMain of a package that uses [StartSink].
func Main(m *testing.M) {
	if os.Getenv(sinkVariable) == "" {
		os.Exit(m.Run())
	}
	plain, secure := httptest.NewServer(http.HandlerFunc(acknowledge)), httptest.NewTLSServer(http.HandlerFunc(acknowledge))
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	fmt.Println(plain.Listener.Addr(), secure.Listener.Addr(), down.Listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin) // until the parent is done, or dead
}

// A Sink is a process on loopback that acknowledges every message.
type Sink struct {
	Addr, TLSAddr string
	// DownAddr refuses every upgrade, for a client that is to be offline.
	DownAddr string
}

// StartSink starts a sink for the length of a benchmark.
func StartSink(b testing.TB) Sink {
	b.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), sinkVariable+"=1"), os.Stderr
	stdin, err := cmd.StdinPipe()
	must(b, err)
	stdout, err := cmd.StdoutPipe()
	must(b, err)
	must(b, cmd.Start())
	b.Cleanup(func() {
		must(b, stdin.Close())
		must(b, cmd.Wait())
	})
	var s Sink
	_, err = fmt.Fscanln(stdout, &s.Addr, &s.TLSAddr, &s.DownAddr)
	must(b, err)
	return s
}

// HTTPServer returns where to send line protocol: to the QuestDB at the host and
// port in QFERRY_BENCH_SERVER, or else to a new sink.
func HTTPServer(b testing.TB) string {
	if addr := os.Getenv("QFERRY_BENCH_SERVER"); addr != "" {
		return addr
	}
	return StartSink(b).Addr
}

func must(b testing.TB, err error) {
	if err != nil {
		b.Helper()
		b.Fatal(err)
	}
}

// acknowledge skips over each message unread and, as QuestDB does, sends one
// cumulative OK for all that a read has brought.
func acknowledge(w http.ResponseWriter, req *http.Request) {
	if req.Header.Get("Upgrade") == "" {
		discardLines(w, req)
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	accept := sha1.Sum([]byte(req.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Accept: %s\r\nX-QWP-Version: 1\r\nX-QWP-Max-Batch-Size: 2097138\r\n\r\n",
		base64.StdEncoding.EncodeToString(accept[:]))

	a := &acker{Conn: conn}
	in := bufio.NewReaderSize(a, 256<<10)
	for {
		head, err := in.Peek(2)
		if err != nil {
			return
		}
		final, opcode, size, headSize := head[0]&0x80 != 0, int(head[0]&0x0F), int(head[1]&0x7F), 6
		switch size {
		case 126:
			if head, err = in.Peek(4); err == nil {
				size, headSize = int(binary.BigEndian.Uint16(head[2:])), 8
			}
		case 127:
			if head, err = in.Peek(10); err == nil {
				size, headSize = int(binary.BigEndian.Uint64(head[2:])), 14
			}
		}
		if err == nil {
			_, err = in.Discard(headSize + size)
		}
		switch {
		case err != nil:
			return
		case opcode == websocket.CloseMessage:
			_, _ = conn.Write([]byte{0x80 | websocket.CloseMessage, 0})
			return
		case opcode <= websocket.BinaryMessage && final:
			a.received++
		}
	}
}

// discardLines plays a server that takes line protocol, and parses none of it.
func discardLines(w http.ResponseWriter, req *http.Request) {
	if req.URL.Path == "/settings" {
		_, _ = io.WriteString(w, `{"config":{"line.proto.support.versions":[1,2,3]}}`)
		return
	}
	buffer := readBuffers.Get().(*[256 << 10]byte)
	defer readBuffers.Put(buffer)
	for err := error(nil); err == nil; {
		_, err = req.Body.Read(buffer[:])
	}
	w.WriteHeader(http.StatusNoContent)
}

var readBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// An acker sends the OK that is due before each read.
type acker struct {
	net.Conn
	received, acked uint64
	ok              [13]byte
}

func (a *acker) Read(p []byte) (int, error) {
	if a.acked < a.received {
		a.acked, a.ok[0], a.ok[1] = a.received, 0x80|websocket.BinaryMessage, byte(len(a.ok)-2)
		binary.LittleEndian.PutUint64(a.ok[3:], a.acked-1)
		if _, err := a.Write(a.ok[:]); err != nil {
			return 0, err
		}
	}
	return a.Conn.Read(p)
}
