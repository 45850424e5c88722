package batch

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"unsafe"

	"github.com/qferry/qferry/internal/symbols"
)

// A code is an id ready for the wire: the bytes of its varint, and in the high
// byte their number. Zero means none.
type code uint32

// maxCode is the length of the longest, as a dictionary has fewer than 2^21 entries.
const maxCode = 3

// Len returns the number of the varint's bytes.
func (c code) Len() int { return int(c >> 24) }

func codeOf(id int) code {
	switch c := code(id); {
	case id < 1<<7:
		return 1<<24 | c
	case id < 1<<14:
		return 2<<24 | c>>7<<8 | 0x80 | c&0x7F
	default:
		return 3<<24 | c>>14<<16 | (0x80|c>>7&0x7F)<<8 | 0x80 | c&0x7F
	}
}

func (c code) id() int { return int(c&0x7F | c>>8&0x7F<<7 | c>>16&0x7F<<14) }

// A dictionary is a list of symbols that also finds the id of a text. It goes by
// content, so a freshly allocated string costs no more than a constant, and it
// keeps no reference to the caller's strings.
type dictionary struct {
	symbols.List
	buckets []bucket // open addressing, linear probing, at most half full
	salt    [2]uint64
	seed    maphash.Seed
	// sparseBelow is the number of buckets up to which they are kept very sparse.
	sparseBelow int
}

// A bucket holds a text of up to shortText bytes whole, in its key, so that a
// lookup touches nothing else.
type bucket struct {
	a, b uint64
	size uint32 // of a short text; zero for another
	code code   // zero marks a free bucket
}

const (
	shortText  = 16
	minBuckets = 64
	// A batch has one dictionary of symbols, but one of names for each table.
	sparseSymbols, sparseNames = 1 << 14, 1 << 9
)

// newDictionary returns one that holds a copy of l.
func newDictionary(l symbols.List) *dictionary {
	d := &dictionary{salt: [2]uint64{rand.Uint64(), rand.Uint64()}, seed: maphash.MakeSeed(), sparseBelow: sparseSymbols}
	d.AddEntries(l.Entries(0, l.Len()))
	d.reindex()
	return d
}

// find returns the code of text, or 0.
func (d *dictionary) find(text string) code { return d.probe(text).code }

// The key of a short text is its length and a few overlapping loads that cover
// it. They are unsafe only to be free of bounds checks, and all lie within the
// text. One case spans lengths 2 to 7, as "buy" and "sell" must not be a
// mispredicted branch. Each is a function of its own, so that it is inlined.

func isTiny(text string) bool  { return uint(len(text)-2) < 6 }
func isWords(text string) bool { return uint(len(text)-8) <= shortText-8 }

func tinyKey(text string) (a, b uint64) {
	p, step := unsafe.Pointer(unsafe.StringData(text)), len(text)>>2<<1
	return load16Pair(p, step), load16Pair(unsafe.Add(p, len(text)-2-step), step)
}

func load16Pair(p unsafe.Pointer, step int) uint64 {
	return uint64(le.Uint16((*[2]byte)(p)[:])) | uint64(le.Uint16((*[2]byte)(unsafe.Add(p, step))[:]))<<16
}

func wordsKey(text string) (a, b uint64) {
	p := unsafe.Pointer(unsafe.StringData(text))
	return le.Uint64((*[8]byte)(p)[:]), le.Uint64((*[8]byte)(unsafe.Add(p, len(text)-8))[:])
}

// seek returns the bucket that has this key, or the free one where it would go.
func (d *dictionary) seek(a, b uint64, size uint32) *bucket {
	hi, lo := bits.Mul64(a^d.salt[0], (b^d.salt[1])+uint64(size))
	for hi ^= lo; ; hi++ {
		if k := &d.buckets[hi&uint64(len(d.buckets)-1)]; k.a == a && k.b == b && k.size == size || k.code == 0 {
			return k
		}
	}
}

// probe returns the bucket of text. If that is free, it is left holding the
// text's key, so that setting its code fills it.
func (d *dictionary) probe(text string) *bucket {
	var a, b uint64
	switch {
	case isTiny(text):
		a, b = tinyKey(text)
	case isWords(text):
		a, b = wordsKey(text)
	case len(text) == 1:
		a = uint64(text[0])
	default:
		return d.probeLong(text)
	}
	k := d.seek(a, b, uint32(len(text)))
	if k.code == 0 {
		k.a, k.b, k.size = a, b, uint32(len(text))
	}
	return k
}

// findShort gives the cells at these places their codes, up to the first whose
// text is not short or not known, and returns how many that is. It is find with
// no calls, so that its loop stays in registers.
func (d *dictionary) findShort(cells []cell, places []int) int {
	for n, i := range places {
		c := &cells[i]
		var a, b uint64
		switch text := c.text; {
		case isTiny(text):
			a, b = tinyKey(text)
		case isWords(text):
			a, b = wordsKey(text)
		case len(text) == 1:
			a = uint64(text[0])
		default:
			return n
		}
		code := d.seek(a, b, uint32(len(c.text))).code
		if c.bits = uint64(code); code == 0 {
			return n
		}
	}
	return len(places)
}

// probeLong is probe for an empty or long text, whose key is a hash.
func (d *dictionary) probeLong(text string) *bucket {
	hash := maphash.String(d.seed, text)
	for i := hash; ; i++ {
		k := &d.buckets[i&uint64(len(d.buckets)-1)]
		if k.code == 0 {
			*k = bucket{a: hash}
			return k
		}
		if k.a == hash && k.size == 0 && string(d.Text(k.code.id())) == text {
			return k
		}
	}
}

// insert adds a text that find did not find, and returns its code.
func (d *dictionary) insert(text string) code {
	id := d.Len()
	d.Add(text)
	if d.crowded() {
		d.reindex()
	} else {
		d.probe(text).code = codeOf(id)
	}
	return codeOf(id)
}

// crowded keeps a small table very sparse: a second probe is a mispredicted
// branch, which costs more than the rest of a lookup.
func (d *dictionary) crowded() bool {
	return d.Len()*2 > len(d.buckets) || len(d.buckets) < d.sparseBelow && d.Len()*16 > len(d.buckets)
}

func (d *dictionary) bucketOf(id int) *bucket {
	return d.probe(string(d.Text(id)))
}

func (d *dictionary) reindex() {
	for n := max(minBuckets, len(d.buckets)); d.buckets == nil || d.crowded(); n *= 2 {
		d.buckets = make([]bucket, n)
	}
	for id := range d.Len() {
		if b := d.bucketOf(id); b.code == 0 { // another client's dictionary may repeat a text
			b.code = codeOf(id)
		}
	}
}

// Truncate forgets all but the first n entries. It spoils earlier snapshots.
func (d *dictionary) Truncate(n int) {
	// Entries are indexed in id order, so no older one probed past a newer one.
	for id := d.Len() - 1; id >= n; id-- {
		if b := d.bucketOf(id); b.code == codeOf(id) {
			*b = bucket{}
		}
	}
	d.List.Truncate(n)
}
