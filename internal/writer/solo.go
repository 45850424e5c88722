package writer

import (
	"context"
	"time"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/internal/orphans"
)

// A solo lends a core to the only handle it will have, and closes it afterwards.
type solo struct {
	core    *Core
	hub     *notify.Hub
	orphans *orphans.Drainers // nil without drain_orphans
	closing time.Time         // when Close first had to wait
	done    chan struct{}
}

// Connect opens a slot with a handle of its own.
func Connect(ctx context.Context, cfg *config.Config) (*Handle, error) {
	hub := notify.New(cfg)
	core, err := Open(ctx, cfg, cfg.SenderID, hub, cfg.InitialConnect, 0)
	if err != nil {
		hub.Close(ctx)
		return nil, err
	}
	WarnOfNoArchives(cfg, hub)
	s := &solo{core: core, hub: hub, done: make(chan struct{})}
	if cfg.DrainOrphans {
		s.orphans = orphans.Start(ctx, cfg, hub, func(name string) orphans.Claim {
			if name == cfg.SenderID {
				return orphans.InUse
			}
			return orphans.Sibling
		})
	}
	return core.Lend(NewHandle(), s, false), nil
}

// Patience starts the one timeout that the waits for space and for acks share.
func (s *solo) Patience() time.Duration {
	if s.closing.IsZero() {
		s.closing = time.Now()
	}
	return s.core.cfg.CloseTimeout - time.Since(s.closing)
}

func (s *solo) Return(ctx context.Context, h *Handle) error {
	err := Join(s.core.Close(ctx, s.Patience()), h.Untold())
	if s.orphans != nil {
		err = Join(err, s.orphans.Close(ctx, s.Patience()))
	}
	close(s.done) // before the handler is waited for, as it may be in Close too
	s.hub.Close(ctx)
	return err
}

func (s *solo) Returned(ctx context.Context) error { return Finished(ctx, s.done) }

// Finished waits for done to be closed. If it is, ctx does not matter.
func Finished(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	default:
		return ctx.Err()
	}
}
