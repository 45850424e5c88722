package sf

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/ferry"
	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// Drain delivers the slot in dir, as a sender would, and returns the final
// figures. conf says where to and under which policies; its sf_dir and sender_id
// are ignored. Unless conf says otherwise, a server that cannot be reached at
// the start is an error; later outages are waited out until ctx ends. progress,
// unless it is nil, is called several times a second.
func Drain(ctx context.Context, conf, dir string, progress func(sender.Stats), opts ...sender.Option) (stats sender.Stats, err error) {
	err = with(ctx, conf, dir, opts, func(f *ferry.Ferry, cfg *config.Config) error {
		defer func() { stats = sender.Stats(f.Stats()) }()
		if f.Empty() {
			return nil
		}
		mode := cfg.InitialConnect
		if mode == config.ConnectAuto {
			mode = config.ConnectOnce
		}
		if err := f.Start(ctx, mode, 0); err != nil {
			return err
		}
		for {
			wait, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			err := f.Drain(wait)
			if cancel(); progress != nil {
				progress(sender.Stats(f.Stats()))
			}
			if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
				return err
			}
		}
	})
	return stats, err
}

// Skip archives the oldest group of the slot in dir, so that the frames behind
// it can flow, and returns its report. The archive goes under dlqDir or, if that
// is "", into the slot.
func Skip(ctx context.Context, dir, dlqDir string) (report *rejection.Error, err error) {
	opts := []sender.Option{sender.WithLogger(slog.New(slog.DiscardHandler))}
	if dlqDir != "" {
		opts = append(opts, sender.WithArchiveDir(dlqDir))
	}
	const unused = "ws::addr=localhost;" // the ferry is never started
	err = with(ctx, unused, dir, opts, func(f *ferry.Ferry, _ *config.Config) (err error) {
		report, err = f.Skip()
		return err
	})
	return report, err
}

// with calls use with the slot open.
func with(ctx context.Context, conf, dir string, opts []sender.Option, use func(*ferry.Ferry, *config.Config) error) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	// This comes first: were conf and dir swapped, an error about the folder would
	// quote the credentials.
	cfg, err := config.Parse(conf, append([]sender.Option{sender.WithSfDir(filepath.Dir(dir))}, opts...)...)
	if err != nil {
		return err
	}
	if folder, err := slot.Probe(vfs.OS, dir); err != nil {
		return err
	} else if !folder.Slot {
		return fmt.Errorf("%s is not a slot", dir)
	}
	if s, _, _, err := slot.Inspect(vfs.OS, dir); err == nil && s.MaxBytes > 0 {
		cfg.MaxTotalBytes = s.MaxBytes // so that the slot's status goes on showing its owner's
	}
	hub := notify.New(cfg)
	defer hub.Close(context.WithoutCancel(ctx))
	f, err := ferry.Open(ctx, cfg, filepath.Base(dir), hub)
	if err != nil {
		return err
	}
	err = use(f, cfg)
	if closeErr := f.Close(ctx, 0); !errors.Is(err, ferry.ErrHalted) { // Close would say it again
		err = errors.Join(err, closeErr)
	}
	return err
}
