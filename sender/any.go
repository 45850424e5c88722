package sender

import (
	"cmp"

	"github.com/qferry/qferry/internal/fields"
	"github.com/qferry/qferry/internal/wire"
)

// AnyColumn sets a column from a value whose type is known only at run time, such
// as one of a map[string]any. The column is the one that a struct field of that type
// would be with no option, as [Table] lists them. So named types, pointers and
// sql.Null[T] count as what they hold, a rune is an INT, and a time.Duration is a
// LONG of nanoseconds. Nil is null, as is a nil pointer or slice of such a type.
//
// A json.Number keeps every digit. It is a LONG if it is written as an integer and a
// DOUBLE if not, or a DECIMAL if it has too many digits for that type. The least
// int64 is a DECIMAL too, since QuestDB would read that LONG back as null.
//
// Any other type, or an unsigned value that is too large for a LONG, makes the row
// invalid. AnyColumn does not allocate, but is slower than the typed setters.
func (s *Sender) AnyColumn(name string, v any) *Sender {
	fields.StageAny(s.row(), name, v)
	return s
}

// CleanColumnName returns a name that QuestDB takes for a column, by the rule of
// qferry ingest. A valid name is returned as it is. In any other, each run of spaces
// and forbidden characters becomes an underscore, or is removed at either end:
// "http.method" is http_method, and "Load (%)" is Load_pct. The result is cut to 127
// bytes, and is "_" if nothing is left.
//
// Different names can give the same result, and a row may have a column only once.
func CleanColumnName(name string) string { return cmp.Or(wire.CleanColumnName(name), "_") }
