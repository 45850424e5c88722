package pool

import "github.com/qferry/qferry/sender"

// SlotStats returns a snapshot of each slot that is open, by its name, leftover slots
// that are being drained included. One of the pool's own slots that holds rows and
// cannot be opened has only its Stall.
//
// A slot's counters run from when it was opened. Once it is closed for being idle or
// drained, they remain only in [Pool.Stats]. DroppedNotifications is that of the whole
// pool. SlotStats may be called after Close.
func (p *Pool) SlotStats() map[string]sender.Stats {
	slots := map[string]sender.Stats{}
	for _, q := range p.orphans.Queues() {
		slots[q.Name()] = sender.Stats(q.Stats())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		switch {
		case m.core != nil:
			slots[m.name] = sender.Stats(m.core.Queue.Stats())
		case m.stall != nil:
			slots[m.name] = sender.Stats{Stall: m.stall, PublishedFSN: -1, ResolvedFSN: -1}
		}
	}
	return slots
}
