package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/replay"
)

func (a *app) rejectedReplay() *cobra.Command {
	opts := replay.Options{Rename: map[string]string{}}
	cmd := oneArg(&cobra.Command{
		Use:   "replay ARCHIVE|DIR",
		Short: "Send archived rows to the server again",
		Long: `Send archived rows to the server again. Each archive records which of its rows
were accepted, so a second run sends only the rest. In a folder, archives of
uncommitted or damaged rows are passed over: name one to send it.`,
		Example: `  qferry rejected replay /var/lib/app/sf --conf 'ws::addr=localhost:9000;'
  qferry rejected replay /var/lib/app/sf --table trades --isolate
  qferry rejected replay /var/lib/app/sf --rename qty=qty_text --into trades_fixed`,
	})
	conf := confFlag(cmd)
	cmd.Flags().StringSliceVar(&opts.Tables, "table", nil, "only the rows of this `TABLE`; may be repeated")
	cmd.Flags().BoolVar(&opts.Isolate, "isolate", false, "split a refused batch, to deliver its good rows")
	cmd.Flags().StringSliceVar(&opts.DropColumns, "drop-column", nil, "leave this `COLUMN` out; may be repeated")
	cmd.Flags().StringVar(&opts.Into, "into", "", "send every row to this `TABLE`")
	pairsFlag(cmd, "rename", "OLD=NEW", "send a column under another name; may be repeated", func(old, name string) error {
		opts.Rename[old] = name
		return nil
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("table") && len(opts.Tables) == 0 { // as from an unset shell variable
			return usagef("--table needs a name")
		}
		conf, err := conf()
		if err != nil {
			return err
		}
		return a.replay(cmd.Context(), conf, args[0], opts)
	}
	return cmd
}

func (a *app) replay(ctx context.Context, conf, path string, opts replay.Options) error {
	var latest atomic.Pointer[console.Step]
	latest.Store(&console.Step{Label: "connecting"})
	opts.Progress = func(r replay.Result) {
		latest.Store(&console.Step{Label: filepath.Base(r.Path), Done: r.Earlier + r.Delivered + r.Refused, Total: r.Rows - r.Excluded})
	}
	stop := a.Progress(func() console.Step { return *latest.Load() })
	results, err := replay.Run(ctx, conf, path, opts, a.logTo)
	for i := 0; i < len(results) && err == nil; i++ {
		if results[i].Busy {
			results[i], err = a.replayWhenFree(ctx, conf, results[i], opts)
		}
	}
	stop()
	if errors.Is(err, replay.ErrInvalidOptions) {
		return usageError{err}
	} else if err != nil && len(results) == 0 {
		return err
	}
	if len(results) == 0 && len(opts.Tables) > 0 {
		a.Notef("no archive has rows of table %s", strings.Join(opts.Tables, " or "))
	}
	complete := a.printReplays(a.withoutRemoved(results))
	if err == nil && !complete {
		return errIncomplete
	}
	return err
}

// replayWhenFree waits until no other replay has the archive of a busy result, and
// replays what is left. Only then is it known which rows are still waiting.
func (a *app) replayWhenFree(ctx context.Context, conf string, r replay.Result, opts replay.Options) (replay.Result, error) {
	a.Notef("waiting for %s, which someone else is replaying", r.Path)
	for r.Busy {
		if err := backoff.Sleep(ctx, 50*time.Millisecond); err != nil {
			return r, err
		}
		again, err := replay.Run(ctx, conf, r.Path, opts, a.logTo)
		if len(again) > 0 {
			r = again[0]
		}
		if err != nil && isRemoved(r.Path) {
			return r, nil
		}
		if err != nil {
			return r, err
		}
	}
	return r, nil
}

// withoutRemoved leaves out the archives that were skipped and are now gone, as no row waits in them.
func (a *app) withoutRemoved(results []replay.Result) (rest []replay.Result) {
	for _, r := range results {
		if r.Skipped != "" && r.Delivered == 0 && isRemoved(r.Path) {
			a.noteRemoved(r.Path)
		} else {
			rest = append(rest, r)
		}
	}
	return rest
}

// printReplays prints each result and the totals. It reports whether every row that
// was asked for has been delivered.
func (a *app) printReplays(results []replay.Result) (complete bool) {
	var delivered, waiting, excluded int64
	complete = true
	for _, r := range results {
		a.printReplay(r)
		left := r.Rows - r.Earlier - r.Delivered - r.Excluded
		delivered += r.Delivered
		waiting += left
		excluded += r.Excluded
		onlyOthersLeft := r.Excluded > 0 && left == 0 && r.Skipped == ""
		complete = complete && (r.Complete || onlyOthersLeft)
	}
	others := ""
	if excluded > 0 {
		others = fmt.Sprintf(", and %d of other tables", excluded)
	}
	a.Resultf("%s delivered from %s; %d still waiting%s", console.Count(delivered, "row"), console.Count(len(results), "archive"), waiting, others)
	return complete
}

func (a *app) printReplay(r replay.Result) {
	switch {
	case r.Complete && r.Delivered == 0:
		a.Resultf("%s: replayed before", r.Path)
	case r.Delivered > 0 || r.Skipped == "":
		a.Resultf("%s: %d of %s delivered", r.Path, r.Earlier+r.Delivered, console.Count(r.Rows, "row"))
	}
	if r.Skipped != "" {
		a.Resultf("%s: skipped: %s", r.Path, r.Skipped)
	}
	if r.Excluded > 0 {
		a.Resultf("  %d of other tables left alone", r.Excluded)
	}
	if r.Refused > 0 {
		a.Resultf("  %d refused (%v): %s", r.Refused, r.Category, r.Message)
	}
	if r.Undecided > 0 {
		a.Resultf("  %d of those may be good: run again to try them", r.Undecided)
	}
}
