package slot

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/slot/bookmark"
	"github.com/qferry/qferry/internal/slot/folder"
)

func TestDamagedBookmarkDoesNotKeepTheSlotShut(t *testing.T) {
	for _, name := range []string{"ingest/1", ".", "", "a\x00", strings.Repeat("a", 300)} {
		t.Run(fmt.Sprintf("%.10q", name), func(t *testing.T) {
			disk, _ := sampleSlot(t)
			store := bookmark.In(folder.Dir{FS: disk, Path: testDir})
			require.NoError(t, store.Prepare(bookmark.Bookmark{Name: name, Value: []byte("1"), Life: testLife, FSN: 4}))
			s := openSlot(t, disk)
			defer s.Close()
			require.EqualValues(t, len(slices.Concat(sampleGroups...)), s.State().Pending.Rows)
			require.Empty(t, disk.Files(testDir+"/.qferry-bookmarks"))
		})
	}
}
