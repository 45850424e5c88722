package slot

import (
	"errors"
	"fmt"

	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/segment"
)

// The watermark and the manifest have two records, at 0 and half-way:
//
//	magic | u32 1 | i64 generation | i64 value | 36 bytes | u32 CRC-32C
//
// The valid one with the higher generation counts. We write the watermark to
// both, so that losing either loses nothing. Older clients wrote a 128-byte
// file of the same kind, or 16 bytes with no checksum:
//
//	"AKW1" | u32 0 | i64 value
const (
	watermarkMagic = "AKW1"
	manifestMagic  = "SFM1"
	pairSize       = 8192
	pairRecord     = 64
	plainSize      = 16
)

// A pair is what a watermark or manifest file holds.
type pair struct {
	value, generation int64
	valid             bool
	damaged           bool // some of it is neither a record nor zeros
	size              int
}

func parsePair(magic string, data []byte) pair {
	p := pair{size: len(data)}
	switch len(data) {
	case plainSize:
		p.value = int64(le.Uint64(data[8:]))
		p.valid = string(data[:4]) == magic && le.Uint32(data[4:]) == 0 && p.value >= -1 && p.value <= maxFSN
	case 2 * pairRecord, pairSize:
		for _, off := range []int{0, len(data) / 2} {
			rec := data[off : off+pairRecord]
			generation, value := int64(le.Uint64(rec[8:])), int64(le.Uint64(rec[16:]))
			if string(rec[:4]) != magic || le.Uint32(rec[4:]) != 1 || !stamped(rec) || value < -1 || value > maxFSN {
				p.damaged = p.damaged || segment.Used(rec) > 0
			} else if generation > p.generation {
				p.value, p.generation, p.valid = value, generation, true
			}
		}
	}
	p.damaged = p.damaged || !p.valid && segment.Used(data) > 0
	return p
}

// putWatermark writes generations after+1 and after+2.
func putWatermark(file []byte, after, fsn int64) {
	for g := after + 1; g <= after+2; g++ {
		rec := file[g&1*pairSize/2:][:pairRecord]
		copy(rec, watermarkMagic)
		le.PutUint32(rec[4:], 1)
		le.PutUint64(rec[8:], uint64(g))
		le.PutUint64(rec[16:], uint64(fsn))
		stamp(rec)
	}
}

// A watermark is the mapped watermark file. Its blocks are reserved, so acks
// are recorded on a full disk too. A nil watermark records nothing.
type watermark struct {
	// These change under both Slot.syncing and Slot.mu. They are nil while
	// there is no room for the file.
	file    vfs.File
	mapping vfs.Mapping

	generation int64 // guarded by Slot.mu
	faulted    bool  // likewise
	synced     int64 // a generation; guarded by Slot.syncing
}

// openWatermark maps the file, after replacing it durably unless it is right
// already: a value that recovery ignored must never come into range later. On a
// full disk the slot does without, until acks have made room.
func (s *Slot) openWatermark(found pair) error {
	const exhausted = 1 << 62
	s.mark = &watermark{}
	usable := found.valid && !found.damaged && found.size == pairSize && found.value == s.mu.acked && found.generation <= exhausted
	if usable {
		s.mark.generation = found.generation
	}
	err := s.mapWatermark(!usable)
	switch {
	case !vfs.IsFull(err):
		return err
	case found.valid && found.value <= s.mu.acked:
		return nil
	}
	return errors.Join(s.removeFiles(watermarkName), s.FS.SyncDir(s.Dir))
}

func (s *Slot) mapWatermark(replace bool) error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	w := s.mark
	s.mu.Lock()
	old, acked := *w, s.mu.acked
	w.file, w.mapping, w.faulted = nil, nil, false
	s.mu.Unlock()
	old.close()
	if replace {
		data := make([]byte, pairSize)
		putWatermark(data, old.generation, acked)
		if err := vfs.WriteAtomic(s.FS, s.path(watermarkName), data); err != nil {
			return err
		}
	}
	file, mapping, err := s.mapForWriting(watermarkName, vfs.Write, pairSize)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w.file, w.mapping = file, mapping
	return w.store(s.mu.acked) // dirties pages that a failed sync may have left clean
}

// mendWatermark makes a new file if there is none or its mapping has faulted.
func (s *Slot) mendWatermark() error {
	s.mu.Lock()
	broken := s.mark != nil && (s.mark.mapping == nil || s.mark.faulted)
	s.mu.Unlock()
	if !broken {
		return nil
	}
	if err := s.mapWatermark(true); !vfs.IsFull(err) {
		return err
	}
	return nil
}

// mapForWriting opens a file, reserves its blocks and only then maps it.
func (s *Slot) mapForWriting(name string, mode vfs.Mode, size int64) (vfs.File, vfs.Mapping, error) {
	f, err := s.FS.Open(s.path(name), mode)
	if err != nil {
		return nil, nil, err
	}
	var m vfs.Mapping
	if err = f.Reserve(size); err == nil {
		m, err = f.Map(int(size))
	}
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return f, m, nil
}

// store needs Slot.mu.
func (w *watermark) store(fsn int64) error {
	if w == nil || w.mapping == nil {
		return nil
	}
	err := vfs.Guard(func() error {
		putWatermark(w.mapping.Bytes(), w.generation, fsn)
		return nil
	})
	w.generation += 2
	if err != nil {
		w.faulted = true
		return fmt.Errorf("write %s: %w", watermarkName, err)
	}
	return nil
}

// syncWatermark needs s.syncing.
func (s *Slot) syncWatermark() error {
	w := s.mark
	s.mu.Lock()
	generation := w.generation
	s.mu.Unlock()
	if generation == w.synced || w.mapping == nil {
		return nil
	}
	if err := errors.Join(w.mapping.Flush(), w.file.Sync()); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		return errors.Join(err, w.store(s.mu.acked)) // makes the pages dirty again
	}
	w.synced = generation
	return nil
}

func (w *watermark) close() {
	if w != nil && w.mapping != nil {
		_ = w.mapping.Close()
		_ = w.file.Close()
	}
}
