// Package symbols holds symbol dictionaries in their wire form, so that a run
// of entries goes into a frame or a file with one copy.
package symbols

import "encoding/binary"

// A List maps ids to texts. An entry is a varint length and then the text.
// Appending never changes existing entries, so a copy of a List is a snapshot
// that another goroutine may read.
type List struct {
	blob []byte
	ends []uint32 // ends[id] is where that entry ends in blob
}

// Len returns the number of entries.
func (l *List) Len() int { return len(l.ends) }

// Size returns the bytes that all entries take.
func (l *List) Size() int { return len(l.blob) }

// Allocated returns the bytes of memory that the list holds, whether or not entries fill them.
func (l *List) Allocated() int { return cap(l.blob) + 4*cap(l.ends) }

func (l *List) offset(id int) uint32 {
	if id == 0 {
		return 0
	}
	return l.ends[id-1]
}

// Entries returns the entries from id from up to, but not including, id to.
func (l *List) Entries(from, to int) []byte { return l.blob[l.offset(from):l.offset(to)] }

// Text returns the text of one entry.
func (l *List) Text(id int) []byte {
	text, _, _ := Next(l.Entries(id, id+1))
	return text
}

// Add appends one entry.
func (l *List) Add(text string) {
	l.blob = append(binary.AppendUvarint(l.blob, uint64(len(text))), text...)
	l.ends = append(l.ends, uint32(len(l.blob)))
}

// AddEntries appends entries in wire form. If they are malformed it appends
// none and returns false.
func (l *List) AddEntries(entries []byte) bool {
	n := len(l.ends)
	for rest := entries; len(rest) > 0; {
		var ok bool
		if _, rest, ok = Next(rest); !ok {
			l.ends = l.ends[:n]
			return false
		}
		l.ends = append(l.ends, uint32(len(l.blob)+len(entries)-len(rest)))
	}
	l.blob = append(l.blob, entries...)
	return true
}

// Prefix returns the first n entries. Appending to the result leaves l alone.
func (l *List) Prefix(n int) List {
	end := l.offset(n)
	return List{blob: l.blob[:end:end], ends: l.ends[:n:n]}
}

// Next splits the first entry off entries.
func Next(entries []byte) (text, rest []byte, ok bool) {
	n, w := binary.Uvarint(entries)
	if w <= 0 || n > uint64(len(entries)-w) {
		return nil, nil, false
	}
	return entries[w : w+int(n)], entries[w+int(n):], true
}

// Truncate forgets all but the first n entries. It spoils earlier snapshots.
func (l *List) Truncate(n int) { l.blob, l.ends = l.blob[:l.offset(n)], l.ends[:n] }
