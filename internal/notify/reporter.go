package notify

import (
	"log/slog"

	"github.com/qferry/qferry/rejection"
)

// A Reporter speaks to a hub about one slot.
type Reporter struct {
	Hub  *Hub
	Slot string // the slot's name
}

// Log gives the logger a record that names the slot.
func (r Reporter) Log(level slog.Level, msg string, attrs ...slog.Attr) {
	r.Hub.Log(level, msg, append(attrs, slog.String("slot", r.Slot))...)
}

// Report logs e and gives it to the handler.
func (r Reporter) Report(e *rejection.Error) { r.Hub.Report(e, nil) }

// Event tells the listener of the slot's connection.
func (r Reporter) Event(kind EventKind, endpoint string, err error) {
	r.Hub.event(Event{Kind: kind, Slot: r.Slot, Endpoint: endpoint, Err: err})
}

// Stalled returns the error for trouble that is being retried, and that is about
// no frames in particular. It tells nobody.
func (r Reporter) Stalled(c rejection.Category, cause error) *rejection.Error {
	return &rejection.Error{
		Category: c, Policy: rejection.Retriable, Outcome: rejection.Stalled, Err: cause,
		Slot: r.Slot, To: -1, RejectedFSN: -1,
	}
}

// Discarded is Stalled for rows that are gone.
func (r Reporter) Discarded(c rejection.Category, cause error) *rejection.Error {
	return &rejection.Error{Category: c, Outcome: rejection.Discarded, Err: cause, Slot: r.Slot, To: -1, RejectedFSN: -1}
}
