package stream

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

var errUnknownEncoding = errors.New("the text is not UTF-8, UTF-16 or Windows-1252: " +
	"name its encoding with --encoding, such as windows-1251, shift_jis, gbk or euc-kr")

type charset struct {
	name string
	enc  encoding.Encoding // nil for UTF-8, whose invalid bytes must reach the caller unrepaired
}

var (
	utf16LE = &charset{"utf-16le", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)}
	utf16BE = &charset{"utf-16be", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)}

	byteOrderMarks = []struct {
		mark string
		set  *charset
	}{
		{"\xef\xbb\xbf", &charset{name: "utf-8"}},
		{"\xff\xfe\x00\x00", &charset{"utf-32le", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)}},
		{"\x00\x00\xfe\xff", &charset{"utf-32be", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)}},
		{"\xff\xfe", utf16LE},
		{"\xfe\xff", utf16BE},
	}
)

func lookupEncoding(name string) (*charset, error) {
	if name == "" {
		return nil, nil
	}
	enc, err := htmlindex.Get(name)
	if err != nil {
		return nil, fmt.Errorf("unknown encoding %q: use a name such as utf-8, utf-16le, windows-1252 or shift_jis", name)
	}
	if enc == unicode.UTF8 {
		return &charset{name: "utf-8"}, nil
	}
	name, err = htmlindex.Name(enc)
	return &charset{name, enc}, err
}

// decode returns r as UTF-8. A byte order mark wins over set, which may be nil.
func decode(r io.Reader, set *charset, found func(string)) io.Reader {
	br := bufio.NewReaderSize(r, blockSize)
	head, err := br.Peek(4)
	if err != nil {
		// Peek reports an error only once, so it is put back behind the bytes.
		br = bufio.NewReader(io.MultiReader(bytes.NewReader(head), failing{err}))
		_, _ = br.Peek(len(head))
	}
	if set == nil && len(head) == 4 {
		switch {
		case head[0] != 0 && head[1] == 0 && head[2] != 0 && head[3] == 0:
			set = utf16LE
		case head[0] == 0 && head[1] != 0 && head[2] == 0 && head[3] != 0:
			set = utf16BE
		}
	}
	for _, bom := range byteOrderMarks {
		if bytes.HasPrefix(head, []byte(bom.mark)) {
			_, _ = br.Discard(len(bom.mark)) // peeked already
			set = bom.set
			break
		}
	}
	if set == nil {
		return &guesser{src: br, found: found}
	}
	found(set.name)
	if set.enc == nil {
		return br
	}
	return set.enc.NewDecoder().Reader(br)
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

// A guesser passes ASCII through, and chooses between UTF-8 and Windows-1252
// at the first byte for which it matters, however late that comes.
type guesser struct {
	src    *bufio.Reader
	found  func(string)
	chosen io.Reader
}

func (g *guesser) Read(p []byte) (int, error) {
	if g.chosen != nil {
		return g.chosen.Read(p)
	}
	if _, err := g.src.Peek(1); err != nil {
		return 0, err
	}
	buf, _ := g.src.Peek(g.src.Buffered())
	if n := asciiPrefix(buf); n > 0 {
		return g.src.Read(p[:min(n, len(p))])
	}
	for !utf8.FullRune(buf) {
		var err error
		if buf, err = g.src.Peek(len(buf) + 1); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, err
		}
	}
	switch valid, invalid, longest := countHighBytes(buf); {
	case valid >= invalid:
		g.chosen = g.src
	case longest >= 4: // Western words have few accents in a row; other scripts have nothing else
		return 0, errUnknownEncoding
	default:
		g.found("windows-1252")
		g.chosen = charmap.Windows1252.NewDecoder().Reader(g.src)
	}
	return g.chosen.Read(p)
}

func asciiPrefix(b []byte) int {
	i := 0
	for le := binary.LittleEndian; i+32 <= len(b); i += 32 {
		run := b[i : i+32]
		if (le.Uint64(run)|le.Uint64(run[8:])|le.Uint64(run[16:])|le.Uint64(run[24:]))&0x8080808080808080 != 0 {
			break
		}
	}
	for i < len(b) && b[i] < utf8.RuneSelf {
		i++
	}
	return i
}

// countHighBytes counts the non-ASCII characters that are valid UTF-8, the
// bytes that are not, and the longest run of non-ASCII bytes.
func countHighBytes(b []byte) (valid, invalid, longest int) {
	for i, run := 0, 0; i < len(b) && (i == 0 || utf8.FullRune(b[i:])); {
		r, size := utf8.DecodeRune(b[i:])
		i += size
		switch {
		case r < utf8.RuneSelf:
			run = 0
			continue
		case size == 1:
			invalid++
		default:
			valid++
		}
		run += size
		longest = max(longest, run)
	}
	return valid, invalid, longest
}
