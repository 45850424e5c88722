package delivery

import (
	"slices"
	"time"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/rejection"
)

const (
	// roundRest is the least time between the stretches of a failing table. A round
	// costs two connections and an archive.
	roundRest, longestRoundRest = 1500 * time.Millisecond, 30 * time.Second
	// A table stays in quarantine for so long after a refusal: the first if the server has
	// accepted rows of it since, and otherwise the second.
	shortStay, longStay = 5 * time.Second, time.Minute
	// A search is behind if the backlog has grown over so many refusals and so much time.
	// One bad row takes fewer.
	behindRefusals, behindTime = 16, 3 * time.Second
)

// A lane holds the rows that are kept back for one table, or all transactions that are.
// It is plain state.
type lane struct {
	table  string // folded; "" for transactions
	record *record
	search *isolate.Search
	judge  judge
	pauses backoff.Backoff
	// postponed are units that wait outside the search; see [quarantine.postpone].
	postponed []isolate.Unit

	retryAt   time.Time     // nothing is sent before it
	offerAt   time.Time     // no stretch is
	roundCost time.Duration // of the round under way

	reason   *rejection.Error // the latest final refusal, or what brought the table here
	retrying *rejection.Error // the latest refusal, while its rows wait to be sent again
	refused  time.Time        // when the lane last had a refusal; zero if never
	accepted bool             // it has had an acceptance since

	// The queue's own group was refused with origin. Its rows are numbered below originEnd.
	origin    *rejection.Error
	originEnd int64
	poisonEnd int64 // the rows of the latest group to be poison are numbered below it

	// These measure whether the search keeps up.
	markTime     time.Time // zero while it does
	markBacklog  int64
	markRefusals int
}

// add appends the rows of p, and returns them. byRow lets the search split a flush.
func (l *lane) add(p *queue.Part, byRow bool) isolate.Group {
	units := isolate.Group{{Rows: p.Rows, First: p.First, Batch: p.From, Kind: isolate.Flush, Cuts: p.Cuts}}
	switch {
	case p.Table == "":
		units[0].Kind = isolate.Transaction
	case byRow:
		units = units[0].Split()
	}
	l.search.Add(units...)
	return units
}

func (l *lane) empty() bool { return !l.search.Ready() && !l.search.Parked() }

// onlySuspected reports whether the table has been refused only together with others.
func (l *lane) onlySuspected() bool { return l.refused.IsZero() }

// due returns when the lane, which must not be empty, has something to send. Stretches
// keep to their pace unless that is urgent.
func (l *lane) due(urgent bool) time.Time {
	if urgent || l.search.Ready() || l.offerAt.Before(l.retryAt) {
		return l.retryAt
	}
	return l.offerAt
}

// mayOffer reports whether the lane's next probe may be a stretch. An urgent one does not
// go ahead of older rows, or a steady supply of bad rows would keep those from ever being sent.
func (l *lane) mayOffer(urgent bool, now time.Time) bool {
	return !now.Before(l.offerAt) || urgent && l.search.OldestIsParked()
}

// stayEnds returns when an empty lane is no longer needed.
func (l *lane) stayEnds() time.Time {
	switch {
	case l.record.strikes < repeatedStrikes && l.judge.expected == 0: // poison is a repeat by itself
		return time.Time{}
	case l.accepted:
		return l.refused.Add(shortStay)
	}
	return l.refused.Add(longStay)
}

// accept takes the server's acceptance of g.
func (l *lane) accept(g isolate.Group) {
	l.search.Accepted(g)
	l.accepted = true
	l.endRetries()
	if end(g) > l.poisonEnd {
		l.judge.expected = 0
	}
}

// retry takes a refusal after which the same rows, now the oldest, are sent again.
func (l *lane) retry(e *rejection.Error, now time.Time) {
	l.retrying = e
	l.retryAt = now.Add(l.pauses.Next())
	l.judge.suspect = 0
	l.refused = now
}

func (l *lane) endRetries() {
	l.retrying = nil
	l.pauses.Reset()
	l.judge.failures = 0
}

// refuse takes the final refusal of g. It returns the units that this settles, and the
// reason to give for them.
func (l *lane) refuse(g isolate.Group, r *Refusal, now time.Time) (isolate.Outcome, *rejection.Error) {
	l.endRetries()
	l.refused = now
	l.accepted = false
	l.reason = r.Error
	if r.poison {
		l.judge.expected = r.Category
		l.poisonEnd = end(g)
	}
	out := l.search.Refused(g, r.verdict(now))
	for _, u := range slices.Concat(out.Bad, out.Undecided) {
		l.record.strike(u.Batch, now)
	}
	if g[0].First < l.originEnd && r.Category == l.origin.Category {
		return out, l.origin
	}
	return out, r.Error
}

// paceRounds notes what a probe has cost, and ends a round after its last probe. lanes is
// how many share the pace.
func (l *lane) paceRounds(cost time.Duration, lanes int, now time.Time) {
	const mostSharing = 4
	l.roundCost += cost
	if l.retrying == nil && !l.search.Checking() {
		rest := max(roundRest*time.Duration(min(lanes, mostSharing)), flowShare*l.roundCost)
		l.offerAt = now.Add(min(rest, longestRoundRest))
		l.roundCost = 0
	}
}

// keepUp is called after a refusal in a search. It makes the search give up sooner if it
// is falling behind. backlog is the queue's, in rows.
func (l *lane) keepUp(backlog int64, now time.Time) {
	l.markRefusals++
	if !l.markTime.IsZero() {
		if l.markRefusals < behindRefusals || now.Sub(l.markTime) < behindTime {
			return
		}
		if backlog > l.markBacklog {
			l.search.Coarsen()
		}
	}
	l.markTime = now
	l.markBacklog = backlog
	l.markRefusals = 0
}

// end returns the number after that of g's last row.
func end(g isolate.Group) int64 {
	last := g[len(g)-1]
	return last.First + int64(len(last.Rows))
}
