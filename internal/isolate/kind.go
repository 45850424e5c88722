package isolate

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/qferry/qferry/qwp"
)

// A kind tells apart values of one type that a server converts differently.
type kind struct {
	class class
	size  int // a count, in the classes that have one
}

type class uint8

const (
	fitsByte class = iota + 1
	fitsShort
	fitsInt
	fitsLong
	fraction

	booleanText
	uuidText
	timeText
	hexText
	otherText

	wholeDigits    // of a decimal
	fractionDigits // of a decimal, up to the last that is not zero
	geohashBits
	arrayRank
)

// kindsOf returns what may decide whether a column takes v. Unused elements are zero, as
// both are for a type whose values all fare alike.
func kindsOf(v qwp.Value) [2]kind {
	switch v.Type() {
	case qwp.TypeShort, qwp.TypeInt, qwp.TypeLong:
		return [2]kind{{class: classOfInteger(v.Int64())}}
	case qwp.TypeFloat, qwp.TypeDouble:
		return [2]kind{{class: classOfFloat(v.Float64())}}
	case qwp.TypeVarchar:
		return [2]kind{{class: classOfText(v.Text())}}
	case qwp.TypeDecimal64, qwp.TypeDecimal128, qwp.TypeDecimal256:
		before, after, _ := strings.Cut(strings.TrimLeft(v.Decimal().String(), "-0"), ".")
		return [2]kind{{wholeDigits, len(before)}, {fractionDigits, len(strings.TrimRight(after, "0"))}}
	case qwp.TypeGeohash:
		_, bits := v.Geohash()
		return [2]kind{{geohashBits, bits}}
	case qwp.TypeDoubleArray:
		shape, _ := v.Array()
		return [2]kind{{arrayRank, len(shape)}}
	}
	return [2]kind{}
}

func classOfInteger(n int64) class {
	switch n {
	case int64(int8(n)):
		return fitsByte
	case int64(int16(n)):
		return fitsShort
	case int64(int32(n)):
		return fitsInt
	}
	return fitsLong
}

func classOfFloat(f float64) class {
	if f != math.Trunc(f) || math.Abs(f) >= math.MaxInt64 {
		return fraction
	}
	return classOfInteger(int64(f))
}

// classOfText guesses which of the server's parsers would take text. A wrong guess only
// makes a search less sharp.
func classOfText(text string) class {
	const uuidLength = 36
	switch {
	case strings.EqualFold(text, "true") || strings.EqualFold(text, "false"):
		return booleanText
	case len(text) == uuidLength && uuid.Validate(text) == nil:
		return uuidText
	case text == "" || !strings.ContainsAny(text[:1], "+-.0123456789"):
		return otherText
	case strings.HasPrefix(text, "0x"):
		return hexText
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return classOfInteger(n)
	}
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return fraction
	}
	if _, err := time.Parse(time.DateOnly, text[:min(len(text), len(time.DateOnly))]); err == nil {
		return timeText
	}
	return otherText
}
