package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

var (
	errNoValues = errors.New("it has no values")
	errChanged  = errors.New("the file changed while it was being read")
)

// A Reader yields the rows of an input. It belongs to one goroutine.
type Reader struct {
	rules
	binder
	sources []*source
	marks   fileMarks
	plan    Plan

	pass   *pass // over source; nil before each
	next   int   // the index of the source after it
	source *source
	taken  int64 // of its records

	// Of the present record.
	rec      *record
	watching observer
	fields   []qwp.Field
}

// A Position says which record of an input is meant.
type Position struct {
	File   int   // the index among the Input's Files
	Record int64 // within the file, from 1
	Line   int   // on which it starts
}

// Plan returns what the survey found.
func (r *Reader) Plan() Plan { return r.plan }

// Position returns that of the record which Next has just returned.
func (r *Reader) Position() Position { return Position{r.source.index, r.taken, r.rec.line} }

// Describe returns a position as a message names it.
func (r *Reader) Describe(p Position) string { return place{r.sources[p.File], p.Line}.String() }

// Close releases the reader. It does not close the input.
func (r *Reader) Close() {
	r.endPass()
	if pipe := r.sources[0].stream; pipe != nil {
		pipe.Close(false)
	}
}

func (r *Reader) endPass() {
	if r.pass != nil {
		r.pass.close()
		r.pass = nil
	}
}

// rewind prepares for a pass over all sources.
func (r *Reader) rewind() {
	r.ordinal = 0
	for _, t := range r.tables {
		for _, c := range t.columns {
			c.declared = 0
		}
	}
}

// Next returns the next row, a *BadLine after which reading may go on, io.EOF
// at the end, or an error that ends the reading. It waits only if no whole
// record has come.
//
// The row's Fields are valid until the next call. Its strings stay valid, but
// keep a block of the input in memory.
func (r *Reader) Next(ctx context.Context) (qwp.Row, error) {
	if err := r.nextRecord(ctx); err != nil {
		return qwp.Row{}, err
	}
	t, err := r.bind(r.rec, r.source.format)
	if err == nil && !t.decided { // first seen after the start of a pipe
		r.observe(t)
		err = r.decide(t)
		r.flushNotes()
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

// nextRecord sets r.rec, and moves on to the next source when one ends.
func (r *Reader) nextRecord(ctx context.Context) error {
	for {
		if r.pass == nil {
			if err := r.nextSource(); err != nil {
				return err
			}
			continue
		}
		rec, err := r.pass.next(ctx)
		switch {
		case err == nil:
			r.rec = rec
			r.taken++
			r.ordinal++
			return nil
		case !errors.Is(err, io.EOF):
			return r.source.explain(err)
		case r.complete && r.taken != r.source.records:
			return r.source.explain(errChanged)
		}
		r.endPass()
	}
}

// nextSource starts a pass over the next source, unless that is empty.
func (r *Reader) nextSource() (err error) {
	if r.next == len(r.sources) {
		return io.EOF
	}
	if r.next == 0 {
		r.rewind()
	}
	s := r.sources[r.next]
	if s.format != 0 {
		r.pass, err = s.start(&r.Options, true)
	}
	if err != nil {
		return s.explain(err)
	}
	r.source, r.taken = s, 0
	r.next++
	return nil
}

// Refuse returns the last record as a bad line, in a form that can be ingested by itself.
func (r *Reader) Refuse(cause error) *BadLine {
	rec := r.rec
	bad := &BadLine{Line: rec.line, Text: rec.raw, Err: cause, source: r.source}
	switch r.source.format {
	case CSV:
		bad.header = rec.header.Text
	case Parquet:
		bad.Text = asJSON(rec)
	case JSON:
		bad.Text = r.withTypes(strings.NewReplacer("\r", "", "\n", " ").Replace(rec.raw))
	}
	return bad
}

// withTypes gives the present record's object its own _types, if its types came from an earlier line's.
func (r *Reader) withTypes(object string) string {
	if r.table == nil || slices.ContainsFunc(r.bound, func(c *column) bool { return c.source == export.TypesKey }) {
		return object
	}
	var types []byte
	for i, c := range r.bound {
		if c.declared != 0 {
			types = export.AppendJSONString(append(types, ','), r.rec.cells[i].Key)
			types = export.AppendJSONString(append(types, ':'), c.declared.String())
		}
	}
	if _, members, ok := strings.Cut(object, "{"); ok && types != nil {
		return fmt.Sprintf("{%q:{%s},%s", export.TypesKey, types[1:], members)
	}
	return object
}

func (r *Reader) row(t *table) (qwp.Row, error) {
	row := qwp.Row{Table: r.tableName}
	r.fields = r.fields[:0]
	if t.joined != nil {
		var bad *misfit
		row.Timestamp, bad = r.joinedTime(t, r.bound, r.rec.cells)
		if bad != nil {
			return row, t.joined.explain(bad)
		}
	}
	for i, c := range r.bound {
		in := &r.rec.cells[i]
		if in.Kind == split.Null || c.meta || c.timePart {
			continue
		}
		if c.typ() == 0 || c.name == "" && c != t.time {
			if err := r.decideLate(t, c, in); err != nil {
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
	case t.time == nil, r.source.format == LineProtocol && t.time.source == export.TimestampKey:
		// This machine's clock, so that a buffered row keeps its time.
		row.Timestamp = timeOfReading(t)
	case !t.exported: // where a row without one asked for the server's time
		return row, fmt.Errorf("it has no timestamp in column %s", quote(t.time.source))
	}
	return row, nil
}

// timeOfReading returns the present, in the unit of the table's other rows.
func timeOfReading(t *table) qwp.Value {
	if t.time != nil && t.time.typ() == qwp.TypeTimestampNanos {
		return qwp.TimestampNanosValue(time.Now().UnixNano())
	}
	return qwp.TimestampValue(time.Now().UnixMicro())
}

// decideLate decides a column by its first value, which has come after the start of a pipe.
func (r *Reader) decideLate(t *table, c *column, in *split.Cell) error {
	if c.declared == 0 {
		c.cells.add(in, r.observer())
	}
	c.cells.sumUp()
	err := r.decideColumn(t, c)
	r.flushNotes()
	if err != nil {
		c.cells = sample{}
	}
	return err
}
