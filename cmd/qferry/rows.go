package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/qferry/qferry/archive"
	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/sf"
)

// A rowSource is a slot or an archive. Its rows can be read more than once.
type rowSource struct {
	path string
	rows iter.Seq2[qwp.Row, error]
}

// rowFlags are what dump and rejected export share.
type rowFlags struct {
	csv, raw bool
	tables   []string // with none, all
}

const rowFormats = `JSON Lines is exact, and qferry ingest reads it back with the same types. In CSV,
null is an empty field and the empty string is "".`

func (f *rowFlags) add(cmd *cobra.Command) {
	choiceFlag(cmd, &f.csv, "format", "output format (default jsonl)", map[string]bool{"jsonl": false, "csv": true})
	cmd.Flags().StringSliceVar(&f.tables, "table", nil, "only the rows of this `TABLE`; may be repeated")
	cmd.Flags().BoolVar(&f.raw, "raw", false, "in CSV, put no apostrophe before text that a spreadsheet would run as a formula")
}

func (f *rowFlags) wants(table string) bool {
	return len(f.tables) == 0 || slices.ContainsFunc(f.tables, func(name string) bool { return strings.EqualFold(name, table) })
}

// each calls row for the chosen rows, and fault for damage or for a source that has been removed.
func (f *rowFlags) each(ctx context.Context, sources []rowSource, row func(qwp.Row) error, fault func(path string, err error)) error {
	for _, src := range sources {
		for r, err := range src.rows {
			switch {
			case ctx.Err() != nil:
				return ctx.Err()
			case errors.Is(err, archive.ErrDamaged), err != nil && (errors.As(err, &sf.Damage{}) || isRemoved(src.path)):
				fault(src.path, err)
			case err != nil:
				return fmt.Errorf("%s: %w", src.path, err)
			case f.wants(r.Table):
				if err := row(r); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (a *app) writeRows(ctx context.Context, f rowFlags, sources []rowSource) error {
	var written atomic.Int64
	if !a.OutTerminal {
		defer a.Progress(func() console.Step { return console.Step{Label: console.Count(written.Load(), "row") + " written"} })()
	}
	w := export.NewJSONL(a.Out)
	if f.csv {
		var columns export.Columns // the header needs them all
		if err := f.each(ctx, sources, func(r qwp.Row) error { columns.Add(r); return nil }, func(string, error) {}); err != nil {
			return err
		}
		w = export.NewCSV(a.Out, &columns, export.CSVOptions{Raw: f.raw, Terminal: a.OutTerminal})
	}
	var outcome error
	write := func(r qwp.Row) error {
		written.Add(1)
		return w.Write(r)
	}
	err := f.each(ctx, sources, write, func(path string, err error) {
		if isRemoved(path) {
			a.noteRemoved(path)
			return
		}
		a.Error(fmt.Errorf("%s: %w", path, err))
		outcome = errIncomplete
	})
	if flushErr := w.Flush(); err == nil {
		err = flushErr
	}
	if err != nil {
		return err
	}
	if written.Load() == 0 && len(f.tables) > 0 {
		a.Notef("there are no rows of table %s", strings.Join(f.tables, " or "))
	}
	return outcome
}
