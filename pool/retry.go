package pool

import (
	"github.com/qferry/qferry/internal/orphans"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/retry"
)

// asOwner describes the pool to its retrier, which serves all its slots.
func (p *Pool) asOwner() retry.Owner {
	owner := retry.Owner{
		Adopts: func(name string) bool { return p.claim(name) == orphans.Own || p.cfg.DrainOrphans },
		Queues: p.openQueues,
		Count:  p.countRetried,
	}
	for _, m := range p.members {
		owner.Slots = append(owner.Slots, m.name)
	}
	return owner
}

// openQueues returns the queues of the pool's open slots, and of the orphans it drains.
func (p *Pool) openQueues() []*queue.Queue {
	queues := p.orphans.Queues()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		if m.core != nil {
			queues = append(queues, m.core.Queue)
		}
	}
	return queues
}

// countRetried counts what was done for the archives of a slot. If that is open, its
// leases see it in their Stats too.
func (p *Pool) countRetried(slot string, more queue.Stats) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		if m.name == slot && m.core != nil {
			m.core.Queue.Count(more)
			return
		}
	}
	p.retired.AddCounters(more)
}
