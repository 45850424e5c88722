package ingest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A BadFile keeps bad lines under the input's header, so that they can be
// mended and ingested by themselves. The file is made at the first line, and
// never replaces another.
type BadFile struct {
	Path  string // final once Count is not 0
	Count int64

	chosen bool // by the user
	header string
	file   *os.File
}

// NewBadFile returns a BadFile at path. If that is empty, it is named after
// the input and lies in the working folder, or in the temporary one if that
// cannot be written.
func NewBadFile(path, input string, plan Plan) *BadFile {
	b := &BadFile{Path: path, chosen: path != "", header: plan.Header}
	if !b.chosen {
		stem, _, _ := strings.Cut(filepath.Base(input), ".")
		if input == "-" || stem == "" {
			stem = "stdin"
		}
		if b.Path = stem + ".bad.csv"; plan.Format == JSONL {
			b.Path = stem + ".bad.jsonl"
		}
	}
	return b
}

// Keep writes one line through to the file.
func (b *BadFile) Keep(line *BadLine) (err error) {
	text := line.Text + "\n"
	if b.file == nil {
		b.file, err = createNew(b.Path)
		if err != nil && !b.chosen {
			b.file, err = createNew(filepath.Join(os.TempDir(), b.Path))
		}
		if err == nil {
			b.Path = b.file.Name()
		}
		if b.header != "" {
			text = b.header + "\n" + text
		}
	}
	if err == nil {
		_, err = b.file.WriteString(text)
	}
	if err != nil {
		return fmt.Errorf("cannot keep bad line %d (see --bad-lines): %w", line.Line, err)
	}
	b.Count++
	return nil
}

// Close closes the file, if there is one.
func (b *BadFile) Close() error {
	if b.file == nil {
		return nil
	}
	return b.file.Close()
}

// createNew numbers the name if a file has it. A device such as /dev/null is
// opened as it is.
func createNew(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe) != 0 {
		return os.OpenFile(path, os.O_WRONLY, 0)
	}
	ext := filepath.Ext(path)
	for n, name := 2, path; ; n++ {
		f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if !errors.Is(err, fs.ErrExist) {
			return f, err
		}
		name = fmt.Sprintf("%s.%d%s", strings.TrimSuffix(path, ext), n, ext)
	}
}
