package questdb

import (
	"math/big"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/sender"
)

// createAndWrite makes a table from CreateStatement, and delivers each row in a
// flush of its own.
func createAndWrite[T any](s *scene, name string, dedupKeys []string, rows ...T) {
	s.t.Helper()
	table, err := sender.NewTable[T](name)
	require.NoError(s.t, err)
	statement, err := table.CreateStatement(dedupKeys...)
	require.NoError(s.t, err)
	s.db.create(statement)
	snd := s.connect("")
	for _, row := range rows {
		_, err := table.Write(s.ctx, snd, row)
		require.NoError(s.t, err)
		require.NoError(s.t, snd.Drain(s.ctx))
	}
}

func TestCreateStatementDeduplicatesUnderOddNames(t *testing.T) {
	type order struct {
		Key    string    `qdb:"select,symbol"`
		Spaced int64     `qdb:"a b=c"`
		Size   string    `qdb:"größe 日本"`
		Marks  float64   `qdb:"#[1];$@&|<>!^{}"`
		At     time.Time `qdb:",timestamp"`
	}
	onEachTarget(t, func(_ *testing.T, s *scene) {
		table := s.table + " eu.orders-2024;é"
		createAndWrite(s, table, []string{"SELECT", "a b=c", "größe 日本"},
			order{"a", 1, "x", 0.5, rig.Time(0)},
			order{"a", 1, "x", 1.5, rig.Time(0)}, // replaces the first
			order{"a", 2, "x", 2.5, rig.Time(0)},
			order{"a", 1, "x", 3.5, rig.Time(1)})
		stored := func(id, spaced int64, marks float64) qwp.Row {
			return newRow(table, id, field("select", qwp.SymbolValue("a")), field("a b=c", qwp.LongValue(spaced)),
				field("größe 日本", qwp.VarcharValue("x")), field("#[1];$@&|<>!^{}", qwp.DoubleValue(marks)))
		}
		s.requireRows(table, []qwp.Row{stored(0, 1, 1.5), stored(0, 2, 2.5), stored(1, 1, 3.5)})
	})
}

func TestCreateStatementKeepsEveryType(t *testing.T) {
	type everything struct {
		Flag    bool
		Byte    int8
		Short   int16
		Int     int32
		Long    int64
		Float   float32
		Double  float64
		Char    rune   `qdb:",char"`
		Symbol  string `qdb:",symbol"`
		Varchar string
		Seen    time.Time
		Date    time.Time `qdb:",date"`
		UUID    uuid.UUID
		IPv4    netip.Addr
		Long256 *big.Int
		Geohash uint64    `qdb:",geohash=7"`
		Binary  []byte    // left null, as the line protocol cannot carry it
		At      time.Time `qdb:",timestamp"`
	}
	keys := strings.Fields("Flag Byte Short Int Long Float Double Char Symbol Varchar Seen Date UUID IPv4 Long256 Geohash")
	onEachTarget(t, func(_ *testing.T, s *scene) {
		row := everything{
			true, -8, -16, -32, -64, 0.1, 0.2, 'x', "y", "z", time.UnixMicro(1), time.UnixMilli(2),
			uuid.Max, netip.MustParseAddr("1.2.3.4"), big.NewInt(3), 0b1010101, nil, rig.Time(0),
		}
		createAndWrite(s, s.table, keys, row, row)
		s.requireRows(s.table, []qwp.Row{newRow(s.table, 0,
			field("Flag", qwp.BoolValue(true)), field("Byte", qwp.ByteValue(-8)), field("Short", qwp.ShortValue(-16)),
			field("Int", qwp.IntValue(-32)), field("Long", qwp.LongValue(-64)), field("Float", qwp.FloatValue(0.1)),
			field("Double", qwp.DoubleValue(0.2)), field("Char", qwp.CharValue('x')), field("Symbol", qwp.SymbolValue("y")),
			field("Varchar", qwp.VarcharValue("z")), field("Seen", qwp.TimestampValue(1)), field("Date", qwp.DateValue(2)),
			field("UUID", qwp.UUIDValue(uuid.Max)), field("IPv4", ipv4("1.2.3.4")),
			field("Long256", qwp.Long256Value([4]uint64{3})), field("Geohash", geohashes(7, 0b1010101)[0]))})
	})
}

func TestCreateStatementKeepsTheNewerTypes(t *testing.T) {
	type newer struct {
		Fee  sender.Decimal `qdb:",decimal(10,3)"`
		Grid [][]float64
		Seen int64 `qdb:"Seen,timestamp_ns"`
		At   int64 `qdb:",timestamp_ns"`
	}
	onEachTarget(t, func(t *testing.T, s *scene) {
		if !s.decimals {
			t.Skip("this release has no DECIMAL columns")
		}
		row := newer{sender.NewDecimal(-15, 1), [][]float64{{1}, {2}}, 3, 1714996800123456789}
		createAndWrite(s, s.table, []string{"Fee", "Seen"}, row, row)
		s.requireRows(s.table, []qwp.Row{{Timestamp: qwp.TimestampNanosValue(row.At), Fields: []qwp.Field{
			field("Fee", decimals(qwp.TypeDecimal64, "-1.500")[0]), field("Grid", array([]int{2, 1}, 1, 2)), field("Seen", qwp.TimestampNanosValue(3)),
		}}})
	})
}

func TestStatementOfIngestDeduplicatesASecondLoad(t *testing.T) {
	command := buildCommand(t)
	input := filepath.Join(t.TempDir(), "orders.csv")
	require.NoError(t, os.WriteFile(input, []byte(`When,order by,Größe (cm),from,place
2023-11-14T22:13:20.000Z,1,0.5,1.2.3.4,u33d
2023-11-14T22:13:20.000Z,2,1.5,1.2.3.5,u33e
`), 0o600))

	onEachTarget(t, func(t *testing.T, s *scene) {
		table := s.table + " eu.orders-2024"
		ingest := func(flags ...string) string {
			cmd := exec.CommandContext(s.ctx, command, "ingest", input, "--table", table, "--types", "order by=short,from=ipv4,place=geohash")
			cmd.Args = append(cmd.Args, flags...)
			cmd.Env = append(os.Environ(), config.EnvVar+"="+s.db.conf())
			output, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", output)
			return string(output)
		}
		s.db.create(regexp.MustCompile(`(?ms)^CREATE TABLE.*;$`).FindString(ingest("--dry-run", "--dedup", "order by")))
		ingest()
		ingest()
		stored := func(order int16, size float64, from string, place uint64) qwp.Row {
			return newRow(table, 0, field("order by", qwp.ShortValue(order)), field("Größe_cm", qwp.DoubleValue(size)),
				field("from", ipv4(from)), field("place", geohashes(20, place)[0]))
		}
		s.requireRows(table, []qwp.Row{stored(1, 0.5, "1.2.3.4", 0b11010_00011_00011_01100), stored(2, 1.5, "1.2.3.5", 0b11010_00011_00011_01101)})
	})
}
