package slot

import (
	"errors"
	"hash/fnv"
	"sync"

	"github.com/google/uuid"

	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/segment"
)

// The index lets a slot open without reading its backlog, vouches for segment
// headers, which have no checksum, and shows which files ought to exist. It is
// a cache: without it, recovery reads every segment.
//
// It is a header and then a journal, in blocks of 64 bytes that each end with
// a CRC-32C. A segment's last record counts.
//
//	header  "QFX1" | u32 1 | epoch, 16 bytes | i64 sf_max_total_bytes
//	record  u32 kind | u32 symbols | u64 key | i64 base | i64 created | i64 frames | i64 rows | i64 used
const (
	indexMagic = "QFX1"
	indexBlock = 64
)

type recordKind uint32

const (
	recordActive recordKind = iota + 1 // the segment has at least these frames
	recordSealed                       // it has exactly these
	recordGone                         // it was rolled back
	recordFloor                        // frames below base are resolved, and their files may be gone
	recordClosed                       // the slot was closed in good order
)

type record struct {
	kind    recordKind
	symbols uint32 // the size of the dictionary by then
	key     uint64 // a hash of the file's name
	base    int64
	created int64
	frames  int64
	rows    int64
	used    int64
}

func nameKey(name string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(name))
	return h.Sum64()
}

// recordOf needs s.mu.
func (s *Slot) recordOf(g *seg) record {
	r := record{
		recordActive, uint32(s.mu.dict.Len()), nameKey(g.name),
		g.base, g.created, g.frames, g.rows, int64(g.used),
	}
	if g.sealed {
		r.kind = recordSealed
	}
	if g.name == "" {
		r.key = uint64(g.base)
	}
	return r
}

func (r record) append(dst []byte) []byte {
	dst = le.AppendUint32(le.AppendUint32(dst, uint32(r.kind)), r.symbols)
	for _, v := range [...]int64{int64(r.key), r.base, r.created, r.frames, r.rows, r.used, 0} {
		dst = le.AppendUint64(dst, uint64(v))
	}
	stamp(dst[len(dst)-indexBlock:])
	return dst
}

func parseRecord(b []byte) (record, bool) {
	field := func(i int) int64 { return int64(le.Uint64(b[8*i:])) }
	r := record{
		recordKind(le.Uint32(b)), le.Uint32(b[4:]), le.Uint64(b[8:]),
		field(2), field(3), field(4), field(5), field(6),
	}
	within := func(v, limit int64) bool { return v >= 0 && v <= limit }
	return r, stamped(b) && r.kind >= recordActive && r.kind <= recordClosed &&
		within(r.base, maxFSN) && within(r.frames, maxFSN) && within(r.rows, maxFSN) && within(r.used, maxSegmentBytes)
}

// A journal is what an index file says.
type journal struct {
	valid, damaged bool
	epoch          uuid.UUID
	maxBytes       int64
	segs           map[uint64]record
	floor          int64 // every frame below it is resolved
	closed         bool
}

// unclean reports whether the journal's writer failed to close the slot.
func (j journal) unclean() bool { return (j.valid || j.damaged) && !j.closed }

// parseJournal accepts a torn end. It trusts nothing in a file with a bad
// record, as that record may have overruled an earlier one.
func parseJournal(data []byte) journal {
	if len(data) == 0 {
		return journal{}
	}
	damaged := journal{damaged: true}
	if last := len(data)/indexBlock*indexBlock - indexBlock; last > 0 {
		r, ok := parseRecord(data[last:][:indexBlock])
		damaged.closed = ok && r.kind == recordClosed
	}
	if len(data) < indexBlock || string(data[:4]) != indexMagic || le.Uint32(data[4:]) != 1 || !stamped(data[:indexBlock]) {
		return damaged
	}
	j := journal{valid: true, epoch: uuid.UUID(data[8:24]), maxBytes: int64(le.Uint64(data[24:])), segs: map[uint64]record{}}
	for rest := data[indexBlock:]; len(rest) >= indexBlock; rest = rest[indexBlock:] {
		r, ok := parseRecord(rest[:indexBlock])
		if !ok {
			if segment.Used(rest) > 0 {
				return damaged
			}
			break
		}
		j.closed = r.kind == recordClosed
		switch r.kind {
		case recordActive, recordSealed:
			j.segs[r.key] = r
		case recordGone:
			delete(j.segs, r.key)
		case recordFloor:
			j.floor = max(j.floor, r.base)
		}
	}
	return j
}

// An index appends to the index file. After a failed write it lapses until the
// file is rewritten. A nil index records nothing.
type index struct {
	slot *Slot

	sync.Mutex
	file    vfs.File // nil while lapsed
	size    int64
	scratch []byte
}

func (x *index) add(records ...record) {
	if x == nil {
		return
	}
	x.Lock()
	defer x.Unlock()
	if x.file == nil {
		return
	}
	x.scratch = x.scratch[:0]
	for _, r := range records {
		x.scratch = r.append(x.scratch)
	}
	if _, err := x.file.WriteAt(x.scratch, x.size); err != nil {
		x.lapse()
	}
	x.size += int64(len(x.scratch))
}

func (x *index) lapse() {
	if x.file != nil {
		_ = x.file.Close()
		x.file = nil
	}
}

// settle makes sure that no record which has been overruled can count again:
// the journal becomes durable or, failing that, is removed.
func (x *index) settle() error {
	if x == nil {
		return nil
	}
	x.Lock()
	defer x.Unlock()
	if x.file != nil && x.file.Sync() == nil {
		return nil
	}
	x.lapse()
	s := x.slot
	return errors.Join(s.removeFiles(indexName), s.FS.SyncDir(s.Dir))
}

// compact rewrites the file if it has lapsed or is mostly history.
func (x *index) compact() {
	if x == nil {
		return
	}
	const slack = 256
	x.Lock()
	defer x.Unlock()
	s := x.slot
	s.mu.Lock()
	if x.file != nil && x.size/indexBlock < int64(4*len(s.mu.segs)+slack) {
		s.mu.Unlock()
		return
	}
	data := make([]byte, indexBlock, indexBlock*(len(s.mu.segs)+2))
	copy(data, indexMagic)
	le.PutUint32(data[4:], 1)
	copy(data[8:], s.epoch[:])
	le.PutUint64(data[24:], uint64(s.MaxBytes))
	stamp(data)
	data = record{kind: recordFloor, base: s.mu.acked + 1}.append(data)
	for _, g := range s.mu.segs {
		data = s.recordOf(g).append(data)
	}
	s.mu.Unlock()

	x.lapse()
	if vfs.WriteAtomic(s.FS, s.path(indexName), data) != nil {
		return
	}
	if f, err := s.FS.Open(s.path(indexName), vfs.Write); err == nil {
		x.file, x.size = f, int64(len(data))
	}
}

func (x *index) close() {
	if x != nil {
		x.Lock()
		defer x.Unlock()
		x.lapse()
	}
}
