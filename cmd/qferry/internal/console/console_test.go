package console

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProgress(t *testing.T) {
	const bar = "[######------------------]  25% a\\x1b"
	for terminal, want := range map[bool]string{
		false: " 25% a\\x1b\nnote\n",
		true:  "\r" + bar + "\r\r" + strings.Repeat(" ", len(bar)) + "\rnote\n",
	} {
		synctest.Test(t, func(t *testing.T) {
			var out, err strings.Builder
			c := &Console{Out: &out, err: &err, errTerminal: terminal}
			poll := func() Step { return Step{Label: "a\x1b", Done: 1, Total: 4} }
			c.Progress(poll)()
			assert.Empty(t, err.String(), "quick work shows nothing")

			stop := c.Progress(poll)
			if terminal {
				time.Sleep(barInterval * 3 / 2)
			} else {
				time.Sleep(lineInterval * 7 / 2)
			}
			c.Notef("note")
			stop()
			assert.Equal(t, want, err.String())
			assert.Empty(t, out.String())
		})
	}
}

func TestTextStaysText(t *testing.T) {
	var b strings.Builder
	c := New(&b, &b)
	c.Resultf("%s", "a\nb")
	c.Error(errors.Join(errors.New("c\x1b"), errors.New("d")))
	c.Table("", [][]string{{"e\tf", "g"}, {"h", "i"}})
	require.NoError(t, JSON(c, []string{"\u009b\x7f"}))
	assert.Equal(t, `a\nb
qferry: c\x1b
qferry: d
e\tf  g
h     i
["\u009b\u007f"]
`, b.String())
}

func TestFormats(t *testing.T) {
	assert.Equal(t, []string{"1023 B", "1.5 KiB", "10.0 GiB"}, []string{Bytes(1023), Bytes(1536), Bytes(10 << 30)})
	assert.Equal(t, []string{"0s", "1m1s", "2d2h"}, []string{Age(-time.Hour), Age(61 * time.Second), Age(50 * time.Hour)})
	assert.Equal(t, []string{"/a/b-1", `'a b'\''$c'`}, []string{Arg("/a/b-1"), Arg("a b'$c")})
}
