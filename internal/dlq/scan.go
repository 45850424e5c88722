package dlq

import (
	"cmp"
	"errors"
	iofs "io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/qferry/qferry/internal/vfs"
)

// An Entry is an archive as its name describes it. A name proves nothing about
// the content: see [Verify].
type Entry struct {
	Path       string
	Epoch      uuid.UUID
	From, To   int64
	Unreported bool // also true if the archive's folder cannot be read
}

// Info is what can be learned of an archive without reading its rows.
type Info struct {
	Entry
	// Record is from rejection.json, unless Err says why not. It then has what
	// the folder's name and times give.
	Record Record
	Err    error
	Bytes  int64

	marked time.Time // when the unreported marker was made
}

var namePattern = regexp.MustCompile(`^(.+)-([0-9a-f-]{36})-fsn-(-?\d+)-(-?\d+)-[0-9a-f]{8}$`)

func parseName(name string) (r Record, ok bool) {
	m := namePattern.FindStringSubmatch(name)
	if m == nil {
		return Record{RejectedFSN: -1}, false
	}
	epoch, err1 := uuid.Parse(m[2])
	from, err2 := strconv.ParseInt(m[3], 10, 64)
	to, err3 := strconv.ParseInt(m[4], 10, 64)
	return Record{Slot: m[1], Epoch: epoch, From: from, To: to, RejectedFSN: -1}, cmp.Or(err1, err2, err3) == nil
}

// IsName reports whether name has the form of an archive's.
func IsName(name string) bool {
	_, ok := parseName(name)
	return ok
}

// Inspect describes the archive at path. If it is gone, Err matches
// [io/fs.ErrNotExist].
func Inspect(fs vfs.FS, path string) Info {
	r, _ := parseName(filepath.Base(path))
	info := Info{Entry: Entry{Path: path, Epoch: r.Epoch, From: r.From, To: r.To}, Record: r}
	files, err := fs.List(path)
	if err != nil {
		info.Err, info.Unreported = err, true
		return info
	}
	for _, f := range files {
		if f.Regular {
			info.Bytes += f.Size
		}
		if f.Name == markerFile {
			info.Unreported, info.marked = true, f.ModTime
		}
		if info.Record.Time.IsZero() || f.ModTime.Before(info.Record.Time) {
			info.Record.Time = f.ModTime
		}
	}
	if r, info.Err = Load(fs, path); info.Err == nil {
		info.Record = r
	}
	return info
}

// Compare orders archives oldest first.
func Compare(a, b Info) int {
	return cmp.Or(a.Record.Time.Compare(b.Record.Time), cmp.Compare(a.From, b.From), cmp.Compare(a.Path, b.Path))
}

// Survey describes the archives in a rejected folder, oldest first. A missing
// folder has none. Symlinks and folders with other names are not archives.
func Survey(fs vfs.FS, dir string) ([]Info, error) {
	entries, err := fs.List(dir)
	if err != nil {
		return nil, vfs.IgnoreMissing(err)
	}
	var infos []Info
	for _, e := range entries {
		if !e.Dir || !IsName(e.Name) {
			continue
		}
		if info := Inspect(fs, filepath.Join(dir, e.Name)); !errors.Is(info.Err, iofs.ErrNotExist) {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, Compare)
	return infos, nil
}

// Scan lists the archives, oldest first. It fails only if the folder exists and
// cannot be listed: a damaged or unreadable archive is listed like any other.
func (s *Store) Scan() ([]Entry, error) {
	infos, err := Survey(s.fs, s.dir)
	var entries []Entry
	for _, info := range infos {
		entries = append(entries, info.Entry)
	}
	return entries, err
}
