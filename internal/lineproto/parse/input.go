package parse

import (
	"bufio"
	"errors"
	"io"
)

var errTooLong = errors.New("line too long")

// byteSet marks the bytes at which a scan stops.
type byteSet [256]bool

func setOf(members string) *byteSet {
	var set byteSet
	for i := range len(members) {
		set[members[i]] = true
	}
	return &set
}

// escapable are the bytes that can have a meaning in a line.
var escapable = setOf("\\\n\r,= \"")

// input hands out a stream's bytes, followed by one line feed so that the last
// line needs none. It copies the tokens of the current line into text, so a
// token may span reads and nothing is scanned twice.
type input struct {
	src    *bufio.Reader
	unread []byte // part of src's buffer
	ended  bool   // the final line feed has been put in unread

	text    []byte // only appended to within a line, so slices of it stay valid
	maxLine int
	left    int // bytes that the line may still take

	keepBackslashes bool   // before a byte that needs no escape
	whole           []byte // the text given to reset
}

func newInput(src io.Reader, maxLine int) input {
	return input{src: bufio.NewReaderSize(src, 16<<10), maxLine: maxLine}
}

// reset makes text all that is left to read.
func (in *input) reset(text string) {
	in.whole = append(append(in.whole[:0], text...), '\n')
	in.unread, in.ended = in.whole, true
}

func (in *input) startLine() {
	in.text = in.text[:0]
	in.left = in.maxLine
}

// fill makes unread non-empty, or returns why it cannot.
func (in *input) fill() error {
	if len(in.unread) > 0 {
		return nil
	}
	if in.ended {
		return io.EOF
	}
	_, err := in.src.Peek(1)
	if errors.Is(err, io.EOF) {
		in.unread, in.ended = []byte{'\n'}, true
		return nil
	}
	if err != nil {
		return err
	}
	in.unread, _ = in.src.Peek(in.src.Buffered()) // neither call can fail for buffered bytes
	_, _ = in.src.Discard(len(in.unread))
	return nil
}

// skip consumes n unread bytes.
func (in *input) skip(n int) error {
	in.unread = in.unread[n:]
	in.left -= n
	if in.left < 0 {
		return errTooLong
	}
	return nil
}

func (in *input) peek() (byte, error) {
	if err := in.fill(); err != nil {
		return 0, err
	}
	return in.unread[0], nil
}

func (in *input) next() (byte, error) {
	b, err := in.peek()
	if err != nil {
		return 0, err
	}
	return b, in.skip(1)
}

// take returns the next n bytes. Memory grows only as they arrive.
func (in *input) take(n int) ([]byte, error) {
	start := len(in.text)
	for n > 0 {
		if err := in.fill(); err != nil {
			return nil, err
		}
		part := in.unread[:min(n, len(in.unread))]
		in.text = append(in.text, part...)
		n -= len(part)
		if err := in.skip(len(part)); err != nil {
			return nil, err
		}
	}
	return in.text[start:], nil
}

// token returns the bytes before the first unescaped one in stops, which must
// hold the backslash, and consumes that one too. A CR is returned as LF. In a
// name, a backslash that is itself escaped ends the token, as QuestDB has it.
func (in *input) token(stops *byteSet, isName bool) (token []byte, end byte, err error) {
	start := len(in.text)
	for {
		if err := in.fill(); err != nil {
			return nil, 0, err
		}
		unread, n := in.unread, 0
		for n < len(unread) && !stops[unread[n]] {
			n++
		}
		in.text = append(in.text, unread[:n]...)
		if err := in.skip(min(n+1, len(unread))); err != nil {
			return nil, 0, err
		}
		switch {
		case n == len(unread):
			continue
		case unread[n] == '\r':
			return in.text[start:], '\n', nil
		case unread[n] != '\\':
			return in.text[start:], unread[n], nil
		}
		escaped, err := in.next()
		if err != nil {
			return nil, 0, err
		}
		if in.keepBackslashes && !escapable[escaped] {
			in.text = append(in.text, '\\')
		}
		if isName && escaped == '\\' && !in.keepBackslashes {
			return in.text[start:], escaped, nil
		}
		in.text = append(in.text, escaped)
	}
}
