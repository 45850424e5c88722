package sender_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/sender"
)

// behindPointers returns a pointer, depth deep, to a copy of v.
func behindPointers(v any, depth int) any {
	value := reflect.ValueOf(v)
	for range depth {
		pointer := reflect.New(value.Type())
		pointer.Elem().Set(value)
		value = pointer
	}
	return value.Interface()
}

// An anyWriter writes each value to a new table, so that the server converts nothing.
type anyWriter struct {
	*rig.Rig
	s *sender.Sender
}

func newAnyWriter(t *testing.T) anyWriter {
	rig.OnlyQWP(t, "every type")
	r := rig.New(t)
	return anyWriter{r, r.Connect("")}
}

// stored returns what the server has for the column v that set fills.
func (w anyWriter) stored(set func(*sender.Sender)) qwp.Value {
	w.T.Helper()
	table := uuid.NewString()
	set(w.s.Table(table))
	require.NoError(w.T, w.s.At(w.Ctx, noon))
	require.NoError(w.T, w.s.Drain(w.Ctx))
	rows := w.Rows(table)
	require.Len(w.T, rows, 1)
	return rows[0].Get("v")
}

func (w anyWriter) storedAny(v any) qwp.Value {
	w.T.Helper()
	return w.stored(func(s *sender.Sender) { s.AnyColumn("v", v) })
}

func TestAnyColumnAgreesWithTheSetters(t *testing.T) {
	type (
		label    string
		port     uint16
		instant  time.Time
		readings []float64
	)
	id, addr := uuid.New(), netip.MustParseAddr("10.1.2.3")
	price := sender.NewDecimal(-1250, 2)
	w := newAnyWriter(t)
	for _, c := range []struct {
		values []any
		set    func(*sender.Sender)
	}{
		{[]any{"é", label("é"), sql.NullString{String: "é", Valid: true}}, func(s *sender.Sender) { s.StringColumn("v", "é") }},
		{[]any{true}, func(s *sender.Sender) { s.BoolColumn("v", true) }},
		{[]any{int8(-8)}, func(s *sender.Sender) { s.ByteColumn("v", -8) }},
		{[]any{int16(255), uint8(255)}, func(s *sender.Sender) { s.ShortColumn("v", 255) }},
		{[]any{int32(65535), uint16(65535), port(65535)}, func(s *sender.Sender) { s.Int32Column("v", 65535) }},
		{[]any{uint32(math.MaxUint32), uint(math.MaxUint32)}, func(s *sender.Sender) { s.Int64Column("v", math.MaxUint32) }},
		{[]any{uint64(math.MaxInt64)}, func(s *sender.Sender) { s.Int64Column("v", math.MaxInt64) }},
		{[]any{-1000, int64(-1000), -time.Microsecond, sql.Null[*int]{V: new(-1000), Valid: true}}, func(s *sender.Sender) { s.Int64Column("v", -1000) }},
		{[]any{float32(0.1)}, func(s *sender.Sender) { s.Float32Column("v", 0.1) }},
		{[]any{0.1, json.Number("0.1")}, func(s *sender.Sender) { s.Float64Column("v", 0.1) }},
		{[]any{noon, instant(noon)}, func(s *sender.Sender) { s.TimestampColumn("v", noon) }},
		{[]any{id, [16]byte(id), uuid.NullUUID{UUID: id, Valid: true}}, func(s *sender.Sender) { s.UUIDColumn("v", id) }},
		{[]any{addr}, func(s *sender.Sender) { s.IPv4Column("v", addr) }},
		{[]any{[]byte("\xff"), json.RawMessage("\xff")}, func(s *sender.Sender) { s.BinaryColumn("v", []byte("\xff")) }},
		{[]any{big.NewInt(7), *big.NewInt(7)}, func(s *sender.Sender) { s.Long256Column("v", big.NewInt(7)) }},
		{[]any{price}, func(s *sender.Sender) { s.DecimalColumn("v", price) }},
		{[]any{[]float64{1, 2}, readings{1, 2}}, func(s *sender.Sender) { s.Float64Array1DColumn("v", []float64{1, 2}) }},
		{[]any{[][]float64{{1}, {2}}, []readings{{1}, {2}}}, func(s *sender.Sender) { s.Float64Array2DColumn("v", [][]float64{{1}, {2}}) }},
		{[]any{[][][]float64{{{1, 2}}}}, func(s *sender.Sender) { s.Float64Array3DColumn("v", [][][]float64{{{1, 2}}}) }},
	} {
		want := w.stored(c.set)
		require.False(t, want.IsNull())
		for _, v := range c.values {
			for _, depth := range []int{0, 1, 20} {
				assert.Equal(t, want, w.storedAny(behindPointers(v, depth)), "%T behind %d pointers", v, depth)
			}
		}
	}
}

func TestAnyColumnNulls(t *testing.T) {
	w := newAnyWriter(t)
	for _, v := range []any{
		nil, (*int)(nil), new((*string)(nil)), (*json.Number)(nil), new((*json.Number)(nil)), (*big.Int)(nil), (*time.Time)(nil),
		[]byte(nil), []float64(nil), netip.Addr{}, sql.NullInt64{Int64: 1}, &sql.Null[string]{V: "x"},
	} {
		assert.True(t, w.storedAny(v).IsNull(), "%T", v)
	}
}

func TestAnyColumnKeepsEveryDigitOfAJSONNumber(t *testing.T) {
	w := newAnyWriter(t)
	for number, want := range map[json.Number]qwp.Value{
		"0":                     qwp.LongValue(0),
		"-9007199254740993":     qwp.LongValue(-9007199254740993),
		"0.0":                   qwp.DoubleValue(0),
		"-12.50":                qwp.DoubleValue(-12.5),
		"1E3":                   qwp.DoubleValue(1000),
		"1e300":                 qwp.DoubleValue(1e300),
		"0.10000000000000001":   qwp.DoubleValue(0.1),
		"5.684341886080802e-14": qwp.DoubleValue(0x1p-44), // its shortest form is not its nearest
	} {
		assert.Equal(t, want, w.storedAny(number), number)
	}
	for _, number := range []json.Number{"9223372036854775808", "-9223372036854775808", "9007199254740993.0", "0.10000000000000000001"} {
		got := w.storedAny(number)
		assert.Equal(t, qwp.TypeDecimal256, got.Type(), number)
		assert.Equal(t, number.String(), got.String())
	}
}

func TestAnyColumnBadValuesFailAlone(t *testing.T) {
	type endless *endless
	r := rig.New(t)
	s := r.Connect("")
	r.Write(s, 0, 1)
	for _, c := range []struct {
		value any
		want  string
	}{
		{uint64(math.MaxInt64 + 1), "9223372036854775808 is too large for a LONG"},
		{map[string]any{}, "no column holds a map[string]interface {}"},
		{[]int{1}, "no column holds a []int"},
		{struct{ P *int }{}, "no column holds a struct { P *int }"},
		{errors.New("x"), "no column holds a *errors.errorString"},
		{(*complex128)(nil), "no column holds a *complex128"},
		{endless(nil), "no column holds a sender_test.endless"},
		{[][]float64{{1}, {}}, "ragged"},
		{"\xff", "UTF-8"},
		{json.Number(""), "not a decimal number"},
		{json.Number("NaN"), "not a decimal number"},
		{json.Number("0x1.0p0"), "not a decimal number"},
		{json.Number("1e400"), "more than 76 digits"},
		{json.Number("1e-400"), "more than 76 digits"},
	} {
		err := s.Table(rig.Table).AnyColumn("v", c.value).AtNow(r.Ctx)
		require.ErrorIs(t, err, sender.ErrInvalidRow, "%T", c.value)
		assert.ErrorContains(t, err, `column "v"`)
		assert.ErrorContains(t, err, c.want)
	}
	r.Write(s, 1, 2)
	require.NoError(t, s.Drain(r.Ctx))
	assert.Equal(t, rig.Range(0, 2), r.IDs())
}

func TestCleanColumnName(t *testing.T) {
	r := rig.New(t)
	s := r.Connect("")
	for name, want := range map[string]string{
		"http.method":            "http_method",
		"X-Request-ID":           "X_Request_ID",
		"Load (%)":               "Load_pct",
		"größe in m":             "größe in m",
		"a\xffb":                 "ab",
		"":                       "_",
		"...":                    "_",
		strings.Repeat("é", 100): strings.Repeat("é", 63),
	} {
		got := sender.CleanColumnName(name)
		assert.Equal(t, want, got)
		assert.NoError(t, s.Table("names").AnyColumn(got, 1).AtNow(r.Ctx))
	}
}
