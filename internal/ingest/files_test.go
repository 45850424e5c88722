package ingest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/qwp"
)

// inFolder makes a folder of the files the working one.
func inFolder(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
}

func find(t *testing.T, args ...string) *ingest.Input {
	in, err := ingest.Find(args, nil)
	require.NoError(t, err)
	t.Cleanup(in.Close)
	return in
}

func TestFind(t *testing.T) {
	inFolder(t, map[string]string{
		"d/b.csv": "x", "d/a.csv.gz": "x", "d/sub/c.csv": "x", "d/part-0": "x", "x[1].csv": "x",
		"d/.hidden.csv": "x", "d/_SUCCESS": "", "d/b.bad.2.csv": "x", "d/README.txt": "x", "d/plot.png": "x",
		"d/.checkpoints/b.csv": "x", "d/sub/_temporary/0/c.csv": "x",
	})
	for args, want := range map[string]string{
		"d":                    "d/a.csv.gz d/b.csv d/part-0 d/sub/c.csv",
		"./d/.checkpoints/*":   "d/.checkpoints/b.csv",
		"*/{.checkpoints,x}/*": "d/.checkpoints/b.csv",
		"d/sub/**":             "d/sub/c.csv",
		"d/*.csv":              "d/b.csv",
		"d/**/*.csv":           "d/b.csv d/sub/c.csv",
		"d/b.csv d/sub d/b.*":  "d/b.csv d/sub/c.csv",
		"x[1].csv d/plot.png":  "x[1].csv d/plot.png",
	} {
		var names []string
		for _, f := range find(t, strings.Fields(args)...).Files {
			names = append(names, filepath.ToSlash(f.Name))
		}
		assert.Equal(t, want, strings.Join(names, " "))
	}
	assert.Len(t, find(t, "d").PassedOver, 2)
	for args, want := range map[string]string{"d/b.csv *.tsv": "no files to load in *.tsv", "d/b.csv -": "must be the only input", "d absent": "absent"} {
		_, err := ingest.Find(strings.Fields(args), nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestFilesShareTypes(t *testing.T) {
	inFolder(t, map[string]string{
		"1.csv":     "time,n,zip\n03/04/2024,1,10115\n",
		"2.csv.gz":  gzipped("ZIP|n|time\n01067|2|25/04/2024\nshort\n"),
		"3.csv":     "",
		"4.jsonl":   `{"time":"2024-04-26","n":3.5,"new":true}`,
		"5.parquet": fixture(t, "int96.parquet"),
	})
	in := find(t, ".")
	res := readInput(t, in, ingest.Options{})
	require.NoError(t, res.err)
	assert.Equal(t, []string{
		`n=1 zip="10115" @2024-04-03`, `zip="01067" n=2 @2024-04-25`, "n=3.5 new=true @2024-04-26",
		"n=0 @2024-04-25T13:05:09.000000Z", "n=1 @2024-04-25T13:05:09.001000Z",
	}, res.lines())
	for _, row := range res.rows {
		assert.Equal(t, qwp.TypeDouble, row.Get("n").Type())
	}
	require.Len(t, res.bad, 1)
	assert.ErrorContains(t, res.bad[0], "2.csv.gz: line 3: ")
	done, size := in.Progress()
	assert.Equal(t, size, done)
}

func TestFilesThatDoNotGoTogether(t *testing.T) {
	inFolder(t, map[string]string{"point.csv": "n;m\n1.5;1\n", "comma.csv": "n;m\n1,5;1\n", "other.csv": "a,b\n1,2\n", "j.jsonl": `{"n":1.234}`})
	assert.ErrorContains(t, readInput(t, find(t, "point.csv", "comma.csv"), ingest.Options{}).err, "point.csv has decimal points and comma.csv has decimal commas")
	assert.ErrorContains(t, readInput(t, find(t, "comma.csv", "j.jsonl"), ingest.Options{}).err, "j.jsonl has decimal points")
	assert.ErrorContains(t, readInput(t, find(t, "point.csv", "other.csv"), ingest.Options{}).err, "other.csv: it shares no column")
}

func TestFileThatShrinksBetweenPasses(t *testing.T) {
	inFolder(t, map[string]string{"a.csv": "n\n1\n2\n"})
	r, err := ingest.Open(t.Context(), find(t, "a.csv"), ingest.Options{Table: "t"})
	require.NoError(t, err)
	defer r.Close()
	require.NoError(t, os.Truncate("a.csv", 4))
	_, err = r.Next(t.Context())
	require.NoError(t, err)
	_, err = r.Next(t.Context())
	assert.ErrorContains(t, err, "changed while it was being read")
}

func TestBadFileHasEachHeader(t *testing.T) {
	inFolder(t, map[string]string{"a.csv": "ts,a\n2024-01-01,1\n1960-01-01,2\nts,b\n1960-01-02,3\n2024-01-02,4\n"})
	kept := ingest.NewBadFiles("")
	for _, line := range readInput(t, find(t, "a.csv"), ingest.Options{}).bad {
		require.NoError(t, kept.Keep(line))
	}
	require.NoError(t, kept.Close())
	text, err := os.ReadFile("a.bad.csv")
	require.NoError(t, err)
	mended := read(t, file(t, strings.ReplaceAll(string(text), "1960", "2024")), ingest.Options{})
	assert.Equal(t, []string{"a=2 @2024-01-01", "b=3 @2024-01-02"}, mended.lines())
}

// heldByReader returns how much memory an open reader of the text keeps.
func heldByReader(t *testing.T, text string, opts ingest.Options) int64 {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	in := ingest.NewInput(file(t, text))
	before := heap()
	r, err := ingest.Open(t.Context(), in, opts)
	require.NoError(t, err)
	defer r.Close()
	return heap() - before
}

// The columns of an input share the memory for telling values apart, so each of 2,000 may
// have fewer than 300 and still be a SYMBOL.
func TestManyColumnsLeaveEachFewerSymbols(t *testing.T) {
	for columns, want := range map[int]qwp.Type{2: qwp.TypeSymbol, 2000: qwp.TypeVarchar} {
		var text strings.Builder
		text.WriteString("s")
		for i := range columns - 1 {
			fmt.Fprint(&text, ",c", i)
		}
		for row := range 600 {
			fmt.Fprintf(&text, "\nx%d,1%s", row%300, strings.Repeat(",", columns-2))
		}
		res := read(t, file(t, text.String()), ingest.Options{})
		assert.Equal(t, want, res.clean(t)[0].Get("s").Type(), "%d columns", columns)
	}
}

func TestManyTablesOfManyColumns(t *testing.T) {
	const tables, columns = 300, 200
	var keys, text strings.Builder
	for i := range columns {
		fmt.Fprintf(&keys, `,"k%d":1`, i)
	}
	for i := range tables {
		fmt.Fprintf(&text, `{"_table":"t%d"%s}`+"\n", i, keys.String())
	}
	assert.Len(t, read(t, file(t, text.String()), ingest.Options{Table: "-"}).clean(t), tables)
	assert.Less(t, heldByReader(t, text.String(), ingest.Options{})/(tables*columns), int64(250), "bytes for each column")
}

func TestValuesInFolderNamesAreReported(t *testing.T) {
	data := fixture(t, "int96.parquet")
	inFolder(t, map[string]string{"d/sym=A/n=1/0.parquet": data, "d/sym=B/n=1/0.parquet": data})
	notes := readInput(t, find(t, "d"), ingest.Options{}).allNotes()
	assert.Equal(t, 1, strings.Count(notes, `"sym" is only in the names of folders`), notes)
	assert.NotContains(t, notes, `"n" is only`, "the files have that column")
}
