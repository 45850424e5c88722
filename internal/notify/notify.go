// Package notify tells a program's observers (its error handler, connection
// listener and logger) what a sender has to say. Each has a bounded inbox and a
// goroutine of its own, so one that blocks, panics or calls Close holds up
// neither the sender nor the others.
package notify

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/rejection"
)

const logCapacity = 1024

// EventKind says what happened to a connection.
type EventKind uint8

// The kinds of connection event.
const (
	Connected EventKind = iota + 1
	Disconnected
	ConnectFailed
)

// An Event is what a connection listener is told.
type Event struct {
	Kind     EventKind
	Slot     string
	Endpoint string
	Err      error
}

// Options name the observers, and say how many notifications may wait for each.
type Options struct {
	Handler       func(*rejection.Error) // may be nil
	HandlerInbox  int
	Listener      func(Event) // may be nil
	ListenerInbox int
	Logger        *slog.Logger // nil for whatever slog.Default is at each line
}

// A Hub serves one sender, or all the senders of a pool.
type Hub struct {
	handler  func(*rejection.Error)
	listener func(Event)
	logger   *slog.Logger

	errors, events, logs inbox
	dropped              atomic.Int64
	archived             chan struct{} // see Archived; has a buffer of one
}

// New returns a hub for the observers in o.
func New(o Options) *Hub {
	h := &Hub{handler: o.Handler, listener: o.Listener, logger: o.Logger, archived: make(chan struct{}, 1)}
	blame := func(who string) func(any) {
		return func(cause any) { h.Log(slog.LevelError, who+" panicked", slog.String("panic", fmt.Sprint(cause))) }
	}
	h.errors.capacity, h.errors.panicked = o.HandlerInbox, blame("the error handler")
	h.events.capacity, h.events.panicked = o.ListenerInbox, blame("the connection listener")
	h.logs.capacity, h.logs.panicked = logCapacity, func(any) { h.dropped.Add(1) }
	return h
}

// Report logs e and gives it to the handler. It calls told, unless that is nil,
// once the handler has had e, or the logger if there is no handler.
func (h *Hub) Report(e *rejection.Error, told func()) {
	level, vital := slog.LevelError, e.Outcome != rejection.Stalled
	if !vital {
		level = slog.LevelWarn
	}
	record := newRecord(level, e.Error(), slog.String("slot", e.Slot),
		slog.String("category", e.Category.String()), slog.String("outcome", e.Outcome.String()))
	if e.RowCount > 0 {
		record.AddAttrs(slog.Int64("rows", e.RowCount))
	}
	if e.Path != "" {
		record.AddAttrs(slog.String("archive", e.Path))
		select {
		case h.archived <- struct{}{}:
		default:
		}
	}
	if told == nil {
		told = func() {}
	}
	if h.handler == nil {
		h.post(&h.logs, note{func() { h.write(record); told() }, vital})
		return
	}
	h.post(&h.logs, note{func() { h.write(record) }, vital})
	if h.post(&h.errors, note{func() { defer told(); h.handler(e) }, vital}) {
		h.Log(slog.LevelWarn, "the error handler is not keeping up, and missed a notification",
			slog.Int64("dropped", h.Dropped()))
	}
}

// Archived returns a channel, for one receiver, that is ready whenever an archive
// has been reported since it was last received from.
func (h *Hub) Archived() <-chan struct{} { return h.archived }

// event gives ev to the listener.
func (h *Hub) event(ev Event) {
	if h.listener != nil {
		h.post(&h.events, note{call: func() { h.listener(ev) }})
	}
}

// Log gives a record to the logger.
func (h *Hub) Log(level slog.Level, msg string, attrs ...slog.Attr) {
	record := newRecord(level, msg, attrs...)
	h.post(&h.logs, note{call: func() { h.write(record) }})
}

func newRecord(level slog.Level, msg string, attrs ...slog.Attr) slog.Record {
	r := slog.NewRecord(time.Now(), level, linePrefix+msg, 0)
	r.AddAttrs(attrs...)
	return r
}

func (h *Hub) write(r slog.Record) {
	logger := cmp.Or(h.logger, slog.Default())
	if ctx := context.Background(); logger.Enabled(ctx, r.Level) {
		r.AddAttrs(slog.String(markKey, markValue))
		_ = logger.Handler().Handle(ctx, r) // as slog.Logger does: there is nobody left to tell
	}
}

func (h *Hub) post(b *inbox, n note) (dropped bool) {
	if dropped = b.post(n); dropped {
		h.dropped.Add(1)
	}
	return dropped
}

// Dropped returns how many notifications an observer has missed.
func (h *Hub) Dropped() int64 { return h.dropped.Load() }

// Close waits until the observers have had everything, or ctx ends. It leaves
// behind the goroutine of an observer that has been in one call for a second.
func (h *Hub) Close(ctx context.Context) {
	if n := int64(h.errors.close(ctx)); n > 0 {
		h.dropped.Add(n)
		h.Log(slog.LevelWarn, "closed before the error handler had every notification", slog.Int64("missed", n))
	}
	h.dropped.Add(int64(h.events.close(ctx)))
	h.dropped.Add(int64(h.logs.close(ctx)))
}
