package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/edsrzf/mmap-go"
)

const (
	chunkSize = 16 << 10
	// spareMemory is what all bodies together may take beyond one of the largest size.
	spareMemory = 8 << 20
	// memoryWait is how long a body waits for a chunk. Bodies that each hold some and need more
	// would otherwise wait for each other for ever.
	memoryWait = time.Second
)

var errNoMemory = errors.New("no memory is free for the body")

// A budget lends the memory for bodies. It does so a chunk at a time, as their bytes arrive, so
// that a slow client holds only what it has sent.
//
// The memory is a mapping. On the heap it would count twice, as the collector lets garbage grow
// to the size of what is in use.
type budget struct {
	memory mmap.MMap
	lent   chan struct{} // holds an element for each chunk that is out

	mu   sync.Mutex
	free [][]byte // a stack, so that pages are touched only when they are needed
}

func newBudget(maxBody int) (*budget, error) {
	memory, err := mmap.MapRegion(nil, (maxBody+spareMemory)/chunkSize*chunkSize, mmap.RDWR, mmap.ANON, 0)
	if err != nil {
		return nil, fmt.Errorf("reserve memory for requests: %w", err)
	}
	free := slices.Collect(slices.Chunk([]byte(memory), chunkSize))
	return &budget{memory: memory, lent: make(chan struct{}, len(free)), free: free}, nil
}

// take returns an empty chunk.
func (b *budget) take(ctx context.Context) ([]byte, error) {
	select {
	case b.lent <- struct{}{}:
	case <-time.After(memoryWait):
		return nil, errNoMemory
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	chunk := b.free[len(b.free)-1]
	b.free = b.free[:len(b.free)-1]
	return chunk[:0], nil
}

func (b *budget) give(chunk []byte) {
	b.mu.Lock()
	b.free = append(b.free, chunk)
	b.mu.Unlock()
	<-b.lent
}

// close needs all chunks to be back.
func (b *budget) close() error { return b.memory.Unmap() }

// A body is the bytes of a request, in chunks of a budget.
type body struct {
	budget *budget
	chunks [][]byte
}

// read reads src to its end. The body must be released even after an error.
func (b *body) read(ctx context.Context, src io.Reader) error {
	for {
		chunk, err := b.budget.take(ctx)
		if err != nil {
			return err
		}
		b.chunks = append(b.chunks, chunk)
		last := &b.chunks[len(b.chunks)-1]
		for len(*last) < chunkSize {
			n, err := src.Read((*last)[len(*last):chunkSize])
			*last = (*last)[:len(*last)+n]
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return err
			}
		}
	}
}

func (b *body) reader() io.Reader {
	buffers := append(net.Buffers(nil), b.chunks...) // which reading uses up
	return &buffers
}

func (b *body) release() {
	for _, chunk := range b.chunks {
		b.budget.give(chunk)
	}
	b.chunks = nil
}
