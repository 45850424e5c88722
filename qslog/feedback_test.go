package qslog_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qslog"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// A handlerFunc is a handler that takes every level.
type handlerFunc func(slog.Record)

func (handlerFunc) Enabled(context.Context, slog.Level) bool { return true }
func (f handlerFunc) WithAttrs([]slog.Attr) slog.Handler     { return f }
func (f handlerFunc) WithGroup(string) slog.Handler          { return f }

func (f handlerFunc) Handle(_ context.Context, r slog.Record) error {
	f(r)
	return nil
}

// queued passes records to h later, on another goroutine and with another context.
func queued(h slog.Handler) slog.Handler {
	return handlerFunc(func(r slog.Record) {
		r = r.Clone()
		time.AfterFunc(time.Millisecond, func() { _ = h.Handle(context.Background(), r) })
	})
}

// logWriter writes through package log.
type logWriter struct{}

func (logWriter) Write(line []byte) (int, error) { return len(line), log.Output(1, string(line)) }

func TestReportsOfARefusedRecordDoNotFeedBack(t *testing.T) {
	same := func(h slog.Handler) slog.Handler { return h }
	byDefault := sender.WithLogger(nil)
	throughLog := sender.WithLogger(slog.Default()) // the built-in one, which calls package log
	for name, c := range map[string]struct {
		option sender.Option
		wrap   func(slog.Handler) slog.Handler
		level  slog.Level
	}{
		"default logger":  {option: byDefault, wrap: same},
		"errors only":     {option: byDefault, wrap: same, level: slog.LevelError},
		"queued":          {option: byDefault, wrap: queued},
		"log":             {option: throughLog, wrap: same},
		"log, and queued": {option: throughLog, wrap: queued},
		"fan-out and groups": {option: byDefault, wrap: func(h slog.Handler) slog.Handler {
			return slog.NewMultiHandler(h, slog.DiscardHandler).WithGroup("app")
		}},
		"text into log":    {option: sender.WithLogger(slog.New(slog.NewTextHandler(logWriter{}, nil))), wrap: same},
		"JSON into log":    {option: sender.WithLogger(slog.New(slog.NewJSONHandler(logWriter{}, nil))), wrap: same},
		"message into log": {option: sender.WithLogger(slog.New(handlerFunc(func(r slog.Record) { log.Print(r.Message) }))), wrap: same},
		"error handler, log": {
			option: sender.WithErrorHandler(func(e *rejection.Error) { log.Print(e) }), wrap: same,
		},
		"error handler, slog": {
			option: sender.WithErrorHandler(func(e *rejection.Error) { slog.Error("refused", "error", e) }), wrap: same,
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, b bench) {
				// This table refuses every record.
				require.NoError(t, b.CreateTable(qwptest.Table{Name: table, Columns: []qwptest.Column{{Name: "msg", Type: qwp.TypeLong}}}))
				p := b.open("", c.option) // with no sf_dir it also logs a warning, which is no rejection
				slog.SetDefault(slog.New(c.wrap(qslog.NewHandler(p, table, &qslog.Options{Level: c.level}))))
				slog.Error("the only record")
				time.Sleep(time.Second)
				assert.EqualValues(t, 1, p.Stats().RowsRejected)

				// A line that quotes no rejection must stay out of the table too.
				b.Cut()
				time.Sleep(time.Second)
				assert.EqualValues(t, 1, p.Stats().RowsPublished)
				assert.Contains(t, b.stderr(), "1 row of table logs")
				require.NoError(t, p.Close(b.Ctx))
				time.Sleep(time.Second) // for lines that are still queued
			})
		})
	}
}

func TestObserversThatLogInTheirOwnWordsDoNotFeedBack(t *testing.T) {
	observe := func() {
		time.Sleep(20 * time.Millisecond) // so that a loop would not stop the fake clock
		slog.Warn("observed")
	}
	for name, option := range map[string]sender.Option{
		"error handler": sender.WithErrorHandler(func(*rejection.Error) { observe() }),
		"listener":      sender.WithConnectionListener(func(sender.ConnectionEvent) { observe() }),
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, b bench) {
				// This table refuses every record.
				require.NoError(t, b.CreateTable(qwptest.Table{Name: table, Columns: []qwptest.Column{{Name: "msg", Type: qwp.TypeLong}}}))
				p := b.open("", option)
				slog.SetDefault(slog.New(qslog.NewHandler(p, table, nil)))
				slog.Error("the only record")
				time.Sleep(5 * time.Second)
				published := p.Stats().RowsPublished
				time.Sleep(5 * time.Second)
				assert.Equal(t, published, p.Stats().RowsPublished)
				assert.Less(t, published, int64(10))
				assert.Contains(t, b.stderr(), "observed")

				// Once the table takes records, it takes the observer's too.
				require.NoError(t, b.DropTable(table))
				slog.Info("repaired")
				require.Len(t, b.delivered(p), 1)
				time.Sleep(time.Second)
				// The lease reports the rejection only if that comes before it is given back.
				if err := p.Do(b.Ctx, func(s *sender.Sender) error { return rig.BadRow(b.Ctx, s, 0) }); err != nil {
					require.Equal(t, rejection.SchemaMismatch, rig.Rejection(t, err).Category)
				}
				time.Sleep(time.Second)
				assert.Contains(t, messages(b.delivered(p)), "observed")
			})
		})
	}
}

func TestProgramMayLogQferrysErrors(t *testing.T) {
	bubble(t, func(t *testing.T, b bench) {
		p := b.open("")
		slog.SetDefault(slog.New(qslog.NewHandler(p, table, nil)))
		s := b.Connect("")
		invalid := s.Table("").AtNow(b.Ctx)
		require.NoError(t, rig.BadRow(b.Ctx, s, 0))
		rejected := s.Drain(b.Ctx)
		require.Error(t, rejected)

		slog.Error(invalid.Error())
		slog.Error("another table", "error", errors.Join(invalid, rejected))
		log.Printf("write failed: %v", invalid)
		log.Print(rejected)
		assert.Len(t, b.delivered(p), 4)
		assert.Empty(t, b.stderr())
	})
}
