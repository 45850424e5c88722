package compact

import (
	"bytes"
	"errors"
	"hash/crc32"

	"github.com/klauspost/compress/zstd"

	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/streams"
	"github.com/qferry/qferry/segment"
)

// A block is one or more zstd frames. They decompress to a byte that says how the
// slot's frames are arranged, and then those.
const (
	arrangedAsSegment = 0 // as in a segment, after its header
	arrangedAsStreams = 1 // as package streams has them
)

const (
	// blockBytes of frames go into a block. That is the memory which reading takes,
	// and what damage beyond parity costs.
	blockBytes = 512 << 10
	// maxFrame is the size of the largest frame that a compacted file takes.
	maxFrame = 16 << 20

	// No block exceeds these, so they bound decompression.
	maxBlockBytes = segment.FrameOverhead + maxFrame
	maxInflated   = 2 * maxBlockBytes
	maxStored     = maxInflated + maxInflated/8
	window        = 256 << 10
)

// A Block is some consecutive frames of a file. It does not change, so it may be
// shared.
type Block struct {
	// Start and End are its bounds, were all of the file's frames in one segment.
	Start, End scan.Position
	// Damaged means that its frames are lost.
	Damaged bool
	// data is laid out as a segment whose header is blank. After that come the frames,
	// or what was found in their place.
	data []byte
}

// Frames returns an intact block's frames, laid out as in a segment.
func (b *Block) Frames() []byte { return b.data[segment.HeaderSize:] }

// Reader returns a reader at the block's first frame, given the file's name and the
// FSN of the file's first frame. A damaged block reads as one gap.
func (b *Block) Reader(name string, base int64) scan.Reader {
	r := scan.Reader{Name: name, Base: base + b.Start.Frames, Data: b.data, At: scan.Start()}
	if b.Damaged {
		r.Gaps = []scan.Gap{{
			Offset: segment.HeaderSize, End: len(b.data), Frames: b.End.Frames - b.Start.Frames, Rows: b.End.Rows - b.Start.Rows,
		}}
	}
	return r
}

func newEncoder() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithAllLitEntropyCompression(true), zstd.WithWindowSize(window), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
}

// encodeBlock appends the block for frames to dst, and completes its entry, of which
// the counts of frames and rows are set. It has read the block back by the time it
// returns. Frames that the streams do not reproduce are compressed as they are.
func encodeBlock(dst []byte, encoder *zstd.Encoder, frames []byte, e *entry) ([]byte, error) {
	e.Bytes = uint32(len(frames))
	e.Checksum = crc32.Checksum(frames, castagnoli)
	try := func(arrangement byte, sections [][]byte) (_ []byte, ok bool) {
		out := encoder.EncodeAll([]byte{arrangement}, dst)
		e.Inflated = 1
		for _, section := range sections {
			out = encoder.EncodeAll(section, out)
			e.Inflated += uint32(len(section))
		}
		e.Stored = uint32(len(out) - len(dst))
		if e.Inflated > maxInflated || e.Stored > maxStored {
			return nil, false
		}
		data, ok := decodeBlock(out[len(dst):], *e)
		return out, ok && bytes.Equal(data[segment.HeaderSize:], frames)
	}
	if sections, err := streams.Split(frames); err == nil {
		if out, ok := try(arrangedAsStreams, sections); ok {
			return out, nil
		}
	}
	if out, ok := try(arrangedAsSegment, [][]byte{frames}); ok {
		return out, nil
	}
	return nil, errors.New("a compacted block does not give its frames back")
}

// decodeBlock returns a block's frames after a blank segment header, or false if
// they are not those that e describes. e is within the limits.
func decodeBlock(stored []byte, e entry) (data []byte, ok bool) {
	inflated, err := inflate(stored, int(e.Inflated))
	if err != nil || len(inflated) == 0 {
		return nil, false
	}
	data = make([]byte, segment.HeaderSize, segment.HeaderSize+int(e.Bytes))
	switch inflated[0] {
	case arrangedAsSegment:
		data = append(data, inflated[1:]...)
	case arrangedAsStreams:
		data, err = streams.Join(data, inflated[1:], int(e.Bytes))
	}
	if err != nil || len(data) != segment.HeaderSize+int(e.Bytes) || crc32.Checksum(data[segment.HeaderSize:], castagnoli) != e.Checksum {
		return nil, false
	}
	// A checksum is no proof that a file was written by this package, and readers
	// rely on a block having exactly the frames that it should.
	found := scan.Segment(data)
	return data, found.Frames == int64(e.Frames) && found.Rows == e.Rows && found.End == len(data) && len(found.Gaps) == 0
}

// inflate decompresses stored, and fails as soon as that gives more than limit bytes.
func inflate(stored []byte, limit int) ([]byte, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
		zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(maxInflated))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	return decoder.DecodeAll(stored, make([]byte, 0, limit))
}

// Lost returns a damaged block that stands for all the frames of a file which cannot
// be opened. The frames reach to tip, and the file was found to hold content.
func Lost(content []byte, tip scan.Position) *Block {
	return &Block{Start: scan.Start(), End: tip, Damaged: true, data: append(make([]byte, segment.HeaderSize), content...)}
}
