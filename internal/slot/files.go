package slot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"strconv"
	"strings"

	"github.com/qferry/qferry/internal/vfs"
)

// Files that the official clients know.
const (
	segmentSuffix = ".sfa"
	firstSegment  = "sf-initial.sfa"
	manifestName  = "sf-manifest.bin"
	watermarkName = ".ack-watermark"
	dictName      = ".symbol-dict"
	lockName      = ".lock"
	pidName       = ".lock.pid"
	failedName    = ".failed"
)

// Files of our own. Other clients change a slot without updating these.
const (
	indexName     = ".qferry-index"
	mirrorName    = ".qferry-symbols"
	inheritedName = ".qferry-inherited"
	haltName      = ".qferry-halted"
	reserveName   = ".qferry-reserve"
)

const (
	tempSuffix    = ".tmp"
	corruptSuffix = ".corrupt"
	// maxSideFile is the largest dictionary that the official clients allow.
	maxSideFile = 256 << 20
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// stamp ends a fixed-size record with the checksum of the rest of it.
func stamp(rec []byte) { le.PutUint32(rec[len(rec)-4:], checksum(rec[:len(rec)-4])) }

func stamped(rec []byte) bool { return le.Uint32(rec[len(rec)-4:]) == checksum(rec[:len(rec)-4]) }

func missing(err error) bool { return errors.Is(err, fs.ErrNotExist) }

func segmentName(number uint64) string { return fmt.Sprintf("sf-%016x%s", number, segmentSuffix) }

// segmentNumber returns a segment's place in the order of creation, from 0 for
// sf-initial.sfa, or false if its name does not tell.
func segmentNumber(name string) (uint64, bool) {
	if name == firstSegment {
		return 0, true
	}
	n, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(name, "sf-"), segmentSuffix), 16, 62)
	return n + 1, err == nil
}

// readSideFile returns nil if the file is missing. An absurdly large one reads
// as a few bytes of nonsense, as it is no more use than that.
func (s *Slot) readSideFile(name string) ([]byte, error) {
	data, err := vfs.ReadFile(s.FS, s.path(name), maxSideFile)
	switch {
	case missing(err):
		return nil, nil
	case errors.Is(err, vfs.ErrTooLarge):
		return []byte("too large"), nil
	}
	return data, err
}

func (s *Slot) removeFiles(names ...string) error {
	for _, name := range names {
		if err := s.FS.Remove(s.path(name)); err != nil && !missing(err) {
			return err
		}
	}
	return nil
}

// asideName returns a free name under which to keep a damaged file.
func (s *Slot) asideName(name string) (string, error) {
	aside := s.path(name + corruptSuffix)
	for n := 1; ; n++ {
		if _, err := s.FS.Stat(aside); missing(err) {
			return aside, nil
		} else if err != nil {
			return "", err
		}
		aside = s.path(fmt.Sprintf("%s%s-%d", name, corruptSuffix, n))
	}
}

// wrap makes the content of a small side file: twice over, a 4-byte magic, a
// u32 version, the body and a checksum. One flipped byte leaves a good half.
func wrap(magic string, body []byte) []byte {
	half := append(le.AppendUint32([]byte(magic), 1), body...)
	half = append(half, 0, 0, 0, 0)
	stamp(half)
	return append(half, half...)
}

func unwrap(magic string, data []byte) (body []byte, ok bool) {
	for _, half := range [][]byte{data[:len(data)/2], data[len(data)/2:]} {
		if len(half) >= 12 && string(half[:4]) == magic && le.Uint32(half[4:]) == 1 && stamped(half) {
			return half[8 : len(half)-4], true
		}
	}
	return nil, false
}
