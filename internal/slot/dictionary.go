package slot

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/qferry/qferry/internal/symbols"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// A Dictionary is a snapshot of the symbols in force for some frames.
type Dictionary struct {
	symbols.List
	// ID tells dictionaries apart. Two snapshots with one ID agree wherever
	// both have an entry.
	ID   int
	lost []idRange // entries that only hold a place, in order
}

type idRange struct{ from, to int } // to is exclusive

// Holds reports whether the first n ids are all known.
func (d *Dictionary) Holds(n int) bool {
	return n <= d.Len() && (len(d.lost) == 0 || n <= d.lost[0].from)
}

// Lookup returns the text of an id, if it is known.
func (d *Dictionary) Lookup(id int) (string, bool) {
	if id < 0 || id >= d.Len() || d.isLost(id) {
		return "", false
	}
	return string(d.Text(id)), true
}

func (d *Dictionary) isLost(id int) bool {
	i, _ := slices.BinarySearchFunc(d.lost, id, func(r idRange, id int) int { return r.to - 1 - id })
	return i < len(d.lost) && d.lost[i].from <= id
}

// Decode decodes a frame that the dictionary is in force for.
func (d *Dictionary) Decode(msg []byte) (qwp.Message, error) { return qwp.Decode(msg, d.Lookup) }

// An inherited dictionary serves frames that the present one cannot: those of
// a client that gave the same ids other texts, or those whose symbols a power
// cut destroyed in part. Only recovery makes one.
type inherited struct {
	Dictionary
	until int64 // it is in force below this FSN
}

// dictionaryAt returns the dictionary for a frame, and the FSN at which that
// ceases to be in force. It needs s.mu.
func (s *Slot) dictionaryAt(fsn int64) (Dictionary, int64) {
	for _, old := range s.mu.inherited {
		if fsn < old.until {
			return old.Dictionary, old.until
		}
	}
	return s.mu.dict, math.MaxInt64
}

// Dictionary returns the dictionary that new frames continue.
func (s *Slot) Dictionary() Dictionary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mu.dict
}

// extendDictionary takes in the symbols that a new frame defines, and stores
// them. Their ids are taken for good even if that fails, so that the file can
// never hold another text for one. It needs s.w.
func (s *Slot) extendDictionary(h wire.Head) error {
	dict := &s.mu.dict // only the holder of s.w changes it
	if h.DeltaStart > dict.Len() {
		return errors.New("a frame's symbols do not continue the dictionary")
	}
	if h.DeltaStart+h.DeltaCount > dict.Len() {
		entries := h.Delta
		for range dict.Len() - h.DeltaStart {
			_, entries, _ = symbols.Next(entries)
		}
		// The copy is made outside the lock, as entries may fault.
		grown := dict.List
		grown.AddEntries(entries)
		s.mu.Lock()
		dict.List = grown
		s.mu.Unlock()
	}
	return s.dictFile.store(&dict.List)
}

// RestartDictionary begins an empty dictionary if the slot holds no frames, and
// reports whether it did.
func (s *Slot) RestartDictionary() bool {
	s.w.Lock()
	defer s.w.Unlock()
	if st := s.State(); st.Acked < st.Last || s.w.closed || s.finishScrub() != nil || s.removeResolved() != nil {
		return false
	}
	s.mu.Lock()
	s.mu.dict, s.mu.inherited = Dictionary{ID: s.mu.dict.ID + 1}, nil
	s.mu.Unlock()
	s.dictFile.invalidate()
	return true
}

// The inherited file is wrapped (see wrap) around varints. For each dictionary:
// until, the number of lost ranges, their bounds, the size of the entries, and
// the entries.
const inheritedMagic = "QFI1"

func encodeInherited(all []inherited) []byte {
	var b []byte
	for _, old := range all {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(old.until)), uint64(len(old.lost)))
		for _, r := range old.lost {
			b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(r.from)), uint64(r.to))
		}
		b = append(binary.AppendUvarint(b, uint64(old.Size())), old.Entries(0, old.Len())...)
	}
	return wrap(inheritedMagic, b)
}

func parseInherited(data []byte) (all []inherited, ok bool) {
	b, ok := unwrap(inheritedMagic, data)
	number := func(limit uint64) uint64 {
		v, n := binary.Uvarint(b)
		if ok = ok && n > 0 && v <= limit; !ok {
			return 0
		}
		b = b[n:]
		return v
	}
	for ok && len(b) > 0 {
		old := inherited{until: int64(number(maxFSN))}
		old.ID = -1 - len(all)
		for range number(uint64(len(b))) {
			old.lost = append(old.lost, idRange{int(number(qwp.MaxSymbols)), int(number(qwp.MaxSymbols))})
		}
		entries, rest, whole := symbols.Next(b)
		ok = ok && whole && old.AddEntries(entries)
		all, b = append(all, old), rest
	}
	return all, ok
}
