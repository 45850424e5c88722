package ingest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

// rehearsalRecords is how many records show whether a joined timestamp can be read at all.
const rehearsalRecords = 100

// A trial counts how the joined timestamps of one table fared in the rehearsal.
type trial struct {
	tried, unreadable int64
	firstFailure      error
}

// rehearse reads times as the plan has it, before any row is yielded. It refuses a joined timestamp
// that cannot be read, and a column of zones that leaves UTC. It finds whether a joined timestamp needs
// nanoseconds, and from the order of the rows what the hours that occur twice stand for. Most inputs need none of that.
func (r *Reader) rehearse(ctx context.Context) error {
	trials := map[*table]*trial{}
	whole := false
	for _, t := range r.tables {
		if t.joined != nil {
			trials[t] = &trial{}
			whole = whole || t.joined.hasNumbers()
		}
		whole = whole || t.zone != nil || slices.ContainsFunc(t.columns, func(c *column) bool { return c.repeated != nil })
	}
	if !whole && len(trials) == 0 {
		return nil
	}
	r.rewind()
	r.rehearsing = true
	var otherZone error
	visit := func(t *table, err error) error {
		r.ordinal++
		if !whole && r.ordinal > rehearsalRecords {
			return errEnough
		}
		if err == nil {
			r.rehearseRecord(t, trials[t])
			otherZone = r.rehearseZone(t)
		}
		return otherZone
	}
	for _, s := range r.sources {
		if s.format == 0 {
			continue
		}
		_, err := r.walk(ctx, s, visit)
		if otherZone != nil { // it names the file already
			return otherZone
		}
		if errors.Is(err, errEnough) {
			break
		}
		if err != nil {
			return s.explain(err)
		}
	}
	r.rehearsing = false
	for _, t := range r.tables {
		if trial := trials[t]; trial != nil && trial.failed(t.joined) {
			return fmt.Errorf("%w: give the form with --time-format, with a space between columns, "+
				"or name another column with --timestamp, or use --timestamp %s", trial.firstFailure, NoTimestamp)
		}
	}
	return nil
}

// rehearseRecord converts the times of the present record. trial is nil unless its timestamp is joined.
func (r *Reader) rehearseRecord(t *table, trial *trial) {
	if trial != nil {
		_, bad := r.joinedTime(t, r.bound, r.rec.cells)
		trial.tried++
		switch {
		case bad == errUnreadableTime:
			trial.unreadable++
		case bad != nil && bad.wider == qwp.TypeTimestampNanos:
			t.time.inferred = bad.wider
		}
		if trial.unreadable == 1 && trial.firstFailure == nil {
			trial.firstFailure = fmt.Errorf("%v: %w", place{r.source, r.rec.line}, t.joined.explain(bad))
		}
	}
	for i, c := range r.bound {
		if in := &r.rec.cells[i]; c.repeated != nil && !c.timePart && in.Kind != split.Null {
			r.convert(c, c.typ(), in)
		}
	}
}

// rehearseZone checks the zone that the present record has in a column of its own.
func (r *Reader) rehearseZone(t *table) error {
	if t.zone == nil {
		return nil
	}
	i := slices.Index(r.bound, t.zone)
	if i < 0 || cell.Missing(r.rec.cells[i].Text) {
		return nil
	}
	return t.checkZone(example{place{r.source, r.rec.line}, split.Trim(r.rec.cells[i].Text)})
}

// failed reports whether no timestamp could be read. If they are joined from numbers it is enough that
// more than a few could not, as the others are then likely to mean something else too.
func (t *trial) failed(j *joinedTime) bool {
	return t.unreadable > 0 && (t.unreadable == t.tried || j.hasNumbers() && t.unreadable*100 > t.tried)
}
