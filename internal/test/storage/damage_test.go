package storage

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/segment"
)

// The sample slot's rows below 5 are acked, and 4 is still in its oldest
// segment. Row 5 has a symbol from a segment that is gone. Groups of more than
// three rows are transactions.
var sampleGroups = [][]int64{{5}, rig.Range(6, 13), {13, 14}, rig.Range(15, 19), {19}, {20, 21}}

// sampleSlot returns the sample as Close leaves it, and as a kill does.
func sampleSlot(r *diskRig) (closed, killed *crashfs.FS) {
	t, disk := r.T, crashfs.New()
	const keys = "sf_max_segment_bytes=320;auto_flush_rows=3;transaction="
	s := r.mustOpen(disk, keys+"off")
	for id := int64(-2); id < 5; id++ {
		require.NoError(t, r.Publish(s, id, id+1).Wait(r.Ctx))
	}
	r.Intercept(func(qwptest.Request) qwptest.Action { return qwptest.Action{Silent: true} })
	for i, ids := range sampleGroups {
		if i > 0 {
			require.NoError(t, s.Close(r.Ctx))
			s = r.mustOpen(disk, keys+strconv.FormatBool(len(ids) > 3))
		}
		r.Publish(s, ids[0], ids[len(ids)-1]+1)
	}
	synctest.Wait()
	killed = disk.Kill()
	require.NoError(t, s.Close(r.Ctx))
	synctest.Wait()
	r.Intercept(nil)
	r.take()
	require.NotContains(t, segmentsIn(disk)[0], "00000000.sfa")
	for _, d := range []*crashfs.FS{disk, killed} {
		require.NoError(t, d.Remove(diskSlot+"/.qferry-reserve")) // nothing reads it
	}
	return disk, killed
}

func contentOf(t testing.TB, disk *crashfs.FS, path string) []byte {
	data, err := disk.ReadFile(path)
	require.NoError(t, err)
	return data
}

// lostGroups returns the sample's groups that did not arrive, having checked
// that the others arrived whole.
func lostGroups(t testing.TB, a aftermath, what string) (lost [][]int64) {
	for _, group := range sampleGroups {
		if n := among(group, a.delivered); n == 0 {
			lost = append(lost, group)
		} else {
			require.Equal(t, len(group), n, "%s: %v", what, a.delivered)
		}
	}
	return lost
}

func damageReports(a aftermath) []*rejection.Error {
	return slices.DeleteFunc(slices.Clone(a.reports), func(e *rejection.Error) bool { return e.Category != rejection.Damaged })
}

func TestFlippedByteCostsOneGroupAtMost(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		closed, killed := sampleSlot(r)
		stride, n := everyNth(23), 0
		for _, file := range closed.Files(diskSlot) {
			data := contentOf(t, closed, file)
			for off := range data {
				n++
				if n%stride != 0 || len(data) == 8192 && off%4096 > 64 && off%512 != 511 {
					continue // TestWatermarkSurvivesEveryFlip tries the rest of the watermark's padding
				}
				disk, mask := []*crashfs.FS{closed, killed}[n%2], []byte{0x01, 0x80, 0xff}[n%3]
				disk = disk.Kill()
				if off < len(contentOf(t, disk, file)) {
					r.Ctx = rig.Context(t)
					checkFlip(r, disk, file, off, mask)
				}
			}
		}
	})
}

func checkFlip(r *diskRig, disk *crashfs.FS, file string, off int, mask byte) {
	t, what := r.T, fmt.Sprintf("%s at %d ^ %#x", file, off, mask)
	require.NoError(t, disk.Flip(file, off, mask))
	flipped := contentOf(t, disk, file)
	isSegment := strings.HasSuffix(file, ".sfa")
	if isSegment && off == 4 {
		_, err := r.open(disk, "")
		require.ErrorIs(t, err, segment.ErrVersion, what)
		require.Equal(t, flipped, contentOf(t, disk, file))
		return
	}

	a := r.reopen(disk, "", what)
	require.Zero(t, among(rig.Range(-2, 5), a.delivered), "%s: acked rows were resent", what)
	lost := lostGroups(t, a, what)
	if a.stats.DamagedFiles > 0 {
		require.Equal(t, flipped, contentOf(t, disk, file+".corrupt"), what)
	} else {
		require.NotRegexp(t, "index|symbol", file, "%s: not reported", what)
	}
	if len(lost) == 0 {
		require.Zero(t, a.stats.RowsRejected, what)
		return
	}
	require.True(t, isSegment && off >= segment.HeaderSize, what)
	require.Len(t, lost, 1, what)
	require.Len(t, damageReports(a), 1, what)
	require.EqualValues(t, 1, a.stats.DamagedFrames, what)
	require.GreaterOrEqual(t, len(a.archived), len(lost[0])-3, "%s: the group's other frames are archived", what)
	kept := contentOf(t, disk, damageReports(a)[0].Path+"/damaged.bin")
	at := bytes.Index(flipped[max(0, off-len(kept)+1):], kept)
	require.True(t, at >= 0 && at < len(kept), "%s: the damaged bytes are kept", what)
}

func TestTornTailNeverComesBack(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		closed, killed := sampleSlot(r)
		newest := slices.Max(segmentsIn(closed))
		data := contentOf(t, killed, newest)
		all := slices.Concat(sampleGroups...)
		for cut := 0; cut <= segment.Used(data); cut += everyNth(11) {
			disk, what := killed.Kill(), fmt.Sprint("cut at ", cut)
			require.NoError(t, disk.Truncate(newest, cut))
			if cut%2 == 0 {
				require.NoError(t, disk.Truncate(newest, len(data))) // zeros
			}
			// A sender appends to it and is killed in turn.
			r.Stop()
			s, err := r.open(disk, "sf_max_segment_bytes=256;")
			require.NoError(t, err, what)
			r.Publish(s, 100, 101)
			next := disk.Kill()
			require.NoError(t, s.Close(r.Ctx))
			require.NoError(t, r.Restart())

			a := r.reopen(next, "", what)
			lostGroups(t, a, what)
			n := len(a.delivered) - 1
			require.Equal(t, append(all[:n:n], 100), a.delivered, what)
			require.GreaterOrEqual(t, n, 10, what)
		}
	})
}

func TestSlotOpensUnaided(t *testing.T) {
	all := slices.Concat(sampleGroups...)
	plain := func(fsn int64) []byte {
		return binary.LittleEndian.AppendUint64([]byte("AKW1\x00\x00\x00\x00"), uint64(fsn))
	}
	const watermark, index, next = ".ack-watermark", ".qferry-index", "sf-00000000000000ff.sfa"
	for name, c := range map[string]struct {
		write  map[string][]byte // nil removes
		keys   string
		resent bool
	}{
		"as it is":                  {},
		"empty newest segment":      {write: map[string][]byte{next: {}}},
		"all-zero newest segment":   {write: map[string][]byte{next: make([]byte, 4096)}},
		"newest is just a header":   {write: map[string][]byte{next: segment.Header{Base: 999}.Append(nil)}},
		"no index":                  {write: map[string][]byte{index: nil}},
		"no dictionary":             {write: map[string][]byte{".symbol-dict": nil}},
		"no mirror":                 {write: map[string][]byte{".qferry-symbols": nil}},
		"dictionary of version 9":   {write: map[string][]byte{".symbol-dict": []byte("SYD1\x09\x00\x00\x00other")}},
		"no index or dictionary":    {write: map[string][]byte{index: nil, ".symbol-dict": nil}},
		"no watermark":              {write: map[string][]byte{watermark: nil}, resent: true},
		"no watermark or index":     {write: map[string][]byte{watermark: nil, index: nil}, resent: true},
		"old watermark":             {write: map[string][]byte{watermark: plain(0)}, resent: true},
		"watermark beyond the data": {write: map[string][]byte{watermark: plain(18)}, resent: true},
		"watermark of nonsense":     {write: map[string][]byte{watermark: bytes.Repeat([]byte{7}, 8192)}, resent: true},
		"temp files": {write: map[string][]byte{
			watermark + ".tmp": {1}, index + ".tmp": {}, ".symbol-dict.tmp": {2}, "rejected/.tmp-0123456789abcdef/frames.seg": {3},
		}},
		"smaller cap and segments": {keys: "sf_max_segment_bytes=128;sf_max_total_bytes=256;"},
	} {
		t.Run(name, func(t *testing.T) {
			onDiskRig(t, func(t *testing.T, r *diskRig) {
				disk, _ := sampleSlot(r)
				for name, data := range c.write {
					if name == ".qferry-symbols" {
						name = path.Base(mirrorIn(disk))
					}
					if data == nil {
						require.NoError(t, disk.Remove(path.Join(diskSlot, name)))
					} else {
						require.NoError(t, disk.WriteFile(path.Join(diskSlot, name), data))
					}
				}
				a := r.reopen(disk, c.keys, name)
				if c.resent {
					a.delivered = slices.DeleteFunc(a.delivered, func(id int64) bool { return id < 5 })
				}
				require.Equal(t, all, a.delivered)
				require.Empty(t, damageReports(a))
				require.False(t, a.stats.UncleanShutdown)
				require.NotContains(t, strings.Join(disk.Files(diskSlot), " "), "tmp")
			})
		})
	}
}

func TestMissingSegmentIsReported(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		closed, killed := sampleSlot(r)
		for _, sample := range []*crashfs.FS{closed, killed} {
			for _, file := range segmentsIn(sample) {
				disk := sample.Kill()
				if segment.Used(contentOf(t, disk, file)) == 0 {
					continue // a spare
				}
				require.NoError(t, disk.Remove(file))
				a := r.reopen(disk, "", file)
				require.Equal(t, sample == killed, a.stats.UncleanShutdown)
				require.NotEmpty(t, lostGroups(t, a, file), file)
				require.NotEmpty(t, a.delivered, file)
				require.Len(t, damageReports(a), 1, file)
				require.Positive(t, a.stats.DamagedFrames, file)
			}
		}
	})
}

func TestFileThatIsNoSegmentIsSetAside(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		disk, _ := sampleSlot(r)
		junk := bytes.Repeat([]byte("junk"), 100)
		require.NoError(t, disk.WriteFile(diskSlot+"/x.sfa", junk))
		a := r.reopen(disk, "", "junk")
		require.Equal(t, slices.Concat(sampleGroups...), a.delivered)
		require.Len(t, damageReports(a), 1)
		require.Equal(t, junk, contentOf(t, disk, diskSlot+"/x.sfa.corrupt"))
	})
}

func TestFiveRoundsDeliverFiveRows(t *testing.T) {
	for _, mode := range []string{"memory", "periodic", "flush"} {
		onDiskRig(t, func(t *testing.T, r *diskRig) {
			disk := crashfs.New()
			for id := range int64(5) {
				s := r.mustOpen(disk, "sf_max_segment_bytes=1k;sf_durability="+mode)
				r.Write(s, id, id+1)
				require.NoError(t, s.Drain(r.Ctx))
				require.False(t, s.Stats().UncleanShutdown)
				require.NoError(t, s.Close(r.Ctx))
			}
			require.Equal(t, rig.Range(0, 5), r.take(), mode)
		})
	}
}

// Once both copies of the dictionary are gone, ids must not be given out again
// while frames that use them remain, whatever happens to the index.
func TestLostSymbolsNeverGetOtherTexts(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		disk, _ := sampleSlot(r)
		require.NoError(t, disk.Remove(diskSlot+"/.symbol-dict"))
		require.NoError(t, disk.Remove(mirrorIn(disk)))
		r.Stop()
		s := r.mustOpen(disk, "sf_max_segment_bytes=1k;")
		r.Publish(s, 100, 130)
		require.NoError(t, s.Close(r.Ctx))
		require.NoError(t, r.Restart())
		require.NoError(t, disk.Flip(diskSlot+"/.qferry-index", 9, 1))

		a := r.reopen(disk, "", "lost symbols")
		require.Equal(t, rig.Range(6, 22, 100, 130), a.delivered)
		require.ErrorIs(t, damageReports(a)[0], qwp.ErrUnknownSymbol)
	})
}
