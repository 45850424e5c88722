//go:build !race

package sender_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/rig"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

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

	// The server shares this process, so it must stay out of the count: it keeps
	// the sender waiting for its upgrade.
	r := rig.New(t, qwptest.WithoutRows())
	r.Stall()
	for _, keys := range []string{"", "sf_dir=" + t.TempDir() + ";"} {
		s := r.Connect(keys + "initial_connect_retry=async;sf_max_segment_bytes=32m;")
		for name, write := range map[string]func() (int, error){
			"names": func() (n int, err error) {
				for ; n < len(rows) && err == nil; n++ {
					setByName(s.Table([]string{"a", "b"}[n%2]), &rows[n], true)
					err = s.DecimalColumnFromString("price", "1.25").At(r.Ctx, rows[n].Time)
				}
				return n, err
			},
			"one struct":    func() (int, error) { return full.Write(r.Ctx, s, rows[0]) },
			"plain structs": func() (int, error) { return plain.Write(r.Ctx, s, plainRows...) },
			"full structs":  func() (int, error) { return full.Write(r.Ctx, s, rows...) },
			"plain columns": func() (int, error) { return s.WriteColumns(r.Ctx, "c", plainColumns...) },
			"full columns":  func() (int, error) { return s.WriteColumns(r.Ctx, "c", fullColumns...) },
			"fresh columns": func() (int, error) {
				return s.WriteColumns(r.Ctx, "d", sender.Int64s("v", numbers), sender.TimesMicro(numbers))
			},
		} {
			allocs := testing.AllocsPerRun(100, func() {
				_, err := write()
				if err == nil {
					_, err = s.Publish(r.Ctx)
				}
				if err != nil {
					t.Fatal(err)
				}
			})
			require.Zero(t, allocs, "%s, with %q", name, keys)
		}
	}
}
