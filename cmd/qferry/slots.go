package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
	"github.com/qferry/qferry/sf"
)

// findSlots says so if there are none, which is no error: a new sf_dir has none.
func (a *app) findSlots(dir string) ([]string, error) {
	slots, err := sf.Find(dir)
	if err == nil && len(slots) == 0 {
		a.Notef("no slots in %s", dir)
	}
	return slots, err
}

func (a *app) dump() *cobra.Command {
	var f rowFlags
	cmd := oneArg(&cobra.Command{
		Use:   "dump DIR",
		Short: "Write pending rows as JSON Lines or CSV",
		Long:  "Write the rows that wait for the server to standard output, and leave them in\ntheir slots. It is safe beside a running sender.\n\n" + rowFormats,
		Example: `  qferry dump /var/lib/app/sf | head
  qferry dump /var/lib/app/sf --table trades --format csv > pending.csv`,
		RunE: func(cmd *cobra.Command, args []string) error {
			slots, err := a.findSlots(args[0])
			if err != nil {
				return err
			}
			var sources []rowSource
			for _, path := range slots {
				sources = append(sources, rowSource{path, sf.Rows(path)})
			}
			return a.writeRows(cmd.Context(), f, sources)
		},
	})
	f.add(cmd)
	return cmd
}

func (a *app) drain() *cobra.Command {
	cmd := oneArg(&cobra.Command{
		Use:   "drain DIR",
		Short: "Deliver the slots that nobody holds",
		Long: `Deliver the pending rows of each slot that nobody holds, as a sender would. The
server must be up at the start; later outages are waited out, until Ctrl-C.`,
		Example: `  qferry drain /var/lib/app/sf --conf 'ws::addr=localhost:9000;'`,
	})
	conf := confFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conf, err := conf()
		if err != nil {
			return err
		}
		if _, err := config.Parse(conf, sender.WithSfDir(args[0])); err != nil {
			return usageError{err}
		}
		return a.drainAll(cmd.Context(), args[0], conf)
	}
	return cmd
}

func (a *app) drainAll(ctx context.Context, dir, conf string) error {
	slots, err := a.findSlots(dir)
	if err != nil {
		return err
	}
	var failed, outcome error
	for _, path := range slots {
		s, err := a.drainSlot(ctx, path, conf)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil && s.RowsRecovered == 0 && isRemoved(path):
			a.noteRemoved(path)
		case err != nil:
			failed = errors.Join(failed, fmt.Errorf("%s: %w", path, explainLock(path, err, "which delivers its rows")))
		}
		if s.RowsRejected+s.RowsLost+s.DamagedFrames > 0 {
			outcome = errIncomplete
		}
	}
	return cmp.Or(failed, outcome)
}

func (a *app) drainSlot(ctx context.Context, path, conf string) (sender.Stats, error) {
	var latest atomic.Pointer[console.Step]
	latest.Store(&console.Step{Label: path + ": connecting"})
	stop := a.Progress(func() console.Step { return *latest.Load() })
	s, err := sf.Drain(ctx, conf, path, func(s sender.Stats) {
		latest.Store(&console.Step{
			Label: path + ": " + console.Count(s.BacklogRows, "row") + " pending",
			Done:  s.RowsRecovered - s.BacklogRows, Total: s.RowsRecovered,
		})
	}, a.logTo, sender.WithErrorHandler(func(*rejection.Error) {})) // the log tells of each
	stop()
	if err == nil || s.RowsRecovered > 0 {
		a.Resultf("%s: %s", path, fates(s, "still pending"))
	}
	if s.Halted {
		a.Notef("mend the cause and run this again, or set the batch aside: qferry skip %s", console.Arg(path))
	}
	return s, err
}

// explainLock rewords the error of a held slot, whose advice on sender_id is
// meant for a program that wants a slot of its own.
func explainLock(path string, err error, advice string) error {
	if !errors.Is(err, sender.ErrSlotLocked) {
		return err
	}
	s, _ := sf.Inspect(path) // only for the holder's name
	return fmt.Errorf("the slot is in use by %s, %s", holderName(s.PID), advice)
}

// fates says where a slot's rows went. backlog is the word for those still in it.
func fates(s sender.Stats, backlog string) string {
	text := fmt.Sprintf("%d delivered", s.RowsAcked)
	for _, part := range []struct {
		n    int64
		fate string
	}{{s.RowsRejected, "rejected"}, {s.BacklogRows, backlog}, {s.RowsLost, "lost"}} {
		if part.n > 0 {
			text += fmt.Sprintf(", %d %s", part.n, part.fate)
		}
	}
	if s.DamagedFrames > 0 {
		text += "; " + console.Count(s.DamagedFrames, "damaged frame")
	}
	return text
}

func (a *app) skip() *cobra.Command {
	var dlqDir string
	cmd := oneArg(&cobra.Command{
		Use:   "skip SLOT",
		Short: "Archive the group at the head of a halted slot",
		Long: `Move the oldest batch or transaction of a slot into an archive, so that the rows
behind it can flow. Stop the program that holds the slot first. Nothing is lost:
qferry rejected replay can still send the archived rows.`,
		Example: `  qferry skip /var/lib/app/sf/default`,
		RunE:    func(cmd *cobra.Command, args []string) error { return a.runSkip(cmd.Context(), args[0], dlqDir) },
	})
	cmd.Flags().StringVar(&dlqDir, "dlq-dir", "", "the sender's dlq_dir, if it has one, as the `DIR` to archive in")
	return cmd
}

func (a *app) runSkip(ctx context.Context, path, dlqDir string) error {
	// If Find fails, so does Skip.
	if slots, _ := sf.Find(path); len(slots) > 0 && filepath.Clean(slots[0]) != filepath.Clean(path) {
		return usagef("%s is an sf_dir: name one of its slots, such as %s", path, console.Arg(slots[0]))
	}
	report, err := sf.Skip(ctx, path, dlqDir)
	if err != nil {
		return explainLock(path, err, "so stop that first")
	}
	a.Resultf("%s archived in %s", console.Count(report.RowCount, "row"), report.Path)
	a.Notef("start the program, or deliver any other rows now: qferry drain %s", console.Arg(path))
	return nil
}
