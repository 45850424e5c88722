package qwptest

import (
	"crypto/tls"
	"slices"
	"sync"
	"time"
)

// database is what the nodes of a cluster share. Its methods need mu unless they
// take it. Nothing blocks while holding mu.
type database struct {
	mu      sync.Mutex
	changed chan struct{} // closed at the next update; nil if nobody waits

	tables  map[string]*table // by folded name
	denied  map[string]bool   // likewise
	uploads []*txn            // committed but not uploaded, oldest first
	primary *Server           // the last node to take writes
	epoch   int               // counts changes of primary
	root    *tls.Certificate
}

// txn is rows of one table that commit together.
type txn struct {
	table  *table
	chunks []*chunk
	rows   int

	// Set by commit.
	due          time.Time // of the upload; zero if manual
	chunksBefore int
	countBefore  int
	newKeys      []rowKey
}

func newDatabase() *database {
	return &database{tables: map[string]*table{}, denied: map[string]bool{}}
}

// update runs change under mu and wakes Wait.
func (db *database) update(change func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	change()
	if db.changed != nil {
		close(db.changed)
		db.changed = nil
	}
}

// nextChange takes mu.
func (db *database) nextChange() <-chan struct{} {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.changed == nil {
		db.changed = make(chan struct{})
	}
	return db.changed
}

func (db *database) commit(tx *txn, cfg config) {
	t := tx.table
	tx.chunksBefore, tx.countBefore = len(t.chunks), t.count
	t.txn++
	if t.keys == nil {
		t.count += tx.rows
	} else {
		v := t.view(tx.chunks)
		for _, c := range tx.chunks {
			for _, key := range v.rowKeys(c) {
				if _, known := t.seen[key]; !known {
					t.seen[key], tx.newKeys = struct{}{}, append(tx.newKeys, key)
				}
			}
		}
		t.count += len(tx.newKeys)
	}
	if !cfg.discardRows {
		t.chunks = append(t.chunks, tx.chunks...)
	}
	if tx.chunks = nil; !cfg.manualUploads {
		tx.due = time.Now().Add(cfg.uploadDelay)
	}
	db.uploads = append(db.uploads, tx)
	if cfg.durable {
		db.uploadDue()
	} else {
		db.upload(len(db.uploads))
	}
}

// uploadDue does the uploads whose time has come. Whoever looks at uploads calls
// it first, which spares a timer.
func (db *database) uploadDue() {
	if len(db.uploads) == 0 || isClosed(db.primary.run.stopped) {
		return
	}
	n, now := 0, time.Now()
	for n < len(db.uploads) && !db.uploads[n].due.IsZero() && !db.uploads[n].due.After(now) {
		n++
	}
	db.upload(n)
}

func (db *database) upload(n int) {
	for _, tx := range db.uploads[:n] {
		tx.table.uploaded++
	}
	clear(db.uploads[:n])
	db.uploads = db.uploads[n:]
}

// changePrimary undoes every transaction that was not uploaded.
func (db *database) changePrimary(s *Server) {
	db.uploadDue()
	for _, tx := range slices.Backward(db.uploads) {
		t := tx.table
		t.txn--
		t.count = tx.countBefore
		t.chunks = slices.Clip(t.chunks[:tx.chunksBefore]) // views may still read the rest
		for _, key := range tx.newKeys {
			delete(t.seen, key)
		}
	}
	db.uploads, db.primary = nil, s
	db.epoch++
}
