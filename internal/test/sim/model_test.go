package sim

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/qwp"
)

// A status is what the results of calls have promised about a row.
type status uint8

const (
	taken     status = iota // held by a sender, or in its open transaction
	flushed                 // in the slot, and committed: the ledger must account for it
	doubtful                // a crash or a disk error cut short the call that would have decided
	forgotten               // refused or rolled back: it must never be seen anywhere
	abandoned               // left in an open transaction: it must never reach the server
)

func (s status) String() string {
	return [...]string{"taken", "flushed", "doubtful", "forgotten", "abandoned"}[s]
}

// A row is all that is known of one row.
type row struct {
	id      int
	table   string
	bad     bool
	badKey  bool   // if it is bad, that is for its key
	untimed bool   // it takes the server's time
	hostPad int    // bytes that make its host a large symbol of its own
	lane    string // rows of one lane and table must first arrive in order
	txn     int    // 0 outside a transaction

	// What was promised. Only the driver's goroutine uses these.
	status    status
	flushedAt time.Time
	lot       *row // the first of those that went into the slot in one step; no frame spans two lots
	synced    bool // sf_durability promises that it survives a power cut
	exposed   bool // it met a crash that sf_durability does not cover
	owed      bool // abandoned by a Close that promised to set it aside
	withdrawn bool // its commit failed to sync, so a power cut may bring that back
	accepted  bool // a receipt said that the server has it

	// What was seen. model.mu guards these.
	deliveries int
	arrivedAt  time.Time // for the first time
	arrivedIn  int       // the number of the process in whose time that was
	overtaken  *row      // a later row that arrived before it
	blamed     bool      // the server refused it or, over WebSocket, a later message of its group
	discarded  bool      // a report gave it as retired with no archive
	retried    bool      // its archive was delivered by dlq_retry, and removed
	retiredBy  *process
}

func (r *row) String() string {
	return fmt.Sprintf("row %d (%v, table %s, lane %s)", r.id, r.status, r.table, r.lane)
}

// A loss is a number of rows that were reported lost, without saying which.
type loss struct {
	rows  int64
	below int // they were written before the row with this id
}

// The model holds the rows of a history. Its methods are safe for concurrent use.
type model struct {
	*journal

	powerCut   atomic.Bool // there has been one
	limited    atomic.Bool // a server has had a small size limit
	erasing    atomic.Bool // the removal of frames has failed, and may not be finished yet
	halfErased atomic.Bool // a process has ended in that state

	mu       sync.Mutex
	process  int    // the number of the latest to start
	rows     []*row // by id
	newest   map[[2]string]*row
	losses   []loss
	refusals map[string]int    // messages with rows of a table that the server has had cause to refuse
	archives map[string][]*row // by path, those that a live process reported
	told     map[string]bool   // paths that any process reported

	sharedTimes [][]*row // the untimed rows of each block that has had several
}

func newModel(j *journal) *model {
	return &model{journal: j, newest: map[[2]string]*row{}, refusals: map[string]int{}, archives: map[string][]*row{}, told: map[string]bool{}}
}

// intact reports whether nothing has happened that can damage stored frames.
func (m *model) intact() bool {
	return !m.powerCut.Load() && !m.erasing.Load() && !m.halfErased.Load()
}

func (m *model) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// add gives r its id. That comes before the write, as the server may see the
// row before the call returns.
func (m *model) add(r row) *row {
	m.locked(func() {
		r.id = len(m.rows)
		m.rows = append(m.rows, &r)
	})
	return &r
}

// identify returns the rows that were written as these, having checked their
// values. It leaves out any that are wrong.
func (m *model) identify(where string, seen ...qwp.Row) (rows []*row) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, got := range seen {
		id := got.Get("id").Int64()
		if got.Get("id").IsNull() || id < 0 || id >= int64(len(m.rows)) {
			m.failf("values", "%s has a row that was never written: %v", where, got)
		} else if r := m.rows[id]; got.Table != r.table || !recordOf(r).matches(got) {
			m.failf("values", "%s has wrong values for row %d: %v", where, id, got)
		} else {
			rows = append(rows, r)
		}
	}
	return rows
}

// commit is the server's commit hook.
func (m *model) commit(committed []qwp.Row) {
	rows := m.identify("the server", committed...)
	m.notef("    server commits %v", ids(rows))
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range rows {
		r.deliveries++
		if r.deliveries > 1 {
			m.count("duplicate")
			continue
		}
		r.arrivedAt = time.Now()
		r.arrivedIn = m.process
		stream := [2]string{r.lane, r.table}
		if newest := m.newest[stream]; newest != nil && newest.id > r.id {
			r.overtaken = newest
		} else {
			m.newest[stream] = r
		}
	}
}

func (m *model) lose(rows int64) {
	m.locked(func() { m.losses = append(m.losses, loss{rows, len(m.rows)}) })
}

func mark(rows []*row, s status) {
	for _, r := range rows {
		r.status = s
		r.lot = rows[0]
		if s == flushed {
			r.flushedAt = time.Now()
		}
	}
}

// ids prints rows as runs of ids.
type ids []*row

func (rows ids) String() string {
	s := "["
	for i, r := range rows {
		follows := i > 0 && rows[i-1].id == r.id-1
		switch {
		case i == 0:
			s += fmt.Sprint(r.id)
		case !follows:
			s += fmt.Sprint(" ", r.id)
		case i == len(rows)-1 || rows[i+1].id != r.id+1:
			s += fmt.Sprint("-", r.id)
		}
	}
	return s + "]"
}
