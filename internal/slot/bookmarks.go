package slot

import (
	"github.com/qferry/qferry/internal/slot/bookmark"
	"github.com/qferry/qferry/internal/symbols"
)

// prepareBookmark writes the bookmark that goes with the frame about to be appended, if the
// owner keeps any. The caller holds s.appendMu.
func (s *Slot) prepareBookmark(src Source) error {
	if s.opts.Bookmark == nil {
		return nil
	}
	if s.tail.bookmarkUnsettled {
		if err := s.settleBookmark(); err != nil {
			return err
		}
	}
	state := s.State()
	next, err := s.opts.Bookmark(state.Published, src.Rows())
	if err != nil {
		return err
	}
	next.Life, next.FSN = s.stamp().Life, state.Last+1
	// The frame is encoded twice. Were it in the segment before its bookmark is durable, a power
	// cut could leave part of it with nothing to show that its rows will be read again.
	next.CRC = bookmark.Checksum(src.Encode(make([]byte, 0, src.Bound())))
	s.tail.bookmarkUnsettled = true
	return bookmark.In(s.dir).Prepare(next)
}

// settleBookmark makes a prepared bookmark count if its frame is in the slot, and else drops it.
// The caller holds s.appendMu.
func (s *Slot) settleBookmark() error {
	err := bookmark.In(s.dir).Settle(func(next *bookmark.Bookmark) (bool, error) {
		return next.Life == s.stamp().Life && next.FSN <= s.Committed(), nil
	})
	s.tail.bookmarkUnsettled = err != nil
	return err
}

// recoverBookmark settles the bookmark that the last owner had prepared, if any, and notes in
// found if that had to be set aside. The slot is not shared yet.
func (s *Slot) recoverBookmark(found *Recovery) error {
	setAside, err := bookmark.In(s.dir).Recover(s.recoverBookmarkedFrame, s.opts.Bookmark != nil)
	if setAside != "" {
		found.Rebuilt = append(found.Rebuilt, setAside)
	}
	return err
}

// recoverBookmarkedFrame is the [bookmark.Verdict] on a frame of an earlier owner. In doubt
// it says no, as reading rows again is the lesser harm.
func (s *Slot) recoverBookmarkedFrame(next *bookmark.Bookmark) (bool, error) {
	if next.Life != s.stamp().Life {
		return false, nil
	}
	// If earlier frames are damaged too, they all stay for the owner to report.
	if next.FSN == s.Committed()+1 {
		return false, s.rollBackTornFrame()
	}
	if has, err := s.hasFrame(next); !has {
		return false, err
	}
	s.StartSyncing() // a process that was killed may have left the frame in the page cache alone
	return true, s.syncFrames()
}

// rollBackTornFrame removes what a power cut has left of a bookmark's frame. That is no loss, as
// its rows will be read again. An open transaction is another client's, and stays.
func (s *Slot) rollBackTornFrame() error {
	open, err := s.OpenGroup()
	if err != nil || open.Transaction {
		return err
	}
	return s.Rollback()
}

// hasFrame reports whether the slot has the very frame that a bookmark came with, pending
// or resolved. The slot is not shared yet.
func (s *Slot) hasFrame(b *bookmark.Bookmark) (has bool, err error) {
	if b.FSN > s.log.committed || s.log.find(b.FSN) == nil {
		return false, nil
	}
	err = s.Walk(b.FSN, b.FSN, func(f *Frame, _ *symbols.Dictionary) error {
		has = !f.Damaged && bookmark.Checksum(f.Data) == b.CRC
		return nil
	})
	return has, err
}
