package bench

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"
)

// A Client is a sender under measurement. The methods that write do so by
// column name, and end each frame of FrameRows rows in the library's best way.
type Client interface {
	Narrow(rows []Narrow) error
	Wide(rows []Wide) error
	Logs(rows []Log) error
	Sparse(rows []Sparse) error
	Mixed(rows []Mixed) error
	Typed(rows []Typed) error
	Flush() error
	// Drain flushes, and waits for the last ack.
	Drain() error
	Close() error
}

// A Pool is a pool under measurement.
type Pool interface {
	// Write borrows a sender, writes one row and gives the sender back.
	Write(row *Narrow) error
	Close() error
}

// A Library opens clients and pools from connect strings.
type Library struct {
	Connect  func(conf string) (Client, error)
	OpenPool func(conf string) (Pool, error)
}

// Conf returns the connect string for a new slot on disk, in front of addr.
func Conf(b testing.TB, addr string) string {
	return fmt.Sprintf("ws::addr=%s;sf_dir=%s;", addr, b.TempDir())
}

func (l Library) connect(b *testing.B, conf string) Client {
	c, err := l.Connect(conf)
	must(b, err)
	b.Cleanup(func() { must(b, c.Close()) })
	return c
}

// Throughput times b.N frames of frameRows rows, up to the last ack. write is given the first
// row of each.
func Throughput(b *testing.B, frameRows int, write func(from int) error, drain func() error) {
	b.ReportAllocs()
	runtime.GC()
	b.ResetTimer()
	for i := range b.N {
		must(b, write(i*frameRows%Rows))
	}
	must(b, drain())
	b.StopTimer()
	b.ReportMetric(float64(b.N*frameRows)/b.Elapsed().Seconds()/1e6, "Mrows/s")
}

// ByName measures the throughput of a workload, written by column name.
func (l Library) ByName(b *testing.B, workload, conf string) {
	c := l.connect(b, conf)
	Throughput(b, FrameRows, FrameWriter(c, workload), c.Drain)
}

// FrameWriter returns a function that has c write the frame of a workload that starts at a row.
func FrameWriter(c Client, workload string) func(from int) error {
	switch workload {
	case "narrow":
		return frames(NarrowRows(), c.Narrow)
	case "churn":
		return frames(ChurnRows(), c.Narrow)
	case "wide":
		return frames(WideRows(), c.Wide)
	case "logs":
		return frames(LogRows(), c.Logs)
	case "sparse":
		return frames(SparseRows(), c.Sparse)
	case "mixed":
		return frames(MixedRows(), c.Mixed)
	case "typed":
		return frames(TypedRows(), c.Typed)
	}
	panic("there is no workload " + workload)
}

func frames[T any](rows []T, write func([]T) error) func(int) error {
	return func(from int) error { return write(rows[from : from+FrameRows]) }
}

// Percentiles reports the given percentiles of times.
func Percentiles(b *testing.B, times []time.Duration, percents ...float64) {
	slices.Sort(times)
	for _, p := range percents {
		b.ReportMetric(float64(times[int(float64(len(times)-1)*p/100)]), fmt.Sprintf("p%g-ns", p))
	}
}

// oneRow times end after each of b.N rows.
func oneRow(b *testing.B, c Client, end func() error) []time.Duration {
	rows, times := NarrowRows(), make([]time.Duration, b.N)
	b.ReportAllocs()
	b.ResetTimer()
	for i := range times {
		must(b, c.Narrow(rows[i%Rows:][:1]))
		start := time.Now()
		must(b, end())
		times[i] = time.Since(start)
	}
	must(b, c.Drain())
	b.StopTimer()
	return times
}

// FlushLatency measures the Flush of one row.
func (l Library) FlushLatency(b *testing.B, conf string) {
	c := l.connect(b, conf)
	Percentiles(b, oneRow(b, c, c.Flush), 50, 99)
}

// AckLatency measures the time from the flush of one row to its ack.
func (l Library) AckLatency(b *testing.B, conf string) {
	c := l.connect(b, conf)
	Percentiles(b, oneRow(b, c, c.Drain), 50)
}

// SmallFrames measures how many frames of one row are acknowledged a second.
func (l Library) SmallFrames(b *testing.B, conf string) {
	c, rows := l.connect(b, conf), NarrowRows()
	b.ReportAllocs()
	b.ResetTimer()
	for i := range b.N {
		must(b, c.Narrow(rows[i%Rows:][:1]))
		must(b, c.Flush())
	}
	must(b, c.Drain())
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds()/1e6, "Mframes/s")
}

// Leases has 64 goroutines write single rows through a pool of 4.
func (l Library) Leases(b *testing.B, conf string) {
	const goroutines = 64
	p, err := l.OpenPool(conf + "sender_pool_min=4;sender_pool_max=4;")
	must(b, err)
	b.Cleanup(func() { must(b, p.Close()) })
	rows, times := NarrowRows(), make([]time.Duration, b.N)
	var wg sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	for g := range goroutines {
		wg.Go(func() {
			for i := b.N * g / goroutines; i < b.N*(g+1)/goroutines; i++ {
				start := time.Now()
				if err := p.Write(&rows[i%Rows]); err != nil {
					b.Error(err)
					return
				}
				times[i] = time.Since(start)
			}
		})
	}
	wg.Wait()
	b.StopTimer()
	Percentiles(b, times, 99.9)
}

// Idle measures the processor time of 64 connected senders with nothing to do,
// over b.N times 20 seconds.
func (l Library) Idle(b *testing.B, addr string) {
	for range 64 {
		c := l.connect(b, Conf(b, addr))
		must(b, c.Narrow([]Narrow{{"SYM000", "buy", 1, 1, timeOf(0)}}))
		must(b, c.Drain())
	}
	debug.FreeOSMemory()
	before := processorTime(b)
	b.ResetTimer()
	time.Sleep(time.Duration(b.N) * 20 * time.Second)
	b.StopTimer()
	b.ReportMetric(100*(processorTime(b)-before).Seconds()/b.Elapsed().Seconds(), "%core")
}

// Backlog writes size bytes of the logs workload offline, opens the slot again
// and drains it. Run it once: the figures are of the last round.
func (l Library) Backlog(b *testing.B, sink Sink, size int) {
	const rowBytes = 135 // on the wire
	rows := LogRows()[:20*FrameRows]
	for range b.N {
		keys := fmt.Sprintf("sf_dir=%s;initial_connect_retry=async;close_flush_timeout_millis=0;", b.TempDir())
		open := func(addr string) Client {
			c, err := l.Connect("ws::addr=" + addr + ";" + keys)
			must(b, err)
			return c
		}
		debug.FreeOSMemory()
		base := usageNow(b)
		var peak usage
		phase := func(work func()) time.Duration {
			stop, start := peak.watch(b), time.Now()
			defer stop()
			work()
			return time.Since(start)
		}

		c := open(sink.DownAddr)
		took := phase(func() {
			for n := 0; n < size/rowBytes; n += FrameRows {
				must(b, c.Logs(rows[n%len(rows):][:FrameRows]))
			}
			must(b, c.Flush())
		})
		b.ReportMetric(float64(size)/took.Seconds()/1e6, "write-MB/s")
		must(b, c.Close())

		took = phase(func() { c = open(sink.DownAddr) })
		b.ReportMetric(took.Seconds()*1e3, "reopen-ms")
		must(b, c.Close())

		took = phase(func() {
			c = open(sink.Addr)
			must(b, c.Drain())
		})
		b.ReportMetric(float64(size)/took.Seconds()/1e6, "drain-MB/s")
		must(b, c.Close())
		b.ReportMetric(float64(peak.resident-base.resident)/(1<<20), "added-MiB")
		b.ReportMetric(float64(peak.descriptors), "descriptors")
	}
}
