package segstore

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/vfs"
)

// newStore returns a store with room for two segments, and its first one.
func newStore(t *testing.T) (*crashfs.FS, *Store, *Segment) {
	disk := crashfs.New()
	require.NoError(t, vfs.MkdirAll(disk, "/slot"))
	store := New(folder.Dir{FS: disk, Path: "/slot"}, Options{SegmentBytes: 1024, MaxBytes: 2048}, 0)
	seg, err := store.Create(1, true)
	require.NoError(t, err)
	return disk, store, seg
}

func TestASegmentIsMappedOnlyWhileItIsHeld(t *testing.T) {
	disk, _, seg := newStore(t)
	copy(seg.Writable(), "frames")
	seg.Retain()
	require.False(t, seg.Release())
	require.True(t, seg.Release())
	require.Zero(t, disk.Usage().Mappings)
	require.Zero(t, disk.Usage().Files)

	seg.Retain()
	data, _, err := seg.Load()
	require.NoError(t, err)
	require.Equal(t, "frames", string(data[:6]))
	require.True(t, seg.Release())
	require.Zero(t, disk.Usage().Mappings)
}

func TestTheSpareCountsAgainstTheCap(t *testing.T) {
	_, store, first := newStore(t)
	require.Positive(t, store.MaintainSpare())
	require.EqualValues(t, 2048, store.DiskBytes())
	_, err := store.Create(1, false)
	require.NoError(t, err, "it is the spare")
	_, err = store.Create(1, false)
	require.ErrorIs(t, err, ErrFull)

	store.Discard(first)
	third, err := store.Create(1, false)
	require.NoError(t, err)
	require.Equal(t, Name(2), third.Name(), "no name is used twice")
}

func TestASyncMakesUpForOneThatFailed(t *testing.T) {
	for name, c := range map[string]struct {
		fail     func(*Segment) error
		newOwner bool
	}{
		"by the same owner":      {fail: syncFrames},
		"by the next owner":      {fail: syncFrames, newOwner: true},
		"after a failed erasure": {fail: func(seg *Segment) error { return seg.Zero([]int{6}, 12) }, newOwner: true},
	} {
		disk, store, seg := newStore(t)
		require.NoError(t, store.dir.Sync())
		copy(seg.Writable(), "frames")
		disk.SetHook(func(op crashfs.Op) error {
			if op.Kind == crashfs.Sync {
				return crashfs.ErrIO
			}
			return nil
		})
		require.ErrorIs(t, c.fail(seg), crashfs.ErrIO, name)
		require.Zero(t, seg.Synced(), name)

		disk.SetHook(nil)
		if c.newOwner {
			seg = New(store.dir, Options{}, 1).Adopt(seg.Name(), seg.Size())
		}
		require.NoError(t, syncFrames(seg), name)
		data, err := disk.PowerCut(nil).ReadFile(store.dir.Join(seg.Name()))
		require.NoError(t, err, name)
		require.True(t, strings.HasPrefix(string(data), "frames"), name)
	}
}

func syncFrames(seg *Segment) error {
	_, err := seg.Sync(len("frames"))
	return err
}
