package slot

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/slot/bookmark"
	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/test/crashfs"
)

const nextBookmark = testDir + "/.qferry-bookmarks/next"

func TestDamagedBookmarkDoesNotKeepTheSlotShut(t *testing.T) {
	for _, name := range []string{"ingest/1", ".", "", "a\x00", strings.Repeat("a", 300)} {
		t.Run(fmt.Sprintf("%.10q", name), func(t *testing.T) {
			disk, _ := sampleSlot(t)
			store := bookmark.In(folder.Dir{FS: disk, Path: testDir})
			require.NoError(t, store.Prepare(bookmark.Bookmark{Name: name, Value: []byte("1"), Life: testLife, FSN: 4}))
			s := openSlot(t, disk)
			defer s.Close()
			require.EqualValues(t, len(slices.Concat(sampleGroups...)), s.State().Pending.Rows)
			require.Equal(t, []string{nextBookmark + ".corrupt"}, disk.Files(testDir+"/.qferry-bookmarks"))
		})
	}
}

func TestUnreadableBookmarkStopsOnlyAnOwnerThatKeepsThem(t *testing.T) {
	disk, _ := sampleSlot(t)
	store := bookmark.In(folder.Dir{FS: disk, Path: testDir})
	require.NoError(t, store.Prepare(bookmark.Bookmark{Name: "a", Value: []byte("1"), Life: testLife, FSN: 4}))
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Read && strings.HasPrefix(op.Path, nextBookmark) {
			return crashfs.ErrIO
		}
		return nil
	})
	plain := Options{FS: disk, Dir: testDir, SegmentBytes: 176, MaxBytes: 1 << 40}
	keeping := plain
	keeping.Bookmark = func(_, _ int64) (bookmark.Bookmark, error) { return bookmark.Bookmark{}, nil }
	_, _, err := Open(t.Context(), keeping, 0)
	require.ErrorIs(t, err, crashfs.ErrIO)

	s, found, err := Open(t.Context(), plain, 0)
	require.NoError(t, err)
	defer s.Close()
	require.Equal(t, []string{".qferry-bookmarks/next"}, found.Rebuilt)
	sent, _ := drain(t, s)
	require.Equal(t, sampleGroups, sent)
	all, err := store.All()
	require.NoError(t, err)
	require.Empty(t, all)
}

func TestBookmarkTakesNoEarlierFramesWithIt(t *testing.T) {
	disk := crashfs.New()
	s := openSlot(t, disk)
	for id := range 6 {
		appendGroup(t, s, id)
	}
	newest := s.tail.active
	require.NoError(t, s.Close())
	require.Greater(t, newest.Tip.Frames, int64(1))
	require.NoError(t, s.dir.Remove(newest.Name))
	require.NoError(t, bookmark.In(s.dir).Prepare(bookmark.Bookmark{Name: "a", Value: []byte("1"), Life: testLife, FSN: 6}))

	s = openSlot(t, disk)
	defer s.Close()
	open, err := s.OpenGroup()
	require.NoError(t, err)
	require.True(t, open.Damaged, "the loss is left for the owner to report")
	require.Equal(t, newest.Tip.Rows, open.Rows)
}
