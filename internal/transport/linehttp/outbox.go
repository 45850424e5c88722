package linehttp

import (
	"bytes"
	"errors"
	"slices"

	"github.com/qferry/qferry/internal/lineproto"
	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/rejection"
)

// An outbox holds, as lines, the frames that have been read from a source and not
// yet accepted. It starts at the start of a group, and may end inside one.
type outbox struct {
	encoder lineproto.Encoder
	text    []byte
	frames  []frame
	whole   int    // how many of frames belong to whole groups
	table   []byte // of the latest row, or empty if its frame had several
	want    int    // the size up to which take asks for more

	// Once either of these is set nothing more is read. It is the result of Send
	// when the whole groups have been accepted, and refusal comes first.
	refusal *transport.Verdict
	end     error // from the source
}

// A frame is one frame's part of an outbox.
type frame struct {
	fsn  int64
	size int // in text
	rows int
	ends bool // it is the last of its group
	// mixes means that it has rows of another table than the latest row before it.
	mixes   bool
	several bool // its own rows are of several tables
}

// A part is the start of an outbox, as one request.
type part struct {
	frames, groups int
	size           int
}

func (o *outbox) reset() {
	o.keep(0)
	o.refusal = nil
	o.end = nil
}

func (o *outbox) stopped() bool { return o.refusal != nil || o.end != nil }

// hasRoom reports whether there is room for another frame.
func (o *outbox) hasRoom() bool {
	if o.whole == 0 {
		return len(o.text) < maxRequest
	}
	return len(o.text) < o.want
}

// fill reads what src has ready, up to about size bytes. A first group is read
// to its end, or up to maxRequest.
func (o *outbox) fill(src transport.Source, size int) {
	o.want = size
	if o.stopped() || !o.hasRoom() {
		return
	}
	o.end = src.Read(o.take)
	if o.end != nil {
		o.keep(o.whole)
	}
}

var errUnsendable = errors.New("a frame cannot be written as lines")

func (o *outbox) take(f *transport.Frame) (more bool, err error) {
	text, rows, err := o.encoder.Append(o.text, f.Head, f.Symbols)
	if err != nil {
		o.frames = append(o.frames, frame{fsn: f.FSN, rows: rows}) // the rows before the bad one
		o.refuseUnsendable(err)
		return false, errUnsendable
	}
	taken := frame{fsn: f.FSN, size: len(text) - len(o.text), rows: rows, ends: f.Ends}
	if rows > 0 {
		table := o.encoder.OnlyTable()
		taken.mixes = len(table) == 0 || !bytes.Equal(table, o.table)
		taken.several = len(table) == 0
		o.table = append(o.table[:0], table...)
	}
	o.frames = append(o.frames, taken)
	o.text = text
	if f.Ends {
		o.whole = len(o.frames)
	}
	return o.hasRoom(), nil
}

// refuseUnsendable refuses the last group, for the row after those in the outbox.
func (o *outbox) refuseUnsendable(cause error) {
	v := transport.Verdict{Category: rejection.Damaged, Frame: transport.None, Err: cause}
	if !errors.Is(cause, lineproto.ErrUnreadable) {
		v.Category = rejection.SchemaMismatch
		v.Row = 1
		for _, f := range o.frames[o.whole:] {
			v.Row += f.rows
		}
	}
	o.refuse(o.whole, v)
}

// refuse gives up the group that starts at frames[first], and those after it.
func (o *outbox) refuse(first int, v transport.Verdict) {
	v.Outcome = transport.Refused
	v.Group = o.frames[first].fsn
	v.Usable = true
	o.refusal = &v
	o.keep(first)
}

// keep forgets all but the first n frames, which must be whole groups.
func (o *outbox) keep(n int) {
	size := 0
	for _, f := range o.frames[:n] {
		size += f.size
	}
	o.frames = o.frames[:n]
	o.text = o.text[:size]
	o.whole = n
}

// next returns the groups that start within size bytes and end within limit, or
// else the first. There must be a whole group. Up to the frame apartUntil, several
// groups go together only if all their rows are of one table.
func (o *outbox) next(size, limit int, apartUntil int64) part {
	var p part
	apart := o.frames[0].fsn <= apartUntil
	end, mixed := 0, false
	for i, f := range o.frames[:o.whole] {
		end += f.size
		mixed = mixed || f.several || i > 0 && f.mixes
		if !f.ends {
			continue
		}
		if p.groups > 0 && (p.size >= size || end > limit || apart && mixed) {
			break
		}
		p = part{frames: i + 1, groups: p.groups + 1, size: end}
	}
	return p
}

// drain hands over the text, for a request that is sent while its one group is
// still being read. The text is valid until the next fill.
func (o *outbox) drain() []byte {
	text := o.text
	o.text = o.text[:0]
	for i := range o.frames {
		o.frames[i].size = 0
	}
	return text
}

// accepted removes p, and returns its last frame.
func (o *outbox) accepted(p part) (fsn int64) {
	fsn = o.frames[p.frames-1].fsn
	o.text = o.text[:copy(o.text, o.text[p.size:])]
	o.frames = slices.Delete(o.frames, 0, p.frames)
	o.whole -= p.frames
	return fsn
}

// blame refuses the group of p that the answer is about. It reports false if p has
// several and the answer names none, so that they must be sent apart.
func (o *outbox) blame(p part, a answer) bool {
	v := transport.Verdict{Category: a.category, Message: a.message, Hint: hint(a.message), Err: a.err, Frame: transport.None}
	first, before, lines := 0, 0, 0 // the present group's first frame, and the lines before it
	for i, f := range o.frames[:p.frames] {
		lines += f.rows
		if a.line > 0 && a.line <= lines {
			v.Frame = f.fsn
			v.Row = a.line - before
			o.refuse(first, v)
			return true
		}
		if f.ends {
			first = i + 1
			before = lines
		}
	}
	if p.groups > 1 {
		return false
	}
	if a.message != "" {
		v.Frame = o.frames[p.frames-1].fsn
	}
	v.Divisible = a.category == rejection.TooLarge
	o.refuse(0, v)
	return true
}
