package slot

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/segment"
)

func TestChecksReturnToOldSegmentsWhileRowsKeepComing(t *testing.T) {
	disk := crashfs.New()
	s := openSlot(t, disk)
	defer s.Close()
	for len(s.log.segments) <= segmentsPerCheck {
		appendGroup(t, s, 0)
	}
	checkEach := func() {
		for range 3 {
			appendGroup(t, s, 0)
			require.NoError(t, s.CheckFiles(CheckSome))
		}
	}
	checkEach()
	require.NoError(t, s.reclaim()) // it unmaps the sealed segments
	removed := s.log.segments[1].Name
	require.NoError(t, s.dir.Remove(removed))
	checkEach()
	require.Equal(t, []string{removed}, s.TakeIncident().Gone)
}

func TestCompactionLeavesASegmentThatIsOverwrittenUnderACursor(t *testing.T) {
	disk := crashfs.New()
	s := openCompacting(t, disk, 32<<10, 1<<20)
	defer s.Close()
	fillSegment(t, s)
	cursor := s.Cursor(0)
	defer cursor.Pause()
	_, err := cursor.Next() // it keeps the segment mapped
	require.NoError(t, err)

	f, err := s.dir.Open(s.tail.active.Name, vfs.Write)
	require.NoError(t, err)
	defer f.Close()
	_, err = f.WriteAt(segment.Header{Created: time.Unix(1, 0)}.Append(nil), 0)
	require.NoError(t, err)
	requireCompaction(t, s, ScopeAll, CompactionSkipped)
}

func TestCompactionSavesARemovedSegmentBeforeItUnmapsIt(t *testing.T) {
	const frames = 1000
	disk := crashfs.New()
	s := openCompacting(t, disk, 64<<10, 1<<40)
	defer s.Close()
	for range frames {
		appendGroup(t, s, 0)
	}
	require.NoError(t, s.dir.Remove(s.tail.active.Name))
	_, err := s.Compact(t.Context(), ScopeIdle)
	require.NoError(t, err)

	sent, lost := drain(t, s)
	require.Zero(t, lost)
	require.Len(t, slices.Concat(sent...), frames)
}
