package ingest

import (
	"cmp"
	"slices"
)

// maxRepeatedRuns bounds the memory for one column's runs.
const maxRepeatedRuns = 100_000

// A reading is a time without an offset, in microseconds since 1970. The two differ if the clocks showed it twice.
type reading struct{ first, second int64 }

// A repeatedRun is consecutive rows whose times the clocks showed twice.
type repeatedRun struct {
	from, to int64 // the ordinals of its first and last rows
	rows     int64
	shift    int64 // how far the clocks went back

	ups, downs    stepCount
	repeatsBefore int64 // how many rows in a row had the time before it
	repeatsAfter  int64
}

// A stepCount counts the steps of one direction, and remembers the last.
type stepCount struct {
	count, ordinal, size int64
}

// repeatedHours works out, for rows that are in order, in which of its two passes a time that
// the clocks showed twice lies: the times start over once, and that is where the second begins.
// It is given all of a column's times, and then asked.
type repeatedHours struct {
	runs       []repeatedRun
	ups, downs int64 // steps that are not within a run

	last    reading
	repeats int64 // rows in a row that have had the last time
	inRun   bool  // the last row is in the last run
	after   bool  // the last time is the first after the last run
}

func (h *repeatedHours) observe(ordinal int64, at reading) {
	step := at.first - h.last.first
	repeated := at.first != at.second
	continues := repeated && h.inRun && max(step, -step) < at.second-at.first
	switch {
	case continues:
		h.runs[len(h.runs)-1].add(ordinal, step)
	case h.repeats == 0:
	case step > 0:
		h.ups++
	case step < 0:
		h.downs++
	}
	h.after = !repeated && (h.inRun || h.after && step == 0)
	if h.after {
		h.runs[len(h.runs)-1].repeatsAfter++
	}
	h.inRun = continues || repeated && len(h.runs) < maxRepeatedRuns
	if h.inRun && !continues {
		h.runs = append(h.runs, repeatedRun{from: ordinal, to: ordinal, rows: 1, shift: at.second - at.first, repeatsBefore: h.repeats})
	}
	if step != 0 {
		h.repeats = 0
	}
	h.last = at
	h.repeats++
}

func (run *repeatedRun) add(ordinal, step int64) {
	run.rows++
	run.to = ordinal
	switch {
	case step > 0:
		run.ups = stepCount{run.ups.count + 1, ordinal, step}
	case step < 0:
		run.downs = stepCount{run.downs.count + 1, ordinal, -step}
	}
}

// isSecond reports whether the row with this ordinal is in the second pass, if the order shows that.
func (h *repeatedHours) isSecond(ordinal int64) (second, known bool) {
	i, found := slices.BinarySearchFunc(h.runs, ordinal, func(run repeatedRun, ordinal int64) int { return cmp.Compare(run.from, ordinal) })
	if !found {
		i--
	}
	if i < 0 || ordinal > h.runs[i].to {
		return false, false
	}
	run := &h.runs[i]
	ascending := h.ups+run.ups.count > h.downs+run.downs.count
	with, against, turn := h.ups, h.downs, run.downs
	if !ascending {
		with, against, turn = h.downs, h.ups, run.ups
	}
	switch {
	case against*10 > with || h.ups+run.ups.count == h.downs+run.downs.count:
	case turn.count == 1 && (against == 0 || turn.size*2 >= run.shift): // among rows a little out of order, a small step shows nothing
		return (ordinal >= turn.ordinal) == ascending, true
	case run.isHourTwice():
		return (ordinal >= run.from+run.rows/2) == ascending, true
	}
	return false, false
}

// isHourTwice reports whether the run is one time, for twice as many rows as its neighbours have.
func (run *repeatedRun) isHourTwice() bool {
	usual := max(run.repeatsBefore, run.repeatsAfter)
	return run.ups.count+run.downs.count == 0 && run.rows == 2*usual && run.to-run.from+1 == run.rows
}
