package qwp_test

import (
	"bytes"
	"encoding/hex"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

const compact = qwp.FlagGorilla | qwp.FlagDeltaSymbols

func unhex(t testing.TB, s string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	require.NoError(t, err)
	return b
}

func message(flags qwp.Flags, tables int, payload []byte) []byte {
	msg := append(wire.AppendHeader(nil, byte(flags), tables), payload...)
	wire.Finish(msg)
	return msg
}

// everyType returns a message with a column for each sample, and nulls in each.
func everyType(t testing.TB, flags qwp.Flags) []byte {
	var full qwp.Row
	for i, s := range samples {
		full.Fields = append(full.Fields, qwp.Field{Name: "c" + strings.Repeat("x", i%6) + string(rune('a'+i/6)), Value: s.value})
	}
	full.Table, full.Timestamp = "t", qwp.TimestampValue(5)
	msgs, err := qwp.Pack([]qwp.Row{full, {Table: "t"}, full, full, {Table: "u"}}, flags, 1<<20)
	require.NoError(t, err)
	return msgs[0]
}

func TestDecodeColumns(t *testing.T) {
	for _, tc := range []struct {
		name      string
		flags     qwp.Flags
		hex, want string
	}{
		{"strings with a null", 0, "04 01 01630f 0102 00000000 03000000 06000000 09000000 666f6f62617262617a", "foo null bar baz"},
		{"bits past the bitmap's end", 0, "02 01 016302 7ffe 07", "7 null"},
		{"packed booleans", 0, "04 01 016301 0102 05", "true null false true"},
		{"own dictionary", 0, "03 01 016309 00 02 0178 0179 010001", "y x y"},
		{"date has no encoding byte", qwp.FlagGorilla, "01 01 01630b 00 0100000000000000", "1970-01-01T00:00:00.001Z"},
		{"Gorilla of one", qwp.FlagGorilla, "01 01 01630a 00 01 0100000000000000", "1970-01-01T00:00:00.000001Z"},
		{"Gorilla of none", qwp.FlagGorilla, "01 01 01630a 0101 01", "null"},
		{"geohash of all ones", 0, "02 01 01630e 00 05 ff1f", "null 11111"},
		{"IPv4", 0, "01 01 016318 00 04030201", "1.2.3.4"},
		{"scale beyond any type", 0, "01 01 016313 00 c8 0500000000000000", "5e-200"},
	} {
		m, err := qwp.Decode(message(tc.flags, 1, unhex(t, "0174"+tc.hex)), nil)
		require.NoError(t, err, tc.name)
		var got []string
		for v := range m.Blocks[0].Columns[0].Values() {
			got = append(got, v.String())
		}
		assert.Equal(t, tc.want, strings.Join(got, " "), tc.name)
	}
}

func TestDecodeRefuses(t *testing.T) {
	for _, tc := range []struct {
		flags     qwp.Flags
		hex, want string
	}{
		{0x02, "0174 00 00", "unknown flags"},
		{0, "0174 00 00 00", "trailing"},
		{0, "00 00 00", "empty table name"},
		{0, "8001", "table name length 128"},
		{0, "0174 c1843d 00", "row count 1000001"},
		{0, "0174 00 8110", "column count 2049"},
		{0, "0174 00 01 8001", "column name length 128"},
		{0, "0174 00 01 016308 00", "unknown column type 0x08"},
		{0, "0174 c0843d 01 016305 00", "truncated"},
		{0, "0174 01 01 01630f 00 01000000 01000000 61", "offset 0"},
		{0, "0174 02 01 01630f 00 00000000 02000000 01000000 6161", "offset 2"},
		{0, "0174 01 01 01630f 00 00000000 ffffffff", "offset 1"},
		{0, "0174 00 01 01630e 00 00", "precision"},
		{0, "0174 00 01 01630e 00 3d", "precision"},
		{0, "0174 01 01 016311 00 00", "rank 0"},
		{0, "0174 01 01 016311 00 21", "rank 33"},
		{0, "0174 01 01 016311 00 01 ffffffff", "negative"},
		{0, "0174 01 01 016311 00 04 00000100 00000100 00000100 00000100", "truncated"},
		{0, "0174 01 01 016309 00 80897a", "truncated"},
		{0, "0174 01 01 016309 00 01 0178 01", "unknown symbol id 1"},
		{qwp.FlagGorilla, "0174 00 01 01630a 00 02", "timestamp encoding"},
		{qwp.FlagDeltaSymbols, "00 01 01ff 0174 00 00", "UTF-8"},
	} {
		_, err := qwp.Decode(message(tc.flags, 1, unhex(t, tc.hex)), func(int) (string, bool) { return "any", true })
		assert.ErrorContains(t, err, tc.want, tc.hex)
	}
	for _, flags := range []qwp.Flags{0, compact} {
		payload := everyType(t, flags)[wire.HeaderSize:]
		for n := range payload {
			_, err := qwp.Decode(message(flags, 2, payload[:n]), nil)
			require.Error(t, err, "cut at %d", n)
		}
	}
}

func TestDictionary(t *testing.T) {
	using := func(delta, id string) []byte {
		return message(qwp.FlagDeltaSymbols, 1, unhex(t, delta+"0174 01 01 016309 00"+id))
	}
	var d qwp.Decoder
	symbol := func(msg []byte) string {
		m, err := d.Decode(msg)
		require.NoError(t, err)
		return slices.Collect(m.Rows())[0].Get("C").Text()
	}
	assert.Equal(t, "b", symbol(using("00 02 0161 0162", "01")))
	assert.Equal(t, "x", symbol(using("00 01 0178", "00")), "a delta overwrites")
	assert.Equal(t, "b", symbol(using("00 00", "01")), "but never shrinks")

	_, err := d.Decode(using("03 00", "00"))
	assert.ErrorIs(t, err, qwp.ErrDictionaryGap)
	_, err = d.Decode(using("01 02 0179 017a", "03"))
	assert.ErrorIs(t, err, qwp.ErrUnknownSymbol)
	assert.Equal(t, "b", symbol(using("02 00", "01")), "a failed message changes nothing")

	_, err = qwp.Decode(using("09 01 0161", "08"), nil)
	assert.ErrorIs(t, err, qwp.ErrUnknownSymbol)
	m, err := qwp.Decode(using("09 01 0161", "08"), func(id int) (string, bool) { return "eight", id == 8 })
	require.NoError(t, err)
	assert.Equal(t, `t c="eight"`, slices.Collect(m.Rows())[0].String())
}

func TestDecodeKeepsNoReference(t *testing.T) {
	for _, flags := range []qwp.Flags{0, compact} {
		msg := everyType(t, flags)
		m, err := qwp.Decode(msg, nil)
		require.NoError(t, err)
		want, err := qwp.Decode(slices.Clone(msg), nil)
		require.NoError(t, err)
		clear(msg)
		assert.Equal(t, slices.Collect(want.Rows()), slices.Collect(m.Rows()))
	}
}

func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestDecodeMemoryFollowsInput(t *testing.T) {
	const million = "0174 c0843d"
	bits := func(b byte) []byte { return bytes.Repeat([]byte{b}, 125000) }
	for name, block := range map[string][]byte{
		"no columns": unhex(t, million+"00"),
		"booleans":   slices.Concat(unhex(t, million+"01 016301 00"), bits(0x55)),
		"all null":   slices.Concat(unhex(t, million+"01 016309 01"), bits(0xFF), []byte{0}),
		"Gorilla":    slices.Concat(unhex(t, million+"01 000a 00 01"), make([]byte, 16), bits(0)),
	} {
		msg := message(qwp.FlagGorilla, 1, block)
		var err error
		assert.Less(t, allocated(func() { _, err = qwp.Decode(msg, nil) }), 16<<10+2*len(msg), name)
		assert.NoError(t, err, name)
	}
}

func FuzzDecode(f *testing.F) {
	for _, flags := range []qwp.Flags{0, compact} {
		f.Add(byte(flags), uint16(2), everyType(f, flags)[wire.HeaderSize:])
	}
	f.Add(byte(4), uint16(1), unhex(f, "0174 06 01 000a 00 01 e803000000000000 d007000000000000 0af41f10"))
	f.Fuzz(func(t *testing.T, flags byte, tables uint16, payload []byte) {
		msg := message(qwp.Flags(flags), int(tables), payload)
		var m qwp.Message
		var err error
		require.Less(t, allocated(func() { m, err = qwp.Decode(msg, nil) }), 1<<20+100*len(msg))
		if err != nil {
			return
		}
		var rows []qwp.Row
		for row := range m.Rows() {
			if rows = append(rows, row); len(rows) == 100 {
				break
			}
			require.Contains(t, row.String(), row.Table)
		}
		if _, err := qwp.Pack(rows, m.Flags, 1<<24); err == nil {
			requireSameRows(t, rows, roundTrip(t, rows, m.Flags, 1<<24))
		}
	})
}
