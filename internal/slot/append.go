package slot

import (
	"errors"
	"fmt"
	"time"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/segment"
)

var (
	// ErrFull means that the slot has reached its cap. Acks will make room.
	ErrFull = segstore.ErrFull
	// ErrOversize means that no ack can make room for the open transaction.
	ErrOversize = errors.New("the transaction is larger than sf_max_total_bytes allows")

	errClosed = errors.New("the slot is closed")
)

// tail is what only the appender needs. Slot.appendMu guards it.
type tail struct {
	active      *logSegment // takes appends; nil until one is needed
	activeSince time.Time
	groupStart  boundary   // where the open group begins, or the next one will
	openOffsets []int      // of the open group's frames in groupStart's segment
	erasures    []*erasure // for frames that are out of the log but still on disk
	shared      bool       // someone else has had the slot meanwhile, and may have appended to active
	closed      bool

	bookmarkUnsettled bool // one may have been prepared, and neither counts nor is dropped
}

// hasRoom reports whether the active segment can take n more bytes.
func (t *tail) hasRoom(n int) bool { return t.active != nil && t.active.room() >= n }

// A Source is a frame waiting to be appended.
type Source interface {
	// Bound returns the most that Encode may append.
	Bound() int
	Rows() int64
	// Encode appends one QWP message to dst. Its symbols must continue the
	// slot's dictionary. It may be called again, and then appends the same.
	Encode(dst []byte) []byte
}

// commitFrame ends a transaction: it has no symbols, no tables and no defer flag.
type commitFrame struct{}

func (commitFrame) Bound() int  { return wire.HeaderSize + 2 }
func (commitFrame) Rows() int64 { return 0 }
func (commitFrame) Encode(dst []byte) []byte {
	dst = append(wire.AppendHeader(dst, wire.FlagDelta, 0), 0, 0)
	wire.Finish(dst)
	return dst
}

// commitRoom is left after every other frame, so that a transaction which fits
// can be committed in a full slot.
const commitRoom = segment.FrameOverhead + wire.HeaderSize + 2

// MaxFrame returns the size of the largest frame that an empty slot takes.
func (s *Slot) MaxFrame() int {
	return int(min(s.opts.MaxBytes, folder.MaxSegmentBytes)) - segment.HeaderSize - segment.FrameOverhead - commitRoom
}

// Append encodes a frame straight into the newest segment and returns its FSN.
// Unless the frame is deferred it completes a group, which cursors then see.
// After an error the frame is not in the slot. A full disk matches [vfs.IsFull].
func (s *Slot) Append(src Source, now time.Time) (int64, error) {
	return s.appendRestoring(src, commitRoom, now)
}

// Commit appends the frame that completes the open group, as Append would.
func (s *Slot) Commit(now time.Time) (int64, error) {
	return s.appendRestoring(commitFrame{}, 0, now)
}

// appendRestoring is append, once more if that finds a file missing.
func (s *Slot) appendRestoring(src Source, roomAfter int, now time.Time) (int64, error) {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	fsn, err := s.append(src, roomAfter, now)
	if err != nil && folder.IsMissing(err) {
		s.mustRestore.Store(true)
		fsn, err = s.append(src, roomAfter, now)
	}
	return fsn, explainFullDisk(s.dir, err)
}

// FitsInMemory reports whether appending a frame of at most bound bytes, with no
// new symbols, would at present only store to a mapping: it would make no system
// call, and wait for none.
func (s *Slot) FitsInMemory(bound int) bool {
	if s.opts.Volatile {
		return true
	}
	if s.opts.Durability == SyncEachGroup || s.mustRestore.Load() || !s.appendMu.TryLock() {
		return false
	}
	defer s.appendMu.Unlock()
	return s.tail.hasRoom(segment.FrameOverhead+bound+commitRoom) &&
		len(s.tail.erasures) == 0 && s.dictFiles.Holds(&s.log.dict.List)
}

// explainFullDisk adds the folder to an error that says only "no space".
func explainFullDisk(dir folder.Dir, err error) error {
	if err != nil && vfs.IsFull(err) {
		return fmt.Errorf("the disk that holds %s is full: %w", dir.Path, err)
	}
	return err
}

// append adds a frame, and leaves at least roomAfter bytes free in its segment.
// The caller holds s.appendMu.
func (s *Slot) append(src Source, roomAfter int, now time.Time) (int64, error) {
	t := &s.tail
	if t.closed {
		return 0, errClosed
	}
	if s.mustRestore.Load() {
		if err := s.restore(); err != nil {
			return 0, err
		}
	}
	if err := s.finishErasures(); err != nil {
		return 0, err
	}
	bound := src.Bound()
	if need := segment.FrameOverhead + bound + roomAfter; !t.hasRoom(need) {
		if err := s.rotate(need); err != nil {
			return 0, err
		}
	}
	if err := s.prepareBookmark(src); err != nil {
		return 0, err
	}
	seg := t.active
	start := seg.end()
	frame, err := s.writeFrame(seg, src, bound)
	if err != nil {
		return 0, err
	}

	amount := Amount{Rows: src.Rows(), Bytes: int64(frame.end - start.at.Offset)}
	// A group that must be durable is hidden from cursors until it is.
	syncFirst := frame.role == RoleEnds && s.opts.Durability == SyncEachGroup
	s.mu.Lock()
	fsn := s.log.addFrame(seg, frame.Landmark, amount)
	if frame.role == RoleEnds && !syncFirst {
		s.log.commit(seg, now)
	}
	s.mu.Unlock()
	if syncFirst {
		if err := s.syncAndCommit(start, now); err != nil {
			return 0, err
		}
	}

	if t.bookmarkUnsettled {
		_ = s.settleBookmark() // the frame is in; the next append or the next start tries again
	}

	// Note what a rollback would need.
	if frame.role == RoleEnds {
		t.groupStart = seg.end()
		t.openOffsets = t.openOffsets[:0]
	} else if t.groupStart.segment == seg || t.groupStart.segment == nil {
		t.openOffsets = append(t.openOffsets, start.at.Offset)
	}
	return fsn, nil
}

// A writtenFrame is a frame that is in a segment, but not yet in the log.
type writtenFrame struct {
	scan.Landmark
	end  int // the offset after it
	role Role
}

// writeFrame puts a frame after the last one of seg. Its symbols reach the dictionary
// files before its checksum makes it a frame. The caller holds s.appendMu.
func (s *Slot) writeFrame(seg *logSegment, src Source, bound int) (frame writtenFrame, err error) {
	block := seg.file.Writable()
	off := seg.Tip.Offset
	err = vfs.Guard(func() error {
		msg := src.Encode(segment.Reserve(block, off, bound))
		head, err := wire.ParseHead(msg)
		if err == nil && len(msg) > bound {
			err = fmt.Errorf("a frame of %d bytes exceeds its bound of %d", len(msg), bound)
		}
		if err == nil {
			err = s.extendDictionary(head)
		}
		if err != nil {
			clear(block[off:][:segment.FrameOverhead+bound]) // the next frame needs zeros
			return err
		}
		frame.end = segment.Seal(block, off, len(msg))
		frame.Landmark = scan.LandmarkAt(block, off)
		frame.role = scan.RoleOf(head.Flags)
		return nil
	})
	if errors.Is(err, vfs.ErrFault) {
		s.sealAndRelease() // the next append starts a new segment
		err = fmt.Errorf("write %s: %w", s.dir.Join(seg.Name), err)
	}
	return frame, err
}

// syncAndCommit makes the open group durable and then pending. If the sync fails,
// it takes the last frame, which begins at start, back out. The caller holds
// s.appendMu.
func (s *Slot) syncAndCommit(start boundary, now time.Time) error {
	seg := start.segment
	seg.file.Retain() // restoring the folder may seal it
	defer s.release(seg)
	if err := s.syncInFolder(seg); err != nil {
		// Erasing needs the disk to work. Clearing the mapping keeps the frame from
		// the next process even if the disk never does again.
		_ = vfs.Guard(func() error {
			clear(seg.file.Writable()[start.at.Offset:seg.Tip.Offset])
			return nil
		})
		return errors.Join(err, s.truncate(start, nil))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log.commit(seg, now)
	s.log.syncedBelow = s.log.committed + 1
	return nil
}

// syncInFolder is syncFrames that also makes sure that the folder has the frames of the active
// segment, seg. A sync of a file that has been removed succeeds. The caller holds s.appendMu.
func (s *Slot) syncInFolder(seg *logSegment) error {
	if err := s.restoreIfDisplaced(); err != nil {
		return err
	}
	s.mu.Lock()
	overwritten := seg.faulted
	s.mu.Unlock()
	if overwritten {
		return fmt.Errorf("%s has been overwritten", s.dir.Join(seg.Name))
	}
	return s.syncFrames()
}
