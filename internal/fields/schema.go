package fields

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/ddl"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// describe adds to the table the column that v fills. option is that of the
// field's tag.
func describe(table *ddl.Table, v batch.Vector, option string) error {
	if v.Designated {
		table.ServerTime = false
		table.Nanos = v.Type == qwp.TypeTimestampNanos
		return nil
	}
	column := ddl.Column{Name: v.Name, Type: v.Type}
	switch {
	case v.Type == qwp.TypeGeohash:
		column.Bits = v.Param
	case v.Type == qwp.TypeDoubleArray:
		column.Rank = 1 + int(v.Form-batch.FormArray1D)
	case isSizedDecimal(option):
		var err error
		column.Precision, column.Scale, err = parseDecimalSize(option)
		if err != nil {
			return err
		}
	}
	table.Columns = append(table.Columns, column)
	return nil
}

const sizedDecimalPrefix = "decimal("

// isSizedDecimal reports whether a tag's option is meant as decimal(P,S).
func isSizedDecimal(option string) bool { return strings.HasPrefix(option, sizedDecimalPrefix) }

// parseDecimalSize reads the option decimal(P,S).
func parseDecimalSize(option string) (precision, scale int, err error) {
	numbers, closed := strings.CutSuffix(strings.TrimPrefix(option, sizedDecimalPrefix), ")")
	first, second, _ := strings.Cut(numbers, ",")
	precision, precisionErr := strconv.Atoi(strings.TrimSpace(first))
	scale, scaleErr := strconv.Atoi(strings.TrimSpace(second))
	parsed := closed && precisionErr == nil && scaleErr == nil
	if !parsed || precision < 1 || precision > wire.MaxDecimalDigits || scale < 0 || scale > precision {
		return 0, 0, fmt.Errorf("option %q is not decimal(P,S) with a precision P of 1 to %d and a scale S of 0 to P", option, wire.MaxDecimalDigits)
	}
	return precision, scale, nil
}
