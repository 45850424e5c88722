package sim

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/lineproto/parse"
	"github.com/qferry/qferry/internal/memnet"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

var faultSteps = []step{
	{6, (*world).spoilMessage},
	{2, (*world).poisonRow},
	{2, (*world).breakTable},
	{4, (*world).cutLink},
	{3, (*world).slowServer},
	{3, (*world).slowLink},
	{3, (*world).outage},
	{3, (*world).failOver},
	{2, (*world).limitSize},
	{3, (*world).fillDisk},
	{5, (*world).failDisk},
	{2, onHandle((*world).failRollback)},
	{4, func(w *world) { w.crash(nil) }},
	{4, (*world).cutPower},
	{4, (*world).heal},
}

// healedColumns make the server take the bad rows.
var healedColumns = []qwptest.Column{{Name: "bad", Type: qwp.TypeVarchar}, {Name: "key", Type: qwp.TypeVarchar}}

// faults holds those that wait for their moment, which comes on some other
// goroutine than the driver's.
type faults struct {
	*model

	// Only the driver's goroutine uses these.
	stopped    [2]bool
	limit      bool // of size
	slow       bool
	powerFails bool

	mu       sync.Mutex
	messages []messageFault
	poison   map[*row]qwptest.Action
	broken   map[string]qwptest.Action // by table
	latency  time.Duration
	ops      []*diskFault
	full     bool
	sick     time.Time // when the disk last failed or was full
}

// A messageFault strikes one message, after letting some pass.
type messageFault struct {
	after  int
	action qwptest.Action
}

// A diskFault strikes operations of some kind, after letting some pass.
type diskFault struct {
	target       target
	after, times int
	err          error      // nil for a crash
	luck         *rand.Rand // for a power cut
}

type target string

const (
	anyOp     target = "operation"
	syncOp    target = "sync"
	writeOp   target = "write"
	archiveOp target = "archive operation"
	removalOp target = "removal"
	// compactionOp is any operation from the first on a compacted file.
	compactionOp target = "compaction operation"
	forever             = 1 << 30
)

func (t target) matches(op crashfs.Op) bool {
	switch t {
	case syncOp:
		return op.Kind == crashfs.Sync || op.Kind == crashfs.SyncDir
	case writeOp:
		return op.Kind == crashfs.Write || op.Kind == crashfs.Reserve
	case archiveOp:
		return strings.Contains(op.Path, dlq.Folder)
	case removalOp:
		return op.Kind == crashfs.Remove || op.Kind == crashfs.Rename
	case compactionOp:
		return onCompactedFile(op)
	default:
		return true
	}
}

func (f *faults) arm(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

// lastSick returns when the disk last misbehaved, or zero if it never has.
func (f *faults) lastSick() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.full {
		f.sick = time.Now()
	}
	return f.sick
}

// onDisk runs before each of a process's operations.
func (f *faults) onDisk(p *process, op crashfs.Op) error {
	if p.dead.Load() || p.buried.Load() {
		return nil
	}
	f.countCompaction(op)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, fault := range f.ops {
		if fault.times == 0 || !fault.target.matches(op) {
			continue
		}
		if fault.target == compactionOp {
			fault.target = anyOp
		}
		fault.after--
		if fault.after >= 0 {
			continue
		}
		fault.times--
		if fault.err == nil {
			f.notef("    crash before %v", op)
			p.crash(fault.luck)
			return nil
		}
		if fault.after > -5 {
			f.notef("    disk fails %v", op)
		}
		if op.Kind == crashfs.Write && strings.HasSuffix(op.Path, ".sfa") {
			f.erasing.Store(true)
		}
		f.count("disk error")
		f.sick = time.Now()
		return fault.err
	}
	return nil
}

// interceptor decides the fate of one node's messages, and tells the model which
// rows the server has had cause to refuse.
func (f *faults) interceptor() func(qwptest.Request) qwptest.Action {
	groups := map[int][]*row{} // by connection, the rows that await a commit
	return func(req qwptest.Request) qwptest.Action {
		decoded, err := decode(req)
		if err != nil {
			f.failf("values", "the server cannot decode a message: %v", err)
		}
		rows := f.identify("a message", decoded...)
		f.mu.Lock()
		defer f.mu.Unlock()
		action, struck := f.actionFor(rows)
		if struck {
			f.notef("    server meets message %d of connection %d, with %v: %+v", req.Sequence, req.Conn, ids(rows), action)
		}
		if struck || slices.ContainsFunc(rows, func(r *row) bool { return r.bad }) {
			f.countRefusal(rows)
		}
		if req.Header.Get("Upgrade") == "" { // line protocol over HTTP
			f.blameLines(rows, action)
			return action
		}
		f.noteUntimed(req.Message)
		group := slices.Concat(groups[req.Conn], rows)
		groups[req.Conn] = group
		if req.Message.Flags&qwp.FlagDeferCommit == 0 {
			delete(groups, req.Conn)
		}
		if action.Reject != qwp.StatusOK || slices.ContainsFunc(rows, func(r *row) bool { return r.bad }) {
			f.locked(func() {
				for _, r := range group {
					r.blamed = true
				}
			})
		}
		return action
	}
}

func (f *faults) countRefusal(rows []*row) {
	f.locked(func() {
		for _, table := range tables {
			if slices.ContainsFunc(rows, func(r *row) bool { return r.table == table }) {
				f.refusals[table]++
			}
		}
	})
}

// decode returns the rows of a message. It parses an HTTP request itself if a line
// is above the server's limit, since the server then shows none of the rows.
func decode(req qwptest.Request) ([]qwp.Row, error) {
	if bad, ok := errors.AsType[*parse.Error](req.Err); !ok || bad.Problem != parse.TooLong {
		return slices.Collect(req.Message.Rows()), req.Err
	}
	lines := parse.NewReader(bytes.NewReader(req.Bytes), parse.Options{})
	var rows []qwp.Row
	for {
		row, err := lines.Next()
		if errors.Is(err, io.EOF) {
			return rows, nil
		}
		if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
}

// blameLines marks the rows that an HTTP request is refused for. A request holds
// many groups, so a bad row is no cause to retire the rows around it. Only an
// injected refusal, which names no line, can be about any of them.
func (f *faults) blameLines(rows []*row, action qwptest.Action) {
	f.locked(func() {
		for _, r := range rows {
			if r.bad || action.Reject != qwp.StatusOK {
				r.blamed = true
			}
		}
	})
}

func (f *faults) actionFor(rows []*row) (action qwptest.Action, struck bool) {
	for _, r := range rows {
		if action, ok := f.poison[r]; ok {
			return action, true
		}
		if action, ok := f.broken[r.table]; ok {
			return action, true
		}
	}
	if len(f.messages) > 0 {
		next := &f.messages[0]
		next.after--
		if next.after < 0 {
			f.messages = f.messages[1:]
			return next.action, true
		}
	}
	return qwptest.Action{Delay: f.latency}, false
}

func (w *world) drawAction() qwptest.Action {
	const unknownStatus = 0x7f
	a := qwptest.Action{AfterCommit: w.percent(20), Delay: w.millis(0, 0, 0, 50)}
	switch w.IntN(10) {
	case 0:
		a.Drop = true
	case 1:
		a.Silent = true
	case 2:
		a.CloseCode = oneOf(w.dice, 1000, 1001, 1002, 1011)
	case 3:
		a = qwptest.Action{Delay: ackTimeout + w.millis(-500, 500)}
	default:
		a.Text = "injected"
		a.Reject = oneOf(w.dice, qwp.StatusSchemaMismatch, qwp.StatusSchemaMismatch, qwp.StatusParseError,
			qwp.StatusInternalError, qwp.StatusSecurityError, qwp.StatusWriteError, qwp.StatusNotWritable,
			qwp.StatusDictionaryGap, unknownStatus)
	}
	return a
}

func (w *world) spoilMessage() {
	fault := messageFault{w.IntN(4), w.drawAction()}
	w.notef("fault: a coming message")
	w.faults.arm(func() { w.faults.messages = append(w.faults.messages, fault) })
}

// poisonRow has the server fail on a recent row every time it comes.
func (w *world) poisonRow() {
	if len(w.rows) == 0 {
		return
	}
	r, action := w.rows[max(0, len(w.rows)-1-w.IntN(5))], w.drawAction()
	w.notef("fault: row %d is poison", r.id)
	w.faults.arm(func() { w.faults.poison = map[*row]qwptest.Action{r: action} })
}

// breakTable has the server fail on every row of one table.
func (w *world) breakTable() {
	table := oneOf(w.dice, tables...)
	action := qwptest.Action{Text: "injected", Reject: oneOf(w.dice, qwp.StatusSchemaMismatch, qwp.StatusSchemaMismatch, qwp.StatusWriteError)}
	w.notef("fault: table %s is broken: %v", table, action.Reject)
	w.faults.arm(func() { w.faults.broken = map[string]qwptest.Action{table: action} })
}

func (w *world) cutLink() {
	addr := w.nodes[w.primary].Addr()
	if w.percent(25) {
		w.notef("fault: cut %s", addr)
		w.net.Cut(addr)
		return
	}
	direction, size := memnet.ToServer, w.IntN(oneOf(w.dice, 30, 300, 2000))
	if w.percent(40) {
		direction, size = memnet.ToClient, w.IntN(oneOf(w.dice, 40, 300))
	}
	w.notef("fault: cut %s after %d bytes in direction %d", addr, size, direction)
	w.net.CutAfter(addr, direction, size)
}

// slowServer lets frames pile up in flight.
func (w *world) slowServer() {
	latency := w.millis(5, 40, 250)
	w.notef("fault: each message takes %v", latency)
	w.faults.slow = true
	w.faults.arm(func() { w.faults.latency = latency })
}

// slowLink keeps bytes on their way for long, also those of a closed connection.
func (w *world) slowLink() {
	slow := link{latency: w.millis(20, 100, 300), rate: oneOf(w.dice, 0, 1<<10, 8<<10)}
	w.notef("fault: the link has a latency of %v and a rate of %d", slow.latency, slow.rate)
	w.count("slow link")
	w.faults.slow = true
	w.setLink(slow)
}

func (w *world) setLink(l link) {
	for _, node := range w.nodes {
		w.net.SetLatency(node.Addr(), l.latency)
		w.net.SetRate(node.Addr(), l.rate)
	}
}

func (w *world) outage() {
	node := w.nodes[w.primary]
	kind := oneOf(w.dice, "stops", "stalls", "is cut off", "refuses upgrades")
	w.notef("fault: %s %s", node.Addr(), kind)
	switch kind {
	case "stops":
		w.faults.stopped[w.primary] = true
		node.Stop()
	case "stalls":
		node.Stall()
	case "is cut off":
		w.net.BlackHole(node.Addr(), true)
	default:
		node.RefuseUpgrades(oneOf(w.dice, 429, 500, 503), w.millis(0, 1000))
		node.Cut()
	}
}

func (w *world) failOver() {
	w.primary = 1 - w.primary
	w.notef("fault: %s takes over", w.nodes[w.primary].Addr())
	w.count("failover")
	w.nodes[w.primary].SetRole(qwptest.Primary)
}

const noLimit = 2<<20 - 14

func (w *world) limitSize() {
	size, hidden := oneOf(w.dice, 1024, 1500, 3000), w.percent(30)
	w.notef("fault: messages are limited to %d bytes (hidden: %v)", size, hidden)
	w.limited.Store(true)
	w.faults.limit, w.faults.stopped[w.primary] = true, false
	if hidden {
		must(w.nodes[w.primary].Restart(qwptest.WithMaxMessageSize(noLimit), qwptest.WithHiddenMessageSize(size)))
	} else {
		must(w.nodes[w.primary].Restart(qwptest.WithMaxMessageSize(size), qwptest.WithHiddenMessageSize(noLimit)))
	}
}

func (w *world) fillDisk() {
	spare := int64(w.IntN(oneOf(w.dice, 1, 100, 3000)))
	w.notef("fault: the disk has %d bytes left", spare)
	w.faults.arm(func() { w.faults.full = true })
	w.disk.SetCapacity(w.disk.Usage().Bytes + spare)
}

func (w *world) drawDiskFault() *diskFault {
	fault := &diskFault{target: oneOf(w.dice, anyOp, anyOp, syncOp, writeOp, archiveOp, removalOp), after: w.IntN(6), times: 1}
	if fault.target == anyOp || fault.target == archiveOp {
		fault.after = w.IntN(oneOf(w.dice, 10, 40))
	}
	return fault
}

func (w *world) failDisk() {
	fault := w.drawDiskFault()
	fault.times = oneOf(w.dice, 1, 1, 2, 5, forever)
	fault.err = crashfs.Torn(oneOf(w.dice, crashfs.ErrIO, crashfs.ErrIO, crashfs.ErrFull), oneOf(w.dice, 0, w.Float64()))
	w.notef("fault: %v, %d times, after %d of %q", fault.err, fault.times, fault.after, fault.target)
	w.faults.arm(func() { w.faults.ops = append(w.faults.ops, fault) })
}

// failRollback aims a disk error at a rollback, which failDisk seldom hits.
func (w *world) failRollback(h *handle) {
	fault := &diskFault{target: writeOp, after: w.IntN(2), times: 1, err: crashfs.Torn(crashfs.ErrIO, w.Float64())}
	w.notef("fault: %v, after %d of %q", fault.err, fault.after, fault.target)
	w.faults.arm(func() { w.faults.ops = append(w.faults.ops, fault) })
	w.rollback(h)
}

// crash strikes now, or before a coming disk operation, which may be one of the
// next process's recovery. With luck it is a power cut.
func (w *world) crash(luck *rand.Rand) {
	if w.percent(35) {
		w.notef("fault: crash now")
		w.leave(w.faults.lastSick().IsZero())
		w.proc.crash(luck)
		luck = w.luck()
		if !w.faults.powerFails {
			luck = nil
		}
		if w.percent(70) {
			return
		}
	}
	fault := w.drawDiskFault()
	fault.luck = luck
	w.notef("fault: crash after %d of %q", fault.after, fault.target)
	w.faults.arm(func() { w.faults.ops = append(w.faults.ops, fault) })
}

func (w *world) cutPower() {
	w.faults.powerFails = true
	w.crash(w.luck())
}

// heal ends every fault.
func (w *world) heal() {
	w.notef("heal")
	f := w.faults
	f.lastSick() // a full disk was sick until now
	f.arm(func() { f.messages, f.poison, f.broken, f.latency, f.ops, f.full = nil, nil, nil, 0, nil, false })
	w.disk.SetCapacity(-1)
	if p := w.proc; p != nil && p.dead.Load() {
		w.bury()
		w.disk.SetCapacity(-1)
	}
	w.setLink(w.link)
	for i, node := range w.nodes {
		w.net.BlackHole(node.Addr(), false)
		w.net.CutAfter(node.Addr(), memnet.ToServer, -1)
		w.net.CutAfter(node.Addr(), memnet.ToClient, -1)
		node.Resume()
		node.RefuseUpgrades(0, 0)
		if f.stopped[i] || f.limit {
			must(node.Restart(qwptest.WithMaxMessageSize(noLimit), qwptest.WithHiddenMessageSize(noLimit)))
		}
	}
	f.stopped, f.limit, f.slow = [2]bool{}, false, false
}
