package relay

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/google/uuid"
)

// A refusal is why a request was not taken.
type refusal struct {
	status  int
	message string
	line    int // at fault, from 1; 0 if none is
}

var (
	errBrowser = &refusal{status: http.StatusForbidden, message: "requests from a web page, which have an Origin header, are refused"}
	errToken   = &refusal{status: http.StatusUnauthorized, message: "the token is missing or wrong"}
	errCrowded = &refusal{status: http.StatusServiceUnavailable, message: "too many requests at once (--max-requests)"}
	errMemory  = &refusal{status: http.StatusServiceUnavailable, message: "too many large requests at once (--max-body)"}
	errColumns = refusef(http.StatusRequestEntityTooLarge, "the lines name more than %d different columns; send fewer lines in a request", maxColumns)
)

func refusef(status int, format string, args ...any) *refusal { // any: the arguments of fmt.Sprintf
	return &refusal{status: status, message: fmt.Sprintf(format, args...)}
}

// codes are QuestDB's words for a status.
var codes = map[int]string{
	http.StatusBadRequest:            "invalid",
	http.StatusUnauthorized:          "unauthorised",
	http.StatusForbidden:             "unauthorised",
	http.StatusRequestTimeout:        "timeout",
	http.StatusRequestEntityTooLarge: "request too large",
	http.StatusUnsupportedMediaType:  "not supported",
	http.StatusInternalServerError:   "internal error",
	http.StatusServiceUnavailable:    "unavailable",
}

// refuse answers in the format of QuestDB's errors.
func (r *Relay) refuse(w http.ResponseWriter, req *http.Request, e *refusal) {
	body := struct {
		Code    string `json:"code"`
		Message string `json:"message"`
		Line    int    `json:"line,omitempty"`
		ErrorID string `json:"errorId"`
	}{codes[e.status], e.message, e.line, uuid.NewString()}
	if e.line > 0 {
		body.Message = fmt.Sprintf("failed to parse line protocol:errors encountered on line(s):\nerror in line %d: %s", e.line, e.message)
	}
	switch e.status {
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	r.metrics.count(e.status)
	if r.logged.allow(e.status, time.Now()) {
		r.opts.Logger.Warn("refused a request", slog.Int("status", e.status), slog.String("client", req.RemoteAddr),
			slog.String("errorId", body.ErrorID), slog.String("error", e.describe()))
	}
	writeJSON(w, e.status, body)
}

// refuseUnread is refuse for a request whose body has not all been read. Many clients send the
// whole body before they read the answer, and would see only a reset if the connection were closed
// under them. So the rest is discarded, until the client hangs up or the read timeout ends.
func (r *Relay) refuseUnread(w http.ResponseWriter, req *http.Request, e *refusal) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex() // HTTP/1 always allows it
	w.Header().Set("Connection", "close")
	r.refuse(w, req, e)
	if control.Flush() == nil {
		_, _ = io.Copy(io.Discard, req.Body)
	}
}

func (e *refusal) describe() string {
	if e.line > 0 {
		return fmt.Sprintf("line %d: %s", e.line, e.message)
	}
	return e.message
}
