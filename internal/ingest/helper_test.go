package ingest_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/qwp"
)

type result struct {
	plan  ingest.Plan
	rows  []qwp.Row
	bad   []*ingest.BadLine
	notes []string
	err   error
}

func file(t testing.TB, content string) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	f, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

// read reads all of src, into table t unless opts names another. "-" is none.
func read(t testing.TB, src io.Reader, opts ingest.Options) result {
	t.Helper()
	return readInput(t, ingest.NewInput(src), opts)
}

func readInput(t testing.TB, in *ingest.Input, opts ingest.Options) (res result) {
	t.Helper()
	switch opts.Table {
	case "":
		opts.Table = "t"
	case "-":
		opts.Table = ""
	}
	opts.Note = func(note string) { res.notes = append(res.notes, note) }
	r, err := ingest.Open(t.Context(), in, opts)
	if err != nil {
		return result{err: err}
	}
	defer r.Close()
	res.plan = r.Plan()
	for {
		row, err := r.Next(t.Context())
		var bad *ingest.BadLine
		switch {
		case err == nil:
			row.Fields = slices.Clone(row.Fields)
			res.rows = append(res.rows, row)
		case errors.As(err, &bad):
			res.bad = append(res.bad, bad)
		case errors.Is(err, io.EOF):
			return res
		default:
			res.err = err
			return res
		}
	}
}

// clean returns the rows, and fails the test if any line gave none.
func (r result) clean(t testing.TB) []qwp.Row {
	t.Helper()
	require.NoError(t, r.err)
	require.Empty(t, r.bad)
	return r.rows
}

// column returns the type of a column and the text of its values.
func (r result) column(name string) (typ qwp.Type, texts []string) {
	for _, row := range r.rows {
		v := row.Get(name)
		if name == "" {
			v = row.Timestamp
		}
		typ, texts = max(typ, v.Type()), append(texts, v.String())
	}
	return typ, texts
}

// lines returns the rows as text, without their table and, if it is that of the reading, their time.
func (r result) lines() []string {
	var lines []string
	for _, row := range r.rows {
		_, line, _ := strings.Cut(row.String(), " ")
		if time.Since(row.Timestamp.Time()).Abs() < time.Minute {
			line, _, _ = strings.Cut(line, " @")
		}
		lines = append(lines, strings.TrimSuffix(line, "T00:00:00.000000Z"))
	}
	return lines
}

// times returns the designated timestamps, with a space between them.
func (r result) times() string {
	var times []string
	for _, row := range r.rows {
		times = append(times, row.Timestamp.Time().Format("2006-01-02T15:04:05.999999999"))
	}
	return strings.Join(times, " ")
}

func (r result) allNotes() string { return strings.Join(r.notes, "\n") }
