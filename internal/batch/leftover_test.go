package batch_test

import (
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
