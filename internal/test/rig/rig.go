// Package rig holds what the end-to-end tests of several packages share: a
// server, a sender that writes numbered rows, and the checks of the ledger.
package rig

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/memnet"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// Table is where Write puts its rows.
const Table = "t"

// Context returns a context that ends with the test, or after long enough that
// the test must have hung.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// A Rig is a server, and what a sender needs to reach it and to be overheard.
type Rig struct {
	*qwptest.Server
	T   testing.TB
	Ctx context.Context
	// Net is nil for a server on loopback.
	Net *memnet.Network
	// Reports collects what the handler of Options is told.
	Reports Recorder[*rejection.Error]
}

// New starts a server on loopback, with Table declared, until the test ends.
func New(t testing.TB, opts ...qwptest.Option) *Rig {
	t.Helper()
	srv, err := qwptest.Start(opts...)
	require.NoError(t, err)
	t.Cleanup(srv.Stop)
	require.NoError(t, srv.CreateTable(qwptest.Table{Name: Table, Columns: []qwptest.Column{
		{Name: "id", Type: qwp.TypeLong}, {Name: "host", Type: qwp.TypeSymbol}, {Name: "n", Type: qwp.TypeLong},
	}}))
	return &Rig{Server: srv, T: t, Ctx: Context(t)}
}

// InMemory is New on a network in memory, for a synctest bubble.
func InMemory(t testing.TB, opts ...qwptest.Option) *Rig {
	t.Helper()
	network := memnet.New()
	r := New(t, append([]qwptest.Option{qwptest.WithListener(network.Listen)}, opts...)...)
	r.Net = network
	return r
}

// Quiet is the option that discards the log.
func Quiet() sender.Option { return sender.WithLogger(slog.New(slog.DiscardHandler)) }

// OnDisk is the option that replaces the file system.
func OnDisk(fs vfs.FS) sender.Option { return func(c *config.Config) { c.FS = fs } }

// Handler is the option that collects reports in r.Reports.
func (r *Rig) Handler() sender.Option { return sender.WithErrorHandler(r.Reports.Add) }

// Options returns a quiet log and the way to the server, followed by more.
func (r *Rig) Options(more ...sender.Option) []sender.Option {
	opts := []sender.Option{Quiet()}
	if r.Net != nil {
		opts = append(opts, sender.WithDialer(r.Net.Dial))
	}
	return append(opts, more...)
}

// Connect opens a sender with keys added to the server's connect string. It is
// closed, without waiting, when the test ends.
func (r *Rig) Connect(keys string, opts ...sender.Option) *sender.Sender {
	r.T.Helper()
	if strings.Contains(keys, "request_durable_ack=on") {
		OnlyQWP(r.T, "durable acks")
	}
	s, err := sender.Connect(r.Ctx, r.Conf()+keys, r.Options(opts...)...)
	require.NoError(r.T, err)
	r.T.Cleanup(func() { _ = s.Close(r.T.Context()) }) // that has ended by now
	return s
}

// Time returns the timestamp of the row with this id.
func Time(id int64) time.Time { return time.UnixMilli(1_700_000_000_000 + id) }

// Host returns the symbol of the row with this id. New ones keep appearing.
func Host(id int64) string { return fmt.Sprint("h", id/3) }

// Row writes one row that the server accepts.
func Row(ctx context.Context, s *sender.Sender, id int64) error {
	return s.Table(Table).Int64Column("id", id).Symbol("host", Host(id)).At(ctx, Time(id))
}

// BadRow writes one row that the server refuses with SCHEMA_MISMATCH.
func BadRow(ctx context.Context, s *sender.Sender, id int64) error {
	return s.Table(Table).Int64Column("id", id).Symbol("host", Host(id)).StringColumn("n", "no number").At(ctx, Time(id))
}

// Write writes the rows from from up to, but not including, to.
func (r *Rig) Write(s *sender.Sender, from, to int64) {
	r.T.Helper()
	for id := from; id < to; id++ {
		require.NoError(r.T, Row(r.Ctx, s, id))
	}
}

// Publish writes those rows, and then a bad row for each of bad, and publishes.
func (r *Rig) Publish(s *sender.Sender, from, to int64, bad ...int64) sender.Receipt {
	r.T.Helper()
	r.Write(s, from, to)
	for _, id := range bad {
		require.NoError(r.T, BadRow(r.Ctx, s, id))
	}
	receipt, err := s.Publish(r.Ctx)
	require.NoError(r.T, err)
	return receipt
}

// IDs returns the ids on the server, in order of arrival, having checked the
// other values of each row.
func (r *Rig) IDs() []int64 {
	r.T.Helper()
	ids := []int64{}
	for _, row := range r.Rows(Table) {
		ids = append(ids, ID(r.T, row))
	}
	return ids
}

// ID returns a row's id, having checked its other values.
func ID(t testing.TB, row qwp.Row) int64 {
	id := row.Get("id").Int64()
	if row.Get("host").Text() != Host(id) || !row.Timestamp.Time().Equal(Time(id)) {
		t.Helper()
		t.Fatalf("wrong values in %v", row)
	}
	return id
}

// RejectedIDs returns the ids of a rejection's rows.
func RejectedIDs(t testing.TB, e *rejection.Error) []int64 {
	t.Helper()
	ids := []int64{}
	for row, err := range e.Rows() {
		require.NoError(t, err)
		ids = append(ids, ID(t, row))
	}
	return ids
}

// Range returns the ids of pairs of bounds, each from up to but not including to.
func Range(bounds ...int64) []int64 {
	ids := []int64{}
	for pair := range slices.Chunk(bounds, 2) {
		for id := pair[0]; id < pair[1]; id++ {
			ids = append(ids, id)
		}
	}
	return ids
}

// Rejection returns the *rejection.Error that err must hold.
func Rejection(t testing.TB, err error) *rejection.Error {
	t.Helper()
	var e *rejection.Error
	require.ErrorAs(t, err, &e)
	return e
}

// Balanced checks the equation in the documentation of sender.Stats.
func Balanced(t testing.TB, s sender.Stats) {
	t.Helper()
	require.Equal(t, s.RowsPublished+s.RowsRecovered, s.RowsAcked+s.RowsRejected+s.RowsLost+s.BacklogRows, "%+v", s)
}

// A Recorder collects values from any goroutine. The zero value is ready.
type Recorder[T any] struct {
	mu      sync.Mutex
	values  []T
	changed chan struct{}
}

// Add records v.
func (r *Recorder[T]) Add(v T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.values = append(r.values, v)
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// All returns what has been recorded so far.
func (r *Recorder[T]) All() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.values)
}

// Await returns the first value that matches, waiting for it if need be.
func (r *Recorder[T]) Await(t testing.TB, match func(T) bool) T {
	t.Helper()
	for ctx := Context(t); ; {
		r.mu.Lock()
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		values, changed := r.values, r.changed
		r.mu.Unlock()
		if i := slices.IndexFunc(values, match); i >= 0 {
			return values[i]
		}
		select {
		case <-changed:
		case <-ctx.Done():
			t.Fatalf("nothing matched among %v", values)
		}
	}
}
