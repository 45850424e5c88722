package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/qwp"
)

const previewRows = 5

// dryRun converts every record that was surveyed, so it never waits on a pipe.
func (a *app) dryRun(ctx context.Context, r *ingest.Reader, dedupKeys []string) error {
	plan, tables := r.Plan(), r.Tables()
	first := map[string][]qwp.Row{}
	schemas := ingest.NewSchemas(tables)
	var bad int64
	for range plan.Records {
		row, err := r.Next(ctx)
		if err != nil {
			line, ok := errors.AsType[*ingest.BadLine](err)
			if !ok {
				return err
			}
			bad++
			a.reportBadLine(line, bad)
			continue
		}
		schemas.Observe(row)
		if len(tables) == 1 {
			row.Table = tables[0].Name
		}
		if len(first[row.Table]) < previewRows {
			row.Fields = slices.Clone(row.Fields)
			first[row.Table] = append(first[row.Table], row)
		}
	}
	for _, file := range plan.Files {
		if len(plan.Files) == 1 {
			a.Resultf("%s", describeFile(file, plan.DecimalMark))
		} else {
			a.Resultf("%s: %s", file.Name, describeFile(file, plan.DecimalMark))
		}
	}
	for _, t := range tables {
		a.printTablePlan(t, first[t.Name])
	}
	if err := a.printCreateStatements(schemas, dedupKeys); err != nil {
		return err
	}
	a.Resultf("")
	scope := ""
	if !plan.Complete {
		scope = " in the start of the pipe"
	}
	a.Resultf("%s and %s%s; nothing was sent", console.Count(plan.Records-bad, "row"), console.Count(bad, "bad line"), scope)
	if bad > 0 {
		return errIncomplete
	}
	return nil
}

func describeFile(f ingest.FilePlan, decimalMark byte) string {
	var facts []string
	switch {
	case f.Format == 0:
		return "empty"
	case f.Format == ingest.Parquet:
		return "Parquet"
	case f.Format == ingest.LineProtocol:
		facts = []string{"line protocol"}
	case f.Document:
		facts = []string{"JSON"}
	case f.Format == ingest.JSON:
		facts = []string{"JSON Lines"}
	case f.Dialect.Aligned:
		facts = []string{"CSV", "delimiter spaces"}
	default:
		facts = []string{"CSV", "delimiter " + strconv.QuoteRune(rune(f.Dialect.Delimiter))}
	}
	if f.Dialect.Backslash {
		facts = append(facts, "backslash escapes")
	}
	if f.HeaderLine > 0 {
		facts = append(facts, fmt.Sprint("header on line ", f.HeaderLine))
	}
	if decimalMark == ',' {
		facts = append(facts, "decimal comma")
	}
	facts = append(facts, f.Encoding)
	if f.Compression != "" {
		facts = append(facts, f.Compression)
	}
	return strings.Join(facts, ", ")
}

func (a *app) printTablePlan(t ingest.TablePlan, rows []qwp.Row) {
	a.Resultf("")
	if t.Name == "" {
		t.Name = "named by each row"
	}
	a.Resultf("table %s", t.Name)
	grid := [][]string{{"COLUMN", "TYPE", "NOTES"}}
	for _, c := range t.Columns {
		typ := "-"
		if c.Type != 0 {
			typ = c.Type.String()
		}
		var notes []string
		if c.Designated {
			notes = append(notes, "designated timestamp")
		}
		if c.Name != c.Source {
			notes = append(notes, "from "+strconv.Quote(c.Source))
		}
		if c.Reason != "" {
			notes = append(notes, c.Reason)
		}
		grid = append(grid, []string{c.Name, typ, strings.Join(notes, "; ")})
	}
	a.Table("  ", grid)
	if len(rows) > 0 {
		a.Resultf("")
		a.Rows(rows, nil)
	}
}
