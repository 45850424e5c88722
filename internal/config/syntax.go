package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// read applies a connect string to c, passing over the keys for which skip is
// true, and returns the names of the keys that it set.
func (c *Config) read(conf string, skip func(name string) bool) (given map[string]bool, err error) {
	conf = strings.TrimSpace(conf)
	if !printable(conf) {
		return nil, errors.New("it contains a control character")
	}
	rest, err := c.readScheme(conf)
	if err != nil {
		return nil, err
	}
	keys := c.keys()
	given = make(map[string]bool)
	var at position
	for rest != "" {
		at.setting++
		end := strings.IndexAny(rest, "=;")
		if end <= 0 || rest[end] != '=' {
			return nil, fmt.Errorf("%v is not key=value%s", at, at.hint())
		}
		name := rest[:end]
		var text string
		text, rest = cutValue(rest[end+1:])

		i := slices.IndexFunc(keys, func(k key) bool { return k.answersTo(name) })
		switch {
		case refusedKeys[name] != "":
			return nil, fmt.Errorf("%s: %s", name, refusedKeys[name])
		case i < 0 && !ignored(name):
			return nil, unknownKey(name, at, keys)
		case i < 0 || skip(name):
		case name == "compression": // a query client's too, so it is never an error
			if !given["gzip"] { // which wins, wherever it stands
				_ = keys[i].value.set(text)
			}
		case text == "":
			return nil, fmt.Errorf("%s: the value is empty", name)
		case given[keys[i].name()] && name != "addr":
			return nil, fmt.Errorf("%s: duplicate key", name)
		default:
			if err := keys[i].value.set(text); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			given[keys[i].name()] = true
		}
		at.justAfterSecret = holdsSecret(name)
		if at.justAfterSecret {
			at.secret = name
		}
	}
	return given, nil
}

func (c *Config) readScheme(conf string) (rest string, err error) {
	const example = "such as ws::addr=localhost:9000;"
	if conf == "" {
		return "", errors.New("it is empty; want one " + example)
	}
	scheme, rest, found := strings.Cut(conf, "::")
	if !found {
		scheme = ""
	}
	switch scheme {
	case "ws", "qwpws":
	case "wss", "qwpwss":
		c.TLS = true
	case "http":
		c.HTTP = true
	case "https":
		c.HTTP = true
		c.TLS = true
	case "tcp", "udp":
		return "", fmt.Errorf("%s:: is not supported; use ws:: or http:: with the server's HTTP port (9000 by default)", scheme)
	case "tcps":
		return "", fmt.Errorf("%s:: is not supported; use wss:: or https:: with the server's HTTP port (9000 by default)", scheme)
	default:
		return "", errors.New("it must start with ws:: or wss::, or with http:: or https::, " + example)
	}
	return rest, nil
}

// cutValue splits s at its first single semicolon and undoubles the others.
func cutValue(s string) (value, rest string) {
	var b strings.Builder
	for {
		before, after, _ := strings.Cut(s, ";")
		b.WriteString(before)
		if !strings.HasPrefix(after, ";") {
			return b.String(), after
		}
		b.WriteByte(';')
		s = after[1:]
	}
}

// A position points at a setting without quoting it. What follows a secret may
// be the rest of that secret, cut off by a semicolon that was not doubled.
type position struct {
	setting         int
	secret          string // the key of the last secret so far
	justAfterSecret bool
}

func (p position) String() string { return fmt.Sprintf("setting %d", p.setting) }

func (p position) hint() string {
	if p.secret == "" {
		return ""
	}
	return fmt.Sprintf(" (not shown, as it may be part of the value of %s; write a semicolon in a value as ;;)", p.secret)
}

func unknownKey(name string, at position, keys []key) error {
	const longest, typo = 64, 2
	if len(name) > longest {
		return fmt.Errorf("%v has an unknown key%s", at, at.hint())
	}
	trimmed := strings.TrimSpace(name)
	nearest, best := "", 2*longest
	for _, k := range keys {
		for known := range strings.FieldsSeq(k.names) {
			if d := distance(strings.ToLower(trimmed), known); d < best {
				nearest, best = known, d
			}
		}
	}
	if identifier(trimmed) && (at.secret == "" || !at.justAfterSecret && best <= typo) {
		return fmt.Errorf("unknown key %q; the nearest known key is %q", name, nearest)
	}
	if best <= typo {
		return fmt.Errorf("%v has an unknown key%s; the nearest known key is %q", at, at.hint(), nearest)
	}
	return fmt.Errorf("%v has an unknown key%s", at, at.hint())
}

// distance returns the Levenshtein distance between a and b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
