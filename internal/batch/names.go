package batch

import (
	"maps"
	"strings"
	"unsafe" // for a size only

	"github.com/qferry/qferry/internal/wire"
)

// names finds tables or columns in any letter case. The folded names are kept
// apart, as one can be longer than the name that was checked.
type names[T any] struct {
	spelt  map[string]*T // by every spelling that has passed its check
	folded map[string]*T
}

// add notes a spelling. Only if the name is new in every case does it call create.
func (n *names[T]) add(name string, create func() *T) *T {
	if n.spelt == nil {
		n.spelt, n.folded = map[string]*T{}, map[string]*T{}
	}
	name = strings.Clone(name) // it may be a small part of a large string
	folded := wire.Fold(name)
	v := n.folded[folded]
	if v == nil {
		v = create()
	}
	n.spelt[name], n.folded[folded] = v, v
	return v
}

// maxKept is about the most memory that an empty batch keeps for rows to come.
const maxKept = 64 << 20

// shed forgets the tables of an empty batch if they keep too much memory. Each
// keeps the room of its largest block, and there can be thousands.
func (b *Batch) shed() {
	var kept int64
	for _, t := range b.tables.folded {
		kept += int64(8*cap(t.pending) + cap(t.designated.data))
		for _, c := range t.known.folded {
			kept += int64(cap(c.data) + cap(c.ends))
			if c.dict != nil {
				kept += int64(len(c.dict.buckets)) * int64(unsafe.Sizeof(bucket{}))
			}
		}
	}
	if b.passed = 0; kept > maxKept {
		b.tables, b.last, b.planned = names[table]{}, &table{}, nil
		clear(b.active[:cap(b.active)])
	}
}

// forgetIdleTables bounds the names that are remembered.
func (b *Batch) forgetIdleTables() {
	idle := func(_ string, t *table) bool {
		t.next = nil
		return t.rows == 0
	}
	maps.DeleteFunc(b.tables.spelt, idle)
	maps.DeleteFunc(b.tables.folded, idle)
}
