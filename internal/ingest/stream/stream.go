// Package stream turns a file or a pipe into blocks of UTF-8 text, undoing
// its compression and character encoding on the way.
package stream

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"
	"time"
)

const blockSize = 256 << 10

// A Stream reads ahead in a goroutine of its own, so that its user can wait
// for a pipe with a context or a timeout, and decompression runs beside
// parsing. It belongs to one goroutine.
type Stream struct {
	blocks chan string // closed after err is set
	err    error
	stop   chan struct{}

	compression, encoding atomic.Pointer[string]
}

// Open starts to read r. An empty encoding is detected. Open does not block:
// faults in the content surface in Next.
func Open(r io.Reader, encoding string) (*Stream, error) {
	enc, err := lookupEncoding(encoding)
	if err != nil {
		return nil, err
	}
	s := &Stream{blocks: make(chan string, 2), stop: make(chan struct{})}
	go func() {
		defer close(s.blocks)
		plain, release, err := decompress(r, func(name string) { s.compression.Store(&name) })
		if err != nil {
			s.err = err
			return
		}
		defer release()
		s.err = s.pump(decode(plain, enc, func(name string) { s.encoding.Store(&name) }))
	}()
	return s, nil
}

// pump ends blocks at line ends where it can, which spares its user a copy.
func (s *Stream) pump(r io.Reader) error {
	buf := make([]byte, blockSize)
	for held := 0; ; {
		n, err := r.Read(buf[held:])
		n += held
		end := bytes.LastIndexAny(buf[:n], "\r\n") + 1
		if end == 0 || err != nil {
			end = n
		}
		if end > 0 {
			select {
			case s.blocks <- string(buf[:end]):
			case <-s.stop:
				return io.ErrClosedPipe
			}
		}
		held = copy(buf, buf[end:n])
		if err != nil {
			return err
		}
	}
}

// Next returns the next block, which may end anywhere, or io.EOF. It returns
// an empty block if timeout, which may be nil, fires first.
func (s *Stream) Next(ctx context.Context, timeout <-chan time.Time) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	select {
	case block, ok := <-s.blocks:
		if !ok {
			return "", s.err
		}
		return block, nil
	case <-timeout:
		return "", nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// Compression returns "gzip", "zstd" or "".
func (s *Stream) Compression() string {
	if name := s.compression.Load(); name != nil {
		return *name
	}
	return ""
}

// Encoding names the character encoding, as far as the text read shows it.
func (s *Stream) Encoding() string {
	if name := s.encoding.Load(); name != nil {
		return *name
	}
	return "utf-8"
}

// Close tells the goroutine to stop, and must be called once. With wait it
// also joins it. A read from a pipe or a terminal cannot be interrupted, so
// for those pass false: the goroutine then ends when its read returns.
func (s *Stream) Close(wait bool) {
	close(s.stop)
	for wait {
		_, wait = <-s.blocks
	}
}
