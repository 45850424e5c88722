package slot

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/slot/bookmark"
	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/wire"
)

const nextBookmark = testDir + "/.qferry-bookmarks/next"

// openLoading opens the slot as a load does. Its bookmark counts the rows that it has appended.
func openLoading(t *testing.T, disk *crashfs.FS) *Slot {
	s, _, err := Open(t.Context(), Options{
		FS: disk, Dir: testDir, SegmentBytes: 176, MaxBytes: 1 << 40, Durability: SyncEachGroup,
		Bookmark: func(earlier, rows int64) (bookmark.Bookmark, error) {
			return bookmark.Bookmark{Name: "rows", Value: fmt.Append(nil, earlier+rows)}, nil
		},
	}, 0)
	require.NoError(t, err)
	return s
}

// bookmarkedRows returns what a load that resumes would find in its bookmark.
func bookmarkedRows(t *testing.T, disk *crashfs.FS) string {
	s := openLoading(t, disk)
	defer s.Close()
	value, err := bookmark.In(s.dir).Read("rows")
	require.NoError(t, err)
	return string(value)
}

// killsDuring returns what a kill would leave before each operation that run makes.
func killsDuring(disk *crashfs.FS, run func()) (images []*crashfs.FS) {
	disk.SetHook(func(crashfs.Op) error {
		images = append(images, disk.Kill())
		return nil
	})
	defer disk.SetHook(nil)
	run()
	return images
}

// killedLoads returns the slots of loads that were killed while they appended their second row.
func killedLoads(t *testing.T) []*crashfs.FS {
	disk := crashfs.New()
	s := openLoading(t, disk)
	defer s.Close()
	appendGroup(t, s, 0)
	return killsDuring(disk, func() { appendGroup(t, s, 1) })
}

// asOtherClient has write use the slot as a client would that knows nothing of bookmarks. It
// returns the rows that it found there, and the disk after that client has been killed.
func asOtherClient(t *testing.T, disk *crashfs.FS, write func(*Slot)) (found int64, killed *crashfs.FS) {
	const bookmarks, hidden = testDir + "/.qferry-bookmarks", "/hidden"
	require.NoError(t, disk.Rename(bookmarks, hidden))
	s := openSlot(t, disk)
	defer s.Close()
	found = s.State().Pending.Rows
	write(s)
	require.NoError(t, disk.Rename(hidden, bookmarks))
	return found, disk.Kill()
}

func TestAnotherClientsFrameDoesNotPassForABookmarksOwn(t *testing.T) {
	for i, disk := range killedLoads(t) {
		found, disk := asOtherClient(t, disk, func(s *Slot) { appendGroup(t, s, 0) })
		require.Equal(t, fmt.Sprint(found), bookmarkedRows(t, disk), i)
	}
}

func TestABookmarkWhoseFrameHasLeftSkipsNoRows(t *testing.T) {
	for i, disk := range killedLoads(t) {
		found, disk := asOtherClient(t, disk, func(s *Slot) {
			for range 6 {
				appendGroup(t, s, 0)
			}
			drain(t, s)
			require.NoError(t, s.reclaim())
		})
		require.LessOrEqual(t, bookmarkedRows(t, disk), fmt.Sprint(found), i)
	}
}

func TestBookmarkLeavesAnotherClientsOpenTransaction(t *testing.T) {
	for i, disk := range killedLoads(t) {
		_, disk := asOtherClient(t, disk, func(s *Slot) {
			_, err := s.Append(testFrame{id: 0, known: 1, flags: wire.FlagDefer}, time.Now())
			require.NoError(t, err)
		})
		s := openSlot(t, disk)
		require.EqualValues(t, 1, s.State().Open.Rows, "%d: it is left for the owner to archive", i)
		require.NoError(t, s.Close())
	}
}

func TestBookmarkSurvivesAKillADrainAndAPowerCut(t *testing.T) {
	for i, disk := range killedLoads(t) {
		s := openSlot(t, disk)
		sent, _ := drain(t, s)
		require.NoError(t, s.Close())
		require.Equal(t, fmt.Sprint(len(sent)), bookmarkedRows(t, disk.PowerCut(nil)), i)
	}
}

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

func TestBookmarkOfNoFrameIsDropped(t *testing.T) {
	disk, _ := sampleSlot(t)
	store := bookmark.In(folder.Dir{FS: disk, Path: testDir})
	require.NoError(t, store.Prepare(bookmark.Bookmark{Name: "rows", Value: []byte("1"), Life: testLife, FSN: -1}))
	require.Empty(t, bookmarkedRows(t, disk))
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
