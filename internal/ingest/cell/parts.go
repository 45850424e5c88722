package cell

import "strings"

// SetDate makes t the midnight of a date that is given in parts. The month may be a name.
func (t *Time) SetDate(year, month, day string) bool {
	*t = Time{year: wholeNumber(year), month: wholeNumber(month), day: wholeNumber(day)}
	if named, rest := name(month, months); rest == "" && named > 0 {
		t.month = named
	}
	return t.year >= 1000 && t.year <= 9999 && t.valid()
}

// SetClockParts gives t a time of day that is given in parts. The second may have a fraction.
func (t *Time) SetClockParts(hour, minute, second, milli string) bool {
	sec, size, rest := number(second, 2)
	millis := wholeNumber(milli)
	t.hour, t.minute, t.sec = wholeNumber(hour), wholeNumber(minute), sec
	rest = t.fraction(rest)
	t.Nanos += max(millis, 0) % 1000 * 1e6
	return size > 0 && rest == "" && millis >= 0 && millis < 1000 && t.Nanos < 1e9 && t.validClock()
}

// SetClockDigits gives t a time of day that is written as one number, whose leading zeros may be
// missing. width says what it would be with them: 2 for an hour, 4 for 1305, 6 for 130509, and
// 9 for 130509123.
func (t *Time) SetClockDigits(s string, width int) bool {
	whole := digits(s)
	if whole == 0 || whole > width || width != 6 && strings.Trim(s[whole:], ".0") != "" {
		return false
	}
	padded := strings.Repeat("0", width-whole) + s[:whole] + "0000000"
	second := padded[4:6]
	if width == 6 {
		second += s[whole:]
	}
	return t.SetClockParts(padded[:2], padded[2:4], second, padded[6:9])
}

// wholeNumber reads up to four digits, which a data frame may have followed with .0. For any other
// text it returns -1.
func wholeNumber(s string) int {
	v, size, rest := number(strings.TrimSuffix(s, ".0"), 4)
	if size == 0 || rest != "" {
		return -1
	}
	return v
}
