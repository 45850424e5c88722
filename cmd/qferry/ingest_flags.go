package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

type ingestFlags struct {
	ingest.Options
	conf     func() (string, error)
	dryRun   bool
	resume   bool
	dedup    []string
	badLines string
}

func (a *app) ingest() *cobra.Command {
	f := ingestFlags{Options: ingest.Options{Types: map[string]qwp.Type{}, Patience: 500 * time.Millisecond}}
	cmd := &cobra.Command{
		Use:   "ingest FILE|FOLDER|PATTERN... | -",
		Short: "Load CSV, JSON, line protocol or Parquet files",
		Long: `Load CSV, JSON, line protocol or Parquet files. Text may be in gzip or zstd.
"-" is standard input.

The layout, the encoding, the timestamp column and the types are worked out from
all of the files, or from the start of a pipe; --dry-run shows them. A line that
cannot be loaded exactly is reported and kept in a file, and the rest go on.
With sf_dir in the connect string and no server, the rows are buffered on disk.`,
		Example: `  qferry ingest trades.csv.gz --table trades --conf 'ws::addr=localhost:9000;'
  qferry ingest orders.csv --table orders --types zip=varchar,total=decimal64 --dry-run
  qferry ingest meter.csv --table meter --date-order dmy --timezone Europe/Berlin
  qferry ingest 'logs/**/*.parquet' --table logs --resume
  tail -f events.jsonl | qferry ingest - --table events`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("expected a file, a folder or a pattern, or - for standard input")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return a.runIngest(cmd.Context(), args, f) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.Table, "table", "", "the `TABLE` to write to; optional if the input has _table")
	f.conf = confFlag(cmd)
	flags.StringVar(&f.Timestamp, "timestamp", "", "the designated timestamp's `COLUMN`, several such as Date,Time, or none for the time of reading")
	funcFlag(cmd, "symbols", "A,B", "columns to send as SYMBOL", func(text string) error {
		for name := range strings.SplitSeq(text, ",") {
			f.Types[strings.TrimSpace(name)] = qwp.TypeSymbol
		}
		return nil
	})
	pairsFlag(cmd, "types", "COL=TYPE,...", "column types, such as long, double, varchar, timestamp_ns, uuid or decimal64",
		func(name, typ string) (err error) {
			f.Types[name], err = qwp.ParseType(typ)
			return err
		})
	flags.BoolVar(&f.dryRun, "dry-run", false, "print what was inferred and a CREATE TABLE statement, and check every line; send and write nothing")
	flags.BoolVar(&f.resume, "resume", false, "go on where an earlier run left off; needs sf_dir")
	flags.StringSliceVar(&f.dedup, "dedup", nil, "with --dry-run, the statement's DEDUP keys besides the timestamp, as `A,B`")
	flags.StringVar(&f.badLines, "bad-lines", "", "the `FILE` to keep bad lines in (default NAME.bad.csv, .jsonl or .lp, here)")
	f.addValueFlags(cmd)
	f.addLayoutFlags(cmd)
	return cmd
}

// addValueFlags adds the flags that say how times and numbers are written.
func (f *ingestFlags) addValueFlags(cmd *cobra.Command) {
	funcFlag(cmd, "time-format", "PATTERN", "how times are written: a strftime pattern, or "+strings.Join(cell.FormatNames(), ", "),
		func(text string) (err error) {
			f.TimeFormat, err = cell.NewFormat(text)
			return err
		}, cell.FormatNames()...)
	choiceFlag(cmd, &f.DateOrder, "date-order", "how to read 03/04/2024",
		map[string]cell.Order{"dmy": cell.DayFirst, "mdy": cell.MonthFirst})
	choiceFlag(cmd, &f.EpochUnit, "epoch-unit", "the unit of times written as numbers",
		map[string]ingest.EpochUnit{"s": ingest.Seconds, "ms": ingest.Millis, "us": ingest.Micros, "ns": ingest.Nanos})
	funcFlag(cmd, "timezone", "ZONE", "zone of times without an offset, such as Europe/Berlin, -05:00 or Local (default UTC)",
		func(text string) (err error) {
			f.Zone, err = parseZone(text)
			return err
		}, "UTC", "Local")
	choiceFlag(cmd, &f.DecimalMark, "decimal-mark", "how to read 1,234 and 1.234", map[string]byte{"point": '.', "comma": ','})
	cmd.Flags().StringSliceVar(&f.Nulls, "null", nil, "texts that are null in every column, as `A,B`")
}

// parseZone takes a zone's name, or a fixed offset from UTC.
func parseZone(text string) (*time.Location, error) {
	for _, layout := range []string{"-07:00", "-0700"} {
		if t, err := time.Parse(layout, text); err == nil {
			_, offset := t.Zone()
			return time.FixedZone(text, offset), nil
		}
	}
	zone, err := time.LoadLocation(text)
	if err != nil {
		return nil, fmt.Errorf("%w: give a name such as America/New_York, or an offset such as -05:00", err)
	}
	return zone, nil
}

// addLayoutFlags adds the flags that say where the values are in a file.
func (f *ingestFlags) addLayoutFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	choiceFlag(cmd, &f.Format, "format", "csv is for any delimiter, and line for the line protocol", map[string]ingest.Format{
		"csv": ingest.CSV, "json": ingest.JSON, "jsonl": ingest.JSON, "line": ingest.LineProtocol, "parquet": ingest.Parquet,
	})
	flags.StringVar(&f.Encoding, "encoding", "", "character encoding, by a `NAME` such as utf-8, windows-1251 or shift_jis")
	funcFlag(cmd, "delimiter", "CHAR", "the character between fields, tab, or spaces for any run of blanks", f.setDelimiter, "tab", "spaces")
	choiceFlag(cmd, &f.Escape, "escape", `how a quote inside a field is written: "" or \"`,
		map[string]split.Escape{"double": split.Doubling, "backslash": split.Backslash})
	flags.StringVar(&f.Comment, "comment", "", "the `TEXT` that every comment starts with, or none (default # on a line that is no row)")
	flags.IntVar(&f.HeaderLine, "header-line", 0, "the header is on line `N`")
	flags.IntVar(&f.DataLine, "data-line", 0, "the data starts on line `N`, below any rows of units")
	flags.StringSliceVar(&f.Columns, "columns", nil, "column names, as `A,B,C`, for a file that has no header")
	flags.BoolVar(&f.Flatten, "flatten", false, "make a column of each member of a nested JSON object")
}

func (f *ingestFlags) setDelimiter(text string) error {
	f.Aligned = text == "spaces" || text == "space"
	switch {
	case f.Aligned:
		f.Delimiter = ' '
	case text == "tab" || text == `\t`:
		f.Delimiter = '\t'
	case len(text) == 1 && !strings.ContainsAny(text, "\"\r\n"):
		f.Delimiter = text[0]
	default:
		return errors.New("give one ASCII character other than a quote, or tab, or spaces")
	}
	return nil
}

// check refuses flags that make no sense together.
func (f *ingestFlags) check() error {
	switch {
	case f.HeaderLine < 0 || f.DataLine < 0:
		return usagef("--header-line and --data-line count from 1")
	case len(f.dedup) > 0 && !f.dryRun:
		return usagef("--dedup needs --dry-run, which prints a CREATE TABLE statement for you to run first")
	}
	return nil
}
