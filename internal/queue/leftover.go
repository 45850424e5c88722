package queue

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/qferry/qferry/internal/position"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// A leftover is the rows of some groups of the lead that the server has not accepted.
// They are retired together, yet each group's receipt hears only of its own.
type leftover struct {
	job    archiveJob
	groups []leftoverGroup // those that have any
}

type leftoverGroup struct {
	span      slot.Span // its Amount and Tables are those of the leftover rows
	reason    *rejection.Error
	places    []int                // of its rows in job.only, ascending
	selected  []position.Selection // its rows, or nil if they are all that its frames have
	undecided int
	unsent    int
}

// gather collects the leftover of groups, of which the first must have some. why gives
// the reason for a part that has no refused row. It may be nil if there is no such part.
func gather(groups []*keptGroup, why func(*Part) *rejection.Error) leftover {
	type owned struct {
		row   qwp.Row
		table string
		owner int // an index into left.groups
		frame int // which of its owner's it is from
	}
	var left leftover
	var rows []owned
	whole := slot.Span{From: groups[0].from, Transaction: groups[0].parts[0].Table == ""}
	var amount slot.Amount
	for _, g := range groups {
		amount.Add(g.amount)
		if g.unaccepted > 0 {
			whole.To = g.to
			whole.Amount = amount
			own := leftoverGroup{span: slot.Span{From: g.from, To: g.to}}
			for _, p := range g.parts {
				for i, row := range own.add(p, why) {
					frame, _ := slices.BinarySearch(p.Cuts, i+1) // a part that has cuts is left over whole
					rows = append(rows, owned{row, wire.Fold(row.Table), len(left.groups), frame})
				}
			}
			if g.unaccepted < g.amount.Rows {
				own.selected = selectLeftover(g.parts)
			}
			left.groups = append(left.groups, own)
		}
		amount.Add(g.tail)
	}

	// An archive keeps the order of rows only if they are by table already.
	slices.SortStableFunc(rows, func(a, b owned) int { return cmp.Compare(a.table, b.table) })
	left.job = archiveJob{span: whole, reason: left.reason()}
	var untimed *owned // the latest row that has no timestamp
	for place, r := range rows {
		// The server gives one time to all such rows of a block, so they must be of one flush.
		if r.row.Timestamp.IsNull() {
			if untimed != nil && untimed.table == r.table && (untimed.owner != r.owner || untimed.frame != r.frame) {
				left.job.cuts = append(left.job.cuts, place)
			}
			untimed = &rows[place]
		}
		left.job.only = append(left.job.only, r.row)
		own := &left.groups[r.owner]
		own.places = append(own.places, place)
	}
	return left
}

// add counts the leftover rows of p, and returns them.
func (g *leftoverGroup) add(p *Part, why func(*Part) *rejection.Error) (rows []qwp.Row) {
	for i, fate := range p.fates {
		switch fate {
		case Accepted:
			continue
		case Undecided:
			g.undecided++
		case waiting:
			g.unsent++
		}
		rows = append(rows, p.Rows[i])
	}
	if len(rows) > 0 && g.reason == nil {
		g.reason = p.reason
		if g.reason == nil {
			g.reason = why(p)
		}
		g.reason = new(*g.reason)
		if fsn := g.reason.RejectedFSN; fsn < p.From || fsn > p.To { // it stood for a stretch
			g.reason.RejectedFSN = -1
		}
	}
	g.span.Rows += int64(len(rows))
	addTablesOf(&g.span, rows)
	return rows
}

// selectLeftover says which rows of the parts the server has not accepted.
func selectLeftover(parts []*Part) (selections []position.Selection) {
	for _, p := range parts {
		if !slices.Contains(p.fates, Accepted) {
			selections = append(selections, position.Selection{Table: p.Table})
			continue
		}
		var indexes []int
		for i, fate := range p.fates {
			if fate != Accepted {
				indexes = append(indexes, i)
			}
		}
		if len(indexes) > 0 {
			selections = append(selections, position.Selection{Table: p.Table, Indexes: indexes})
		}
	}
	return selections
}

func addTablesOf(span *slot.Span, rows []qwp.Row) {
	for i := range rows {
		if i == 0 || rows[i].Table != rows[i-1].Table {
			span.AddTables(rows[i].Table)
		}
	}
}

// reason returns the first group's reason, with what else there is to say of all.
func (l *leftover) reason() *rejection.Error {
	reason := *l.groups[0].reason
	tables := slices.Clone(l.groups[0].span.Tables)
	undecided, unsent := 0, 0
	for _, g := range l.groups {
		undecided += g.undecided
		unsent += g.unsent
		const mostTables = 8
		if table := g.span.Tables[0]; len(tables) < mostTables && !slices.Contains(tables, table) && g.reason.Message != reason.Message {
			tables = append(tables, table)
			reason.Err = errors.Join(reason.Err, fmt.Errorf("of table %q it said %q", table, g.reason.Message))
		}
	}
	reason.Err = withDoubts(reason.Err, undecided, unsent)
	return &reason
}

// withDoubts adds to cause how many rows are not known to be bad.
func withDoubts(cause error, undecided, unsent int) error {
	if undecided+unsent > 0 {
		cause = errors.Join(cause, fmt.Errorf("%d of the rows were not tried on their own", undecided+unsent))
	}
	if unsent > 0 {
		cause = errors.Join(cause, fmt.Errorf("the sender closed before it had a verdict on %d of those", unsent))
	}
	return cause
}

// entries returns what the ledger is to record of each group, given the outcome of all.
func (l *leftover) entries(out outcome) []*entry {
	entries := make([]*entry, len(l.groups))
	for i, share := range l.shares(out.report, out.lost == 0) {
		entries[i] = &entry{err: share, only: l.groups[i].selected, lost: out.losesRows()}
	}
	return entries
}

// shares returns, for each group, the report cut down to that group's rows. If the report
// does not have all rows of job.only, each share yields all that it has.
func (l *leftover) shares(report *rejection.Error, complete bool) []*rejection.Error {
	if len(l.groups) == 1 {
		return []*rejection.Error{report}
	}
	shares := make([]*rejection.Error, len(l.groups))
	for i, g := range l.groups {
		share := *report
		share.From = g.span.From
		share.To = g.span.To
		share.Tables = g.span.Tables
		share.RowCount = g.span.Rows
		shares[i] = &share
		if report.Category == rejection.Overflow {
			continue
		}
		share.Category = g.reason.Category
		share.Message = g.reason.Message
		share.RejectedFSN = g.reason.RejectedFSN
		share.Err = withDoubts(g.reason.Err, g.undecided, g.unsent)
		if complete {
			shares[i] = share.WithRows(rowsAt(report.Rows(), g.places))
		}
	}
	return shares
}

// rowsAt yields the rows at ascending places, and any error before the last of them.
func rowsAt(rows iter.Seq2[qwp.Row, error], places []int) iter.Seq2[qwp.Row, error] {
	return func(yield func(qwp.Row, error) bool) {
		place, wanted := 0, places
		for row, err := range rows {
			if err != nil {
				yield(row, err)
				return
			}
			if place == wanted[0] {
				wanted = wanted[1:]
				if !yield(row, nil) || len(wanted) == 0 {
					return
				}
			}
			place++
		}
	}
}
