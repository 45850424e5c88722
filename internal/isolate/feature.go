package isolate

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// A feature is something about a row for which a server may refuse it: its table,
// a column of some type, or a kind of value in that column. Names are folded.
type feature struct {
	table  string
	column string // "" for the table itself
	typ    qwp.Type
	kind   kind // zero for the column, whatever it holds
}

// features yields those of each row in turn, so it repeats many.
func features(rows []qwp.Row) iter.Seq[feature] {
	return func(yield func(feature) bool) {
		for i := range rows {
			table := wire.Fold(rows[i].Table)
			if !yield(feature{table: table}) {
				return
			}
			for _, field := range rows[i].Fields {
				f := feature{table: table, column: wire.Fold(field.Name), typ: field.Value.Type()}
				if !yield(f) {
					return
				}
				for _, k := range kindsOf(field.Value) {
					f.kind = k
					if k != (kind{}) && !yield(f) {
						return
					}
				}
			}
		}
	}
}

// hasAny reports whether the rows have a feature that is in the set.
func hasAny(rows []qwp.Row, set map[feature]bool) bool {
	for f := range features(rows) {
		if set[f] {
			return true
		}
	}
	return false
}

// NamesColumn reports whether a server's message has "column=name" or "column: name",
// as QuestDB's do over QWP and over HTTP. Both arguments must be folded.
func NamesColumn(message, name string) bool {
	for _, lead := range []string{"column=", "column: "} {
		_, after, found := strings.Cut(message, lead+name)
		next, _ := utf8.DecodeRuneInString(after)
		if found && name != "" && next != '_' && !unicode.IsLetter(next) && !unicode.IsDigit(next) {
			return true
		}
	}
	return false
}
