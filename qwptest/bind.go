package qwptest

import (
	"slices"
	"time"

	"github.com/qferry/qferry/qwp"
)

// The first instants that a designated timestamp cannot hold.
const (
	year10000Micros = 253402300800_000000
	year2262Nanos   = 9214646400_000000000
)

// tableFor returns the table that b names, and creates it if it must and may.
func (db *database) tableFor(b qwp.Block, autoCreate bool) (*table, *nack) {
	if t := db.tables[fold(b.Table)]; t != nil {
		if t.bypassWAL {
			return nil, mismatch("cannot insert into non-WAL table: %s", t.name)
		}
		return t, nil
	}
	failed := nackf(qwp.StatusInternalError, "failed to create table update details for: %s", b.Table)
	if !autoCreate {
		return nil, failed
	}
	def := Table{Name: b.Table}
	names := map[string]bool{}
	for _, wire := range b.Columns {
		c, create, n := newColumn(wire)
		switch key := fold(c.Name); {
		case n != nil:
			return nil, n
		case key == defaultTimestamp && slices.ContainsFunc(b.Columns, qwp.Column.Designated):
			return nil, duplicateTimestamp(b.Table, defaultTimestamp)
		case key == defaultTimestamp:
			return nil, failed
		case names[key]:
			return nil, corrupting("column %q is given twice", c.Name)
		case wire.Designated():
			c.Name = defaultTimestamp
		}
		names[fold(wire.Name)] = true
		if create {
			def.Columns = append(def.Columns, c)
		}
	}
	t, err := db.create(def)
	if err != nil {
		return nil, failed
	}
	return t, nil
}

// duplicateTimestamp refuses a block that has a designated timestamp and a column of that name.
func duplicateTimestamp(table, column string) *nack {
	return mismatch("duplicate designated timestamp [table=%s, column=%s]", table, column)
}

// columnName replaces each byte that is not UTF-8 with U+FFFD.
func columnName(wire qwp.Column) string { return string([]rune(wire.Name)) }

// newColumn returns the column that auto-creation makes of wire. An array
// column without values has no rank, and is not created.
func newColumn(wire qwp.Column) (c Column, create bool, n *nack) {
	c = Column{Name: columnName(wire), Type: wire.Type, Scale: wire.Scale(), Bits: wire.GeohashBits()}
	switch {
	case c.Scale > maxPrecision(c.Type):
		return c, false, corrupting("column %q has scale %d", c.Name, c.Scale)
	case c.Type == qwp.TypeLongArray:
		return c, false, mismatch("long arrays are not supported, only double arrays")
	case c.Type == qwp.TypeDoubleArray:
		c.Rank, n = arrayRank(wire)
		return c, c.Rank > 0, n
	}
	return c, true, nil
}

// arrayRank returns the rank of wire's arrays, or 0 if all are null.
func arrayRank(wire qwp.Column) (rank int, n *nack) {
	for v := range wire.Values() {
		switch shape, _ := v.Array(); {
		case shape == nil:
		case rank != 0 && rank != len(shape):
			return 0, mismatch("array dimensionality mismatch in QWP batch [column=%s, expectedDims=%d, actualDims=%d]", wire.Name, rank, len(shape))
		default:
			rank = len(shape)
		}
	}
	return rank, nil
}

// bind matches b's columns to t's and checks every value. It adds the columns
// that t lacks first, and they stay even if it then refuses the block.
func (t *table) bind(b qwp.Block, autoCreate bool) (*chunk, *nack) {
	c := &chunk{rows: b.RowCount, sources: make(map[int]source, len(b.Columns)), arrived: time.Now()}
	targets := make([]column, 0, len(b.Columns))
	for _, wire := range b.Columns {
		target, found, n := t.target(wire, autoCreate)
		switch _, twice := c.sources[target.id]; {
		case n != nil:
			return nil, n
		case twice && target.id == t.timestamp.id:
			return nil, duplicateTimestamp(t.name, target.Name)
		case twice:
			return nil, corrupting("column %q is given twice", target.Name)
		case found:
			c.sources[target.id] = source{wire: wire, version: len(target.earlier)}
			targets = append(targets, target)
		}
	}
	for _, target := range targets {
		check := checkColumn
		if target.id == t.timestamp.id {
			check = checkDesignated
		}
		if n := check(c.sources[target.id].wire, target.Column); n != nil {
			return nil, n
		}
	}
	return c, nil
}

func (t *table) target(wire qwp.Column, autoCreate bool) (target column, found bool, n *nack) {
	if wire.Designated() {
		return t.timestamp, true, nil
	}
	name := columnName(wire)
	switch i := t.find(name); {
	case i >= 0:
		return t.columns[i], true, nil
	case !validColumnName(name):
		return column{}, false, mismatch("invalid column name [table=%s, column=%s]", t.name, name)
	case !autoCreate:
		return column{}, false, mismatch("new columns not allowed [table=%s, column=%s]", t.name, name)
	}
	c, create, n := newColumn(wire)
	if n != nil || !create {
		return column{}, false, n
	}
	if err := t.addColumn(c); err != nil {
		return column{}, false, nackf(qwp.StatusInternalError, "%v", err)
	}
	return t.columns[len(t.columns)-1], true, nil
}

func checkDesignated(wire qwp.Column, to Column) *nack {
	if !isTimestamp(wire.Type) && wire.Type != qwp.TypeLong && wire.Type != qwp.TypeDate {
		return corrupting("the designated timestamp %q is given as %v", to.Name, wire.Type)
	}
	for v := range wire.Values() {
		if v.IsNull() {
			continue
		}
		if n := checkDesignatedValue(v, to); n != nil {
			return n
		}
	}
	return nil
}

func checkDesignatedValue(v qwp.Value, to Column) *nack {
	v, n := toTime(v, to)
	switch ticks := v.Int64(); {
	case n != nil:
		return n
	case ticks < 0:
		return nackf(qwp.StatusWriteError, "designated timestamp before 1970-01-01 is not allowed")
	case to.Type == qwp.TypeTimestamp && ticks >= year10000Micros:
		return nackf(qwp.StatusWriteError, "designated timestamp beyond 9999-12-31 is not allowed")
	case ticks >= year2262Nanos:
		return nackf(qwp.StatusWriteError, "designated timestamp beyond 2261-12-31 is not allowed")
	}
	return nil
}
