package config

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/rejection"
)

var update = flag.Bool("update", false, "rewrite docs/configuration.md")

// In these texts ´ stands for a backquote.
const referenceHead = `# Configuration

<!-- Generated from internal/config/keys.go by: go test ./internal/config -run Reference -update -->

A sender, a pool and the command line all take one connect string. ´sender.FromEnv´ and the command line read it from
´QDB_CLIENT_CONF´. It follows the syntax of QuestDB's official clients and accepts their keys.

Most programs need only ´addr´ and ´sf_dir´. Below, the *slot* is a sender's buffer, a *frame* is one flush as it is stored
there, and *memory mode* is a sender with no ´sf_dir´.

´´´
ws::addr=localhost:9000;
http::addr=localhost:9000;
wss::addr=db1,db2;token=TOKEN;sf_dir=/var/lib/app/qferry;reject_scope=rows;
´´´

## Syntax

- The string starts with ´ws::´ for QWP (QuestDB 10) or ´http::´ for line protocol (any QuestDB from 7.4), or with ´wss::´
  or ´https::´ for the same over TLS. ´qwpws::´ and ´qwpwss::´ are aliases.
- Each setting is ´key=value;´. The last ´;´ is optional. Write a semicolon in a value as ´;;´.
- White space around the whole string is ignored. Control characters within it are refused.
- A size is bytes, or takes ´k´, ´m´, ´g´ or ´t´ (or ´kb´ and so on) in any letter case, in powers of 1024.
- ´true´ and ´false´ mean ´on´ and ´off´. For a number that may be zero, ´off´ means 0.
- An unknown key, an empty value and a repeated key (other than ´addr´) are errors.

Errors name the key and never quote a value. A key that follows a password or token may be the rest of that secret, cut
off by a single ´;´, so an error gives its position instead.

Options in Go win over the string. One that sets a token or a token source replaces the string's credentials, and one
that sets a TLS configuration replaces ´tls_verify´ and ´tls_roots´.
`

func reference() string {
	var c Config
	c.setDefaults(func(string) bool { return true })
	policies := map[string]rejection.Category{
		"on_schema_error": rejection.SchemaMismatch, "on_parse_error": rejection.ParseError,
		"on_security_error": rejection.SecurityError, "on_write_error": rejection.WriteError,
		"on_internal_error": rejection.InternalError,
	}
	var b strings.Builder
	b.WriteString(referenceHead)
	for _, s := range c.sections() {
		fmt.Fprintf(&b, "\n## %s\n\n| Key | Default | Value | Meaning |\n|---|---|---|---|\n", s.title)
		for _, k := range s.keys {
			def := k.def
			if category, ok := policies[k.name()]; ok {
				def = c.PolicyFor(category).String()
			}
			if def != "" {
				def = "´" + def + "´"
			}
			fmt.Fprintf(&b, "| ´%s´ | %s | %s | %s |\n", strings.ReplaceAll(k.names, " ", "´, ´"), def, k.value.syntax(), k.doc)
		}
	}
	b.WriteString("\n## Keys of other clients\n\nThese belong to query clients, other transports or the workings of another client. They are accepted and ignored:\n")
	fmt.Fprintf(&b, "´%s´.\n\nThese are refused:\n\n| Key | Why |\n|---|---|\n", strings.Join(ignoredKeys, "´, ´"))
	for _, name := range slices.Sorted(maps.Keys(refusedKeys)) {
		fmt.Fprintf(&b, "| ´%s´ | %s |\n", name, refusedKeys[name])
	}
	return strings.ReplaceAll(b.String(), "´", "`")
}

func TestReferenceIsCurrent(t *testing.T) {
	const file = "../../docs/configuration.md"
	if *update {
		require.NoError(t, os.WriteFile(file, []byte(reference()), 0o644))
	}
	got, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, reference(), strings.ReplaceAll(string(got), "\r\n", "\n"), "run: go test ./internal/config -run Reference -update")
}

func TestEveryDefaultParses(t *testing.T) {
	for _, k := range new(Config).keys() {
		if k.def != "" {
			require.NoError(t, k.value.set(k.def), k.name())
			require.NoError(t, k.value.check(), k.name())
		}
	}
}
