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
	// memoryWait is how long a body waits for a chunk, which slow clients may be holding.
	memoryWait = 3 * time.Second
	// smallChunks is how many chunks a body of unknown length may take before it is assumed to
	// have the largest size.
	smallChunks = 4
)

var errNoMemory = errors.New("no memory is free for the body")

// A budget lends the memory for bodies. It does so a chunk at a time, as their bytes arrive, so
// that a slow client holds only what it has sent.
//
// A body gets a chunk only while enough are free for all the rest of it. The last body that got one
// can therefore always finish, and bodies do not each hold a part and wait for each other.
//
// The memory is a mapping. On the heap it would count twice, as the collector lets garbage grow
// to the size of what is in use.
type budget struct {
	memory  mmap.MMap
	maxBody int64

	mu       sync.Mutex
	free     [][]byte      // a stack, so that pages are touched only when they are needed
	returned chan struct{} // closed when chunks come back; nil unless a body has had to wait
}

func newBudget(maxBody int) (*budget, error) {
	memory, err := mmap.MapRegion(nil, (maxBody+spareMemory)/chunkSize*chunkSize, mmap.RDWR, mmap.ANON, 0)
	if err != nil {
		return nil, fmt.Errorf("reserve memory for requests: %w", err)
	}
	free := slices.Collect(slices.Chunk([]byte(memory), chunkSize))
	return &budget{memory: memory, maxBody: int64(maxBody), free: free}, nil
}

// take returns an empty chunk, once there are at least needed free ones.
func (b *budget) take(ctx context.Context, needed int) ([]byte, error) {
	chunk, returned := b.tryTake(needed)
	if chunk != nil {
		return chunk, nil
	}
	timeout := time.After(memoryWait)
	for chunk == nil {
		select {
		case <-returned:
			chunk, returned = b.tryTake(needed)
		case <-timeout:
			return nil, errNoMemory
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return chunk, nil
}

// tryTake returns a chunk, or else a channel that is closed when it is worth trying again.
func (b *budget) tryTake(needed int) (chunk []byte, returned <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.free) < needed {
		if b.returned == nil {
			b.returned = make(chan struct{})
		}
		return nil, b.returned
	}
	chunk = b.free[len(b.free)-1]
	b.free = b.free[:len(b.free)-1]
	return chunk[:0], nil
}

func (b *budget) give(chunks [][]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free = append(b.free, chunks...)
	if b.returned != nil {
		close(b.returned)
		b.returned = nil
	}
}

// close needs all chunks to be back.
func (b *budget) close() error { return b.memory.Unmap() }

// A body is the bytes of a request, in chunks of a budget.
type body struct {
	budget *budget
	length int64 // as the request declares it; -1 if it does not
	chunks [][]byte
}

// needed returns how many more chunks the body is expected to take.
func (b *body) needed() int {
	length := b.length
	if length < 0 {
		if len(b.chunks) < smallChunks {
			return 1
		}
		length = b.budget.maxBody
	}
	// A body that fills its last chunk may take one more to find its end.
	return int(length/chunkSize) + 1 - len(b.chunks)
}

// read reads src to its end. The body must be released even after an error.
func (b *body) read(ctx context.Context, src io.Reader) error {
	for {
		chunk, err := b.budget.take(ctx, b.needed())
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
	b.budget.give(b.chunks)
	b.chunks = nil
}
