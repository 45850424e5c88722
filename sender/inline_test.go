package sender_test

import (
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// A row takes some 40 ns, so each call that appears in its path costs several percent. These
// functions are written to fit the inliner's budget, and an edit or a new compiler can end that.
func TestRowPathIsInlined(t *testing.T) {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		t.Skip("the inliner counts unaligned loads as cheap only where they are")
	}
	for dir, functions := range map[string][]string{
		".":                  {"(*Sender).Table", "(*Sender).Symbol", "(*Sender).StringColumn", "(*Sender).Int64Column", "(*Sender).Float64Column"},
		"../internal/writer": {"(*Handle).End", "(*Handle).release", "(*Core).due", "(*guard).claim", "(*guard).ticket"},
		"../internal/batch": {
			"(*Row).Symbol", "(*Row).String", "(*Row).Int", "(*Row).Float64", "(*Row).AtMicros", "(*Row).Reset", "Micros",
			"(*Batch).fits", "(*Batch).grow", "(*table).follows", "(*table).putSmalls",
			"hintOf", "(*table).sizeHints", "(*column).putWord", "(*presence).add", "(*decimalRange).holds",
			"(*dictionary).seek", "tinyKey", "wordsKey",
		},
	} {
		out, err := exec.CommandContext(t.Context(), "go", "build", "-gcflags=-m", dir).CombinedOutput()
		require.NoError(t, err, "%s", out)
		var inlinable []string
		for _, match := range regexp.MustCompile(`can inline (\S+)`).FindAllStringSubmatch(string(out), -1) {
			inlinable = append(inlinable, match[1])
		}
		for _, f := range functions {
			if !slices.Contains(inlinable, f) {
				t.Errorf("%s in %s cannot be inlined; go build -gcflags=-m=2 says why", f, dir)
			}
		}
	}
}
