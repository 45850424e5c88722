package link

import (
	"math"
	"strings"

	"github.com/qferry/qferry/qwp"
)

// Durable works out which of a connection's OKs its durable acks cover. It is
// plain state, and the zero value is ready.
type Durable struct {
	tables map[string]*table // under each spelling seen, and in lower case
	// steps[head:] is what stands between the newest covered OK and the last:
	// for each OK, its transactions and then its mark.
	steps   []step
	head    int
	mark    int64
	covered bool
}

type table struct{ accepted, uploaded int64 }

// A step is a transaction to wait for or, with no table, a mark.
type step struct {
	table *table
	n     int64
}

// Accepted records an OK. The mark is the caller's name for it.
func (d *Durable) Accepted(mark int64, tables []qwp.TableTxn) {
	for _, t := range tables {
		state := d.table(t.Name)
		if t.Txn < state.accepted {
			// The table was dropped and made again, and counts from the start.
			// Nothing more will be said of the old one's transactions, so they
			// wait for the new one's.
			state.uploaded = math.MinInt64
			for i := d.head; i < len(d.steps); i++ {
				if d.steps[i].table == state {
					d.steps[i].n = t.Txn
				}
			}
		}
		state.accepted = t.Txn
		d.steps = append(d.steps, step{state, t.Txn})
	}
	d.steps = append(d.steps, step{nil, mark})
	d.advance()
}

// Uploaded records a durable ack.
func (d *Durable) Uploaded(tables []qwp.TableTxn) {
	for _, t := range tables {
		state := d.table(t.Name)
		state.uploaded = max(state.uploaded, t.Txn)
	}
	d.advance()
}

// Covered returns the newest mark whose OK, and every earlier one, is durable.
// ok is false until there is one, and stays true from then on.
func (d *Durable) Covered() (mark int64, ok bool) { return d.mark, d.covered }

// Waiting reports whether any OK is not yet durable.
func (d *Durable) Waiting() bool { return d.head < len(d.steps) }

func (d *Durable) advance() {
	for ; d.head < len(d.steps); d.head++ {
		if s := d.steps[d.head]; s.table == nil {
			d.mark, d.covered = s.n, true
		} else if s.table.uploaded < s.n {
			break
		}
	}
	if d.head > len(d.steps)/2 {
		d.steps = d.steps[:copy(d.steps, d.steps[d.head:])]
		d.head = 0
	}
}

func (d *Durable) table(name string) *table {
	if t := d.tables[name]; t != nil {
		return t
	}
	if d.tables == nil {
		d.tables = make(map[string]*table)
	}
	folded := strings.ToLower(name)
	t := d.tables[folded]
	if t == nil {
		t = &table{accepted: math.MinInt64, uploaded: math.MinInt64}
		d.tables[folded] = t
	}
	d.tables[name] = t
	return t
}
