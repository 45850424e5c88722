package live

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/rejection"
)

const testPID = 7

// written returns a status file on the real disk that holds n.
func written(t *testing.T, n Note) *statusFile {
	f := &statusFile{dir: folder.Dir{FS: vfs.OS, Path: t.TempDir()}}
	t.Cleanup(f.release)
	n.PID = testPID
	require.NoError(t, f.write(n))
	return f
}

func TestANoteCountsOnlyWhileItsWriterHoldsTheSlot(t *testing.T) {
	f := written(t, Note{RowsLost: 3})
	for _, pid := range []int{testPID, 0} {
		n, err := Read(vfs.OS, f.dir.Path, pid)
		require.NoError(t, err)
		assert.EqualValues(t, 3, n.RowsLost)
	}
	_, err := Read(vfs.OS, f.dir.Path, testPID+1)
	require.ErrorIs(t, err, ErrNoNote)

	f.release()
	_, err = Read(vfs.OS, f.dir.Path, testPID)
	require.ErrorIs(t, err, ErrNoNote, "the same process id is no proof")
}

func TestOnlyANoteWithRatesGetsOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // so that a slow disk does not age the fresh note
		moving := Rates{Seconds: 10, Delivered: 1}
		for name, c := range map[string]struct {
			note Note
			want error
		}{
			"fresh":           {Note{Time: time.Now(), Rates: moving}, nil},
			"old":             {Note{Time: time.Now().Add(-time.Minute), Rates: moving}, ErrOverdue},
			"from the future": {Note{Time: time.Now().Add(time.Hour), Rates: moving}, ErrOverdue},
			"old and idle":    {Note{Time: time.Now().Add(-time.Hour)}, nil},
		} {
			_, err := Read(vfs.OS, written(t, c.note).dir.Path, testPID)
			assert.Equal(t, c.want, err, name)
		}
	})
}

func TestADamagedFileIsNotBelieved(t *testing.T) {
	newer, err := encode(Note{PID: testPID, RowsLost: 2})
	require.NoError(t, err)
	for name, damage := range map[string]func(vfs.File) error{
		"empty":     func(f vfs.File) error { return f.Truncate(0) },
		"cut short": func(f vfs.File) error { return f.Truncate(fileBytes - 1) },
		"torn":      overwriteWith(newer[:512]),
		"garbage":   overwriteWith([]byte(strings.Repeat("\xff", recordBytes))),
		"no JSON":   overwriteWith(seal([]byte("{"))),
		"huge": func(f vfs.File) error {
			require.NoError(t, f.Truncate(0))
			return f.Truncate(1 << 30)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := written(t, Note{RowsLost: 1})
			file, err := f.dir.Open(folder.Status, vfs.Write)
			require.NoError(t, err)
			require.NoError(t, damage(file))
			require.NoError(t, file.Close())
			_, err = Read(vfs.OS, f.dir.Path, testPID)
			require.ErrorIs(t, err, ErrNoNote)

			require.NoError(t, f.write(Note{PID: testPID}))
			_, err = Read(vfs.OS, f.dir.Path, testPID)
			require.NoError(t, err, "the next write mends it")
		})
	}
}

func overwriteWith(data []byte) func(vfs.File) error {
	return func(f vfs.File) error {
		_, err := f.WriteAt(data, recordOffset)
		return err
	}
}

func TestAFolderInThePlaceOfTheFileIsNoNote(t *testing.T) {
	f := statusFile{dir: folder.Dir{FS: vfs.OS, Path: t.TempDir()}}
	require.NoError(t, os.Mkdir(f.dir.Join(folder.Status), 0o700))
	require.Error(t, f.write(Note{}))
	_, err := Read(vfs.OS, f.dir.Path, 0)
	require.ErrorIs(t, err, ErrNoNote)
}

func TestLongTextsAreCutToFit(t *testing.T) {
	var tables []string
	for i := range 1000 {
		tables = append(tables, fmt.Sprint("table_", i))
	}
	long := "the start " + strings.Repeat("\x01é", 30_000)
	f := written(t, Note{
		Stall: Stall{Category: rejection.WriteError, Text: long}, WriteStall: long, FailingTables: strings.Join(tables, ","),
	})
	n, err := Read(vfs.OS, f.dir.Path, testPID)
	require.NoError(t, err)
	assert.Regexp(t, "^the start (\x01é)+\x01?\\.\\.\\.$", n.Stall.Text)
	named := strings.Split(n.FailingTables, ",")
	assert.Equal(t, tables[:len(named)], named)
	assert.Equal(t, len(tables), len(named)+n.UnnamedTables)

	entry, err := vfs.OS.Stat(f.dir.Join(folder.Status))
	require.NoError(t, err)
	assert.EqualValues(t, fileBytes, entry.Size)
}
