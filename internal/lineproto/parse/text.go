package parse

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"time"

	"github.com/qferry/qferry/qwp"
)

// textValue reads an unquoted value, whose last byte tells its type:
//
//	1.5  NaN  Infinity  DOUBLE
//	1i                  LONG
//	0x1fi               LONG256
//	1.5d                DECIMAL256; before version 3, DOUBLE
//	1n  1t  1m          a time in nano-, micro- or milliseconds
//	t  f  true  false   BOOLEAN, in any letter case
//	nothing             null
func (r *Reader) textValue(column string, text []byte) (qwp.Value, error) {
	if len(text) == 0 {
		return qwp.Value{}, nil
	}
	var v qwp.Value
	var ok bool
	body, suffix := text[:len(text)-1], text[len(text)-1]
	unit, isTime := timeUnit(suffix)
	switch {
	case suffix == 'i' && bytes.HasPrefix(body, []byte("0x")):
		v, ok = long256Value(body[2:])
	case suffix == 'i':
		var n int64
		n, ok = parseInt(body)
		v = qwp.LongValue(n)
	case suffix == 'u' && r.opts.Influx:
		v, ok = unsignedValue(body)
	case isTime && len(body) > 0:
		ticks, isNumber := parseInt(body)
		if !isNumber {
			break
		}
		v, ok = timeValue(ticks, unit)
		if !ok {
			return v, r.fail(TimeOverflow, column, body)
		}
	case suffix == 'd' && r.opts.Version >= 3:
		v, ok = decimalText(body)
	case suffix == 'd' && len(body) > 0 && body[len(body)-1] <= '9':
		v, ok = doubleValue(body)
	case suffix <= '9' || suffix == 'N' || suffix == 'y':
		v, ok = doubleValue(text)
	default:
		v, ok = boolValue(text)
	}
	if !ok {
		return v, r.fail(BadValue, column, text)
	}
	return v, nil
}

// parseInt reads a decimal integer. As in QuestDB it may have underscores
// between its digits, but no plus sign.
func parseInt(text []byte) (int64, bool) {
	digits, negative := bytes.CutPrefix(text, []byte("-"))
	var n uint64
	afterDigit := false
	for _, c := range digits {
		switch {
		case c == '_' && afterDigit:
			afterDigit = false
		case c < '0' || c > '9' || n > math.MaxInt64/10:
			return 0, false
		default:
			n, afterDigit = 10*n+uint64(c-'0'), true
		}
	}
	if negative {
		return -int64(n), afterDigit && n <= -math.MinInt64
	}
	return int64(n), afterDigit && n <= math.MaxInt64
}

// unsignedValue returns a LONG, or a decimal for a number that is too large for one.
func unsignedValue(text []byte) (qwp.Value, bool) {
	n, err := strconv.ParseUint(string(text), 10, 64)
	if n > math.MaxInt64 && err == nil {
		return decimalText(text)
	}
	return qwp.LongValue(int64(n)), err == nil
}

func doubleValue(text []byte) (qwp.Value, bool) {
	if !isNonFinite(text) {
		for _, c := range text { // strconv also knows hexadecimal and other spellings
			if c == '_' || c > '9' && c != 'e' && c != 'E' {
				return qwp.Value{}, false
			}
		}
	}
	f, err := strconv.ParseFloat(string(text), 64)
	return qwp.DoubleValue(f), err == nil
}

func isNonFinite(text []byte) bool {
	switch string(text) {
	case "NaN", "Infinity", "+Infinity", "-Infinity":
		return true
	}
	return false
}

func boolValue(text []byte) (qwp.Value, bool) {
	is := func(word string) bool { // the lengths keep out letters that only fold to ASCII
		return len(text) == 1 && text[0]|0x20 == word[0] || len(text) == len(word) && bytes.EqualFold(text, []byte(word))
	}
	yes := is("true")
	return qwp.BoolValue(yes), yes || is("false")
}

func long256Value(digits []byte) (qwp.Value, bool) {
	if len(digits) == 0 || len(digits) > 64 {
		return qwp.Value{}, false
	}
	padded := append(bytes.Repeat([]byte("0"), 64-len(digits)), digits...)
	var raw [32]byte
	_, err := hex.Decode(raw[:], padded)
	var words [4]uint64
	for i := range words {
		words[i] = binary.BigEndian.Uint64(raw[24-8*i:])
	}
	return qwp.Long256Value(words), err == nil
}

// decimalText reads a decimal. One that is not finite is null.
func decimalText(text []byte) (qwp.Value, bool) {
	if isNonFinite(text) {
		return qwp.Value{}, true
	}
	d, err := qwp.ParseDecimal(string(text))
	if err != nil {
		return qwp.Value{}, false
	}
	v, err := qwp.DecimalValue(qwp.TypeDecimal256, d)
	return v, err == nil
}

func timeUnit(suffix byte) (time.Duration, bool) {
	switch suffix {
	case 'n':
		return time.Nanosecond, true
	case 't':
		return time.Microsecond, true
	case 'm':
		return time.Millisecond, true
	}
	return 0, false
}

// timeValue keeps nanoseconds, and turns any other unit into microseconds. It
// reports false if those overflow.
func timeValue(ticks int64, unit time.Duration) (qwp.Value, bool) {
	if unit < time.Microsecond {
		return qwp.TimestampNanosValue(ticks), true
	}
	factor := unit.Microseconds()
	return qwp.TimestampValue(ticks * factor), ticks*factor/factor == ticks
}
