package ingest

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/internal/ingest/stream"
)

// A head is the start of a file or pipe, held so that it can be read many times.
type head struct {
	text  strings.Builder
	lines int
	err   error // what ended the input, if it has ended

	enoughLines int // at which it is final; 0 for no limit
}

func (h *head) complete() bool { return errors.Is(h.err, io.EOF) }

func (h *head) final() bool {
	return h.err != nil || h.text.Len() > MaxLine || h.enoughLines > 0 && h.lines > h.enoughLines
}

// gather waits for one more block, and then takes what comes until h is final
// or, if patience is not 0, that time has passed. It returns any error but the input's end.
func (h *head) gather(ctx context.Context, s *stream.Stream, patience time.Duration) error {
	var timeout <-chan time.Time
	for !h.final() {
		var block string
		block, h.err = s.Next(ctx, timeout)
		if block == "" {
			break
		}
		h.text.WriteString(block)
		h.lines += strings.Count(block, "\n")
		if timeout == nil && patience > 0 {
			timeout = time.After(patience)
		}
	}
	switch {
	case h.complete():
		return nil
	case h.text.Len() > MaxLine && split.Line(h.text.String(), false) < 0 && !startsDocument(h.text.String()):
		return errTooLong(1)
	}
	return h.err
}
