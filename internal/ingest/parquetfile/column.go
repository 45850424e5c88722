package parquetfile

import (
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"

	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/qwp"
)

// A column is a leaf of the schema.
type column struct {
	name string
	// lists has, for each list that the leaf is inside, the definition level at which that has an element.
	lists   []int
	convert func(parquet.Value) split.Cell
}

// leaves returns the columns below a node, which has the given path and is inside the given lists.
func leaves(node *parquet.Column, path []string, lists []int) []column {
	var columns []column
	for _, child := range node.Columns() {
		childPath, childLists := slices.Clone(path), slices.Clone(lists)
		if !isWrapper(node, child) {
			childPath = append(childPath, child.Name())
		}
		if child.Repeated() {
			childLists = append(childLists, child.MaxDefinitionLevel())
		}
		if child.Leaf() {
			columns = append(columns, column{strings.Join(childPath, "."), childLists, converter(child.Type())})
		} else {
			columns = append(columns, leaves(child, childPath, childLists)...)
		}
	}
	return columns
}

// isWrapper reports whether child is one of the levels that Parquet puts inside a list or a map,
// whose names mean nothing to the user.
func isWrapper(parent, child *parquet.Column) bool {
	if parent.Depth() == 0 || len(parent.Columns()) != 1 {
		return false
	}
	return child.Repeated() || parent.Repeated() && slices.Contains([]string{"element", "item", "array", "array_element"}, child.Name())
}

// cell returns the cell for the column's values in one row.
func (c *column) cell(values []parquet.Value) split.Cell {
	if len(c.lists) == 0 {
		return c.scalar(values[0])
	}
	if values[0].DefinitionLevel() < c.lists[0]-1 {
		return split.Cell{}
	}
	return split.Cell{Text: string(c.appendList(nil, values, 0)), Kind: split.Nested}
}

func (c *column) scalar(v parquet.Value) split.Cell {
	if v.IsNull() {
		return split.Cell{}
	}
	return c.convert(v)
}

// appendList appends as JSON the values of one list at the given depth, or of one element of the innermost.
func (c *column) appendList(text []byte, values []parquet.Value, depth int) []byte {
	if depth == len(c.lists) {
		return appendElement(text, c.scalar(values[0]))
	}
	switch level := values[0].DefinitionLevel(); {
	case level < c.lists[depth]-1:
		return append(text, "null"...)
	case level < c.lists[depth]:
		return append(text, "[]"...)
	}
	for separator := byte('['); len(values) > 0; separator = ',' {
		// An element goes on for as long as its values repeat a deeper list.
		n := 1
		for n < len(values) && values[n].RepetitionLevel() > depth+1 {
			n++
		}
		text = c.appendList(append(text, separator), values[:n], depth+1)
		values = values[n:]
	}
	return append(text, ']')
}

// appendElement appends one element of a list. A float that is not finite is written as Python's JSON has it,
// with no quotes, so that its list is still one of numbers.
func appendElement(text []byte, c split.Cell) []byte {
	if c.Type != qwp.TypeDouble && c.Type != qwp.TypeFloat {
		return split.AppendJSON(text, c)
	}
	switch c.Text {
	case "+Inf":
		return append(text, "Infinity"...)
	case "-Inf":
		return append(text, "-Infinity"...)
	}
	return append(text, c.Text...)
}
