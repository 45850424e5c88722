package batch_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/qwp"
)

// rowAdder returns a function that adds one row of table t to a new batch.
func rowAdder() func(stage func(*batch.Row)) error {
	b := batch.New(batch.Options{Limit: 1 << 20, MaxNameLen: qwp.MaxNameLen}, symbols.List{})
	var row batch.Row
	return func(stage func(*batch.Row)) error {
		row.Reset()
		row.Table("t")
		stage(&row)
		return b.Add(&row)
	}
}

func TestRefusedRowDoesNotWidenADecimalColumn(t *testing.T) {
	for _, wide := range []qwp.Decimal{qwp.NewDecimal(math.MaxInt64, 0), qwp.NewDecimal(1, 30)} {
		add := rowAdder()
		require.ErrorContains(t, add(func(r *batch.Row) {
			r.Decimal("d", qwp.TypeDecimal256, wide)
			r.String("s", notUTF8)
		}), "UTF-8")
		require.ErrorContains(t, add(func(r *batch.Row) { r.Decimal("d", qwp.TypeDecimal64, wide) }), "too many digits")
	}
}

func TestColumnGivenTwiceIsRefusedAfterNamesAreForgotten(t *testing.T) {
	add := rowAdder()
	addLongs := func(names ...string) {
		require.NoError(t, add(func(r *batch.Row) {
			for _, name := range names {
				r.Int(name, qwp.TypeLong, 1)
			}
		}))
	}
	addNull := func(name string) {
		require.NoError(t, add(func(r *batch.Row) {
			r.Null(name)
			r.Int("b", qwp.TypeLong, 1)
		}))
	}
	addLongs("a", "b")
	for i := range 2*qwp.MaxColumns + 10 {
		addLongs("a") // a loose row, for which the table remembers where the name is
		addNull(fmt.Sprint("c", i))
	}
	addLongs("A", "b")
	require.ErrorContains(t, add(func(r *batch.Row) {
		r.Null("a")
		r.Int("A", qwp.TypeLong, 1)
	}), "given twice")
}
