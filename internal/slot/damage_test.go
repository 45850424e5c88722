package slot

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/segment"
)

// missingGroups checks that sent is the sample's groups with some left out, and
// returns how many.
func missingGroups(t *testing.T, sent [][]int, what string) int {
	rest := sent
	for _, group := range sampleGroups {
		if len(rest) > 0 && slices.Equal(rest[0], group) {
			rest = rest[1:]
		}
	}
	require.Empty(t, rest, "%s: sent %v", what, sent)
	return len(sampleGroups) - len(sent)
}

func TestEveryFlippedByte(t *testing.T) {
	closed, killed := sampleSlot(t)
	for _, file := range closed.Files(testDir) {
		for off := range read(t, closed, file) {
			isSegment := strings.HasSuffix(file, folder.SegmentSuffix)
			// TestWatermarkSurvivesEveryFlip covers the padding.
			if isSegment && off == 4 || strings.HasSuffix(file, folder.Watermark) && off%4096 >= recordSize {
				continue
			}
			disk := killed.Kill()
			if off%2 == 0 || off >= len(read(t, disk, file)) {
				disk = closed.Kill()
			}
			what := fmt.Sprint(file, " at ", off)
			require.NoError(t, disk.Flip(file, off, []byte{0x01, 0x80, 0xff}[off%3]))
			sent, lost := drain(t, openSlot(t, disk))
			allowed := 0
			if isSegment && off >= segment.HeaderSize {
				allowed = min(1, lost)
			}
			require.LessOrEqual(t, missingGroups(t, sent, what), allowed, what)
		}
	}
}

func TestDamagedDeferFlagNeverCommits(t *testing.T) {
	const flagsAt = segment.FrameOverhead + 5 // QWP's flags, in a frame
	disk, _ := sampleSlot(t)
	require.NoError(t, disk.Remove(testDir+"/"+folder.Index))
	for _, file := range segments(disk) {
		data, off := read(t, disk, file), segment.HeaderSize
		for payload, err := range segment.Frames(data) {
			require.NoError(t, err)
			for _, mask := range []byte{0x01, 0x09, 0x05, 0x81} {
				d := disk.Kill()
				require.NoError(t, d.Flip(file, off+flagsAt, mask))
				sent, _ := drain(t, openSlot(t, d))
				require.LessOrEqual(t, missingGroups(t, sent, fmt.Sprint(file, off, mask)), 1)
			}
			off += segment.FrameOverhead + len(payload)
		}
	}
}

func TestZerosFromEveryByteOn(t *testing.T) {
	_, killed := sampleSlot(t)
	files := segments(killed)
	for i, file := range files {
		data := read(t, killed, file)
		for cut := range segment.Used(data) {
			disk, what := killed.Kill(), fmt.Sprint(file, " from ", cut)
			torn := data[:cut:cut]
			if cut%2 == 0 {
				torn = append(torn, make([]byte, len(data)-cut)...)
			}
			require.NoError(t, disk.WriteFile(file, torn))
			s := openSlot(t, disk)
			if i < len(files)-1 {
				sent, _ := drain(t, s)
				missingGroups(t, sent, what)
				continue
			}
			// A torn tail does not come back after another append and another crash.
			require.NoError(t, s.Rollback())
			appendGroup(t, s, 3)
			sent, lost := drain(t, openSlot(t, disk.Kill()))
			require.Zero(t, lost, what)
			require.Equal(t, append(slices.Clone(sampleGroups[:len(sent)-1]), []int{3}), sent, what)
		}
	}
}

func TestFramesThatAnotherClientAppendedAreKept(t *testing.T) {
	disk := crashfs.New()
	s := openSlot(t, disk)
	for range 3 {
		appendGroup(t, s, 0)
	}
	_, err := s.Append(testFrame{known: 1, flags: 1}, time.Now())
	require.NoError(t, err)
	require.NoError(t, s.Rollback()) // leaves the second segment empty
	require.NoError(t, s.Close())

	newest := segments(disk)[1]
	data := segment.AppendFrame(read(t, disk, newest)[:segment.HeaderSize], testFrame{id: 1, known: 1}.Encode(nil))
	require.NoError(t, disk.WriteFile(newest, data))
	sent, _ := drain(t, openSlot(t, disk))
	require.Equal(t, [][]int{{0}, {0}, {0}, {1}}, sent)
}

// A slot that has lost all its segments starts a new life, one file at a time.
func TestStartThatFailsAfterAllSegmentsAreLostLeavesNoDictionaryStale(t *testing.T) {
	_, killed := sampleSlot(t)
	for _, path := range segments(killed) {
		require.NoError(t, killed.Remove(path))
	}
	for failFrom := 0; ; failFrom++ {
		disk := killed.Kill()
		ops := 0
		disk.SetHook(func(crashfs.Op) error {
			ops++
			if ops > failFrom {
				return crashfs.ErrIO
			}
			return nil
		})
		_, _, err := Open(t.Context(), Options{FS: disk, Dir: testDir, SegmentBytes: 176, MaxBytes: 1 << 40}, 0)
		if err == nil {
			return
		}
		_, found, _, err := Inspect(disk.Kill(), testDir)
		require.NoError(t, err)
		require.Empty(t, found.Stale, "failing from operation %d", failFrom)
	}
}

// With no index, nothing says whether the frames that are missing were in the hole or after the
// segment. A later start has the index that the first one wrote, and must be in the same doubt.
func TestHoleBeforeALostSegmentSendsNoPartOfATransaction(t *testing.T) {
	var groups [][]int
	written := crashfs.New()
	s := openSlot(t, written)
	random := rand.New(rand.NewPCG(1, 2))
	for id := 0; id < 60; {
		var group []int
		for range 1 + random.IntN(4) {
			group = append(group, id)
			id++
		}
		groups = append(groups, group)
		appendGroup(t, s, group...)
	}
	paths := segments(written)
	for i := range len(paths) - 2 {
		for restarts := range 3 {
			disk := written.Kill()
			holed := read(t, disk, paths[i])
			clear(holed[segment.HeaderSize:][:segment.FrameOverhead+4])
			require.NoError(t, disk.WriteFile(paths[i], holed))
			require.NoError(t, disk.Remove(paths[i+1]))
			require.NoError(t, disk.Remove(filepath.Join(testDir, folder.Index)))
			for range restarts {
				require.NoError(t, openSlot(t, disk).Close())
			}
			reopened := openSlot(t, disk)
			sent, _ := drain(t, reopened)
			require.Subset(t, groups, sent, "segment %d, after %d restarts", i, restarts)
			require.Greater(t, len(sent), len(groups)/2)
			require.Zero(t, reopened.State().Pending)
		}
	}
}
