package qslog

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

const (
	// maxWatched bounds the bytes of the records that await the server's verdict.
	maxWatched = 4 << 20
	// watchRest is the pause after finding a record with no verdict yet. Asking a receipt
	// makes the sender hurry, which would cost throughput if every logging call did it.
	watchRest = 100 * time.Millisecond
)

// A written is a record that is in a slot.
type written struct {
	entry   *entry
	columns []string
	receipt sender.Receipt
	message string // the server's, once it has refused the record
}

func (w *written) size() int {
	const perRecord, perAttr = 300, 80
	return perRecord + perAttr*len(w.columns) + w.entry.textSize(maxText)
}

// A watch finds the records that the server refuses for a column's type. The table may have
// its columns from an earlier process, so only the server can tell.
type watch struct {
	mu      sync.Mutex
	records []written // oldest first
	size    int
	next    time.Time // of the next look

	refusing atomic.Bool // the latest verdict that a look has found is a rejection
}

// add watches a record, if there is room.
func (w *watch) add(r written) {
	size := r.size()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.size+size <= maxWatched {
		w.size += size
		w.records = append(w.records, r)
	}
}

// nextMismatched forgets records that have their verdict, oldest first, until it comes to one
// that was refused for its schema, which it returns. It does not wait.
func (w *watch) nextMismatched() (written, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.records) == 0 || time.Now().Before(w.next) {
		return written{}, false
	}
	ended, end := context.WithCancel(context.Background())
	end()
	for len(w.records) > 0 {
		r := w.records[0]
		err := r.receipt.Wait(ended)
		if errors.Is(err, context.Canceled) {
			w.next = time.Now().Add(watchRest)
			break
		}
		w.size -= r.size()
		w.records[0] = written{}
		w.records = w.records[1:]
		e, rejected := errors.AsType[*rejection.Error](err)
		w.refusing.Store(rejected)
		if rejected && e.Category == rejection.SchemaMismatch && e.Outcome != rejection.Halted {
			r.message = e.Message
			return r, true
		}
	}
	return written{}, false
}
