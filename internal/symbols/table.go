package symbols

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"unsafe"
)

// A Table is a List that also finds the id of a text. It goes by content, so a
// freshly allocated string costs no more than a constant, and it keeps no
// reference to the caller's strings.
type Table struct {
	List
	buckets []bucket // open addressing, linear probing, at most half full
	salt    [2]uint64
	seed    maphash.Seed
}

// A bucket holds a text of up to shortText bytes whole, in a, b and size, so a
// lookup touches one cache line. For a longer text, a is its hash.
type bucket struct {
	a, b uint64
	size uint32 // the text's length plus one; zero marks a free bucket
	id   uint32
}

const (
	shortText  = 16
	minBuckets = 64
)

// NewTable returns a table that holds a copy of l.
func NewTable(l List) *Table {
	t := &Table{salt: [2]uint64{rand.Uint64(), rand.Uint64()}, seed: maphash.MakeSeed()}
	t.AddEntries(l.blob)
	t.reindex()
	return t
}

// Find returns the id of text, or -1.
func (t *Table) Find(text string) int {
	b := t.probe(text)
	if b.size == 0 {
		return -1
	}
	return int(b.id)
}

// probe returns the bucket of text. If that is free, it is left holding the
// text's key, so that setting size and id fills it.
func (t *Table) probe(text string) *bucket {
	// The view lets the loads below be single instructions. It is only read.
	p := unsafe.Slice(unsafe.StringData(text), len(text))
	var a, b uint64
	switch n := len(p); {
	case n > shortText:
		a = maphash.String(t.seed, text)
	case n >= 8:
		a, b = binary.LittleEndian.Uint64(p), binary.LittleEndian.Uint64(p[n-8:])
	case n >= 4:
		a, b = uint64(binary.LittleEndian.Uint32(p)), uint64(binary.LittleEndian.Uint32(p[n-4:]))
	case n > 0:
		a = uint64(p[0]) | uint64(p[n/2])<<8 | uint64(p[n-1])<<16
	}
	size := uint32(len(p) + 1)
	hi, lo := bits.Mul64(a^t.salt[0], b^t.salt[1]^uint64(size))
	buckets := t.buckets
	mask := uint64(len(buckets) - 1)
	for i := (hi ^ lo) * 0x9E3779B97F4A7C15 >> 32; ; i++ {
		k := &buckets[i&mask]
		if k.a == a && k.b == b && k.size == size && (len(p) <= shortText || string(t.Text(int(k.id))) == text) {
			return k
		}
		if k.size == 0 {
			k.a, k.b = a, b
			return k
		}
	}
}

// Insert adds a text that Find did not find, and returns its id.
func (t *Table) Insert(text string) int {
	id := t.Len()
	t.Add(text)
	if t.crowded() {
		t.reindex()
	} else {
		t.index(id)
	}
	return id
}

// crowded keeps a small table very sparse: a second probe is a mispredicted
// branch, which costs more than the rest of a lookup.
func (t *Table) crowded() bool {
	const small = 1 << 14
	return t.Len()*2 > len(t.buckets) || len(t.buckets) < small && t.Len()*16 > len(t.buckets)
}

func (t *Table) bucketOf(id int) *bucket {
	text := t.Text(id)
	return t.probe(unsafe.String(unsafe.SliceData(text), len(text))) // a view, to spare a copy
}

func (t *Table) index(id int) {
	if b := t.bucketOf(id); b.size == 0 { // another client's dictionary may repeat a text
		b.size, b.id = uint32(len(t.Text(id))+1), uint32(id)
	}
}

func (t *Table) reindex() {
	for n := max(minBuckets, len(t.buckets)); t.buckets == nil || t.crowded(); n *= 2 {
		t.buckets = make([]bucket, n)
	}
	for id := range t.Len() {
		t.index(id)
	}
}

// Truncate forgets all but the first n entries. It spoils earlier snapshots.
func (t *Table) Truncate(n int) {
	// Entries are indexed in id order, so no older one probed past a newer one.
	for id := t.Len() - 1; id >= n; id-- {
		if b := t.bucketOf(id); int(b.id) == id {
			*b = bucket{}
		}
	}
	t.blob, t.ends = t.blob[:t.offset(n)], t.ends[:n]
}
