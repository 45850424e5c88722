package relay

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/qferry/qferry/internal/lineproto/parse"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/sender"
)

// roomWait is how long a request waits for acks to make room in a full slot.
const roomWait = time.Second

func (r *Relay) write(w http.ResponseWriter, req *http.Request) {
	source := &endWatcher{ReadCloser: req.Body}
	switch e := r.take(req, source); {
	case e == nil:
		r.metrics.count(http.StatusNoContent)
		w.WriteHeader(http.StatusNoContent)
	case source.ended:
		r.refuse(w, req, e)
	default:
		r.refuseUnread(w, req, e)
	}
}

// An endWatcher notes whether a body has been read to its end.
type endWatcher struct {
	io.ReadCloser
	ended bool
}

func (e *endWatcher) Read(p []byte) (int, error) {
	n, err := e.ReadCloser.Read(p)
	e.ended = errors.Is(err, io.EOF)
	return n, err
}

// take puts all rows of a request into a slot, or none. It reads the body from source.
func (r *Relay) take(req *http.Request, source io.ReadCloser) *refusal {
	arrived := time.Now()
	precision, known := parse.Precision(req.URL.Query().Get("precision"))
	encoding := strings.ToLower(req.Header.Get("Content-Encoding"))
	switch {
	case !r.authorised(req):
		return errToken
	case !known:
		return refusef(http.StatusBadRequest, "unsupported precision: use ns, us, ms, s, m or h")
	case encoding != "" && encoding != "identity" && encoding != "gzip":
		return refusef(http.StatusUnsupportedMediaType, "the only Content-Encoding is gzip")
	case req.ContentLength > int64(r.opts.MaxBody):
		return r.tooLarge()
	}
	select {
	case r.turns <- struct{}{}:
		defer func() { <-r.turns }()
	default:
		return errCrowded
	}

	received := body{budget: r.memory, length: req.ContentLength}
	defer received.release()
	if err := received.read(req.Context(), http.MaxBytesReader(nil, source, int64(r.opts.MaxBody))); err != nil {
		return r.unreadable(err)
	}
	text := received.reader()
	if encoding == "gzip" {
		unzipped, err := gzip.NewReader(text)
		if errors.Is(err, io.EOF) { // there is no body
			return nil
		}
		if err != nil {
			return r.unreadable(err)
		}
		text = http.MaxBytesReader(nil, unzipped, int64(r.opts.MaxBody))
	}
	lines := parse.NewReader(text, parse.Options{Precision: precision, MaxLine: r.opts.MaxLine, MaxFields: maxFields, Influx: true})
	return r.store(req.Context(), clientOf(req), lines, arrived)
}

// clientOf returns what a client's requests have in common, whatever their connection.
func clientOf(req *http.Request) string {
	from, err := netip.ParseAddrPort(req.RemoteAddr)
	addr := from.Addr().Unmap()
	if err != nil || addr.IsLoopback() { // localhost has several addresses
		return "localhost"
	}
	return addr.String()
}

func (r *Relay) tooLarge() *refusal {
	return refusef(http.StatusRequestEntityTooLarge, "the body has more than %d bytes (--max-body); send fewer lines in a request", r.opts.MaxBody)
}

// unreadable returns the refusal for an error in reading or unzipping a body.
func (r *Relay) unreadable(err error) *refusal {
	var overLimit *http.MaxBytesError
	switch {
	case errors.As(err, &overLimit):
		return r.tooLarge()
	case errors.Is(err, errNoMemory):
		return errMemory
	case errors.Is(err, os.ErrDeadlineExceeded):
		return refusef(http.StatusRequestTimeout, "the request took more than %v to arrive (--read-timeout)", r.opts.ReadTimeout)
	}
	return refusef(http.StatusBadRequest, "the body is incomplete or damaged: %v", err)
}

// store writes the lines through the client's slot.
func (r *Relay) store(ctx context.Context, client string, lines *parse.Reader, arrived time.Time) *refusal {
	s, err := r.pool.BorrowKey(ctx, client)
	if err != nil {
		return unavailable(err)
	}
	defer func() {
		// Neither can fail in a way that concerns this request: all that it may leave in the slot is
		// there, and the log tells of what the server refuses.
		_ = s.Rollback()
		_ = s.Close(context.WithoutCancel(ctx))
	}()
	if e := r.stage(ctx, s, lines, arrived); e != nil {
		return e
	}
	return flush(ctx, s)
}

// flush puts the staged rows into the slot.
func flush(ctx context.Context, s *sender.Sender) *refusal {
	before := s.Stats().RowsPublished
	brief, cancel := context.WithTimeout(ctx, roomWait)
	defer cancel()
	err := s.Flush(brief)
	if err == nil {
		return nil
	}
	if s.Stats().RowsPublished == before {
		return unavailable(err)
	}
	// The slot had room for all frames, but each also writes its new symbols to the disk. The
	// first frames cannot be taken back, so the others wait for as long as the sender allows.
	if queue.Temporary(err) {
		err = s.Flush(ctx)
	}
	if err == nil {
		return nil
	}
	return refusef(http.StatusInternalServerError, "the disk failed after the first %d rows were stored: %v", s.Stats().RowsPublished-before, err)
}

// unavailable returns the refusal for a slot that has taken nothing.
func unavailable(err error) *refusal {
	switch {
	case errors.Is(err, slot.ErrOversize):
		return refusef(http.StatusRequestEntityTooLarge, "the rows take more than sf_max_total_bytes; send fewer lines in a request")
	case queue.Temporary(err):
		return refusef(http.StatusServiceUnavailable, "the buffer is full: %v", err)
	}
	return refusef(http.StatusServiceUnavailable, "%v", err)
}
