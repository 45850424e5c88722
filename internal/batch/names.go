package batch

import (
	"maps"
	"strings"

	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/wire"
)

// names finds tables or columns in any letter case. It goes by content, so a name that a
// decoder has just allocated is found as quickly as a constant. The zero value is empty.
type names[T any] struct {
	spellings *dictionary // all that have passed their check
	values    []*T        // by the id of a spelling
	// The folded names are kept apart, as one can be longer than the name that was checked.
	folded map[string]*T
}

// find returns what has this spelling, or nil.
func (n *names[T]) find(name string) *T {
	if n.spellings == nil {
		return nil
	}
	code := n.spellings.find(name)
	if code == 0 {
		return nil
	}
	return n.values[code.id()]
}

// add notes a spelling that find did not find. Only if the name is new in every case
// does it call create.
func (n *names[T]) add(name string, create func() *T) *T {
	if n.spellings == nil {
		n.spellings = newDictionary(symbols.List{})
		n.spellings.sparseBelow = sparseNames
	}
	if n.folded == nil {
		n.folded = map[string]*T{}
	}
	folded := wire.Fold(strings.Clone(name)) // name may be a small part of a large string
	v := n.folded[folded]
	if v == nil {
		v = create()
		n.folded[folded] = v
	}
	n.spellings.insert(name)
	n.values = append(n.values, v)
	return v
}

// forget removes all spellings, and the values that idle picks. The others can still be
// reached through add.
func (n *names[T]) forget(idle func(*T) bool) {
	n.spellings = nil
	n.values = nil
	maps.DeleteFunc(n.folded, func(_ string, v *T) bool { return idle(v) })
}
