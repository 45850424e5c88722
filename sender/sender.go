package sender

import (
	"context"
	"fmt"
	"os"

	"github.com/qferry/qferry/internal/await"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/writer"
)

// A Sender writes rows to one slot. It belongs to one goroutine, but Stats,
// Close and a [Receipt] may be used from any. Get one from [Connect], or from a
// pool.
//
// If two goroutines are caught writing to it at once, it drops the rows that are not yet
// in the slot, as they may be mixed up, and fails every call with an error that says so.
type Sender writer.Handle

func (s *Sender) handle() *writer.Handle { return (*writer.Handle)(s) }

// Connect opens the slot that conf names, and starts to deliver whatever an
// earlier sender left in it. conf is a connect string, such as
// "ws::addr=localhost:9000;"; docs/configuration.md lists its keys. Options win
// over it.
//
// By default Connect makes one attempt to reach the server. If that fails, a
// sender with sf_dir starts offline, and one without returns the error. ctx
// bounds only this call.
func Connect(ctx context.Context, conf string, opts ...Option) (*Sender, error) {
	cfg, err := config.Parse(conf, opts...)
	if err != nil {
		return nil, err
	}
	h, err := writer.Connect(await.Context(ctx), cfg)
	return (*Sender)(h), err
}

// FromEnv is [Connect] with the connect string in QDB_CLIENT_CONF.
func FromEnv(ctx context.Context, opts ...Option) (*Sender, error) {
	conf := os.Getenv(config.EnvVar)
	if conf == "" {
		return nil, fmt.Errorf("qferry: %s is not set", config.EnvVar)
	}
	return Connect(ctx, conf, opts...)
}

// Flush puts the finished rows into the slot, and commits a transaction. It
// waits only if the slot is full, never for the server. After an error the rows
// that are not yet in the slot are still held: call it again, or Rollback.
//
// A row that is being built is left as it is. If Table has been called again
// before a row was ended, Flush fails once, with [ErrInvalidRow].
func (s *Sender) Flush(ctx context.Context) error {
	_, err := s.handle().Publish(ctx, false)
	return err
}

// Publish is Flush, with a receipt for all rows since the last Flush, Publish, Sync
// or Drain that succeeded in flushing.
func (s *Sender) Publish(ctx context.Context) (Receipt, error) {
	r, err := s.handle().Publish(ctx, true)
	return Receipt{From: r.From, To: r.To, inner: r}, err
}

// Sync flushes, and returns nil once every row that this Sender has taken would
// survive a power cut: it is synced in the slot, accepted by the server, or in an
// archive. With an sf_dir it syncs now, whatever sf_durability says. With none it can
// only wait for the server.
//
// If the sync fails, the rows stay in the slot: call it again. If rows have been
// discarded before a Sync could answer for them, as under drop_oldest or dlq=off, it
// syncs the others and returns [ErrUndelivered], once.
//
// To go on writing meanwhile, use [Sender.Publish] and [Receipt.WaitDurable].
func (s *Sender) Sync(ctx context.Context) error { return s.handle().Sync(ctx) }

// Drain flushes, and waits until every frame in the slot has been accepted or
// retired. It returns the rejections of this Sender's frames that no Wait,
// WaitSettled or Drain has returned yet: up to 64, joined, and a count of the rest.
// If its wait is cut short it returns only why, and keeps them for the next call.
// It does not wait for the slots that drain_orphans adopts.
func (s *Sender) Drain(ctx context.Context) error { return s.handle().Drain(ctx) }

// Rollback forgets the rows that are not yet in the slot, a half-built row, and
// the open transaction. The server never sees any of them.
func (s *Sender) Rollback() error { return s.handle().Rollback() }

// Resume makes a Sender take rows again after a rejection that, under
// fail_on_rejection, made it refuse them.
func (s *Sender) Resume() { s.handle().Resume() }

// Close puts the finished rows into the slot, waits for acks for up to
// close_flush_timeout_millis or until ctx ends, and releases the slot. Later
// calls return nil.
//
// A backlog left on disk is no error: the next sender delivers it. Rows that are
// lost give [ErrUndelivered]. An open transaction is archived, not committed.
// Unless there is an error handler, Close also returns what Drain would. A row that
// was never ended is not stored, and is logged as a warning.
//
// With drain_orphans, Close looks once more for slots to adopt, and gives them
// the same time.
//
// Closing a lease gives it back to its pool, and does not wait for acks.
func (s *Sender) Close(ctx context.Context) error { return s.handle().Close(ctx) }
