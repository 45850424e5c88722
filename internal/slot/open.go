package slot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/segment"
)

// A Recovery says what opening a slot found, beyond its frames. Damaged frames
// are not in it: a cursor meets those.
type Recovery struct {
	// Unclean means that the last owner did not close the slot.
	Unclean bool
	// Rebuilt names damaged side files, whose loss costs no rows by itself.
	Rebuilt []string
	// Garbage lists files named like segments with no frame to be found in them.
	// Open renames them, and gives the new paths.
	Garbage []string
	// BareDictionary means that the dictionary had no checksums.
	BareDictionary bool
}

// Open locks the slot, waiting up to lockWait, and recovers it. It creates the
// slot if need be. An I/O error or a segment of an unknown version makes it
// fail; no other content does.
func Open(ctx context.Context, o Options, lockWait time.Duration) (*Slot, Recovery, error) {
	s := &Slot{Options: o, chores: make(chan struct{}, 1), epoch: uuid.New()}
	err := vfs.MkdirAll(o.FS, o.Dir)
	if err == nil {
		s.lock, err = takeLock(ctx, o.FS, o.Dir, lockWait)
	}
	if err != nil {
		return nil, Recovery{}, fmt.Errorf("open slot %s: %w", o.Dir, s.nameDisk(err))
	}
	if o.Volatile {
		s.mu.acked, s.mu.committed, s.mu.last = -1, -1, -1
		return s, Recovery{}, nil
	}
	v, stored, rec, err := s.read()
	if err == nil {
		err = s.repair(v, stored, &rec)
	}
	if err != nil {
		s.closeSideFiles()
		return nil, Recovery{}, errors.Join(fmt.Errorf("open slot %s: %w", o.Dir, s.nameDisk(err)), s.lock.Close())
	}
	s.addChore()
	return s, rec, nil
}

// Inspect opens a slot for cursors alone. It takes no lock and writes nothing,
// so it is safe while a sender holds the slot, which held reports.
func Inspect(fs vfs.FS, dir string) (s *Slot, rec Recovery, held bool, err error) {
	var v *survey
	// A sender that comes, goes or rolls back meanwhile can spoil a reading.
	for try, settled := 0, false; try < 4 && !settled; try++ {
		s = &Slot{Options: Options{FS: fs, Dir: dir}, readOnly: true}
		if s.live, err = fs.Locked(s.path(lockName)); vfs.IgnoreMissing(err) != nil {
			break
		}
		v, _, rec, err = s.read()
		held, _ = fs.Locked(s.path(lockName))
		settled = held == s.live && (err == nil || !held)
	}
	if err != nil {
		return nil, rec, false, fmt.Errorf("inspect slot %s: %w", dir, err)
	}
	s.MaxBytes = v.journal.maxBytes
	if s.live { // what is being written looks torn
		rec.Unclean, rec.Rebuilt, rec.Garbage = false, nil, nil
	}
	return s, rec, s.live, nil
}

func (s *Slot) read() (*survey, storedDict, Recovery, error) {
	v, err := s.survey()
	if err == nil {
		err = s.load(v)
	}
	if err != nil {
		return nil, storedDict{}, Recovery{}, err
	}
	if len(v.files) == 0 { // FSNs and symbols start afresh
		return v, storedDict{}, Recovery{Unclean: v.journal.unclean(), Garbage: v.garbage}, nil
	}
	if v.ours {
		s.epoch = v.journal.epoch
	}
	stored, bare, err := s.loadSymbols(v)
	rec := Recovery{Unclean: v.journal.unclean(), Garbage: v.garbage, BareDictionary: bare}
	_, inheritedOK := parseInherited(v.sideFiles[inheritedName])
	for name, damaged := range map[string]bool{
		indexName: v.journal.damaged, watermarkName: v.watermark.damaged, manifestName: v.manifest.damaged,
		dictName: stored.damaged[0], mirrorName: stored.damaged[1],
		inheritedName: !inheritedOK && v.sideFiles[inheritedName] != nil,
	} {
		if damaged {
			rec.Rebuilt = append(rec.Rebuilt, name)
		}
	}
	slices.Sort(rec.Rebuilt)
	return v, stored, rec, err
}

// repair brings the files into line with what read decided. It can be cut
// short at any point and run again.
func (s *Slot) repair(v *survey, stored storedDict, rec *Recovery) error {
	if err := s.setAside(v, rec); err != nil {
		return err
	}
	// An empty segment that the index lists would be missed, so it goes last.
	listed := func(name string) bool { return v.journal.segs[nameKey(name)].kind != 0 }
	if err := s.removeFiles(slices.DeleteFunc(slices.Clone(v.unused), listed)...); err != nil {
		return err
	}
	if v.foreign() {
		if err := s.removeFiles(mirrorName); err != nil {
			return err
		}
	}
	// Segments that the last owner removed must stay away from here on.
	if err := s.FS.SyncDir(s.Dir); err != nil {
		return err
	}
	if err := s.storeInherited(v.sideFiles[inheritedName]); err != nil {
		return err
	}
	if len(v.files) == 0 {
		// Its records would be about other frames with the same numbers.
		if err := s.removeFiles(indexName); err != nil {
			return err
		}
	}
	if err := s.openWatermark(v.watermark); err != nil {
		return err
	}

	s.dictFile = &dictFile{slot: s, count: -1}
	if stored.inStep {
		// The last owner's final sync may have failed.
		s.dictFile.count, s.dictFile.size, s.dictFile.syncFailed = stored.list.Len(), stored.size, true
	}
	_ = s.dictFile.store(&s.mu.dict.List) // a full disk must not stop acks; the first append tries again
	if err := s.dropManifest(v); err != nil {
		return err
	}

	s.spares.number = v.number
	if s.durable() { // the last owner may never have synced
		s.mu.unsynced = slices.DeleteFunc(slices.Clone(s.mu.segs), func(g *seg) bool { return g.name == "" })
	}
	s.resumeNewest(v)
	s.index = &index{slot: s}
	s.index.compact()
	err := s.index.settle()
	if err == nil {
		err = s.removeFiles(slices.DeleteFunc(v.unused, func(name string) bool { return !listed(name) })...)
	}
	if err != nil {
		s.seal()
		s.releaseSealed(0)
	}
	return err
}

func (s *Slot) setAside(v *survey, rec *Recovery) error {
	rec.Garbage = slices.Clone(rec.Garbage)
	for i, name := range v.garbage {
		aside, err := s.asideName(name)
		if err == nil {
			err = s.FS.Rename(s.path(name), aside)
		}
		if err != nil {
			return err
		}
		rec.Garbage[i] = aside
	}
	// These are copied, as what is intact in them counts until it is replaced.
	for _, name := range rec.Rebuilt {
		aside, err := s.asideName(name)
		if err == nil {
			err = vfs.WriteAtomic(s.FS, aside, v.sideFiles[name])
		}
		if err != nil && !vfs.IsFull(err) {
			return err
		}
	}
	return nil
}

func (s *Slot) storeInherited(stored []byte) error {
	if len(s.mu.inherited) == 0 {
		return s.removeFiles(inheritedName)
	}
	if data := encodeInherited(s.mu.inherited); !bytes.Equal(data, stored) {
		return vfs.WriteAtomic(s.FS, s.path(inheritedName), data)
	}
	return nil
}

// dropManifest turns another client's slot into the form with no manifest, which
// every client reads. A manifest that we did not keep up would mislead them.
func (s *Slot) dropManifest(v *survey) error {
	const flagsOffset = 5
	for _, f := range v.files {
		if !f.flagged {
			continue
		}
		file, err := s.FS.Open(s.path(f.name), vfs.Write)
		if err != nil {
			return err
		}
		if _, err = file.WriteAt([]byte{0}, flagsOffset); err == nil {
			err = file.Sync()
		}
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return s.removeFiles(manifestName)
}

// resumeNewest goes on appending to the newest segment if it is ours and in
// perfect order, so that restarts do not each cost a segment. Any other is left
// sealed: bytes of a torn frame are then never overwritten in part.
func (s *Slot) resumeNewest(v *survey) {
	if len(v.files) == 0 {
		return
	}
	f := v.files[len(v.files)-1]
	if f.record == nil || !f.header || f.scan == nil || len(f.gaps) > 0 || f.used != f.scan.end ||
		f.size > maxSegmentBytes || f.size-int64(f.used) < commitRoom+segment.FrameOverhead {
		return
	}
	file, mapping, err := s.mapForWriting(f.name, vfs.Write, f.size)
	if err == nil {
		f.file, f.mapping, f.refs, f.sealed = file, mapping, 1, false
		f.syncFailed = true // the last owner's may have
		s.w.active = &f.seg
	}
}
