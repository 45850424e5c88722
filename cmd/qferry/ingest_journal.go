package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/internal/slot/bookmark"
	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/wire"
)

// An entry is the value of a file's bookmark.
type entry struct {
	Path        string `json:"path"`
	Fingerprint string `json:"fingerprint"`
	// Exact is false while a load without --resume is under way, and so after it was killed.
	Exact   bool  `json:"exact"`
	Records int64 `json:"records"` // that are in the slot, or kept as bad lines
	Line    int   `json:"line"`    // of the last of those
}

// A journal keeps, in the slot, how far each file has been loaded into a table.
type journal struct {
	store   bookmark.Store
	syncBad func() error // makes the bad lines so far durable
	files   []journalFile

	// positions has that of each row which is not known to be in the slot, after the first so many rows.
	positions []ingest.Position
	inSlot    int64
}

type journalFile struct {
	*ingest.File
	bookmark string // its name
	now      entry  // with no progress
	records  int64  // that it has
	earlier  *entry // what another run left, or nil
	twin     string // with no such entry: the path under which another run seems to have read it, or empty

	skip           int64 // records that this run passes over
	reached, saved ingest.Position
}

func hasPaths(in *ingest.Input) bool { return !in.IsPipe() && in.Files[0].Name != ingest.StandardInput }

func checkResumable(in *ingest.Input, cfg *config.Config) error {
	switch {
	case cfg.Dir == "":
		return usagef("--resume needs sf_dir in the connect string, where it keeps its place")
	case cfg.Transaction:
		return usagef("--resume does not go with transaction=on, under which a load that stops early leaves no rows")
	case !hasPaths(in):
		return usagef("--resume needs the path of a file that has rows: a pipe cannot be read again")
	}
	return nil
}

func newJournal(cfg *config.Config, syncBad func() error) *journal {
	return &journal{store: bookmark.In(folder.Dir{FS: cfg.FS, Path: filepath.Join(cfg.Dir, cfg.SenderID)}), syncBad: syncBad}
}

// open reads the entries of an input's files. The slot must be held.
func (j *journal) open(ctx context.Context, in *ingest.Input, plan ingest.Plan, table string) error {
	for i, file := range in.Files {
		fingerprint, err := file.Fingerprint(ctx)
		if err != nil {
			return err
		}
		path := ingest.RealPath(file.Name)
		f := journalFile{File: file, bookmark: bookmarkName(table, path), now: entry{Path: path, Fingerprint: fingerprint}, records: plan.Files[i].Records}
		value, err := j.store.Read(f.bookmark)
		if err != nil {
			return err
		}
		if value != nil {
			f.earlier = &entry{}
			if json.Unmarshal(value, f.earlier) != nil {
				f.earlier = &entry{Fingerprint: fingerprint} // some run was here, and no more is known
			}
		}
		j.files = append(j.files, f)
	}
	return j.findTwins(table)
}

func bookmarkName(table, path string) string {
	key := sha256.Sum256([]byte(wire.Fold(table) + "\x00" + path))
	return fmt.Sprintf("ingest-%x", key[:16])
}

// findTwins looks for the files that were moved, copied, compressed or unpacked after a run had read them.
func (j *journal) findTwins(table string) error {
	all, err := j.store.All()
	if err != nil {
		return err
	}
	byFingerprint, byPlainPath := map[string]string{}, map[string]string{}
	for _, b := range all {
		var e entry
		if json.Unmarshal(b.Value, &e) == nil && b.Name == bookmarkName(table, e.Path) {
			byFingerprint[e.Fingerprint] = e.Path
			byPlainPath[plainPath(e.Path)] = e.Path
		}
	}
	for i := range j.files {
		if f := &j.files[i]; f.earlier == nil {
			f.twin = cmp.Or(byFingerprint[f.now.Fingerprint], byPlainPath[plainPath(f.now.Path)])
		}
	}
	return nil
}

// plainPath returns the path that a compressed file has once it is unpacked.
func plainPath(path string) string {
	return strings.TrimSuffix(strings.TrimSuffix(path, ".gz"), ".zst")
}

// checkTwins refuses a file that seems to have taken the place of one which an earlier run read. It is
// not passed over, as two files can have one checksum. If the input has both, both are wanted.
func (j *journal) checkTwins() error {
	inInput := map[string]bool{}
	for _, f := range j.files {
		inInput[f.now.Path] = true
	}
	for _, f := range j.files {
		if f.twin != "" && !inInput[f.twin] {
			return fmt.Errorf("%s seems to be %s, which an earlier run has read: put it back as it was, or leave it out; "+
				"to load all of it, do so once without --resume", f.Name, f.twin)
		}
	}
	return nil
}

// warnOfTwins tells of the first file whose rows are about to be sent under a second name.
func (j *journal) warnOfTwins(out *console.Console) {
	if i := slices.IndexFunc(j.files, func(f journalFile) bool { return f.twin != "" }); i >= 0 {
		out.Notef("warning: %s seems to be %s, which an earlier run has read, and a table without DEDUP keys will have its rows twice",
			j.files[i].Name, j.files[i].twin)
	}
}

// resume decides what to pass over, and says so.
func (j *journal) resume(out *console.Console) error {
	const startOver = "to load all of it again, leave out --resume"
	if err := j.checkTwins(); err != nil {
		return err
	}
	done := 0
	for i := range j.files {
		f := &j.files[i]
		switch e := f.earlier; {
		case e == nil:
			continue
		case e.Fingerprint != f.now.Fingerprint:
			return fmt.Errorf("%s has changed since an earlier run read it: %s", f.Name, startOver)
		case !e.Exact:
			return fmt.Errorf("it is not known how far an earlier run without --resume got in %s: %s", f.Name, startOver)
		case e.Records > f.records:
			return f.readOtherwise()
		case e.Records == f.records:
			done++
		default:
			out.Notef("going on in %s after the %d of its %s that an earlier run read", f.Name, e.Records, console.Count(f.records, "record"))
		}
		f.skip = f.earlier.Records
	}
	if done > 0 {
		out.Notef("passing over %s that an earlier run read to the end", console.Count(done, "file"))
	}
	j.warnOfTwins(out)
	return nil
}

// checkSkipped makes sure that the records which are passed over end where the earlier run's did.
func (f *journalFile) checkSkipped(at ingest.Position) error {
	if at.Record == f.skip && at.Line != f.earlier.Line {
		return f.readOtherwise()
	}
	return nil
}

func (f *journalFile) readOtherwise() error {
	return fmt.Errorf("an earlier run found other rows in %s: give --resume the same flags as that run had", f.Name)
}

// warnOfRerun is for a load without --resume.
func (j *journal) warnOfRerun(out *console.Console) {
	var again []string
	for _, f := range j.files {
		if f.earlier != nil && f.earlier.Fingerprint == f.now.Fingerprint {
			again = append(again, f.Name)
		}
	}
	if len(again) == 0 {
		return
	}
	what := again[0]
	if len(again) > 1 {
		what += " and " + console.Count(len(again)-1, "more file")
	}
	out.Notef("warning: an earlier run has sent rows of %s, and a table without DEDUP keys will have them twice (see --resume)", what)
}

// expect notes where the row comes from that the sender is about to get after so many others.
// It takes the place of one that the sender refused.
func (j *journal) expect(earlierRows int64, at ingest.Position) {
	j.positions = append(j.positions[:earlierRows-j.inSlot], at)
}

// bookmark is the [bookmark.Func] of a load with --resume.
func (j *journal) bookmark(earlier, rows int64) (bookmark.Bookmark, error) {
	j.positions = j.positions[earlier-j.inSlot:]
	j.inSlot = earlier
	if err := j.syncBad(); err != nil {
		return bookmark.Bookmark{}, err
	}
	at := j.positions[rows-1]
	return j.files[at.File].bookmarkAt(at, true)
}

func (f *journalFile) bookmarkAt(at ingest.Position, exact bool) (bookmark.Bookmark, error) {
	e := f.now
	e.Exact, e.Records, e.Line = exact, at.Record, at.Line
	value, err := json.Marshal(e)
	return bookmark.Bookmark{Name: f.bookmark, Value: value}, err
}

func (j *journal) write(f *journalFile, exact bool) error {
	b, err := f.bookmarkAt(f.reached, exact)
	if err != nil {
		return err
	}
	return j.store.Write(b)
}

// begin notes that a file's rows are about to go into the slot with no bookmarks.
func (j *journal) begin(file int) error { return j.write(&j.files[file], false) }

// save writes down how far each file has come. All rows so far must be durable.
func (j *journal) save() error {
	if err := j.syncBad(); err != nil {
		return err
	}
	for i := range j.files {
		f := &j.files[i]
		if f.reached == f.saved {
			continue
		}
		if err := j.write(f, true); err != nil {
			return err
		}
		f.saved = f.reached
	}
	return nil
}
