package ingest

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
)

// StandardInput is the name of an input that has no path.
const StandardInput = "-"

// An Input is one or more files, which can be read twice, or one pipe, which cannot.
type Input struct {
	Files []*File
	// PassedOver lists the files in its folders that are not named like data.
	PassedOver []string

	owned io.Closer    // a pipe that was opened by its path
	read  atomic.Int64 // in the present pass, the sizes of earlier files included
}

// A File is one file of an Input. It is read only as far as it went when it was
// found, so that all passes see the same rows however it grows.
type File struct {
	Name string // its path as the user gave it, or StandardInput
	Size int64  // 0 for a pipe

	pipe   io.Reader
	opened *io.SectionReader // for a file that has no path
	before int64             // the size of the files before it
}

// NewInput returns r as an Input. A regular file, also one behind standard
// input, is read from its present offset.
func NewInput(r io.Reader) *Input {
	pipe := &Input{Files: []*File{{Name: StandardInput, pipe: r}}}
	f, ok := r.(interface {
		io.ReaderAt
		io.Seeker
		Stat() (fs.FileInfo, error)
	})
	if !ok {
		return pipe
	}
	info, statErr := f.Stat()
	at, seekErr := f.Seek(0, io.SeekCurrent)
	if statErr != nil || seekErr != nil || !info.Mode().IsRegular() || info.Size() <= at {
		return pipe
	}
	size := info.Size() - at
	return &Input{Files: []*File{{Name: StandardInput, Size: size, opened: io.NewSectionReader(f, at, size)}}}
}

// IsPipe reports whether the input can be read only once.
func (in *Input) IsPipe() bool { return in.Files[0].pipe != nil }

// Progress returns the bytes read in the present pass, and the size, which is
// 0 for a pipe. It may be called from any goroutine.
func (in *Input) Progress() (read, size int64) {
	last := in.Files[len(in.Files)-1]
	return in.read.Load(), last.before + last.Size
}

// Close closes a pipe that Find has opened.
func (in *Input) Close() {
	if in.owned != nil {
		_ = in.owned.Close() // it was only read
	}
}

// open returns the content of a file that is no pipe, and a function that releases it.
func (f *File) open() (*io.SectionReader, func(), error) {
	if f.opened != nil {
		return io.NewSectionReader(f.opened, 0, f.Size), func() {}, nil
	}
	file, err := os.Open(f.Name)
	if err != nil {
		return nil, nil, err
	}
	release := func() { _ = file.Close() } // it was only read
	return io.NewSectionReader(file, 0, f.Size), release, nil
}

// Fingerprint returns a text that changes with the content of a file that is no pipe.
func (f *File) Fingerprint(ctx context.Context) (string, error) {
	content, release, err := f.open()
	if err != nil {
		return "", err
	}
	defer release()
	const chunk = 16 << 20
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	buf := make([]byte, 128<<10)
	for at := int64(0); at < f.Size && err == nil; at += chunk {
		_, err = io.CopyBuffer(sum, io.LimitReader(content, chunk), buf)
		if err == nil {
			err = ctx.Err()
		}
	}
	return fmt.Sprintf("%d-%08x", f.Size, sum.Sum32()), err
}

// A counter adds what is read through it to an Input's progress.
type counter struct {
	r io.Reader
	n *atomic.Int64
}

func (c counter) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.n.Add(int64(n))
	return n, err
}
