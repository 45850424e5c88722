package batch

import (
	"slices"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// SetGaps makes a row invalid, from now on, if it has a value in gaps.
func (b *Batch) SetGaps(gaps wire.Gaps) {
	if gaps != b.gaps {
		b.gaps = gaps
		b.planned = nil
	}
}

// gapsDependOnValues reports whether each row of r's shape needs a check of its own.
func (b *Batch) gapsDependOnValues(r *Row) bool {
	isNanos := func(c cell) bool { return c.kind.typ() == qwp.TypeTimestampNanos }
	return b.gaps&wire.NoNanos != 0 && slices.ContainsFunc(r.cells[:r.n], isNanos)
}

// checkGaps returns an error if r cannot be carried.
func (b *Batch) checkGaps(r *Row) error {
	timed, empty := false, true
	for i := range r.cells[:r.n] {
		c := &r.cells[i]
		err := b.gaps.CheckType(byte(c.kind.typ()))
		if c.kind.typ() == qwp.TypeTimestampNanos {
			err = b.gaps.CheckNanos(int64(c.bits))
		}
		if err != nil {
			return invalid(r.table, c.name, err)
		}
		designated := c.kind&designatedKind != 0
		timed = timed || designated
		empty = empty && (designated || c.kind == 0)
	}
	if timed && empty && b.gaps&wire.NoEmptyRows != 0 {
		return invalid(r.table, "", wire.ErrEmptyRow)
	}
	return nil
}
