//go:build !race

package sender_test

import (
	"context"
	"math/rand/v2"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/live"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/sender"
)

// neverConnects keeps a sender offline, since a server in this process would allocate.
func neverConnects() sender.Option {
	return sender.WithDialer(func(ctx context.Context, _, _ string) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
}

// awaitStatusNote waits for the first note of a slot's sender. A process's first
// costs hundreds of allocations in package json, which would count as the writer's.
func awaitStatusNote(t *testing.T, slot string) {
	require.Eventually(t, func() bool {
		_, err := live.Read(vfs.OS, slot, 0)
		return err == nil
	}, time.Minute, time.Millisecond)
}

// The race detector allocates, so `make test` runs this in a pass of its own.
func TestWritingAndFlushingDoNotAllocate(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	rows := make([]fullRow, 50)
	for i := range rows {
		rows[i] = randomFullRow(rng, 0.3)
	}
	numbers := make([]int64, 50)
	plainRows := field(rows, func(r fullRow) plainRow { return r.plainRow })
	plainColumns, fullColumns := asColumns(rows, false), asColumns(rows, true)
	plain, full := mustTable[plainRow](t, "plain"), mustTable[fullRow](t, "full")

	ctx := rig.Context(t)
	dir := t.TempDir()
	for _, keys := range []string{"", "sf_dir=" + dir + ";"} {
		s, err := sender.Connect(ctx, "ws::addr=localhost;initial_connect_retry=async;sf_max_segment_bytes=32m;"+keys, neverConnects(), rig.Quiet())
		require.NoError(t, err)
		t.Cleanup(func() { _ = s.Close(t.Context()) })
		if keys != "" {
			awaitStatusNote(t, filepath.Join(dir, "default"))
		}
		for name, write := range map[string]func() (int, error){
			"names": func() (n int, err error) {
				for ; n < len(rows) && err == nil; n++ {
					setByName(s.Table([]string{"a", "b"}[n%2]), &rows[n], true)
					err = s.DecimalColumnFromString("price", "1.25").At(ctx, rows[n].Time)
				}
				return n, err
			},
			"one struct":    func() (int, error) { return full.Write(ctx, s, rows[0]) },
			"plain structs": func() (int, error) { return plain.Write(ctx, s, plainRows...) },
			"full structs":  func() (int, error) { return full.Write(ctx, s, rows...) },
			"plain columns": func() (int, error) { return s.WriteColumns(ctx, "c", plainColumns...) },
			"full columns":  func() (int, error) { return s.WriteColumns(ctx, "c", fullColumns...) },
			"fresh columns": func() (int, error) {
				return s.WriteColumns(ctx, "d", sender.Int64s("v", numbers), sender.TimesMicro(numbers))
			},
		} {
			allocs := testing.AllocsPerRun(300, func() {
				_, err := write()
				if err == nil {
					_, err = s.Publish(ctx)
				}
				if err != nil {
					t.Fatal(err)
				}
			})
			require.Zero(t, allocs, "%s, with %q", name, keys)
		}
	}
}
