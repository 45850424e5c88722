package peers

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

const (
	sampleRows      = 6000
	sampleFrameRows = 1000
	sampleRunRows   = 250 // in a row for one table, so that a frame has several
)

// A sample is a column, and the values that it goes through.
type sample struct {
	column qwptest.Column
	values []qwp.Value
}

func sampleOf[T any](name string, value func(T) qwp.Value, values ...T) sample {
	s := sample{column: qwptest.Column{Name: name, Type: value(values[0]).Type()}}
	for _, v := range values {
		s.values = append(s.values, value(v))
	}
	return s
}

// samples has every type that a table can hold. The lowest INT and LONG are left out, as they mean null.
func samples() []sample {
	texts := []string{"plain", "", " a,b=c \"d\" \\e\\", "tab\tline\nreturn\r", "é世界", strings.Repeat("long ", 60)}
	manySymbols := make([]string, 701) // enough for ids of two bytes, and new ones in later frames
	for i := range manySymbols {
		manySymbols[i] = fmt.Sprint("host-", i)
	}
	return []sample{
		sampleOf("symbol", qwp.SymbolValue, texts...),
		sampleOf("host", qwp.SymbolValue, manySymbols...),
		sampleOf("nul", qwp.SymbolValue, "\x00", "a\x00b"),
		sampleOf("emoji", qwp.VarcharValue, "🚢", "a🚢b"),
		sampleOf("varchar", qwp.VarcharValue, append(texts, "a\x00b")...),
		sampleOf("binary", qwp.BinaryValue, []byte{0, 1, 0xFF}, []byte{}, []byte(strings.Repeat("\x80", 300))),
		sampleOf("boolean", qwp.BoolValue, true, false, true),
		sampleOf("byte", qwp.ByteValue, math.MinInt8, -1, 0, 1, math.MaxInt8),
		sampleOf("short", qwp.ShortValue, math.MinInt16, -1, 0, 258, math.MaxInt16),
		sampleOf("int", qwp.IntValue, math.MinInt32+1, -1, 0, 0x01020304, math.MaxInt32),
		sampleOf("long", qwp.LongValue, math.MinInt64+1, -1, 0, 0x0102030405060708, math.MaxInt64),
		sampleOf("float", qwp.FloatValue, -math.MaxFloat32, 0, 0.1, math.SmallestNonzeroFloat32, float32(math.Inf(1)), float32(math.NaN())),
		sampleOf("double", qwp.DoubleValue, -math.MaxFloat64, math.Copysign(0, -1), 0.1, math.SmallestNonzeroFloat64, math.Inf(-1), math.NaN()),
		sampleOf("char", qwp.CharValue, 'a', 'é', '世', 0xFFFF),
		sampleOf("date", qwp.DateValue, 0, -1, 1_700_000_000_123, 253_402_300_799_999),
		sampleOf("micros", qwp.TimestampValue, 0, 1, 1_700_000_000_123_456, 253_402_300_799_999_999),
		sampleOf("nanos", qwp.TimestampNanosValue, 0, 1, 1_700_000_000_123_456_789, math.MaxInt64),
		sampleOf("before1970", qwp.TimestampValue, -1, -1000, -2001, -62_135_596_800_000_000),
		sampleOf("ipv4", ipv4Value, "1.2.3.4", "0.0.0.1", "255.255.255.255"),
		sampleOf("uuid", uuidValue, "00112233-4455-6677-8899-aabbccddeeff", uuid.Nil.String(), uuid.Max.String()),
		sampleOf("long256", qwp.Long256Value, [4]uint64{1, 2, 3, 4}, [4]uint64{}, [4]uint64(slices.Repeat([]uint64{math.MaxUint64}, 4))),
		geohashes(1), geohashes(20), geohashes(40), geohashes(60),
		decimals("decimal64", qwp.TypeDecimal64, 18, 2),
		decimals("decimal128", qwp.TypeDecimal128, 38, 10),
		decimals("decimal256", qwp.TypeDecimal256, 76, 0),
		arrays("vector", 1, arrayValue([]int{3}, 1, -2.5, math.MaxFloat64), arrayValue([]int{0}), arrayValue([]int{1}, math.NaN())),
		arrays("matrix", 2, arrayValue([]int{2, 3}, 1, 2, 3, 4, 5, 6), arrayValue([]int{2, 3}, 0, -1, 0.1, 1e300, -1e-300, 7)),
	}
}

func ipv4Value(text string) qwp.Value { return must(qwp.IPv4Value(netip.MustParseAddr(text))) }
func uuidValue(text string) qwp.Value { return qwp.UUIDValue(uuid.MustParse(text)) }

func arrayValue(shape []int, elements ...float64) qwp.Value {
	return must(qwp.DoubleArrayValue(shape, elements))
}

func arrays(name string, rank int, values ...qwp.Value) sample {
	return sample{qwptest.Column{Name: name, Type: qwp.TypeDoubleArray, Rank: rank}, values}
}

// geohashes leaves out the hash of all ones, which at some precisions means null.
func geohashes(bits int) sample {
	value := func(hash uint64) qwp.Value { return must(qwp.GeohashValue(hash, bits)) }
	s := sampleOf(fmt.Sprint("geohash", bits), value, 0, 0x0123456789ABCDEF, math.MaxUint64-1)
	s.column.Bits = bits
	return s
}

func decimals(name string, t qwp.Type, digits, scale int) sample {
	value := func(unscaled string) qwp.Value {
		return must(qwp.DecimalValue(t, must(qwp.ParseDecimal(fmt.Sprintf("%se-%d", unscaled, scale)))))
	}
	nines := strings.Repeat("9", digits)
	s := sampleOf(name, value, "12345", "0", "-1", nines, "-"+nines)
	s.column.Scale = scale
	return s
}

// sampleTables differ in their share of nulls, and in how regular their times are.
var sampleTables = []struct {
	name      string
	nullShare float64
	jitter    int64 // in microseconds
}{
	{"full", 0, 1},
	{"holes", 0.3, 5000},
	{"hollow", 0.995, 1 << 40},
}

// sampleSheet returns rows of all the samples that a peer can write.
func sampleSheet(p peer) sheet {
	chosen := slices.DeleteFunc(samples(), func(s sample) bool { return slices.Contains(p.lacks, s.column.Name) })
	columns := []qwptest.Column{}
	for _, s := range chosen {
		columns = append(columns, s.column)
	}
	columns = append(columns, qwptest.Column{Name: "id", Type: qwp.TypeLong}) // never null, so that no row is empty
	return sheet{columns, sampleRows, func(i int) row {
		rng := rand.New(rand.NewPCG(uint64(i), 1))
		table := sampleTables[i/sampleRunRows%len(sampleTables)]
		values := make([]qwp.Value, len(chosen))
		for j, s := range chosen {
			if rng.Float64() >= table.nullShare {
				values[j] = s.values[i%len(s.values)]
			}
		}
		micros := 1_700_000_000_000_000 + 1000*int64(i) + rng.Int64N(table.jitter)
		return row{table.name, micros, append(values, qwp.LongValue(int64(i)))}
	}}
}
