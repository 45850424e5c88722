package delivery

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

const (
	sceneSlot     = "sf_dir=/sf;"
	sceneArchives = "/sf/default/rejected"
	sceneSmall    = "sf_max_segment_bytes=1k;sf_max_total_bytes=4k;"
)

// A scene is a server, a disk and a log, all in memory and in a bubble.
type scene struct {
	*rig.Rig
	disk *crashfs.FS
	log  rig.Recorder[string]
}

func inScene(t *testing.T, test func(t *testing.T, sc *scene), opts ...qwptest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, &scene{Rig: rig.InMemory(t, opts...), disk: crashfs.New()}) })
}

// A sceneLog gives each record's message to a function.
type sceneLog func(string)

func (sceneLog) Enabled(context.Context, slog.Level) bool { return true }
func (l sceneLog) WithAttrs([]slog.Attr) slog.Handler     { return l }
func (l sceneLog) WithGroup(string) slog.Handler          { return l }

func (l sceneLog) Handle(_ context.Context, r slog.Record) error {
	l(r.Message)
	return nil
}

func (l sceneLog) option() sender.Option { return sender.WithLogger(slog.New(l)) }

// open connects a sender with small buffers to the scene's disk and log.
func (sc *scene) open(keys string, opts ...sender.Option) *sender.Sender {
	sc.T.Helper()
	if !strings.Contains(keys, "sf_max_segment_bytes") {
		keys += "sf_max_segment_bytes=32k;"
	}
	return sc.Connect(keys+"init_buf_size=1k;", append([]sender.Option{rig.OnDisk(sc.disk), sceneLog(sc.log.Add).option()}, opts...)...)
}

// crash replaces the disk by what a kill would leave of it now, and stops s.
func (sc *scene) crash(s *sender.Sender) {
	synctest.Wait()
	sc.disk = sc.disk.Kill()
	ctx, cancel := context.WithCancel(sc.Ctx)
	cancel()
	_ = s.Close(ctx) // on the old disk
}

// failArchives fails every operation of a kind below a rejected folder.
func (sc *scene) failArchives(kind crashfs.Kind, err error) {
	sc.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == kind && strings.Contains(op.Path, dlq.Folder) {
			return err
		}
		return nil
	})
}

func (sc *scene) archives() []dlq.Info {
	sc.T.Helper()
	names, err := sc.disk.Folders(sceneArchives)
	require.NoError(sc.T, vfs.IgnoreMissing(err))
	var paths []string
	for _, name := range names {
		if dlq.IsName(name) {
			paths = append(paths, filepath.Join(sceneArchives, name))
		}
	}
	return dlq.InspectAll(sc.disk, paths)
}

// archivedIDs returns the ids in all archives, oldest first.
func (sc *scene) archivedIDs() []int64 {
	sc.T.Helper()
	ids := []int64{}
	for _, info := range sc.archives() {
		for row, err := range dlq.Rows(sc.disk, info.Path) {
			require.NoError(sc.T, err)
			ids = append(ids, rig.ID(sc.T, row))
		}
	}
	return ids
}

// told returns the reports so far that have this outcome.
func (sc *scene) told(o rejection.Outcome) (reports []*rejection.Error) {
	synctest.Wait()
	for _, e := range sc.Reports.All() {
		if e.Outcome == o {
			reports = append(reports, e)
		}
	}
	return reports
}

// logged counts the log's lines so far that contain text.
func (sc *scene) logged(text string) (n int) {
	synctest.Wait()
	for _, line := range sc.log.All() {
		if strings.Contains(line, text) {
			n++
		}
	}
	return n
}

// hasRow reports whether a message holds a row with one of these ids.
func hasRow(req qwptest.Request, ids ...int64) bool {
	for row := range req.Message.Rows() {
		if slices.Contains(ids, row.Get("id").Int64()) {
			return true
		}
	}
	return false
}

// onRow has act decide about each message that holds the row with this id.
func (sc *scene) onRow(id int64, act func() qwptest.Action) {
	sc.Intercept(func(req qwptest.Request) qwptest.Action {
		if hasRow(req, id) {
			return act()
		}
		return qwptest.Action{}
	})
}

// rejectEach publishes a batch of one bad row for each id.
func (sc *scene) rejectEach(s *sender.Sender, from, to int64) (receipts []sender.Receipt) {
	sc.T.Helper()
	for id := from; id < to; id++ {
		receipts = append(receipts, sc.Publish(s, 0, 0, id))
	}
	return receipts
}

// fill writes rows from id on until one is refused, and returns its id and why.
func (sc *scene) fill(s *sender.Sender, id int64) (int64, error) {
	for ; id < 100_000; id++ {
		if err := rig.Row(sc.Ctx, s, id); err != nil {
			return id, err
		}
	}
	return id, nil
}

// textColumnN is what the table's column must become to take rig.BadRow.
var textColumnN = qwptest.Column{Name: "n", Type: qwp.TypeVarchar}
