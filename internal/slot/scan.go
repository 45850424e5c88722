package slot

import (
	"bytes"
	"hash/crc32"
	"slices"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/segment"
)

// A Role says how a frame stands in its group.
type Role uint8

// The roles. That of a damaged frame may be unknown.
const (
	RoleUnknown Role = iota
	RoleEnds         // it commits
	RoleDefers       // a later frame commits it
)

func roleOf(flags byte) Role {
	if flags&wire.FlagDefer != 0 {
		return RoleDefers
	}
	return RoleEnds
}

// A gap is a stretch of a segment where frames should be and none is intact.
type gap struct {
	off, end     int
	after        int64 // how many intact frames precede it
	single       bool  // its length fields show it to be one frame
	role         Role
	frames, rows int64
}

// A scan is the result of reading a whole segment.
type scan struct {
	frames, rows int64 // intact ones
	gaps         []gap
	end          int  // after the last intact frame or gap
	used         int  // after the last byte that is not zero, if that is later
	cutShort     bool // there is reason to think that frames followed
}

// intactAt returns the frame at off if its checksum holds and it is QWP.
func intactAt(data []byte, off int) (payload []byte, head wire.Head, rows int64, ok bool) {
	payload, err := segment.FrameAt(data, off)
	if err == nil {
		head, err = wire.ParseHead(payload)
	}
	if err == nil {
		rows, err = wire.CountRows(head)
	}
	return payload, head, rows, err == nil
}

// scanSegment finds every intact frame, also after damage, in linear time.
func scanSegment(data []byte) scan {
	sc := scan{end: segment.HeaderSize}
	used := segment.Used(data)
	for sc.end < used {
		// FrameAt looks over all trailing zeros when it fails. Spare it that.
		if end := outerEnd(data, sc.end); end != 0 {
			if _, _, rows, ok := intactAt(data[:end], sc.end); ok {
				sc.frames, sc.rows, sc.end = sc.frames+1, sc.rows+rows, end
				continue
			}
			if le.Uint32(data[sc.end:]) == 0 && end >= used {
				break // an append that was interrupted: its flush never returned
			}
		}
		g := measureGap(data, sc.end, used)
		g.after = sc.frames
		sc.gaps, sc.end = append(sc.gaps, g), g.end
	}
	sc.used = max(sc.end, used)
	return sc
}

// A frame states its length twice: in its own header and in QWP's. outerEnd and
// innerEnd return where each says that it ends, or 0 if that is impossible.
func outerEnd(data []byte, off int) int {
	start := off + segment.FrameOverhead
	if start > len(data) {
		return 0
	}
	if n := le.Uint32(data[off+4:]); n > 0 && uint64(n) <= uint64(len(data)-start) {
		return start + int(n)
	}
	return 0
}

func innerEnd(data []byte, off int) int {
	start := min(off+segment.FrameOverhead, len(data))
	if n, ok := wire.Size(data[start:]); ok && n <= len(data)-start {
		return start + n
	}
	return 0
}

func startsFrame(data []byte, off int) bool {
	end := outerEnd(data, off)
	return end != 0 && end == innerEnd(data, off)
}

// measureGap finds the extent of the damage at off. It goes by the frame's own
// lengths where it can, as a search might stop at a frame quoted in a payload.
func measureGap(data []byte, off, used int) gap {
	g := gap{off: off, frames: 1}
	outer, inner := outerEnd(data, off), innerEnd(data, off)
	switch {
	case outer != 0 && outer == inner:
		g.end = outer
	case inner != 0 && holds(data[off:inner], data[off+flagsAt]): // only the outer length was wrong
		g.end = inner
	case outer != 0 && startsFrame(data, outer):
		g.end = outer
	default:
		if g.end = search(data, off+1, used); g.end == used { // the last frame may end in zeros
			g.end = max(used, outer)
		}
	}
	if g.single = g.end == outer || g.end == inner; g.single {
		g.role, g.rows = examine(data[off:g.end])
	}
	return g
}

// search returns the first offset from off on where a frame starts, or limit.
func search(data []byte, off, limit int) int {
	for off+segment.FrameOverhead < limit {
		i := bytes.Index(data[off+segment.FrameOverhead:limit], []byte(wire.Magic))
		if i < 0 {
			break
		}
		if off += i; startsFrame(data, off) {
			return off
		}
		off++
	}
	return limit
}

// flagsAt is the offset of QWP's flags in a frame.
const flagsAt = segment.FrameOverhead + 5

// holds reports whether a frame's checksum would hold if its length field were
// right and it had these flags.
func holds(frame []byte, flags byte) bool {
	sum := checksum(le.AppendUint32(nil, uint32(len(frame)-segment.FrameOverhead)))
	for _, part := range [][]byte{frame[segment.FrameOverhead:flagsAt], {flags}, frame[flagsAt+1:]} {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return sum == le.Uint32(frame)
}

// examine tells what can be told about one damaged frame. The row count is an
// estimate, for when the index has none.
func examine(frame []byte) (role Role, rows int64) {
	const known = wire.FlagDefer | wire.FlagGorilla | wire.FlagDelta
	if len(frame) < segment.FrameOverhead+wire.HeaderSize {
		return RoleUnknown, 0
	}
	// The header that the frame must have had, but for its flags.
	mended := slices.Clone(frame)
	msg := mended[segment.FrameOverhead:]
	copy(msg, wire.AppendHeader(nil, 0, 0)[:5])
	wire.Finish(msg)
	le.PutUint32(mended[4:], uint32(len(msg)))
	// The flags count if the header around them is whole, as it is not at the
	// edge of a lost page. Flags that make the checksum hold count for more.
	sure := bytes.Equal(mended, frame) && msg[5]&^known == 0
	for flags := range byte(known + 1) {
		if flags&^known == 0 && holds(mended, flags) {
			msg[5], sure = flags, true
		}
	}
	if !sure {
		return RoleUnknown, 0
	}
	if head, err := wire.ParseHead(msg); err == nil {
		rows, _ = wire.CountRows(head)
	}
	return roleOf(msg[5]), rows
}

// count returns the segment's frames and rows if each gap is one frame.
func (sc scan) count() (frames, rows int64) {
	frames, rows = sc.frames, sc.rows
	for _, g := range sc.gaps {
		frames, rows = frames+g.frames, rows+g.rows
	}
	return frames, rows
}

// vague reports whether a gap may hide any number of frames.
func (sc scan) vague() bool {
	return slices.ContainsFunc(sc.gaps, func(g gap) bool { return !g.single })
}

// fit shares what a segment is known to hold, and the scan did not find, among
// the gaps. A surplus goes to the earliest gap that could hide it: numbering
// later frames too high may resend some, but never passes one off as acked.
func (sc scan) fit(frames, rows int64) []gap {
	gaps := slices.Clone(sc.gaps)
	frames, rows = frames-sc.frames, max(0, rows-sc.rows)
	for i := range gaps {
		g := &gaps[i]
		g.frames = min(1, max(0, frames))
		g.rows = min(g.rows, rows) * g.frames
		frames, rows = frames-g.frames, rows-g.rows
	}
	i := slices.IndexFunc(gaps, func(g gap) bool { return !g.single })
	if frames > 0 {
		if i < 0 || sc.cutShort { // the end of the segment is gone
			gaps, frames = append(gaps, gap{off: sc.end, end: sc.end, after: sc.frames, frames: 1}), frames-1
		}
		if i < 0 {
			i = len(gaps) - 1
		}
		gaps[i].frames += frames
	}
	if len(gaps) > 0 {
		gaps[max(i, 0)].rows += rows
	}
	return gaps
}
