package compact

import (
	"errors"

	"github.com/klauspost/compress/zstd"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/segment"
)

// ErrTooLarge means that a frame, or all of them together, exceed what a compacted
// file takes.
var ErrTooLarge = errors.New("too large for a compacted file")

// A Builder makes a compacted file in memory, from frames in order. The zero value
// is ready. After an error it is of no more use.
type Builder struct {
	encoder *zstd.Encoder // nil until it is needed
	table   []entry
	blocks  []byte // those that table describes

	pending []byte // frames for the next block, laid out as in a segment
	next    entry  // their counts

	largestGroup uint32
}

// Add adds a copy of an intact frame.
func (b *Builder) Add(f *scan.Frame) error {
	if len(f.Data) > maxFrame {
		return ErrTooLarge
	}
	if len(b.pending)+int(f.Bytes) > blockBytes {
		if err := b.endBlock(); err != nil {
			return err
		}
	}
	b.pending = segment.AppendFrame(b.pending, f.Data)
	b.next.Frames++
	b.next.Rows += f.Rows
	b.largestGroup = max(b.largestGroup, uint32(f.Bytes))
	if f.Role == scan.RoleDefers { // a transaction may be as large as the file
		b.largestGroup = folder.MaxSegmentBytes
	}
	return nil
}

// AddFile adds the first n frames of another file. Most blocks are copied as they are
// stored, which is quick, and leaves a damaged one damaged. A small last block is
// taken apart, so that the frames which follow can share a block with it.
func (b *Builder) AddFile(f *File, n int64) error {
	b.largestGroup = max(b.largestGroup, f.LargestGroup)
	for e := range f.entries {
		if e.start.Frames >= n {
			break
		}
		if e.end.Frames > n || e.end.Frames == n && e.Bytes < blockBytes/2 {
			block, err := f.readBlock(e)
			if err != nil {
				return err
			}
			if !block.Damaged {
				return b.addFrames(block, n-e.start.Frames)
			}
			e.Frames = uint32(n - e.start.Frames) // it is lost whatever its count
		}
		if err := b.copyBlock(f, e); err != nil {
			return err
		}
	}
	return nil
}

// addFrames adds the first n frames of an intact block.
func (b *Builder) addFrames(block *Block, n int64) error {
	r := block.Reader("", 0)
	for range n {
		if err := b.Add(r.Step()); err != nil {
			return err
		}
	}
	return nil
}

// copyBlock adds a block of another file as it is stored there.
func (b *Builder) copyBlock(f *File, e placedEntry) error {
	if err := b.endBlock(); err != nil {
		return err
	}
	stored, err := f.readStored(e)
	if err != nil {
		return err
	}
	b.blocks = append(b.blocks, stored...)
	b.table = append(b.table, e.entry)
	return nil
}

// endBlock makes a block of the pending frames, if there are any.
func (b *Builder) endBlock() (err error) {
	if b.next.Frames == 0 {
		return nil
	}
	if b.encoder == nil {
		b.encoder, err = newEncoder()
		if err != nil {
			return err
		}
	}
	b.blocks, err = encodeBlock(b.blocks, b.encoder, b.pending, &b.next)
	b.table = append(b.table, b.next)
	b.pending = b.pending[:0]
	b.next = entry{}
	return err
}

// Finish returns the file, which must be stored under this name. At least one frame
// must have been added. It sets the fields of h that follow from the frames: Frames,
// Rows, Bytes and LargestGroup.
func (b *Builder) Finish(name string, h *Header) ([]byte, error) {
	if err := b.endBlock(); err != nil {
		return nil, err
	}
	var frames, rows, bytes int64
	for _, e := range b.table {
		frames += int64(e.Frames)
		rows += e.Rows
		bytes += int64(e.Bytes)
	}
	const maxBytes = folder.MaxSegmentBytes / 8 * 7 // leaves room for parity
	if len(b.table) > maxBlocks || bytes > maxBytes || len(b.blocks) > maxBytes {
		return nil, ErrTooLarge
	}
	h.Frames = frames
	h.Rows = rows
	h.Bytes = uint32(bytes)
	h.LargestGroup = min(b.largestGroup, h.Bytes)
	content, pages := layOut(*h, b.table, b.blocks)
	return paginate(name, content, pages), nil
}
