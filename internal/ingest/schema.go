package ingest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/ddl"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// Schemas works out the CREATE TABLE statements for an input from its rows. The
// plan alone is not enough: only the values show a decimal's scale, a geohash's
// bits and an array's rank, and the rows of a CSV file may name their own tables.
type Schemas struct {
	plans  []TablePlan
	tables []*Schema
	byName map[string]*Schema // by folded name
}

// A Schema is what the rows of one table need of it.
type Schema struct {
	name       string
	plans      []TablePlan            // the parts of the input that may feed the table
	columns    map[string]*ddl.Column // those that have had a value, by folded name
	nanos      bool                   // some designated timestamp is in nanoseconds
	hasOwnTime bool                   // some row has a designated timestamp
	conflict   error                  // the first value that no one type holds with the earlier ones
}

// NewSchemas returns Schemas that have seen no rows of the tables.
func NewSchemas(plans []TablePlan) *Schemas {
	return &Schemas{plans: plans, byName: map[string]*Schema{}}
}

// Tables returns the tables that have had a row, in the order of the input. Those
// beyond MaxTables are left out.
func (s *Schemas) Tables() []*Schema { return s.tables }

// Observe widens the schema of the row's table to hold the row.
func (s *Schemas) Observe(row qwp.Row) {
	key := wire.Fold(row.Table)
	table := s.byName[key]
	if table == nil {
		if len(s.tables) == MaxTables {
			return
		}
		table = &Schema{name: row.Table, columns: map[string]*ddl.Column{}}
		for _, plan := range s.plans {
			if plan.Name == "" || wire.Fold(plan.Name) == key {
				table.plans = append(table.plans, plan)
			}
		}
		s.byName[key] = table
		s.tables = append(s.tables, table)
	}
	table.observe(row)
}

func (s *Schema) observe(row qwp.Row) {
	s.hasOwnTime = s.hasOwnTime || !row.Timestamp.IsNull()
	s.nanos = s.nanos || row.Timestamp.Type() == qwp.TypeTimestampNanos
	for _, field := range row.Fields {
		needed := columnFor(field)
		key := wire.Fold(field.Name)
		column := s.columns[key]
		if column == nil {
			s.columns[key] = new(needed)
			continue
		}
		needed.Name = column.Name
		switch {
		case column.IsDecimal() && needed.IsDecimal():
			widenDecimal(column, needed)
		case *column != needed && s.conflict == nil:
			s.conflict = conflictBetween(*column, needed)
		}
	}
}

// columnFor returns the narrowest column that holds the field's value. A decimal
// has just the digits of that value.
func columnFor(field qwp.Field) ddl.Column {
	column := ddl.Column{Name: field.Name, Type: field.Value.Type()}
	switch {
	case column.Type == qwp.TypeGeohash:
		_, column.Bits = field.Value.Geohash()
	case column.Type == qwp.TypeDoubleArray:
		shape, _ := field.Value.Array()
		column.Rank = len(shape)
	case column.IsDecimal():
		decimal := field.Value.Decimal()
		column.Scale = decimal.Scale()
		column.Precision = max(wire.Int256(decimal.Words()).Digits(), column.Scale, 1)
	}
	return column
}

// widenDecimal gives a column room for the digits of another, on both sides of the point.
func widenDecimal(column *ddl.Column, other ddl.Column) {
	whole := max(column.Precision-column.Scale, other.Precision-other.Scale)
	column.Type = max(column.Type, other.Type)
	column.Scale = max(column.Scale, other.Scale)
	column.Precision = whole + column.Scale
}

func conflictBetween(first, second ddl.Column) error {
	var types []string
	for _, column := range []ddl.Column{first, second} {
		sqlType, err := column.SQLType()
		if err != nil {
			sqlType = column.Type.String()
		}
		types = append(types, sqlType)
	}
	return fmt.Errorf("column %s has values of both %s (see --types)", quote(first.Name), strings.Join(types, " and "))
}

// Name returns the table's name.
func (s *Schema) Name() string { return s.name }

// Create returns the table's statement. A key may be a column's name in the input
// or in the table.
func (s *Schema) Create(dedupKeys []string) (string, error) {
	if s.conflict != nil {
		return "", s.conflict
	}
	table := ddl.Table{Name: s.name, Columns: s.orderedColumns(), Nanos: s.nanos, ServerTime: !s.hasOwnTime}
	var keys []string
	for _, key := range dedupKeys {
		keys = append(keys, s.storedName(key, table.TimestampName()))
	}
	return table.Create(keys)
}

// orderedColumns returns the columns in the order of the input. One that had no
// values is among them only if it was given a type and surely belongs to this table.
func (s *Schema) orderedColumns() []ddl.Column {
	var columns []ddl.Column
	listed := map[string]bool{}
	for _, plan := range s.plans {
		for _, planned := range plan.Columns {
			key := wire.Fold(planned.Name)
			seen := s.columns[key]
			switch {
			case planned.Designated || listed[key]:
				continue
			case seen != nil:
				column := *seen
				// Later rows may have larger numbers, so a decimal gets every digit of its type.
				column.Precision = max(column.Precision, wire.DecimalDigits(byte(column.Type)))
				columns = append(columns, column)
			case planned.Type != 0 && plan.Name != "":
				columns = append(columns, ddl.Column{Name: planned.Name, Type: planned.Type})
			default:
				continue
			}
			listed[key] = true
		}
	}
	return columns
}

// storedName returns the table's name for the input's column that the user calls
// name. A name that the input does not have comes back as it is.
func (s *Schema) storedName(name, timestampName string) string {
	name = strings.TrimSpace(name)
	for _, plan := range s.plans {
		i := slices.IndexFunc(plan.Columns, func(c ColumnPlan) bool { return (&column{source: c.Source}).matches(name) })
		switch {
		case i < 0:
		case plan.Columns[i].Designated:
			return timestampName
		default:
			return plan.Columns[i].Name
		}
	}
	return name
}
