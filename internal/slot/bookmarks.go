package slot

import (
	"github.com/qferry/qferry/internal/slot/bookmark"
	"github.com/qferry/qferry/internal/slot/folder"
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
	s.tail.bookmarkUnsettled = true
	return bookmark.In(s.dir).Prepare(next)
}

// settleBookmark makes a prepared bookmark count if its frame is in the slot, and else drops it.
// The caller holds s.appendMu.
func (s *Slot) settleBookmark() error {
	err := bookmark.In(s.dir).Settle(func(life folder.Life, fsn int64) (bool, error) {
		return life == s.stamp().Life && fsn <= s.Committed(), nil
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

// recoverBookmarkedFrame is the [bookmark.Verdict] on a frame of the last owner.
func (s *Slot) recoverBookmarkedFrame(life folder.Life, fsn int64) (bool, error) {
	committed := s.Committed()
	switch {
	case life != s.stamp().Life:
		return false, nil
	case fsn <= committed:
		s.StartSyncing() // a process that was killed may have left the frame in the page cache alone
		return true, s.syncFrames()
	case fsn == committed+1:
		// What a power cut has left of the frame is no loss, as its rows will be read again.
		return false, s.Rollback()
	}
	return false, nil // earlier frames are damaged too, which the owner must report
}
