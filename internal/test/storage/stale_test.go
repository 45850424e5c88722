package storage

import (
	"bytes"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/segment"
	"github.com/qferry/qferry/sf"
)

// These tests put files into a slot that no sender holds.

const (
	// tinySegments hold seven trades.
	tinySegments = "sf_max_segment_bytes=600;sf_compact=off;"
	plainPages   = smallSegments + "sf_compact=off;"
)

// subsets yields each nonempty subset of a backup's files.
func subsets(backup snapshot) func(yield func(int, snapshot) bool) {
	return func(yield func(int, snapshot) bool) {
		names := backup.names()
		for n := 1; n < 1<<len(names); n++ {
			subset := snapshot{}
			for i, name := range names {
				if n>>i&1 == 1 {
					subset[name] = backup[name]
				}
			}
			if !yield(n, subset) {
				return
			}
		}
	}
}

// stride says which share of a sweep's cases to run. The real disk is slow to sync.
func (at *site) stride() int {
	if at.isReal() {
		return 11 * everyNth(5)
	}
	return everyNth(7)
}

// verifyAndDrain is drain that first checks, where it can, that verify tells the same.
func (at *site) verifyAndDrain(what ...any) aftermath {
	t := at.T
	t.Helper()
	if !at.isReal() {
		return at.drain(what...)
	}
	status, err := sf.Verify(at.Ctx, at.slot)
	require.NoError(t, err, what)
	readable := []int64{}
	for row, err := range sf.Rows(at.slot) {
		if err == nil {
			readable = append(readable, row.Get("id").Int64())
		}
	}
	a := at.drain(what...)
	require.Equal(t, a.delivered, readable, what)
	require.Equal(t, a.told(), len(status.Damage) > 0, "%v: %v", what, status.Damage)
	return a
}

// told reports whether the sender said that anything was wrong with the slot.
func (a aftermath) told() bool { return a.stats.DamagedFiles+a.stats.DamagedFrames > 0 }

// requireAccounted checks that each of the pending rows was delivered once, or is covered
// by a loss that was reported.
func (a aftermath) requireAccounted(t testing.TB, pending []int64, what ...any) {
	t.Helper()
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(a.delivered))), len(a.delivered), "%v: rows were repeated", what)
	if missing := len(pending) - among(pending, a.delivered); missing > 0 {
		require.NotEmpty(t, damageReports(a), "%v: %d rows vanished", what, missing)
		require.GreaterOrEqual(t, a.stats.RowsLost+a.stats.RowsRejected, int64(missing), what)
	}
}

func TestBackupOfAnotherLifeCostsNoRows(t *testing.T) {
	onEachDisk(t, func(t *testing.T, at *site) {
		// Its frames have the numbers of the slot's own, and its watermark is higher.
		_, backup := at.another().fill(tinySegments, 1001, 1028, 1040)
		killed, closed := at.fill(tinySegments, 0, 11, 40)
		for n, subset := range subsets(backup) {
			if n%at.stride() != 0 && len(subset) > 1 && len(subset) < len(backup) {
				continue
			}
			a := at.another().copyIn([]snapshot{killed, closed}[n%3%2]).copyIn(subset).verifyAndDrain(subset.names())
			// With the watermark gone, acked rows that are still on disk are pending again.
			a.delivered = slices.DeleteFunc(a.delivered, func(id int64) bool { return id < 11 && subset[".ack-watermark"] != nil })
			require.Equal(t, rig.Range(11, 40), a.delivered, subset.names())
			harmless := len(subset) == len(subset.matching(".qferry-symbols"))
			require.True(t, a.told() || harmless, subset.names())
		}
	})
}

func TestRowsOfAnotherLifeCanStillBeDrained(t *testing.T) {
	for _, keys := range []string{tinySegments, smallSegments} {
		onEachDisk(t, func(t *testing.T, at *site) {
			rows := map[string]int64{tinySegments: 40, smallSegments: 600}[keys]
			_, backup := at.another().fill(keys, 1001, 1001, 1001+rows)
			at.fill(keys, 0, 0, rows)
			a := at.copyIn(backup).verifyAndDrain()
			require.Equal(t, rig.Range(0, rows), a.delivered)
			require.Equal(t, rows, a.stats.RowsLost)

			folders, err := at.fs.Folders(at.slot)
			require.NoError(t, err)
			name := folders[slices.IndexFunc(folders, func(name string) bool { return name != "rejected" })]
			require.Len(t, damageReports(a), 1)
			require.ErrorContains(t, damageReports(a)[0], filepath.Join(at.slot, name))
			s := (&site{at.diskRig, at.fs, at.slot, ""}).start("sender_id=" + name + ";")
			require.NoError(t, s.Drain(at.Ctx))
			require.Equal(t, rig.Range(1001, 1001+rows), at.takeTrades())
		})
	}
}

func TestTornSegmentOfAnotherLifeIsNotNumberedWithTheSlotsOwn(t *testing.T) {
	onDiskRig(t, func(t *testing.T, r *diskRig) {
		_, backup := r.simulatedSite().fill(tinySegments, 1001, 1060, 1070)
		torn := backup[backup.matching(".sfa")[0]][:segment.HeaderSize+30] // as an interrupted copy leaves it
		killed, _ := r.simulatedSite().fill(tinySegments, 0, 11, 40)
		for _, name := range []string{"sf-0000000100000008.sfa", "sf-3fffffff00000008.sfa"} {
			a := r.simulatedSite().copyIn(killed).copyIn(snapshot{name: torn}).drain(name)
			require.Equal(t, rig.Range(11, 40), a.delivered, name)
			require.Zero(t, a.stats.DamagedFrames, name)
			require.EqualValues(t, 1, a.stats.DamagedFiles, name)
		}
	})
}

func TestBackupOfTheSameLifeLosesNothingUnreported(t *testing.T) {
	onEachDisk(t, func(t *testing.T, at *site) {
		_, backup := at.fill(tinySegments, 0, 3, 20)
		killed, closed := at.fill(tinySegments, 20, 20, 45)
		for n, subset := range subsets(backup) {
			if n%at.stride() == 0 || len(subset) == len(backup) {
				a := at.another().copyIn([]snapshot{killed, closed}[n%3%2]).copyIn(subset).verifyAndDrain(subset.names())
				a.delivered = slices.Compact(a.delivered)
				missing := 25 - among(rig.Range(20, 45), a.delivered)
				require.True(t, missing == 0 || len(damageReports(a)) > 0, subset.names())
				require.LessOrEqual(t, missing, 7, "%v: only an overwritten segment costs rows", subset.names())
			}
		}
	})
}

// The first release gave the files of each life the same names, so a backup overwrites them.
func TestBackupOverASlotOfTheFirstRelease(t *testing.T) {
	onEachDisk(t, func(t *testing.T, at *site) {
		_, backup := at.another().fill(tinySegments, 1001, 1010, 1024)
		_, slot := at.fill(tinySegments, 0, 1, 40)
		backup, slot = backup.asRelease1(), slot.asRelease1()
		for n, subset := range subsets(backup) {
			if n%at.stride() == 0 || len(subset) == 1 {
				a := at.another().copyIn(slot).copyIn(subset).verifyAndDrain(subset.names())
				believed := subset[".ack-watermark"] != nil // nothing ties that release's watermark to frames
				require.True(t, among(rig.Range(1, 40), a.delivered) == 39 || len(damageReports(a)) > 0 || believed, subset.names())
			}
		}
		for _, names := range [][]string{{".symbol-dict"}, {".qferry-symbols"}, {".symbol-dict", ".qferry-symbols"}} {
			a := at.another().copyIn(slot).copyIn(backup.only(names...)).verifyAndDrain(names)
			require.Equal(t, rig.Range(1, 40), a.delivered, names)
			require.EqualValues(t, len(names), a.stats.DamagedFiles, names)
		}
	})
}

func TestASlotOfTheFirstReleaseGainsProtectionOnceOpened(t *testing.T) {
	onEachDisk(t, func(t *testing.T, at *site) {
		_, backup := at.another().fill(tinySegments, 1001, 1028, 1040)
		_, slot := at.another().fill(tinySegments, 0, 11, 40)
		at.copyIn(slot.asRelease1()).Stop()
		require.NoError(t, at.start(tinySegments).Close(at.Ctx))
		require.NoError(t, at.Restart())
		slot = at.snapshot()

		for _, backup := range []snapshot{backup, backup.asRelease1()} {
			for _, name := range []string{".ack-watermark", ".symbol-dict"} {
				a := at.another().copyIn(slot).copyIn(backup.only(name)).verifyAndDrain(name)
				require.Equal(t, rig.Range(11, 40), a.delivered, name)
				require.True(t, a.told(), name)
			}
		}
		both := backup.asRelease1().only(".symbol-dict", ".qferry-symbols")
		a := at.another().copyIn(slot).copyIn(both).verifyAndDrain()
		require.Empty(t, a.delivered, "no file has their symbols any more")
		a.requireAccounted(t, rig.Range(11, 40))
	})
}

func TestFilesOfACopyThatWentItsOwnWay(t *testing.T) {
	onEachDisk(t, func(t *testing.T, at *site) {
		// Both start from a slot that knows no side, and then meet them in another order.
		at.Stop()
		s := at.start(tinySegments)
		require.NoError(t, s.Table("other").Int64Column("id", -1).At(at.Ctx, rig.Time(0)))
		require.NoError(t, s.Close(at.Ctx))
		require.NoError(t, at.Restart())
		_, copied := at.another().copyIn(at.snapshot()).fill(tinySegments, 1001, 1028, 1040)
		_, slot := at.fill(tinySegments, 0, 11, 40)

		for n, subset := range subsets(copied) {
			// With its index too, the copy's files agree with one another.
			if subset[".qferry-index"] == nil && (n%at.stride() == 0 || len(subset) == 1) {
				a := at.another().copyIn(slot).copyIn(subset).verifyAndDrain(subset.names())
				a.requireAccounted(t, rig.Range(11, 40), subset.names())
				require.True(t, a.told(), subset.names())
			}
		}
	})
}

func TestASlotThatIsCopiedWholeOpensWhole(t *testing.T) {
	for _, keys := range []string{plainPages, smallSegments} {
		onEachDisk(t, func(t *testing.T, at *site) {
			killed, closed := at.fill(keys, 0, 300, 900)
			for _, files := range []snapshot{killed, closed} {
				a := at.another().copyIn(files).verifyAndDrain()
				require.Equal(t, rig.Range(300, 900), a.delivered)
				require.False(t, a.told())
			}
		})
	}
}

func TestASegmentUnderAnotherName(t *testing.T) {
	onEachDisk(t, func(t *testing.T, at *site) {
		_, slot := at.fill(tinySegments, 0, 3, 30)
		withoutIndex := maps.Clone(slot)
		delete(withoutIndex, ".qferry-index")
		for kind, slot := range map[string]snapshot{"": slot, "no index": withoutIndex, "first release": slot.asRelease1()} {
			segments := slot.matching(".sfa")
			for i, name := range segments {
				if at.isReal() && i%2 == 0 {
					continue
				}
				for _, other := range []string{"a copy.sfa", name[:len(name)-len("99.sfa")] + "99.sfa", "sf-0000000000000077.sfa"} {
					what := fmt.Sprint(kind, ": ", name, " as ", other)
					a := at.another().copyIn(slot).copyIn(snapshot{other: slot[name]}).verifyAndDrain(what)
					require.Equal(t, rig.Range(3, 30), a.delivered, what)
					require.Len(t, damageReports(a), 1, what)
					require.Zero(t, a.stats.RowsLost, what)
				}
				if kind == "no index" {
					continue
				}

				renamed := at.another().copyIn(slot).copyIn(snapshot{"renamed.sfa": slot[name]})
				renamed.remove(name)
				require.Equal(t, rig.Range(3, 30), renamed.verifyAndDrain(kind, name).delivered)

				victim := segments[(i+1)%len(segments)]
				a := at.another().copyIn(slot).copyIn(snapshot{victim: slot[name]}).verifyAndDrain(kind, name, victim)
				a.requireAccounted(t, rig.Range(3, 30), kind, name, victim)
				require.GreaterOrEqual(t, len(a.delivered), 27-7)
			}
		}
	})
}

// alignedTrades fills a slot with frames of 64 bytes, so that every page of its segments
// has frames at the same offsets. It returns the files as [site.fill] does.
func (at *site) alignedTrades(from, to int64) (killed, closed snapshot) {
	killed, closed = at.fill(plainPages, from, from, to)
	for _, name := range closed.matching(".sfa")[1:] {
		for payload, err := range segment.Frames(closed[name]) {
			require.NoError(at.T, err)
			require.Zero(at.T, pageSize%(segment.FrameOverhead+len(payload)), len(payload))
		}
	}
	return killed, closed
}

func TestAPageInThePlaceOfAnother(t *testing.T) {
	const rows = 700
	onEachDisk(t, func(t *testing.T, at *site) {
		_, otherLife := at.another().alignedTrades(1001, 1001+rows)
		killed, closed := at.alignedTrades(0, rows)
		var pages [][]byte
		for _, name := range closed.matching(".sfa") {
			pages = slices.AppendSeq(pages, slices.Chunk(closed[name], pageSize))
		}
		pages = append(pages, otherLife[otherLife.matching(".sfa")[1]][pageSize:][:pageSize])

		n := 0
		for _, name := range closed.matching(".sfa") {
			for off := 0; off < len(closed[name]); off += pageSize {
				for i, page := range pages {
					n++
					slot, isKilled := closed, n%2 == 0 && off < segment.Used(closed[name])-pageSize
					if isKilled {
						slot = killed
					}
					if n%at.stride() != 0 || bytes.Equal(page, closed[name][off:][:pageSize]) {
						continue
					}
					what := fmt.Sprintf("page %d at %d of %s, killed %v", i, off, name, isKilled)
					spoiled := slices.Clone(slot[name])
					copy(spoiled[off:], page)
					a := at.another().copyIn(slot).copyIn(snapshot{name: spoiled}).verifyAndDrain(what)
					require.Equal(t, len(a.delivered), among(a.delivered, rig.Range(0, rows)), what)
					require.True(t, slices.IsSorted(a.delivered), what)
					require.GreaterOrEqual(t, len(a.delivered), rows-pageSize/64-1, "%s: it costs only that page", what)
					a.requireAccounted(t, rig.Range(0, rows), what)
				}
			}
		}
	})
}
