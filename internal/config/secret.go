package config

import (
	"fmt"
	"io"
	"log/slog"
)

// A Secret is a password or a token. Packages fmt, log/slog and encoding/json
// show a placeholder for it. The zero value is no secret.
type Secret struct {
	// Below an unexported field fmt calls no methods and prints what it finds,
	// but it never follows a pointer to a string.
	text *string
}

// NewSecret returns a Secret that holds text.
func NewSecret(text string) Secret {
	if text == "" {
		return Secret{}
	}
	return Secret{&text}
}

// IsSet reports whether s holds any text.
func (s Secret) IsSet() bool { return s.text != nil }

// Reveal returns the text.
func (s Secret) Reveal() string {
	if !s.IsSet() {
		return ""
	}
	return *s.text
}

// String returns a placeholder, or "" if s is not set.
func (s Secret) String() string {
	if !s.IsSet() {
		return ""
	}
	return "[redacted]"
}

// Format writes the result of String, whatever the verb.
func (s Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, s.String()) }

// LogValue returns the result of String.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// MarshalText returns the result of String.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// secret is plain for a Secret.
type secret struct{ p *Secret }

func (v secret) set(s string) error {
	*v.p = NewSecret(s)
	return nil
}

func (v secret) check() error { return plain(new(v.p.Reveal())).check() }

func (v secret) syntax() string { return plain(nil).syntax() }
