package sim

import (
	"context"
	"slices"
	"testing/synctest"
	"time"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

// The producer flushes batchRows rows in each batchInterval, which stores about
// 4 KiB a second. The link is at least three times as fast as that.
const (
	batchRows     = 12
	batchInterval = 250 * time.Millisecond
	rowsPerSecond = batchRows * int64(time.Second/batchInterval)
)

// catchUpLimit is how long a backlog may take to clear once the link is up. It
// allows twice for a backoff, an isolation, a step of dictionary and a full slot.
const catchUpLimit = 25 * time.Second

func drawLoadSettings(d dice) settings {
	chosen := oneOf(d, overWebSocket, overWebSocket, overHTTP)
	keys := &keyDraw{dice: d}
	if chosen == overHTTP {
		keys.setHTTPKeys()
	}
	keys.maybe(60, "sf_dir", "/sf")
	keys.set("sf_max_segment_bytes", "2k", "4k")
	keys.set("sf_max_total_bytes", "16k")
	keys.set("sf_append_deadline_millis", 100)
	keys.set("sf_when_full", "block", "drop_oldest", "drop_oldest")
	if d.percent(35) {
		keys.set("transaction", "on")
		keys.set("auto_flush_rows", batchRows/2+1)
		keys.set("auto_flush_interval", "off")
	} else {
		keys.set("auto_flush", "off")
	}
	keys.set("init_buf_size", "1k")
	keys.maybe(60, "reject_scope", "rows")
	keys.set("on_poison", "reject_and_continue")
	keys.setRetryKeys()
	keys.set("error_inbox_capacity", 4096) // the model needs every report
	keys.set("initial_connect_retry", "async")
	keys.set("reconnect_max_backoff_millis", maxBackoff.Milliseconds())
	keys.set("ack_timeout_millis", 10_000) // a step of dictionary takes 4 s
	keys.set("connect_timeout", 1000)
	keys.set("auth_timeout_ms", 1000)
	keys.set("sender_id", senderID)
	return settings{
		schemes: []scheme{chosen}, keys: keys.String(), pageSize: 4096, netBuffer: oneOf(d, 4096, 64<<10),
		link: link{latency: d.millis(2, 20, 60), rate: oneOf(d, 16<<10, 20<<10)},
	}
}

// loadFaults each end by themselves, and keep the producer going meanwhile.
var loadFaults = []func(*world){
	(*world).longOutage,
	(*world).outageAfterARefusal,
	(*world).flappingLink,
	(*world).pausedServer,
	(*world).badBatch,
	(*world).longCalm,
	(*world).lastingFault,
}

// runLoad plays a history of sustained load. It shows what asking for progress
// only at the end cannot: a sender that falls behind for as long as rows come.
func (w *world) runLoad() {
	defer w.tearDown()
	must(w.start(1, 1))
	w.growDictionary(oneOf(w.dice, 80, 120))
	for range 2 {
		if w.failed() {
			return
		}
		oneOf(w.dice, loadFaults...)(w)
		w.checkCatchesUp()
	}
	if !w.failed() {
		w.finish()
	}
}

// growDictionary delivers that many symbols of 1 KiB, which no later row uses.
// They amount to several slots, and to several seconds of the link.
func (w *world) growDictionary(symbols int) {
	const perBatch = 5
	h := w.proc.handles[0]
	w.hostPad = 1 << 10
	for range symbols / perBatch {
		w.writeBatch(perBatch, -1)
		if err := w.call("drain", ample, h.Drain); err != nil {
			w.failf("progress", "draining fails with no faults: %v", err)
		}
	}
	w.hostPad = 0
}

// writeBatch writes and flushes n rows. If there is no room it gives them up, as
// a producer must that cannot wait.
func (w *world) writeBatch(n, badAt int) {
	h := w.proc.handles[0]
	err := w.writeRows(h, n, badAt, ample)
	if err == nil {
		_, err = w.flush(h, "flushes", ample, h.Flush)
	}
	if err == nil {
		return
	}
	if w.cfg.DropOldest {
		w.failf("overflow", "a write fails under drop_oldest: %v", err)
	}
	w.expect(err)
	must(h.Rollback())
	w.rolledBack(h, true)
}

// produce keeps the producer going for d, or until the history fails.
func (w *world) produce(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end) && !w.failed(); {
		next := time.Now().Add(batchInterval)
		w.writeBatch(batchRows, -1)
		time.Sleep(time.Until(next))
	}
	w.settle()
	w.checkOnlyBadBatchesAreRetired()
}

// longOutage lasts until the slot is full, and beyond.
func (w *world) longOutage() {
	w.outage()
	w.produce(w.millis(6000, 8000))
	w.heal()
}

// outageAfterARefusal begins just as the sender starts to deal with a bad batch,
// which with reject_scope=rows is to isolate its rows.
func (w *world) outageAfterARefusal() {
	node := w.nodes[w.primary]
	before := node.Stats().Rejections
	w.badBatch()
	err := w.call("wait for the refusal", catchUpLimit, func(ctx context.Context) error {
		return node.Wait(ctx, func() bool { return node.Stats().Rejections > before })
	})
	if err != nil {
		w.failf("progress", "a bad batch does not reach the server: %v", err)
	}
	synctest.Wait()
	w.sleep(w.link.latency) // the refusal arrives
	w.longOutage()
}

// flappingLink cuts each connection once it has had time to carry about two
// slots, which is far more than a frame and far less than the dictionary. It
// does so more often than it takes to call a frame poison.
func (w *world) flappingLink() {
	const life = 2 * time.Second
	node := w.nodes[w.primary]
	w.notef("fault: connections last for %v", life)
	before := w.proc.stats()
	for range w.cfg.MaxFrameRejections + 2 {
		connections := node.Stats().Connections
		w.notef("fault: cut %s", node.Addr())
		w.net.Cut(node.Addr())
		w.produceUntil("a new connection", func() bool { return node.Stats().Connections > connections })
		w.produce(life)
	}
	after := w.proc.stats()
	if acked, published := after.RowsAcked-before.RowsAcked, after.RowsPublished-before.RowsPublished; acked < published/2 {
		w.failf("backlog", "a flapping link carried %d of %d rows: %+v", acked, published, after)
	}
}

// pausedServer answers nothing for long enough to fill the slot, but not for so long
// that the connection times out. Nothing else may end that connection.
func (w *world) pausedServer() {
	node := w.nodes[w.primary]
	w.checkCatchesUp()     // so that there is a connection
	if len(w.broken) > 0 { // over HTTP, the probes of a quarantine replace the connection
		w.produce(10 * time.Second)
	}
	before := node.Stats().Connections
	if w.proc.scheme == overHTTP && node.Stats().Rejections > 0 {
		before++ // one that has outlived a refusal is replaced
	}
	w.notef("fault: %s pauses", node.Addr())
	node.Stall()
	w.produce(5 * time.Second)
	node.Resume()
	w.checkCatchesUp()
	if more := node.Stats().Connections - before; more > 0 && !w.cfg.DLQRetry { // retries have their own
		w.failf("connection", "a full slot cost %d connections: %+v", more, w.proc.stats())
	}
}

func (w *world) badBatch() { w.writeBatch(batchRows, w.IntN(batchRows)) }

// lastingFault has the server refuse one table for a long time. Once the sender has had time
// to notice, the other table's rows must arrive promptly, and refusals must be few.
func (w *world) lastingFault() {
	const noticing, length = 8 * time.Second, 12 * time.Second
	w.checkCatchesUp()
	node, broken := w.nodes[w.primary], oneOf(w.dice, tables...)
	w.notef("fault: table %s is broken", broken)
	refusalsPerSecond := int64(3)
	if slices.Contains(w.broken, broken) { // the rows that it has taken since have raised the number for proof
		refusalsPerSecond *= 2
	}
	w.broken = append(w.broken, broken)
	w.faults.arm(func() { w.faults.broken = map[string]qwptest.Action{broken: {Reject: qwp.StatusSchemaMismatch}} })
	w.produceUntil("a failing table", func() bool { return w.proc.stats().FailingTables == broken })
	w.produce(noticing)

	first, refusals := len(w.rows), node.Stats().Rejections
	w.produce(length)
	end := len(w.rows)
	refusals = node.Stats().Rejections - refusals
	w.produce(3 * time.Second)
	// Good transactions wait behind failing ones. Frequent retries slow those down on so thin a
	// link, until the slot overflows. The ledger still has to account for what is dropped.
	mayOverflow := w.cfg.Transaction && w.cfg.DropOldest && w.cfg.DLQRetry && w.cfg.DLQRetryMaxBackoff < time.Second
	w.locked(func() {
		for _, r := range w.rows[first:end] {
			dropped := mayOverflow && r.deliveries == 0
			if r.table != broken && r.status == flushed && r.deliveries != 1 && !dropped {
				w.failf("quarantine", "%v arrived %d times while table %s was broken", r, r.deliveries, broken)
			}
		}
	})
	// So small a slot is soon short of room, which brings the stretches forward.
	if most := refusalsPerSecond * int64(length/time.Second); refusals > most && !w.cfg.DLQRetry { // retries have their own
		w.failf("quarantine", "a broken table cost %d refusals in %v", refusals, length)
	}
	w.count("lasting fault")
	w.heal()
}

// longCalm renews the connection, and then leaves it alone for long enough that
// its rows pay for some of the old dictionary.
func (w *world) longCalm() {
	w.notef("fault: one cut")
	w.net.Cut(w.nodes[w.primary].Addr())
	for range 8 {
		w.produce(5 * time.Second)
		w.checkCatchesUp()
	}
}

// produceUntil keeps the producer going until done, which must not take longer
// than catchUpLimit.
func (w *world) produceUntil(what string, done func() bool) {
	before, began := w.proc.stats(), time.Now()
	for !done() && !w.failed() {
		if time.Since(began) > catchUpLimit {
			after := w.proc.stats()
			w.failf("backlog", "waited %v for %s, while %d rows were acknowledged and %d lost: %+v",
				catchUpLimit, what, after.RowsAcked-before.RowsAcked, after.RowsLost-before.RowsLost, after)
		}
		w.produce(batchInterval)
	}
}

// checkCatchesUp checks that, while the producer goes on, the present backlog is
// resolved, rows are acknowledged, and less than a second's rows are left. Drops
// alone cannot do that, since a full slot holds several seconds.
func (w *world) checkCatchesUp() {
	before := w.proc.stats()
	w.produceUntil("the backlog to shrink", func() bool {
		s := w.proc.stats()
		return s.ResolvedFSN >= before.PublishedFSN && s.RowsAcked > before.RowsAcked && s.BacklogRows <= rowsPerSecond
	})
	if !w.failed() {
		w.count("caught up under load over " + string(w.proc.scheme))
	}
}

// checkOnlyBadBatchesAreRetired checks that no fault of the link is blamed on rows.
func (w *world) checkOnlyBadBatchesAreRetired() {
	w.mu.Lock()
	defer w.mu.Unlock()
	refused := func(r *row) bool { return r.bad || r.blamed && slices.Contains(w.broken, r.table) }
	spoilt := map[*row]bool{} // by lot
	for _, r := range w.rows {
		if refused(r) {
			spoilt[r.lot] = true
		}
	}
	isolated := w.cfg.IsolateRows && !w.cfg.Transaction
	for _, r := range w.rows {
		if r.retiredBy != nil && !refused(r) && (isolated || !spoilt[r.lot]) {
			w.failf("poison", "%v is good, and was retired", r)
		}
	}
}
