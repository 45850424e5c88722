package delivery

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/archive"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/replay"
	"github.com/qferry/qferry/sender"
	"github.com/qferry/qferry/sf"
)

// A transcript collects all the text that a program could come to show.
type transcript struct{ rig.Recorder[string] }

func (tr *transcript) Write(p []byte) (int, error) {
	tr.Add(string(p))
	return len(p), nil
}

// print formats values that are at rest. A verb that does not suit a pointer
// makes fmt follow it, and call no method on what it finds there.
func (tr *transcript) print(values ...any) { // any, as for fmt
	for _, v := range values {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x"} {
			tr.Add(fmt.Sprintf(verb, v))
		}
	}
}

// One slot goes through a rejection, a replay, revoked credentials and a halt.
func TestFilesArePrivateAndSecretsStayHidden(t *testing.T) {
	const secret = "hunter2-hunter2"
	forms := []string{secret, hex.EncodeToString([]byte(secret)), base64.StdEncoding.EncodeToString([]byte("ann:" + secret))}
	for name, auth := range map[string]qwptest.Option{"password": qwptest.WithBasicAuth("ann", secret), "token": qwptest.WithToken(secret)} {
		t.Run(name, func(t *testing.T) {
			r, root := rig.New(t, auth), filepath.Join(t.TempDir(), "made", "here")
			var shown transcript
			conf := r.Conf() + "sf_dir=" + filepath.Join(root, "sf") + ";sf_max_segment_bytes=64k;"
			var events rig.Recorder[sender.ConnectionEvent]
			opts := []sender.Option{
				sender.WithLogger(slog.New(slog.NewTextHandler(&shown, &slog.HandlerOptions{Level: slog.LevelDebug}))),
				sender.WithConnectionListener(events.Add), r.Handler(),
			}
			checkFiles := func() (names string) {
				require.NoError(t, filepath.WalkDir(filepath.Dir(root), func(path string, e fs.DirEntry, err error) error {
					require.NoError(t, err)
					info, err := e.Info()
					require.NoError(t, err)
					want := fs.FileMode(0o700)
					if !e.IsDir() {
						data, err := os.ReadFile(path)
						require.NoError(t, err)
						shown.Add(string(data))
						want, names = 0o600, names+" "+e.Name()
					}
					if runtime.GOOS != "windows" {
						require.Equal(t, want, info.Mode().Perm(), path)
					}
					return nil
				}))
				return names
			}

			p, err := pool.Open(r.Ctx, conf+"sender_id=pooled;dlq_dir="+filepath.Join(root, "dlq"), opts...)
			require.NoError(t, err)
			lease, err := p.Borrow(r.Ctx)
			require.NoError(t, err)
			require.Error(t, r.Publish(lease, 0, 1, 1).Wait(r.Ctx))
			shown.print(lease.Close(r.Ctx))
			shown.print(p.Close(r.Ctx))
			shown.print(p.Stats(), p, lease)

			s, err := sender.Connect(r.Ctx, conf, opts...)
			require.NoError(t, err)
			path := rig.Rejection(t, r.Publish(s, 2, 3, 3).Wait(r.Ctx)).Path
			results, err := replay.Run(r.Ctx, conf, path, replay.Options{DropColumns: []string{"n"}}, opts...)
			require.NoError(t, err)
			require.True(t, results[0].Complete)

			r.Stop()
			receipt := r.Publish(s, 4, 5)
			require.NoError(t, r.Restart(qwptest.WithBasicAuth("ann", "new"), qwptest.WithToken("new")))
			halted := receipt.Wait(r.Ctx)
			require.ErrorIs(t, halted, sender.ErrHalted)
			shown.print(halted, s.Stats())
			shown.print(s.Close(r.Ctx))
			shown.print(s, receipt, results)
			names := checkFiles()
			for _, name := range []string{".sfa", "halt", "watermark", "lock", "replay.json"} {
				require.Contains(t, names, name)
			}

			slot := filepath.Dir(filepath.Dir(path))
			status, err := sf.Inspect(slot)
			require.NoError(t, err)
			archives, err := archive.List(filepath.Join(root, "dlq"))
			require.NoError(t, err)
			require.Len(t, archives, 1)
			_, drainErr := sf.Drain(r.Ctx, conf, slot, nil, opts...)
			_, replayErr := replay.Run(r.Ctx, conf, archives[0].Path, replay.Options{}, opts...)
			_, connectErr := sender.Connect(r.Ctx, conf, opts...)
			_, poolErr := pool.Open(r.Ctx, r.Conf()+"token="+secret+";typo", opts...)
			_, swappedErr := sf.Drain(r.Ctx, slot, conf, nil, opts...)
			for _, err := range []error{drainErr, replayErr, connectErr, poolErr, swappedErr} {
				require.Error(t, err)
				shown.print(err)
			}
			shown.print(status, archives[0], events.All(), r.Reports.All())
			checkFiles()

			require.Contains(t, strings.Join(shown.All(), ""), "level=ERROR")
			for _, text := range shown.All() {
				for _, form := range forms {
					if at := strings.Index(text, form); at >= 0 {
						t.Fatalf("a secret shows after %q", text[max(0, at-300):at])
					}
				}
			}
		})
	}
}
