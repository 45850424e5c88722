package link_test

import (
	"bufio"
	"context"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/link"
	"github.com/qferry/qferry/qwp"
)

const (
	opBinary = 2
	opClose  = 8
	opPing   = 9
	opPong   = 10
)

// A peer is the server's end of a connection, scripted byte by byte. It shares
// no code with the client, so it checks the framing independently.
type peer struct {
	t testing.TB
	net.Conn
	r   *bufio.Reader
	req *http.Request
}

type script func(*peer)

func play(t testing.TB, conn net.Conn, s script) {
	defer conn.Close()
	s(&peer{t: t, Conn: conn, r: bufio.NewReader(conn)})
}

func (p *peer) request() bool {
	var err error
	p.req, err = http.ReadRequest(p.r)
	return err == nil
}

func (p *peer) respond(status int, headers ...string) {
	fmt.Fprintf(p, "HTTP/1.1 %d x\r\n%s\r\n", status, strings.Join(append(headers, ""), "\r\n"))
}

func (p *peer) switchProtocols(headers ...string) {
	if !p.request() {
		return
	}
	sum := sha1.Sum([]byte(p.req.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	p.respond(101, append([]string{"Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Accept: " + base64.StdEncoding.EncodeToString(sum[:])}, headers...)...)
}

func (p *peer) upgrade(headers ...string) { p.switchProtocols(append(headers, "X-QWP-Version: 1")...) }

type frame struct {
	opcode  byte
	key     [4]byte
	payload []byte
}

// frame returns the next frame, with opcode 0 at the end of the stream.
func (p *peer) frame() frame {
	var head [2]byte
	if _, err := io.ReadFull(p.r, head[:]); err != nil {
		return frame{}
	}
	if !assert.True(p.t, head[0]&0xf0 == 0x80 && head[1]&0x80 != 0, "not a final, masked frame: % x", head) {
		return frame{}
	}
	n := uint64(head[1] & 0x7f)
	if width := map[uint64]int{126: 2, 127: 8}[n]; width > 0 {
		var long [8]byte
		_, _ = io.ReadFull(p.r, long[8-width:])
		n = binary.BigEndian.Uint64(long[:])
	}
	f := frame{opcode: head[0] & 0x0f, payload: make([]byte, n)}
	_, _ = io.ReadFull(p.r, f.key[:])
	if _, err := io.ReadFull(p.r, f.payload); err != nil {
		return frame{}
	}
	for i := range f.payload {
		f.payload[i] ^= f.key[i%4]
	}
	return f
}

func (p *peer) send(opcode byte, payload []byte) {
	_, _ = p.Write(append([]byte{0x80 | opcode, byte(len(payload))}, payload...))
}

func (p *peer) reply(r qwp.Response) { p.send(opBinary, r.Append(nil)) }

// drain reads until the client hangs up.
func (p *peer) drain() { _, _ = io.Copy(io.Discard, p.r) }

func accept(headers ...string) script {
	return func(p *peer) {
		p.upgrade(headers...)
		p.drain()
	}
}

func refuse(status int, headers ...string) script {
	return func(p *peer) {
		if p.request() {
			p.respond(status, append(headers, "Content-Length: 0")...)
		}
	}
}

var errRefused = errors.New("connection refused")

// A cluster is a dialer whose hosts are scripts behind unbuffered pipes. A host
// with no script refuses connections, and one called "hole" never answers.
type cluster struct {
	*link.Dialer
	t      *testing.T
	hosts  map[string]script
	dialed []string
	failed []string
}

func newCluster(t *testing.T, conf string, hosts map[string]script, opts ...func(*config.Config)) *cluster {
	t.Helper()
	c := &cluster{t: t, hosts: hosts}
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	cfg, err := config.Parse(conf, append(opts, func(cfg *config.Config) {
		cfg.Dial = func(ctx context.Context, _, addr string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(addr)
			c.dialed = append(c.dialed, host)
			if host == "hole" {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			s := c.hosts[host]
			if s == nil {
				return nil, errRefused
			}
			client, server := net.Pipe()
			wg.Go(func() { play(t, server, s) })
			return client, nil
		}
	})...)
	require.NoError(t, err)
	c.Dialer, err = link.NewDialer(cfg, func(endpoint string, _ error) { c.failed = append(c.failed, endpoint) })
	require.NoError(t, err)
	return c
}

func (c *cluster) connect() *link.Conn {
	c.t.Helper()
	c.dialed = nil
	conn, err := c.Dial(c.t.Context())
	require.NoError(c.t, err)
	c.t.Cleanup(conn.Close)
	return conn
}

func (c *cluster) fail(ctx context.Context) *link.DialError {
	c.t.Helper()
	c.dialed = nil
	_, err := c.Dial(ctx)
	var failure *link.DialError
	require.ErrorAs(c.t, err, &failure)
	return failure
}

func connect(t *testing.T, settings string, s script) *link.Conn {
	t.Helper()
	return newCluster(t, "ws::addr=a;"+settings, map[string]script{"a": s}).connect()
}

// listen plays s on each connection to a loopback port, and returns its address.
func listen(t testing.TB, wrap func(net.Listener) net.Listener, s script) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	if wrap != nil {
		l = wrap(l)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			wg.Go(func() { play(t, conn, s) })
		}
	})
	t.Cleanup(func() {
		l.Close()
		wg.Wait()
	})
	return l.Addr().String()
}

func newDialer(t testing.TB, conf string, opts ...func(*config.Config)) *link.Dialer {
	t.Helper()
	cfg, err := config.Parse(conf, opts...)
	require.NoError(t, err)
	d, err := link.NewDialer(cfg, nil)
	require.NoError(t, err)
	return d
}

func dial(t testing.TB, d *link.Dialer) *link.Conn {
	t.Helper()
	c, err := d.Dial(t.Context())
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}
