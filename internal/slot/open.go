package slot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/recovery"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/segstore"
	"github.com/qferry/qferry/internal/vfs"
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
	// Stale names side files that are about other frames than the slot's, and are not believed.
	Stale []string
	// Strays hold frames that are not the slot's. Open moves them out of the way.
	Strays []Strays
	// BareDictionary means that the dictionary had no checksums.
	BareDictionary bool
	// StillCompacted is why compacted files remain in a slot that is not to have any.
	StillCompacted error
}

// Strays are segments that have been copied into a slot: one alone, or those of another life.
type Strays struct {
	Files []recovery.Stray
	// OtherLife means that they make a slot of their own.
	OtherLife bool
	// Path is where Open has put them: the folder of that slot, or else the one file.
	Path string
}

// Rows counts their rows, but for copies of the slot's own.
func (s Strays) Rows() (n int64) {
	for _, file := range s.Files {
		n += file.Rows
	}
	return n
}

// recoveryOf returns the part of a plan that the slot's owner should report.
func recoveryOf(plan *recovery.Plan) Recovery {
	r := Recovery{Unclean: plan.Unclean, Garbage: slices.Clone(plan.Repairs.Garbage), BareDictionary: plan.BareDictionary}
	for _, file := range plan.Repairs.Damaged {
		r.Rebuilt = append(r.Rebuilt, file.Name)
	}
	r.Stale = plan.Repairs.Stale
	for _, other := range plan.Repairs.OtherLives {
		r.Strays = append(r.Strays, Strays{Files: other.Segments, OtherLife: true})
	}
	for _, stray := range plan.Repairs.Strays {
		r.Strays = append(r.Strays, Strays{Files: []recovery.Stray{stray}})
	}
	return r
}

// Open locks the slot, waiting up to lockWait, and recovers it. It creates the
// slot if need be. An I/O error or a segment of an unknown version makes it
// fail; no other content does.
func Open(ctx context.Context, o Options, lockWait time.Duration) (*Slot, Recovery, error) {
	dir := folder.Dir{FS: o.FS, Path: o.Dir}
	describe := func(err error) error { return fmt.Errorf("open slot %s: %w", o.Dir, explainFullDisk(dir, err)) }
	lock, err := takeLock(ctx, dir, lockWait)
	if err != nil {
		return nil, Recovery{}, describe(err)
	}
	s, found, err := openLocked(dir, o)
	if err != nil {
		return nil, Recovery{}, errors.Join(describe(err), lock.Close())
	}
	s.fileLock = lock
	if !o.Compact {
		found.StillCompacted = s.expandAll(ctx)
	}
	return s, found, nil
}

// openLocked recovers a slot whose lock is held. After an error it has left no
// file open.
func openLocked(dir folder.Dir, o Options) (*Slot, Recovery, error) {
	if o.Volatile {
		o.Durability = SyncNever
		return newSlot(dir, o, recovery.EmptyPlan(), uuid.New()), Recovery{}, nil
	}
	plan, err := recovery.Read(dir, false)
	if err != nil {
		return nil, Recovery{}, err
	}
	if !plan.Continues {
		plan.Life = o.newLife()
		plan.NextNumber = plan.Life.FirstNumber()
	}
	found := recoveryOf(plan)
	if err := repairFolder(dir, plan, &found); err != nil {
		return nil, Recovery{}, err
	}
	epoch := plan.Epoch
	if epoch == uuid.Nil {
		epoch = uuid.New()
	}
	s := newSlot(dir, o, plan, epoch)
	err = s.startWriting(plan)
	if err == nil {
		err = s.recoverBookmark(&found)
	}
	if err != nil {
		s.sealAndRelease()
		s.closeSideFiles()
		return nil, Recovery{}, err
	}
	s.signalChore()
	return s, found, nil
}

// Inspect opens a slot for cursors alone. It takes no lock and writes nothing,
// so it is safe while a sender holds the slot, which held reports.
func Inspect(fs vfs.FS, dir string) (s *Slot, rec Recovery, held bool, err error) {
	slotDir := folder.Dir{FS: fs, Path: dir}
	plan, held, err := readUnlocked(slotDir)
	if err != nil {
		return nil, Recovery{}, false, fmt.Errorf("inspect slot %s: %w", dir, err)
	}
	s = newSlot(slotDir, Options{FS: fs, Dir: dir, MaxBytes: plan.MaxBytes}, plan, plan.Epoch)
	s.inspected = true
	s.live = held
	if held { // what is being written looks torn, so no damage is reported
		return s, Recovery{BareDictionary: plan.BareDictionary}, true, nil
	}
	return s, recoveryOf(plan), false, nil
}

// readUnlocked reads a slot that a sender may hold. One that comes, goes or rolls
// back meanwhile can spoil a reading, so it tries a few times.
func readUnlocked(dir folder.Dir) (plan *recovery.Plan, held bool, err error) {
	for tries := 0; tries < 4 || errors.Is(err, recovery.ErrCompacting) && tries < 100; tries++ {
		held, err = isHeld(dir)
		if vfs.IgnoreMissing(err) != nil {
			break
		}
		plan, err = recovery.Read(dir, held)
		heldAfter, _ := isHeld(dir)
		if heldAfter == held && (err == nil || !held) {
			break
		}
	}
	return plan, held, err
}

// newSlot returns a slot in the state that plan describes, ready to be read. It
// does no I/O.
func newSlot(dir folder.Dir, o Options, plan *recovery.Plan, epoch uuid.UUID) *Slot {
	storeOptions := segstore.Options{SegmentBytes: o.SegmentBytes, MaxBytes: o.MaxBytes, Reserve: o.Reserve}
	s := &Slot{
		opts: o, dir: dir, epoch: epoch, chores: make(chan struct{}, 1),
		store: segstore.New(dir, storeOptions, plan.NextNumber), fence: segstore.Fence{Dir: dir, Present: plan.Fenced},
		log: logState{
			acked: plan.Acked, committed: plan.Committed, last: plan.Last, pending: plan.Pending, open: plan.Open,
			life: plan.Life, dict: plan.Dictionary, inherited: plan.Inherited,
		},
	}
	for _, layout := range plan.Segments {
		seg := s.adopt(layout)
		s.log.segments = append(s.log.segments, seg)
		if s.syncs() && !seg.Missing() && !seg.file.Compacted() { // the last owner may never have synced
			s.log.unsynced = append(s.log.unsynced, seg)
		}
	}
	s.log.markUncompactable()
	if start := plan.OpenStart; len(plan.Segments) > 0 {
		s.tail.groupStart = boundary{s.log.segments[start.Segment], start.At}
		s.tail.openOffsets = start.Offsets
	}
	return s
}

// adopt returns a sealed segment for an existing file, and counts its size.
func (s *Slot) adopt(layout scan.Layout) *logSegment {
	seg := &logSegment{Layout: layout, sealed: true}
	if segstore.IsCompacted(layout.Name) {
		seg.file = s.store.AdoptCompacted(layout.Name, layout.Size, layout.LargestGroup)
	} else {
		seg.file = s.store.Adopt(layout.Name, layout.Size)
		seg.file.Identify(segstore.IdentityOf(&layout))
	}
	return seg
}
