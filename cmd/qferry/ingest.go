package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/ingest"
)

// maxBadLineNotes is how many bad lines are reported one by one.
const maxBadLineNotes = 100

func (a *app) runIngest(ctx context.Context, args []string, f ingestFlags) error {
	if err := f.check(); err != nil {
		return err
	}
	var dest *destination
	if !f.dryRun {
		conf, err := f.conf()
		if err != nil {
			return err
		}
		dest, err = a.newDestination(conf)
		if err != nil {
			return err
		}
		defer dest.close()
	}
	in, err := ingest.Find(args, os.Stdin)
	if err != nil {
		return err
	}
	defer in.Close()
	if n := len(in.PassedOver); n > 0 {
		a.Notef("passed over %s not named like data, such as %s; name one to load it", console.Count(n, "file"), in.PassedOver[0])
	}
	if dest != nil && f.resume {
		if err := checkResumable(in, dest.cfg); err != nil {
			return err
		}
	}
	if dest != nil && in.IsPipe() {
		// What is read from a pipe cannot be put back, so find out first if it can go anywhere.
		dest.onlyCopy = true
		if err := dest.connect(ctx); err != nil {
			return err
		}
	}

	restoreCollector := tuneCollector()
	defer restoreCollector()
	start := time.Now()
	f.Note = func(note string) { a.Notef("%s", note) }
	stop := a.Progress(func() console.Step { return inputStep(in, "working out the types") })
	r, err := ingest.Open(ctx, in, f.Options)
	stop()
	if err != nil {
		return err
	}
	defer r.Close()
	if f.dryRun {
		return a.dryRun(ctx, r, f.dedup)
	}
	l := load{app: a, in: in, reader: r, dest: dest, bad: ingest.NewBadFiles(f.badLines), resume: f.resume}
	if err := l.prepare(ctx, f.Table); err != nil {
		return err
	}
	return l.run(ctx, start)
}

func inputStep(in *ingest.Input, label string) console.Step {
	read, size := in.Progress()
	return console.Step{Label: label, Done: read, Total: size}
}

func (a *app) reportBadLine(line *ingest.BadLine, nth int64) {
	if nth <= maxBadLineNotes {
		a.Notef("%v", line)
	} else if nth == maxBadLineNotes+1 {
		a.Notef("further bad lines are only counted")
	}
}

// tuneCollector lets garbage grow to 24 MiB and a quarter of what is live, unless GOGC says otherwise.
// By default it grows to as much as is live. With few columns that is so little that collecting costs
// a fifth of the speed, and with very many it doubles the memory.
func tuneCollector() (restore func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	// The collector counts the ballast as live. It is never touched, and so takes no memory.
	ballast := make([]byte, 96<<20)
	earlier := debug.SetGCPercent(25)
	return func() {
		debug.SetGCPercent(earlier)
		runtime.KeepAlive(ballast)
	}
}
