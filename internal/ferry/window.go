package ferry

import (
	"errors"
	"math"

	"github.com/qferry/qferry/internal/link"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/qwp"
)

// A message is one binary message that was sent.
type message struct {
	fsn   int64       // of the frame that it is, or is a piece of; noFrame if it has no rows to lose
	from  int64       // where its group starts
	group slot.Amount // the whole group, if this message ends it
	size  int32
	ends  bool
}

const noFrame = -1

// maxMessages bounds the memory that a window takes. A group is sent whole
// however large it is, as the server answers none of it before its end.
const maxMessages = 1 << 15

// A window follows one connection's messages from sending to resolution. It is
// plain state. The server numbers messages from 0.
type window struct {
	durable *link.Durable // nil unless only durable acks resolve

	queue    []message // from queue[head] on, those not resolved
	head     int
	resolved int64 // the number of queue[head]
	accepted int64 // messages below this number have their OK

	// unanswered is the bytes sent with no OK yet. No group starts while that
	// has reached allowance, which grows with each OK. After trouble it starts
	// at one group, so that the same bytes are not sent over and over, and so
	// that a dropped connection can be blamed on the right frame.
	unanswered, allowance int64
	// paused stops new groups until the next OK. Writing counts as progress, so
	// a trickle of rows would otherwise hide a server that never answers.
	paused bool
}

const unlimited = math.MaxInt64 / 2

// A progress is a run of whole groups that replies have resolved.
type progress struct {
	to int64 // the last frame, or noFrame for none
	slot.Amount
}

var errNeverSent = errors.New("the server answered a message that was never sent")

func (w *window) next() int64 { return w.resolved + int64(len(w.queue)-w.head) }

func (w *window) at(seq int64) *message { return &w.queue[w.head+int(seq-w.resolved)] }

func (w *window) send(msgs []message) {
	if w.head > len(w.queue)/2 {
		w.queue, w.head = w.queue[:copy(w.queue, w.queue[w.head:])], 0
	}
	w.queue = append(w.queue, msgs...)
	for i := range msgs {
		w.unanswered += int64(msgs[i].size)
	}
}

// room returns how many more bytes and messages may precede the start of a group.
func (w *window) room() (bytes int64, messages int) {
	if w.paused {
		return 0, 0
	}
	return w.allowance - w.unanswered, maxMessages - (len(w.queue) - w.head)
}

func (w *window) idle() bool { return w.resolved == w.next() }

// answered reports whether every message has its OK.
func (w *window) answered() bool { return w.accepted == w.next() }

// answeredBelow reports whether every group that starts below fsn has its OK.
func (w *window) answeredBelow(fsn int64) bool { return w.answered() || w.at(w.accepted).from >= fsn }

// awaitsUpload reports whether the oldest group lacks only a durable ack.
func (w *window) awaitsUpload() bool {
	return w.durable != nil && !w.idle() && w.answeredBelow(w.at(w.resolved).from+1)
}

// ok takes a cumulative OK.
func (w *window) ok(seq int64, tables []qwp.TableTxn) (progress, error) {
	if seq < 0 || seq >= w.next() {
		return progress{to: noFrame}, errNeverSent
	}
	for w.paused = w.paused && seq < w.accepted; w.accepted <= seq; w.accepted++ {
		size := int64(w.at(w.accepted).size)
		w.unanswered, w.allowance = w.unanswered-size, min(unlimited, w.allowance+size)
	}
	if w.durable == nil {
		return w.resolve(seq), nil
	}
	w.durable.Accepted(w.accepted-1, tables) // not seq, which may be stale
	return w.uploaded(nil), nil
}

// uploaded takes a durable ack.
func (w *window) uploaded(tables []qwp.TableTxn) progress {
	if w.durable != nil {
		w.durable.Uploaded(tables)
		if seq, ok := w.durable.Covered(); ok {
			return w.resolve(seq)
		}
	}
	return progress{to: noFrame}
}

// resolve takes out the groups that end at or before seq.
func (w *window) resolve(seq int64) progress {
	p := progress{to: noFrame}
	for n := w.resolved; n <= seq; n++ {
		if m := w.at(n); m.ends {
			p.to = max(p.to, m.fsn)
			p.Add(m.group)
			w.head, w.resolved = w.head+int(n+1-w.resolved), n+1
		}
	}
	return p
}

// refused returns the data message that a NACK names. It returns false if that
// is none of this connection's, or one that already has its OK. inTurn says
// that every earlier group has its OK: a NACK acknowledges nothing.
func (w *window) refused(seq int64) (m message, inTurn, ok bool) {
	if seq < w.accepted || seq >= w.next() || w.at(seq).fsn == noFrame {
		return message{}, false, false
	}
	m = *w.at(seq)
	return m, w.at(w.accepted).from == m.from, true
}

// suspect returns the start of the only group with no OK, if there is just one.
func (w *window) suspect() (from int64, ok bool) {
	if w.answered() {
		return 0, false
	}
	from, last := w.at(w.accepted).from, w.at(w.next()-1)
	return from, last.from == from && last.fsn != noFrame
}
