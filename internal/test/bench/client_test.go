package bench_test

import (
	"context"
	"log/slog"
	"math/bits"
	"testing"

	"github.com/qferry/qferry/internal/test/bench"
	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/sender"
)

func TestMain(m *testing.M) { bench.Main(m) }

var (
	ctx   = context.Background()
	quiet = sender.WithLogger(slog.New(slog.DiscardHandler))
)

// qferry runs with its defaults, whose auto-flush ends a frame every 1000 rows.
var qferry = bench.Library{
	Connect: func(conf string) (bench.Client, error) {
		s, err := sender.Connect(ctx, conf, quiet)
		return client{s}, err
	},
	OpenPool: func(conf string) (bench.Pool, error) {
		p, err := pool.Open(ctx, conf, quiet)
		return leases{p}, err
	},
}

type client struct{ s *sender.Sender }

func (c client) Flush() error { return c.s.Flush(ctx) }
func (c client) Drain() error { return c.s.Drain(ctx) }
func (c client) Close() error { return c.s.Close(ctx) }

func (c client) Narrow(rows []bench.Narrow) error {
	for i := range rows {
		r := &rows[i]
		err := c.s.Table("trades").Symbol("symbol", r.Symbol).Symbol("side", r.Side).
			Float64Column("price", r.Price).Float64Column("amount", r.Amount).At(ctx, r.Time)
		if err != nil {
			return err
		}
	}
	return nil
}

func (c client) Wide(rows []bench.Wide) error {
	for i := range rows {
		r := &rows[i]
		err := c.s.Table("cpu").Symbol("hostname", r.Host).Symbol("region", r.Region).
			Symbol("datacenter", r.Datacenter).Symbol("rack", r.Rack).Symbol("os", r.OS).Symbol("arch", r.Arch).
			Symbol("team", r.Team).Symbol("service", r.Service).Symbol("service_version", r.Version).
			Symbol("service_environment", r.Environment).
			Int64Column("usage_user", r.User).Int64Column("usage_system", r.System).Int64Column("usage_idle", r.Idle).
			Int64Column("usage_nice", r.Nice).Int64Column("usage_iowait", r.IOWait).Int64Column("usage_irq", r.IRQ).
			Int64Column("usage_softirq", r.SoftIRQ).Int64Column("usage_steal", r.Steal).
			Int64Column("usage_guest", r.Guest).Int64Column("usage_guest_nice", r.GuestNice).At(ctx, r.Time)
		if err != nil {
			return err
		}
	}
	return nil
}

func (c client) Logs(rows []bench.Log) error {
	for i := range rows {
		r := &rows[i]
		err := c.s.Table("logs").Symbol("service", r.Service).Symbol("level", r.Level).
			StringColumn("message", r.Message).Int64Column("latency", r.Latency).At(ctx, r.Time)
		if err != nil {
			return err
		}
	}
	return nil
}

func (c client) Sparse(rows []bench.Sparse) error {
	for i := range rows {
		r := &rows[i]
		c.s.Table("readings").Symbol("symbol", r.Symbol).Symbol("side", r.Side)
		for left := r.Present; left != 0; left &= left - 1 {
			j := bits.TrailingZeros16(left)
			c.s.Float64Column(bench.SparseNames[j], r.Values[j])
		}
		if err := c.s.At(ctx, r.Time); err != nil {
			return err
		}
	}
	return nil
}

func (c client) Mixed(rows []bench.Mixed) error {
	for i := range rows {
		r := &rows[i]
		err := c.s.Table(r.Table).Symbol(r.Names[0], r.Symbol).Symbol(r.Names[1], r.Side).
			Float64Column(r.Names[2], r.Price).Float64Column(r.Names[3], r.Amount).At(ctx, r.Time)
		if err != nil {
			return err
		}
	}
	return nil
}

func (c client) Typed(rows []bench.Typed) error {
	for i := range rows {
		r := &rows[i]
		c.s.Table("orders").Symbol("symbol", r.Symbol).UUIDColumn("id", r.ID).DecimalColumn("price", sender.NewDecimal(r.Cents, 2))
		if !r.NoFee {
			c.s.Float64Column("fee", r.Fee)
		}
		if err := c.s.StringColumn("note", r.Note).At(ctx, r.Time); err != nil {
			return err
		}
	}
	return nil
}

type leases struct{ p *pool.Pool }

func (l leases) Close() error { return l.p.Close(ctx) }

func (l leases) Write(r *bench.Narrow) error {
	s, err := l.p.Borrow(ctx)
	if err != nil {
		return err
	}
	err = s.Table("trades").Symbol("symbol", r.Symbol).Symbol("side", r.Side).
		Float64Column("price", r.Price).Float64Column("amount", r.Amount).At(ctx, r.Time)
	if closeErr := s.Close(ctx); err == nil {
		err = closeErr
	}
	return err
}
