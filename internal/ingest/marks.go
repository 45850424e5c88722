package ingest

import (
	"fmt"

	"github.com/qferry/qferry/internal/ingest/cell"
)

// fileMarks checks that the files of an input agree on the decimal mark. If they did not,
// the 1,234 of one would be read by the mark of another.
type fileMarks struct {
	points, commas int64   // numbers that have shown each, in the files so far
	point, comma   *source // a file of each kind
}

// add takes in the file that has just been surveyed. given is the user's mark, or 0.
func (m *fileMarks) add(s *source, tables []*table, given byte) error {
	var points, commas int64
	for _, t := range tables {
		p, c := countMarks(t.columns)
		points, commas = points+p, commas+c
	}
	hasComma := given == ',' || given == 0 && commas-m.commas > max(points-m.points, 0)
	switch {
	case s.format == CSV && hasComma:
		m.comma = s
	case s.format != CSV, given == 0 && points > m.points:
		m.point = s
	}
	m.points, m.commas = points, commas
	if m.point != nil && m.comma != nil {
		return fmt.Errorf("%s has decimal points and %s has decimal commas: load them in separate runs", m.point.Name, m.comma.Name)
	}
	return nil
}

// countMarks counts the numbers that show each decimal mark, in the columns that hold numbers.
func countMarks(columns []*column) (points, commas int64) {
	for _, c := range columns {
		if e := c.seen(); e.largely(e.numbers(0)+e.forms[cell.GroupedPoint]) && !isText(c.given) {
			points += e.forms[cell.Point]
			commas += e.forms[cell.Comma]
		}
	}
	return points, commas
}

// decimalMark returns the mark that most numbers of some columns show, or 0.
func decimalMark(columns []*column) byte {
	switch points, commas := countMarks(columns); {
	case commas > points:
		return ','
	case points > 0:
		return '.'
	}
	return 0
}
