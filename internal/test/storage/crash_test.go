package storage

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/sender"
)

// A crashBook is what a workload has been promised so far.
type crashBook struct {
	groups    [][]int64 // each arrives whole or not at all
	forbidden []int64   // never committed, so they must never arrive
	flushed   []int64   // these survive a kill
	synced    []int64   // and these a power cut
	arrived   []qwp.Row
}

// A crashRun is one workload on one disk. It shrugs off errors, as a program
// that retries would.
type crashRun struct {
	*diskRig
	disk *crashfs.FS
	mode string
	keys string // in place of the usual size of a segment
	s    *sender.Sender
	next int64

	bookMu sync.Mutex
	book   crashBook
}

func (c *crashRun) note(change func(*crashBook)) {
	c.bookMu.Lock()
	defer c.bookMu.Unlock()
	change(&c.book)
}

// freeze returns the disk as it is, with the promises made before that moment
// and the rows that had arrived by just after it.
func (c *crashRun) freeze() (disk *crashfs.FS, b crashBook) {
	c.note(func(now *crashBook) { b, disk = *now, c.disk.Kill() })
	b.arrived = slices.Concat(b.arrived, c.arrived())
	return disk, b
}

func (c *crashRun) retry(call func() error) {
	err := call()
	for try := 0; err != nil && try < 5; try++ {
		err = call()
	}
	require.NoError(c.T, err)
}

func (c *crashRun) connect() {
	keys := cmp.Or(c.keys, "sf_max_segment_bytes=320;") + "transaction=on;auto_flush_rows=3;sf_sync_interval_millis=60000;sf_durability=" + c.mode
	c.retry(func() (err error) {
		c.s, err = c.open(c.disk, keys)
		return err
	})
}

// write starts a group. Each three rows of it become a deferred frame.
func (c *crashRun) write(n int64, bad, doomed bool) []int64 {
	ids := rig.Range(c.next, c.next+n)
	c.next += n
	c.note(func(b *crashBook) {
		b.groups = append(b.groups, ids)
		if bad || doomed {
			b.forbidden = append(b.forbidden, ids...)
		}
	})
	row := rig.Row
	if bad {
		row = rig.BadRow
	}
	for _, id := range ids {
		c.retry(func() error { return row(c.Ctx, c.s, id) })
	}
	return ids
}

func (c *crashRun) flush(n int64, bad bool) {
	ids := c.write(n, bad, false)
	c.retry(func() error { return c.s.Flush(c.Ctx) })
	c.note(func(b *crashBook) {
		b.flushed = append(b.flushed, ids...)
		if c.mode == "flush" {
			b.synced = b.flushed
		}
	})
}

// settle lets the other goroutines finish, retries and the periodic sync included.
func (c *crashRun) settle() {
	time.Sleep(75 * time.Second) // between two checks of the files
	require.NoError(c.T, c.s.Stats().Stall)
	c.note(func(b *crashBook) {
		if c.mode == "periodic" {
			b.synced = b.flushed
		}
	})
}

// work appends, rotates, trims, archives and rolls back. It ends with a backlog
// and an open transaction.
func (c *crashRun) work() {
	c.connect()
	c.flush(2, false)
	c.flush(2, true)
	c.flush(7, false)
	c.settle()
	c.Stall()
	c.flush(2, false)
	c.write(10, false, true)
	_ = c.s.Rollback() // the rows are out whatever it says
	c.flush(7, false)
	c.flush(1, false)
	synctest.Wait()
}

func (c *crashRun) finish() {
	_ = c.s.Close(c.Ctx)
	c.Cut()
	c.Resume()
	synctest.Wait()
}

// A crashScenario prepares a run, and returns the part that is to be swept.
type crashScenario func(c *crashRun) (swept func())

var crashScenarios = map[string]crashScenario{
	"work": func(c *crashRun) func() { return c.work },
	// Recovery has an open transaction to archive and side files to rebuild.
	"recovery": func(c *crashRun) func() {
		c.Stall()
		c.connect()
		c.flush(2, false)
		c.flush(4, false)
		c.write(7, false, true)
		synctest.Wait()
		disk, book := c.freeze()
		c.finish()
		c.take()
		require.NoError(c.T, disk.Flip(diskSlot+"/.ack-watermark", 17, 1))
		c.disk, c.book = disk, book
		return func() {
			c.connect()
			c.flush(2, false)
			c.settle()
			_ = c.s.Close(c.Ctx)
		}
	},
	"compaction": firstCompaction,
	"merge":      mergeAndDrain,
	"expansion":  shortenAndExpand,
}

// onlyInModes spares the costly scenarios some durability modes. Compaction syncs the same
// files in all of them.
var onlyInModes = map[string][]string{"compaction": {"memory", "flush"}, "merge": {"periodic"}, "expansion": {"flush"}}

// check reopens a disk and balances the ledger. owed must all be somewhere.
func (b crashBook) check(r *diskRig, disk *crashfs.FS, owed []int64, what string) aftermath {
	t := r.T
	requireNoStrays(t, disk, what)
	a := r.reopen(disk, "", what)
	var before []int64
	for _, row := range b.arrived {
		before = append(before, rig.ID(t, row))
	}
	what = fmt.Sprintf("%s: arrived %v, then %v; archived %v", what, before, a.delivered, a.archived)
	require.Zero(t, among(b.forbidden, before, a.delivered), what)
	require.Equal(t, len(owed), among(owed, before, a.delivered, a.archived), "%s; owed %v", what, owed)
	for _, group := range b.groups {
		if n := among(group, before, a.delivered); n != 0 {
			require.Equal(t, len(group), n, what)
		}
	}
	return a
}

func sweep(t *testing.T, test func(t *testing.T, start func() (*crashRun, func()))) {
	for _, mode := range []string{"memory", "periodic", "flush"} {
		for name, scenario := range crashScenarios {
			if modes, limited := onlyInModes[name]; limited && !slices.Contains(modes, mode) {
				continue
			}
			t.Run(mode+"/"+name, func(t *testing.T) {
				onDiskRig(t, func(t *testing.T, r *diskRig) {
					test(t, func() (*crashRun, func()) {
						r.Ctx = rig.Context(t)
						c := &crashRun{diskRig: r, disk: crashfs.New(), mode: mode}
						c.disk.SetPageSize(64) // so that frames and records tear
						return c, scenario(c)
					})
				})
			})
		}
	}
}

// changesDisk reports whether the disk can be different after an operation.
func changesDisk(kind crashfs.Kind) bool {
	return slices.Contains([]crashfs.Kind{
		crashfs.Write, crashfs.Sync, crashfs.SyncDir, crashfs.Rename, crashfs.Remove, crashfs.Reserve, crashfs.Truncate, crashfs.Mkdir,
	}, kind)
}

func cutOf(op crashfs.Op, seed uint64) *rand.Rand {
	return rand.New(rand.NewPCG(uint64(op.Index), seed))
}

func TestCrashAtEveryFileOperation(t *testing.T) {
	stride := everyNth(7)
	sweep(t, func(t *testing.T, start func() (*crashRun, func())) {
		type moment struct {
			op   crashfs.Op
			disk *crashfs.FS
			book crashBook
		}
		var moments rig.Recorder[moment]
		c, run := start()
		record := func(op crashfs.Op) error {
			if changesDisk(op.Kind) || powerCuts() > 1 {
				disk, book := c.freeze()
				moments.Add(moment{op, disk, book})
			}
			return nil
		}
		c.disk.SetHook(record)
		run()
		c.disk.SetHook(nil)
		_ = record(crashfs.Op{Kind: crashfs.Sync, Path: "the end"})
		c.finish()
		c.take()

		t.Log(len(moments.All()), "moments")
		for i, m := range moments.All() {
			c.Ctx = rig.Context(t)
			if i%stride != 0 {
				continue
			}
			a := m.book.check(c.diskRig, m.disk.Kill(), m.book.flushed, fmt.Sprint("killed before ", m.op))
			require.Zero(t, a.stats.RowsLost, m.op)
			for seed := range powerCuts() {
				cut := m.disk.PowerCut(cutOf(m.op, seed))
				m.book.check(c.diskRig, cut, m.book.synced, fmt.Sprint("power cut ", seed, " before ", m.op))
			}
		}
	})
}

func TestFailureOfEveryFileOperation(t *testing.T) {
	stride := everyNth(19)
	sweep(t, func(t *testing.T, start func() (*crashRun, func())) {
		for n, reached := 0, true; reached; n += stride {
			c, run := start()
			var failed rig.Recorder[crashfs.Op]
			first := c.disk.Ops() + n
			// Some failures take the next operations, which clean up, with them.
			last, cause := first+n%3, []error{crashfs.ErrIO, crashfs.ErrFull}[n%2]
			c.disk.SetHook(func(op crashfs.Op) error {
				if op.Index < first || op.Index > last {
					return nil
				}
				failed.Add(op)
				return crashfs.Torn(cause, 0.5)
			})
			run()
			reached = len(failed.All()) > 0
			disk, book := c.freeze()
			c.finish()
			c.take()
			what := fmt.Sprint(cause, " at ", failed.All())
			u := c.disk.Usage()
			require.Zero(t, u.Files+u.Mappings+u.Locks, what)
			if c.mode == "memory" {
				book.check(c.diskRig, disk, book.flushed, what)
			} else {
				book.check(c.diskRig, disk.PowerCut(nil), book.synced, what)
			}
			if !reached {
				t.Log(n, "operations")
			}
		}
	})
}
