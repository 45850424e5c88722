package ingest

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

// A Plan is what the survey found.
type Plan struct {
	Files       []FilePlan
	DecimalMark byte  // 0 if no number showed it
	Records     int64 // surveyed, bad ones included
	Complete    bool  // those are all there are
}

// A FilePlan says how one of the Input's Files is read.
type FilePlan struct {
	Name        string
	Format      Format // 0 if it is empty
	Document    bool   // JSON whose objects do not each have a line
	Compression string // empty for none
	Encoding    string
	Dialect     split.Dialect
	HeaderLine  int
	Records     int64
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
	Designated bool     // it is the designated timestamp, or a part of it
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
	if slices.ContainsFunc(r.sources, func(s *source) bool { return s.format != 0 && s.format != CSV }) {
		r.DecimalMark = '.'
	}
	if r.DecimalMark == 0 {
		r.DecimalMark = decimalMark(all)
		for _, c := range all {
			c.mark = decimalMark([]*column{c})
			if c.mark == ',' && !r.commaIsUsual {
				r.note("column %s is read with a decimal comma (see --decimal-mark)", quote(c.source))
			}
		}
	}
	if r.DateOrder == cell.NoOrder {
		r.DateOrder = dateOrder(all)
	}
	r.plan = Plan{DecimalMark: r.DecimalMark, Complete: r.complete}
	for _, s := range r.sources {
		r.plan.Records += s.records
		r.plan.Files = append(r.plan.Files, FilePlan{
			Name: s.Name, Format: s.format, Document: s.document, Compression: s.compression, Encoding: s.encoding,
			Dialect: s.layout.Dialect, HeaderLine: s.layout.HeaderLine, Records: s.records,
		})
	}
	for _, t := range r.tables {
		if err := r.decide(t); err != nil {
			return err
		}
		r.noteUntimedLines(t)
	}
	r.notePartitionKeys(all)
	if len(all) == 1 && isText(all[0].inferred) && r.sources[0].format == CSV && r.Delimiter == 0 && r.Columns == nil {
		r.note("the input is read as one column of text (see --delimiter and --format)")
	}
	return nil
}

// noteUntimedLines tells of line protocol in which only some lines have a timestamp, as when a file is cut short.
func (r *Reader) noteUntimedLines(t *table) {
	if !t.ownTime || t.time == nil || t.time.source != export.TimestampKey {
		return
	}
	if timed := t.time.seen().cells; timed > 0 && timed < t.records {
		r.note("%d of the %d lines for table %s have no timestamp, and get the time at which they are read",
			t.records-timed, t.records, quote(t.name))
	}
}

// notePartitionKeys tells of the columns that a partitioned data set has moved out of its Parquet
// files and into the names of their folders, such as sym=A.
func (r *Reader) notePartitionKeys(all []*column) {
	checked := map[string]bool{}
	for _, s := range r.sources {
		for folder := range strings.SplitSeq(filepath.Dir(s.Name), string(filepath.Separator)) {
			key, _, isPartition := strings.Cut(folder, "=")
			if s.format != Parquet || !isPartition || checked[key] {
				continue
			}
			checked[key] = true
			if !slices.ContainsFunc(all, func(c *column) bool { return c.matches(key) }) {
				r.note("warning: %s is only in the names of folders, such as %s, and its values are not stored", quote(key), folder)
			}
		}
	}
}

// checkNames refuses options that name no column, which are likely mistyped.
func (r *Reader) checkNames(all []*column) error {
	names := slices.Sorted(maps.Keys(r.Types))
	if r.sources[0].format != CSV && !r.complete {
		names = nil // the key may be yet to come
	}
	has := func(name string) bool {
		return slices.ContainsFunc(all, func(c *column) bool { return c.matches(name) })
	}
	if r.Timestamp != "" && r.Timestamp != NoTimestamp && !has(r.Timestamp) {
		names = append(names, strings.Split(r.Timestamp, ",")...)
	}
	for _, name := range names {
		if len(all) > 0 && !has(name) {
			var have []string
			for _, c := range all[:min(len(all), 20)] {
				have = append(have, quote(c.source))
			}
			return &UsageError{fmt.Sprintf("there is no column %s; the input has %s", quote(name), strings.Join(have, ", "))}
		}
	}
	return nil
}

// Tables returns what the survey found of each table. It must be called before Next, which
// follows the _types of the input as they come.
func (r *Reader) Tables() []TablePlan {
	var plans []TablePlan
	for _, t := range r.tables {
		plans = append(plans, t.plan())
	}
	return plans
}

func (t *table) plan() TablePlan {
	p := TablePlan{Name: t.name}
	for _, c := range t.columns {
		col := ColumnPlan{Source: c.source, Name: c.name, Type: c.typ(), Designated: c == t.time || c.timePart, Reason: c.reason}
		switch {
		case c.meta || c.source == "" && c.typ() == 0:
			continue
		case c.timePart && c != t.time:
			col.Reason = "joined with " + quote(t.time.source)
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
