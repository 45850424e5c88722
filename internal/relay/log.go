package relay

import (
	"log/slog"
	"strings"
	"sync"
	"time"
)

// A logPace keeps a client that fails all the time from filling the log. The zero value is ready.
type logPace struct {
	mu   sync.Mutex
	last map[int]time.Time // by status
}

// failedHandshake is the status, for a logPace, of a connection that never got to HTTP.
const failedHandshake = 0

// allow reports whether a refusal may be logged now.
func (p *logPace) allow(status int, now time.Time) bool {
	const rest = 10 * time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.Sub(p.last[status]) < rest {
		return false
	}
	if p.last == nil {
		p.last = map[int]time.Time{}
	}
	p.last[status] = now
	return true
}

// A serverLog takes the lines that net/http logs. Any client can fail a TLS handshake, so those are paced.
type serverLog struct {
	logger *slog.Logger
	pace   *logPace
}

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSuffix(string(line), "\n")
	if !strings.HasPrefix(text, "http: TLS handshake error") || l.pace.allow(failedHandshake, time.Now()) {
		l.logger.Warn(text)
	}
	return len(line), nil
}
