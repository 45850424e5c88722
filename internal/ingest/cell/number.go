// Package cell reads numbers and times as people write them. A parsed value
// keeps what its spelling leaves open, such as the decimal mark of 1,234 or
// the month of 03/04/2024, so that the whole column can settle it.
package cell

import (
	"math"
	"strconv"
	"strings"
)

// A Form says what a number's spelling shows of the decimal mark in use.
type Form uint8

// The forms of a number.
const (
	Plain        Form = iota // 1234: nothing
	Point                    // 12.5 or 1,234,567: it is the point
	Comma                    // 12,5 or 1.234,5: it is the comma
	EitherPoint              // 1.234: a fraction or a thousand
	EitherComma              // 1,234: likewise
	GroupedPoint             // 1.234.567: a million if it is the comma, but likelier an address or a version
	Forms                    // the number of forms
)

// A Number is Int.Frac times ten to the power of Exp, with no digit lost.
type Number struct {
	Int, Frac string
	Exp       int
	Neg       bool
	Real      bool // written with a decimal mark or an exponent
	Code      bool // written like a code or a phone number: 007, +4930123456
	Form      Form
	special   float64 // NaN or an infinity, else 0
}

// Simple is the quick way to read most numbers: an optional minus and up to 15
// digits, with no leading zero and perhaps a point among them. It returns the
// digits as an integer, and how many stand before and after the point. whole
// is 0 for any other text, and for the form EitherPoint unless pointIsDecimal.
func Simple(s string, pointIsDecimal bool) (unscaled int64, whole, scale int) {
	neg := s != "" && s[0] == '-'
	if neg {
		s = s[1:]
	}
	if s == "" || len(s) > 15 {
		return 0, 0, 0
	}
	whole = len(s)
	for i := range len(s) {
		if d := s[i] - '0'; d <= 9 {
			unscaled = unscaled*10 + int64(d)
		} else if s[i] == '.' && scale == 0 && i+1 < len(s) {
			whole, scale = i, len(s)-i-1
		} else {
			return 0, 0, 0
		}
	}
	if s[0] == '0' && (whole > 1 || neg && unscaled == 0) || scale == 3 && whole <= 3 && s[0] != '0' && !pointIsDecimal {
		return 0, 0, 0
	}
	if neg {
		unscaled = -unscaled
	}
	return unscaled, whole, scale
}

// SimpleFloat returns the float64 nearest to a result of Simple. Both operands
// are exact, so the quotient is rounded correctly.
func SimpleFloat(unscaled int64, scale int) float64 { return float64(unscaled) / powers[scale] }

// maxNumber bounds the work done on one cell. A float64 printed in full is shorter.
const maxNumber = 1100

// Parse reads s. It takes the mark of an Either form as decimal until Settle
// says otherwise.
func (n *Number) Parse(s string) bool {
	return len(s) <= maxNumber && s != "" && (n.parsePlain(s) || n.parseFancy(s))
}

func digits(s string) int {
	i := 0
	for i < len(s) && s[i]-'0' <= 9 {
		i++
	}
	return i
}

func (n *Number) parsePlain(s string) bool {
	*n = Number{Neg: s[0] == '-'}
	plus := s[0] == '+'
	if plus || n.Neg {
		s = s[1:]
	}
	i := digits(s)
	n.Int, s = s[:i], s[i:]
	n.Code = i > 1 && n.Int[0] == '0' || plus && i >= 8 && s == ""
	if s != "" && (s[0] == '.' || s[0] == ',') {
		n.Real, n.Form = true, Point
		if s[0] == ',' {
			n.Form = Comma
		}
		j := 1 + digits(s[1:])
		n.Frac, s = s[1:j], s[j:]
		if j == 1 && n.Form == Comma {
			return false
		}
		if j == 4 && s == "" && i >= 1 && i <= 3 && n.Int[0] != '0' {
			n.Form += EitherPoint - Point
		}
	}
	if s == "" || n.Int == "" && n.Frac == "" {
		return n.Int != "" || n.Frac != ""
	}
	if s[0]|0x20 != 'e' || len(s) < 2 {
		return false
	}
	neg := s[1] == '-'
	if s = s[1:]; neg || s[0] == '+' {
		s = s[1:]
	}
	if s == "" || len(s) > 3 || digits(s) != len(s) {
		return false
	}
	if n.Exp = atoi(s); neg {
		n.Exp = -n.Exp
	}
	// Programs write these, often with a point amid decimal commas, and never in groups.
	n.Real, n.Form = true, Plain
	return true
}

func atoi(s string) (v int) {
	for i := range len(s) {
		v = v*10 + int(s[i]-'0')
	}
	return v
}

// parseFancy reads NaN and infinity, accountants' and typographers' minus
// signs, and digits in groups.
func (n *Number) parseFancy(s string) bool {
	neg := true
	switch {
	case s[0] == '-':
		s = s[1:]
	case strings.HasPrefix(s, "\u2212"):
		s = s[len("\u2212"):]
	case s[0] == '(' && s[len(s)-1] == ')':
		s = s[1 : len(s)-1]
	case s[len(s)-1] == '-':
		s = s[:len(s)-1]
	default:
		neg, s = false, strings.TrimPrefix(s, "+")
	}
	switch {
	case s == "":
		return false
	case s[0]|0x20 == 'n' && strings.EqualFold(s, "nan"):
		*n = Number{Real: true, special: math.NaN()}
	case s[0]|0x20 == 'i' && (strings.EqualFold(s, "inf") || strings.EqualFold(s, "infinity")):
		*n = Number{Real: true, special: math.Inf(1)}
	case s[0]-'0' > 9 || !n.parsePlain(s) && !n.parseGrouped(s):
		return false
	}
	n.Neg = neg
	return true
}

var groupMarks = []string{",", ".", " ", "\u00a0", "\u202f", "'", "\u2019"}

func (n *Number) parseGrouped(s string) bool {
	i := digits(s)
	if i > 3 || s[0] == '0' {
		return false
	}
	whole, rest, mark := s[:i], s[i:], ""
	for _, m := range groupMarks {
		if strings.HasPrefix(rest, m) {
			mark = m
		}
	}
	for mark != "" && strings.HasPrefix(rest, mark) {
		rest = rest[len(mark):]
		size := digits(rest)
		lakh := size == 2 && mark == "," && strings.HasPrefix(rest[2:], ",") // 12,34,567
		if size != 3 && !lakh {
			return false
		}
		whole, rest = whole+rest[:size], rest[size:]
	}
	if mark == "" || !n.parsePlain(whole+rest) {
		return false
	}
	switch {
	case mark == ",":
		n.Form = Point
	case mark == "." && n.Form == Plain:
		n.Form = GroupedPoint
	}
	return true
}

// Settle reads n under a decimal mark, '.' or ','. It reports false if the
// spelling rules that mark out.
func (n *Number) Settle(mark byte) bool {
	switch n.Form {
	case Point:
		return mark == '.'
	case Comma, GroupedPoint:
		return mark == ','
	case EitherPoint, EitherComma:
		if (n.Form == EitherPoint) != (mark == '.') {
			n.Int, n.Frac, n.Real, n.Form = n.Int+n.Frac, "", false, Plain
		}
	}
	return true
}

// Finite reports whether n is neither NaN nor an infinity.
func (n *Number) Finite() bool { return n.special == 0 }

var powers = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11,
	1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22}

func accumulate(v uint64, s string) uint64 {
	for i := range len(s) {
		v = v*10 + uint64(s[i]-'0')
	}
	return v
}

// Float returns the nearest float of the given size in bits. It reports false
// if n is too large or too small for one.
func (n *Number) Float(bits int) (float64, bool) {
	f, ok := n.special, true
	switch scale := len(n.Frac) - n.Exp; {
	case !n.Finite():
	case bits == 64 && len(n.Int)+len(n.Frac) <= 15 && scale >= 0 && scale < len(powers):
		f = SimpleFloat(int64(accumulate(accumulate(0, n.Int), n.Frac)), scale)
	default:
		var err error
		f, err = strconv.ParseFloat(n.Int+"."+n.Frac+"e"+strconv.Itoa(n.Exp), bits)
		ok = err == nil && (f != 0 || strings.Trim(n.Int+n.Frac, "0") == "")
	}
	if n.Neg {
		f = -f
	}
	return f, ok
}

// FitsDouble reports whether a float64 keeps n. Whole numbers must be exact.
// Fractions may have 17 digits, which is how programs print a float64, or
// more if they are the digits of one.
func (n *Number) FitsDouble() bool {
	return len(n.Int)+len(n.Frac) <= 15 || n.longFitsDouble()
}

func (n *Number) longFitsDouble() bool {
	significant := strings.TrimLeft(n.Int+strings.TrimRight(n.Frac, "0"), "0")
	if n.Real && len(significant) <= 17 && (len(n.Int) <= 15 || n.Exp != 0) {
		return true
	}
	f, ok := n.Float(64)
	printed := strconv.FormatFloat(math.Abs(f), 'e', max(len(significant)-1, 0), 64)
	printed, _, _ = strings.Cut(strings.Replace(printed, ".", "", 1), "e")
	return ok && (printed == significant || f == 0)
}

// Size returns how many digits n has before and after the decimal mark.
func (n *Number) Size() (whole, scale int) {
	return max(len(n.Int)+n.Exp, 0), max(len(n.Frac)-n.Exp, 0)
}

// Scaled returns the digits of the magnitude of n times ten to the power of
// scale. It reports false unless that is a whole number.
func (n *Number) Scaled(scale int) (string, bool) {
	all, shift := n.Int+n.Frac, scale+n.Exp-len(n.Frac)
	if shift >= 0 {
		return all + strings.Repeat("0", shift), n.Finite()
	}
	keep := max(len(all)+shift, 0)
	return "0" + all[:keep], strings.Trim(all[keep:], "0") == ""
}

// Int64 returns n times ten to the power of scale, if that is a whole number
// within range.
func (n *Number) Int64(scale int) (int64, bool) {
	text := n.Int
	if n.Real || scale != 0 || len(text) > 19 {
		var ok bool
		if text, ok = n.Scaled(scale); !ok {
			return 0, false
		}
		if text = strings.TrimLeft(text, "0"); len(text) > 19 {
			return 0, false
		}
	}
	v := accumulate(0, text)
	if n.Neg {
		return -int64(v), v <= 1<<63
	}
	return int64(v), v < 1<<63
}

// Bool reads true and false in any letter case.
func Bool(s string) (value, ok bool) {
	value = len(s) == 4 && strings.EqualFold(s, "true")
	return value, value || len(s) == 5 && strings.EqualFold(s, "false")
}

// Missing reports whether s is one of the usual words for no value.
func Missing(s string) bool {
	switch s {
	case "", "-", "--", `\N`, "NA", "na", "N/A", "n/a", "#N/A", "NULL", "null", "Null", "None", "nil", "NaT", "<NA>":
		return true
	}
	return false
}
