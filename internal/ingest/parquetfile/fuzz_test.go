package parquetfile_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/ingest/parquetfile"
)

// Package ingest tests the values. Here a damaged file must give an error or whole rows.
func FuzzFile(f *testing.F) {
	for _, name := range []string{"types", "int96"} {
		data, err := os.ReadFile("../testdata/" + name + ".parquet")
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := parquetfile.Open(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			return
		}
		defer file.Close()
		for range 10_000 {
			cells, found, err := file.Next(nil)
			if found {
				require.Len(t, cells, len(file.Names()))
			} else if err != nil || file.Fill() != nil {
				return
			}
		}
	})
}
