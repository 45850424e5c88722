package qwp

import (
	"fmt"
	"unicode/utf8"

	"github.com/qferry/qferry/internal/wire"
)

// plan sorts the rows of one message into blocks and columns.
type plan struct {
	blocks []*blockPlan
	open   map[string]*blockPlan // each table's last block, by folded name
	fields []Field               // scratch: a row's non-null values
}

type blockPlan struct {
	table   string
	rows    int
	columns []*columnPlan
	byName  map[string]*columnPlan // by folded name; "" is the designated timestamp
}

type columnPlan struct {
	name   string
	form   form
	values []Value
	rows   []int32 // of each value
}

// form is what the values in one column of a block have in common.
type form struct {
	typ       Type
	param     uint8 // for decimals, the largest scale
	intDigits int   // for decimals, the most digits before the point
}

func formOf(v Value) form {
	f := form{typ: v.typ, param: v.param}
	if v.typ.isDecimal() {
		f.intDigits = v.Decimal().unscaled.Digits() - int(v.param)
	}
	return f
}

// join returns the form that holds the values of both, if there is one.
func (f form) join(g form) (form, bool) {
	both := form{f.typ, max(f.param, g.param), max(f.intDigits, g.intDigits)}
	rescales := f.typ.isDecimal() && both.intDigits+int(both.param) <= f.typ.digits()
	return both, f.typ == g.typ && (f.param == g.param || rescales)
}

func (p *plan) add(row *Row) error {
	if err := p.collect(row); err != nil {
		return err
	}
	key := wire.Fold(row.Table)
	b := p.open[key]
	if b == nil || !b.accepts(p.fields) {
		if p.open == nil {
			p.open = map[string]*blockPlan{}
		}
		b = &blockPlan{table: row.Table, byName: map[string]*columnPlan{}}
		p.blocks, p.open[key] = append(p.blocks, b), b
	}
	return b.add(p.fields)
}

// collect checks row and puts its values in p.fields.
func (p *plan) collect(row *Row) error {
	if n := len(row.Table); n == 0 || n > MaxNameLen {
		return fmt.Errorf("a table name must have 1 to %d bytes", MaxNameLen)
	}
	p.fields = p.fields[:0]
	for _, f := range row.Fields {
		switch {
		case f.Value.IsNull():
			continue
		case f.Name == "" || len(f.Name) > MaxNameLen:
			return fmt.Errorf("column %.127q: a name must have 1 to %d bytes", f.Name, MaxNameLen)
		case f.Value.typ == TypeSymbol && !utf8.ValidString(f.Value.str):
			return fmt.Errorf("column %q: the symbol is not valid UTF-8", f.Name)
		}
		p.fields = append(p.fields, f)
	}
	if ts := row.Timestamp; ts.typ.isTimestamp() {
		p.fields = append(p.fields, Field{Value: ts})
	} else if !ts.IsNull() {
		return fmt.Errorf("the designated timestamp is a %v", ts.typ)
	}
	if len(p.fields) > MaxColumns {
		return fmt.Errorf("%w: %d columns, above the limit of %d", ErrRowTooLarge, len(p.fields), MaxColumns)
	}
	return nil
}

// column finds a column, or returns nil. Rows tend to repeat their layout, so
// it looks at position guess first.
func (b *blockPlan) column(name string, guess int) *columnPlan {
	if guess < len(b.columns) && b.columns[guess].name == name {
		return b.columns[guess]
	}
	return b.byName[wire.Fold(name)]
}

func (b *blockPlan) accepts(fields []Field) bool {
	columns := len(b.columns)
	for i, f := range fields {
		if c := b.column(f.Name, i); c == nil {
			columns++
		} else if _, ok := c.form.join(formOf(f.Value)); !ok {
			return false
		}
	}
	return b.rows < MaxRows && columns <= MaxColumns
}

func (b *blockPlan) add(fields []Field) error {
	for i, f := range fields {
		c := b.column(f.Name, i)
		switch {
		case c == nil:
			c = &columnPlan{name: f.Name, form: formOf(f.Value)}
			b.columns, b.byName[wire.Fold(f.Name)] = append(b.columns, c), c
		case int(c.rows[len(c.rows)-1]) == b.rows:
			return fmt.Errorf("column %q is given twice", f.Name)
		default:
			c.form, _ = c.form.join(formOf(f.Value))
		}
		c.values, c.rows = append(c.values, f.Value), append(c.rows, int32(b.rows))
	}
	b.rows++
	return nil
}
