package questdb

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// commandDir is where qferry is built. TestMain makes it and removes it.
var commandDir string

var builtCommand = sync.OnceValues(func() (string, error) {
	command := filepath.Join(commandDir, "qferry.exe") // Windows needs the suffix, and other systems ignore it
	output, err := exec.Command("go", "build", "-ldflags=-w", "-o", command, "github.com/qferry/qferry/cmd/qferry").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return command, nil
})

// buildCommand returns the path of qferry, which is built once for all cases.
func buildCommand(t *testing.T) string {
	command, err := builtCommand()
	require.NoError(t, err)
	return command
}
