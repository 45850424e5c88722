package cell

import (
	"strings"
	"time"
)

// An Order says which of two numbers before a year is the day.
type Order uint8

// The orders. In a Time, NoOrder means that its spelling is clear by itself.
const (
	NoOrder     Order = iota
	DayFirst          // 25/04/2024
	MonthFirst        // 04/25/2024
	EitherOrder       // 03/04/2024
)

// A Time is a date, perhaps with a time of day and an offset from UTC or a zone's abbreviation.
type Time struct {
	Order  Order
	Digits int // written after the second
	Nanos  int
	Zoned  bool // it has an offset
	// ShortYear means that it is three pairs of digits, of which the last was taken for the year.
	ShortYear bool
	// DayFirstByPoints means that only its points say that the day is first, as in 03.04.2024.
	DayFirstByPoints bool
	Abbr             string // such as CEST, which has an offset only within a zone

	year, month, day  int
	hour, minute, sec int
	offset            int // seconds east of UTC
}

// Parse reads s, which may be written in ways such as these:
//
//	2024-04-25T13:05:09.123Z   2024/04/25 13:05   20240425T130509+0200
//	25.04.2024 13:05:09        4/25/24 1:05 PM    25-Apr-2024
//	Thu, 25 Apr 2024 13:05:09 GMT                 April 25, 2024
//	25/Apr/2024:13:05:09 +0000                    Thu Apr 25 13:05:09 2024
func (t *Time) Parse(s string) bool {
	if len(s) < 6 || len(s) > 64 {
		return false
	}
	*t = Time{}
	if len(s) >= 19 && s[4] == '-' && s[7] == '-' && s[13] == ':' && s[16] == ':' && (s[10] == 'T' || s[10] == ' ') {
		century, year := two(s, 0), two(s, 2)
		t.year, t.month, t.day = century*100+year, two(s, 5), two(s, 8)
		t.hour, t.minute, t.sec = two(s, 11), two(s, 14), two(s, 17)
		rest := t.fraction(s[19:])
		t.Zoned = rest == "Z"
		return century|year >= 0 && (t.Zoned || t.suffix(rest)) && t.valid()
	}
	rest, ok := t.date(s)
	return ok && t.clock(rest) && t.valid()
}

// ParseClock reads a time of day with no date, such as 13:05, 13:05:09.123, 13.05.09 or 1:05 PM.
func (t *Time) ParseClock(s string) bool {
	if len(s) < len("1:05") || len(s) > 32 || s[1] != ':' && s[2] != ':' && s[2] != '.' {
		return false
	}
	*t = Time{year: 1970, month: 1, day: 1}
	return t.timeOfDay(s) && t.validClock()
}

// SetClock gives t the time of day of another, and its zone if it has one.
func (t *Time) SetClock(clock *Time) {
	t.hour, t.minute, t.sec = clock.hour, clock.minute, clock.sec
	t.Nanos, t.Digits = clock.Nanos, clock.Digits
	if clock.Zoned || clock.Abbr != "" {
		t.Zoned, t.offset, t.Abbr = clock.Zoned, clock.offset, clock.Abbr
	}
}

// Midnight reports whether t has no time of day, or that of 00:00.
func (t *Time) Midnight() bool { return t.hour|t.minute|t.sec|t.Nanos == 0 }

// two returns the two digits at s[i], or -1.
func two(s string, i int) int {
	a, b := s[i]-'0', s[i+1]-'0'
	if a > 9 || b > 9 {
		return -1
	}
	return int(a)*10 + int(b)
}

var (
	months = []string{"january", "february", "march", "april", "may", "june", "july",
		"august", "september", "october", "november", "december"}
	weekdays = []string{"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"}
)

// name reads one of names, or three or more of its first letters, and returns
// its number from 1. It returns 0 if there is none.
func name(s string, names []string) (int, string) {
	i := 0
	for i < len(s) && (s[i]|0x20)-'a' < 26 {
		i++
	}
	for k, full := range names {
		if i >= 3 && i <= len(full) && strings.EqualFold(s[:i], full[:i]) {
			return k + 1, s[i:]
		}
	}
	return 0, s
}

// number reads one to limit digits.
func number(s string, limit int) (v, size int, rest string) {
	if size = digits(s); size == 0 || size > limit {
		return 0, 0, s
	}
	return atoi(s[:size]), size, s[size:]
}

func skipMarks(s string) string { return strings.TrimLeft(s, " ,.-/") }

func skipOrdinal(s string) string {
	if len(s) >= 2 && (s[:2] == "st" || s[:2] == "nd" || s[:2] == "rd" || s[:2] == "th") {
		return s[2:]
	}
	return s
}

func (t *Time) date(s string) (string, bool) {
	if day, rest := name(s, weekdays); day > 0 {
		s = skipMarks(rest)
	}
	if t.month, s = name(s, months); t.month > 0 {
		t.day, _, s = number(skipMarks(s), 2)
		s = skipMarks(skipOrdinal(s))
		if i := strings.LastIndexByte(s, ' '); i > 2 && s[2] == ':' { // C's ctime has the year last
			s = s[i+1:] + " " + s[:i]
		}
		return t.lastYear(s, !startsWithHour(s))
	}
	first, size, s := number(s, 8)
	if size == 8 && strings.HasPrefix(s, "T") {
		t.year, t.month, t.day = first/10000, first/100%100, first%100
		if digits(s[1:]) == 6 {
			s = "T" + s[1:3] + ":" + s[3:5] + ":" + s[5:]
		}
		return s, true
	}
	if size == 0 || size == 3 || size > 4 || s == "" {
		return s, false
	}
	if month, rest := name(skipMarks(skipOrdinal(s)), months); month > 0 {
		t.month = month
		if size == 4 {
			t.year = first
			t.day, _, rest = number(skipMarks(rest), 2)
			return rest, true
		}
		t.day = first
		year := skipMarks(rest)
		return t.lastYear(year, !strings.Contains(rest[:len(rest)-len(year)], " ") || !startsWithHour(year))
	}
	mark := s[0]
	second, secondSize, s := number(s[1:], 2)
	if mark != '-' && mark != '/' && mark != '.' || s == "" || s[0] != mark {
		return s, false
	}
	if size == 4 {
		t.year, t.month = first, second
		t.day, _, s = number(s[1:], 2)
		return s, true
	}
	t.day, t.month = first, second
	switch {
	case first == second:
	case mark == '.' && second <= 12: // no country puts the month first with points
		t.DayFirstByPoints = first <= 12
	case second > 12:
		t.day, t.month, t.Order = second, first, MonthFirst
	case first > 12:
		t.Order = DayFirst
	default:
		t.Order = EitherOrder
	}
	t.ShortYear = size == 2 && secondSize == 2 && digits(s[1:]) == 2
	// 1.2.24 may be a version, and 24-01-02 may start with its year.
	return t.lastYear(s[1:], mark == '/' || mark == '.' && size == 2 && secondSize == 2)
}

// startsWithHour is true where a log that writes no year, as in Jun 18 13:05:00, has its time of day.
func startsWithHour(s string) bool { return len(s) > 2 && s[2] == ':' }

func (t *Time) lastYear(s string, mayBeShort bool) (string, bool) {
	year, size, rest := number(s, 4)
	if size == 2 {
		year = fullYear(year)
	}
	t.year = year
	return rest, size == 4 || size == 2 && mayBeShort
}

// fullYear reads two digits as POSIX does: as a year from 1969 to 2068.
func fullYear(short int) int {
	if short < 69 {
		return 2000 + short
	}
	return 1900 + short
}

func (t *Time) clock(s string) bool {
	if s == "" {
		return true
	}
	if !strings.ContainsAny(s[:1], "Tt :,_") {
		return false
	}
	s = strings.TrimPrefix(strings.TrimLeft(s[1:], " "), "at ")
	return t.timeOfDay(strings.TrimPrefix(s, "- "))
}

// timeOfDay reads all of s. If it has seconds, its parts may also stand between spaces, points or dashes.
func (t *Time) timeOfDay(s string) bool {
	var size int
	t.hour, size, s = number(s, 2)
	if size == 0 || len(s) < 3 {
		return false
	}
	mark := s[0]
	t.minute, s = two(s, 1), s[3:]
	hasSeconds := len(s) >= 3 && s[0] == mark
	if hasSeconds {
		t.sec, s = two(s, 1), t.fraction(s[3:])
	}
	return (mark == ':' || hasSeconds && strings.IndexByte(" .-", mark) >= 0) && t.suffix(s)
}

func (t *Time) fraction(s string) string {
	if len(s) < 2 || s[0] != '.' && s[0] != ',' {
		return s
	}
	nanos, i := 0, 1
	for ; i < len(s) && i <= 9 && s[i]-'0' <= 9; i++ {
		nanos = nanos*10 + int(s[i]-'0')
	}
	if i == 1 {
		return s
	}
	t.Digits, t.Nanos = i-1, nanos*int(powers[10-i])
	return s[i:]
}

// suffix reads what may follow a time of day: AM or PM, and a zone.
func (t *Time) suffix(s string) bool {
	s = strings.TrimLeft(s, " \u202f")
	if len(s) >= 2 && IsHalfOfDay(s[:2]) {
		if !t.SetHalfOfDay(s[:2]) {
			return false
		}
		s = strings.TrimLeft(s[2:], " ")
	}
	return t.zone(s)
}

// zone reads all of s as an offset or an abbreviation. Of those only UTC and GMT mean one thing everywhere.
func (t *Time) zone(s string) bool {
	for _, utc := range []string{"UTC", "GMT", "Z", "z"} {
		if rest, ok := strings.CutPrefix(s, utc); ok {
			s, t.Zoned = rest, true
			break
		}
	}
	if s == "" {
		return true
	}
	if !t.Zoned && isAbbreviation(s) {
		t.Abbr = s
		return true
	}
	if len(s) < 3 || s[0] != '+' && s[0] != '-' {
		return false
	}
	hours, minutes, rest := two(s, 1), 0, strings.TrimPrefix(s[3:], ":")
	if len(rest) >= 2 {
		minutes, rest = two(rest, 0), rest[2:]
	}
	t.offset, t.Zoned = hours*3600+minutes*60, true
	if s[0] == '-' {
		t.offset = -t.offset
	}
	// After an offset, a name such as CEST or [Europe/Paris] adds nothing.
	return uint(hours) < 24 && uint(minutes) < 60 && (rest == "" || rest[0] == ' ' && len(rest) <= 6 || rest[0] == '[')
}

func isAbbreviation(s string) bool {
	return len(s) >= 3 && len(s) <= 5 && strings.Trim(s, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == ""
}

// validClock is valid for a time of day that stands apart from its date, and so may be 24:00.
func (t *Time) validClock() bool { return t.valid() || t.hour == 24 && t.minute|t.sec|t.Nanos == 0 }

func (t *Time) valid() bool {
	if uint(t.month-1) >= 12 || t.day < 1 || uint(t.hour) >= 24 || uint(t.minute) >= 60 || uint(t.sec) >= 60 {
		return false
	}
	return t.day <= 28 || t.day <= time.Date(t.year, time.Month(t.month+1), 0, 0, 0, 0, 0, time.UTC).Day()
}

// Year returns the year as written.
func (t *Time) Year() int { return t.year }

// Offset returns the seconds east of UTC that were written.
func (t *Time) Offset() int { return t.offset }

// MayBeSpan reports whether what was read as an offset may be the end of a span of up to an hour,
// as in 09:00-10:00.
func (t *Time) MayBeSpan() bool {
	length := -t.offset - (t.hour*3600 + t.minute*60)
	return length > 0 && length <= 3600
}
