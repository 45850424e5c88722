// Package bookmark keeps, in a slot, notes of how far the sources of its rows have been read.
//
// A note can change together with a frame. It is first written as the next one, with the frame's
// number and checksum, and takes its name once the frame is durable. If the process dies in between,
// whoever opens the slot next looks whether the frame is there. A client that knows no bookmarks
// does not, and may give the number to another frame, which the checksum then shows.
//
// Only the holder of the slot's lock may write.
package bookmark

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"regexp"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/vfs"
)

const (
	subfolder = ".qferry-bookmarks"
	nextName  = "next"
)

// validName matches names that any file system takes, so that no damaged note can make Settle fail.
var validName = regexp.MustCompile(`^[a-z0-9-]{1,64}$`)

// A Bookmark is one note.
type Bookmark struct {
	Name  string          `json:"name"` // of its file: up to 64 lower-case letters, digits and hyphens
	Value json.RawMessage `json:"value"`
	// The frame that it came with, if any.
	Life folder.Life `json:"life"`
	FSN  int64       `json:"fsn"`
	CRC  uint32      `json:"crc"` // see [Checksum]
}

// Checksum returns the CRC of the note that comes with this QWP message.
func Checksum(msg []byte) uint32 { return crc32.Checksum(msg, crc32.MakeTable(crc32.Castagnoli)) }

// damaged reports whether the note stands for a file that could not be parsed.
func (b *Bookmark) damaged() bool { return b.Name == "" }

// A Func returns the note that holds once a frame is in the slot. rows counts the frame's rows, and
// earlier those that the slot has taken since it was opened. If appending fails, it is asked again.
type Func func(earlier, rows int64) (Bookmark, error)

// A Store is the bookmarks of one slot.
type Store struct{ dir folder.Dir }

// In returns the Store of a slot. It does no I/O.
func In(slot folder.Dir) Store { return Store{folder.Dir{FS: slot.FS, Path: slot.Join(subfolder)}} }

// Read returns the value under a name, or nil. That of a damaged file is empty and not nil.
func (s Store) Read(name string) (json.RawMessage, error) {
	b, err := s.read(name)
	if b == nil {
		return nil, err
	}
	return b.Value, nil
}

// All returns the notes that count, but for damaged ones. It reads no file that has been set aside.
func (s Store) All() ([]Bookmark, error) {
	entries, err := s.dir.FS.List(s.dir.Path)
	if err != nil {
		return nil, vfs.IgnoreMissing(err)
	}
	var all []Bookmark
	for _, entry := range entries {
		if !entry.Regular || entry.Name == nextName || !validName.MatchString(entry.Name) {
			continue
		}
		b, err := s.read(entry.Name)
		if err != nil {
			return nil, err
		}
		if b != nil && b.Name == entry.Name {
			all = append(all, *b)
		}
	}
	return all, nil
}

// read returns the note in a file, or nil if that is missing or cannot be read.
func (s Store) read(name string) (*Bookmark, error) {
	data, err := s.dir.ReadSideFile(name)
	if data == nil {
		return nil, err
	}
	var b Bookmark
	if json.Unmarshal(data, &b) != nil || b.Value == nil || !validName.MatchString(b.Name) {
		return &Bookmark{Value: json.RawMessage{}}, nil
	}
	return &b, nil
}

// Write durably sets a note that comes with no frame.
func (s Store) Write(b Bookmark) error { return s.write(b.Name, b) }

// Prepare durably sets the next note, whose frame is about to be appended.
func (s Store) Prepare(b Bookmark) error { return s.write(nextName, b) }

func (s Store) write(file string, b Bookmark) error {
	data, err := json.Marshal(b)
	if err != nil {
		return err
	}
	err = s.dir.Replace(file, data)
	if folder.IsMissing(err) {
		err = vfs.MkdirAll(s.dir.FS, s.dir.Path)
		if err == nil {
			err = s.dir.Replace(file, data)
		}
	}
	if err != nil {
		return fmt.Errorf("write a bookmark: %w", err)
	}
	return nil
}

// A Verdict reports whether a note's frame is durably in the slot.
type Verdict func(*Bookmark) (bool, error)

// Settle gives the next note its name if its frame is durable, and otherwise removes it.
// It does nothing if there is none.
func (s Store) Settle(durable Verdict) error {
	next, err := s.read(nextName)
	if next == nil {
		return err
	}
	return s.settle(next, durable)
}

// Recover is Settle for a next note that an earlier process left. If that is damaged, Recover
// sets it aside and returns the name that it had in the slot. The earlier note then stands, so
// the source gives one frame's rows again. The same goes for a note that cannot be read, unless
// the caller needs the notes, for whom that is an error.
func (s Store) Recover(durable Verdict, needed bool) (setAside string, err error) {
	next, err := s.read(nextName)
	switch {
	case next == nil && err == nil:
		// That process may have died between settling a note and the sync. A power cut would
		// then bring the note back, when its frame may have left the slot.
		return "", vfs.IgnoreMissing(s.dir.Sync())
	case next == nil && needed:
		return "", err
	case next != nil && !next.damaged():
		return "", s.settle(next, durable)
	}
	// Left in place, it could later pass for the note of another frame with the same number.
	if _, err := s.dir.SetAside(nextName); err != nil {
		return "", vfs.IgnoreMissing(err)
	}
	return filepath.Join(subfolder, nextName), s.dir.Sync()
}

func (s Store) settle(next *Bookmark, durable Verdict) (err error) {
	arrived := false
	if !next.damaged() {
		arrived, err = durable(next)
	}
	switch {
	case err != nil:
	case arrived:
		err = s.dir.FS.Rename(s.dir.Join(nextName), s.dir.Join(next.Name))
	default:
		err = s.dir.Remove(nextName)
	}
	if err != nil {
		return fmt.Errorf("settle a bookmark: %w", err)
	}
	return s.dir.Sync()
}
