package qslog

import (
	"cmp"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/sender"
)

// The columns that are not those of attributes.
const (
	levelColumn   = slog.LevelKey
	messageColumn = slog.MessageKey
	sourceColumn  = slog.SourceKey
	extraColumn   = "extra"
)

// reserved are the names that no attribute gets: those of the built-in columns, and the
// usual ones of a designated timestamp.
var reserved = []string{levelColumn, messageColumn, sourceColumn, extraColumn, "timestamp", "ts"}

const (
	defaultMaxColumns = 200
	mostColumns       = 2000 // leaves room for the reserved ones within qwp.MaxColumns

	// lastNumber is the highest number that tells apart attributes of one name.
	lastNumber = 9
	// maxStem is the longest name that has room for a number and any suffix.
	maxStem = qwp.MaxNameLen - len("_9_float")
)

// A suffix stands for a column's type. It ends the name of the column for a key whose own
// name belongs to a column of another type.
type suffix string

func suffixOf(kind slog.Kind) suffix {
	switch kind {
	case slog.KindInt64, slog.KindDuration:
		return "_int"
	case slog.KindFloat64:
		return "_float"
	case slog.KindBool:
		return "_bool"
	case slog.KindTime:
		return "_time"
	}
	return "_text"
}

// A column is a name that attributes have had.
type column struct {
	spelling string   // as it was first written
	typ      suffix   // of its values; "" if the server has refused those
	refused  []suffix // types that the server does not take for it
}

// columns are those that attributes have been given so far. The server gives a column the
// type of its first value, and refuses a row with another. So each takes one type only.
type columns struct {
	limit int

	mu     sync.Mutex
	byName map[string]*column // folded
}

func newColumns(limit int) *columns {
	return &columns{limit: min(cmp.Or(limit, defaultMaxColumns), mostColumns), byName: map[string]*column{}}
}

// assign returns a different column for each attribute, or "" where it can have none.
func (c *columns) assign(list []attr) []string {
	names := make([]string, len(list))
	for i, a := range list {
		if len(a.key) <= maxStem {
			names[i] = sender.CleanColumnName(a.key)
		}
	}
	taken := map[*column]bool{}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, stem := range names {
		names[i] = c.choose(stem, suffixOf(list[i].value.Kind()), taken)
	}
	return names
}

// choose returns the name of a column for this type that is not in taken, and adds it to
// those. It returns "" if there is none. It needs c.mu.
func (c *columns) choose(stem string, typ suffix, taken map[*column]bool) string {
	if stem == "" || len(stem) > maxStem { // cleaning spells out a percent sign
		return ""
	}
	for number := 1; number <= lastNumber; number++ {
		name := stem
		if number > 1 {
			name += "_" + strconv.Itoa(number)
		}
		if slices.Contains(reserved, wire.Fold(name)) {
			continue
		}
		col := c.find(name)
		if col != nil && !col.takes(typ) {
			col = c.find(name + string(typ))
		}
		if col == nil {
			return ""
		}
		if col.takes(typ) && !taken[col] {
			col.typ = typ
			taken[col] = true
			return col.spelling
		}
	}
	return ""
}

func (c *column) takes(typ suffix) bool {
	return c.typ == typ || c.typ == "" && !slices.Contains(c.refused, typ)
}

// find returns the column of this name, or nil if it would be one too many. It needs c.mu.
func (c *columns) find(name string) *column {
	col := c.byName[wire.Fold(name)]
	if col == nil && len(c.byName) < c.limit {
		col = &column{spelling: strings.Clone(name)} // it may be a small part of a large string
		c.byName[wire.Fold(col.spelling)] = col
	}
	return col
}

// learn takes in the server's refusal of a row that had these attributes in the columns with
// these names. It reports whether the message blames one, whose type then avoids that column.
func (c *columns) learn(message string, list []attr, names []string) (blamed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, name := range names {
		if !isolate.NamesColumn(wire.Fold(message), wire.Fold(name)) {
			continue
		}
		blamed = true
		col, typ := c.byName[wire.Fold(name)], suffixOf(list[i].value.Kind())
		if col.typ == typ {
			col.typ = ""
			col.refused = append(col.refused, typ)
		}
	}
	return blamed
}
