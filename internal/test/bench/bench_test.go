package bench_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/bench"
	"github.com/qferry/qferry/sender"
)

func connect(b testing.TB, conf string) *sender.Sender {
	s, err := sender.Connect(ctx, conf, quiet)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, s.Close(ctx)) })
	return s
}

// A writer writes the frame that starts at a row.
type writer func(s *sender.Sender, from int) error

func structs[T any](b testing.TB, rows []T) writer {
	table, err := sender.NewTable[T]("t")
	require.NoError(b, err)
	return func(s *sender.Sender, from int) error {
		_, err := table.Write(ctx, s, rows[from:from+bench.FrameRows]...)
		return err
	}
}

// largeRows is the size of calls and frames in the lines that stand beside the other clients' ways
// to write columns. Those are fastest with frames of at least this size.
const largeRows = 10 * bench.FrameRows

// bulk measures the ways to write many rows in a call.
func bulk[T any](b *testing.B, sink bench.Sink, workload string, rows func() []T) {
	for _, way := range []struct {
		name    string
		rows    int // in a call, and in a frame
		prepare func() writer
	}{
		{"structs", bench.FrameRows, func() writer { return structs(b, rows()) }},
		{"columns", bench.FrameRows, func() writer { return columns(rows(), false, bench.FrameRows) }},
		{"indexes", bench.FrameRows, func() writer { return columns(rows(), true, bench.FrameRows) }},
		{"arrow", bench.FrameRows, func() writer { return records(rows()) }},
		{"large", largeRows, func() writer { return columns(rows(), true, largeRows) }},
	} {
		prepared := sync.OnceValue(way.prepare)
		b.Run(workload+"/"+way.name, func(b *testing.B) {
			write, s := prepared(), connect(b, bench.Conf(b, sink.Addr)+fmt.Sprintf("auto_flush_rows=%d;", way.rows))
			bench.Throughput(b, way.rows, func(from int) error { return write(s, from) }, func() error { return s.Drain(ctx) })
			require.EqualValues(b, b.N*way.rows, s.Stats().RowsAcked)
		})
	}
}

var workloads = []string{"narrow", "wide", "logs", "churn", "sparse", "mixed", "typed"}

func BenchmarkThroughput(b *testing.B) {
	sink := bench.StartSink(b)
	for _, w := range workloads {
		b.Run(w+"/names", func(b *testing.B) { qferry.ByName(b, w, bench.Conf(b, sink.Addr)) })
	}
	bulk(b, sink, "narrow", bench.NarrowRows)
	bulk(b, sink, "wide", bench.WideRows)
	bulk(b, sink, "logs", bench.LogRows)
	bulk(b, sink, "churn", bench.ChurnRows)
	bulk(b, sink, "sparse", sparseStructs)
	bulk(b, sink, "typed", typedStructs)
}

// BenchmarkSettings is narrow/names with one setting changed.
func BenchmarkSettings(b *testing.B) {
	sink := bench.StartSink(b)
	disk := func(keys string) func(*testing.B) string {
		return func(b *testing.B) string { return bench.Conf(b, sink.Addr) + keys }
	}
	for _, c := range []struct {
		name string
		conf func(*testing.B) string
	}{
		{"default", disk("")},
		{"no_timer", disk("auto_flush_interval=off;")},
		{"memory", func(*testing.B) string { return "ws::addr=" + sink.Addr + ";" }},
		{"tls", func(b *testing.B) string { return "wss" + bench.Conf(b, sink.TLSAddr)[2:] + "tls_verify=unsafe_off;" }},
		{"periodic", disk("sf_durability=periodic;")},
		{"flush", disk("sf_durability=flush;")},
	} {
		b.Run(c.name, func(b *testing.B) { qferry.ByName(b, "narrow", c.conf(b)) })
	}
}

// BenchmarkShapes is narrow/names with rows that are hard to predict.
func BenchmarkShapes(b *testing.B) {
	sink := bench.StartSink(b)
	symbols := func(s *sender.Sender, r *bench.Narrow) *sender.Sender {
		return s.Symbol("symbol", r.Symbol).Symbol("side", r.Side)
	}
	numbers := func(s *sender.Sender, r *bench.Narrow) *sender.Sender {
		return s.Float64Column("price", r.Price).Float64Column("amount", r.Amount)
	}
	for _, c := range []struct {
		name string
		row  func(s *sender.Sender, r *bench.Narrow) *sender.Sender
	}{
		{"sparse", func(s *sender.Sender, r *bench.Narrow) *sender.Sender {
			symbols(s.Table("trades"), r)
			if r.Amount < 0.5 {
				s.Float64Column("price", r.Price)
			}
			return s.Float64Column("amount", r.Amount)
		}},
		{"reordered", func(s *sender.Sender, r *bench.Narrow) *sender.Sender {
			if r.Amount < 0.5 {
				return numbers(symbols(s.Table("trades"), r), r)
			}
			return symbols(numbers(s.Table("trades"), r), r)
		}},
		{"two_tables", func(s *sender.Sender, r *bench.Narrow) *sender.Sender { return numbers(symbols(s.Table(r.Side), r), r) }},
		{"fresh_strings", func(s *sender.Sender, r *bench.Narrow) *sender.Sender {
			return numbers(s.Table("trades").Symbol("symbol", strings.Clone(r.Symbol)).Symbol("side", r.Side), r)
		}},
		{"single_structs", nil},
	} {
		b.Run(c.name, func(b *testing.B) {
			s, rows := connect(b, bench.Conf(b, sink.Addr)), bench.NarrowRows()
			table, err := sender.NewTable[bench.Narrow]("trades")
			require.NoError(b, err)
			bench.Throughput(b, bench.FrameRows, func(from int) (err error) {
				for i := from; i < from+bench.FrameRows && err == nil; i++ {
					if c.row == nil {
						_, err = table.Write(ctx, s, rows[i])
					} else {
						err = c.row(s, &rows[i]).At(ctx, rows[i].Time)
					}
				}
				return err
			}, func() error { return s.Drain(ctx) })
		})
	}
}

func BenchmarkOneRow(b *testing.B) {
	sink := bench.StartSink(b)
	b.Run("flush", func(b *testing.B) { qferry.FlushLatency(b, bench.Conf(b, sink.Addr)) })
	b.Run("durable_flush", func(b *testing.B) { qferry.FlushLatency(b, bench.Conf(b, sink.Addr)+"sf_durability=flush;") })
	b.Run("ack", func(b *testing.B) { qferry.AckLatency(b, bench.Conf(b, sink.Addr)) })
	b.Run("frames", func(b *testing.B) { qferry.SmallFrames(b, bench.Conf(b, sink.Addr)) })
	b.Run("lease", func(b *testing.B) { qferry.Leases(b, bench.Conf(b, sink.Addr)) })
}

func BenchmarkIdle(b *testing.B) { qferry.Idle(b, bench.StartSink(b).Addr) }

func BenchmarkBacklog(b *testing.B) {
	sink := bench.StartSink(b)
	plain := bench.Library{Connect: func(conf string) (bench.Client, error) { return qferry.Connect(conf + "sf_compact=off;") }}
	for _, mib := range []int{200, 2047} {
		b.Run(fmt.Sprint(mib, "MiB"), func(b *testing.B) { plain.Backlog(b, sink, mib<<20) })
		b.Run(fmt.Sprint(mib, "MiB_compacting"), func(b *testing.B) { qferry.Backlog(b, sink, mib<<20) })
	}
}
