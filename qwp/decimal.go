package qwp

import (
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/qferry/qferry/internal/wire"
)

// Decimal is an exact number of up to 76 digits: an integer divided by ten to
// the power of a scale. The zero value is 0. Two Decimals are == if both parts
// are, so 1.5 is not 1.50.
type Decimal struct {
	unscaled wire.Int256
	scale    int
}

// NewDecimal returns unscaled / 10^scale. With a scale outside 0 to 76 the
// result's Err is not nil.
func NewDecimal(unscaled int64, scale int) Decimal {
	sign := uint64(unscaled >> 63)
	return Decimal{wire.Int256{uint64(unscaled), sign, sign, sign}, scale}
}

// ParseDecimal reads a number such as "-12.50" or "1.2e-7". Trailing zeros
// count towards the scale. It never rounds: a number that needs more than 76
// digits is an error.
func ParseDecimal(s string) (Decimal, error) {
	var d Decimal
	rest, negative := strings.CutPrefix(s, "-")
	if !negative {
		rest = strings.TrimPrefix(rest, "+")
	}
	var digits int // not counting leading zeros
	var seenDigit, seenPoint bool
	for ; rest != "" && rest[0] != 'e' && rest[0] != 'E'; rest = rest[1:] {
		c := rest[0]
		if c == '.' && !seenPoint {
			seenPoint = true
			continue
		}
		if c < '0' || c > '9' {
			return Decimal{}, decimalError(s, "is not a decimal number")
		}
		seenDigit = true
		if digits > 0 || c != '0' {
			digits++
			if digits > wire.MaxDecimalDigits {
				return Decimal{}, decimalError(s, tooManyDigits)
			}
		}
		d.unscaled, _ = d.unscaled.MulAdd(10, uint64(c-'0'))
		if seenPoint {
			d.scale++
		}
	}
	if !seenDigit {
		return Decimal{}, decimalError(s, "is not a decimal number")
	}
	if rest != "" {
		exp, err := strconv.ParseInt(rest[1:], 10, 16)
		if err != nil {
			return Decimal{}, decimalError(s, "has a bad exponent")
		}
		d.scale -= int(exp)
	}
	switch {
	case d.scale > wire.MaxDecimalDigits, digits > 0 && digits-d.scale > wire.MaxDecimalDigits:
		return Decimal{}, decimalError(s, tooManyDigits)
	case d.scale < 0:
		d.unscaled, _ = d.unscaled.MulPow10(-d.scale)
		d.scale = 0
	}
	if negative {
		d.unscaled = d.unscaled.Neg()
	}
	return d, nil
}

var tooManyDigits = "has more than " + strconv.Itoa(wire.MaxDecimalDigits) + " digits"

func decimalError(s, problem string) error {
	return fmt.Errorf("qwp: %.100q %s", strings.Clone(s), problem) // the copy keeps s off the heap
}

// Words returns the unscaled integer in two's complement, low word first.
func (d Decimal) Words() [4]uint64 { return d.unscaled }

// Scale returns the number of digits after the point.
func (d Decimal) Scale() int { return d.scale }

// Err returns why d cannot be sent, or nil.
func (d Decimal) Err() error {
	if d.scale < 0 || d.scale > wire.MaxDecimalDigits {
		return fmt.Errorf("decimal scale %d is outside 0 to %d", d.scale, wire.MaxDecimalDigits)
	}
	return nil
}

// String returns d exactly, with Scale digits after the point.
func (d Decimal) String() string {
	var s string
	if m := d.unscaled.Abs(); m[1]|m[2]|m[3] == 0 {
		s = strconv.FormatUint(m[0], 10)
	} else {
		s = unsignedBig(m.Append(nil)).String()
	}
	switch {
	case d.Err() != nil:
		s = fmt.Sprintf("%se%d", s, -d.scale)
	case d.scale > 0:
		s = strings.Repeat("0", max(0, d.scale+1-len(s))) + s
		s = s[:len(s)-d.scale] + "." + s[len(s)-d.scale:]
	}
	if d.unscaled.Negative() {
		return "-" + s
	}
	return s
}

// equal reports whether d and e are the same number.
func (d Decimal) equal(e Decimal) bool {
	if d.scale > e.scale {
		d, e = e, d
	}
	scaled, ok := d.unscaled.MulPow10(e.scale - d.scale)
	return ok && scaled == e.unscaled
}

// unsignedBig reads b, which it reverses, as a little-endian integer.
func unsignedBig(b []byte) *big.Int {
	slices.Reverse(b)
	return new(big.Int).SetBytes(b)
}
