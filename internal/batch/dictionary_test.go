package batch

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/symbols"
)

func idOf(c code) int {
	id, n := binary.Uvarint(binary.LittleEndian.AppendUint32(nil, uint32(c)))
	if n != c.Len() {
		return -1
	}
	return int(id)
}

// Short texts are told apart by their key alone, so every byte must be in it.
func TestTextsThatDifferInOneByteAreDistinct(t *testing.T) {
	texts := []string{""}
	for n := 1; n <= 40; n++ {
		texts = append(texts, strings.Repeat("\x00", n))
		for i := range n {
			texts = append(texts, strings.Repeat("\x00", i)+"x"+strings.Repeat("\x00", n-i-1))
		}
	}
	table := newDictionary(symbols.List{})
	for id, text := range texts {
		require.Zero(t, table.find(text), "%q", text)
		require.Equal(t, id, idOf(table.insert(text)))
	}
	again := newDictionary(table.List)
	for id, text := range texts {
		require.Equal(t, id, idOf(table.find(strings.Clone(text))), "%q", text)
		require.Equal(t, id, idOf(again.find(text)), "%q", text)
		require.Equal(t, text, string(table.Text(id)))
	}
}

func TestDictionaryAgreesWithAMapThroughTruncations(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	table, ids, texts := newDictionary(symbols.List{}), map[string]int{}, []string(nil)
	for range 60_000 {
		if rng.IntN(500) == 0 {
			keep := max(0, len(texts)-rng.IntN(100))
			for _, text := range texts[keep:] {
				delete(ids, text)
			}
			table.Truncate(keep)
			texts = texts[:keep]
		}
		text := fmt.Sprintf("%0*d", rng.IntN(24), rng.IntN(4000))
		want, known := ids[text]
		if !known {
			want = -1
		}
		if got := idOf(table.find(text)); got != want {
			t.Fatalf("%q has id %d, want %d", text, got, want)
		}
		if !known {
			ids[text], texts = idOf(table.insert(text)), append(texts, text)
		}
	}
	require.Greater(t, table.Len(), 1<<14, "ids of three bytes were not reached")
	require.Len(t, texts, table.Len())
}
