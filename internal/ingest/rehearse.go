package ingest

import (
	"context"
	"errors"
	"fmt"

	"github.com/qferry/qferry/internal/ingest/split"
)

// rehearsalRecords is how many records show whether the timestamp can be read at all.
const rehearsalRecords = 100

// A trial counts how the timestamps of one table fared in the rehearsal.
type trial struct {
	tried, unreadable int64
	firstFailure      error
}

// rehearse reads times as the plan has it, before any row is yielded. It refuses a timestamp that
// cannot be read, and learns from the order of the rows what the hours that occur twice stand for.
// Most inputs need only their first records for that.
func (r *Reader) rehearse(ctx context.Context) error {
	whole := false
	for _, t := range r.tables {
		whole = whole || t.joined != nil && t.joined.hasNumbers()
		for _, c := range t.columns {
			whole = whole || c.repeated != nil
		}
	}
	r.rewind()
	r.rehearsing = true
	trials := map[*table]*trial{}
	for _, t := range r.tables {
		trials[t] = &trial{}
	}
	visit := func(t *table, err error) error {
		r.ordinal++
		if !whole && r.ordinal > rehearsalRecords {
			return errEnough
		}
		if err == nil && trials[t] != nil {
			r.rehearseRecord(t, trials[t])
		}
		return nil
	}
	for _, s := range r.sources {
		if s.format == 0 {
			continue
		}
		_, err := r.walk(ctx, s, visit)
		if errors.Is(err, errEnough) {
			break
		}
		if err != nil {
			return s.explain(err)
		}
	}
	r.rehearsing = false
	for _, t := range r.tables {
		if err := trials[t].verdict(t); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) rehearseRecord(t *table, trial *trial) {
	at := place{r.source, r.rec.line}
	if t.joined != nil {
		_, bad := r.joinedTime(t, r.bound, r.rec.cells)
		trial.add(bad, func() error { return fmt.Errorf("%v: %w", at, t.joined.explain(bad)) })
	}
	for i, c := range r.bound {
		in := &r.rec.cells[i]
		if in.Kind == split.Null || c.timePart || !isTime(c.typ()) {
			continue
		}
		_, bad := r.convert(c, c.typ(), in)
		if c == t.time && c.declared == 0 {
			trial.add(bad, func() error { return fmt.Errorf("%v: %w", at, bad.explain(c, in.Text)) })
		}
	}
}

func (t *trial) add(bad *misfit, explain func() error) {
	t.tried++
	if bad != errUnreadableTime {
		return
	}
	t.unreadable++
	if t.firstFailure == nil {
		t.firstFailure = explain()
	}
}

// verdict refuses a timestamp of which no value can be read. One that is joined from numbers is refused
// for more than a few, as the others are then likely to mean something else too.
func (t *trial) verdict(of *table) error {
	guessed := of.joined != nil && of.joined.hasNumbers()
	if t.unreadable == 0 || t.unreadable < t.tried && (!guessed || t.unreadable*100 <= t.tried) {
		return nil
	}
	return fmt.Errorf("%w: give the form with --time-format, with a space between columns if there are several, "+
		"or name another column with --timestamp, or use --timestamp %s", t.firstFailure, NoTimestamp)
}
