package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Equal(t, `4 rows are in the table, and 2 in an archive (schema_mismatch)
  orders id=3 customer="42" @2023-11-14T22:13:23.000000Z
  orders id=4 customer="guest" @2023-11-14T22:13:24.000000Z
replay delivered 2 rows, and 0 were refused
6 rows are in the table, and 1 archive was removed
`, out.String())
}
