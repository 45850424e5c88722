package qwp_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qwp"
)

var responses = map[string]qwp.Response{
	"00 0700000000000000 0000": {Sequence: 7},
	"00 0100000000000000 0200 010061 0500000000000000 02006262 0600000000000000": {
		Sequence: 1, Tables: []qwp.TableTxn{{Name: "a", Txn: 5}, {Name: "bb", Txn: 6}},
	},
	"02 0100 010061 0900000000000000": {Status: qwp.StatusDurableAck, Tables: []qwp.TableTxn{{Name: "a", Txn: 9}}},
	"03 0200000000000000 0200 6e6f":   {Status: qwp.StatusSchemaMismatch, Sequence: 2, Message: "no"},
	"7f ffffffffffffffff 0000":        {Status: 0x7F, Sequence: -1},
}

func TestResponse(t *testing.T) {
	for text, want := range responses {
		b := unhex(t, text)
		assert.Equal(t, b, want.Append(nil))
		got := qwp.Response{Sequence: 99, Message: "stale"}
		require.NoError(t, got.Decode(b))
		assert.Equal(t, want, got)
		for n := range b {
			assert.Error(t, got.Decode(b[:n]))
		}
		assert.ErrorContains(t, got.Decode(append(b, 0)), "trailing")
	}
	assert.Equal(t, "DICTIONARY_GAP", qwp.StatusDictionaryGap.String())
	assert.Equal(t, "Status(0x7f)", qwp.Status(0x7F).String())
}

func TestAcksDoNotAllocate(t *testing.T) {
	var acks [][]byte
	for _, names := range [][]string{{"trades"}, {"quotes"}, {}, {"quotes", "books", "trades"}, {"books"}} {
		var r qwp.Response
		for _, name := range names {
			r.Tables = append(r.Tables, qwp.TableTxn{Name: name})
		}
		acks = append(acks, r.Append(nil))
	}
	var r qwp.Response
	var out []byte
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		for _, ack := range acks {
			err := r.Decode(ack)
			if out = r.Append(out[:0]); err != nil || string(out) != string(ack) {
				t.Errorf("decoded %x as %x: %v", ack, out, err)
			}
		}
	}))
}

func FuzzResponse(f *testing.F) {
	for text, r := range responses {
		f.Add(unhex(f, text), r.Append(nil))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var r qwp.Response
		for _, b := range [][]byte{first, second, first} {
			if r.Decode(b) == nil {
				require.Equal(t, b, r.Append(nil))
			}
		}
	})
}
