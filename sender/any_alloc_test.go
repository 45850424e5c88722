//go:build !race

package sender_test

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/sender"
)

// The values are variables, so this also checks that the caller need not put them on the heap.
func TestAnyColumnDoesNotAllocate(t *testing.T) {
	ctx := rig.Context(t)
	s, err := sender.Connect(ctx, "ws::addr=localhost;initial_connect_retry=async;", neverConnects(), rig.Quiet())
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close(t.Context()) })

	n := 1000
	text, blob, array := strconv.Itoa(n), []byte("blob"), []float64{1, 2}
	fraction := json.Number(text + ".25")
	allocs := testing.AllocsPerRun(300, func() {
		n++
		s.Table("t").AnyColumn("int", n).AnyColumn("uint", uint32(n)).AnyColumn("float", float64(n)).AnyColumn("bool", n%2 == 0)
		s.AnyColumn("text", text).AnyColumn("blob", blob).AnyColumn("array", array).AnyColumn("pointer", &n).AnyColumn("null", nil)
		s.AnyColumn("time", time.Now()).AnyColumn("duration", time.Duration(n))
		s.AnyColumn("whole", json.Number(text)).AnyColumn("fraction", fraction)
		if err := s.AtNow(ctx); err != nil {
			t.Fatal(err)
		}
	})
	require.Zero(t, allocs)
}
