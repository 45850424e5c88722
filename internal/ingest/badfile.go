package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/qferry/qferry/internal/vfs"
)

// BadFiles keep bad lines, each under its header, so that they can be mended and ingested
// by themselves. Each file of the input has its own, which is made at its first bad line and
// never replaces another.
type BadFiles struct {
	Files []*BadFile
	Count int64 // in all of them

	chosen string // by the user
}

// A BadFile has the bad lines of one file of the input.
type BadFile struct {
	Path  string
	Count int64

	source   *source
	header   string // the last that was written
	file     *os.File
	unsynced bool
}

// NewBadFiles returns BadFiles at path, with a number for each after the first. If that is empty, they are
// named after the input and lie in the working folder, or in the temporary one if that cannot be written.
func NewBadFiles(path string) *BadFiles { return &BadFiles{chosen: path} }

// Keep writes one line through to its file.
func (b *BadFiles) Keep(line *BadLine) error {
	f, err := b.fileFor(line.source)
	if err == nil {
		err = f.write(line)
	}
	if err != nil {
		return fmt.Errorf("cannot keep bad line %d (see --bad-lines): %w", line.Line, err)
	}
	b.Count++
	return nil
}

func (b *BadFiles) fileFor(s *source) (*BadFile, error) {
	if n := len(b.Files); n > 0 && b.Files[n-1].source == s {
		return b.Files[n-1], nil
	}
	if err := b.Close(); err != nil {
		return nil, err
	}
	path := cmp.Or(b.chosen, badName(s))
	file, err := createNew(path)
	if err != nil && b.chosen == "" {
		file, err = createNew(filepath.Join(os.TempDir(), path))
	}
	if err != nil {
		return nil, err
	}
	f := &BadFile{Path: file.Name(), source: s, file: file}
	b.Files = append(b.Files, f)
	return f, nil
}

func badName(s *source) string {
	stem, _, _ := strings.Cut(filepath.Base(s.Name), ".")
	if s.Name == StandardInput || stem == "" {
		stem = "stdin"
	}
	switch s.format {
	case CSV:
		return stem + ".bad.csv"
	case LineProtocol:
		return stem + ".bad.lp"
	}
	return stem + ".bad.jsonl"
}

func (f *BadFile) write(line *BadLine) error {
	text := line.Text + "\n"
	if line.header != f.header {
		text = line.header + "\n" + text
		if f.Count > 0 { // a gap, by which a later header is known
			text = "\n" + text
		}
	}
	if _, err := f.file.WriteString(text); err != nil {
		return err
	}
	f.header, f.unsynced = line.header, true
	f.Count++
	return nil
}

// open returns the file that is being written, or nil.
func (b *BadFiles) open() *BadFile {
	if n := len(b.Files); n > 0 && b.Files[n-1].file != nil {
		return b.Files[n-1]
	}
	return nil
}

// Sync makes the lines so far survive a power cut.
func (b *BadFiles) Sync() error {
	f := b.open()
	if f == nil || !f.unsynced {
		return nil
	}
	info, err := f.file.Stat()
	if err == nil && info.Mode().IsRegular() { // a device cannot be synced
		err = f.file.Sync()
		_ = vfs.OS.SyncDir(filepath.Dir(f.Path)) // a folder of the user's may not allow that
	}
	f.unsynced = err != nil
	return err
}

// Close syncs and closes the file that is being written, if there is one.
func (b *BadFiles) Close() error {
	f := b.open()
	if f == nil {
		return nil
	}
	err := b.Sync()
	err = errors.Join(err, f.file.Close())
	f.file = nil
	return err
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
