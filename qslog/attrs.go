package qslog

import (
	"log/slog"

	"github.com/qferry/qferry/internal/notify"
)

// maxDepth and maxAttrs end the walk through a LogValuer that holds itself.
const (
	maxDepth = 100
	maxAttrs = 10_000
)

// An attr is an attribute that is ready for a row.
type attr struct {
	key   string     // with its groups; valid UTF-8
	value slog.Value // as storable returns it
}

// attrs are a record's attributes, with their groups flattened.
type attrs struct {
	list    []attr
	omitted int  // attributes or groups beyond maxDepth and maxAttrs
	marked  bool // one of them says that the record is qferry's own
}

// add appends a, or its members if it is a group. depth is the number of groups that
// have been entered to reach it.
func (as *attrs) add(prefix string, a slog.Attr, depth int) {
	if depth > maxDepth || len(as.list)+as.omitted >= maxAttrs {
		as.omitted++
		return
	}
	a.Value = a.Value.Resolve()
	switch {
	case a.Value.Kind() == slog.KindGroup:
		if a.Key != "" {
			prefix += a.Key + "_"
		}
		for _, member := range a.Value.Group() {
			as.add(prefix, member, depth+1)
		}
	case a.Equal(slog.Attr{}): // a handler must ignore it
	default:
		as.marked = as.marked || notify.IsMark(a)
		as.list = append(as.list, attr{validText(prefix + a.Key), storable(a.Value)})
	}
}
