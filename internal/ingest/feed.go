package ingest

import (
	"context"

	"github.com/qferry/qferry/internal/ingest/split"
)

const (
	feedBatches = 4
	batchCells  = 8192
)

// A batch is a run of records, and the error that came after them.
type batch struct {
	records []record
	cells   []split.Cell // always with room for one more record of any width
	err     error
}

// A recordReader yields the records of one file.
type recordReader interface {
	// next reads a record into rec. If it finds none, and no error, fill must be called.
	next(rec *record) (found bool, err error)
	// fill waits for more input.
	fill(ctx context.Context) error
}

// A feed runs a recordReader ahead of its user, in a goroutine. Cutting text
// into cells is about a third of the work of each pass.
type feed struct {
	full, free chan *batch
	cancel     context.CancelFunc
	done       chan struct{}

	current *batch
	taken   int
}

func startFeed(s recordReader) *feed {
	ctx, cancel := context.WithCancel(context.Background())
	f := &feed{
		full: make(chan *batch, feedBatches), free: make(chan *batch, feedBatches),
		cancel: cancel, done: make(chan struct{}), current: &batch{},
	}
	for range feedBatches - 1 { // neither channel can fill up
		f.free <- &batch{}
	}
	go func() {
		defer close(f.done)
		for more := true; more; {
			select {
			case b := <-f.free:
				b.fill(ctx, s)
				more = b.err == nil
				f.full <- b
			case <-ctx.Done():
				return
			}
		}
	}()
	return f
}

// fill waits for input only while b is empty, so no record waits for a later one.
func (b *batch) fill(ctx context.Context, s recordReader) {
	if b.cells == nil {
		b.cells = make([]split.Cell, batchCells+split.MaxCells)
	}
	b.records = b.records[:0]
	for used := 0; used < batchCells && b.err == nil; {
		b.records = append(b.records, record{cells: b.cells[used:used]})
		rec := &b.records[len(b.records)-1]
		var found bool
		if found, b.err = s.next(rec); found {
			used += max(len(rec.cells), 1)
			continue
		}
		if b.records = b.records[:len(b.records)-1]; len(b.records) > 0 || b.err != nil {
			return
		}
		b.err = s.fill(ctx)
	}
}

// next returns a record that is valid until the next call.
func (f *feed) next(ctx context.Context) (*record, error) {
	for f.taken == len(f.current.records) {
		if f.current.err != nil {
			return nil, f.current.err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		select {
		case b := <-f.full:
			f.free <- f.current
			f.current, f.taken = b, 0
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	f.taken++
	return &f.current.records[f.taken-1], nil
}

// stop joins the goroutine.
func (f *feed) stop() {
	f.cancel()
	<-f.done
}
