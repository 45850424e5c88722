// Package segment reads and writes one block of checksummed frames. The block
// is a byte slice: a mapped file or heap memory alike. The package knows
// nothing of what the frames hold.
//
// The layout is the one that QuestDB's own clients use. Integers are
// little-endian.
//
//	+--------+---------+-------+-------+----------+-------------+
//	| "SF01" | version | flags | u16 0 | i64 base | i64 created |  header, 24 bytes
//	+--------+---------+-------+-------+----------+-------------+
//	| u32 CRC-32C | i32 length | payload |                         frame base
//	| u32 CRC-32C | i32 length | payload |                         frame base+1
//	| zeros, up to the end of the block  |
//
// A checksum covers its length field and payload, so zeros never pass for a
// frame. The header has no checksum. Frames are not aligned.
package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

const (
	// HeaderSize is the offset of the first frame.
	HeaderSize = 24
	// FrameOverhead is what a frame takes beyond its payload.
	FrameOverhead = 8

	magic   = "SF01"
	version = 1
)

var (
	// ErrHeader means that a block does not start with a segment header.
	// Intact frames may still follow.
	ErrHeader = errors.New("segment: damaged header")
	// ErrVersion means that a segment is of a format this package cannot read.
	ErrVersion = errors.New("segment: unknown version")
	// ErrFrame means that the bytes at an offset are not an intact frame.
	ErrFrame = errors.New("segment: damaged frame")
)

// A Header describes a segment.
type Header struct {
	Base    int64     // the sequence number of the first frame
	Created time.Time // kept to the microsecond
	Flags   uint8     // set only by other clients
}

// ParseHeader reads the header at the start of block. The error is
// [ErrHeader] or [ErrVersion].
func ParseHeader(block []byte) (Header, error) {
	// A header that was torn just after its magic states no version.
	if len(block) < HeaderSize || string(block[:len(magic)]) != magic || Used(block[:HeaderSize]) == len(magic) {
		return Header{}, ErrHeader
	}
	if block[4] != version {
		return Header{}, fmt.Errorf("%w %d", ErrVersion, block[4])
	}
	h := Header{
		Base:    int64(binary.LittleEndian.Uint64(block[8:])),
		Created: time.UnixMicro(int64(binary.LittleEndian.Uint64(block[16:]))),
		Flags:   block[5],
	}
	if h.Base < 0 {
		return Header{}, ErrHeader
	}
	return h, nil
}

// Append appends the header's [HeaderSize] bytes to dst.
func (h Header) Append(dst []byte) []byte {
	dst = append(dst, magic...)
	dst = append(dst, version, h.Flags, 0, 0)
	dst = binary.LittleEndian.AppendUint64(dst, uint64(h.Base))
	return binary.LittleEndian.AppendUint64(dst, uint64(h.Created.UnixMicro()))
}
