package fields

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/qwp"
)

// stageNumber stages a JSON number without losing a digit: as a LONG if it is
// written as an integer, as a DOUBLE if it is not, and as a DECIMAL if it does not
// fit that type. The least int64 does not fit, as the server reads it as null. Nil is null.
func stageNumber(r *batch.Row, name string, number *json.Number) {
	if number == nil {
		r.Null(name)
		return
	}
	text := string(*number)
	if strings.ContainsAny(text, ".eE") {
		if f, ok := exactFloat(text); ok {
			r.Float64(name, f)
			return
		}
	} else if n, err := strconv.ParseInt(text, 10, 64); err == nil && n != math.MinInt64 {
		r.Int(name, qwp.TypeLong, n)
		return
	}
	r.DecimalText(name, text) // which also refuses what is no number
}

// exactFloat parses text, and reports whether the result prints with the same
// digits. So it takes 0.1, and 0.10000000000000001 as C prints that, but not
// 0.10000000000000000001.
func exactFloat(text string) (float64, bool) {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || strings.ContainsAny(text, "xX_") { // JSON has no hexadecimal
		return 0, false
	}
	var given, printed [32]byte // keep ordinary numbers off the heap
	digits := significantDigits(append(given[:0], text...))
	const shortest = -1
	for _, precision := range [...]int{shortest, len(digits) - 1} {
		if bytes.Equal(digits, significantDigits(strconv.AppendFloat(printed[:0], f, 'e', precision, 64))) {
			return f, true
		}
	}
	return 0, false
}

// significantDigits strips a number, in place, of its sign, point and exponent, and
// of the zeros at both ends.
func significantDigits(number []byte) []byte {
	digits := number[:0]
	for _, c := range number {
		if c == 'e' || c == 'E' {
			break
		}
		if '0' <= c && c <= '9' {
			digits = append(digits, c)
		}
	}
	return bytes.Trim(digits, "0")
}
