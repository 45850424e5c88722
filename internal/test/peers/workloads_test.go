package peers

import (
	"reflect"
	"strings"
	"time"

	"github.com/qferry/qferry/internal/test/bench"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

// A workload is the rows of one of the benchmarks, in the tables and columns that qferry gives them.
type workload struct {
	name  string
	sheet func() sheet
	// byNameOnly is set if the rows do not come as columns.
	byNameOnly bool
}

var workloads = []workload{
	{name: "narrow", sheet: func() sheet { return taggedSheet("trades", bench.NarrowRows()) }},
	{name: "wide", sheet: func() sheet { return taggedSheet("cpu", bench.WideRows()) }},
	{name: "logs", sheet: func() sheet { return taggedSheet("logs", bench.LogRows()) }},
	{name: "churn", sheet: func() sheet { return taggedSheet("trades", bench.ChurnRows()) }},
	{name: "sparse", sheet: sparseSheet},
	{name: "mixed", sheet: mixedSheet, byNameOnly: true},
	{name: "typed", sheet: typedSheet},
}

// taggedSheet takes the columns from the qdb tags of T.
func taggedSheet[T any](table string, rows []T) sheet {
	convert := func(i int) (r row, columns []qwptest.Column) {
		r.table = table
		for field, value := range reflect.ValueOf(rows[i]).Fields() {
			name, option, _ := strings.Cut(field.Tag.Get("qdb"), ",")
			var v qwp.Value
			switch {
			case option == "timestamp":
				r.micros = value.Interface().(time.Time).UnixMicro()
				continue
			case option == "symbol":
				v = qwp.SymbolValue(value.String())
			case value.CanInt():
				v = qwp.LongValue(value.Int())
			case value.CanFloat():
				v = qwp.DoubleValue(value.Float())
			default:
				v = qwp.VarcharValue(value.String())
			}
			r.values = append(r.values, v)
			columns = append(columns, qwptest.Column{Name: name, Type: v.Type()})
		}
		return r, columns
	}
	_, columns := convert(0)
	return sheet{columns, len(rows), func(i int) row {
		r, _ := convert(i)
		return r
	}}
}

func sparseSheet() sheet {
	columns := []qwptest.Column{{Name: "symbol", Type: qwp.TypeSymbol}, {Name: "side", Type: qwp.TypeSymbol}}
	for _, name := range bench.SparseNames {
		columns = append(columns, qwptest.Column{Name: name, Type: qwp.TypeDouble})
	}
	rows := bench.SparseRows()
	return sheet{columns, len(rows), func(i int) row {
		r := &rows[i]
		values := make([]qwp.Value, len(columns))
		values[0], values[1] = qwp.SymbolValue(r.Symbol), qwp.SymbolValue(r.Side)
		for j, v := range r.Values {
			if r.Present&(1<<j) != 0 {
				values[2+j] = qwp.DoubleValue(v)
			}
		}
		return row{"readings", r.Time.UnixMicro(), values}
	}}
}

func mixedSheet() sheet {
	rows := bench.MixedRows()
	narrow := make([]bench.Narrow, len(rows))
	for i := range rows {
		narrow[i] = rows[i].Narrow
	}
	oneTable := taggedSheet("", narrow)
	return sheet{oneTable.columns, len(rows), func(i int) row {
		r := oneTable.row(i)
		r.table = rows[i].Table
		return r
	}}
}

func typedSheet() sheet {
	columns := []qwptest.Column{
		{Name: "symbol", Type: qwp.TypeSymbol},
		{Name: "id", Type: qwp.TypeUUID},
		{Name: "price", Type: qwp.TypeDecimal64, Scale: 2},
		{Name: "fee", Type: qwp.TypeDouble},
		{Name: "note", Type: qwp.TypeVarchar},
	}
	rows := bench.TypedRows()
	return sheet{columns, len(rows), func(i int) row {
		r := &rows[i]
		price := must(qwp.DecimalValue(qwp.TypeDecimal64, qwp.NewDecimal(r.Cents, 2)))
		var fee qwp.Value
		if !r.NoFee {
			fee = qwp.DoubleValue(r.Fee)
		}
		values := []qwp.Value{qwp.SymbolValue(r.Symbol), qwp.UUIDValue(r.ID), price, fee, qwp.VarcharValue(r.Note)}
		return row{"orders", r.Time.UnixMicro(), values}
	}}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
