// Package memnet is an in-memory network that behaves like TCP and fails on
// demand. It starts no goroutines and blocks only in ways that a
// testing/synctest bubble can see through.
//
// Addresses are "host:port" strings, compared as they are written.
package memnet

import (
	"context"
	"net"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// defaultBuffer is how many unread bytes each direction of a connection holds,
// counting those that are still on their way.
const defaultBuffer = 256 << 10

// Direction is one way along a connection.
type Direction int

// The directions.
const (
	ToServer Direction = iota
	ToClient
)

// Network is a set of listeners and connections, safe for concurrent use.
type Network struct {
	mu       sync.Mutex // guards everything in the package
	changed  sync.Cond  // wakes Accept and Dial
	buffer   int
	lastPort int
	hosts    map[string]*host
}

// host is the state of one address, which outlives its listeners.
type host struct {
	listener  *listener
	links     map[*link]struct{}
	blackHole bool
	cutAfter  [2]int   // by Direction; negative for never
	wires     [2]wire  // by Direction
	written   [2]int64 // by Direction
}

// New returns an empty network.
func New() *Network {
	n := &Network{buffer: defaultBuffer, lastPort: 32767, hosts: map[string]*host{}}
	n.changed.L = &n.mu
	return n
}

func (n *Network) host(addr string) *host {
	h := n.hosts[addr]
	if h == nil {
		h = &host{links: map[*link]struct{}{}, cutAfter: [2]int{-1, -1}}
		n.hosts[addr] = h
	}
	return h
}

func (n *Network) freshAddr(name string) string {
	for {
		n.lastPort++
		if addr := net.JoinHostPort(name, strconv.Itoa(n.lastPort)); n.hosts[addr] == nil {
			return addr
		}
	}
}

// SetBuffer sets the buffer size, at least 1, of connections made from now on.
func (n *Network) SetBuffer(bytes int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.buffer = max(bytes, 1)
}

// SetLatency sets how long bytes and closes take to travel to or from addr, one
// way. It applies to open connections too, but not to bytes already on their way.
// Dials and resets take no time. A connection carries at most one buffer in
// that time; see [Network.SetBuffer].
func (n *Network) SetLatency(addr string, oneWay time.Duration) {
	n.changeWires(addr, func(w *wire) { w.latency = oneWay })
}

// SetRate limits each direction of the way to addr; 0 lifts the limit. All its
// connections share the rate evenly. Writes still return as soon as the buffer
// has taken them, and a new rate also applies to the bytes that wait there.
func (n *Network) SetRate(addr string, bytesPerSecond int) {
	n.changeWires(addr, func(w *wire) { w.rate = bytesPerSecond })
}

func (n *Network) changeWires(addr string, change func(*wire)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := n.host(addr)
	for dir := range h.wires {
		h.wires[dir].transmit(time.Now())
		change(&h.wires[dir])
	}
}

// Written counts the bytes that all connections to addr, past and present, have
// accepted in one direction, whether or not they have arrived.
func (n *Network) Written(addr string, dir Direction) int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.host(addr).written[dir]
}

// Listen listens on addr. Port 0 picks one that was never used.
func (n *Network) Listen(addr string) (net.Listener, error) {
	name, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, opError("listen", address(addr), err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if port == "0" {
		addr = n.freshAddr(name)
	}
	h := n.host(addr)
	if h.listener != nil {
		return nil, opError("listen", address(addr), syscall.EADDRINUSE)
	}
	h.listener = &listener{net: n, host: h, addr: address(addr)}
	return h.listener, nil
}

// Dial connects to addr without waiting for Accept, or fails with
// syscall.ECONNREFUSED if nobody listens. The network name is ignored.
func (n *Network) Dial(ctx context.Context, _, addr string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := n.host(addr)
	if h.blackHole {
		defer context.AfterFunc(ctx, func() { n.wake(&n.changed) })()
	}
	for h.blackHole && ctx.Err() == nil {
		n.changed.Wait()
	}
	switch {
	case ctx.Err() != nil:
		return nil, opError("dial", address(addr), ctx.Err())
	case h.listener == nil:
		return nil, opError("dial", address(addr), syscall.ECONNREFUSED)
	}
	l := &link{net: n, host: h, buffer: n.buffer}
	l.changed.L = &n.mu
	for dir := range l.pipes {
		l.pipes[dir].wire = &h.wires[dir]
	}
	h.links[l] = struct{}{}
	local := address(n.freshAddr("client"))
	h.listener.backlog = append(h.listener.backlog, &conn{link: l, out: ToClient, local: address(addr), remote: local})
	n.changed.Broadcast()
	return &conn{link: l, out: ToServer, local: local, remote: address(addr)}, nil
}

func (n *Network) wake(c *sync.Cond) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c.Broadcast()
}

// Cut resets every connection to addr. Bytes not yet read are lost.
func (n *Network) Cut(addr string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for l := range n.host(addr).links {
		l.pipes[ToServer].discard()
		l.pipes[ToClient].discard()
		l.cut()
	}
}

// CutAfter lets that many more bytes be written in one direction on connections
// to addr, present or future, and resets the connection that writes the next.
// What was written before can still be read. It fires once; a negative count
// cancels it.
func (n *Network) CutAfter(addr string, dir Direction, bytes int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.host(addr).cutAfter[dir] = bytes
}

// BlackHole starts or ends a partition around addr. While it lasts dials hang,
// writes fill their buffer, and neither bytes nor closes arrive. When it ends
// nothing has been lost.
func (n *Network) BlackHole(addr string, on bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := n.host(addr)
	h.blackHole = on
	for l := range h.links {
		l.changed.Broadcast()
	}
	n.changed.Broadcast()
}

// Open counts the connections to addr that either end has yet to close.
func (n *Network) Open(addr string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.host(addr).links)
}

type listener struct {
	net     *Network
	host    *host
	addr    address
	backlog []*conn
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	l.net.mu.Lock()
	defer l.net.mu.Unlock()
	for l.host.listener == l {
		if len(l.backlog) > 0 {
			c := l.backlog[0]
			l.backlog = l.backlog[1:]
			return c, nil
		}
		l.net.changed.Wait()
	}
	return nil, opError("accept", l.addr, net.ErrClosed)
}

// Close resets the connections that were not accepted.
func (l *listener) Close() error {
	l.net.mu.Lock()
	defer l.net.mu.Unlock()
	if l.host.listener != l {
		return opError("close", l.addr, net.ErrClosed)
	}
	for _, c := range l.backlog {
		c.cut()
		c.close()
	}
	l.host.listener, l.backlog = nil, nil
	l.net.changed.Broadcast()
	return nil
}

type address string

func (address) Network() string  { return "tcp" }
func (a address) String() string { return string(a) }

func opError(op string, addr address, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: addr, Err: err}
}
