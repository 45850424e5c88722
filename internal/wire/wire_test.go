package wire_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/wire"
)

func unhex(t testing.TB, s string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	require.NoError(t, err)
	return b
}

func message(flags byte, tables int, payload []byte) []byte {
	msg := append(wire.AppendHeader(nil, flags, tables), payload...)
	wire.Finish(msg)
	return msg
}

// threeBlocks has a delta of "x" and "yz", and 3, 0 and 300 rows. The last
// block stops after its header.
func threeBlocks(t testing.TB) []byte {
	return message(wire.FlagDelta|wire.FlagGorilla, 3, unhex(t, `05 02 0178 02797a
		0161 03 02 017309 000a  01fa 8001 05  00 01 0100000000000000 0200000000000000 0500
		0162 00 00
		0161 ac02 01`))
}

func TestHead(t *testing.T) {
	msg := threeBlocks(t)
	for _, b := range [][]byte{msg, msg[:wire.HeaderSize], append(slices.Clone(msg), 0)} {
		size, ok := wire.Size(b)
		assert.True(t, ok)
		assert.Equal(t, len(msg), size)
	}
	h, err := wire.ParseHead(msg)
	require.NoError(t, err)
	assert.Equal(t, wire.Head{Flags: 0x0C, Tables: 3, DeltaStart: 5, DeltaCount: 2, Delta: []byte("\x01x\x02yz"), Blocks: msg[19:]}, h)
	names, err := wire.TableNames(h)
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "b"}, names)

	var rows int64
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		h, _ := wire.ParseHead(msg)
		rows, err = wire.CountRows(h)
	}))
	require.NoError(t, err)
	assert.EqualValues(t, 303, rows)

	for whole := h.Blocks; len(h.Blocks) > 0; {
		h.Blocks = h.Blocks[:len(h.Blocks)-1]
		_, err := wire.CountRows(h)
		assert.Error(t, err, "%d of %d bytes", len(h.Blocks), len(whole))
	}
}

func TestBadHead(t *testing.T) {
	for _, tc := range []struct {
		hex, want string
		sized     bool
	}{
		{"51575031 01 00 0000 000000", "too few", false},
		{"51575032 01 00 0000 00000000", "magic", false},
		{"51575031 02 00 0000 00000000", "version", false},
		{"51575031 01 00 0000 ffffffff", "claims", false},
		{"51575031 01 00 0000 00000000 00", "claims", true},
		{"51575031 01 08 0000 00000000", "truncated", true},
		{"51575031 01 08 0000 04000000 00 01 05 61", "truncated", true},
		{"51575031 01 08 0000 05000000 80897a 01 00", "limit", true},
		{"51575031 01 08 0000 0b000000 ffffffffffffffffffff01", "overflows", true},
	} {
		_, err := wire.ParseHead(unhex(t, tc.hex))
		assert.ErrorContains(t, err, tc.want, tc.hex)
		_, ok := wire.Size(unhex(t, tc.hex))
		assert.Equal(t, tc.sized, ok, tc.hex)
	}
}

func FuzzHead(f *testing.F) {
	f.Add(byte(0x0C), uint16(3), threeBlocks(f)[wire.HeaderSize:])
	f.Fuzz(func(t *testing.T, flags byte, tables uint16, payload []byte) {
		h, err := wire.ParseHead(message(flags, int(tables), payload))
		if err != nil {
			return
		}
		rows, rowsErr := wire.CountRows(h)
		_, namesErr := wire.TableNames(h)
		require.Equal(t, rowsErr, namesErr)
		require.LessOrEqual(t, rows, int64(tables)*wire.MaxRows)
	})
}

func plain(values ...int64) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, values)
	return b
}

func TestGorillaBits(t *testing.T) {
	for change, want := range map[int64]string{
		0: "00", 1: "0500", -1: "fd01", 63: "fd00", -64: "0101", 64: "0302", -256: "0308",
		256: "0710", -2048: "0780", 2048: "0f80000000", math.MinInt32: "0f00000008",
	} {
		assert.Equal(t, want, hex.EncodeToString(wire.AppendTimestamps(nil, plain(0, 0, change))[17:]), "change %d", change)
	}
	assert.Equal(t, slices.Concat([]byte{1}, plain(1000, 2000), unhex(t, "0af41f10")),
		wire.AppendTimestamps(nil, plain(1000, 2000, 3000, 4001, 5001, 6065)))
	for _, p := range [][]byte{nil, plain(1, 2), plain(0, 0, math.MaxInt32+1), plain(0, 0, math.MinInt32-1)} {
		assert.Equal(t, append([]byte{0}, p...), wire.AppendTimestamps(nil, p))
	}
}

// checkTimestamps encodes in place, between guard bytes, and reads it all back.
func checkTimestamps(t *testing.T, p []byte) {
	room := bytes.Repeat([]byte{0xEE}, 2+1+len(p)+16)
	out := wire.AppendTimestamps(room[:2], p)
	require.Same(t, &room[0], &out[0])
	require.LessOrEqual(t, len(out), 2+1+len(p))
	require.Equal(t, bytes.Repeat([]byte{0xEE}, 16), room[2+1+len(p):])
	require.False(t, slices.ContainsFunc(room[len(out):], func(b byte) bool { return b != 0 && b != 0xEE }), "scratch bytes remain")

	room[1] = 0 // no bitmap
	r := wire.Reader{Rest: room[1:]}
	c := r.Column(wire.Timestamp, len(p)/8, wire.FlagGorilla)
	require.NoError(t, r.Err)
	require.Len(t, r.Rest, len(room)-len(out))
	got := c.Values
	if c.Gorilla {
		var g wire.GorillaReader
		got = nil
		for range c.Count {
			got = binary.LittleEndian.AppendUint64(got, uint64(g.Next(c.Values)))
		}
	}
	require.True(t, bytes.Equal(p, got))
}

func TestGorillaRoundTrip(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		values := make([]int64, rng.IntN(300))
		v, delta, calm, spread := int64(rng.Uint64()), rng.Int64N(1e6), 1+rng.IntN(100), 1+rng.IntN(34)
		for i := range values {
			change := int64(rng.Uint64()) >> (63 - rng.IntN(spread))
			if rng.IntN(calm) == 0 {
				delta += change
			}
			v += delta
			if values[i] = v; rng.IntN(200) == 0 {
				values[i]++ // a lone outlier inside a steady run
			}
		}
		checkTimestamps(t, plain(values...))
	}
}

func FuzzGorilla(f *testing.F) {
	f.Add(plain(1000, 2000, 3000, 4001, 5001, 6065))
	f.Add(plain(math.MaxInt64-1, math.MaxInt64, math.MinInt64))
	f.Fuzz(func(t *testing.T, p []byte) { checkTimestamps(t, p[:len(p)&^7]) })
}

func BenchmarkAppendTimestamps(b *testing.B) {
	for name, jitter := range map[string]int64{"steady": 1, "jittered": 3000} {
		values := make([]int64, 10000)
		for i := range values {
			values[i] = int64(i)*1e4 + rand.Int64N(jitter)
		}
		p, dst := plain(values...), make([]byte, 0, 1+8*len(values))
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				wire.AppendTimestamps(dst, p)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(values)), "ns/value")
		})
	}
}

func TestNames(t *testing.T) {
	type verdict struct{ table, column bool }
	cases := map[string]verdict{
		"a": {true, true}, "a b": {true, true}, "日本_$": {true, true}, "a\x10": {true, true},
		"a-b": {true, false}, "a.b": {true, false}, " a": {false, true}, "a ": {false, true},
		"": {}, ".a": {}, "a.": {}, "a..b": {}, "\xff": {},
		strings.Repeat("x", 127): {true, true}, strings.Repeat("é", 64): {},
	}
	for _, c := range "?,'\"\\/:()+*%~\x00\n\x0f\x7f\ufeff" {
		cases["a"+string(c)+"b"] = verdict{}
	}
	for name, want := range cases {
		assert.Equal(t, want, verdict{wire.CheckTableName(name, 1000) == nil, wire.CheckColumnName(name, 1000) == nil}, "%q", name)
	}
	assert.EqualError(t, wire.CheckColumnName("abc", 2), "name is 3 bytes long, above the limit of 2")
	assert.Equal(t, wire.Fold("PRÉ"), wire.Fold("pré"))
	assert.Zero(t, testing.AllocsPerRun(10, func() { _ = wire.CheckTableName(wire.Fold("trades"), 127) }))
}

func TestInt256(t *testing.T) {
	fromBig := func(n *big.Int) wire.Int256 {
		b := new(big.Int).Mod(n, new(big.Int).Lsh(big.NewInt(1), 256)).FillBytes(make([]byte, 32))
		slices.Reverse(b)
		x := wire.ReadInt256(b)
		require.Equal(t, b, x.Append(nil))
		return x
	}
	pow := func(base, n int) *big.Int {
		return new(big.Int).Exp(big.NewInt(int64(base)), big.NewInt(int64(n)), nil)
	}
	var edges []*big.Int
	for n := range 255 {
		for _, p := range []*big.Int{pow(2, n), pow(10, n%77)} {
			below := new(big.Int).Sub(p, big.NewInt(1))
			edges = append(edges, p, below, new(big.Int).Neg(p), new(big.Int).Neg(below))
		}
	}
	for _, n := range edges {
		x := fromBig(n)
		require.Equal(t, len(strings.TrimLeft(n.String(), "-0")), x.Digits(), n)
		for _, e := range []int{0, 1, 19, 20, 76, 300} {
			want := new(big.Int).Mul(n, pow(10, e))
			got, ok := x.MulPow10(e)
			require.Equal(t, want.BitLen() <= 255, ok, "%v * 10^%d", n, e)
			require.True(t, !ok || got == fromBig(want), "%v * 10^%d", n, e)
		}
	}
	assert.Equal(t, 77, wire.Int256{3: 1 << 63}.Digits())
	assert.Equal(t, fromBig(big.NewInt(-5)), wire.ReadInt256(plain(-5)))
	assert.Equal(t, wire.Int256{math.MaxUint64}, wire.ReadInt256(plain(-1, 0)))
}
