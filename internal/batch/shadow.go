package batch

import (
	"slices"
	"strings"
)

// designatedName is what the server calls the designated timestamp of a table
// that it creates.
const designatedName = "timestamp"

// A shadow is how far a table has come towards [Options.Shadowed].
type shadow uint8

const (
	shadowPossible shadow = iota + 1 // it has a column called designatedName
	shadowReported
)

// noteName is called for each new spelling of a column of t.
func (b *Batch) noteName(t *table, name string) {
	if b.Shadowed != nil && t.shadow == 0 && isDesignatedName(name) {
		t.shadow = shadowPossible
	}
}

func isDesignatedName(name string) bool {
	return len(name) == len(designatedName) && strings.EqualFold(name, designatedName)
}

// checkShadow calls b.Shadowed if the cells call for it. Such a row is legal in a
// table whose designated timestamp has another name, which only the server knows.
func (b *Batch) checkShadow(t *table, cells []cell) {
	if t.shadow != shadowPossible {
		return
	}
	i := slices.IndexFunc(cells, func(c cell) bool { return c.kind != 0 && isDesignatedName(c.name) })
	if i >= 0 && slices.ContainsFunc(cells, func(c cell) bool { return c.kind&designatedKind != 0 }) {
		t.shadow = shadowReported
		b.Shadowed(t.asked, cells[i].name)
	}
}
