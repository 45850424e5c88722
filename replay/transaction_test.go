package replay_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/replay"
	"github.com/qferry/qferry/sender"
)

// wideMessages returns 100 rows for each of n messages. A message has 200 KB, so
// 30 of them are more than either transport gathers before it writes.
func wideMessages(n int64) (messages [][]qwp.Row) {
	pad := qwp.Field{Name: "pad", Value: qwp.VarcharValue(strings.Repeat("x", 2000))}
	for i := range n {
		message := rows(100*i, 100*(i+1))
		for r := range message {
			message[r].Fields = append(message[r].Fields, pad)
		}
		messages = append(messages, message)
	}
	return messages
}

func (s *site) transaction(messages ...[]qwp.Row) string {
	return s.save(rejection.SchemaMismatch, qwp.FlagDeferCommit, messages...)
}

// A tailWatcher is a disk that calls a function with each read of the last byte
// of an archive's rows. The function may change what was read.
type tailWatcher struct {
	vfs.FS
	onTail func(read []byte)
}

func watchTail(onTail func(read []byte)) sender.Option {
	return func(c *config.Config) { c.FS = tailWatcher{vfs.OS, onTail} }
}

func (w tailWatcher) Open(name string, mode vfs.Mode) (vfs.File, error) {
	f, err := w.FS.Open(name, mode)
	if err != nil || filepath.Base(name) != "frames.seg" {
		return f, err
	}
	return watchedFile{f, w.onTail}, nil
}

type watchedFile struct {
	vfs.File
	onTail func(read []byte)
}

func (f watchedFile) ReadAt(p []byte, off int64) (int, error) {
	n, err := f.File.ReadAt(p, off)
	if size, _ := f.Size(); off+int64(n) == size {
		f.onTail(p[:n])
	}
	return n, err
}

func TestATransactionStartsAgainOnANewConnection(t *testing.T) {
	s := newSiteOfScheme(t)
	path := s.transaction(wideMessages(30)...)
	dropAt := int32(2)
	if rig.OverHTTP() {
		dropAt = 1 // the whole transaction is one request
	}
	var requests atomic.Int32
	s.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Drop: requests.Add(1) == dropAt} })
	require.Equal(t, []replay.Result{{Path: path, Rows: 3000, Delivered: 3000, Complete: true}}, s.run(path, replay.Options{}))
	require.Greater(t, requests.Load(), dropAt)
	require.Equal(t, ids(0, 3000), s.ids())
}

// The archive is read several times, and each reading in turn is the one that fails.
func TestDamageInAnyReadingOfATransactionCommitsNothing(t *testing.T) {
	s := newSiteOfScheme(t)
	path := s.transaction(wideMessages(30)...)
	for sound := 0; ; sound++ {
		readings := 0
		results, err := replay.Run(t.Context(), s.conf, path, replay.Options{}, watchTail(func(read []byte) {
			readings++
			if readings > sound {
				read[len(read)-1]++
			}
		}))
		require.NoError(t, err)
		if readings <= sound {
			require.Greater(t, readings, 1, "both the check and the sending must have met the damage")
			require.True(t, results[0].Complete)
			break
		}
		require.Contains(t, results[0].Skipped, "damaged archive")
		require.Zero(t, results[0].Delivered)
		require.Empty(t, s.ids())
		require.NoFileExists(t, filepath.Join(path, "replay.json"))
	}
	require.Equal(t, ids(0, 3000), s.ids())
}

// A QWP server commits by itself once a table has many rows pending.
func TestAFlawAtTheEndOfATransactionIsFoundBeforeSending(t *testing.T) {
	s := newSiteOfScheme(t, qwptest.WithMaxUncommittedRows(100))
	torn := s.transaction(wideMessages(30)...)
	truncate(t, torn)
	require.Contains(t, s.run(torn, replay.Options{})[0].Skipped, "damaged archive")
	require.NoError(t, os.RemoveAll(torn))

	huge := rows(3000, 3001)
	huge[0].Fields[2].Value = qwp.VarcharValue(strings.Repeat("1", 15<<20))
	got := s.run(s.transaction(append(wideMessages(30), huge)...), replay.Options{})[0]
	require.Equal(t, rejection.TooLarge, got.Category)
	require.EqualValues(t, 3001, got.Refused)
	require.Empty(t, s.ids())
}
