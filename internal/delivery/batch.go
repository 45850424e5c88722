package delivery

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// Deliver sends rows, of which there must be some, as one group. It returns nil,
// nil once the server has accepted them, or else the refusal at which the policy
// gave up. After an error their fate is unknown.
//
// cuts are the indexes, ascending, at which the rows of another flush begin. Rows
// with no timestamp share no block across one.
func (c *Client) Deliver(ctx context.Context, rows []qwp.Row, cuts []int) (*Refusal, error) {
	group := isolate.Group{{Rows: rows, Cuts: cuts}}
	refusal, err := c.deliver(ctx, &batch{groups: []isolate.Group{group}}, &judge{policy: c.opts.Policy})
	if refusal != nil {
		refusal.numberRow(refusal.Row)
	}
	return refusal, err
}

// deliver is [Client.send] for a batch. A refusal is of the first group that b does not
// count as accepted.
func (c *Client) deliver(ctx context.Context, b *batch, j *judge) (*Refusal, error) {
	refusal, err := c.send(ctx, b, j)
	switch {
	case refusal == nil && err == nil && b.unpackable != nil:
		return refuseUnpackable(b.unpackable), nil
	case refusal != nil && refusal.Row > 0:
		refusal.Row = slices.Concat(runsOf(b.groups[refusal.From])...)[refusal.Row-1] + 1
	}
	return refusal, err
}

// refuseUnpackable returns the refusal of a group for an error of [qwp.Pack].
func refuseUnpackable(cause error) *Refusal {
	e := &rejection.Error{Category: rejection.ParseError, Policy: rejection.RejectAndContinue, Err: cause, RejectedFSN: -1}
	if errors.Is(cause, qwp.ErrRowTooLarge) {
		e.Category = rejection.TooLarge
	}
	return &Refusal{Error: e}
}

// packDeferred makes rows into frames that define their own symbols and do not commit.
func packDeferred(rows []qwp.Row, frameLimit int) ([][]byte, error) {
	return qwp.Pack(rows, qwp.FlagGorilla|qwp.FlagDeltaSymbols|qwp.FlagDeferCommit, frameLimit)
}

// tablesOf returns the indexes of each table's rows, in order of appearance.
func tablesOf(rows []qwp.Row) (tables [][]int) {
	places := map[string]int{}
	for i := range rows {
		name := wire.Fold(rows[i].Table)
		if _, seen := places[name]; !seen {
			places[name] = len(tables)
			tables = append(tables, nil)
		}
		tables[places[name]] = append(tables[places[name]], i)
	}
	return tables
}

// pick returns the items at indexes.
func pick[T any](items []T, indexes []int) []T {
	picked := make([]T, len(indexes))
	for i, n := range indexes {
		picked[i] = items[n]
	}
	return picked
}

// A batch is a source of groups made from rows in memory. A frame has the number of its
// group, from 0, and defines all its own symbols.
type batch struct {
	groups []isolate.Group
	// These may be nil. check is called before each attempt, which an error prevents.
	check   func() error
	delayed func(error)

	accepted   atomic.Int64 // groups
	unpackable error        // why the group after those could not be made into frames

	// These serve one attempt.
	opened     time.Time
	frameLimit int
	next       int      // the group being read
	frames     [][]byte // those of it that have yet to be read
}

func (b *batch) open(frameLimit int) error {
	b.opened = time.Now()
	b.frameLimit = frameLimit
	b.next = int(b.accepted.Load())
	b.frames = nil
	b.unpackable = nil
	if b.check != nil {
		return b.check()
	}
	return nil
}

func (b *batch) Read(take func(*transport.Frame) (bool, error)) error {
	for more := true; b.next < len(b.groups); {
		if !more {
			return nil
		}
		if len(b.frames) == 0 && !b.pack() {
			break
		}
		data := b.frames[0]
		b.frames = b.frames[1:]
		head, err := wire.ParseHead(data)
		if err != nil {
			return err
		}
		frame := transport.Frame{FSN: int64(b.next), Data: data, Head: &head, Symbols: new(symbols.Dictionary), Ends: len(b.frames) == 0}
		if more, err = take(&frame); err != nil {
			return err
		}
		if frame.Ends {
			b.next++
		}
	}
	return io.EOF
}

// pack makes the frames of the next group, and reports whether it could.
func (b *batch) pack() bool {
	g := b.groups[b.next]
	rows := g.Rows()
	for _, run := range runsOf(g) {
		frames, err := packDeferred(pick(rows, run), b.frameLimit)
		if err != nil {
			b.frames = nil
			b.unpackable = err
			return false
		}
		b.frames = append(b.frames, frames...)
	}
	wire.MakeCommit(b.frames[len(b.frames)-1])
	return true
}

// runsOf divides the rows of g, as indexes, into runs that may be packed together. The server
// gives one time to all the rows of a block that have none, so those must be of one flush.
//
// Packing groups rows by table. A run is so already, which means that the server sees its rows
// in this order, and a row that it names can be traced.
func runsOf(g isolate.Group) (runs [][]int) {
	rows := g.Rows()
	start := 0
	for _, end := range append(untimedCuts(g), len(rows)) {
		run := slices.Concat(tablesOf(rows[start:end])...)
		for i := range run {
			run[i] += start
		}
		runs = append(runs, run)
		start = end
	}
	return runs
}

// untimedCuts returns the index of each row of g that has no timestamp, and is of another flush
// than the last such row.
func untimedCuts(g isolate.Group) (cuts []int) {
	type flush struct {
		batch int64
		cuts  int // how many of its unit's come before it
	}
	var latest *flush
	first := 0
	for _, u := range g {
		for i := range u.Rows {
			if !u.Rows[i].Timestamp.IsNull() {
				continue
			}
			passed, _ := slices.BinarySearch(u.Cuts, i+1)
			own := flush{u.Batch, passed}
			switch {
			case latest == nil:
				latest = new(own)
			case *latest != own:
				*latest = own
				cuts = append(cuts, first+i)
			}
		}
		first += len(u.Rows)
	}
	return cuts
}

func (b *batch) Accepted(group int64) { b.accepted.Store(group + 1) }

func (b *batch) Delayed(cause error) {
	if b.delayed != nil {
		b.delayed(cause)
	}
}

// A batch is always ready, and holds nothing open.

func (*batch) Wait(<-chan struct{})        {}
func (*batch) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*batch) close()                      {}
