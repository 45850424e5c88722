package storage

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/internal/test/testenv"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/segment"
)

func TestSlotsOfTheOfficialGoClientDrain(t *testing.T) {
	for _, name := range []string{"go-main", "go-pr64"} {
		t.Run(name, func(t *testing.T) {
			dir := testenv.SharedFile(t, "slots/"+name+"/default")
			entries, err := os.ReadDir(dir)
			require.NoError(t, err)
			disk := crashfs.New()
			for _, e := range entries {
				data, err := os.ReadFile(filepath.Join(dir, e.Name()))
				require.NoError(t, err)
				require.NoError(t, disk.WriteFile(diskSlot+"/"+e.Name(), data))
			}
			onDiskRig(t, func(t *testing.T, r *diskRig) {
				r.Stop()
				s := r.mustOpen(disk, "sf_max_segment_bytes=1k;")
				r.Publish(s, 5000, 5010)
				killed := disk.Kill()
				require.NoError(t, r.Restart())
				for _, d := range []*crashfs.FS{nil, killed} { // this sender, and one after a crash
					if d != nil {
						s = r.mustOpen(d, "")
					}
					require.NoError(t, s.Drain(r.Ctx))
					rows := r.arrived()
					require.Len(t, rows, 1210)
					for i, row := range rows[:1200] {
						require.Equal(t, fmt.Sprint(i, " h", i/50), fmt.Sprint(row.Get("id").Int64(), " ", row.Get("host").Text()))
					}
					r.rows = rows[1200:]
					require.Equal(t, rig.Range(5000, 5010), r.take())
					require.Zero(t, s.Stats().DamagedFiles)
				}
			})
		})
	}
}

// The functions below build other clients' files from their published layouts.

var foreignCRC = crc32.MakeTable(crc32.Castagnoli)

func foreignEntries(hosts ...int64) (b []byte) {
	for _, h := range hosts {
		b = append(append(b, byte(len(rig.Host(3*h)))), rig.Host(3*h)...)
	}
	return b
}

// foreignFrame holds the row id, whose symbol has the id ref. It defines hosts
// from the symbol id start on.
func foreignFrame(flags byte, id int64, ref, start byte, hosts ...int64) []byte {
	msg := append(wire.AppendHeader(nil, wire.FlagDelta|flags, 1), start, byte(len(hosts)))
	msg = append(msg, foreignEntries(hosts...)...)
	msg = append(msg, "\x01t\x01\x03\x02id\x05\x04host\x09\x00\x0a\x00"...)
	msg = append(binary.LittleEndian.AppendUint64(msg, uint64(id)), 0, ref, 0)
	msg = binary.LittleEndian.AppendUint64(msg, uint64(rig.Time(id).UnixMicro()))
	wire.Finish(msg)
	return msg
}

func foreignSegment(flags uint8, base int64, frames ...[]byte) []byte {
	b := segment.Header{Base: base, Flags: flags, Created: rig.Time(base)}.Append(nil)
	for _, f := range frames {
		b = segment.AppendFrame(b, f)
	}
	return b
}

func foreignDict(hosts ...int64) []byte {
	b := []byte("SYD1\x01\x00\x00\x00")
	for _, h := range hosts {
		chunk := append([]byte{1, byte(len(foreignEntries(h)))}, foreignEntries(h)...)
		b = binary.LittleEndian.AppendUint32(append(b, chunk...), crc32.Checksum(chunk, foreignCRC))
	}
	return b
}

// foreignPair is a manifest or watermark of the given size, at generation 1.
func foreignPair(magic string, size int, first, second int64) []byte {
	le, b := binary.LittleEndian, make([]byte, size)
	if size == 16 {
		return le.AppendUint64(append(append(b[:0], magic...), 0, 0, 0, 0), uint64(first))
	}
	rec := b[size/2:]
	le.AppendUint64(le.AppendUint64(le.AppendUint64(le.AppendUint32(append(rec[:0], magic...), 1), 1), uint64(first)), uint64(second))
	le.PutUint32(rec[60:], crc32.Checksum(rec[:60], foreignCRC))
	return b
}

func TestEveryGenerationOfSlotDrainsAndTakesMoreRows(t *testing.T) {
	const first, second, third = "sf-initial.sfa", "sf-0000000000000000.sfa", "sf-0000000000000001.sfa"
	const manifest, watermark, dict = "sf-manifest.bin", ".ack-watermark", ".symbol-dict"
	type files = map[string][]byte
	// Frames 0 to 3 hold rows 0, 3, 4 and 6, with each symbol defined once.
	deltas := [][]byte{foreignFrame(0, 0, 0, 0, 0), foreignFrame(0, 3, 1, 1, 1), foreignFrame(0, 4, 1, 2), foreignFrame(0, 6, 2, 2, 2)}
	restated := [][]byte{foreignFrame(0, 9, 0, 0, 3), foreignFrame(0, 12, 1, 0, 3, 4)}
	perColumn, err := qwp.Pack([]qwp.Row{{Table: rig.Table, Timestamp: qwp.TimestampValue(rig.Time(7).UnixMicro()), Fields: []qwp.Field{
		{Name: "id", Value: qwp.LongValue(7)}, {Name: "host", Value: qwp.SymbolValue(rig.Host(7))},
	}}}, 0, 1000)
	require.NoError(t, err)
	acked := func(size int) files {
		return files{first: foreignSegment(0, 0, deltas...), watermark: foreignPair("AKW1", size, 1, 0)}
	}

	for name, c := range map[string]struct {
		files               files
		delivered, archived []int64
	}{
		"watermark of 16 bytes":   {files: acked(16), delivered: []int64{4, 6}},
		"watermark of 128 bytes":  {files: acked(128), delivered: []int64{4, 6}},
		"watermark of 8192 bytes": {files: acked(8192), delivered: []int64{4, 6}},
		"manifest, with a leftover below its head and a spare": {files: files{
			first: foreignSegment(1, 0, deltas[:2]...), second: foreignSegment(1, 2, deltas[2:]...), third: foreignSegment(1, 0),
			manifest: foreignPair("SFM1", 8192, 2, 2), watermark: make([]byte, 8192), dict: foreignDict(0, 1, 2),
		}, delivered: []int64{4, 6}},
		"symbols of trimmed frames, and zeros after the dictionary": {files: files{
			second: append(foreignSegment(1, 2, deltas[2:]...), make([]byte, 999)...), manifest: foreignPair("SFM1", 8192, 2, 2),
			dict: append(foreignDict(0, 1), make([]byte, 999)...),
		}, delivered: []int64{4, 6}},
		"stale manifest and dictionary": {files: files{
			first: foreignSegment(0, 0, restated...), manifest: foreignPair("SFM1", 8192, 2, 2), dict: foreignDict(7, 8, 9),
		}, delivered: []int64{9, 12}},
		"bare dictionary": {files: files{
			second: foreignSegment(0, 2, deltas[2:]...), dict: append(foreignDict(), foreignEntries(0, 1, 2)...),
		}, delivered: []int64{4, 6}},
		"deltas with no dictionary": {files: files{
			"b.sfa": foreignSegment(0, 0, deltas[:2]...), "a.sfa": foreignSegment(0, 2, deltas[2:]...),
		}, delivered: []int64{0, 3, 4, 6}},
		"deltas whose symbols are gone": {files: files{second: foreignSegment(0, 2, deltas[2:]...)}, delivered: []int64{6}},
		"reassigned ids": {files: files{
			first: foreignSegment(0, 0, deltas...), second: foreignSegment(0, 4, append(restated, foreignFrame(0, 13, 1, 2))...),
			watermark: foreignPair("AKW1", 16, 1, 0),
		}, delivered: []int64{4, 6, 9, 12, 13}},
		"per-column dictionaries": {files: files{first: foreignSegment(0, 0, perColumn...)}, delivered: []int64{7}},
		"commits with and without tables, and a deferred tail": {files: files{
			first: foreignSegment(0, 0, foreignFrame(wire.FlagDefer, 0, 0, 0, 0), deltas[1],
				foreignFrame(wire.FlagDefer, 4, 1, 2), qwp.Commit(), foreignFrame(wire.FlagDefer, 5, 1, 2)),
			second: foreignSegment(0, 5, foreignFrame(wire.FlagDefer, 6, 2, 2, 2)),
		}, delivered: []int64{0, 3, 4}, archived: []int64{5, 6}},
	} {
		t.Run(name, func(t *testing.T) {
			onDiskRig(t, func(t *testing.T, r *diskRig) {
				disk := crashfs.New()
				for name, data := range c.files {
					require.NoError(t, disk.WriteFile(diskSlot+"/"+name, data))
				}
				// Taking the slot over can be cut short at any step.
				var moments rig.Recorder[*crashfs.FS]
				disk.SetHook(func(op crashfs.Op) error {
					if op.Kind == crashfs.SyncDir {
						moments.Add(disk.PowerCut(cutOf(op, 0)))
					}
					return nil
				})
				r.Stop()
				s := r.mustOpen(disk, "sf_max_segment_bytes=1k;")
				disk.SetHook(nil)
				r.Publish(s, 100, 110)
				require.NoError(t, s.Close(r.Ctx))
				require.NoError(t, r.Restart())
				require.NotContains(t, disk.Files(diskSlot), diskSlot+"/"+manifest)

				a := r.reopen(disk, "", name)
				require.Equal(t, slices.Concat(c.delivered, rig.Range(100, 110)), a.delivered)
				require.Equal(t, c.archived, a.archived)
				require.Zero(t, a.stats.DamagedFiles)
				for chunk := range slices.Chunk(moments.All(), everyNth(4)) {
					require.Equal(t, c.delivered, r.reopen(chunk[len(chunk)-1], "", name).delivered)
				}
			})
		})
	}
}
