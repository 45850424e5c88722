package isolate

const minProbes = 16

// A Budget says how many probes the next batch may spend on halves. Each
// refused probe costs a connection, which is wasted while every row is bad.
// The zero value is ready.
type Budget struct {
	cut int // how far below MaxProbes it is
}

// Probes returns the budget to give to [New].
func (b *Budget) Probes() int { return MaxProbes - b.cut }

// Record notes whether any row of a batch was accepted. If none was, the budget
// falls to a quarter, but not below 16; otherwise it is restored in full.
func (b *Budget) Record(anyAccepted bool) {
	if anyAccepted {
		b.cut = 0
	} else {
		b.cut = MaxProbes - max(b.Probes()/4, minProbes)
	}
}
