package slot

import "slices"

// link numbers the frames so that each segment starts where the one before it
// ends, and stands a nameless segment in for frames whose file is gone. Where
// evidence conflicts, frames get the higher number. It reports whether the
// numbering is sure enough for the watermark to apply.
func (v *survey) link() (sure bool) {
	sure = true
	var chain []*found
	for i, f := range v.files {
		var next *found
		if i+1 < len(v.files) && v.files[i+1].trusted() {
			next = v.files[i+1]
		}
		if len(chain) == 0 {
			switch {
			case f.trusted():
				sure = f.record != nil || next == nil || next.base == f.end() || f.scan.vague() ||
					next.base > f.end() && v.journal.unclean() // a power cut explains a hole
			case next != nil:
				f.base = max(0, next.base-f.frames)
				if v.journal.unclean() { // a power cut may have taken more frames between them
					f.base, sure = max(0, f.base-1), false
				}
			default:
				sure = false
			}
			chain = append(chain, f)
			continue
		}

		prev := chain[len(chain)-1]
		if prev.scan != nil && prev.scan.vague() && !prev.counted() && f.trusted() && f.base >= prev.base+prev.scan.frames {
			prev.frames = f.base - prev.base // now its gaps have a size
		}
		switch {
		case !f.trusted(), f.base < prev.end(), f.record == nil && next != nil && next.base == prev.end()+f.frames:
			f.base = prev.end()
		case f.base > prev.end():
			chain = append(chain, v.absent(prev.end(), f.base))
		}
		chain = append(chain, f)
	}
	v.files = chain
	v.addAbsentEnds()
	return sure
}

// absent returns a stand-in for the frames from from up to, but not including,
// to. The index may know how many rows they had; of part of a segment, roughly.
func (v *survey) absent(from, to int64) *found {
	f := &found{seg: seg{base: from, frames: to - from, sealed: true}}
	for _, r := range v.journal.segs {
		if inside := min(to, r.base+r.frames) - max(from, r.base); v.ours && inside > 0 {
			f.rows, f.created = f.rows+int64(float64(r.rows)*float64(inside)/float64(r.frames)), r.created
		}
	}
	return f
}

// addAbsentEnds adds the frames that ought to precede and follow those in the
// folder. With no watermark of our kind, another client has drained them.
func (v *survey) addAbsentEnds() {
	if v.live || !v.journal.valid && !v.journal.damaged || v.watermark.size != pairSize {
		return
	}
	resolved := v.journal.floor
	if v.watermark.valid {
		resolved = max(resolved, v.watermark.value+1)
	} else if !v.watermark.damaged { // another client has reset it
		return
	}
	end := resolved
	for key, r := range v.journal.segs {
		frames := r.frames
		if r.kind == recordActive && !slices.ContainsFunc(v.unused, func(name string) bool { return nameKey(name) == key }) {
			frames = max(frames, 1) // it held an unknown number
		}
		if v.ours && frames > 0 {
			end = max(end, r.base+frames)
		}
	}
	if len(v.files) == 0 {
		if resolved < end {
			v.files = []*found{v.absent(resolved, end)}
		}
		return
	}
	// The index need not know of these: a power cut can take a segment and its
	// record alike, and leave the second half of a transaction.
	if first := v.files[0]; resolved < first.base {
		v.files = slices.Insert(v.files, 0, v.absent(resolved, first.base))
	}
	if last := v.files[len(v.files)-1]; end > max(resolved, last.end()) {
		v.files = append(v.files, v.absent(last.end(), end))
	}
}

// placeWatermark decides which frames are resolved. In doubt they are not:
// sending a frame again is the lesser harm.
func (v *survey) placeWatermark(sure bool) {
	if len(v.files) == 0 {
		v.acked = -1
		return
	}
	newest := v.files[len(v.files)-1]
	last := newest.end() - 1
	v.acked = v.files[0].base - 1
	if !sure {
		return
	}
	if v.watermark.valid && (v.watermark.value <= last || v.live) { // a live owner has moved on
		v.acked = max(v.acked, min(v.watermark.value, last))
	}
	// A manifest is stale if a client that ignores manifests has written since.
	if v.manifest.valid && v.manifest.value <= last+1 && !slices.ContainsFunc(v.files, func(f *found) bool { return !f.flagged }) {
		v.acked = max(v.acked, v.manifest.value-1)
	}
	// Nothing tells how many frames a vague gap in the newest segment hides, so
	// those after it may be numbered too low.
	if newest.scan != nil && newest.scan.vague() && !newest.counted() {
		gaps := newest.scan.gaps
		if i := slices.IndexFunc(gaps, func(g gap) bool { return !g.single }); i < len(gaps)-1 || gaps[i].end < newest.scan.end {
			v.acked = min(v.acked, newest.base+gaps[i].after+int64(i)-1)
		}
	}
	if v.ours {
		v.acked = max(v.acked, min(v.journal.floor-1, last))
	}
}

// guardHead deals with a crash after which sending would start at the oldest
// segment, with nothing to show that a group begins there. A missing frame in
// front of it keeps the end of a transaction from being sent as a whole one.
func (v *survey) guardHead() {
	if len(v.files) == 0 || v.live || !v.journal.unclean() || v.watermark.size != pairSize || !v.watermark.valid {
		return
	}
	first := v.files[0]
	vouched := first.base == 0 || first.base == v.journal.floor || first.base == v.watermark.value+1
	if first.name != "" && v.acked < first.base && !vouched {
		v.files, v.acked = slices.Insert(v.files, 0, v.absent(first.base-1, first.base)), first.base-2
	}
}
