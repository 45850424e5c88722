package ingest

import (
	"strings"

	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

// A sample is what is known of one column's cells. Evidence takes as much memory as sixteen short
// cells do, and an input can have a million columns with a cell or two each. So the first few
// cells are kept as they are. The zero value is empty.
type sample struct {
	first []keptCell
	sum   *evidence // of all cells, once first is full
}

type keptCell struct {
	text  string
	kind  split.Kind
	typ   qwp.Type
	where *observer
}

const keptCells, longestKeptCell = 4, 64

func (s *sample) add(c *split.Cell, o *observer) {
	switch {
	case s.sum != nil:
		s.sum.observe(c, o)
	case c.Kind == split.Null:
	case len(s.first) < keptCells && len(c.Text) <= longestKeptCell:
		s.first = append(s.first, keptCell{strings.Clone(c.Text), c.Kind, c.Type, o.lasting()})
	default:
		s.sumUp()
		s.sum.observe(c, o)
	}
}

// sumUp turns the kept cells into evidence for good, which makes it cheap to ask for.
func (s *sample) sumUp() {
	s.sum = s.evidence()
	s.first = nil
}

func (s *sample) evidence() *evidence {
	if s.sum != nil {
		return s.sum
	}
	e := new(evidence)
	for _, kept := range s.first {
		e.observe(&split.Cell{Text: kept.text, Kind: kept.kind, Type: kept.typ}, kept.where)
	}
	return e
}
