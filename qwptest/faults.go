package qwptest

import (
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/qferry/qferry/qwp"
)

// Request is a message that the server is about to process. The interceptor may
// keep it, but must not change it.
//
// Over HTTP a message is a write whose body is not empty. Bytes is then its
// lines, without gzip, and Message has their rows, grouped by table and in the
// types of the line protocol. Err is also set for lines that QWP cannot hold,
// such as one that gives a column twice.
type Request struct {
	Conn     int         // counts the node's connections as Stats does, from 1
	Header   http.Header // of the upgrade, or of the write
	Sequence int64       // counts the connection's messages, from 0
	Bytes    []byte
	Message  qwp.Message
	Err      error // why Bytes could not be decoded; Message is then empty
}

// Action is what to do with a message. The zero Action processes it as usual.
// Any other first sends the ack due for earlier messages, and then takes effect
// in the order of its fields.
//
// Over HTTP, Reply and Raw are both written as they are, ahead of any response,
// and CloseCode acts as Drop. Reject is answered with the HTTP error that stands
// for it, blames no line, and leaves the connection usable.
type Action struct {
	Delay time.Duration // wait, reading nothing
	Reply []byte        // send this as a binary message, such as a forged qwp.Response
	Raw   []byte        // write this with no WebSocket framing

	// Each of the four outcomes below replaces processing and rolls back
	// uncommitted rows. With AfterCommit the message is processed first, so its
	// rows are stored although the client gets no ack for them.
	AfterCommit bool

	Reject    qwp.Status // refuse it with this status and Text, and then be Silent
	Text      string
	Silent    bool // ignore this and all later messages, but answer Pings
	CloseCode int  // send a Close frame with this code
	Drop      bool // end the connection with no Close frame
}

func (a Action) replaces() bool {
	return a.Reject != qwp.StatusOK || a.Silent || a.CloseCode != 0 || a.Drop
}

// faults is what tests have asked of a node.
type faults struct {
	intercept  func(Request) Action
	rejections []Action
	taken      []takenRejection // the latest few
	refusal    int              // an HTTP status
	retryAfter time.Duration
	resumed    chan struct{} // nil unless stalled
	rate       int           // bytes a second
}

// Intercept has f decide what happens to each message; nil ends that. f does
// not see messages that a silent or demoted connection ignores, nor those that
// RejectNext takes.
//
// f runs on the connection's goroutine, so calls for different connections may
// overlap. It may use any method but Stop and Restart. While it blocks, acks for
// earlier messages may be held back, and Stop waits.
func (s *Server) Intercept(f func(Request) Action) { s.db.update(func() { s.faults.intercept = f }) }

// RejectNext refuses the next message that has a table block. Calls queue up.
// Over HTTP it refuses the next write that has rows, and blames line 1.
//
// If qferry has merged several flushes into that message, it sends them again apart. The
// first is then refused once more, uncounted, so that each call rejects one flush.
func (s *Server) RejectNext(status qwp.Status, text string) {
	s.db.update(func() { s.faults.rejections = append(s.faults.rejections, Action{Reject: status, Text: text}) })
}

// nextFault returns the queued rejection that a message must take, if any, and
// otherwise the interceptor, which may be nil.
func (s *Server) nextFault(hasTable bool) (rejection *Action, intercept func(Request) Action) {
	s.db.mu.Lock()
	defer s.db.mu.Unlock()
	f := &s.faults
	if len(f.rejections) == 0 || !hasTable {
		return nil, f.intercept
	}
	rejection = &f.rejections[0]
	f.rejections = f.rejections[1:]
	return rejection, nil
}

// A takenRejection records that RejectNext has refused a WebSocket message.
type takenRejection struct {
	action   Action
	firstRow string
}

func firstRow(m qwp.Message) string {
	for row := range m.Rows() {
		return row.String()
	}
	return ""
}

func (s *Server) noteTaken(t takenRejection) {
	const most = 64
	s.db.update(func() { s.faults.taken = append(s.faults.taken[max(0, len(s.faults.taken)-most):], t) })
}

// retake returns the latest rejection of RejectNext whose message had the same first row as m,
// and forgets it. Earlier ones may be those of lone flushes, which were never sent again.
func (s *Server) retake(m qwp.Message) (a Action, found bool) {
	row := firstRow(m)
	s.db.update(func() {
		for i, t := range slices.Backward(s.faults.taken) {
			if t.firstRow == row {
				a = t.action
				found = true
				s.faults.taken = slices.Delete(s.faults.taken, i, i+1)
				return
			}
		}
	})
	return a, found
}

// decide returns what to do with a WebSocket message.
func (s *Server) decide(r Request) Action {
	rejection, intercept := s.nextFault(len(r.Message.Blocks) > 0)
	switch {
	case rejection != nil:
		s.noteTaken(takenRejection{*rejection, firstRow(r.Message)})
		return *rejection
	case intercept != nil:
		r.Bytes = slices.Clone(r.Bytes)
		return intercept(r)
	}
	return Action{}
}

// RefuseUpgrades answers every upgrade, and every other HTTP request, with a
// status, until it is called with 0. A positive retryAfter is sent as
// Retry-After, rounded up to seconds.
func (s *Server) RefuseUpgrades(status int, retryAfter time.Duration) {
	s.db.update(func() { s.faults.refusal, s.faults.retryAfter = status, retryAfter })
}

// Stall freezes the node until Resume. Connections stay open and new ones are
// accepted, but nothing is read or written.
func (s *Server) Stall() {
	s.db.update(func() {
		if s.faults.resumed == nil {
			s.faults.resumed = make(chan struct{})
		}
	})
}

// Resume ends a Stall. Nothing has been lost.
func (s *Server) Resume() {
	s.db.update(func() {
		if s.faults.resumed != nil {
			close(s.faults.resumed)
			s.faults.resumed = nil
		}
	})
}

// Throttle limits how fast each connection is read; 0 lifts the limit.
func (s *Server) Throttle(bytesPerSecond int) {
	s.db.update(func() { s.faults.rate = bytesPerSecond })
}

// Cut drops every connection with no Close frame. Acks not yet sent are lost.
func (s *Server) Cut() {
	s.db.mu.Lock()
	r := s.run
	s.db.mu.Unlock()
	s.cut(r)
}

func (s *Server) cut(r *run) {
	s.db.mu.Lock()
	links := slices.Collect(maps.Keys(r.links))
	s.db.mu.Unlock()
	for _, l := range links {
		l.Close()
	}
}

// link is a socket with stalls, throttling and the idle timeout applied. Close
// may be called from any goroutine; the rest belongs to the connection's.
type link struct {
	net.Conn
	srv     *Server
	idle    time.Duration
	closeBy time.Time // once set, replaces the idle timeout

	cut     chan struct{} // closed by Close
	cutOnce sync.Once
}

func (l *link) Close() error {
	l.cutOnce.Do(func() { close(l.cut) })
	return l.Conn.Close()
}

// pass waits out a stall and returns the throttle's rate.
func (l *link) pass() (rate int, err error) {
	for !isClosed(l.cut) {
		l.srv.db.mu.Lock()
		resumed, rate := l.srv.faults.resumed, l.srv.faults.rate
		l.srv.db.mu.Unlock()
		if resumed == nil {
			return rate, nil
		}
		select {
		case <-resumed:
		case <-l.cut:
		}
	}
	return 0, net.ErrClosed
}

func (l *link) deadline() time.Time {
	if l.closeBy.IsZero() {
		return time.Now().Add(l.idle)
	}
	return l.closeBy
}

func (l *link) Read(b []byte) (int, error) {
	rate, err := l.pass()
	if err != nil {
		return 0, err
	}
	if rate > 0 {
		b = b[:min(len(b), rate/50+1)]
	}
	if err := l.SetReadDeadline(l.deadline()); err != nil {
		return 0, err
	}
	n, readErr := l.Conn.Read(b)
	if rate, err = l.pass(); err != nil { // a fault may have begun during the read
		return 0, err
	}
	if rate > 0 && !sleep(time.Duration(n)*time.Second/time.Duration(rate), l.cut) {
		return 0, net.ErrClosed
	}
	return n, readErr
}

func (l *link) Write(b []byte) (int, error) {
	if _, err := l.pass(); err != nil {
		return 0, err
	}
	if err := l.SetWriteDeadline(l.deadline()); err != nil {
		return 0, err
	}
	return l.Conn.Write(b)
}

// CloseWrite sends a FIN where the transport has one.
func (l *link) CloseWrite() error {
	if c, ok := l.Conn.(halfCloser); ok {
		return c.CloseWrite()
	}
	return l.Close()
}

type halfCloser interface{ CloseWrite() error }
