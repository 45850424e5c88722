package slot

import (
	"context"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/recovery"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/segment"
)

func openCompacting(t *testing.T, disk *crashfs.FS, segmentBytes, maxBytes int64) *Slot {
	s, _, err := Open(t.Context(), Options{FS: disk, Dir: testDir, SegmentBytes: segmentBytes, MaxBytes: maxBytes, Compact: true}, 0)
	require.NoError(t, err)
	return s
}

// fillSegment appends ordinary frames until the next would start a segment, and returns how many.
func fillSegment(t *testing.T, s *Slot) (frames int) {
	for frames == 0 || s.tail.hasRoom(segment.FrameOverhead+testFrame{}.Bound()+commitRoom) {
		appendGroup(t, s, 0)
		frames++
	}
	return frames
}

func requireCompaction(t *testing.T, s *Slot, scope Scope, want Compaction) {
	t.Helper()
	got, err := s.Compact(t.Context(), scope)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

// Recovery places the start of such a group at the end of the segment before it.
func TestRollbackOfAGroupThatBeginsAfterACompactedSegment(t *testing.T) {
	disk := crashfs.New()
	s := openCompacting(t, disk, 32<<10, 1<<20)
	frames := fillSegment(t, s)
	_, err := s.Append(testFrame{id: 0, known: 1, flags: wire.FlagDefer}, time.Now())
	require.NoError(t, err)

	s = openCompacting(t, disk.Kill(), 32<<10, 1<<20)
	requireCompaction(t, s, ScopeAll, CompactionDone)
	sent, lost := drain(t, s)
	require.Len(t, sent, frames)
	require.Equal(t, 1, lost)
}

func TestAReplacedSegmentCountsUntilItsLastCursorHasLeft(t *testing.T) {
	disk := crashfs.New()
	s := openCompacting(t, disk, 32<<10, 1<<20)
	fillSegment(t, s)
	cursor := s.Cursor(0)
	_, err := cursor.Next()
	require.NoError(t, err)

	requireCompaction(t, s, ScopeSealed, CompactionNone)
	requireCompaction(t, s, ScopeAll, CompactionDone)
	requireCompaction(t, s, ScopeAll, CompactionWaiting)
	require.EqualValues(t, 32<<10, s.State().DiskBytes)
	cursor.Pause()
	_, err = s.Maintain()
	require.NoError(t, err)
	require.EqualValues(t, 8<<10, s.State().DiskBytes)

	f, err := cursor.Next()
	require.NoError(t, err)
	require.EqualValues(t, 1, f.From)
	require.False(t, f.Damaged)
}

func TestACancelledCompactionChangesNothing(t *testing.T) {
	disk := crashfs.New()
	s := openCompacting(t, disk, 32<<10, 1<<20)
	fillSegment(t, s)
	before := disk.Files(testDir)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Compact(ctx, ScopeAll)
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, before, disk.Files(testDir))
}

// No file is written. The test only asks the slot which files to merge, as a backlog
// grows to 4 GiB of frames that compact to a fortieth of their size.
func TestMergingKeepsFilesFewAndRewritesLittle(t *testing.T) {
	const segmentSize, compactedSize, segments = 4 << 20, 100 << 10, 1024
	s := newSlot(folder.Dir{}, Options{SegmentBytes: segmentSize, MaxBytes: 10 << 30, Compact: true}, recovery.EmptyPlan(), uuid.Nil)
	file := func(name string, base, count, size int64) *logSegment { // a frame here fills a segment
		tip := scan.Position{Offset: int(count * segmentSize), Frames: count}
		return s.adopt(scan.Layout{Name: name, Size: count * size, Base: base, Tip: tip})
	}
	var written int64
	for n := range int64(segments) {
		s.log.segments = append(s.log.segments, file("plain.sfa", n, 1, segmentSize))
		s.log.last, s.log.committed, s.log.pending.Bytes = n, n, segmentSize
		old := s.nextRun(false)
		merged := file("merged.sfc", old[0].Base, n+1-old[0].Base, compactedSize)
		require.True(t, s.log.replace(old, merged))
		require.LessOrEqual(t, merged.Amount().Bytes, int64(maxMergedFrames))
		written += merged.Size
	}
	require.LessOrEqual(t, len(s.log.segments), segments/16)
	require.LessOrEqual(t, written, int64(3*segments*compactedSize))
}
