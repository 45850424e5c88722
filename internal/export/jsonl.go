package export

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/qferry/qferry/qwp"
)

type jsonl struct {
	w     *bufio.Writer
	table string
	types map[string]qwp.Type // what _types has said since the table last changed; "" is the timestamp
}

// NewJSONL returns a Writer of one flat object a row. Nulls are left out. A
// row has _types if it is of another table than the row before, or has a
// column that is new or of another type than last declared.
func NewJSONL(w io.Writer) Writer {
	return &jsonl{w: bufio.NewWriterSize(w, 64<<10), types: map[string]qwp.Type{}}
}

func (j *jsonl) Flush() error { return j.w.Flush() }

func (j *jsonl) Write(row qwp.Row) error {
	b := append(j.w.AvailableBuffer(), `{"`+TableKey+`":`...)
	b = AppendJSONString(b, row.Table)
	if !row.Timestamp.IsNull() {
		b = appendValue(append(b, `,"`+TimestampKey+`":`...), row.Timestamp)
	}
	for _, f := range row.Fields {
		b = AppendJSONString(append(b, ','), key(f.Name))
		b = appendValue(append(b, ':'), f.Value)
	}
	if j.changed(row) {
		b = j.appendTypes(append(b, `,"`+TypesKey+`":{`...), row)
	}
	_, err := j.w.Write(append(b, "}\n"...))
	return err
}

func (j *jsonl) changed(row qwp.Row) bool {
	if row.Table != j.table {
		j.table = row.Table
		clear(j.types)
		return true
	}
	return !row.Timestamp.IsNull() && j.types[""] != row.Timestamp.Type() ||
		slices.ContainsFunc(row.Fields, func(f qwp.Field) bool { return j.types[f.Name] != f.Value.Type() })
}

func (j *jsonl) appendTypes(b []byte, row qwp.Row) []byte {
	declare := func(name, key string, t qwp.Type) {
		if b[len(b)-1] != '{' {
			b = append(b, ',')
		}
		b = AppendJSONString(append(AppendJSONString(b, key), ':'), t.String())
		// Another spelling of the name is the same column, whose type this replaces.
		if _, known := j.types[name]; !known || j.types[name] != t {
			for other := range j.types {
				if strings.EqualFold(other, name) {
					delete(j.types, other)
				}
			}
		}
		j.types[name] = t
	}
	if !row.Timestamp.IsNull() {
		declare("", TimestampKey, row.Timestamp.Type())
	}
	for _, f := range row.Fields {
		declare(f.Name, key(f.Name), f.Value.Type())
	}
	return append(b, '}')
}

var quoteNonFinite = strings.NewReplacer("NaN", `"NaN"`, "+Inf", `"+Inf"`, "-Inf", `"-Inf"`)

// appendValue writes as a string whatever JSON has no exact form for.
func appendValue(b []byte, v qwp.Value) []byte {
	switch v.Type() {
	case qwp.TypeByte, qwp.TypeShort, qwp.TypeInt, qwp.TypeLong:
		return strconv.AppendInt(b, v.Int64(), 10)
	case 0, qwp.TypeBoolean:
		return append(b, v.String()...)
	case qwp.TypeFloat, qwp.TypeDouble:
		if f := v.Float64(); !math.IsNaN(f) && !math.IsInf(f, 0) {
			return append(b, v.String()...)
		}
	case qwp.TypeDoubleArray, qwp.TypeLongArray:
		if s := v.String(); strings.HasSuffix(s, "]") { // not [](2x0)
			return append(b, quoteNonFinite.Replace(s)...)
		}
	}
	return AppendJSONString(b, text(v))
}

// AppendJSONString appends s in quotes. Control characters are always escaped,
// so the result is safe on a terminal. A byte that is not UTF-8 is written as
// \udc80 to \udcff, which no valid text has.
func AppendJSONString(b []byte, s string) []byte {
	b = append(b, '"')
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case r == '\n':
			b = append(b, `\n`...)
		case r == '\t':
			b = append(b, `\t`...)
		case hazardous(r):
			b = fmt.Appendf(b, `\u%04x`, r)
		case r == utf8.RuneError && size == 1:
			b = fmt.Appendf(b, `\udc%02x`, s[0])
		default:
			b = append(b, s[:size]...)
		}
		s = s[size:]
	}
	return append(b, '"')
}
