package storage

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/archive"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/internal/test/testenv"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// Each test here runs itself again as a child process, which finds these set.
const (
	mortalConf = "QFERRY_TEST_MORTAL_CONF"
	mortalStep = "QFERRY_TEST_MORTAL_STEP"
	lastWords  = "killed at: "
)

// die ends this process with SIGKILL.
func die(where string) {
	fmt.Println(lastWords + where)
	self, err := os.FindProcess(os.Getpid())
	if err == nil {
		err = self.Kill()
	}
	if err != nil {
		panic(err)
	}
	select {}
}

// runMortal runs the calling test in a child, and returns where it died.
func runMortal(t *testing.T, conf string, step int) string {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(rig.Context(t), self, "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), mortalConf+"="+conf, mortalStep+"="+strconv.Itoa(step))
	out, err := cmd.CombinedOutput()
	require.Error(t, err)
	where, killed := bytes.CutPrefix(out, []byte(lastWords))
	require.True(t, killed, "%s", out)
	return string(bytes.TrimSpace(where))
}

// A mortalFS is the real file system. It takes a step before each change to an
// archive, and after each sync of a folder.
type mortalFS struct {
	vfs.FS
	step func(what, path string)
}

func (m mortalFS) Open(name string, mode vfs.Mode) (vfs.File, error) {
	if mode != vfs.Read {
		m.step("create", name)
	}
	f, err := m.FS.Open(name, mode)
	if err != nil {
		return nil, err
	}
	return mortalFile{f, m, name}, nil
}

func (m mortalFS) Mkdir(dir string) error {
	m.step("mkdir", dir)
	return m.FS.Mkdir(dir)
}

func (m mortalFS) Rename(from, to string) error {
	m.step("rename", to)
	return m.FS.Rename(from, to)
}

func (m mortalFS) SyncDir(dir string) error {
	m.step("syncdir", dir)
	defer m.step("synced", dir)
	return m.FS.SyncDir(dir)
}

func (m mortalFS) Remove(name string) error {
	m.step("remove", name)
	defer m.step("removed", name)
	return m.FS.Remove(name)
}

type mortalFile struct {
	vfs.File
	fs   mortalFS
	name string
}

func (f mortalFile) Sync() error {
	f.fs.step("sync", f.name)
	return f.File.Sync()
}

func (f mortalFile) WriteAt(p []byte, off int64) (int, error) {
	f.fs.step("write", f.name)
	return f.File.WriteAt(p, off)
}

// dieAtStep publishes a good, a bad and a good batch, and only then connects.
func dieAtStep(t *testing.T, conf string) {
	fatal, err := strconv.ParseInt(os.Getenv(mortalStep), 10, 64)
	require.NoError(t, err)
	var steps atomic.Int64
	var armed atomic.Bool
	step := func(what, path string) {
		if armed.Load() && strings.Contains(path, string(filepath.Separator)+"rejected") && steps.Add(1) >= fatal {
			die(what + " " + filepath.Base(path))
		}
	}
	published := make(chan struct{})
	r := &rig.Rig{T: t, Ctx: rig.Context(t)}
	s, err := sender.Connect(r.Ctx, conf+"initial_connect_retry=async;", rig.Quiet(), rig.OnDisk(mortalFS{vfs.OS, step}),
		sender.WithErrorHandler(func(e *rejection.Error) { step("report", e.Path) }),
		sender.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
			<-published
			return new(net.Dialer).DialContext(ctx, network, addr)
		}))
	require.NoError(t, err)
	r.Publish(s, 0, 4)
	r.Publish(s, 4, 7, 7)
	r.Publish(s, 8, 12)
	armed.Store(true)
	close(published)
	<-r.Ctx.Done()
}

func TestKillAtEveryStepOfARetirement(t *testing.T) {
	if conf := os.Getenv(mortalConf); conf != "" {
		dieAtStep(t, conf)
	}
	var places []string
	for step, where := 1, ""; where != "removed unreported"; step++ {
		r, dir := rig.New(t), t.TempDir()
		require.NoError(t, r.DropTable(rig.Table))
		require.NoError(t, r.CreateTable(qwptest.Table{Name: rig.Table, DedupKeys: []string{"id"}, Columns: []qwptest.Column{
			{Name: "id", Type: qwp.TypeLong}, {Name: "n", Type: qwp.TypeLong},
		}}))
		keys := "sf_max_segment_bytes=32k;auto_flush=off;sf_dir=" + dir + ";"
		where = runMortal(t, r.Conf()+keys, step)
		places = append(places, where)
		left, err := archive.List(dir)
		require.NoError(t, err)

		before := r.Stats().Rejections
		s := r.Connect(keys, r.Handler())
		require.NoError(t, s.Drain(r.Ctx), where)
		require.Equal(t, rig.Range(0, 4, 8, 12), r.IDs(), where)
		require.Equal(t, len(left) == 0, r.Stats().Rejections > before, "%s: what is archived is not sent again", where)
		if where != "removed unreported" {
			_ = r.Reports.Await(t, func(e *rejection.Error) bool { return e.Outcome == rejection.Archived })
		}
		require.NoError(t, s.Close(r.Ctx), where)
		rig.Balanced(t, s.Stats())

		folders, err := filepath.Glob(filepath.Join(dir, "default", "rejected", "*"))
		require.NoError(t, err)
		require.Len(t, folders, 1, "%s: one archive, and no temp folder", where)
		require.Equal(t, where != "removed unreported", len(r.Reports.All()) == 1, where)
		var ids []int64
		for _, row := range archivedRows(t, folders[0]) {
			ids = append(ids, rig.ID(t, row))
		}
		require.Equal(t, rig.Range(4, 8), ids, where)
		r.Stop()
	}
	require.Subset(t, places, []string{"write frames.seg", "sync rejection.json", "syncdir rejected", "synced rejected", "remove unreported"})
}

func archivedRows(t *testing.T, path string) (rows []qwp.Row) {
	t.Helper()
	a, err := archive.Open(path)
	require.NoError(t, err)
	require.NoError(t, a.Verify())
	for row, err := range a.Rows() {
		require.NoError(t, err)
		rows = append(rows, row)
	}
	return rows
}

// A coinTrade is a line of btc_trades.csv.
type coinTrade struct {
	symbol, side  string
	price, amount float64
	micros        int64
}

func readCoinTrades(t *testing.T) (trades []coinTrade) {
	data, err := os.ReadFile(testenv.SharedFile(t, "csv/btc_trades.csv"))
	require.NoError(t, err)
	lines, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	require.NoError(t, err)
	for _, line := range lines[1:] {
		price, err1 := strconv.ParseFloat(line[2], 64)
		amount, err2 := strconv.ParseFloat(line[3], 64)
		at, err3 := time.Parse(time.RFC3339Nano, line[4])
		if err1 != nil || err2 != nil || err3 != nil {
			t.Fatal(line, err1, err2, err3)
		}
		trades = append(trades, coinTrade{line[0], line[1], price, amount, at.UnixMicro()})
	}
	return trades
}

func coinTradesOf(rows []qwp.Row) (trades []coinTrade) {
	for _, row := range rows {
		trades = append(trades, coinTrade{
			row.Get("symbol").Text(), row.Get("side").Text(), row.Get("price").Float64(), row.Get("amount").Float64(),
			row.Timestamp.Time().UnixMicro(),
		})
	}
	return trades
}

func TestTradesSurviveAnOutageAKillAndARejection(t *testing.T) {
	// Lines go in batches of 500. The outage begins before the first of these, a
	// bad line spoils the batch at the second, and the kill comes at the third.
	const batch, outage, spoiled, killed = 500, 1500, 2500, 4000
	trades := readCoinTrades(t)
	ctx := rig.Context(t)
	send := func(s *sender.Sender, from, to int) {
		for i := from; i < to; i++ {
			tr := trades[i]
			s.Table("trades").Symbol("symbol", tr.symbol).Symbol("side", tr.side).Float64Column("price", tr.price).Float64Column("amount", tr.amount)
			if i == spoiled+123 {
				s.StringColumn("fee", "n/a")
			}
			if err := s.At(ctx, time.UnixMicro(tr.micros)); err != nil {
				t.Fatal(err)
			}
		}
		require.NoError(t, s.Flush(ctx))
	}
	if conf := os.Getenv(mortalConf); conf != "" {
		s, err := sender.Connect(ctx, conf, rig.Quiet())
		require.NoError(t, err)
		send(s, outage+batch, killed)
		die("line " + strconv.Itoa(killed))
	}

	r, dir := rig.New(t), t.TempDir()
	require.NoError(t, r.CreateTable(qwptest.Table{Name: "trades", Columns: []qwptest.Column{{Name: "fee", Type: qwp.TypeDouble}}}))
	keys := fmt.Sprintf("auto_flush_rows=%d;auto_flush_interval=off;sf_max_segment_bytes=32k;close_flush_timeout_millis=0;sf_dir=%s;", batch, dir)
	s := r.Connect(keys)
	send(s, 0, outage)
	require.NoError(t, s.Drain(ctx))
	r.RefuseUpgrades(503, 0) // an outage that keeps the port, which another test could take
	r.Cut()
	send(s, outage, outage+batch)
	require.NoError(t, s.Close(ctx))
	runMortal(t, r.Conf()+keys, 0)

	s = r.Connect(keys, r.Handler())
	require.True(t, s.Stats().UncleanShutdown)
	require.EqualValues(t, killed-outage, s.Stats().RowsRecovered)
	send(s, killed, len(trades))
	require.Equal(t, outage, r.RowCount("trades"))
	r.RefuseUpgrades(0, 0)
	require.NoError(t, s.Drain(ctx))

	want := slices.Concat(trades[:spoiled], trades[spoiled+batch:])
	require.Equal(t, want, coinTradesOf(r.Rows("trades")))
	e := r.Reports.Await(t, func(e *rejection.Error) bool { return e.Outcome == rejection.Archived })
	rejected := archivedRows(t, e.Path)
	require.Equal(t, trades[spoiled:spoiled+batch], coinTradesOf(rejected))
	require.Equal(t, "n/a", rejected[123].Get("fee").Text())
	require.EqualValues(t, 1, s.Stats().Archives)
	rig.Balanced(t, s.Stats())
}
