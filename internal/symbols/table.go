package symbols

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"unsafe"
)

// A Code is an id ready for the wire: the bytes of its varint, and in the high
// byte their number. Zero means none.
type Code uint32

// Len returns the number of the varint's bytes.
func (c Code) Len() int { return int(c >> 24) }

func codeOf(id int) Code {
	switch c := Code(id); {
	case id < 1<<7:
		return 1<<24 | c
	case id < 1<<14:
		return 2<<24 | c>>7<<8 | 0x80 | c&0x7F
	default: // a dictionary has fewer than 2^21 entries
		return 3<<24 | c>>14<<16 | (0x80|c>>7&0x7F)<<8 | 0x80 | c&0x7F
	}
}

func (c Code) id() int { return int(c&0x7F | c>>8&0x7F<<7 | c>>16&0x7F<<14) }

// A Table is a List that also finds the id of a text. It goes by content, so a
// freshly allocated string costs no more than a constant, and it keeps no
// reference to the caller's strings.
type Table struct {
	List
	buckets []bucket // open addressing, linear probing, at most half full
	salt    [2]uint64
	seed    maphash.Seed
}

// A bucket holds a text of up to shortText bytes whole, in its key, so that a
// lookup touches nothing else.
type bucket struct {
	a, b uint64
	size uint32 // of a short text; zero for another
	code Code   // zero marks a free bucket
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

// Find returns the code of text, or 0.
func (t *Table) Find(text string) Code { return t.probe(text).code }

// probe returns the bucket of text. If that is free, it is left holding the
// text's key, so that setting its code fills it.
//
// The key of a short text is a few overlapping loads that cover it. They are
// unsafe only to be free of bounds checks, and all lie within the text. One case
// spans lengths 2 to 7, as "buy" and "sell" must not be a mispredicted branch.
func (t *Table) probe(text string) *bucket {
	p, n := unsafe.Pointer(unsafe.StringData(text)), uintptr(len(text))
	var a, b uint64
	switch {
	case n-2 < 6:
		step := n >> 2 << 1
		a, b = load16(p, 0)|load16(p, step)<<16, load16(p, n-2)|load16(p, n-2-step)<<16
	case n-8 <= shortText-8:
		a, b = load64(p, 0), load64(p, n-8)
	case n == 1:
		a = uint64(text[0])
	default:
		return t.probeLong(text)
	}
	hi, lo := bits.Mul64(a^t.salt[0], (b^t.salt[1])+uint64(n))
	buckets := t.buckets
	for i := hi ^ lo; ; i++ {
		k := &buckets[i&uint64(len(buckets)-1)]
		if k.a == a && k.b == b && k.size == uint32(n) {
			return k
		}
		if k.code == 0 {
			k.a, k.b, k.size = a, b, uint32(n)
			return k
		}
	}
}

func load16(p unsafe.Pointer, off uintptr) uint64 {
	return uint64(binary.LittleEndian.Uint16((*[2]byte)(unsafe.Add(p, off))[:]))
}

func load64(p unsafe.Pointer, off uintptr) uint64 {
	return binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(p, off))[:])
}

// probeLong is probe for an empty or long text, whose key is a hash.
func (t *Table) probeLong(text string) *bucket {
	hash := maphash.String(t.seed, text)
	for i := hash; ; i++ {
		k := &t.buckets[i&uint64(len(t.buckets)-1)]
		if k.code == 0 {
			*k = bucket{a: hash}
			return k
		}
		if k.a == hash && k.size == 0 && string(t.Text(k.code.id())) == text {
			return k
		}
	}
}

// Insert adds a text that Find did not find, and returns its code.
func (t *Table) Insert(text string) Code {
	id := t.Len()
	t.Add(text)
	if t.crowded() {
		t.reindex()
	} else {
		t.index(id)
	}
	return codeOf(id)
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
	if b := t.bucketOf(id); b.code == 0 { // another client's dictionary may repeat a text
		b.code = codeOf(id)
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
		if b := t.bucketOf(id); b.code == codeOf(id) {
			*b = bucket{}
		}
	}
	t.blob, t.ends = t.blob[:t.offset(n)], t.ends[:n]
}
