// Package socket is the bottom of a connection, under any TLS. It keeps writes to
// sf_max_send_rate, and tells a slow link from a dead one by when data last moved.
package socket

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A Socket is a connection that knows when data last moved. WriteData belongs to
// one goroutine at a time; the rest may be called from any.
type Socket struct {
	net.Conn
	kernel  syscall.RawConn // nil unless the system reports its send queue
	written atomic.Int64
	chunk   int // the most to hand over in one write
	pacer   pacer

	closed    chan struct{}
	closeOnce sync.Once

	mu       sync.Mutex
	lastSent time.Time
	dataEnd  int64 // the value of written after the latest data; what follows is pings
	writing  bool  // data is being written, so dataEnd is behind
	drained  int64 // how much had left the send queue at the last sample
}

// New wraps conn. If a slow link moves at all, LastSent shows that well within
// timeout. maxRate is in bytes a second, or 0 for no limit.
func New(conn net.Conn, timeout time.Duration, maxRate int64) *Socket {
	s := &Socket{Conn: conn, lastSent: time.Now(), pacer: pacer{rate: maxRate}, closed: make(chan struct{})}
	if sc, ok := conn.(syscall.Conn); ok {
		if raw, err := sc.SyscallConn(); err == nil {
			if _, ok := sendQueue(raw); ok {
				s.kernel = raw
			}
		}
	}
	s.chunk = chunkSize(timeout, maxRate, s.kernel != nil)
	return s
}

// Write writes at once, and does not count as movement.
func (s *Socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	s.written.Add(int64(n))
	return n, err
}

// WriteData writes p to stream, which is s or TLS over it, at the allowed rate. It
// has no deadline: Close interrupts it.
func (s *Socket) WriteData(stream io.Writer, p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		n := min(len(p)-written, s.chunk)
		if err = s.pace(n); err != nil {
			break
		}
		s.beginData()
		n, err = stream.Write(p[written : written+n])
		s.endData(n > 0)
		written += n
	}
	return written, err
}

// Close never waits for the peer, even if a custom dialer has returned a TLS
// connection, whose own Close would write an alert. It may be called again.
func (s *Socket) Close() (err error) {
	s.closeOnce.Do(func() {
		close(s.closed)
		conn := s.Conn
		if t, ok := conn.(*tls.Conn); ok {
			conn = t.NetConn()
		}
		err = conn.Close()
	})
	return err
}

// Closed returns a channel that Close closes.
func (s *Socket) Closed() <-chan struct{} { return s.closed }

// During runs f, which does I/O, and interrupts it when ctx ends. After an
// error the socket is closed.
func (s *Socket) During(ctx context.Context, f func() error) error {
	closed := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = s.Close()
		close(closed)
	})
	err := f()
	if !stop() {
		<-closed
		if err == nil {
			err = ctx.Err()
		}
	}
	if err != nil {
		_ = s.Close()
	}
	return err
}

func (s *Socket) beginData() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing = true
}

func (s *Socket) endData(moved bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Where the kernel tells, joining a queue that is not draining is not
	// movement. Otherwise a trickle of rows would keep a dead link alive.
	if moved && (s.kernel == nil || s.drained == s.dataEnd) {
		s.lastSent = time.Now()
	}
	s.writing = false
	s.dataEnd = s.written.Load()
}

// LastSent returns when data last moved towards the peer, or when the socket was
// made. It advances during a long WriteData. On Linux and macOS it follows the
// kernel's send queue: it advances while that drains, and not while it only grows.
// The queue is sampled by this call and a change is dated now, so a watchdog should
// call it several times in a timeout.
func (s *Socket) LastSent() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kernel == nil || !s.writing && s.drained == s.dataEnd {
		return s.lastSent
	}
	if queued, ok := sendQueue(s.kernel); ok {
		// A blocked write refills the queue before it is counted, so the
		// difference can fall as well as rise. Either way bytes have moved.
		drained := min(s.written.Load()-int64(queued), s.dataEnd)
		if drained != s.drained {
			s.drained, s.lastSent = drained, time.Now()
		}
	}
	return s.lastSent
}
