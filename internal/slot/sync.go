package slot

import (
	"errors"
	"fmt"
	"slices"

	"github.com/qferry/qferry/internal/vfs"
)

// Sync makes every frame appended so far, and the watermark, survive a power
// cut. It does nothing with sf_durability=memory.
func (s *Slot) Sync() error {
	if !s.durable() {
		return nil
	}
	err := s.syncFrames()
	s.syncing.Lock()
	defer s.syncing.Unlock()
	return errors.Join(err, s.syncWatermark())
}

// syncFrames syncs the symbols, then the frames, then the folder.
func (s *Slot) syncFrames() (err error) {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	// Extents are taken first: the dictionary then covers every frame in them.
	var buf [4]position
	tips := buf[:0]
	s.mu.Lock()
	for _, g := range s.mu.unsynced {
		if g.synced < g.used {
			tips = append(tips, g.tip())
		}
	}
	dirChanged := s.mu.dirChanged
	s.mu.dirChanged = false
	s.mu.Unlock()

	err = s.dictFile.sync()
	for _, tip := range tips {
		if err == nil {
			err = s.syncSegment(tip.seg, tip.off)
		}
	}
	if err == nil && dirChanged {
		err = s.FS.SyncDir(s.Dir)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.mu.unsynced = slices.DeleteFunc(s.mu.unsynced, func(g *seg) bool { return g.sealed && g.synced >= g.used })
	if err != nil {
		s.mu.dirChanged = s.mu.dirChanged || dirChanged
		return fmt.Errorf("sync %s: %w", s.Dir, err)
	}
	return nil
}

func (s *Slot) syncSegment(g *seg, end int) (err error) {
	s.mu.Lock()
	f, m, from, failed := g.file, g.mapping, g.synced, g.syncFailed
	if f != nil {
		g.refs++
	}
	s.mu.Unlock()
	if f != nil {
		defer s.release(g)
		err = m.Flush()
	} else {
		if f, err = s.FS.Open(s.path(g.name), vfs.Write); missing(err) {
			return nil // trimmed meanwhile
		} else if err != nil {
			return err
		}
		defer f.Close()
	}
	if err == nil && failed {
		err = redirty(f, int64(from), int64(end))
	}
	if err == nil {
		err = f.Sync()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		g.syncFailed = true
		return err
	}
	g.synced, g.syncFailed = end, false
	return nil
}

// redirty writes a range over itself. A failed fsync may leave its pages marked
// clean, and a later one would then pass over them.
func redirty(f vfs.File, from, to int64) error {
	size, err := f.Size()
	if err != nil {
		return err
	}
	buf := make([]byte, 64<<10)
	for to = min(to, size); from < to; from += int64(len(buf)) {
		part := buf[:min(int64(len(buf)), to-from)]
		if _, err := f.ReadAt(part, from); err != nil {
			return err
		}
		if _, err := f.WriteAt(part, from); err != nil {
			return err
		}
	}
	return nil
}
