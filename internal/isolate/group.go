package isolate

import (
	"slices"
	"strings"

	"github.com/qferry/qferry/qwp"
)

// group sorts the chosen rows into groups by table or by shape, in order of
// first appearance.
func group(rows []qwp.Row, chosen []int, by level) [][]int {
	var groups [][]int
	places := make(map[string]int)
	place := 0
	for n, i := range chosen {
		var key string
		switch {
		case by == byTable:
			key = strings.ToLower(rows[i].Table)
		case n > 0 && sameColumns(rows[chosen[n-1]], rows[i]):
			groups[place] = append(groups[place], i)
			continue
		default:
			key = shape(rows[i])
		}
		var known bool
		if place, known = places[key]; !known {
			place = len(groups)
			places[key] = place
			groups = append(groups, nil)
		}
		groups[place] = append(groups[place], i)
	}
	return groups
}

// sameColumns is a cheap test that two rows have one shape.
func sameColumns(a, b qwp.Row) bool {
	return slices.EqualFunc(a.Fields, b.Fields, func(f, g qwp.Field) bool {
		return f.Name == g.Name && f.Value.Type() == g.Value.Type()
	})
}

// shape names the columns that a row has, with their types, whatever their
// order and letter case.
func shape(row qwp.Row) string {
	columns := make([]string, 0, len(row.Fields))
	for _, f := range row.Fields {
		if !f.Value.IsNull() {
			columns = append(columns, strings.ToLower(f.Name)+":"+f.Value.Type().String())
		}
	}
	slices.Sort(columns)
	return strings.Join(columns, ",")
}
