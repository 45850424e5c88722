package ferry

import (
	"errors"
	"time"

	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/vfs"
)

// writeBytes is how much is gathered for one write. Loopback and fast links
// gain little beyond it, and it still fits the processor's cache.
const writeBytes = 256 << 10

// linger is how long the writer rests after a write, so that frames which come
// in quick succession share a wake-up and a system call. The first frame after a
// lull goes at once, and so does everything once someone waits for an ack or for
// room, or writeBytes have gathered.
const linger = time.Millisecond

// errOver stops the writer when the session has ended or the socket has failed.
var errOver = errors.New("the session is over")

// A writer is the part of a session that only the writing goroutine touches.
type writer struct {
	*session
	cursor  *slot.Cursor
	feed    feed
	barrier int64
	gather  int       // bytes for one write
	queued  []message // in the connection's buffer, and not yet in the window
	newest  int64     // the last frame that any of the window's messages was cut from
	failure error     // of a write

	// What the window had room for when last seen, less what was queued since.
	roomBytes    int64
	roomMessages int
	waiting      bool // the window had unresolved messages
	ended        bool // the session had an ending
	awaited      bool // someone was waiting for the ferry
}

// write sends whatever the slot has, and pings, until the session is over or a
// write fails. It returns the error of that write.
func (s *session) write(barrier int64) error {
	w := &writer{session: s, cursor: s.slot.Cursor(s.start), barrier: barrier, gather: writeBytes, newest: noFrame}
	if rate := s.cfg.MaxSendRate; rate > 0 {
		// What is gathered counts as sent, so it must not lie waiting for long.
		w.gather = int(min(writeBytes, rate/20))
	}
	w.feed = feed{limit: s.conn.Limit(), from: s.start, emit: w.emit}
	defer w.cursor.Pause()
	var poll <-chan time.Time // durable acks come only when asked for
	rest := time.NewTimer(linger)
	defer rest.Stop()
	for w.flush() == nil {
		var rested <-chan time.Time
		if !w.ended {
			wrote, err := w.send()
			if err != nil {
				break
			}
			if wrote && w.awaited {
				continue
			}
			if wrote {
				rest.Reset(linger)
				rested = rest.C
			}
		}
		w.cursor.Pause()
		if every := s.cfg.DurablePingInterval; poll == nil && w.waiting && s.cfg.DurableAck && every > 0 {
			poll = time.After(every)
		}
		select {
		case <-s.done:
			return nil
		case <-s.wake:
		case <-rested:
		case <-poll:
			poll = nil
			s.pingDue.Store(true)
		}
		if s.knockDue.Load() && s.knockDue.Swap(false) && w.feed.knock() != nil {
			break
		}
		if s.pingDue.Load() && s.pingDue.Swap(false) {
			if err := s.conn.Ping(); err != nil {
				return err
			}
		}
	}
	return w.failure
}

// send writes what the slot has. If there was anything, producers then leave the
// writer to its rest, so it must look again by itself.
func (w *writer) send() (wrote bool, err error) {
	w.resting.Store(false) // before the slot is looked at, so that no frame is missed
	before := w.feed.from
	if err := w.fill(); err != nil || len(w.queued) == 0 && w.feed.from == before {
		return false, err
	}
	w.resting.Store(true)
	return true, w.flush()
}

// fill queues frames while there are any and the window has room.
func (w *writer) fill() error {
	var stop ending
	err := vfs.Guard(func() error {
		for !w.ended {
			if !w.feed.inGroup {
				if w.feed.from >= w.barrier || w.expired.Load() {
					stop = ending{kind: endRedial}
					return nil
				}
				if w.roomBytes <= 0 || w.roomMessages <= 0 {
					return nil
				}
			}
			fr, err := w.cursor.Next()
			if fr == nil {
				return err
			}
			if err := w.feed.frame(fr, w.cursor.Dictionary()); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		if errors.Is(err, errOver) {
			return err
		}
		stop = ending{kind: endUnreadable, err: w.cursor.Explain(err)}
		if u, ok := errors.AsType[*unsendable](err); ok {
			stop = ending{kind: endUnsendable, category: u.category, err: u.cause}
		}
	}
	if stop.kind != 0 {
		stop.from = w.feed.from
		w.mu.Lock()
		w.stopAt(stop)
		w.mu.Unlock()
	}
	return nil
}

func (w *writer) emit(msg []byte, m message) error {
	w.conn.Queue(msg)
	w.queued = append(w.queued, m)
	w.roomBytes -= int64(len(msg))
	w.roomMessages--
	if w.conn.Queued() >= w.gather {
		return w.flush()
	}
	return nil
}

// flush enters the queued messages in the window, so that it expects their
// replies, and then writes them.
func (w *writer) flush() error {
	w.mu.Lock()
	if w.finished {
		w.mu.Unlock()
		return errOver
	}
	if len(w.queued) > 0 && w.window.idle() {
		w.lastHeard = time.Now() // the clock starts when there is something to wait for
	}
	w.window.send(w.queued)
	for i := range w.queued {
		fsn := w.queued[i].fsn
		if fsn > w.mu.sent {
			w.mu.sent = fsn
		} else if fsn > w.newest && fsn > w.recovered {
			w.mu.stats.FramesReplayed++
		}
		w.newest = max(w.newest, fsn)
	}
	w.roomBytes, w.roomMessages = w.window.room()
	w.blocked = w.roomBytes <= 0 || w.roomMessages <= 0
	w.waiting, w.ended, w.awaited = !w.window.idle(), w.end.kind != 0, w.mu.changed != nil
	w.mu.Unlock()

	if len(w.queued) == 0 {
		return nil
	}
	w.queued = w.queued[:0]
	if w.failure = w.conn.Flush(); w.failure != nil {
		return errOver
	}
	return nil
}
