package ingest

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/internal/ingest/stream"
)

// An Input is a file, which can be read twice, or a pipe, which cannot.
type Input struct {
	pipe io.Reader
	file *io.SectionReader
	read atomic.Int64
}

// NewInput returns r as an Input. A regular file, also one behind standard
// input, is read from its present offset to its present end, so that both
// passes see the same rows however it grows.
func NewInput(r io.Reader) *Input {
	if f, ok := r.(interface {
		io.ReaderAt
		io.Seeker
		Stat() (fs.FileInfo, error)
	}); ok {
		info, statErr := f.Stat()
		at, seekErr := f.Seek(0, io.SeekCurrent)
		if statErr == nil && seekErr == nil && info.Mode().IsRegular() && info.Size() > at {
			return &Input{file: io.NewSectionReader(f, at, info.Size()-at)}
		}
	}
	return &Input{pipe: r}
}

// Progress returns the bytes read in the present pass, and the size, which is
// 0 for a pipe. It may be called from any goroutine.
func (in *Input) Progress() (read, size int64) {
	if in.file != nil {
		size = in.file.Size()
	}
	return in.read.Load(), size
}

func (in *Input) open(encoding string) (*stream.Stream, error) {
	r := in.pipe
	if in.file != nil {
		r = io.NewSectionReader(in.file, 0, in.file.Size())
	}
	in.read.Store(0)
	return stream.Open(counter{r, &in.read}, encoding)
}

type counter struct {
	r io.Reader
	n *atomic.Int64
}

func (c counter) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.n.Add(int64(n))
	return n, err
}

// A head is the start of the input, held so that it can be read many times.
type head struct {
	text strings.Builder
	err  error // what ended the input, if it has ended
}

func (h *head) complete() bool { return errors.Is(h.err, io.EOF) }
func (h *head) final() bool    { return h.err != nil || h.text.Len() > MaxLine }

// gather waits for one more block, and then takes what comes until h is final
// or, if patience is not 0, that time has passed.
func (h *head) gather(ctx context.Context, s *stream.Stream, patience time.Duration) {
	var timeout <-chan time.Time
	for !h.final() {
		var block string
		if block, h.err = s.Next(ctx, timeout); block == "" {
			return
		}
		h.text.WriteString(block)
		if timeout == nil && patience > 0 {
			timeout = time.After(patience)
		}
	}
}
