// Package bench measures qferry end to end, against a sink process that
// acknowledges without decoding. The measurements take any [Client], so that
// another library can be put through exactly the same ones. docs/performance.md
// gives the method and the figures.
package bench

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
)

const (
	// FrameRows is the number of rows in a frame.
	FrameRows = 1000
	// Rows is the length of a workload, which is written over and over.
	Rows = 200 * FrameRows
)

// A Narrow is a row of the narrow and churn workloads.
type Narrow struct {
	Symbol string    `qdb:"symbol,symbol"`
	Side   string    `qdb:"side,symbol"`
	Price  float64   `qdb:"price"`
	Amount float64   `qdb:"amount"`
	Time   time.Time `qdb:",timestamp"`
}

// A Wide is a row of the wide workload.
type Wide struct {
	Host        string    `qdb:"hostname,symbol"`
	Region      string    `qdb:"region,symbol"`
	Datacenter  string    `qdb:"datacenter,symbol"`
	Rack        string    `qdb:"rack,symbol"`
	OS          string    `qdb:"os,symbol"`
	Arch        string    `qdb:"arch,symbol"`
	Team        string    `qdb:"team,symbol"`
	Service     string    `qdb:"service,symbol"`
	Version     string    `qdb:"service_version,symbol"`
	Environment string    `qdb:"service_environment,symbol"`
	User        int64     `qdb:"usage_user"`
	System      int64     `qdb:"usage_system"`
	Idle        int64     `qdb:"usage_idle"`
	Nice        int64     `qdb:"usage_nice"`
	IOWait      int64     `qdb:"usage_iowait"`
	IRQ         int64     `qdb:"usage_irq"`
	SoftIRQ     int64     `qdb:"usage_softirq"`
	Steal       int64     `qdb:"usage_steal"`
	Guest       int64     `qdb:"usage_guest"`
	GuestNice   int64     `qdb:"usage_guest_nice"`
	Time        time.Time `qdb:",timestamp"`
}

// A Log is a row of the logs workload.
type Log struct {
	Service string    `qdb:"service,symbol"`
	Level   string    `qdb:"level,symbol"`
	Message string    `qdb:"message"`
	Latency int64     `qdb:"latency"`
	Time    time.Time `qdb:",timestamp"`
}

// SparseNames are the names of a [Sparse] row's values.
var SparseNames = [12]string{"m00", "m01", "m02", "m03", "m04", "m05", "m06", "m07", "m08", "m09", "m10", "m11"}

// A Sparse is a row of the sparse workload.
type Sparse struct {
	Symbol, Side string
	Values       [len(SparseNames)]float64
	Present      uint16 // bit i is set if the row has Values[i]
	Time         time.Time
}

// A Mixed is a row of the mixed workload: a narrow row for one of many tables. Each
// row has its own copy of every name, as the rows of a decoder do.
type Mixed struct {
	Narrow
	Table string
	Names [4]string // of Symbol, Side, Price and Amount
}

// A Typed is a row of the typed workload.
type Typed struct {
	Symbol string
	ID     uuid.UUID
	Cents  int64 // a decimal of scale 2
	Fee    float64
	NoFee  bool // Fee is null
	Note   string
	Time   time.Time
}

// The workloads, each generated when it is first asked for.
var (
	NarrowRows = sync.OnceValue(func() []Narrow { return narrow(100) })
	ChurnRows  = sync.OnceValue(func() []Narrow { return narrow(100_000) })
	WideRows   = sync.OnceValue(wide)
	LogRows    = sync.OnceValue(logs)
	SparseRows = sync.OnceValue(sparse)
	MixedRows  = sync.OnceValue(mixed)
	TypedRows  = sync.OnceValue(typed)
)

func timeOf(row int) time.Time { return time.UnixMilli(1_700_000_000_000 + int64(row)) }

func names(format string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprintf(format, i)
	}
	return all
}

func pick(rng *rand.Rand, from []string) string { return from[rng.IntN(len(from))] }

func narrow(symbols int) []Narrow {
	rng := rand.New(rand.NewPCG(1, 1))
	tickers, sides := names("SYM%03d", symbols), []string{"buy", "sell"}
	rows := make([]Narrow, Rows)
	for i := range rows {
		rows[i] = Narrow{tickers[i%symbols], pick(rng, sides), 25_000 + 100*rng.Float64(), rng.Float64(), timeOf(i)}
	}
	rng.Shuffle(Rows, func(i, j int) { rows[i].Symbol, rows[j].Symbol = rows[j].Symbol, rows[i].Symbol })
	return rows
}

func wide() []Wide {
	rng := rand.New(rand.NewPCG(2, 2))
	regions, centers, racks := names("eu-central-%d", 9), names("eu-central-%dc", 27), names("%d", 100)
	teams, services := names("team%d", 4), names("service%d", 20)
	hosts := make([]Wide, 4000)
	for i := range hosts {
		hosts[i] = Wide{
			Host: fmt.Sprint("host_", i), Region: pick(rng, regions), Datacenter: pick(rng, centers), Rack: pick(rng, racks),
			OS: pick(rng, []string{"Ubuntu24.04LTS", "Ubuntu22.04", "Debian12"}), Arch: pick(rng, []string{"x64", "arm64"}),
			Team: pick(rng, teams), Service: pick(rng, services), Version: pick(rng, []string{"v1", "v2"}),
			Environment: pick(rng, []string{"production", "staging", "test"}),
		}
	}
	rows := make([]Wide, Rows)
	for i := range rows {
		r := &rows[i]
		*r = hosts[i%len(hosts)]
		r.Time = timeOf(i)
		for _, v := range []*int64{&r.User, &r.System, &r.Idle, &r.Nice, &r.IOWait, &r.IRQ, &r.SoftIRQ, &r.Steal, &r.Guest, &r.GuestNice} {
			*v = rng.Int64N(100)
		}
	}
	return rows
}

func logs() []Log {
	rng := rand.New(rand.NewPCG(3, 3))
	services, levels := names("service%d", 20), []string{"debug", "info", "warn", "error"}
	words := strings.Fields("request completed failed upstream timeout cache miss for user order payment retry after GET POST /api/v2/items")
	rows := make([]Log, Rows)
	var text []byte
	for i := range rows {
		text = fmt.Appendf(text[:0], "trace=%016x", rng.Uint64())
		for len(text) < 116 {
			text = append(append(text, ' '), pick(rng, words)...)
		}
		rows[i] = Log{pick(rng, services), pick(rng, levels), string(text), rng.Int64N(1e6), timeOf(i)}
	}
	return rows
}

func sparse() []Sparse {
	rng := rand.New(rand.NewPCG(4, 4))
	rows := make([]Sparse, Rows)
	for i, n := range narrow(100) {
		r := &rows[i]
		*r = Sparse{Symbol: n.Symbol, Side: n.Side, Present: uint16(rng.UintN(1 << len(r.Values))), Time: n.Time}
		for j := range r.Values {
			r.Values[j] = rng.Float64()
		}
	}
	return rows
}

func mixed() []Mixed {
	rng := rand.New(rand.NewPCG(5, 5))
	tables := names("trades_%02d", 20)
	rows := make([]Mixed, Rows)
	for i, n := range narrow(100) {
		rows[i] = Mixed{Narrow: n, Table: strings.Clone(pick(rng, tables))}
		for j, name := range []string{"symbol", "side", "price", "amount"} {
			rows[i].Names[j] = strings.Clone(name)
		}
	}
	return rows
}

func typed() []Typed {
	rng := rand.New(rand.NewPCG(6, 6))
	rows := make([]Typed, Rows)
	for i, n := range narrow(100) {
		r := &rows[i]
		*r = Typed{
			Symbol: n.Symbol, Cents: 2_500_000 + rng.Int64N(10_000), Fee: rng.Float64(), NoFee: rng.IntN(2) == 0,
			Note: fmt.Sprintf("order %010d", rng.Uint32()), Time: n.Time,
		}
		binary.BigEndian.PutUint64(r.ID[:8], rng.Uint64())
		binary.BigEndian.PutUint64(r.ID[8:], rng.Uint64())
	}
	return rows
}
