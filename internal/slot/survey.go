package slot

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/segment"
)

// maxFSN keeps sums of sequence numbers from overflowing, whatever a file says.
const maxFSN = 1 << 60

// A survey is what reading a slot's folder shows. Making one writes nothing.
type survey struct {
	live      bool     // its owner may be changing the folder
	files     []*found // segments that hold frames, or did; oldest first
	unused    []string // empty segments and temp files
	garbage   []string // named like segments, with no sign of being one
	number    uint64   // for the next segment's name
	journal   journal
	ours      bool // the journal is about these segments
	watermark pair
	manifest  pair
	sideFiles map[string][]byte
	acked     int64
}

// A found is a segment file during recovery.
type found struct {
	seg
	header  bool // it is readable
	flagged bool // it demands a manifest
	record  *record
	scan    *scan // nil if the record is enough
}

func (s *Slot) survey() (*survey, error) {
	v := &survey{live: s.live, sideFiles: map[string][]byte{}}
	// A live owner moves the watermark before it removes a segment, so reading
	// that after the listing never makes a delivered segment look lost.
	entries, err := s.FS.List(s.Dir)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if !e.Regular {
			continue
		}
		switch {
		case strings.HasSuffix(e.Name, segmentSuffix):
			if n, ok := segmentNumber(e.Name); ok {
				v.number = max(v.number, n)
			}
			f, err := s.readHeader(e)
			if missing(err) && s.live {
				continue
			} else if err != nil {
				return nil, err
			}
			v.files = append(v.files, f)
		case strings.HasPrefix(e.Name, ".") && strings.HasSuffix(e.Name, tempSuffix):
			v.unused = append(v.unused, e.Name)
		}
	}
	if err := s.readSideFiles(v, indexName, watermarkName, manifestName); err != nil {
		return nil, err
	}
	v.journal = parseJournal(v.sideFiles[indexName])
	v.watermark = parsePair(watermarkMagic, v.sideFiles[watermarkName])
	v.manifest = parsePair(manifestMagic, v.sideFiles[manifestName])
	v.matchRecords()
	if err := s.measure(v); err != nil {
		return nil, err
	}
	v.placeWatermark(v.link())
	v.guardHead()
	// Read last, a live owner's dictionary covers every frame that was counted.
	return v, s.readSideFiles(v, dictName, mirrorName, inheritedName)
}

func (s *Slot) readSideFiles(v *survey, names ...string) (err error) {
	for _, name := range names {
		if v.sideFiles[name], err = s.readSideFile(name); err != nil {
			break
		}
	}
	return err
}

// foreign reports whether the segments have been replaced since our side files
// were written. A lost or damaged index is no evidence of that.
func (v *survey) foreign() bool { return v.journal.valid && !v.ours }

func (s *Slot) readHeader(e vfs.Entry) (*found, error) {
	file, err := s.FS.Open(s.path(e.Name), vfs.Read)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var buf [segment.HeaderSize]byte
	n, err := file.ReadAt(buf[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	h, err := segment.ParseHeader(buf[:n])
	if errors.Is(err, segment.ErrVersion) {
		return nil, fmt.Errorf("%s: %w; it is left as it is, for the client that wrote it", s.path(e.Name), err)
	}
	f := &found{seg: seg{name: e.Name, size: e.Size, sealed: true}, header: err == nil && h.Base <= maxFSN}
	if f.header {
		f.base, f.created, f.flagged = h.Base, h.Created.UnixMicro(), h.Flags != 0
	} else {
		f.created = e.ModTime.UnixMicro()
	}
	return f, nil
}

// matchRecords pairs files with their index records. Another client may have
// reused a name, but not together with the time of creation.
func (v *survey) matchRecords() {
	for _, f := range v.files {
		if r, ok := v.journal.segs[nameKey(f.name)]; ok && (!f.header || alike(f.created, r.created)) {
			f.record, f.base, f.created, v.ours = &r, r.base, r.created, true
		}
	}
	v.ours = v.ours || v.journal.valid && len(v.files) == 0
}

// alike reports whether a and b differ in one byte at most.
func alike(a, b int64) bool {
	diff := uint64(a ^ b)
	return diff>>(bits.TrailingZeros64(diff)&^7) <= 0xff
}

// measure counts each segment's frames and puts the segments in order. It reads
// only those that the index cannot answer for, and the newest.
func (s *Slot) measure(v *survey) error {
	kept := v.files[:0]
	for _, f := range v.files {
		if v.live && !f.trusted() {
			continue // a spare, whatever has been put into it since
		}
		if r := f.record; f.counted() && r.frames > 0 {
			f.frames, f.rows, f.used = r.frames, r.rows, int(r.used)
		} else if err := s.scanFound(v, f); err != nil {
			return err
		}
		switch {
		case f.frames == 0:
			v.unused = append(v.unused, f.name)
		case !f.header && f.record == nil && f.scan.frames == 0:
			v.garbage = append(v.garbage, f.name)
		default:
			kept = append(kept, f)
		}
	}
	v.files = kept
	sortFiles(v.files)
	for i, f := range v.files {
		// Another client may have appended to what was our newest segment.
		if f.scan == nil && (i+1 == len(v.files) || v.files[i+1].base != f.end()) {
			if err := s.scanFound(v, f); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Slot) scanFound(v *survey, f *found) error {
	var sc scan
	err := s.viewFile(f.name, func(data []byte) {
		sc = scanSegment(data)
		// An append in progress looks like damage, but not twice in one place.
		for try := 0; s.live && len(sc.gaps) > 0 && try < 8; try++ {
			first := sc.gaps[0]
			if sc = scanSegment(data); len(sc.gaps) > 0 && sc.gaps[0] == first {
				break
			}
		}
	})
	if err != nil {
		return err
	}
	sc.cutShort = sc.used < f.used || !f.counted() && v.journal.unclean()
	f.scan, f.used = &sc, max(sc.used, f.used)
	f.frames, f.rows = sc.count()
	if r := f.record; r != nil {
		for _, g := range sc.gaps {
			if f.counted() && int64(g.off) >= r.used { // damaged padding
				f.frames, f.rows = f.frames-g.frames, f.rows-g.rows
			}
		}
		if r.frames >= f.frames {
			f.frames, f.rows = r.frames, max(r.rows, sc.rows)
		}
	}
	return nil
}

// sortFiles orders segments by base if that makes a perfect chain. Otherwise a
// base may be wrong, and the order of creation is better where names give it.
func sortFiles(files []*found) {
	slices.SortStableFunc(files, func(a, b *found) int { return cmp.Compare(a.base, b.base) })
	chained, numbered := true, true
	for i, f := range files {
		_, ok := segmentNumber(f.name)
		numbered = numbered && ok
		chained = chained && f.trusted() && (i == 0 || files[i-1].end() == f.base)
	}
	if !chained && numbered {
		slices.SortFunc(files, func(a, b *found) int {
			m, _ := segmentNumber(a.name)
			n, _ := segmentNumber(b.name)
			return cmp.Compare(m, n)
		})
	}
}

// trusted reports whether there is any statement of the segment's base.
func (f *found) trusted() bool { return f.header || f.record != nil }

// counted reports whether the index says exactly how many frames it was given.
func (f *found) counted() bool { return f.record != nil && f.record.kind == recordSealed }
