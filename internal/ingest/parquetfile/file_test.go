package parquetfile_test

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/ingest/parquetfile"
)

func TestFillOfLongValuesIsSmall(t *testing.T) {
	type row struct {
		Text string `parquet:",dict"`
	}
	rows := make([]row, 500)
	long := strings.Repeat("x", 50_000)
	for i := range rows {
		rows[i].Text = long
	}
	var content bytes.Buffer
	require.NoError(t, parquet.Write(&content, rows))
	f, err := parquetfile.Open(bytes.NewReader(content.Bytes()), int64(content.Len()))
	require.NoError(t, err)
	defer f.Close()

	total := 0
	for err = f.Fill(); err == nil; err = f.Fill() {
		filled := 0
		for {
			_, found, err := f.Next(nil)
			require.NoError(t, err)
			if !found {
				break
			}
			filled++
		}
		require.Less(t, filled*len(long), 4<<20)
		total += filled
	}
	require.ErrorIs(t, err, io.EOF)
	require.Equal(t, len(rows), total)
}
