package slot

import (
	"errors"
	"fmt"

	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/vfs"
)

type (
	// A Frame is one intact frame, or the remains of one or more damaged ones.
	Frame = scan.Frame
	// An Amount measures a run of frames.
	Amount = scan.Amount
	// A Role says how a frame stands in its group.
	Role = scan.Role
)

// The roles of a frame.
const (
	RoleUnknown = scan.RoleUnknown // it is too damaged to tell
	RoleEnds    = scan.RoleEnds    // it commits its group
	RoleDefers  = scan.RoleDefers  // a later frame commits it
)

var (
	// errTrimmed means that a cursor has fallen behind the watermark.
	errTrimmed = errors.New("the frame has left the slot")
	// errOverwritten counts as a memory fault, as the cure is the same: the file is mapped
	// afresh, which hides the frames that are not its own.
	errOverwritten = fmt.Errorf("it has been overwritten: %w", vfs.ErrFault)
	// errStop ends a walk early, and is not returned from it.
	errStop = errors.New("stop")
)

// A Cursor reads frames in order. One goroutine at a time may use it. It keeps one
// segment mapped, or one block of a compacted file in memory, until it reaches the
// end of that or is paused.
type Cursor struct {
	slot      *Slot
	readsOpen bool  // it goes on into the open group
	through   int64 // if it does, the last frame that is of interest
	want      int64 // the next frame to return
	limit     int64 // frames below it may be read without asking the slot

	segment  *logSegment // the one that reader is in, also while paused
	retained bool        // the cursor holds a reference to segment
	block    *block      // the part of segment that reader is in; nil if that is mapped whole
	created  int64       // as in the header of a segment that is mapped whole
	reader   scan.Reader
	dict     symbols.Dictionary // for the frames below limit
	hinted   bool               // leaveHint has been called
}

// Cursor returns a cursor over the whole groups from frame fsn on.
func (s *Slot) Cursor(fsn int64) *Cursor { return &Cursor{slot: s, want: fsn} }

// Dictionary returns the dictionary in force for the frame last returned.
func (c *Cursor) Dictionary() *symbols.Dictionary { return &c.dict }

// Pause lets go of the mapping. The cursor may be used again, or dropped.
func (c *Cursor) Pause() {
	if c.retained {
		c.slot.release(c.segment)
	}
	c.retained = false
	c.block = nil
	c.reader.Data = nil
	c.reader.Found = nil
	c.limit = 0
}

// Next returns the next frame, or nil if there is none yet. Call it inside
// [vfs.Guard]. An error is a failure to read, never evidence of damage.
func (c *Cursor) Next() (*Frame, error) {
	for {
		if c.want >= c.limit {
			if more, err := c.refresh(); !more {
				return nil, err
			}
		}
		if c.block == nil && isOverwritten(c.reader.Data, c.created) {
			return nil, errOverwritten
		}
		if !c.hinted && c.block == nil && c.reader.Base+c.reader.At.Frames == c.want {
			c.leaveHint()
		}
		f := c.reader.Step()
		if f == nil {
			c.rescan()
			f = c.reader.Step()
		}
		if f == nil {
			return nil, fmt.Errorf("%s changes while it is read", c.slot.dir.Join(c.segment.Name))
		}
		if f.To < c.want || f.To < f.From {
			continue // it is before want, or a gap that hides no frame
		}
		f.From = max(f.From, c.want) // a gap may be partly resolved
		if f.Damaged && !c.slot.live {
			c.fitGap(f)
		}
		c.want = f.To + 1
		if c.slot.live && c.reader.Data == nil {
			continue // the slot's owner has delivered and removed the segment
		}
		return f, nil
	}
}

// isOverwritten reports whether another file has been copied over a segment since it was mapped as
// data, which may be nil. created is from [segstore.Segment.Created]. Call it inside [vfs.Guard].
func isOverwritten(data []byte, created int64) bool {
	return data != nil && !scan.Alike(scan.CreatedIn(data), created)
}

// fitGap corrects a gap that reaches the end of its segment. That of a missing file ends where
// the cursor does. One that is the next to be resolved is measured by what is left to resolve,
// as the segment's own counts include frames that have been.
func (c *Cursor) fitGap(f *Frame) {
	c.slot.mu.Lock()
	defer c.slot.mu.Unlock()
	l := &c.slot.log
	if f.To != c.segment.End()-1 {
		return
	}
	if c.reader.Data == nil && c.readsOpen {
		f.To = min(f.To, max(f.From, c.through))
	} else if c.reader.Data == nil {
		f.To = min(f.To, l.committed)
	}
	if amount, ok := l.amountThrough(f.To); ok && f.From == l.acked+1 {
		f.Amount = amount
	}
}

// refresh finds out what more there is to read, maps it and moves c.limit.
func (c *Cursor) refresh() (more bool, err error) {
	s := c.slot
	s.mu.Lock()
	last := s.log.committed
	if c.readsOpen {
		last = s.log.last
	}
	loaded := c.retained && c.want < c.loadedEnd()
	s.mu.Unlock()
	if c.want > last {
		c.Pause()
		return false, nil
	}
	if !loaded {
		c.Pause()
		if err := c.load(); err != nil {
			return false, err
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if c.block == nil {
		c.reader.Limit(c.segment.Tip.Offset)
		c.reader.Gaps = c.segment.Gaps
	}
	dict, dictEnd := s.log.dictionaryAt(c.want)
	c.dict = dict
	c.limit = min(c.loadedEnd(), last+1, dictEnd)
	return true, nil
}

// loadedEnd returns the FSN after the last frame that the cursor has in memory. The
// caller holds Slot.mu.
func (c *Cursor) loadedEnd() int64 {
	if c.block != nil {
		return min(c.block.end, c.segment.End())
	}
	return c.segment.End()
}

// load takes a reference to the segment that holds c.want, and puts the reader at or
// before that frame. The reader has no bytes if the file is missing or empty.
func (c *Cursor) load() error {
	s := c.slot
	s.mu.Lock()
	seg := s.log.find(c.want)
	if seg == nil {
		s.mu.Unlock()
		return errTrimmed
	}
	seg.file.Retain() // inside the lock, where a trim looks for references
	s.mu.Unlock()
	data, found, block, err := s.readSegment(seg, c.want)
	if err != nil {
		s.release(seg)
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	resumes := seg == c.segment && c.reader.Base == seg.Base
	c.segment = seg
	c.retained = true
	c.block = block
	if block != nil {
		c.reader = block.reader
		return nil
	}
	if !resumes {
		c.reader = scan.Reader{Name: seg.Name, Base: seg.Base, At: scan.Start()}
		if seg.hint.Offset != 0 && seg.Base+seg.hint.Frames <= c.want {
			c.reader.At = seg.hint
		}
	}
	c.created = seg.file.Created()
	c.reader.Data = data
	c.reader.Found = found
	return nil
}

// readSegment returns either all of a segment's bytes, as [segstore.Segment.Load] does, or the
// block of it that holds fsn. It returns neither if the file is missing or empty. The caller
// holds a reference.
func (s *Slot) readSegment(seg *logSegment, fsn int64) (data, found []byte, b *block, err error) {
	if seg.file.Compacted() {
		b, err = s.loadBlock(seg, fsn)
	} else {
		data, found, err = seg.file.Load()
	}
	if s.inspected && data == nil && b == nil && err == nil {
		b, err = s.findMovedBlock(seg, fsn)
	}
	return data, found, b, err
}

// rescan finds the damage in the cursor's segment, shares that with other cursors,
// and returns to the segment's start.
func (c *Cursor) rescan() {
	s := c.slot
	s.mu.Lock()
	tip := c.segment.Tip
	s.mu.Unlock()
	c.reader.Rescan(tip)
	s.mu.Lock()
	c.segment.Gaps = c.reader.Gaps
	c.segment.hint = scan.Position{}
	s.mu.Unlock()
}

// leaveHint saves later cursors the walk from the segment's start to this one's
// first frame. They start at or after the watermark, so a later place is no use.
func (c *Cursor) leaveHint() {
	c.hinted = true
	c.slot.mu.Lock()
	defer c.slot.mu.Unlock()
	if c.want <= c.slot.log.acked+1 {
		c.segment.hint = c.reader.At
	}
}

// Explain adds the file's name to a memory fault that [vfs.Guard] caught while
// the cursor was in use. The segment takes no more appends, so that it is
// mapped afresh, at its real size, when it is next read.
func (c *Cursor) Explain(err error) error {
	if !errors.Is(err, vfs.ErrFault) || c.segment == nil {
		return err
	}
	c.slot.mu.Lock()
	c.segment.faulted = true
	c.slot.mu.Unlock()
	c.slot.signalChore()
	return fmt.Errorf("read %s: %w", c.slot.dir.Join(c.segment.Name), err)
}

// A Visitor is shown frames, inside [vfs.Guard], with their dictionary.
type Visitor func(*Frame, *symbols.Dictionary) error

// walk shows visit each frame until there are no more or it returns an error. It
// leaves the cursor paused.
func (c *Cursor) walk(visit Visitor) error {
	defer c.Pause()
	err := vfs.Guard(func() error {
		for {
			f, err := c.Next()
			if f == nil {
				return err
			}
			if err := visit(f, &c.dict); err != nil {
				return err
			}
		}
	})
	if errors.Is(err, errStop) {
		return nil
	}
	return c.Explain(err)
}

// Walk visits the frames from from to to, which may lie in the open group.
func (s *Slot) Walk(from, to int64, visit Visitor) error {
	if to < from {
		return nil
	}
	c := &Cursor{slot: s, want: from, readsOpen: true, through: to}
	return c.walk(func(f *Frame, dict *symbols.Dictionary) error {
		if f.From > to { // a live owner has removed those before it
			return errStop
		}
		if err := visit(f, dict); err != nil || f.To < to {
			return err
		}
		return errStop
	})
}
