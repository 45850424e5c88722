package ingest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/qwp"
)

// A Plan is what the survey found.
type Plan struct {
	Format      Format
	Compression string // empty for none
	Encoding    string
	Delimiter   byte
	DecimalMark byte   // 0 if no number showed it
	Header      string // the CSV header as written, or empty
	HeaderLine  int
	Records     int64 // surveyed, bad ones included
	Complete    bool  // those are all there are
	Tables      []TablePlan
}

// A TablePlan lists a table's columns in the order of the input.
type TablePlan struct {
	Name    string // empty if each row of a CSV file names its own
	Columns []ColumnPlan
}

// A ColumnPlan says what becomes of one column of the input.
type ColumnPlan struct {
	Source     string
	Name       string
	Type       qwp.Type // 0 if it had no values
	Designated bool
	Reason     string
}

// settle turns the evidence into the plan.
func (r *Reader) settle() error {
	var all []*column
	for _, t := range r.tables {
		all = append(all, t.columns...)
	}
	if err := r.checkNames(all); err != nil {
		return err
	}
	l := &r.layout
	if l.HeaderLine > 1 && r.HeaderLine == 0 {
		r.note("the header is on line %d, and what stands above it is passed over (see --header-line)", l.HeaderLine)
	}
	if r.Encoding == "" && r.stream.Encoding() == "windows-1252" {
		r.note("the text is not UTF-8, and is read as Windows-1252 (see --encoding)")
	}
	if r.format == JSONL {
		r.DecimalMark = '.'
	}
	if r.DecimalMark == 0 {
		r.DecimalMark = decimalMark(all)
		for _, c := range all {
			if c.mark = decimalMark([]*column{c}); c.mark == ',' && !r.commaIsUsual {
				r.note("column %s is read with a decimal comma (see --decimal-mark)", quote(c.source))
			}
		}
	}
	if r.DateOrder == cell.NoOrder {
		r.DateOrder = dateOrder(all)
	}
	r.plan = Plan{
		Format: r.format, Compression: r.stream.Compression(), Encoding: r.stream.Encoding(),
		Delimiter: l.Delimiter, DecimalMark: r.DecimalMark, Header: l.Header, HeaderLine: l.HeaderLine,
		Records: r.plan.Records, Complete: r.complete,
	}
	for _, t := range r.tables {
		if err := r.decide(t); err != nil {
			return err
		}
		r.plan.Tables = append(r.plan.Tables, t.plan())
	}
	return nil
}

// checkNames refuses options that name no column, which are likely mistyped.
func (r *Reader) checkNames(all []*column) error {
	names := slices.Sorted(maps.Keys(r.Types))
	if r.format == JSONL && !r.complete {
		names = nil // the key may be yet to come
	}
	if r.Timestamp != "" && r.Timestamp != NoTimestamp {
		names = append(names, r.Timestamp)
	}
	for _, name := range names {
		if len(all) > 0 && !slices.ContainsFunc(all, func(c *column) bool { return c.matches(name) }) {
			var have []string
			for _, c := range all[:min(len(all), 20)] {
				have = append(have, quote(c.source))
			}
			return &UsageError{fmt.Sprintf("there is no column %s; the input has %s", quote(name), strings.Join(have, ", "))}
		}
	}
	return nil
}

func (t *table) plan() TablePlan {
	p := TablePlan{Name: t.name}
	for _, c := range t.columns {
		col := ColumnPlan{Source: c.source, Name: c.name, Type: c.typ(), Designated: c == t.time, Reason: c.reason}
		switch {
		case c.meta || c.source == "" && c.typ() == 0:
			continue
		case c.given != 0 && (c.inferred == 0 || c.reason == ""):
			col.Reason = "as asked"
		case c.declared != 0:
			col.Reason = "from " + export.TypesKey
		case col.Type == 0:
			col.Reason = "no values"
		}
		if col.Name == "" {
			col.Name = c.source
		}
		p.Columns = append(p.Columns, col)
	}
	return p
}
