package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/qwp"
)

// A Search asks for the good rows of a refused batch to be delivered.
type Search struct {
	Rows    []qwp.Row
	Cuts    []int    // as for [Client.Deliver]
	Refusal *Refusal // of all of them together
	// Settled is told of each part, as indexes into Rows, with a nil refusal if the
	// server accepted it. An error from it ends the search.
	Settled func(part []int, refusal *Refusal) error
}

// Isolate sends the rows of s in parts, a table at a time. It returns the indexes of those
// that were not accepted, and how many of them were never found to be bad on their own.
// What it learns of lasting faults shortens later searches.
func (c *Client) Isolate(ctx context.Context, s Search) (rejected []int, undecided int, err error) {
	tables := tablesOf(s.Rows)
	for _, indexes := range tables {
		var units isolate.Group
		for _, i := range indexes {
			flush, _ := slices.BinarySearch(s.Cuts, i+1) // how many cuts come by row i
			units = append(units, isolate.Unit{Rows: s.Rows[i : i+1], First: int64(i), Batch: int64(flush)})
		}
		search := isolate.NewSearch(&c.evidence)
		search.Add(units...)
		var out isolate.Outcome
		if len(tables) == 1 {
			out = search.Refused(units, s.Refusal.verdict(time.Time{}))
		} else {
			search.Hint(units, s.Refusal.verdict(time.Time{}))
		}
		for {
			rejected = slices.Concat(rejected, indexesOf(out.Bad), indexesOf(out.Undecided))
			undecided += len(out.Undecided)
			groups := search.Next(true)
			if groups == nil {
				break
			}
			if out, err = c.probe(ctx, &s, search, groups); err != nil {
				return nil, 0, err
			}
		}
	}
	slices.Sort(rejected)
	return rejected, undecided, nil
}

// probe sends groups, and tells search and s of the verdicts.
func (c *Client) probe(ctx context.Context, s *Search, search *isolate.Search, groups []isolate.Group) (isolate.Outcome, error) {
	b := &batch{groups: groups}
	refusal, sendErr := c.deliver(ctx, b, &judge{policy: c.opts.Policy, expected: s.Refusal.Category})
	accepted := groups[:b.accepted.Load()]
	for _, g := range accepted {
		search.Accepted(g)
	}
	if len(accepted) > 0 {
		if err := s.Settled(indexesOf(slices.Concat(accepted...)), nil); err != nil {
			return isolate.Outcome{}, err
		}
	}
	if refusal == nil {
		return isolate.Outcome{}, sendErr
	}
	// Nothing waits behind these rows. So the search gets no clock, and a fault is not
	// proven merely by lasting.
	refused := groups[len(accepted)]
	return search.Refused(refused, refusal.verdict(time.Time{})), s.Settled(indexesOf(refused), refusal)
}

func indexesOf(units []isolate.Unit) []int {
	indexes := make([]int, len(units))
	for i, u := range units {
		indexes[i] = int(u.First)
	}
	return indexes
}
