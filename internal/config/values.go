package config

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/qferry/qferry/rejection"
)

// A value is one field of a Config, seen through its key. Its errors never
// quote the text: a misplaced separator can put a secret in any value.
type value interface {
	set(text string) error
	// check validates the field, whoever set it.
	check() error
	// syntax describes the accepted text, for errors and the reference.
	syntax() string
}

func invalid(v value) error { return errors.New("want " + v.syntax()) }

// A number is a count, a size or a duration. Where zero is allowed, "off"
// means zero.
type number[T ~int | ~int64] struct {
	p        *T
	noun     string
	unit     int64
	min, max T
	suffixes bool // k, m, g and t are accepted
	lenient  bool // a negative number means zero
}

func count(p *int, least int) value {
	return number[int]{p: p, noun: "a whole number", unit: 1, min: least, max: math.MaxInt32}
}

// capacity is a count for which memory is set aside at the start.
func capacity(p *int, least int) value {
	return number[int]{p: p, noun: "a whole number", unit: 1, min: least, max: 1 << 20}
}

func size(p *int64, least, most int64) value {
	return number[int64]{p: p, noun: "a size", unit: 1, min: least, max: most, suffixes: true}
}

// ParseSize reads a size as the keys of a connect string have them, such as 512k or 4m.
func ParseSize(text string) (int64, error) {
	var n int64
	err := size(&n, 0, anySize).set(text)
	return n, err
}

// The largest values leave room to add and double without overflow.
const (
	anySize     = 1 << 60
	anyDuration = time.Duration(1 << 61)
)

func millis(p *time.Duration, least time.Duration) number[time.Duration] {
	return number[time.Duration]{p: p, noun: "milliseconds", unit: int64(time.Millisecond), min: least, max: anyDuration}
}

func millisOrNegative(p *time.Duration) value {
	n := millis(p, 0)
	n.lenient = true
	return n
}

func (n number[T]) set(text string) error {
	text = strings.ToLower(text)
	if text == "off" && n.min == 0 {
		text = "0"
	}
	unit := n.unit
	if n.suffixes {
		text = strings.TrimSuffix(text, "b")
		for i, suffix := range []string{"k", "m", "g", "t"} {
			if digits, ok := strings.CutSuffix(text, suffix); ok {
				text, unit = digits, 1<<(10*(i+1))
				break
			}
		}
	}
	v, err := strconv.ParseInt(text, 10, 64)
	if v < 0 && n.lenient {
		v = 0
	}
	if err != nil || v < 0 {
		return invalid(n)
	}
	// Some clients spell "for ever" as the largest integer.
	if limit := int64(n.max) / unit; v > limit {
		if int64(n.max) < anySize {
			return invalid(n)
		}
		v = limit
	}
	*n.p = T(v * unit)
	return nil
}

func (n number[T]) check() error {
	if *n.p < 0 && n.lenient {
		*n.p = 0
	}
	if int64(n.max) >= anySize {
		*n.p = min(*n.p, n.max)
	}
	if *n.p < n.min || *n.p > n.max {
		return invalid(n)
	}
	return nil
}

func (n number[T]) syntax() string {
	s := n.noun
	if n.min > 0 {
		s += fmt.Sprintf(", at least %s", n.format(n.min))
	}
	if int64(n.max) < anySize && int64(n.max) != math.MaxInt32 {
		s += fmt.Sprintf(", at most %s", n.format(n.max))
	}
	return s
}

func (n number[T]) format(v T) string {
	if n.suffixes && v%(1<<30) == 0 {
		return fmt.Sprintf("%dg", v>>30)
	}
	return strconv.FormatInt((int64(v)+n.unit-1)/n.unit, 10)
}

// zeroIsDefault is a number for which other clients take 0 to mean the default.
type zeroIsDefault struct{ value }

func (z zeroIsDefault) set(text string) error {
	if text == "0" {
		return nil
	}
	return z.value.set(text)
}

func (z zeroIsDefault) syntax() string { return z.value.syntax() + "; 0 is the default" }

// A word is one value of a choice: its spelling, then any aliases.
type word[T comparable] struct {
	value     T
	spellings []string
}

func is[T comparable](v T, spellings ...string) word[T] { return word[T]{v, spellings} }

type choice[T comparable] struct {
	p     *T
	words []word[T]
}

func oneOf[T comparable](p *T, words ...word[T]) value { return choice[T]{p, words} }

func onOff(p *bool) value { return oneOf(p, is(true, "on", "true"), is(false, "off", "false")) }

func policy(p *rejection.Policy) value {
	official := map[rejection.Policy][]string{
		rejection.Terminal: {"halt"}, rejection.RejectAndContinue: {"drop", "drop_and_continue"},
	}
	words := []word[rejection.Policy]{is(rejection.Policy(0), "auto")}
	for v := rejection.Terminal; v <= rejection.RetriableOther; v++ {
		words = append(words, is(v, append([]string{v.String()}, official[v]...)...))
	}
	return oneOf(p, words...)
}

func (c choice[T]) set(text string) error {
	for _, w := range c.words {
		if slices.Contains(w.spellings, strings.ToLower(text)) {
			*c.p = w.value
			return nil
		}
	}
	return invalid(c)
}

func (c choice[T]) check() error {
	if !slices.ContainsFunc(c.words, func(w word[T]) bool { return w.value == *c.p }) {
		return invalid(c)
	}
	return nil
}

func (c choice[T]) syntax() string {
	var names []string
	for _, w := range c.words {
		names = append(names, "`"+w.spellings[0]+"`")
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

type text struct {
	p     *string
	noun  string
	valid func(string) bool
}

func plain(p *string) value { return text{p, "text without control characters", printable} }

func path(p *string) value { return text{p, "a path", printable} }

func printable(s string) bool { return !strings.ContainsFunc(s, unicode.IsControl) }

// identifier reports whether s matches [A-Za-z0-9_-]+.
func identifier(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-'
	})
}

func (t text) set(s string) error {
	*t.p = s
	return nil
}

func (t text) check() error {
	if !t.valid(*t.p) {
		return invalid(t)
	}
	return nil
}

func (t text) syntax() string { return t.noun }

const defaultPort = "9000"

// addresses is the one value whose key may be repeated.
type addresses struct{ p *[]string }

func (a addresses) set(text string) error {
	for addr := range strings.SplitSeq(text, ",") {
		*a.p = append(*a.p, strings.TrimSpace(addr))
	}
	return nil
}

// check also rewrites each address as host:port.
func (a addresses) check() error {
	if len(*a.p) == 0 {
		return errors.New("missing; give one such as addr=localhost:9000")
	}
	addrs := make([]string, len(*a.p))
	seen := make(map[string]int)
	for i, addr := range *a.p {
		var ok bool
		if addrs[i], ok = hostPort(addr); !ok {
			return fmt.Errorf("entry %d is not host, host:port or [IPv6]:port, with a port from 1 to 65535", i+1)
		}
		folded := strings.ToLower(addrs[i])
		if first, dup := seen[folded]; dup {
			return fmt.Errorf("entry %d is a duplicate of entry %d", i+1, first+1)
		}
		seen[folded] = i
	}
	*a.p = addrs
	return nil
}

func (addresses) syntax() string { return "`host[:port]`, ..." }

func hostPort(addr string) (string, bool) {
	if !strings.Contains(addr, ":") || strings.HasSuffix(addr, "]") {
		addr += ":" + defaultPort
	}
	host, portText, err := net.SplitHostPort(addr)
	if err != nil {
		return "", false
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return "", false
	}
	name := host
	if strings.HasPrefix(addr, "[") {
		ip, err := netip.ParseAddr(host)
		if err != nil || !ip.Is6() {
			return "", false
		}
		host, name = ip.String(), "zone"+ip.Zone()
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), identifier(strings.ReplaceAll(name, ".", ""))
}

// slotName reports whether s can name a folder on any system, and not a hidden one.
func slotName(s string) bool {
	return strings.Trim(s, ".") == s && identifier(strings.ReplaceAll(s, ".", "_"))
}
