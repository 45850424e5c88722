package qwp_test

import (
	"math"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qwp"
)

func must(v qwp.Value, err error) qwp.Value {
	if err != nil {
		panic(err)
	}
	return v
}

func decimal(t qwp.Type, text string) qwp.Value {
	d, err := qwp.ParseDecimal(text)
	if err != nil {
		panic(err)
	}
	return must(qwp.DecimalValue(t, d))
}

const someUUID = "01234567-89ab-cdef-fedc-ba9876543210"

// samples has every type, each value with its text.
var samples = []struct {
	value qwp.Value
	text  string
}{
	{qwp.BoolValue(true), "true"},
	{qwp.BoolValue(false), "false"},
	{qwp.ByteValue(-128), "-128"},
	{qwp.ShortValue(-300), "-300"},
	{qwp.IntValue(math.MinInt32), "-2147483648"},
	{qwp.LongValue(math.MaxInt64), "9223372036854775807"},
	{qwp.FloatValue(0.1), "0.1"},
	{qwp.DoubleValue(1234567890.5), "1234567890.5"},
	{qwp.DoubleValue(1e300), "1e+300"},
	{qwp.DoubleValue(math.NaN()), "NaN"},
	{qwp.SymbolValue("日本"), "日本"},
	{qwp.SymbolValue(""), ""},
	{qwp.VarcharValue("a\xffb"), "a\xffb"},
	{qwp.VarcharValue(""), ""},
	{qwp.BinaryValue([]byte{0, 255}), "0x00ff"},
	{qwp.CharValue('é'), "é"},
	{qwp.CharValue(0xD83D), `\ud83d`},
	{qwp.DateValue(-1), "1969-12-31T23:59:59.999Z"},
	{qwp.TimestampValue(1), "1970-01-01T00:00:00.000001Z"},
	{qwp.TimestampNanosValue(1), "1970-01-01T00:00:00.000000001Z"},
	{qwp.UUIDValue(uuid.MustParse(someUUID)), someUUID},
	{qwp.Long256Value([4]uint64{1, 0, 0, 1 << 63}), "0x8" + strings.Repeat("0", 62) + "1"},
	{must(qwp.IPv4Value(netip.MustParseAddr("200.2.3.4"))), "200.2.3.4"},
	{must(qwp.GeohashValue(0xF5, 5)), "10101"},
	{must(qwp.GeohashValue(0xFF, 8)), "11111111"},
	{must(qwp.GeohashValue(math.MaxUint64, 60)), strings.Repeat("1", 60)},
	{decimal(qwp.TypeDecimal64, "-0.05"), "-0.05"},
	{decimal(qwp.TypeDecimal64, "999999999999999999"), "999999999999999999"},
	{decimal(qwp.TypeDecimal128, "1.500"), "1.500"},
	{decimal(qwp.TypeDecimal128, "-7"), "-7"},
	{decimal(qwp.TypeDecimal256, "-"+strings.Repeat("9", 76)), "-" + strings.Repeat("9", 76)},
	{must(qwp.DoubleArrayValue([]int{2, 2}, []float64{1, 2.5, 3, 4})), "[[1,2.5],[3,4]]"},
	{must(qwp.DoubleArrayValue([]int{0}, nil)), "[]"},
	{must(qwp.DoubleArrayValue([]int{2e9, 2e9, 0}, nil)), "[](2000000000x2000000000x0)"},
	{must(qwp.LongArrayValue([]int{2}, []int64{-1, 2})), "[-1,2]"},
}

func TestValueText(t *testing.T) {
	for i, s := range samples {
		assert.Equal(t, s.text, s.value.String())
		for j, other := range samples {
			assert.Equal(t, i == j, s.value.Equal(other.value), "%v and %v", s.value, other.value)
		}
		parsed, err := qwp.ParseType(strings.ToLower(s.value.Type().String()))
		require.NoError(t, err)
		assert.Equal(t, s.value.Type(), parsed)
	}
	assert.Equal(t, "null", qwp.Value{}.String())
	assert.True(t, decimal(qwp.TypeDecimal64, "1.5").Equal(decimal(qwp.TypeDecimal64, "1.50")))
	_, err := qwp.ParseType("")
	assert.Error(t, err)
}

func TestAccessors(t *testing.T) {
	assert.Equal(t, time.Unix(1, 2000).UTC(), qwp.TimestampValue(1_000_002).Time())
	assert.Equal(t, [4]uint64{1, 2, 3, 4}, qwp.Long256Value([4]uint64{1, 2, 3, 4}).Long256())
	shape, elems := must(qwp.LongArrayValue([]int{1, 2}, []int64{5, 6})).LongArray()
	assert.Equal(t, []int{1, 2}, shape)
	assert.Equal(t, []int64{5, 6}, elems)

	for _, s := range samples { // of all the accessors, only one answers
		v := s.value
		_, bits := v.Geohash()
		doubles, _ := v.Array()
		longs, _ := v.LongArray()
		answers := 0
		for _, answered := range []bool{
			v.Bool(), v.Int64() != 0 && v.Type() != qwp.TypeChar, v.Float64() != 0, v.Text() != "", v.Bytes() != nil,
			v.UUID() != [16]byte{}, v.Long256() != [4]uint64{}, v.IPv4().IsValid(), bits != 0,
			v.Decimal() != qwp.Decimal{}, doubles != nil, longs != nil,
		} {
			if answered {
				answers++
			}
		}
		assert.Equal(t, s.text != "" && s.text != "false", answers == 1, "%v", v)
	}
}

func TestBadValues(t *testing.T) {
	refused := func(v qwp.Value, err error) {
		t.Helper()
		assert.Error(t, err)
		assert.True(t, v.IsNull())
	}
	refused(qwp.IPv4Value(netip.IPv6Loopback()))
	refused(qwp.GeohashValue(0, 0))
	refused(qwp.GeohashValue(0, 61))
	refused(qwp.DecimalValue(qwp.TypeLong, qwp.Decimal{}))
	refused(qwp.DecimalValue(qwp.TypeDecimal64, qwp.NewDecimal(1e18, 0)))
	refused(qwp.DecimalValue(qwp.TypeDecimal64, qwp.NewDecimal(1, 19)))
	refused(qwp.DecimalValue(qwp.TypeDecimal256, qwp.NewDecimal(1, -1)))
	refused(qwp.DoubleArrayValue(nil, []float64{1}))
	refused(qwp.DoubleArrayValue([]int{-1, -1}, []float64{1}))
	refused(qwp.DoubleArrayValue([]int{1 << 16, 1 << 16, 1 << 16, 1 << 16}, nil))
}

func TestParseDecimal(t *testing.T) {
	for text, want := range map[string]string{
		"0": "0", "-0.0": "0.0", "+.5": "0.5", "5.": "5", "-12.50": "-12.50", "1.2e-7": "0.00000012", "12E+3": "12000",
		"0e999": "0", "1e75": "1" + strings.Repeat("0", 75), strings.Repeat("0", 100) + "7": "7",
		"1e-76": "0." + strings.Repeat("0", 75) + "1",
	} {
		d, err := qwp.ParseDecimal(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, d.String())
	}
	for _, text := range []string{"", "-", ".", "-+1", "1.2.3", "1e", "e1", "1e1.5", " 1", "1_0", "NaN", "1e76", "1e-77", "1e99999999999", strings.Repeat("1", 77)} {
		_, err := qwp.ParseDecimal(text)
		assert.Error(t, err, text)
	}
	var d qwp.Decimal
	assert.Zero(t, testing.AllocsPerRun(10, func() { d, _ = qwp.ParseDecimal("-1.25e1") }))
	assert.Equal(t, qwp.NewDecimal(-125, 1), d)
	assert.Equal(t, [4]uint64{1<<64 - 125, math.MaxUint64, math.MaxUint64, math.MaxUint64}, d.Words())
	assert.NoError(t, qwp.NewDecimal(1, 76).Err())
	assert.Error(t, qwp.NewDecimal(1, 77).Err())
}

func FuzzParseDecimal(f *testing.F) {
	for _, seed := range []string{"-12.50", "1.2e-7", "9e75", ".0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := qwp.ParseDecimal(text)
		if err != nil {
			return
		}
		want, ok := new(big.Rat).SetString(text)
		require.True(t, ok)
		require.Equal(t, want.FloatString(d.Scale()), must(qwp.DecimalValue(qwp.TypeDecimal256, d)).String())
	})
}
