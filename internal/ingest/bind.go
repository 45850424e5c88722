package ingest

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

var (
	errNoTable   = errors.New("it has no " + export.TableKey + " (see --table)")
	errUnrelated = errors.New("it shares no column with the files before it: load it in a run of its own")
)

// A binder finds the table of each record and the column of each cell, and adds those that are new.
// Columns go by their names, so all files of an input share them.
type binder struct {
	options *Options
	tables  []*table
	byName  map[string]*table // by _table in JSON and line protocol; all other records have the table ""
	columns int               // in all tables
	binds   int64             // counts the records that have keys

	// Of the last header.
	header     *split.Header
	underHead  *table
	headed     []*column // the column of each of its names
	tableCell  int       // the index of _table, or -1
	namedCells int       // up to its last name

	// Of the present record.
	table     *table
	tableName string
	bound     []*column // the column of each cell
	keyed     []*column // room for bound, where cells have keys
}

func (b *binder) bind(rec *record, format Format) (t *table, err error) {
	switch {
	case rec.err != nil:
		err = rec.err
	case rec.header != nil:
		t, err = b.bindByHeader(rec)
	default:
		t, err = b.bindByKeys(rec, format)
	}
	b.table = t
	return t, err
}

// tableFor returns the table that the input calls source, and adds it if it is new.
func (b *binder) tableFor(source, name string) (*table, error) {
	if t := b.byName[source]; t != nil {
		return t, nil
	}
	if len(b.tables) == MaxTables {
		return nil, fmt.Errorf("its table is beyond the limit of %d in one input", MaxTables)
	}
	t := newTable(name, b.options.Types, &b.columns)
	b.byName[strings.Clone(source)] = t
	b.tables = append(b.tables, t)
	return t, nil
}

// useHeader finds the column of each of a header's names. The second x of a header is the table's second x.
func (b *binder) useHeader(h *split.Header) error {
	t, err := b.tableFor("", b.options.Table)
	if err != nil {
		return err
	}
	earlier := map[string][]*column{}
	for _, c := range t.columns {
		key := wire.Fold(c.source)
		earlier[key] = append(earlier[key], c)
	}
	b.header, b.underHead, b.headed, b.tableCell, b.namedCells = nil, t, nil, -1, 0
	for i, name := range h.Names {
		name = norm.NFC.String(strings.TrimSpace(name))
		key := wire.Fold(name)
		if len(earlier[key]) == 0 {
			c, err := t.add(name)
			if err != nil {
				return err
			}
			earlier[key] = []*column{c}
		}
		b.headed = append(b.headed, earlier[key][0])
		earlier[key] = earlier[key][1:]
		if name == export.TableKey && b.options.Table == "" {
			b.tableCell = i
		}
		if name != "" {
			b.namedCells = i + 1
		}
	}
	if b.options.Table == "" && b.tableCell < 0 {
		return errNeedTable
	}
	b.header = h
	return nil
}

// startFile is useHeader for the first header of a file. It refuses one that has nothing in common
// with the table so far, as the file is then likely to be among the others by mistake.
func (b *binder) startFile(h *split.Header) error {
	var earlier []*column
	if t := b.byName[""]; t != nil {
		earlier = t.columns
	}
	if err := b.useHeader(h); err != nil {
		return err
	}
	if len(earlier) > 0 && !slices.ContainsFunc(b.headed, func(c *column) bool { return slices.Contains(earlier, c) }) {
		return errUnrelated
	}
	return nil
}

func (b *binder) bindByHeader(rec *record) (*table, error) {
	if rec.header != b.header {
		if err := b.useHeader(rec.header); err != nil {
			return nil, err
		}
	}
	n := min(len(rec.cells), len(b.headed))
	if n < b.namedCells || !split.Blank(rec.cells[n:]) {
		return nil, fmt.Errorf("the header has %d fields, and this line has %d", len(b.headed), len(rec.cells))
	}
	b.bound = b.headed[:n]
	if b.tableCell < 0 {
		b.tableName = b.options.Table
		return b.underHead, nil
	}
	return b.underHead, b.nameTable(rec.cells[b.tableCell].Text)
}

func (b *binder) nameTable(name string) error {
	switch {
	case name == "":
		return errNoTable
	case name != b.tableName:
		if err := wire.CheckTableName(name, qwp.MaxNameLen); err != nil {
			return fmt.Errorf("%s %s: %w", export.TableKey, quote(name), err)
		}
		b.tableName = strings.Clone(name)
	}
	return nil
}

func (b *binder) bindByKeys(rec *record, format Format) (*table, error) {
	var source string
	var types *split.Cell
	for i := range rec.cells {
		switch c := &rec.cells[i]; c.Key {
		case export.TableKey:
			source = c.Text
		case export.TypesKey:
			types = c
		}
	}
	if b.options.Table != "" {
		b.tableName = b.options.Table
	} else if err := b.nameTable(source); err != nil {
		return nil, err
	}
	t, err := b.tableFor(source, b.tableName)
	if err != nil {
		return nil, err
	}
	t.ownTime = t.ownTime || format == LineProtocol
	if types != nil {
		if err := t.declare(*types); err != nil {
			return nil, err
		}
	}
	b.binds++
	b.keyed = b.keyed[:0]
	for i := range rec.cells {
		c, err := t.forKey(rec.cells[i].Key, rec.cells)
		if err != nil {
			return nil, err
		}
		if c.lastBind == b.binds {
			return nil, fmt.Errorf("it has the key %s twice", quote(c.source))
		}
		c.lastBind = b.binds
		b.keyed = append(b.keyed, c)
	}
	b.bound = b.keyed
	return t, nil
}
