package segment

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"slices"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Reserve starts a frame at off and returns an empty slice over the block with
// that much room for the payload. Append the payload to it, then call [Seal].
// The block must hold zeros from off on, and have room for the frame.
//
// Until it is sealed the frame has a length and no checksum, which is how a
// reader tells an interrupted append from damage.
func Reserve(block []byte, off, room int) []byte {
	binary.LittleEndian.PutUint32(block[off+4:], uint32(room))
	start := off + FrameOverhead
	return block[start : start : start+room]
}

// Seal completes the frame at off, whose payload has n bytes, and returns the
// offset of the next one.
func Seal(block []byte, off, n int) (next int) {
	next = off + FrameOverhead + n
	binary.LittleEndian.PutUint32(block[off+4:], uint32(n))
	binary.LittleEndian.PutUint32(block[off:], crc32.Checksum(block[off+4:next], castagnoli))
	return next
}

// AppendFrame appends one frame to dst.
func AppendFrame(dst, payload []byte) []byte {
	off := len(dst)
	dst = slices.Grow(dst, FrameOverhead+len(payload))[:off+FrameOverhead]
	dst = append(dst, payload...)
	Seal(dst, off, len(payload))
	return dst
}

// FrameAt returns the payload of the frame at off, as a slice of block. The
// next frame starts [FrameOverhead] + len(payload) bytes after off. The error
// is [io.EOF] if only zeros follow off, and otherwise [ErrFrame].
func FrameAt(block []byte, off int) ([]byte, error) {
	rest := block[min(off, len(block)):]
	if len(rest) >= FrameOverhead {
		if n := binary.LittleEndian.Uint32(rest[4:]); uint64(n) <= uint64(len(rest)-FrameOverhead) {
			end := FrameOverhead + int(n)
			if crc32.Checksum(rest[4:end], castagnoli) == binary.LittleEndian.Uint32(rest) {
				return rest[FrameOverhead:end:end], nil
			}
		}
	}
	if Used(rest) == 0 {
		return nil, io.EOF
	}
	return nil, ErrFrame
}

// Frames yields the payloads of a whole segment, in order. It ends with an
// error at a bad header or at the first damaged frame.
func Frames(block []byte) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if _, err := ParseHeader(block); err != nil {
			yield(nil, err)
			return
		}
		for off := HeaderSize; ; {
			payload, err := FrameAt(block, off)
			if err == io.EOF { //nolint:errorlint // FrameAt returns it bare
				return
			}
			if err != nil {
				yield(nil, fmt.Errorf("%w at offset %d", err, off))
				return
			}
			if !yield(payload, nil) {
				return
			}
			off += FrameOverhead + len(payload)
		}
	}
}

// Used returns the length of block without its trailing zeros.
func Used(block []byte) int {
	var zeros [512]byte
	n := len(block)
	for n >= len(zeros) && [len(zeros)]byte(block[n-len(zeros):n]) == zeros {
		n -= len(zeros)
	}
	for n > 0 && block[n-1] == 0 {
		n--
	}
	return n
}
