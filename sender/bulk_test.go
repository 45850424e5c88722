package sender_test

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

// plainRow has the commonest types.
type plainRow struct {
	Sym   string              `qdb:"sym,symbol"`
	Tag   *string             `qdb:"tag,symbol"`
	Text  sql.NullString      `qdb:"text"`
	Flag  bool                `qdb:"flag"`
	I8    int8                `qdb:"i8"`
	I16   int16               `qdb:"i16"`
	I32   sql.Null[int32]     `qdb:"i32"`
	I64   int64               `qdb:"i64"`
	F32   float32             `qdb:"f32"`
	F64   *float64            `qdb:"f64"`
	Seen  sql.Null[time.Time] `qdb:"seen,timestamp"`
	Nanos time.Time           `qdb:"nanos,timestamp_ns"`
	Day   time.Time           `qdb:"day,date"`
	Time  time.Time           `qdb:",timestamp"`
}

type fullRow struct {
	plainRow
	Char rune           `qdb:"char,char"`
	ID   uuid.UUID      `qdb:"id"`
	IP   netip.Addr     `qdb:"ip"`
	Blob []byte         `qdb:"blob"`
	Big  *big.Int       `qdb:"big"`
	Geo  uint64         `qdb:"geo,geohash=35"`
	Dec  sender.Decimal `qdb:"dec"`
	A1   []float64      `qdb:"a1"`
	A2   [][]float64    `qdb:"a2"`
	A3   [][][]float64  `qdb:"a3"`
}

func randomFullRow(rng *rand.Rand, nullShare float64) fullRow {
	some := func() bool { return rng.Float64() >= nullShare }
	when := func() time.Time { return noon.Add(time.Duration(rng.Int64N(1 << rng.IntN(50)))) }
	r := fullRow{
		plainRow: plainRow{
			Sym: fmt.Sprintf("%0*d", rng.IntN(20), rng.IntN(300)), Text: sql.NullString{String: strings.Repeat("é", rng.IntN(40)), Valid: some()},
			Flag: rng.IntN(2) == 0, I8: int8(rng.Int()), I16: int16(rng.Int()), I32: sql.Null[int32]{V: -rng.Int32(), Valid: some()},
			I64: int64(rng.Uint64()), F32: rng.Float32(), Seen: sql.Null[time.Time]{V: when(), Valid: some()}, Nanos: when(), Day: when(), Time: when(),
		},
		Char: rng.Int32N(0xD000), ID: uuid.UUID{0: byte(rng.Int()), 15: 1}, Geo: rng.Uint64N(1 << 35), Dec: sender.NewDecimal(rng.Int64N(2000)-1000, rng.IntN(5)),
	}
	if some() {
		r.Tag, r.F64 = new(fmt.Sprint("tag", rng.IntN(5))), new(rng.NormFloat64())
	}
	if some() {
		r.IP, r.Blob, r.Big = netip.AddrFrom4([4]byte{10, 0, 0, byte(rng.Int())}), make([]byte, rng.IntN(9)), big.NewInt(rng.Int64())
		r.A1, r.A2, r.A3 = make([]float64, rng.IntN(3)), [][]float64{{1, rng.Float64()}}, [][][]float64{{{rng.Float64()}, {2}}}
	}
	return r
}

func setByName(s *sender.Sender, r *fullRow, full bool) {
	s.Symbol("sym", r.Sym).BoolColumn("flag", r.Flag).ByteColumn("i8", r.I8).ShortColumn("i16", r.I16).Int64Column("i64", r.I64).
		Float32Column("f32", r.F32).TimestampNanosColumn("nanos", r.Nanos).DateColumn("day", r.Day)
	if r.Tag != nil {
		s.Symbol("tag", *r.Tag).Float64Column("f64", *r.F64)
	}
	if r.Text.Valid {
		s.StringColumn("text", r.Text.String)
	}
	if r.I32.Valid {
		s.Int32Column("i32", r.I32.V)
	}
	if r.Seen.Valid {
		s.TimestampColumn("seen", r.Seen.V)
	}
	if full {
		s.CharColumn("char", r.Char).UUIDColumn("id", r.ID).IPv4Column("ip", r.IP).BinaryColumn("blob", r.Blob).Long256Column("big", r.Big).
			GeohashColumn("geo", r.Geo, 35).DecimalColumn("dec", r.Dec).
			Float64Array1DColumn("a1", r.A1).Float64Array2DColumn("a2", r.A2).Float64Array3DColumn("a3", r.A3)
	}
}

func field[T any](rows []fullRow, get func(fullRow) T) (values []T) {
	for _, r := range rows {
		values = append(values, get(r))
	}
	return values
}

func asColumns(rows []fullRow, full bool) []sender.Column {
	type R = fullRow
	var tags []string
	noTag := field(rows, func(r R) bool { return r.Tag == nil })
	cols := []sender.Column{
		sender.Times(field(rows, func(r R) time.Time { return r.Time })),
		sender.Symbols("sym", field(rows, func(r R) string { return r.Sym })),
		sender.Strings("text", field(rows, func(r R) string { return r.Text.String })).WithNulls(field(rows, func(r R) bool { return !r.Text.Valid })),
		sender.Bools("flag", field(rows, func(r R) bool { return r.Flag })),
		sender.Int8s("i8", field(rows, func(r R) int8 { return r.I8 })),
		sender.Int16s("i16", field(rows, func(r R) int16 { return r.I16 })),
		sender.Int32s("i32", field(rows, func(r R) int32 { return r.I32.V })).WithNulls(field(rows, func(r R) bool { return !r.I32.Valid })),
		sender.Int64s("i64", field(rows, func(r R) int64 { return r.I64 })),
		sender.Float32s("f32", field(rows, func(r R) float32 { return r.F32 })),
		sender.Float64s("f64", field(rows, func(r R) float64 { return *cmp.Or(r.F64, new(0.0)) })).WithNulls(noTag),
		sender.Timestamps("seen", field(rows, func(r R) time.Time { return r.Seen.V })).WithNulls(field(rows, func(r R) bool { return !r.Seen.Valid })),
		sender.TimestampsNano("nanos", field(rows, func(r R) int64 { return r.Nanos.UnixNano() })),
		sender.Dates("day", field(rows, func(r R) time.Time { return r.Day })),
	}
	indexes := field(rows, func(r R) int32 {
		if r.Tag == nil {
			return -1
		}
		if !slices.Contains(tags, *r.Tag) {
			tags = append(tags, *r.Tag)
		}
		return int32(slices.Index(tags, *r.Tag))
	})
	if cols = append(cols, sender.SymbolIndexes("tag", tags, indexes)); !full {
		return cols
	}
	return append(cols,
		sender.Chars("char", field(rows, func(r R) rune { return r.Char })),
		sender.UUIDs("id", field(rows, func(r R) uuid.UUID { return r.ID })),
		sender.IPv4s("ip", field(rows, func(r R) netip.Addr { return r.IP })),
		sender.Binaries("blob", field(rows, func(r R) []byte { return r.Blob })),
		sender.Long256s("big", field(rows, func(r R) *big.Int { return r.Big })),
		sender.Geohashes("geo", field(rows, func(r R) uint64 { return r.Geo }), 35),
		sender.Decimals("dec", field(rows, func(r R) sender.Decimal { return r.Dec })),
		sender.Float64Arrays1D("a1", field(rows, func(r R) []float64 { return r.A1 })),
		sender.Float64Arrays2D("a2", field(rows, func(r R) [][]float64 { return r.A2 })),
		sender.Float64Arrays3D("a3", field(rows, func(r R) [][][]float64 { return r.A3 })),
	)
}

func mustTable[T any](t testing.TB, name string) *sender.Table[T] {
	table, err := sender.NewTable[T](name)
	require.NoError(t, err)
	return table
}

// One history of rows, some of them bad, goes to one table by name, and to
// another in chunks that take any of the three ways, under random limits.
func TestAllWaysOfWritingDeliverTheSameRows(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { compareWays(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func compareWays(t *testing.T, rng *rand.Rand) {
	limit := 2000 << rng.IntN(6)
	r := rig.InMemory(t, qwptest.WithMaxMessageSize(limit))
	for _, name := range []string{"named", "mixed"} {
		require.NoError(t, r.CreateTable(qwptest.Table{Name: name, Columns: []qwptest.Column{{Name: "dec", Type: qwp.TypeDecimal64, Scale: 4}}}))
	}
	w := tapWire(r)
	keys := []string{"", "auto_flush=off;", "auto_flush_rows=37;", "auto_flush_bytes=3k;"}[rng.IntN(4)]
	maxSymbols := []int{0, 50}[rng.IntN(2)]
	s := r.Connect(keys, func(c *config.Config) { c.MaxSymbols = maxSymbols })
	plain, whole := mustTable[plainRow](t, "mixed"), mustTable[fullRow](t, "mixed")
	byName := func(table string, rows []fullRow, full bool) (int, error) {
		for i := range rows {
			setByName(s.Table(table), &rows[i], full)
			if err := s.At(r.Ctx, rows[i].Time); err != nil {
				return i, err
			}
		}
		return len(rows), nil
	}

	taken := 0
	for range 12 {
		rows, full, nullShare := make([]fullRow, 1+rng.IntN(1<<rng.IntN(9))), rng.IntN(4) == 0, []float64{0, 0.3, 1}[rng.IntN(3)]
		for i := range rows {
			rows[i] = randomFullRow(rng, nullShare)
		}
		good, bad := len(rows), rng.IntN(len(rows))
		switch rng.IntN(9) {
		case 0:
			good, rows[bad].Sym = bad, "\xff"
		case 1:
			good, rows[bad].Time = bad, time.Time{}
		case 2:
			good, rows[bad].Text = bad, sql.NullString{String: strings.Repeat("x", limit), Valid: true}
		}
		n, err := byName("named", rows, full)
		require.Equal(t, good, n, err)
		switch way := rng.IntN(5); {
		case way == 0:
			n, err = byName("mixed", rows, full)
		case way <= 2:
			n, err = s.WriteColumns(r.Ctx, "mixed", asColumns(rows, full)...)
		case full:
			n, err = whole.Write(r.Ctx, s, rows...)
		default:
			n, err = plain.Write(r.Ctx, s, field(rows, func(r fullRow) plainRow { return r.plainRow })...)
		}
		require.Equal(t, good, n, err)
		require.Equal(t, good < len(rows), errors.Is(err, sender.ErrInvalidRow), err)
		if taken += n; rng.IntN(4) == 0 {
			require.NoError(t, s.Drain(r.Ctx))
		}
	}
	require.NoError(t, s.Drain(r.Ctx))

	tables := map[string][]qwp.Row{}
	requests := w.take()
	require.False(t, slices.ContainsFunc(requests, func(req qwptest.Request) bool { return req.Message.Flags&qwp.FlagDeferCommit != 0 }),
		"a frame was over the limit, and was cut")
	for _, req := range requests {
		for row := range req.Message.Rows() {
			tables[row.Table] = append(tables[row.Table], row)
		}
	}
	require.Len(t, tables["named"], taken)
	require.Len(t, tables["mixed"], taken)
	for i, want := range tables["named"] {
		got := tables["mixed"][i]
		differs := func(f qwp.Field) bool { return !f.Value.Equal(got.Get(f.Name)) }
		if len(want.Fields) != len(got.Fields) || !want.Timestamp.Equal(got.Timestamp) || slices.ContainsFunc(want.Fields, differs) {
			t.Fatalf("row %d:\n%v\n%v", i, want, got)
		}
	}
}

func TestWriteColumnsNamesTheFault(t *testing.T) {
	tapped(t, "", func(t *testing.T, r *rig.Rig, s *sender.Sender, w *wiretap) {
		six, indexes := []int64{1, 2, 3, 4, 5, 6}, []int32{0, 0, 0, 0, 0, 1}
		taken := 0
		for _, c := range []struct {
			n    int
			says string
			cols []sender.Column
		}{
			{0, `column "b" has 2 values and column "a" has 6, so row 2`, []sender.Column{sender.Int64s("a", six), sender.Int64s("b", six[:2])}},
			{0, `column "a" has 6 values and 1 null marks`, []sender.Column{sender.Int64s("a", six).WithNulls([]bool{true})}},
			{0, `1 arrays and 0 shapes`, []sender.Column{sender.Float64Arrays("a", nil, [][]float64{{1}})}},
			{0, `column "A": it is given twice`, []sender.Column{sender.Int64s("a", six), sender.Int64s("A", six)}},
			{0, `timestamp is given twice`, []sender.Column{sender.TimesMicro(six), sender.TimesNano(six)}},
			{0, `empty`, []sender.Column{sender.TimestampsMicro("", six)}},
			{0, `zero value`, []sender.Column{{}}},
			{0, `no columns`, nil},
			{5, `row 5: qferry: invalid row: table "t", column "s": index 1 is beyond`, []sender.Column{sender.SymbolIndexes("s", []string{"x"}, indexes)}},
			{4, `row 4: qferry: invalid row: table "t": the designated timestamp`, []sender.Column{sender.TimesNano([]int64{1, 2, 3, 4, math.MaxInt64})}},
		} {
			n, err := s.WriteColumns(r.Ctx, "t", c.cols...)
			require.ErrorIs(t, err, sender.ErrInvalidRow)
			require.ErrorContains(t, err, c.says)
			require.Equal(t, c.n, n)
			taken += n
		}
		_, err := s.Table("t").WriteColumns(r.Ctx, "t", sender.Int64s("a", six))
		require.ErrorContains(t, err, "has not been ended")
		require.NoError(t, s.At(r.Ctx, noon), "the half-built row is still there")
		require.NoError(t, s.Drain(r.Ctx))
		require.Len(t, w.rows(), taken+1)
	})
}

func TestLongCallFlushesAtMaxBufSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.InMemory(t, qwptest.WithoutRows())
		s := r.Connect("auto_flush=off;max_buf_size=64k;")
		values := make([]int64, 100_000)
		n, err := s.WriteColumns(r.Ctx, "long", sender.Int64s("v", values), sender.TimesMicro(values))
		require.NoError(t, err)
		require.Equal(t, len(values), n)
		require.Greater(t, s.Stats().RowsPublished, int64(n-(64<<10)/16))
		require.NoError(t, s.Drain(r.Ctx))
		require.Equal(t, n, r.RowCount("long"))
	})
}

type (
	venue    string
	stamp    time.Time
	location struct {
		Lat float64 `qdb:"lat"`
	}
)

func TestStructFields(t *testing.T) {
	type row struct {
		*location
		Venue    venue `qdb:"venue,symbol"`
		Untagged int
		U8       uint8         `qdb:"u8"`
		U64      uint64        `qdb:"u64"`
		Wait     time.Duration `qdb:"wait"`
		Price    string        `qdb:"price,decimal"`
		Deep     **int16       `qdb:"deep"`
		ID       uuid.NullUUID `qdb:"id"`
		Left     chan int      `qdb:"-"`
		hidden   string
		At       stamp `qdb:",timestamp_ns"`
	}
	tapped(t, "", func(t *testing.T, r *rig.Rig, s *sender.Sender, w *wiretap) {
		rows := []*row{
			{location: &location{1.5}, Venue: "x", Untagged: -1, U8: 255, U64: math.MaxInt64, Wait: 7, Price: "1.50", Deep: new(new(int16(3))), hidden: "h", At: stamp(noon)},
			{Price: "2.25", Deep: new(*int16), At: stamp(noon)},
			{Price: "3", U64: math.MaxInt64 + 1, At: stamp(noon)},
		}
		n, err := mustTable[*row](t, "t").Write(r.Ctx, s, rows...)
		require.Equal(t, 2, n)
		require.ErrorContains(t, err, `row 2: qferry: invalid row: table "t", column "u64"`)
		_, err = mustTable[*row](t, "t").Write(r.Ctx, s, nil, nil, nil, nil, nil)
		require.ErrorIs(t, err, sender.ErrInvalidRow)

		require.NoError(t, s.Drain(r.Ctx))
		got := w.rows()
		require.Len(t, got, 2)
		require.Equal(t, map[string]string{
			"lat": "DOUBLE 1.5", "venue": "SYMBOL x", "Untagged": "LONG -1", "u8": "SHORT 255", "u64": "LONG 9223372036854775807",
			"wait": "LONG 7", "price": "DECIMAL256 1.50", "deep": "SHORT 3",
		}, typedFields(got[0]))
		require.Equal(t, noon.UnixNano(), got[0].Timestamp.Int64())
		require.True(t, got[1].Get("lat").IsNull() && got[1].Get("deep").IsNull())
	})
}

func tableError[T any]() error {
	_, err := sender.NewTable[T]("t")
	return err
}

type selfish struct{ *selfish }

func TestNewTableNamesTheField(t *testing.T) {
	for says, err := range map[string]error{
		"int is not a struct": tableError[int](),
		"has 0 columns":       tableError[struct{}](),
		"embeds itself":       tableError[selfish](),
		"field M: no column holds a map[string]int": tableError[struct{ M map[string]int }](),
		`field N: option "symbol" does not suit a int`: tableError[struct {
			N int `qdb:"n,symbol"`
		}](),
		`field S: option "sybmol" is not one of`: tableError[struct {
			S string `qdb:"s,sybmol"`
		}](),
		`field S: column "a.b"`: tableError[struct {
			S string `qdb:"a.b"`
		}](),
		`field LAT: field location.Lat is column "LAT" already`: tableError[struct {
			location
			LAT float32
		}](),
		"field B: field A is the designated timestamp already": tableError[struct {
			A, B time.Time `qdb:",timestamp"`
		}](),
		"field s: it has a tag, but is not exported": tableError[struct {
			s string `qdb:"s"`
		}](),
		"field G: a geohash has 1 to 60 bits": tableError[struct {
			G uint64 `qdb:"g,geohash=61"`
		}](),
	} {
		require.ErrorContains(t, err, says)
	}
	_, err := sender.NewTable[location]("a/b")
	require.ErrorContains(t, err, `table "a/b"`)
}

func TestDecimal64s(t *testing.T) {
	const most = 999_999_999_999_999_999
	r := rig.New(t)
	w, s := tapWire(r), r.Connect("")
	values, nulls := []int64{150, -most, 0, most, 7, most + 1}, []bool{4: true, 5: false}
	n, err := s.WriteColumns(r.Ctx, "d", sender.Decimal64s("v", values, 2).WithNulls(nulls), sender.TimesMicro(rig.Range(0, 6)))
	require.ErrorContains(t, err, `row 5: qferry: invalid row: table "d", column "v": the decimal has too many digits`)
	require.Equal(t, 5, n)
	for _, scale := range []int{-1, 19, 258} {
		n, err = s.WriteColumns(r.Ctx, "d", sender.Decimal64s("v", make([]int64, 6), scale))
		require.ErrorIs(t, err, sender.ErrInvalidRow)
		require.Zero(t, n)
	}
	require.NoError(t, s.Drain(r.Ctx))
	rows := w.rows()
	require.Len(t, rows, 5)
	for i, want := range []string{"1.50", "-9999999999999999.99", "0.00", "9999999999999999.99"} {
		require.Equal(t, qwp.TypeDecimal64, rows[i].Get("v").Type())
		require.Equal(t, want, rows[i].Get("v").String())
	}
	require.True(t, rows[4].Get("v").IsNull())
}
