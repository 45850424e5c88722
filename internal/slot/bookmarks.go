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

// recoverBookmark is settleBookmark for one that the last owner left. The slot is not shared yet.
func (s *Slot) recoverBookmark() error {
	return bookmark.In(s.dir).Settle(func(life folder.Life, fsn int64) (bool, error) {
		switch {
		case life != s.stamp().Life:
			return false, nil
		case fsn > s.Committed():
			// What a power cut has left of the frame is no loss, as its rows will be read again.
			return false, s.Rollback()
		}
		s.StartSyncing() // a process that was killed may have left the frame in the page cache alone
		return true, s.syncFrames()
	})
}
