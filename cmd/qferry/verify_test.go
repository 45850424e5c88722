package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/cmd/qferry/internal/console"
)

func TestVerifySaysWhetherParityMendsACompactedFile(t *testing.T) {
	t.Parallel()
	for _, mendable := range []bool{true, false} {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("../../sf/testdata/v2")))
		files, err := filepath.Glob(filepath.Join(dir, "default", "*.sfc"))
		require.NoError(t, err)
		data, err := os.ReadFile(files[0])
		require.NoError(t, err)
		data[20] ^= 1
		if !mendable {
			clear(data)
		}
		require.NoError(t, os.WriteFile(files[0], data, 0o600))

		var out bytes.Buffer
		a := &app{Console: console.New(&out, &out)}
		require.ErrorIs(t, a.runVerify(t.Context(), dir), errIncomplete)
		if mendable {
			require.Contains(t, out.String(), filepath.Base(files[0])+" has a flaw that its parity mends, so none of its rows is lost\n")
			require.NotContains(t, out.String(), "reports the rest")
		} else {
			require.NotContains(t, out.String(), "parity")
			require.Contains(t, out.String(), "reports the rest")
		}
	}
}
