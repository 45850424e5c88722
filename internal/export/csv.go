package export

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// Columns gathers the columns of some rows, in the order they first appear.
// The zero value is empty.
type Columns struct {
	Names []string
	Types [][]qwp.Type // all that each column has had
	index map[string]int
}

// Add takes in the columns of row.
func (c *Columns) Add(row qwp.Row) {
	if c.index == nil {
		c.index = map[string]int{}
	}
	for _, f := range row.Fields {
		i, ok := c.find(f.Name)
		if !ok {
			i = len(c.Names)
			c.Names, c.Types = append(c.Names, f.Name), append(c.Types, nil)
			c.index[f.Name], c.index[wire.Fold(f.Name)] = i, i
		}
		if !slices.Contains(c.Types[i], f.Value.Type()) {
			c.Types[i] = append(c.Types[i], f.Value.Type())
		}
	}
}

func (c *Columns) find(name string) (int, bool) {
	i, ok := c.index[name]
	if !ok {
		i, ok = c.index[wire.Fold(name)]
	}
	return i, ok
}

// CSVOptions say what to protect the reader from.
type CSVOptions struct {
	// Raw leaves text that a spreadsheet would run as a formula as it is.
	// Otherwise such text gets an apostrophe before it.
	Raw bool
	// Terminal escapes control characters.
	Terminal bool
}

type csvWriter struct {
	w       *bufio.Writer
	columns *Columns
	opts    CSVOptions
	values  []qwp.Value
}

// NewCSV returns a Writer of rows that have no columns but these. The header
// has _table, timestamp, and then the columns. Null is an empty field and the
// empty string is "".
func NewCSV(w io.Writer, columns *Columns, opts CSVOptions) Writer {
	c := &csvWriter{bufio.NewWriterSize(w, 64<<10), columns, opts, make([]qwp.Value, 1+len(columns.Names))}
	b := []byte(TableKey + "," + TimestampKey)
	for _, name := range columns.Names {
		b = c.appendText(append(b, ','), key(name))
	}
	_, _ = c.w.Write(append(b, '\n')) // a bufio.Writer returns its error again
	return c
}

func (c *csvWriter) Flush() error { return c.w.Flush() }

func (c *csvWriter) Write(row qwp.Row) error {
	clear(c.values)
	c.values[0] = row.Timestamp
	for _, f := range row.Fields {
		i, ok := c.columns.find(f.Name)
		if !ok {
			return fmt.Errorf("column %q appeared after the CSV header was written: try again, or use --format jsonl", f.Name)
		}
		c.values[1+i] = f.Value
	}
	b := c.appendText(c.w.AvailableBuffer(), row.Table)
	for _, v := range c.values {
		b = append(b, ',')
		switch v.Type() {
		case 0:
		case qwp.TypeSymbol, qwp.TypeVarchar, qwp.TypeChar:
			b = c.appendText(b, v.String())
		default: // -1.5 is no formula
			b = appendField(b, text(v))
		}
	}
	_, err := c.w.Write(append(b, '\n'))
	return err
}

func (c *csvWriter) appendText(b []byte, s string) []byte {
	if !c.opts.Raw && formula(s) {
		s = "'" + s
	}
	if c.opts.Terminal {
		s = Printable(s)
	}
	return appendField(b, s)
}

// formula reports whether a spreadsheet might run s. Some pass over white
// space first, and some take the full-width signs too.
func formula(s string) bool {
	for _, r := range s {
		if r != ' ' {
			return strings.ContainsRune("=+-@\t\r\n＝＋－＠", r)
		}
	}
	return false
}

// appendField also quotes for the delimiters of other locales, lest a
// spreadsheet start a cell in the middle of s.
func appendField(b []byte, s string) []byte {
	if s != "" && !strings.ContainsAny(s, ",;\t\"\r\n") && strings.TrimSpace(s) == s {
		return append(b, s...)
	}
	b = append(b, '"')
	b = append(b, strings.ReplaceAll(s, `"`, `""`)...)
	return append(b, '"')
}
