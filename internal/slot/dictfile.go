package slot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync"
	"unicode/utf8"

	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/segment"
)

// The dictionary file is an 8-byte header and then chunks:
//
//	varint count | varint size | entries | u32 CRC-32C of all that
//
// An entry's id is its place among all entries. The mirror has a header of its
// own and the same chunks at the same offsets, so either can fill in for a
// damaged chunk of the other.
const (
	dictHeader   = "SYD1\x01\x00\x00\x00"
	mirrorHeader = "QFS1\x01\x00\x00\x00"
)

var dictCopies = [2]struct{ name, header string }{{dictName, dictHeader}, {mirrorName, mirrorHeader}}

func appendChunk(dst []byte, l *symbols.List, from int) []byte {
	if from == l.Len() {
		return dst
	}
	start, entries := len(dst), l.Entries(from, l.Len())
	dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(l.Len()-from)), uint64(len(entries)))
	dst = append(dst, entries...)
	return le.AppendUint32(dst, checksum(dst[start:]))
}

// chunkAt returns the entries of the chunk at off, and its end, or 0.
func chunkAt(data []byte, off int) (entries []byte, end int) {
	if off >= len(data) {
		return nil, 0
	}
	count, n := binary.Uvarint(data[off:])
	if n <= 0 || count == 0 {
		return nil, 0
	}
	entries, rest, ok := symbols.Next(data[off+n:]) // a size and that many bytes, as an entry is
	if !ok || len(entries) == 0 || len(rest) < 4 {
		return nil, 0
	}
	if end = len(data) - len(rest) + 4; !stamped(data[off:end]) {
		return nil, 0
	}
	return entries, end
}

// storedDict is what the dictionary file and its mirror say between them.
type storedDict struct {
	list    symbols.List
	size    int64   // of each file, if they are in step
	inStep  bool    // both hold exactly list
	damaged [2]bool // the file has bytes that are neither chunks nor zeros
}

func parseDict(files [2][]byte) storedDict {
	d := storedDict{inStep: true}
	off, agree := len(dictHeader), true
	for {
		entries, end := chunkAt(files[0], off)
		spare, spareEnd := chunkAt(files[1], off)
		agree = agree && (end == 0 || spareEnd == 0 || bytes.Equal(entries, spare))
		if end == 0 && agree { // a mirror that differs once is another dictionary's
			entries, end = spare, spareEnd
			d.damaged[0] = d.damaged[0] || end != 0 && len(files[0]) >= end
		}
		if end == 0 || !d.list.AddEntries(entries) {
			break
		}
		d.damaged[1] = d.damaged[1] || spareEnd == 0 && len(files[1]) >= end
		d.inStep = d.inStep && agree
		off = end
	}
	d.size = int64(off)
	for i, data := range files {
		headed := bytes.HasPrefix(data, []byte(dictCopies[i].header))
		d.damaged[i] = d.damaged[i] || segment.Used(data) > off || !headed && segment.Used(data) > 0
		d.inStep = d.inStep && headed && !d.damaged[i] && len(data) == off
	}
	return d
}

// parseBareDict reads the form that one official client writes: entries with no
// chunks or checksums. A torn first chunk looks much the same, so the caller
// needs other evidence.
func parseBareDict(data []byte) (l symbols.List, ok bool) {
	rest, ok := bytes.CutPrefix(data, []byte(dictHeader))
	seen := map[string]bool{}
	for ok && len(rest) > 0 {
		var text []byte
		text, rest, ok = symbols.Next(rest)
		ok = ok && utf8.Valid(text) && !seen[string(text)]
		seen[string(text)] = true
		l.Add(string(text))
	}
	return l, ok && l.Len() > 0
}

// A dictFile writes both copies of the dictionary. A nil one writes nothing.
type dictFile struct {
	slot *Slot
	// count is the entries that the files hold, or -1 if they must be replaced.
	// Only the holder of Slot.w uses it.
	count int

	sync.Mutex
	files        [2]vfs.File
	size, synced int64
	syncFailed   bool
	scratch      []byte
}

func (d *dictFile) invalidate() {
	if d != nil {
		d.count = -1
	}
}

// store brings the files up to date with l.
func (d *dictFile) store(l *symbols.List) (err error) {
	if d == nil || d.count == l.Len() {
		return nil
	}
	d.Lock()
	defer d.Unlock()
	if d.count < 0 {
		err = d.replace(l)
	} else {
		err = d.extend(l)
	}
	if err == nil {
		d.count = l.Len()
	}
	return err
}

func (d *dictFile) extend(l *symbols.List) error {
	d.scratch = appendChunk(d.scratch[:0], l, d.count)
	for i, f := range d.files {
		if f == nil {
			var err error
			if f, err = d.slot.FS.Open(d.slot.path(dictCopies[i].name), vfs.Write); err != nil {
				return err
			}
			d.files[i] = f
		}
		if _, err := f.WriteAt(d.scratch, d.size); err != nil {
			return err
		}
	}
	d.size += int64(len(d.scratch))
	return nil
}

func (d *dictFile) replace(l *symbols.List) error {
	d.closeFiles()
	s := d.slot
	data := appendChunk([]byte(dictHeader), l, 0)
	for _, c := range dictCopies {
		copy(data, c.header)
		if err := vfs.WriteAtomic(s.FS, s.path(c.name), data); err != nil {
			return err
		}
	}
	d.size, d.synced, d.syncFailed = int64(len(data)), int64(len(data)), false
	return nil
}

func (d *dictFile) sync() error {
	d.Lock()
	defer d.Unlock()
	if d.synced == d.size {
		return nil
	}
	for _, c := range dictCopies {
		f, err := d.slot.FS.Open(d.slot.path(c.name), vfs.Write)
		if err != nil {
			return err
		}
		if d.syncFailed {
			err = redirty(f, d.synced, d.size)
		}
		if err == nil {
			err = f.Sync()
		}
		if err = errors.Join(err, f.Close()); err != nil {
			d.syncFailed = true
			return err
		}
	}
	d.synced, d.syncFailed = d.size, false
	return nil
}

func (d *dictFile) closeFiles() {
	for i, f := range d.files {
		if f != nil {
			_ = f.Close()
			d.files[i] = nil
		}
	}
}

func (d *dictFile) close() {
	if d != nil {
		d.Lock()
		defer d.Unlock()
		d.closeFiles()
	}
}
