package segstore

import (
	"sync"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/vfs"
)

// A Segment is one segment file. Its bytes are in memory while anyone holds a
// reference to it, and may be touched only inside [vfs.Guard].
//
// It is safe for concurrent use, except that calls of Sync, Rewind and Zero must
// not overlap.
type Segment struct {
	dir  *folder.Dir
	name string // "" if the file is missing
	size int64
	// largestGroup bounds the bytes of any one group in the file.
	largestGroup int64

	// mu guards the fields below. It is never held across a system call.
	mu         sync.Mutex
	refs       int
	mapped     folder.Mapped // zero while refs is 0
	own        []byte        // the bytes of a mapping for reading, with strays hidden
	ownCreated int64         // what their header said when the strays were hidden
	id         Identity
	synced     int  // bytes known to be durable
	syncFailed bool // the bytes after synced must be written again
}

// Name returns the name of the segment's file.
func (s *Segment) Name() string { return s.name }

// Size returns the size of the segment's file.
func (s *Segment) Size() int64 { return s.size }

// Reopen makes an adopted segment writable, and takes a reference to it. Nobody
// else may be using the segment.
func (s *Segment) Reopen() error {
	mapped, err := s.dir.MapForWriting(s.name, vfs.Write, s.size)
	if err != nil {
		return err
	}
	s.mapped = mapped
	s.refs = 1
	s.syncFailed = true // the last owner's final sync may have failed
	return nil
}

// Writable returns the bytes to append to. Only the holder of the reference from
// [Store.Create] or [Segment.Reopen] may call it, and needs no lock: the mapping
// cannot change until that reference is released.
func (s *Segment) Writable() []byte { return s.mapped.Mapping.Bytes() }

// Retain takes a reference to the segment. It never waits for the disk.
func (s *Segment) Retain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refs++
}

// Identify says how to tell the segment's bytes from strays, from the next time that it is
// mapped.
func (s *Segment) Identify(id Identity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.id = id
}

// ExpectPageMap notes that the segment may have a page map from now on.
func (s *Segment) ExpectPageMap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.id.HasPageMap = true
}

func (s *Segment) identity() Identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.id
}

// Loaded is Load for a segment that is in memory. For any other it returns nil.
func (s *Segment) Loaded() (own, found []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mapped.Mapping == nil {
		return nil, nil
	}
	found = s.mapped.Mapping.Bytes()
	if s.own == nil { // it is mapped for writing
		return found, found
	}
	return s.own, found
}

// Load returns the segment's bytes for reading, with stray frames hidden and as they were
// found. Both are nil if its file is missing or empty. The caller holds a reference, and the
// bytes last as long as that.
func (s *Segment) Load() (own, found []byte, err error) {
	if own, found := s.Loaded(); own != nil {
		return own, found, nil
	}
	fresh, err := mapForReading(*s.dir, s.name)
	if err != nil || fresh == nil {
		return nil, nil, err
	}
	id := s.identity()
	var created int64
	err = vfs.Guard(func() (err error) {
		own, err = id.hideStrays(*s.dir, fresh.Bytes())
		created = scan.CreatedIn(own)
		return err
	})

	s.mu.Lock()
	keep := err == nil && s.mapped.Mapping == nil // another reader may have been quicker
	if keep {
		s.mapped.Mapping = fresh
		s.own = own
		s.ownCreated = created
	}
	s.mu.Unlock()
	if !keep {
		_ = fresh.Close()
	}
	own, found = s.Loaded()
	return own, found, err
}

// Created returns what [scan.CreatedIn] finds in the bytes from Load, for as long as nobody
// overwrites the file. The caller holds a reference.
func (s *Segment) Created() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.own == nil { // it is mapped for writing
		return s.id.Created
	}
	return s.ownCreated
}

// InPlace reports whether the folder has the segment's file. If it is open for writing and
// written is set, that must be the very file that is open. The caller holds a reference.
func (s *Segment) InPlace(written bool) (bool, error) {
	s.mu.Lock()
	open := s.mapped.File
	s.mu.Unlock()
	if written && open != nil {
		return open.IsAt(s.dir.Join(s.name))
	}
	return s.dir.Has(s.name)
}

// Release gives up a reference, and reports whether it was the last. The segment
// is then unmapped, which is slow.
func (s *Segment) Release() (idle bool) {
	var unused folder.Mapped
	s.mu.Lock()
	s.refs--
	idle = s.refs == 0
	if idle {
		unused = s.mapped
		s.mapped = folder.Mapped{}
		s.own = nil
	}
	s.mu.Unlock()
	unused.Close()
	return idle
}

// InUse reports whether anyone holds a reference to the segment.
func (s *Segment) InUse() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refs > 0
}

// Remove removes the segment's file and its page map, if it has them. It does not sync the
// folder.
func (s *Segment) Remove() error {
	if s.name == "" {
		return nil
	}
	if s.identity().HasPageMap {
		return s.dir.Remove(folder.PageMap(s.name), s.name)
	}
	return s.dir.Remove(s.name)
}
