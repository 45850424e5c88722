package delivery

import (
	"maps"
	"slices"
	"time"

	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/rejection"
)

const (
	// Refusals repeat once so many flushes with rows of one table have been refused.
	repeatedStrikes = 3
	// recordLife is how long a table's record lasts after its latest refusal.
	recordLife = 10 * time.Minute
	// Refused rows are archived at most once in archiveRest. Where a probe takes less than
	// quickTurn, a run of rejections may be over before that, and its first archiveBurst
	// have an archive each.
	archiveRest  = time.Second
	archiveBurst = 32
	quickTurn    = 10 * time.Millisecond
	// While the queue's other rows are behind, they get this many times as long as a turn
	// costs them, up to longestFlow, before the next turn.
	flowShare   = 10
	longestFlow = 5 * time.Second
	// No more lanes join a probe that has so many groups.
	mostSharedGroups = 1 << 12
	// A wait of this length with nothing published shows that the producer is the one waiting.
	lockstepProof = time.Second
)

// A record is what is remembered of a table that has had refusals.
type record struct {
	strikes  int   // flushes with rows of it that were refused
	batch    int64 // the latest of those
	last     time.Time
	evidence isolate.Evidence
	reported bool // the handler has been told that it is failing
}

func (r *record) strike(batch int64, now time.Time) {
	if r.strikes == 0 || batch != r.batch {
		r.strikes++
	}
	r.batch = batch
	r.last = now
}

// A quarantine decides which tables' rows are kept apart from the others, and when they
// are sent. It is plain state.
//
// The worker has one connection, and alternates. In a flow it streams the queue, which
// keeps back the rows of the tables that have a lane. In a turn it sends one probe from
// the lanes, whose refusal then costs no other table anything but a pause.
type quarantine struct {
	opts    *WorkerOptions
	records map[string]*record // by folded name; "" for transactions
	lanes   []*lane            // in the order of their turns
	kept    queue.Kept
	reason  *rejection.Error // for which the latest lane was opened

	// settling means that nothing flows until no rows are kept back any more.
	settling bool
	closing  bool
	// Unless horizon is 0, the rows from that number on are postponed.
	horizon int64
	// lockstep means that the producer publishes nothing until its last flush is settled.
	// A rest between stretches would gather no rows, and only hold up those of other tables.
	lockstep bool

	turnCost time.Duration // how long the latest probe took

	archived time.Time
	archives int // since the last lull
}

func (q *quarantine) active() bool { return len(q.lanes) > 0 || q.kept.Any }

// filter returns the filter for a flow.
func (q *quarantine) filter() queue.Filter {
	if !q.active() {
		return nil
	}
	tables := map[string]bool{}
	for _, l := range q.lanes {
		tables[l.table] = true
	}
	return func(table string) bool { return tables[table] }
}

func (q *quarantine) record(table string) *record {
	if q.records[table] == nil {
		q.records[table] = new(record)
	}
	return q.records[table]
}

// strike counts the refusal of a group against its tables, and reports whether refusals
// now repeat.
func (q *quarantine) strike(e *rejection.Error, now time.Time) (repeated bool) {
	maps.DeleteFunc(q.records, func(table string, r *record) bool { return now.Sub(r.last) > recordLife && q.find(table) == nil })
	tables := e.Tables
	if e.To > e.From {
		tables = []string{""}
	}
	for _, table := range tables {
		r := q.record(wire.Fold(table))
		r.strike(e.From, now)
		repeated = repeated || r.strikes >= repeatedStrikes
	}
	return repeated
}

// find returns the table's lane, or nil.
func (q *quarantine) find(table string) *lane {
	if i := slices.IndexFunc(q.lanes, func(l *lane) bool { return l.table == table }); i >= 0 {
		return q.lanes[i]
	}
	return nil
}

// open gives a table a lane. reason is the refusal that casts suspicion on it.
func (q *quarantine) open(table string, reason *rejection.Error) *lane {
	r := q.record(table)
	l := &lane{
		table: table, record: r, search: isolate.NewSearch(&r.evidence), reason: reason,
		judge: judge{policy: q.opts.Client.Policy}, pauses: q.opts.Client.Backoff,
	}
	q.lanes = append(q.lanes, l)
	q.reason = reason
	return l
}

// admit takes what the queue has newly kept back, and forgets what it has dropped.
func (q *quarantine) admit(parts []*queue.Part, kept queue.Kept, now time.Time) {
	for _, p := range parts {
		l := q.find(p.Table)
		if l == nil { // a transaction, which any filter keeps back
			l = q.open(p.Table, q.reason)
		}
		l.add(p, q.opts.IsolateRows)
	}
	if kept.FirstRow >= q.horizon {
		q.resume()
	}
	for _, l := range q.lanes {
		l.search.Forget(kept.FirstRow)
	}
	q.kept = kept
	q.settling = q.settling && kept.Any
	if kept.Awaited {
		idle := !kept.IdleSince.IsZero()
		q.lockstep = idle && (q.lockstep || now.Sub(kept.IdleSince) >= lockstepProof)
	}
}

// postpone sets the rows from the number first on aside, until all before them have left the
// queue. Nothing flows meanwhile. first must begin a group, and not the oldest.
func (q *quarantine) postpone(first int64) {
	q.horizon = first
	q.settling = true
	for _, l := range q.lanes {
		l.postponed = append(l.search.Withdraw(first), l.postponed...)
	}
}

// resume gives the lanes their postponed rows back.
func (q *quarantine) resume() {
	q.horizon = 0
	for _, l := range q.lanes {
		l.search.Add(l.postponed...)
		l.postponed = nil
	}
}

// release closes the lanes that are no longer needed. No flow may be under way, as a row
// in flight could then be overtaken.
func (q *quarantine) release(now time.Time) {
	q.lanes = slices.DeleteFunc(q.lanes, func(l *lane) bool {
		return l.empty() && len(l.postponed) == 0 && (!q.opts.Quarantine || !now.Before(l.stayEnds()))
	})
}

// urgent reports whether stretches and archives are to go without a rest.
func (q *quarantine) urgent() bool {
	return q.settling || q.closing || q.kept.Pressing || q.lockstep && q.kept.Awaited
}

// nextTurn returns the lane that is to send now, or nil, and whether it may offer a stretch.
func (q *quarantine) nextTurn(now time.Time) (next *lane, offer bool) {
	for _, l := range q.lanes {
		if !l.empty() && (q.settling || !now.Before(l.due(q.urgent()))) {
			return l, l.mayOffer(q.urgent(), now)
		}
	}
	return nil, false
}

// probe returns the groups for a turn of l, and the lane of each.
//
// A refused batch casts suspicion on all its tables, which may be hundreds. So the lanes
// that have had no refusal of their own share a turn, each with groups of its own.
func (q *quarantine) probe(l *lane, offer bool) (groups []isolate.Group, owners []*lane) {
	add := func(owner *lane, more []isolate.Group) {
		groups = append(groups, more...)
		owners = append(owners, slices.Repeat([]*lane{owner}, len(more))...)
	}
	add(l, l.search.Next(offer))
	if !l.onlySuspected() || l.search.InRound() {
		return groups, owners
	}
	for _, other := range q.lanes {
		sameJudge := other.judge.expected == l.judge.expected
		if other != l && other.onlySuspected() && sameJudge && len(groups) < mostSharedGroups {
			add(other, other.search.Next(false))
		}
	}
	return groups, owners
}

// endTurn sends a lane to the back.
func (q *quarantine) endTurn(l *lane, cost time.Duration, now time.Time) {
	i := slices.Index(q.lanes, l)
	q.lanes = append(slices.Delete(q.lanes, i, i+1), l)
	q.turnCost = cost
	if l.search.InRound() {
		l.paceRounds(cost, len(q.lanes), now)
	}
	if !l.search.Ready() {
		l.markTime = time.Time{}
	}
}

// archiveDue returns when refused rows are to be archived, if there are any. Nobody is
// kept waiting for an archive that no other rows could join.
func (q *quarantine) archiveDue() time.Time {
	more := slices.ContainsFunc(q.lanes, func(l *lane) bool { return l.search.Ready() })
	if q.urgent() || q.kept.Awaited && !more || q.archives < archiveBurst && q.turnCost < quickTurn {
		return time.Time{}
	}
	return q.archived.Add(archiveRest)
}

func (q *quarantine) noteArchive(now time.Time) {
	if now.Sub(q.archived) > shortStay {
		q.archives = 0
	}
	q.archives++
	q.archived = now
}

// workDue returns when there is next a turn to take, a lane to close or an archive to write.
func (q *quarantine) workDue() time.Time {
	var times []time.Time
	for _, l := range q.lanes {
		if l.empty() {
			times = append(times, l.stayEnds())
		} else {
			times = append(times, l.due(q.urgent()))
		}
	}
	if q.kept.Refused || len(times) == 0 {
		times = append(times, q.archiveDue())
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// flowOwed returns until when a flow that is behind need not make way for that work.
//
// After a refusal, a flow has to connect, and sends just one group until that is accepted.
// That can take far longer than the turn did, as with durable acks. So its share counts
// from its first acceptance, and grows with the wait for that.
func (q *quarantine) flowOwed(began, firstAccepted time.Time) time.Time {
	cost := max(q.turnCost, firstAccepted.Sub(began))
	return firstAccepted.Add(min(flowShare*cost, longestFlow))
}
