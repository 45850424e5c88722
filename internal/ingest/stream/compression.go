package stream

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxWindow bounds the memory that a zstd header can ask for. It is the
// default limit of the zstd command too.
const maxWindow = 128 << 20

var foreign = []struct{ magic, advice string }{
	{"PK\x03\x04", "a zip archive or an Excel workbook: unpack it, or save it as CSV"},
	{"\xd0\xcf\x11\xe0", "an Excel workbook: save it as CSV"},
	{"PAR1\x15", "Parquet, which cannot be read from a pipe: give the path of the file"},
	{"\xfd7zX", "compressed with xz: pipe it through xz -dc"},
	{"BZh9", "compressed with bzip2: pipe it through bzip2 -dc"},
}

// decompress goes by the first bytes and never by a file name, so that pipes
// and misnamed files work.
func decompress(r io.Reader, found func(string)) (plain io.Reader, release func(), err error) {
	br := bufio.NewReaderSize(r, 64<<10)
	peeked, err := br.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, nil, err
	}
	magic := string(peeked)
	switch {
	case strings.HasPrefix(magic, "\x1f\x8b"):
		found("gzip")
		zr, err := gzip.NewReader(br)
		if err != nil {
			return nil, nil, fmt.Errorf("gzip data is damaged or cut short: %w", err)
		}
		return named{zr, "gzip"}, func() {}, nil
	case magic == "\x28\xb5\x2f\xfd", magic == "\x50\x2a\x4d\x18": // a frame, or the skippable one that pzstd puts first
		found("zstd")
		zr, err := zstd.NewReader(br, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, nil, err
		}
		return named{zr, "zstd"}, zr.Close, nil
	}
	start, _ := br.Peek(br.Buffered()) // it waits for no more
	for _, f := range foreign {
		if strings.HasPrefix(string(start), f.magic) {
			return nil, nil, fmt.Errorf("the input is %s", f.advice)
		}
	}
	return br, func() {}, nil
}

// named says in its errors which decompressor failed.
type named struct {
	r    io.Reader
	name string
}

func (n named) Read(p []byte) (int, error) {
	count, err := n.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s data is damaged or cut short: %w", n.name, err)
	}
	return count, err
}
