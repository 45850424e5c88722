package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/ingest"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
	"github.com/qferry/qferry/sf"
)

// writeNumbered writes a folder of two files, whose rows have n from 0 to rows-1.
func writeNumbered(t *testing.T, rows int) string {
	dir := t.TempDir()
	for part := range 2 {
		var text strings.Builder
		text.WriteString("ts,host,n\n")
		for n := part * rows / 2; n < (part+1)*rows/2; n++ {
			fmt.Fprintf(&text, "2024-01-01T00:00:00Z,h%d,%d\n", n/4, n)
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(part, ".csv")), []byte(text.String()), 0o600))
	}
	return dir
}

// received returns the n of each row that a server has, in order.
func received(srv *qwptest.Server) (numbers []int64) {
	for _, v := range srv.Values("t", "n") {
		numbers = append(numbers, v.Int64())
	}
	return numbers
}

func requireEachOnce(t *testing.T, rows int, numbers []int64, where string) {
	t.Helper()
	for i, n := range numbers {
		require.EqualValues(t, i, n, "a row is missing or there twice: %s", where)
	}
	require.Len(t, numbers, rows, where)
}

// awaitBacklog waits until a slot that some process is filling has more than so many rows.
func awaitBacklog(t *testing.T, slot string, rows int64) (backlog int64) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		status, err := sf.Inspect(slot)
		require.NoError(c, err)
		require.Greater(c, status.Rows, rows)
		backlog = status.Rows
	}, time.Minute, time.Millisecond)
	return backlog
}

// The server is down until the end, so a row that it gets twice was read twice.
func TestResumeAfterSignals(t *testing.T) {
	t.Parallel()
	const rows = 6000
	srv, input, dir := startServer(t), writeNumbered(t, rows), t.TempDir()
	srv.Stop()
	// The slot is too small for all rows, so no run can end before its signal.
	conf := srv.Conf() + "auto_flush_rows=10;sf_compact=off;sf_max_segment_bytes=16k;sf_dir=" + dir + ";"
	args := []string{"ingest", input, "--table", "t", "--resume", "--conf"}
	var backlog int64
	for i, signal := range []os.Signal{os.Kill, os.Interrupt, os.Kill, os.Kill} {
		p := start(t, append(args, conf+fmt.Sprintf("sf_max_total_bytes=%dk", 32*(i+1)))...)
		awaitBacklog(t, filepath.Join(dir, "default"), backlog+50)
		require.NoError(t, p.cmd.Process.Signal(signal))
		if signal == os.Interrupt {
			p.await("^run the same command to go on")
		}
		require.Error(t, p.cmd.Wait())
		backlog = awaitBacklog(t, filepath.Join(dir, "default"), 0)
	}
	require.Less(t, backlog, int64(rows))

	// Draining empties the slot and restarts its numbers, which must not lose the place.
	require.NoError(t, srv.Restart())
	output(t, "", "drain", dir, "--conf", srv.Conf())
	assert.Contains(t, output(t, "", append(args, srv.Conf()+"sf_dir="+dir)...), fmt.Sprint(rows-backlog, " rows read"))
	requireEachOnce(t, rows, received(srv), "")
}

const crashRows = 12

var crashStride = flag.Int("crash-stride", 5, "crash a load at every Nth disk operation")

func onDisk(disk *crashfs.FS) []sender.Option {
	return []sender.Option{func(c *config.Config) { c.FS = disk }}
}

// An attempt is how one run of a load ended.
type attempt struct {
	output   string
	err      error
	received []int64
}

// attemptOn runs a load whose slot is on a disk that can lose power, with a server of its own.
func attemptOn(t *testing.T, disk *crashfs.FS, input string, flags ...string) attempt {
	srv := startServer(t)
	conf := srv.Conf() + "sf_dir=/sf;auto_flush_rows=4;sf_max_segment_bytes=4k;sf_append_deadline_millis=1;"
	out, err := ingestHere(t.Context(), onDisk(disk), append([]string{input, "--table", "t", "--conf", conf}, flags...)...)
	srv.Stop()
	return attempt{out, err, received(srv)}
}

var rowsRead = regexp.MustCompile(`(\d+) rows? read in`)

// The slot may send a frame again whose ack the crash has lost. So a row that was read twice is
// told by the count of rows read, and one that is missing by what the servers have.
func TestResumeAfterCrashes(t *testing.T) {
	t.Parallel()
	input := writeNumbered(t, crashRows)
	for n := 0; ; n += *crashStride {
		disk := crashfs.New()
		disk.SetPageSize(64) // so that frames can be torn
		disk.FailFrom(n, crashfs.ErrIO)
		first := attemptOn(t, disk, input, "--resume")
		if !disk.Dead() {
			require.Greater(t, n, 50)
			return
		}
		delivered := slices.Compact(slices.Sorted(slices.Values(first.received)))
		rng := rand.New(rand.NewPCG(1, uint64(n)))
		for name, image := range map[string]*crashfs.FS{"kill": disk.Kill(), "power cut": disk.PowerCut(nil), "torn power cut": disk.PowerCut(rng)} {
			second := attemptOn(t, image, input, "--resume")
			where := fmt.Sprintf("%s at operation %d\n%s", name, n, second.output)
			require.NoError(t, second.err, where)
			read, _ := strconv.Atoi(rowsRead.FindStringSubmatch(second.output)[1])
			require.LessOrEqual(t, len(delivered)+read, crashRows, "rows that the server had were read again: %s", where)

			onlyFirst := slices.DeleteFunc(slices.Clone(delivered), func(n int64) bool { return slices.Contains(second.received, n) })
			requireEachOnce(t, crashRows, append(onlyFirst, second.received...), where)
		}
	}
}

func TestInterruptedLoadWithoutResumeCanBeResumed(t *testing.T) {
	t.Parallel()
	const rows = 12_000
	srv, disk := startServer(t), crashfs.New()
	args := []string{writeNumbered(t, rows), "--table", "t", "--conf", srv.Conf() + "sf_dir=/sf;"}
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Rename && strings.Contains(op.Path, "ingest-") { // as the first file begins
			interrupt()
		}
		return nil
	})
	out, err := ingestHere(ctx, onDisk(disk), args...)
	require.ErrorIs(t, err, context.Canceled)
	require.Contains(t, out, "add --resume to go on")
	out, err = ingestHere(t.Context(), onDisk(disk), append(args, "--resume")...)
	require.NoError(t, err)
	assert.Contains(t, out, "going on in ")
	requireEachOnce(t, rows, received(srv), "")
}

func TestKilledLoadWithoutResumeIsNotGuessedAt(t *testing.T) {
	t.Parallel()
	input := writeNumbered(t, crashRows)
	disk := crashfs.New()
	var image *crashfs.FS
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Rename && strings.Contains(op.Path, "ingest-") && image == nil && len(disk.Files("/sf/default/.qferry-bookmarks")) > 1 {
			image = disk.Kill() // as the second file begins
		}
		return nil
	})
	require.NoError(t, attemptOn(t, disk, input).err)
	assert.ErrorContains(t, attemptOn(t, image, input, "--resume").err, "it is not known how far an earlier run without --resume got")
}

func TestFileUnderAnotherName(t *testing.T) {
	t.Parallel()
	input, disk := writeNumbered(t, crashRows), crashfs.New()
	require.NoError(t, attemptOn(t, disk, input, "--resume").err)

	copied := writeNumbered(t, crashRows)
	assert.Contains(t, attemptOn(t, disk.Kill(), copied).output, "will have its rows twice")
	ofCopy := attemptOn(t, disk.Kill(), copied, "--resume")
	assert.ErrorContains(t, ofCopy.err, "seems to be "+ingest.RealPath(filepath.Join(input, "0.csv")))
	assert.Empty(t, ofCopy.received)
	assert.NoError(t, attemptOn(t, disk.Kill(), copied, "--resume", "--table", "other").err)

	plain := filepath.Join(input, "1.csv")
	text, err := os.ReadFile(plain)
	require.NoError(t, err)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	require.NoError(t, os.WriteFile(plain+".gz", packed.Bytes(), 0o600))
	require.NoError(t, os.Remove(plain))
	ofPacked := attemptOn(t, disk.Kill(), input, "--resume")
	assert.ErrorContains(t, ofPacked.err, "1.csv.gz seems to be ")
	assert.Empty(t, ofPacked.received)
}

func TestEqualFilesOfOneLoadCanBeResumed(t *testing.T) {
	t.Parallel()
	first, second, disk := writeNumbered(t, crashRows), writeNumbered(t, crashRows), crashfs.New()
	require.NoError(t, attemptOn(t, disk, first, "--resume").err)
	both := attemptOn(t, disk, first, second, "--resume")
	require.NoError(t, both.err)
	assert.Contains(t, both.output, "will have its rows twice")
	requireEachOnce(t, crashRows, both.received, "")
}

func TestUnreadableBookmarksStopOnlyResume(t *testing.T) {
	t.Parallel()
	input, disk := writeNumbered(t, crashRows), crashfs.New()
	disk.SetHook(func(op crashfs.Op) error {
		if strings.Contains(op.Path, "ingest-") {
			return crashfs.ErrIO
		}
		return nil
	})
	require.ErrorIs(t, attemptOn(t, disk, input, "--resume").err, crashfs.ErrIO)
	plain := attemptOn(t, disk, input)
	require.NoError(t, plain.err)
	requireEachOnce(t, crashRows, plain.received, "")
}

func TestResumeAfterFullSlot(t *testing.T) {
	t.Parallel()
	const rows = 6000
	srv, disk := startServer(t), crashfs.New()
	srv.Stop()
	conf := srv.Conf() + "sf_dir=/sf;auto_flush_rows=100;sf_compact=off;sf_max_segment_bytes=16k;sf_max_total_bytes=32k;"
	args := []string{writeNumbered(t, rows), "--table", "t", "--resume", "--conf"}
	out, err := ingestHere(t.Context(), onDisk(disk), append(args, conf+"sf_append_deadline_millis=1;")...)
	require.ErrorIs(t, err, sender.ErrBackpressure)
	assert.Contains(t, out, "the rows that did not get into the slot are read again")

	require.NoError(t, srv.Restart())
	out, err = ingestHere(t.Context(), onDisk(disk), append(args, conf)...)
	require.NoError(t, err, out)
	requireEachOnce(t, rows, received(srv), "")
}
