package retry

import (
	"cmp"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/backoff"
)

const (
	// sweepCredit is how many fruitless attempts a sweep may make for each that
	// delivers rows.
	sweepCredit = 2
	// maxCredit ends a long sweep soon if the table breaks again.
	maxCredit = 16
	// maxCauses bounds the causes that one lane tells apart. Each new one cuts a
	// pause short, so messages that never repeat must not count as new for ever.
	maxCauses = 16
)

// An archive is a folder of rejected rows.
type archive struct {
	path string
	slot string
	// severalTables means that its record names more than one table.
	severalTables bool
	// finished means that it is gone or wholly delivered, so its parts need no attempt.
	finished bool
}

// A part is the rows of one archive that wait in one lane.
type part struct {
	archive *archive
	cause   *cause
	done    bool // none of its rows is to be sent any more
	// searched means that each of its rows has been refused on its own.
	searched bool

	tries    int
	sample   int // which row its next probe is to send, as for pickSample; set at its first
	round    int // the latest in which it had its turn
	lastTurn int // on the lane's clock; its arrival, until it has had a turn
}

func (p *part) waiting() bool { return !p.done && !p.archive.finished }

// A cause is a reason for which some of a lane's parts were archived. Parts with
// one cause tend to be mended together.
type cause struct {
	name       string
	lastProbed int // on the lane's clock; 0 if never
}

// An attempt is a part that is to be sent.
type attempt struct {
	lane *lane
	part *part
	// probe means that one row goes first, and the others only if that is accepted.
	probe  bool
	sample int  // which row that is, as for pickSample
	search bool // look for the good rows if the part is refused
}

// An outcome is what came of an attempt. The zero value is a refusal.
type outcome struct {
	// skipped means that nothing was sent: the archive is locked, damaged or gone.
	skipped bool
	// progress means that more of the part is delivered than was known, whoever sent it.
	progress bool
	done     bool // none of the part's rows is to be sent any more
	searched bool // each row that is waiting was refused on its own
}

// A lane is the parts of one table, or all transactions. It is plain state.
type lane struct {
	table  string  // in lower case; transactions for the lane of those
	parts  []*part // in order of arrival
	causes []*cause
	due    time.Time // of its next attempt
	pauses backoff.Backoff

	clock   int // ticks at each arrival and each attempt
	round   int
	probes  int // made so far
	sampled int // parts that have had a probe

	// The lane is sweeping while it has credit.
	credit int
	sweep  []*part // those whose turn is yet to come
}

// add puts a part of a into the lane. One with a new cause may well be sound, such
// as this table's rows from a batch that another table spoiled. It ends the pause.
func (l *lane) add(a *archive, causeName string, now time.Time) {
	i := slices.IndexFunc(l.causes, func(c *cause) bool { return c.name == causeName })
	if i < 0 && len(l.causes) < maxCauses {
		l.causes = append(l.causes, &cause{name: causeName})
		l.due = now
		l.pauses.Reset()
	}
	if i < 0 {
		i = len(l.causes) - 1
	}
	l.clock++
	l.parts = append(l.parts, &part{archive: a, cause: l.causes[i], round: -1, lastTurn: l.clock})
}

// next returns the lane's next attempt. If the round has no more, it ends the
// round and returns false. The answer stands until record is called.
func (l *lane) next(now time.Time) (attempt, bool) {
	if l.credit > 0 {
		for len(l.sweep) > 0 && !l.mayTry(l.sweep[0]) {
			l.sweep = l.sweep[1:]
		}
		if len(l.sweep) > 0 {
			return attempt{lane: l, part: l.sweep[0], search: !l.sweep[0].searched}, true
		}
	} else if p := l.chooseProbe(); p != nil {
		if p.tries == 0 {
			p.sample = l.sampled // so that archives which are alike are not all probed alike
		}
		return attempt{lane: l, part: p, probe: true, sample: p.sample, search: true}, true
	}
	l.endRound(now)
	return attempt{}, false
}

// mayTry reports whether p can still have its turn in this round.
func (l *lane) mayTry(p *part) bool { return p.waiting() && p.round != l.round }

// chooseProbe returns the part to probe, or nil if there is none. It takes two
// ways in turn. One gives every cause, and every part, its turn in the end. The
// other favours the newest parts, which are the likeliest to be mended.
func (l *lane) chooseProbe() *part {
	if l.probes%2 == 0 {
		return l.longestWaiting()
	}
	return l.recent()
}

// longestWaiting returns the part that has waited longest, of the cause that has.
func (l *lane) longestWaiting() *part {
	var best *part
	for _, p := range l.parts {
		if !l.mayTry(p) {
			continue
		}
		if best == nil || cmp.Or(p.cause.lastProbed-best.cause.lastProbed, p.lastTurn-best.lastTurn) < 0 {
			best = p
		}
	}
	return best
}

// recent returns a part such that, over time, the nth newest is tried 1/n times as
// often as the newest.
func (l *lane) recent() *part {
	var best *part
	var place, bestScore int64
	for _, p := range slices.Backward(l.parts) {
		if !l.mayTry(p) {
			continue
		}
		place++
		if score := place * int64(p.tries+1); best == nil || score < bestScore {
			best = p
			bestScore = score
		}
	}
	return best
}

// record takes in the outcome of the attempt that next returned.
func (l *lane) record(a attempt, out outcome, now time.Time) {
	p := a.part
	p.round = l.round
	l.due = now // behind the other lanes that are due
	if out.skipped {
		return
	}
	l.clock++
	if a.probe {
		l.countProbe(p)
	}
	p.tries++
	p.lastTurn = l.clock
	p.done = out.done
	if a.probe && out.progress {
		l.beginSweep(p)
	}
	p.searched = out.searched || p.searched && !out.progress

	switch {
	case out.progress:
		l.credit = min(l.credit+sweepCredit, maxCredit)
		l.pauses.Reset()
	case l.credit > 1:
		l.credit--
	default:
		l.endRound(now)
	}
}

func (l *lane) countProbe(p *part) {
	l.probes++
	if p.tries == 0 {
		l.sampled++
	}
	p.sample++
	p.cause.lastProbed = l.clock
}

// beginSweep lines the parts up, after a probe of accepted has delivered rows.
// Those with the same cause come first, and then those with rows never tried alone.
func (l *lane) beginSweep(accepted *part) {
	if accepted.searched { // the server has changed its mind, so other searches are out of date
		for _, p := range l.parts {
			p.searched = p.searched && p.cause != accepted.cause
		}
	}
	rank := func(p *part) (n int) {
		if p.cause != accepted.cause {
			n += 2
		}
		if p.searched {
			n++
		}
		return n
	}
	l.sweep = slices.Clone(l.parts)
	slices.SortFunc(l.sweep, func(p, q *part) int { return cmp.Or(rank(p)-rank(q), p.lastTurn-q.lastTurn) })
}

// endRound starts a pause, and forgets the parts and causes that are done with.
func (l *lane) endRound(now time.Time) {
	l.round++
	l.credit = 0
	l.sweep = nil
	l.due = now.Add(l.pauses.Next())
	l.parts = slices.DeleteFunc(l.parts, func(p *part) bool { return !p.waiting() })
	l.causes = slices.DeleteFunc(l.causes, func(c *cause) bool {
		return !slices.ContainsFunc(l.parts, func(p *part) bool { return p.cause == c })
	})
}
