package dlq

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"iter"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/segment"
)

// The limits on one message, and on its compressed form.
const (
	maxMessage = 32 << 20
	maxFrame   = maxMessage + maxMessage/128
)

// Verify checks that every byte of an archive is as it was written, and returns
// its record. Replay's progress is not part of that.
func Verify(fs vfs.FS, path string) (Record, error) {
	m, err := loadManifest(fs, path)
	if err == nil {
		err = verifyFile(fs, filepath.Join(path, framesFile), m.Frames)
	}
	if err == nil && m.Damaged != (digest{}) {
		err = verifyFile(fs, filepath.Join(path, damagedFile), m.Damaged)
	}
	if err != nil {
		return Record{}, err
	}
	return m.Record, nil
}

func verifyFile(fs vfs.FS, file string, want digest) error {
	src, err := openSource(fs, file)
	if err != nil {
		return err
	}
	defer src.file.Close()
	if src.size == want.Bytes {
		buf := make([]byte, min(src.size, 64<<10))
		for src.left() > 0 {
			if err := src.read(buf[:min(int64(len(buf)), src.left())]); err != nil {
				return err
			}
		}
	}
	return src.check(want)
}

// A source is a file that is hashed as it is read, from start to end.
type source struct {
	file      vfs.File
	name      string
	off, size int64
	hash      hash.Hash
}

func openSource(fs vfs.FS, name string) (*source, error) {
	f, err := fs.Open(name, vfs.Read)
	if err != nil {
		return nil, classify(fs, name, err)
	}
	size, err := f.Size()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &source{file: f, name: name, size: size, hash: sha256.New()}, nil
}

func (s *source) left() int64 { return s.size - s.off }

func (s *source) read(p []byte) error {
	n, err := s.file.ReadAt(p, s.off)
	if n < len(p) {
		if errors.Is(err, io.EOF) {
			return damaged(s.name, "cut short at offset %d", s.off+int64(n))
		}
		return err
	}
	s.off += int64(n)
	s.hash.Write(p)
	return nil
}

func (s *source) check(want digest) error {
	switch {
	case s.size != want.Bytes:
		return damaged(s.name, "has %d bytes, and should have %d", s.size, want.Bytes)
	case hex.EncodeToString(s.hash.Sum(nil)) != want.SHA256:
		return damaged(s.name, "wrong SHA-256")
	}
	return nil
}

// frame reads the next frame into buf, and returns all of it.
func (s *source) frame(buf []byte) ([]byte, error) {
	const head = segment.FrameOverhead
	start := s.off
	buf = slices.Grow(buf[:0], head)[:head]
	if err := s.read(buf); err != nil {
		return nil, err
	}
	n := int64(binary.LittleEndian.Uint32(buf[4:]))
	if n > min(s.left(), maxFrame) {
		return nil, damaged(s.name, "a frame of %d bytes at offset %d does not fit", n, start)
	}
	buf = slices.Grow(buf, int(n))[:head+n]
	if err := s.read(buf[head:]); err != nil {
		return nil, err
	}
	if _, err := segment.FrameAt(buf, 0); err != nil {
		return nil, damaged(s.name, "wrong checksum in the frame at offset %d", start)
	}
	return buf, nil
}

// Messages yields an archive's messages in order, holding one at a time. Each
// has passed its own checksum, and the caller may keep it. An error is the last
// thing yielded; damage to the record or the segment's header comes after the
// messages, so that the rows can still be rescued.
func Messages(fs vfs.FS, path string) iter.Seq2[qwp.Message, error] {
	return func(yield func(qwp.Message, error) bool) {
		if err := readMessages(fs, path, func(m qwp.Message) bool { return yield(m, nil) }); err != nil {
			yield(qwp.Message{}, err)
		}
	}
}

// readMessages returns nil at once if yield returns false.
func readMessages(fs vfs.FS, path string, yield func(qwp.Message) bool) error {
	m, recordErr := loadManifest(fs, path)
	if recordErr != nil && !errors.Is(recordErr, ErrDamaged) {
		return recordErr
	}
	src, err := openSource(fs, filepath.Join(path, framesFile))
	if err != nil {
		return err
	}
	defer src.file.Close()
	unzip, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
		zstd.WithDecoderMaxMemory(maxMessage))
	if err != nil {
		return err
	}
	defer unzip.Close()

	buf := make([]byte, segment.HeaderSize)
	if err := src.read(buf); err != nil {
		return err
	}
	for src.left() > 0 {
		start := src.off
		if buf, err = src.frame(buf); err != nil {
			return err
		}
		raw, err := unzip.DecodeAll(buf[segment.FrameOverhead:], nil)
		var msg qwp.Message
		if err == nil {
			msg, err = qwp.Decode(raw, nil)
		}
		if err != nil {
			return damaged(src.name, "the frame at offset %d: %v", start, err)
		}
		if !yield(msg) {
			return nil
		}
	}
	if recordErr != nil {
		return recordErr
	}
	return src.check(m.Frames)
}

// Rows yields the rows of [Messages].
func Rows(fs vfs.FS, path string) iter.Seq2[qwp.Row, error] {
	return func(yield func(qwp.Row, error) bool) {
		for msg, err := range Messages(fs, path) {
			if err != nil {
				yield(qwp.Row{}, err)
				return
			}
			for row := range msg.Rows() {
				if !yield(row, nil) {
					return
				}
			}
		}
	}
}
