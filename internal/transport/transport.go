// Package transport says what it takes to carry frames to a server, and holds
// what all ways of doing so share: choosing an endpoint, credentials and TLS.
//
// A transport reports facts: these groups were accepted, this one was refused,
// the connection broke. What to do about them is for package delivery to decide.
// Package qwpws implements it with QWP over WebSocket, and package linehttp with
// line protocol over HTTP.
package transport

import (
	"context"
	"errors"
	"time"

	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/rejection"
)

// DefaultLimit is the size for frames while no server has given its own limit.
const DefaultLimit = 19 * (1 << 20) / 10

// None stands where there is no frame to name.
const None = -1

var (
	// ErrTimeout is matched by the error for a link that has stopped moving.
	ErrTimeout = errors.New("no progress within ack_timeout_millis")
	// ErrSplit is matched by the error for a connection that ended with the refusal of
	// several groups in one message. The next one sends them in smaller messages.
	ErrSplit = errors.New("a message with several flushes was refused, and is sent again in parts")
	// ErrLimitLowered is matched by the error for a connection that ended over the
	// size of a message. The next one to its endpoint has a lower limit.
	ErrLimitLowered = errors.New("a message was too big for the server")
	// ErrUnsupported is matched by the error for a server that lacks something
	// which the settings ask for. Trying again cannot help.
	ErrUnsupported = errors.New("the server cannot serve this sender")
	// ErrBadProxy stands for the error from looking up a proxy, which can quote the
	// proxy's URL, password included.
	ErrBadProxy = errors.New("the proxy named in the environment cannot be used")
)

// HintDesignatedName is the [Verdict.Hint] for a row with two designated timestamps.
const HintDesignatedName = "a column may have the name of the table's designated timestamp: " +
	"rename it, or give its value to At instead"

// LongerTimeout returns the timeout that follows one which has proved too short: twice
// as long, up to ten minutes or eight times the configured one, whichever is more.
func LongerTimeout(present, configured time.Duration) time.Duration {
	return min(2*present, max(10*time.Minute, 8*configured))
}

// A Transport makes connections. It and its connections belong to one goroutine.
type Transport interface {
	// Connect makes one attempt to reach addr, which is host:port. authorization
	// is the value of the Authorization header, or "". A server that answers with
	// an HTTP error gives a *StatusError. The connection outlives ctx.
	Connect(ctx context.Context, addr, authorization string) (Conn, error)
	// Gaps returns the values that are known not to get through, going by the
	// settings and the latest server. It may be called from any goroutine.
	Gaps() wire.Gaps
}

// A Conn is a connection to one server.
type Conn interface {
	// Send sends the groups of src in order, and tells src of those that the
	// server accepts. It goes on until there is a verdict or an error.
	//
	// The error is that of ctx or of src.Read. After one from src, Send first
	// waits for the groups that it has sent whole, and a verdict on those takes
	// precedence. Send may be called again only after a verdict that is Accepted
	// or Usable.
	Send(ctx context.Context, src Source) (Verdict, error)
	// Limit returns the size that frames should keep to. Send cuts larger ones.
	Limit() int
	// Close hangs up, and joins the connection's goroutines.
	Close()
}

// A Frame is one QWP message. A group is the frames that commit together.
type Frame struct {
	FSN     int64
	Data    []byte
	Head    *wire.Head          // Data, parsed
	Symbols *symbols.Dictionary // what its symbol ids refer to
	Ends    bool                // it is the last of its group
	// Mergeable means that its group may share a message with others.
	Mergeable bool
}

// A Source supplies the groups for one call of [Conn.Send], and hears of their
// progress. Read, Wait and Deadline are called on Send's goroutine. The others may
// be called on any, with a lock held, so they must not block.
type Source interface {
	// Read shows take each frame that is ready, until take returns false or an
	// error. It returns that error or one of its own, which is io.EOF once there
	// will be no more groups. take must not block, or keep the frame.
	Read(take func(*Frame) (more bool, err error)) error
	// Wait blocks until Read may have more, or until interrupt receives.
	Wait(interrupt <-chan struct{})
	// Deadline returns when the last answer should come, if there is such a time.
	// Read allows for it only as far as earlier answers tell.
	Deadline() (time.Time, bool)
	// Accepted says that the server has all groups up to the one that ends at fsn,
	// which an earlier call of Read has shown.
	Accepted(fsn int64)
	// Delayed says why the oldest group is overdue on a connection that is alive.
	Delayed(cause error)
}

// An Outcome is the kind of a [Verdict].
type Outcome uint8

// The outcomes.
const (
	// Accepted means that the source has ended and the server has all of it.
	Accepted Outcome = iota + 1
	// Refused means that the server answered with an error, or that a group
	// cannot be put into any message.
	Refused
	// Broken means that the connection failed. The server may or may not have
	// the groups that were in flight.
	Broken
)

// A Verdict says how a call of [Conn.Send] ended.
type Verdict struct {
	Outcome Outcome
	// Group is the first frame of the group at fault, or None. Every group before
	// a refused one has been accepted. A broken connection names a group only if
	// that alone was in flight, and the failure is one that its rows could cause.
	Group int64
	// Frame is the frame that the server named, or None.
	Frame int64
	// Row is the first bad row of a refused group, from 1, or 0 if that is not known.
	Row      int
	Category rejection.Category // Connection, if the outcome is Broken
	Message  string             // the server's own words
	Hint     string             // what they may mean, if they do not say
	Err      error              // a local cause; a *StatusError for an HTTP status

	// Progress means that the server accepted some group during the call.
	Progress bool
	// Idle means that nothing was in flight at the end.
	Idle bool
	// Usable means that the connection has outlived a refusal.
	Usable bool
	// Divisible means that the group was refused only for the size of the whole.
	Divisible bool
}
