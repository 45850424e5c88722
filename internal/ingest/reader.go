package ingest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/internal/ingest/stream"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

var (
	errNoTable  = errors.New("it has no " + export.TableKey + " (see --table)")
	errNoValues = errors.New("it has no values")
)

// A Reader yields the rows of an input. It belongs to one goroutine.
type Reader struct {
	rules
	in     *Input
	stream *stream.Stream
	format Format
	layout split.Layout
	feed   *feed // of the second pass
	plan   Plan

	tables []*table
	byName map[string]*table // JSON Lines only; CSV has one set of columns

	tableCell int // CSV: the index of _table, or -1
	minCells  int // CSV: up to the last named column

	// Of the present record.
	rec       *record
	table     *table
	tableName string
	bound     []*column // the column of each cell
	fields    []qwp.Field
}

// Plan returns what the survey found.
func (r *Reader) Plan() Plan { return r.plan }

// Line returns the line on which the record that Next has just returned starts.
func (r *Reader) Line() int { return r.rec.line }

// Close releases the reader. It does not close the input.
func (r *Reader) Close() {
	if r.feed != nil {
		r.feed.stop()
	}
	r.stream.Close(r.in.file != nil)
}

// Next returns the next row, a *BadLine after which reading may go on, io.EOF
// at the end, or an error that ends the reading. It waits only if no whole
// record has come.
//
// The row's Fields are valid until the next call. Its strings stay valid, but
// keep a block of the input in memory.
func (r *Reader) Next(ctx context.Context) (qwp.Row, error) {
	rec, err := r.feed.next(ctx)
	if err != nil {
		return qwp.Row{}, err
	}
	r.rec = rec
	t, err := r.bind()
	if err == nil && !t.decided { // first seen after the start of a pipe
		r.observe(t)
		err = r.decide(t)
	}
	if err != nil {
		return qwp.Row{}, r.Refuse(err)
	}
	row, err := r.row(t)
	if err != nil {
		return qwp.Row{}, r.Refuse(err)
	}
	return row, nil
}

// Refuse returns the last record as a bad line. One whose types came from an
// earlier line's _types gets its own, so that it can be ingested by itself.
func (r *Reader) Refuse(cause error) *BadLine {
	rec := r.rec
	bad := &BadLine{Line: rec.line, Text: rec.raw, Err: cause}
	if r.table == nil || slices.ContainsFunc(r.bound, func(c *column) bool { return c.source == export.TypesKey }) {
		return bad
	}
	var types []byte
	for i, c := range r.bound {
		if c.declared != 0 {
			types = export.AppendJSONString(append(types, ','), rec.cells[i].Key)
			types = export.AppendJSONString(append(types, ':'), c.declared.String())
		}
	}
	if _, members, ok := strings.Cut(rec.raw, "{"); ok && types != nil {
		bad.Text = fmt.Sprintf("{%q:{%s},%s", export.TypesKey, types[1:], members)
	}
	return bad
}

// bind finds the table of the present record and the column of each cell.
func (r *Reader) bind() (t *table, err error) {
	rec := r.rec
	switch {
	case rec.err != nil:
		err = rec.err
	case r.format == CSV:
		t, err = r.bindCSV(rec)
	default:
		t, err = r.bindJSON(rec)
	}
	r.table = t
	return t, err
}

func (r *Reader) bindCSV(rec *record) (*table, error) {
	t := r.tables[0]
	n := min(len(rec.cells), len(t.columns))
	if n < r.minCells || !split.Blank(rec.cells[n:]) {
		return nil, fmt.Errorf("the header has %d fields, and this line has %d", len(t.columns), len(rec.cells))
	}
	r.bound = t.columns[:n]
	if r.tableCell < 0 {
		r.tableName = r.Table
		return t, nil
	}
	return t, r.nameTable(rec.cells[r.tableCell].Text)
}

func (r *Reader) nameTable(name string) error {
	switch {
	case name == "":
		return errNoTable
	case name != r.tableName:
		if err := wire.CheckTableName(name, qwp.MaxNameLen); err != nil {
			return fmt.Errorf("%s %s: %w", export.TableKey, quote(name), err)
		}
		r.tableName = strings.Clone(name)
	}
	return nil
}

func (r *Reader) bindJSON(rec *record) (*table, error) {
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
	if r.Table != "" {
		r.tableName = r.Table
	} else if err := r.nameTable(source); err != nil {
		return nil, err
	}
	t := r.byName[source]
	if t == nil {
		if len(r.tables) == MaxTables {
			return nil, fmt.Errorf("its table is beyond the limit of %d in one input", MaxTables)
		}
		t = newTable(r.tableName)
		r.byName[strings.Clone(source)], r.tables = t, append(r.tables, t)
	}
	if types != nil {
		if err := t.declare(*types, r.Types); err != nil {
			return nil, err
		}
	}
	r.bound = r.bound[:0]
	for i := range rec.cells {
		c, err := t.forKey(rec.cells[i].Key, rec.cells, r.Types)
		if err != nil {
			return nil, err
		}
		if c.lastLine == rec.line {
			return nil, fmt.Errorf("it has the key %s twice", quote(c.source))
		}
		c.lastLine, r.bound = rec.line, append(r.bound, c)
	}
	return t, nil
}

func (r *Reader) row(t *table) (qwp.Row, error) {
	row := qwp.Row{Table: r.tableName}
	r.fields = r.fields[:0]
	for i, c := range r.bound {
		in := &r.rec.cells[i]
		if in.Kind == split.Null || c.meta {
			continue
		}
		if c.typ() == 0 || c.name == "" && c != t.time { // its first value, after the start of a pipe
			if c.declared == 0 {
				c.seen.observe(in, r.Line())
			}
			if err := r.decideColumn(t, c); err != nil {
				c.seen = evidence{}
				return row, err
			}
		}
		v, bad := r.convert(c, c.typ(), in)
		switch {
		case bad != nil || v.IsNull():
		case c == t.time:
			row.Timestamp, bad = v, checkDesignated(v)
		default:
			r.fields = slices.Grow(r.fields, 1)[:len(r.fields)+1]
			f := &r.fields[len(r.fields)-1]
			f.Name, f.Value = c.name, v
		}
		if bad != nil {
			return row, bad.explain(c, in.Text)
		}
	}
	row.Fields = r.fields
	switch {
	case !row.Timestamp.IsNull():
	case len(row.Fields) == 0:
		return row, errNoValues
	case t.time == nil:
		// This machine's clock, so that a buffered row keeps its time.
		row.Timestamp = qwp.TimestampValue(time.Now().UnixMicro())
	case !t.exported: // where a row without one asked for the server's time
		return row, fmt.Errorf("it has no timestamp in column %s", quote(t.time.source))
	}
	return row, nil
}
