package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/memnet"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// A world is one history. Its methods run on the driver's goroutine, unless
// they say otherwise.
type world struct {
	*model
	dice
	settings
	conf string         // the connect string, from after its scheme
	cfg  *config.Config // parsed with the first process's scheme

	net     *memnet.Network
	nodes   [2]*qwptest.Server
	primary int
	disk    *crashfs.FS
	faults  *faults
	wheel   []func(*world) // the history's steps, each as often as its weight

	proc      *process // nil between processes
	processes int
	leases    int
	txns      int
	hostPad   int      // bytes added to the host of each row that is written now
	broken    []string // the tables that a lasting fault has struck
	leftover  *int64   // the rows that the next process must recover, if that is known

	secondFault bool // the bad rows that are written now have a bad key, not a bad number
}

func newWorld(j *journal, draw func(dice) settings) *world {
	w := &world{model: newModel(j), dice: dice{rand.New(rand.NewPCG(j.seed, 0))}, net: memnet.New(), disk: crashfs.New()}
	w.settings = draw(w.dice)
	w.notef("settings %+v", w.settings)
	w.faults = &faults{model: w.model}
	w.net.SetBuffer(w.netBuffer)
	w.disk.SetPageSize(w.pageSize)

	addrs := [2]string{"one:9000", "two:9000"}
	w.conf = "::addr=" + addrs[0] + "," + addrs[1] + ";" + w.keys
	var err error
	w.cfg, err = config.Parse[sender.Option](string(w.schemes[0]) + w.conf)
	must(err)
	opts := []qwptest.Option{
		qwptest.WithListener(w.net.Listen), qwptest.WithAddr(addrs[0]),
		qwptest.WithRole(qwptest.Primary), qwptest.WithCommitHook(w.commit),
	}
	if w.cfg.DurableAck {
		opts = append(opts, qwptest.WithDurableAcks(w.uploadDelay))
	}
	w.nodes[0], err = qwptest.Start(opts...)
	must(err)
	w.nodes[1], err = w.nodes[0].StartReplica(qwptest.WithAddr(addrs[1]))
	must(err)
	for _, node := range w.nodes {
		node.Intercept(w.faults.interceptor())
	}
	w.setLink(w.link)
	for _, name := range tables {
		must(w.nodes[0].CreateTable(qwptest.Table{Name: name, Columns: columns}))
	}
	return w
}

// A step is something that the driver may do while a process runs.
type step struct {
	weight int
	do     func(*world)
}

var work = []step{
	{30, onHandle((*world).write)},
	{16, onHandle((*world).publish)},
	{5, onHandle((*world).flushOrDrain)},
	{3, onHandle((*world).rollback)},
	{2, onHandle((*world).spoilRow)},
	{8, (*world).lease},
	{10, (*world).pause},
	{1, (*world).checkStallsAreTold},
	{2, (*world).restart},
}

// run plays a history. Each has only some kinds of fault, so that those it has
// go deep, and are not always hidden behind an outage.
func (w *world) run() {
	defer w.tearDown()
	steps := append([]step(nil), work...)
	for _, fault := range faultSteps {
		if w.percent(40) {
			steps = append(steps, fault)
		}
	}
	if len(w.schemes) > 1 {
		steps = append(steps, step{4, onHandle((*world).restartWithBacklog)})
	}
	if w.mayCompact() && w.seed%3 == 0 {
		steps = append(steps, step{3, onHandle((*world).outageToCompact)})
	}
	for _, s := range steps {
		for range s.weight {
			w.wheel = append(w.wheel, s.do)
		}
	}
	wheel := w.wheel
	if w.seed%8 == 5 { // a spell takes steps of its own, so it is not among those
		wheel = slices.Concat(wheel, slices.Repeat([]func(*world){(*world).badSpell}, 8))
	}

	for range 10 + w.IntN(70) {
		if w.failed() {
			return
		}
		if w.proc != nil {
			oneOf(w.dice, wheel...)(w)
		} else {
			most := 1 + w.IntN(maxSlots)
			err := w.start(w.IntN(most+1), most)
			if err != nil && w.percent(50) {
				w.heal()
			}
		}
		w.settle()
	}
	w.finish()
}

// settle lets every goroutine come to rest, and checks what must always hold.
func (w *world) settle() {
	synctest.Wait()
	if w.proc == nil {
		return
	}
	if w.proc.dead.Load() {
		w.bury()
		return
	}
	for _, h := range w.proc.handles {
		w.observe(h)
		w.checkHalt(h)
	}
	w.trackSyncs()
	w.trackErasure()
	w.checkCounters()
	w.checkReceipts(false)
}

func (w *world) pause() { w.sleep(w.millis(1, 15, 15, 120, 120, 600, 2500)) }

func (w *world) sleep(d time.Duration) {
	w.notef("sleep %v", d)
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) restart() {
	_ = w.stop(w.patience()) // stop has checked it
	if w.faults.powerFails && w.percent(30) {
		w.disk = w.disk.PowerCut(w.luck())
		w.crashed(true)
	}
}

// restartWithBacklog ends the process with rows that it could not send, so that
// the next one finds them in the slot.
func (w *world) restartWithBacklog(h *handle) {
	w.outage()
	w.write(h)
	w.publish(h)
	w.restart()
	if w.percent(70) {
		w.heal()
	}
}

func (w *world) luck() *rand.Rand { return rand.New(rand.NewPCG(w.Uint64(), 0)) }

func (w *world) patience() time.Duration { return w.millis(30, 500, 3000) }

// call makes a blocking call, and checks that it obeys its context.
func (w *world) call(what string, patience time.Duration, f func(context.Context) error) error {
	const grace = 200 * time.Millisecond // Close gives observers a last chance
	w.notef("%s", what)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	began := time.Now()
	err := f(ctx)
	if err != nil {
		w.notef("  = %v", err)
	}
	if took := time.Since(began); took > patience+grace {
		w.failf("hang", "%s took %v, with a context of %v", what, took, patience)
	}
	return err
}

// expect fails the history unless err is one that faults can explain, or one of more.
func (w *world) expect(err error, more ...error) {
	if errors.Is(err, sender.ErrBackpressure) {
		w.count("backpressure")
	}
	if diskError(err) && strings.Contains(err.Error(), "remove frames") {
		w.erasing.Store(true)
	}
	if _, rejected := errors.AsType[*rejection.Error](err); err == nil || rejected || diskError(err) {
		return
	}
	for _, known := range append(more, sender.ErrBackpressure, context.DeadlineExceeded) {
		if errors.Is(err, known) {
			return
		}
	}
	w.failf("errors", "nothing explains the error %q", err)
}

func diskError(err error) bool {
	return errors.Is(err, crashfs.ErrIO) || errors.Is(err, crashfs.ErrFull)
}

// ample is longer than a healthy system needs to work off any backlog. The
// slowest case is giving up on an upload, after five minutes.
const ample = 7 * time.Minute

// finish stops the faults, and checks progress and then the ledger.
func (w *world) finish() {
	w.heal()
	if w.cfg.PolicyFor(rejection.SchemaMismatch) != rejection.RejectAndContinue || w.cfg.DLQRetry {
		for _, name := range tables { // the bad rows would block the slot, or stay archived, for ever
			for _, column := range healedColumns {
				must(w.nodes[0].AlterColumn(name, column))
			}
		}
	}
	w.sleep(2 * ackTimeout) // what the faults set in motion runs its course
	w.settle()
	if w.proc != nil && w.proc.stats().Halted {
		_ = w.stop(ample) // stop has checked it
	}
	if w.failed() || !w.checkProgress() {
		return
	}
	if w.cfg.Dir != "" || w.cfg.DLQDir != "" {
		w.checkNothingIsLeft()
	}
	if !w.failed() {
		w.checkLedger()
		w.checkSharedTimes()
	}
}

func (w *world) tearDown() {
	if w.proc != nil {
		w.bury()
	}
	for _, node := range w.nodes {
		w.net.BlackHole(node.Addr(), false)
		node.Stop()
		if n := w.net.Open(node.Addr()); n > 0 {
			w.failf("leak", "%d connections to %s are still open", n, node.Addr())
		}
	}
}
