package qwpws

import (
	"errors"
	"time"

	"github.com/qferry/qferry/internal/transport"
)

var errNoUpload = errors.New("the server has accepted rows, but has reported no upload of them within ack_timeout_millis")

// timeouts say how long a connection waits before it is given up. The next one
// starts the same work afresh, so a wait that proved too short grows: otherwise
// a link or a server that is only slow would never finish.
type timeouts struct {
	configured time.Duration // ack_timeout_millis
	progress   time.Duration // for any sign of progress
	// upload is for an upload that is overdue, on a connection that cannot ask
	// whether its node is still the primary.
	upload time.Duration
	// expired means that some connection has timed out since a group was last
	// accepted.
	expired bool
}

func newTimeouts(configured time.Duration) timeouts {
	return timeouts{configured: configured, progress: configured, upload: 10 * min(configured, 30*time.Second)}
}

// period is the time between a watchdog's checks, and between keepalives.
func (t *timeouts) period() time.Duration { return min(t.configured/4, time.Minute) }

// extend takes in why a connection ended with nothing accepted. One timeout is
// most likely a dead link. From the second on, each doubles the wait.
func (t *timeouts) extend(cause error) {
	switch {
	case errors.Is(cause, errNoUpload):
		t.upload = min(2*t.upload, 24*time.Hour)
	case errors.Is(cause, transport.ErrTimeout):
		if t.expired {
			t.progress = transport.LongerTimeout(t.progress, t.configured)
		}
		t.expired = true
	}
}
