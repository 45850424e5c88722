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

// SetDateInYear makes t the midnight of a day that is counted from 1 January.
func (t *Time) SetDateInYear(year, day string) bool {
	return t.SetDate(year, "1", "1") && t.setDayOfYear(wholeNumber(day))
}

// setDayOfYear sets the month and the day, and reports whether t's year has such a day.
func (t *Time) setDayOfYear(day int) bool {
	var date Time
	date.setUnix((civilDays(t.year, 1, 1)+int64(day)-1)*secondsPerDay, 0)
	t.month, t.day = date.month, date.day
	return date.year == t.year
}

// SetClockParts gives t a time of day that is given in parts. The second may have a fraction.
func (t *Time) SetClockParts(hour, minute, second string) bool {
	sec, size, rest := number(second, 2)
	t.hour, t.minute, t.sec = wholeNumber(hour), wholeNumber(minute), sec
	rest = t.fraction(rest)
	return size > 0 && rest == "" && t.validClock()
}

// SetMillis gives milliseconds to a time that has no fraction of a second.
func (t *Time) SetMillis(s string) bool {
	millis := wholeNumber(s)
	if millis < 0 || millis > 999 || t.Nanos != 0 && millis != 0 {
		return false
	}
	t.Nanos += millis * 1e6
	return t.validClock()
}

// IsHalfOfDay reports whether s is AM or PM, in any letter case.
func IsHalfOfDay(s string) bool { return strings.EqualFold(s, "am") || strings.EqualFold(s, "pm") }

// SetHalfOfDay takes t's hour to be from 1 to 12, in the half of the day that AM or PM names.
func (t *Time) SetHalfOfDay(s string) bool {
	if !IsHalfOfDay(s) || t.hour < 1 || t.hour > 12 {
		return false
	}
	t.hour %= 12
	if s[0]|0x20 == 'p' {
		t.hour += 12
	}
	return true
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
	return t.SetClockParts(padded[:2], padded[2:4], second) && t.SetMillis(padded[6:9])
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
