package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/qferry/qferry/archive"
	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/sf"
)

func (a *app) verify() *cobra.Command {
	return oneArg(&cobra.Command{
		Use:   "verify DIR",
		Short: "Read and check every pending frame and every archive",
		Long: `Read and check every pending frame and every archive. It never writes, and is
safe beside a running sender. The exit status is 3 if it finds damage.`,
		Example: `  qferry verify /var/lib/app/sf`,
		RunE:    func(cmd *cobra.Command, args []string) error { return a.runVerify(cmd.Context(), args[0]) },
	})
}

func (a *app) runVerify(ctx context.Context, dir string) error {
	slots, err := sf.Find(dir)
	if err != nil {
		return err
	}
	archives, failed := archive.List(dir)
	var done atomic.Int64
	total := int64(len(slots) + len(archives))
	defer a.Progress(func() console.Step {
		return console.Step{Label: "checking slots and archives", Done: done.Load(), Total: total}
	})()

	damaged := 0
	slotsChecked, archivesChecked := len(slots), len(archives)
	for _, path := range slots {
		s, err := sf.Verify(ctx, path)
		done.Add(1)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case isRemoved(path):
			a.noteRemoved(path)
			slotsChecked--
		case err != nil:
			failed = errors.Join(failed, fmt.Errorf("%s: %w", path, err))
		case len(s.Damage) == 0:
			a.Resultf("%s: intact, %s in %s", path, console.Count(s.Rows, "row"), console.Count(max(s.To-s.From+1, 0), "frame"))
		default:
			damaged++
			a.printDamage(path, s)
		}
	}
	for _, ar := range archives {
		err := ar.Verify()
		done.Add(1)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil && isRemoved(ar.Path):
			a.noteRemoved(ar.Path)
			archivesChecked--
		case errors.Is(err, archive.ErrDamaged):
			damaged++
			a.Resultf("%s: %v", ar.Path, err)
		case err != nil:
			failed = errors.Join(failed, fmt.Errorf("%s: %w", ar.Path, err))
		}
	}
	a.Resultf("%s and %s checked, %d damaged", console.Count(slotsChecked, "slot"), console.Count(archivesChecked, "archive"), damaged)
	if failed == nil && damaged > 0 {
		return errIncomplete
	}
	return failed
}

// printDamage prints what sf.Verify found in the slot at path.
func (a *app) printDamage(path string, s sf.Status) {
	for _, d := range s.Damage {
		if slices.Contains(s.Mended, d.File) {
			a.Resultf("%s: %s has a flaw that its parity mends, so none of its rows is lost", path, d.File)
		} else {
			a.Resultf("%s: %v", path, d)
		}
	}
	if len(s.Mended) == len(s.Damage) {
		a.Notef("a sender or qferry drain delivers every row of %s; check the disk all the same", path)
	} else {
		a.Notef("a sender or qferry drain delivers the intact frames of %s, and reports the rest", path)
	}
}
