package qwptest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/qferry/qferry/qwp"
)

var errNoTable = errors.New("no such table")

// table is guarded by database.mu, bar name, which never changes.
type table struct {
	name      string
	bypassWAL bool
	columns   []column
	lastID    int
	timestamp column   // one of columns
	keys      []column // likewise, with timestamp first; nil without deduplication

	chunks        []*chunk // committed, oldest first
	count         int      // rows after deduplication
	seen          map[rowKey]struct{}
	txn, uploaded int64
}

type column struct {
	Column
	id      int      // never reused, so a dropped column's values stay gone
	earlier []Column // its types before each AlterColumn
}

func (db *database) create(def Table) (*table, error) {
	switch {
	case !validTableName(def.Name):
		return nil, errors.New("invalid name")
	case db.tables[fold(def.Name)] != nil:
		return nil, errors.New("already exists")
	}
	t := &table{name: def.Name, bypassWAL: def.BypassWAL, seen: map[rowKey]struct{}{}}
	for _, c := range def.Columns {
		if err := t.addColumn(c); err != nil {
			return nil, err
		}
	}
	timestamp := cmp.Or(def.Timestamp, defaultTimestamp)
	if t.find(timestamp) < 0 {
		if err := t.addColumn(Column{Name: timestamp, Type: qwp.TypeTimestamp}); err != nil {
			return nil, err
		}
	}
	if t.timestamp = t.columns[t.find(timestamp)]; !isTimestamp(t.timestamp.Type) {
		return nil, fmt.Errorf("the designated timestamp %q is a %s", timestamp, t.timestamp.typeName())
	}
	if len(def.DedupKeys) > 0 {
		t.keys = []column{t.timestamp}
	}
	for _, name := range def.DedupKeys {
		i := t.find(name)
		if i < 0 {
			return nil, fmt.Errorf("the key %q is not a column", name)
		}
		if !t.isKey(t.columns[i]) {
			t.keys = append(t.keys, t.columns[i])
		}
	}
	db.tables[fold(def.Name)] = t
	return t, nil
}

func (db *database) drop(t *table) error {
	delete(db.tables, fold(t.name))
	return nil
}

// find returns the position of a column, or -1.
func (t *table) find(name string) int {
	if i := slices.IndexFunc(t.columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return i
	}
	key := fold(name)
	return slices.IndexFunc(t.columns, func(c column) bool { return fold(c.Name) == key })
}

func (t *table) isKey(c column) bool {
	return slices.ContainsFunc(t.keys, func(k column) bool { return k.id == c.id })
}

func (t *table) addColumn(c Column) error {
	c, err := c.checked()
	switch {
	case err != nil:
		return err
	case t.find(c.Name) >= 0:
		return fmt.Errorf("column %q already exists", c.Name)
	}
	t.lastID++
	t.columns = append(t.columns, column{Column: c, id: t.lastID})
	return nil
}

// alterable returns the position of a column that may be changed or dropped.
func (t *table) alterable(name string) (int, error) {
	i := t.find(name)
	switch {
	case i < 0:
		return 0, fmt.Errorf("no column %q", name)
	case t.columns[i].id == t.timestamp.id || t.isKey(t.columns[i]):
		return 0, fmt.Errorf("column %q is the designated timestamp or a key", name)
	}
	return i, nil
}
