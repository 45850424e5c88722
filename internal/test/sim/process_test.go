package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/sender"
)

// A process is one run of the application: a sender or a pool.
//
// A goroutine cannot be killed. So a crash cuts the process off from the network
// and copies its disk for the next one. It runs on, with no effect on the world
// and no promise believed, until the driver buries it.
type process struct {
	number    int
	scheme    scheme
	firstID   int // of the rows that it writes
	startedAt time.Time
	openedAt  time.Time
	disk      *crashfs.FS
	solo      *sender.Sender // or else
	pool      *pool.Pool
	slots     int
	handles   []*handle
	receipts  []*receipt
	unerased  []*row // rolled back, with a disk error

	dead, buried atomic.Bool

	mu       sync.Mutex
	conns    []net.Conn
	remains  *crashfs.FS // what the crash left
	powerCut bool
	heard    heard
}

// heard sums up what a process has been told.
type heard struct {
	rejected int64 // rows that it wrote itself
	lost     int64 // other than to damage
	archives int64
	stalls   int
}

func (p *process) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *process) told() (h heard) {
	p.locked(func() { h = p.heard })
	return h
}

func (p *process) stats() sender.Stats {
	if p.pool != nil {
		return p.pool.Stats().Stats
	}
	return p.solo.Stats()
}

var errDead = errors.New("the process has crashed")

func (w *world) dial(ctx context.Context, p *process, addr string) (net.Conn, error) {
	conn, err := w.net.Dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead.Load() {
		return nil, errors.Join(errDead, conn.Close())
	}
	p.conns = append(p.conns, conn)
	return conn, nil
}

// crash ends the process at this instant. With luck, which decides what reaches
// the disk, it is a power cut. It may be called from any goroutine.
func (p *process) crash(luck *rand.Rand) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead.Swap(true) {
		return
	}
	for _, conn := range p.conns {
		_ = conn.Close() // it may be closed already
	}
	p.powerCut = luck != nil
	if p.powerCut {
		p.remains = p.disk.PowerCut(luck)
	} else {
		p.remains = p.disk.Kill()
	}
}

// start runs a process. For a pool, least and most are its size.
func (w *world) start(least, most int) error {
	next := w.schemes[w.processes%len(w.schemes)]
	w.processes++
	w.locked(func() { w.process = w.processes })
	p := &process{number: w.processes, scheme: next, firstID: len(w.rows), startedAt: time.Now(), disk: w.disk, slots: most}
	w.disk.SetHook(func(op crashfs.Op) error { return w.faults.onDisk(p, op) })
	conf := string(p.scheme) + w.conf
	if w.pooled {
		conf += fmt.Sprintf("sender_pool_min=%d;sender_pool_max=%d;", least, most)
	}
	opts := []sender.Option{
		rig.Quiet(), rig.OnDisk(w.disk), sender.WithErrorHandler(w.handler(p)),
		sender.WithDialer(func(ctx context.Context, _, addr string) (net.Conn, error) { return w.dial(ctx, p, addr) }),
		func(c *config.Config) { c.MaxSymbols = w.maxSymbols },
	}
	what := fmt.Sprintf("start process %d over %s (pool of %d to %d)", p.number, p.scheme, least, most)
	err := w.call(what, time.Minute, func(ctx context.Context) (err error) {
		if w.pooled {
			p.pool, err = pool.Open(ctx, conf, opts...)
		} else {
			p.solo, err = sender.Connect(ctx, conf, opts...)
		}
		return err
	})
	w.proc = p
	p.openedAt = time.Now()
	if err != nil {
		w.leftover = nil
		w.bury()
		return err
	}
	if !w.pooled {
		w.checkRecovery()
		w.adopt(p.solo, senderID)
	}
	return nil
}

// stop closes the process, leases and all.
func (w *world) stop(patience time.Duration) error {
	p := w.proc
	for _, h := range p.handles {
		w.observe(h)
	}
	err := w.call("close the process", patience, p.close)
	w.expect(err, sender.ErrUndelivered)
	for len(p.handles) > 0 {
		w.closed(p.handles[0], err)
	}
	w.undelivered(err)
	synctest.Wait()
	if !p.dead.Load() {
		w.checkCounters()
		w.checkReceipts(true)
		w.leave(!diskError(err))
		if !w.pooled && !diskError(err) {
			w.syncedUpTo(time.Now().Add(1))
		}
	}
	w.bury()
	return err
}

func (p *process) close(ctx context.Context) error {
	switch {
	case p.pool != nil:
		return p.pool.Close(ctx)
	case p.solo != nil:
		return p.solo.Close(ctx)
	}
	return nil
}

var undeliveredPattern = regexp.MustCompile(regexp.QuoteMeta(sender.ErrUndelivered.Error()) + ` \((\d+)\)`)

// undelivered records the losses that an error from Close owns up to.
func (w *world) undelivered(err error) {
	if !errors.Is(err, sender.ErrUndelivered) {
		return
	}
	w.count("undelivered")
	for _, match := range undeliveredPattern.FindAllStringSubmatch(err.Error(), -1) {
		n, _ := strconv.ParseInt(match[1], 10, 64) // the pattern allows only digits
		w.lose(n)
		w.proc.locked(func() { w.proc.heard.lost += n })
	}
}

// leave notes the backlog that the next process must find, if that is certain.
func (w *world) leave(certain bool) {
	w.leftover = nil
	if certain && !w.pooled && w.cfg.Dir != "" {
		w.leftover = new(w.proc.stats().BacklogRows)
	}
}

// bury clears away a process that has closed, crashed or failed to start.
func (w *world) bury() {
	p := w.proc
	synctest.Wait()
	p.buried.Store(true)
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = p.close(ended) // nobody is left to hear
	synctest.Wait()
	if u := p.disk.Usage(); u.Files+u.Mappings+u.Locks > 0 {
		w.failf("leak", "process %d has closed, and still holds %+v", p.number, u)
	}
	for len(p.handles) > 0 {
		w.drop(p.handles[0])
	}
	if w.erasing.Swap(false) {
		w.halfErased.Store(true)
	}
	w.proc = nil
	if p.dead.Load() {
		w.disk = p.remains
		w.crashed(p.powerCut)
	}
	w.checkNoStrays()
}

// crashed excuses the rows that sf_durability does not promise to have kept.
func (w *world) crashed(powerCut bool) {
	event := "kill"
	if powerCut {
		event, w.leftover = "power cut", nil
		w.powerCut.Store(true)
	}
	w.count(event)
	w.notef("the process is gone: %s", event)
	for _, r := range w.rows {
		survives := !powerCut || r.status == flushed && (r.synced || w.cfg.Durability == config.DurabilityFlush)
		r.exposed = r.exposed || w.cfg.Dir == "" || !survives
	}
}

// trackSyncs applies the promise of sf_durability=periodic. After a start or a
// disk error it allows time to open the slots and to try again.
func (w *world) trackSyncs() {
	calm := w.proc.openedAt
	if sick := w.faults.lastSick(); sick.After(calm) {
		calm = sick
	}
	if due := time.Now().Add(-w.cfg.SyncInterval); due.After(calm.Add(maxBackoff + housekeeping)) {
		w.syncedUpTo(due)
	}
}

// trackErasure ends the excuses for a failed removal of frames, once the disk has
// been well for long enough. A pool may have closed the slot before that.
func (w *world) trackErasure() {
	if w.pooled || time.Since(w.faults.lastSick()) <= maxBackoff {
		return
	}
	mark(w.proc.unerased, forgotten)
	w.proc.unerased = nil
	w.erasing.Store(false)
}

func (w *world) syncedUpTo(t time.Time) {
	for _, r := range w.rows {
		if w.cfg.Durability == config.DurabilityPeriodic && r.status == flushed && r.flushedAt.Before(t) {
			r.synced = true
		}
	}
}
