// Package export writes rows as JSON Lines or CSV without losing a digit, and
// makes users' text safe for terminals and spreadsheets.
package export

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/qferry/qferry/qwp"
)

// The keys that are not columns, and the prefix of a column that has the name
// of one.
const (
	TableKey     = "_table"
	TypesKey     = "_types"
	TimestampKey = "timestamp"
	ColumnPrefix = "_col."
)

// A Writer writes rows. Flush must follow the last.
type Writer interface {
	Write(qwp.Row) error
	Flush() error
}

// key returns the key of a column. Letter case does not count, as it does not
// for the server.
func key(name string) string {
	if strings.EqualFold(name, TableKey) || strings.EqualFold(name, TypesKey) ||
		strings.EqualFold(name, TimestampKey) || strings.HasPrefix(name, ColumnPrefix) {
		return ColumnPrefix + name
	}
	return name
}

// text returns v as qwp.Value.String does, but a time that RFC 3339 cannot
// spell as a count of its unit.
func text(v qwp.Value) string {
	if t := v.Type(); t == qwp.TypeDate || t == qwp.TypeTimestamp {
		if year := v.Time().Year(); year < 0 || year > 9999 {
			return strconv.FormatInt(v.Int64(), 10)
		}
	}
	return v.String()
}

// hazardous reports whether r can drive a terminal, or reorder or break the
// text around it.
func hazardous(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Printable returns s with control characters and invalid bytes written as Go
// escapes, so that a terminal shows them and does not obey them.
func Printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, hazardous) {
		return s
	}
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if hazardous(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}
