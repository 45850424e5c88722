// Command qferry loads files into QuestDB, shows what a sender has buffered
// or set aside, and gets it moving again. Run qferry --help for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
	_ "time/tzdata" // --timezone must work where the system has no zone files

	"github.com/spf13/cobra"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/sender"
)

const (
	exitDone       = 0
	exitFailed     = 1
	exitUsage      = 2
	exitIncomplete = 3
)

// errIncomplete ends a command that ran to its end, and has said which rows
// were rejected, skipped or damaged.
var errIncomplete = errors.New("rows were rejected, skipped or damaged")

// A usageError is a fault in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { // any: the arguments of fmt.Errorf
	return usageError{fmt.Errorf(format, args...)}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A later signal ends the process at once. One within a second does not, as timeout(1) sends each twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })
	os.Exit(run(ctx, os.Args[1:]))
}

// An app is what the commands share.
type app struct {
	*console.Console
	started bool // cobra accepted the command line

	// ingestOptions are added to those of the sender of ingest. Tests use them for a disk that can lose power.
	ingestOptions []sender.Option
}

func run(ctx context.Context, args []string) int {
	a := &app{Console: console.New(os.Stdout, os.Stderr)}
	root := a.root()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	var ingestUsage *ingest.UsageError
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errIncomplete):
		return exitIncomplete
	case !a.started, errors.As(err, &usageError{}), errors.As(err, &ingestUsage):
		a.Error(err)
		a.Notef("Run '%s --help' for usage.", cmd.CommandPath())
		return exitUsage
	case errors.Is(err, context.Canceled):
		a.Notef("qferry: interrupted")
	default:
		a.Error(err)
	}
	return exitFailed
}

func (a *app) root() *cobra.Command {
	root := group("qferry", "Load files into QuestDB, and see and mend what a sender has buffered",
		a.demo(), a.serve(), a.ingest(), a.relay(), a.status(), a.verify(), a.dump(), a.drain(), a.skip(), a.rejected())
	root.Long = root.Short + `.

DIR is an sf_dir, one slot in it, or a dlq_dir. --conf is a connect string, and
defaults to $` + config.EnvVar + `.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 finished but rows were rejected,
skipped or damaged.`
	root.Example = `  qferry demo
  qferry ingest trades.csv --table trades --conf 'ws::addr=localhost:9000;'
  qferry status /var/lib/app/sf`
	root.Version = config.Version()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRun = func(*cobra.Command, []string) { a.started = true }
	return root
}

// group returns a command that only holds others. Left to itself, cobra would
// answer a mistyped one with its help and exit status 0.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				cmd.PrintErrln(cmd.UsageString())
				return usagef("a command is required")
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usagef("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
			}
			return usagef("unknown command %q", args[0])
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}
