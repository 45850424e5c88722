package cell

import (
	"errors"
	"fmt"
	"strings"
)

// shorthands are the directives that stand for others. A flag such as that of %-d only says how
// to pad, and any padding is read.
var shorthands = strings.NewReplacer("%%", "%%", "%F", "%Y-%m-%d", "%T", "%H:%M:%S", "%R", "%H:%M", "%D", "%m/%d/%y",
	"%e", "%d", "%k", "%H", "%l", "%I", "%h", "%b", "%B", "%b", "%A", "%a", "%P", "%p", "%L", "%f", "%N", "%f", "%:z", "%z", "%-", "%")

// A pattern is a strftime pattern with no shorthands.
//
// The strptime libraries return a time.Time, and so have already turned 30 February into March,
// and chosen an offset for a repeated hour or an abbreviation. A Time leaves those open.
type pattern string

func compilePattern(text string) (pattern, error) {
	p := shorthands.Replace(text)
	var used []byte
	for i := 0; i < len(p); i++ {
		if p[i] != '%' {
			continue
		}
		i++
		if i == len(p) || strings.IndexByte("YymbdjaHIpMSfzZ*%", p[i]) < 0 {
			return "", fmt.Errorf("%q is not a directive that is known", p[i-1:min(i+1, len(p))])
		}
		used = append(used, p[i])
	}
	has := func(directives string) bool { return strings.ContainsAny(string(used), directives) }
	switch {
	case !has("Yy"):
		return "", errors.New("give a strftime pattern with a year, such as '%d/%m/%Y %H:%M', or one of " + strings.Join(FormatNames(), ", "))
	case has("d") && !has("mb"):
		return "", errors.New("it has a day and no month: %m is the month, and %M the minute")
	case has("M") && !has("HI"):
		return "", errors.New("it has a minute and no hour: %m is the month, and %M the minute")
	case has("I") != has("p"):
		return "", errors.New("%I and %p go together: %H is the hour from 0 to 23")
	}
	for i, directive := range used {
		if directive != '%' && strings.IndexByte(string(used[:i]), directive) >= 0 {
			return "", fmt.Errorf("it has %%%c twice", directive)
		}
	}
	return pattern(p), nil
}

// A match is the state of reading one text by a pattern.
type match struct {
	Time
	rest      string
	dayOfYear int
	half      string // AM or PM
}

func (p pattern) parse(t *Time, s string) bool {
	m := match{Time: Time{month: 1, day: 1}, rest: s}
	for i := 0; i < len(p); i++ {
		var ok bool
		switch p[i] {
		case '%':
			i++
			// Where numbers touch, only their full widths tell them apart.
			touches := i+2 < len(p) && p[i+1] == '%' && strings.IndexByte("YymdjHIMSf", p[i+2]) >= 0 ||
				i >= 3 && p[i-3] == '%' && strings.IndexByte("YymdjHIMS", p[i-2]) >= 0
			ok = m.directive(p[i], touches)
		case ' ':
			m.rest, ok = strings.TrimLeft(m.rest, " \t\u00a0\u202f"), true
		default:
			m.rest, ok = strings.CutPrefix(m.rest, string(p[i:i+1]))
		}
		if !ok {
			return false
		}
	}
	if m.rest != "" || !m.finish() {
		return false
	}
	*t = m.Time
	return true
}

func (m *match) directive(d byte, fullWidth bool) (ok bool) {
	switch d {
	case 'Y':
		return m.number(&m.year, 4, true)
	case 'y':
		ok = m.number(&m.year, 2, true)
		m.year = fullYear(m.year)
	case 'm':
		return m.number(&m.month, 2, fullWidth)
	case 'd':
		return m.number(&m.day, 2, fullWidth)
	case 'j':
		return m.number(&m.dayOfYear, 3, fullWidth) && m.dayOfYear > 0
	case 'H', 'I':
		return m.number(&m.hour, 2, fullWidth)
	case 'M':
		return m.number(&m.minute, 2, fullWidth)
	case 'S':
		return m.number(&m.sec, 2, fullWidth)
	case 'f':
		m.Digits = min(digits(m.rest), 9)
		m.Nanos = atoi(m.rest[:m.Digits]) * int(powers[9-m.Digits])
		m.rest, ok = m.rest[m.Digits:], m.Digits > 0
	case 'b':
		m.month, m.rest = name(m.rest, months)
		return m.month > 0
	case 'a':
		var weekday int
		weekday, m.rest = name(m.rest, weekdays)
		return weekday > 0
	case 'p':
		m.half = m.take("AaPpMm")
		return m.half != ""
	case 'z', 'Z':
		zone := m.take("ABCDEFGHIJKLMNOPQRSTUVWXYZ+-:0123456789")
		return zone != "" && m.zone(zone)
	case '*':
		m.rest, ok = "", true
	case '%':
		m.rest, ok = strings.CutPrefix(m.rest, "%")
	}
	return ok
}

// number reads up to width digits into target, or with fullWidth exactly so many.
func (m *match) number(target *int, width int, fullWidth bool) bool {
	size := min(digits(m.rest), width)
	*target, m.rest = atoi(m.rest[:size]), m.rest[size:]
	return size == width || size > 0 && !fullWidth
}

// take reads a run of the given characters.
func (m *match) take(chars string) string {
	size := len(m.rest) - len(strings.TrimLeft(m.rest, chars))
	run := m.rest[:size]
	m.rest = m.rest[size:]
	return run
}

// finish applies what depends on several directives, and reports whether the time exists.
func (m *match) finish() bool {
	if m.half != "" && !m.SetHalfOfDay(m.half) {
		return false
	}
	return (m.dayOfYear == 0 || m.setDayOfYear(m.dayOfYear)) && m.valid()
}
