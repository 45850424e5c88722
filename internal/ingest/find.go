package ingest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

var (
	// dataName matches the files that are taken from a folder: those with no ending, and those with one of data.
	dataName = regexp.MustCompile(`(?i)^[^.]*(\.gz|\.zst)?$|\.(csv|tsv|tab|psv|txt|dat|json|jsonl|ndjson|lp|ilp|line|parquet|pq)(\.gz|\.zst)?$`)
	// badFileName matches the names that BadFiles gives.
	badFileName = regexp.MustCompile(`\.bad(\.\d+)?\.(csv|jsonl|lp)$`)
)

// Find returns the Input that the arguments of a command name: files, folders and patterns, or
// one pipe. A file that is named twice is read once. The Input must be closed.
func Find(args []string, stdin io.Reader) (*Input, error) {
	if len(args) == 1 {
		if in, err := findPipe(args[0], stdin); in != nil || err != nil {
			return in, err
		}
	}
	f := finder{in: &Input{}, seen: map[string]bool{}}
	for _, arg := range args {
		if err := f.addArgument(arg); err != nil {
			return nil, err
		}
	}
	return f.in, nil
}

// findPipe returns nil if arg names no pipe. A file of no size, such as those in /proc, counts as one.
func findPipe(arg string, stdin io.Reader) (*Input, error) {
	if arg == StandardInput {
		return NewInput(stdin), nil
	}
	info, err := os.Stat(arg)
	if err != nil || info.IsDir() || info.Mode().IsRegular() && info.Size() > 0 {
		return nil, nil
	}
	pipe, err := os.Open(arg)
	if err != nil {
		return nil, err
	}
	return &Input{Files: []*File{{Name: arg, pipe: pipe}}, owned: pipe}, nil
}

type finder struct {
	in      *Input
	seen    map[string]bool // by RealPath
	matched int             // counts a file each time that it is named
	size    int64
}

func (f *finder) addArgument(arg string) error {
	if arg == StandardInput {
		return &UsageError{"standard input must be the only input"}
	}
	before := f.matched
	_, err := os.Stat(arg)
	if err != nil && strings.ContainsAny(arg, "*?[{") {
		err = f.addMatches(arg)
	} else {
		err = f.addPath(arg)
	}
	if err == nil && f.matched == before {
		return fmt.Errorf("there are no files to load in %s", arg)
	}
	return err
}

func (f *finder) addMatches(pattern string) error {
	paths, err := doublestar.FilepathGlob(pattern, doublestar.WithFailOnIOErrors(), doublestar.WithNoFollow())
	if errors.Is(err, doublestar.ErrBadPattern) {
		return &UsageError{fmt.Sprintf("%s is neither a file nor a valid pattern", pattern)}
	}
	slices.Sort(paths)
	for _, path := range paths {
		if err == nil && !hasAuxiliaryPart(path, pattern) {
			err = f.addPath(path)
		}
	}
	return err
}

// hasAuxiliaryPart reports whether a match is auxiliary, or lies in a folder that is, such as Jupyter's
// .ipynb_checkpoints with its copies of the data. A name that the pattern spells out does not count.
func hasAuxiliaryPart(path, pattern string) bool {
	for name := range strings.SplitSeq(filepath.ToSlash(path), "/") {
		if isAuxiliary(name) && !strings.Contains(pattern, name) {
			return true
		}
	}
	return false
}

// isAuxiliary reports whether a name is that of a hidden file, a marker such as _SUCCESS, or a file of bad lines.
func isAuxiliary(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_") && !strings.Contains(name, ".") || badFileName.MatchString(name)
}

func (f *finder) addPath(path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return f.addFolder(path)
	case !info.Mode().IsRegular():
		return &UsageError{fmt.Sprintf("%s is a pipe or a device, and so must be the only input", path)}
	}
	f.matched++
	resolved := RealPath(path)
	if !f.seen[resolved] {
		f.seen[resolved] = true
		f.in.Files = append(f.in.Files, &File{Name: path, Size: info.Size(), before: f.size})
		f.size += info.Size()
	}
	return nil
}

// addFolder adds the files at any depth, in the order of their names. It follows no link to a folder.
func (f *finder) addFolder(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case err != nil:
			return err
		case isAuxiliary(entry.Name()):
		case entry.IsDir():
			err = f.addFolder(path)
		case isRegular(path, entry) && dataName.MatchString(entry.Name()) && !strings.HasPrefix(strings.ToUpper(entry.Name()), "README"):
			err = f.addPath(path)
		default:
			f.in.PassedOver = append(f.in.PassedOver, path)
		}
	}
	return err
}

func isRegular(path string, entry fs.DirEntry) bool {
	if entry.Type()&fs.ModeSymlink == 0 {
		return entry.Type().IsRegular()
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// RealPath returns one path for a file however it is named, as far as that can be found out.
func RealPath(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return path
}
