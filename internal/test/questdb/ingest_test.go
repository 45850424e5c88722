package questdb

import (
	"encoding/csv"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/test/testenv"
	"github.com/qferry/qferry/qwp"
)

// rowsOfCSV reads a file with the standard library alone. Its one TIMESTAMP is the designated one.
func rowsOfCSV(t *testing.T, path string, types []qwp.Type) []qwp.Row {
	records := must(csv.NewReader(strings.NewReader(string(must(os.ReadFile(path))))).ReadAll())
	require.Len(t, records[0], len(types))
	var rows []qwp.Row
	for _, record := range records[1:] {
		var row qwp.Row
		for i, text := range record {
			name := records[0][i]
			switch types[i] {
			case qwp.TypeTimestamp:
				row.Timestamp = qwp.TimestampValue(must(time.Parse(time.RFC3339, text)).UnixMicro())
			case qwp.TypeLong:
				row.Fields = append(row.Fields, field(name, qwp.LongValue(must(strconv.ParseInt(text, 10, 64)))))
			case qwp.TypeDouble:
				row.Fields = append(row.Fields, field(name, qwp.DoubleValue(must(strconv.ParseFloat(text, 64)))))
			default:
				row.Fields = append(row.Fields, field(name, qwp.SymbolValue(text)))
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func TestIngestedSampleFilesReadBackEqual(t *testing.T) {
	const symbol, long, double, ts = qwp.TypeSymbol, qwp.TypeLong, qwp.TypeDouble, qwp.TypeTimestamp
	folder := testenv.SharedFile(t, "csv")
	command := buildCommand(t)
	for name, types := range map[string][]qwp.Type{
		"btc_trades":      {symbol, symbol, double, double, ts},
		"ecommerce_stats": {ts, symbol, symbol, long, long, double, long},
		"nasdaq_trades":   {ts, symbol, symbol, long, double, long, double, double, double, long},
	} {
		path := filepath.Join(folder, name+".csv")
		want := rowsOfCSV(t, path, types)
		t.Run(name, func(t *testing.T) {
			onEachHTTPTarget(t, func(t *testing.T, s *scene) {
				cmd := exec.CommandContext(s.ctx, command, "ingest", path, "--table", s.table)
				cmd.Env = append(os.Environ(), config.EnvVar+"="+s.db.conf())
				output, err := cmd.CombinedOutput()
				require.NoError(t, err, "%s", output)
				s.requireRows(s.table, want)
			})
		})
	}
}
