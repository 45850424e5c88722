package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// A table holds the columns of one table of the input.
type table struct {
	name     string
	columns  []*column
	byKey    map[string]*column // JSON keys, as spelled
	bySource map[string]*column // by folded source, unless byKey has the column under that
	taken    map[string]bool    // folded names; nil until christen needs it
	time     *column            // the designated timestamp, or its first column, or nil
	joined   *joinedTime        // if that has several
	zone     *column            // one that must say UTC in every row, or nil
	exported bool               // it had _types
	ownTime  bool               // its format keeps the time apart from the columns, as line protocol does
	decided  bool
	records  int64 // surveyed

	types      map[string]qwp.Type // the user's
	allColumns *int                // counts those of all the input's tables
}

// The small fields of a column stand together, as an input can have a million columns.
type column struct {
	source string // the header or key
	name   string // empty until it is decided
	cells  sample
	reason string // for its type
	scale  int    // of a decimal: the first rows fix it for the table

	lastBind int64 // the last record that had this key

	meta     bool     // _table or _types, which is no data
	given    qwp.Type // by the user
	declared qwp.Type // by the last _types
	inferred qwp.Type
	mark     byte // the decimal mark that its own numbers show, or 0

	// Of a time.
	zoneless bool // its values have no offset
	strict   bool // format is the user's, so no other spelling is tried
	timePart bool // it is joined into the designated timestamp
	epoch    EpochUnit
	format   cell.Format    // the user's, or that of digits such as 20240425
	repeated *repeatedHours // if it may have times that the clocks showed twice
}

func (c *column) typ() qwp.Type {
	switch {
	case c.given != 0:
		return c.given
	case c.declared != 0:
		return c.declared
	}
	return c.inferred
}

// seen returns the evidence of the column's cells so far. Until the column is decided, it may be a copy.
func (c *column) seen() *evidence { return c.cells.evidence() }

// matches reports whether the user's name for a column means c.
func (c *column) matches(name string) bool {
	name = norm.NFC.String(strings.TrimSpace(name))
	return !c.meta && (strings.EqualFold(name, c.source) || strings.EqualFold(name, wire.CleanColumnName(c.source)))
}

func newTable(name string, types map[string]qwp.Type, allColumns *int) *table {
	return &table{
		name: name, types: types, allColumns: allColumns,
		byKey: map[string]*column{}, bySource: map[string]*column{},
	}
}

func (t *table) add(source string) (*column, error) {
	if len(t.columns) >= qwp.MaxColumns {
		return nil, fmt.Errorf("column %s is beyond the limit of %d columns in a table", quote(source), qwp.MaxColumns)
	}
	*t.allColumns++
	c := &column{source: source, meta: source == export.TableKey || source == export.TypesKey}
	for name, typ := range t.types {
		if c.matches(name) {
			c.given = typ
		}
	}
	t.columns = append(t.columns, c)
	t.bySource[wire.Fold(source)] = c
	return c, nil
}

// forKey returns the column of a key of the object that has these cells. Keys
// that differ in letter case are one column, unless an object has both.
func (t *table) forKey(key string, cells []split.Cell) (*column, error) {
	if c := t.byKey[key]; c != nil {
		return c, nil
	}
	if len(t.byKey) >= qwp.MaxColumns {
		return nil, fmt.Errorf("key %s is beyond the limit of %d columns in a table", quote(key), qwp.MaxColumns)
	}
	key = strings.Clone(key)
	source := norm.NFC.String(split.Trim(key))
	folded := wire.Fold(source)
	c := cmp.Or(t.bySource[folded], t.byKey[folded])
	if c == nil || slices.ContainsFunc(cells, func(other split.Cell) bool { return t.byKey[other.Key] == c }) {
		var err error
		c, err = t.add(source)
		if err != nil {
			return nil, err
		}
	}
	t.byKey[key] = c
	if key == folded {
		delete(t.bySource, folded)
	}
	return c, nil
}

// declare applies a _types object, which holds until the next one names the
// same column.
func (t *table) declare(c split.Cell) error {
	members, err := split.JSON(nil, c.Text)
	if c.Kind != split.Nested || err != nil {
		return errors.New(export.TypesKey + " must be an object of column names and types")
	}
	t.exported = true
	for _, m := range members {
		typ, err := qwp.ParseType(m.Text)
		if err != nil {
			return fmt.Errorf("%s: %s is not a type", export.TypesKey, quote(m.Text))
		}
		col, err := t.forKey(m.Key, members)
		if err != nil {
			return err
		}
		col.declared = typ
	}
	return nil
}

// christen gives c a valid name that no other column has, and reports whether
// the user should hear of it.
func (t *table) christen(c *column, flattened bool) (renamed bool) {
	wanted, escaped := strings.CutPrefix(c.source, export.ColumnPrefix)
	base := wire.CleanColumnName(wanted)
	if base == "" {
		base = "column_" + strconv.Itoa(slices.Index(t.columns, c)+1)
	}
	// A new table's designated timestamp has this name, whatever the file calls it.
	reserved := func(name string) bool { return !escaped && strings.EqualFold(name, export.TimestampKey) }
	if t.taken == nil {
		t.taken = map[string]bool{}
		for _, other := range t.columns {
			t.taken[wire.Fold(other.name)] = true
		}
	}
	c.name = base
	for n := 2; t.taken[wire.Fold(c.name)] || reserved(c.name); n++ {
		c.name = wire.Clip(base, qwp.MaxNameLen-5) + "_" + strconv.Itoa(n)
	}
	t.taken[wire.Fold(c.name)] = true
	// That a dotted path gets underscores goes without saying.
	return c.name != wanted && (!flattened || c.name != strings.ReplaceAll(wanted, ".", "_"))
}

func isTime(t qwp.Type) bool {
	return t == qwp.TypeTimestamp || t == qwp.TypeTimestampNanos || t == qwp.TypeDate
}

// dateOrder returns the order that the dates of some columns agree on.
func dateOrder(columns []*column) cell.Order {
	var dayFirst, monthFirst bool
	for _, c := range columns {
		if c.seen().largely(c.seen().times) {
			dayFirst = dayFirst || c.seen().orders[cell.DayFirst] > 0
			monthFirst = monthFirst || c.seen().orders[cell.MonthFirst] > 0
		}
	}
	switch {
	case dayFirst == monthFirst:
		return cell.NoOrder
	case dayFirst:
		return cell.DayFirst
	}
	return cell.MonthFirst
}

func isText(t qwp.Type) bool { return t == qwp.TypeSymbol || t == qwp.TypeVarchar }
