package ingest

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/qferry/qferry/internal/ingest/split"
)

// detectLines is how many lines that are neither blank nor comments decide on a format.
const detectLines = 20

func isParquet(content io.ReaderAt) bool {
	const magic = "PAR1"
	var start [len(magic) + 1]byte
	_, err := content.ReadAt(start[:], 0)
	// What follows the magic is not text, as it would be in a header such as PAR1,PAR2.
	return err == nil && string(start[:len(magic)]) == magic && (start[len(magic)] < ' ' || start[len(magic)] > '~') &&
		!strings.ContainsRune("\t\r\n", rune(start[len(magic)]))
}

// firstLines returns the first lines of text that are neither blank nor comments.
func firstLines(text string) []string {
	var lines []string
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' && !strings.HasPrefix(line, createDatabase) {
			lines = append(lines, line)
		}
		if len(lines) == detectLines {
			break
		}
	}
	return lines
}

// detectFormat looks for an object on one of the first lines, which lets a
// title or a code fence stand before it, and then for line protocol, unless the options describe CSV.
func detectFormat(text string, opts *Options) (Format, error) {
	if isParquet(strings.NewReader(text)) {
		return 0, errors.New("the input is Parquet, which cannot be read from a pipe or through gzip or zstd: give the path of the file itself")
	}
	lines := firstLines(text)
	for i, line := range lines[:min(len(lines), 3)] {
		line = strings.Join(strings.Fields(line[:min(len(line), 256)]), "")
		if line == "{" || line == "{}" || strings.HasPrefix(line, `{"`) || i == 0 && (strings.HasPrefix(line, "[{") || line == "[]") {
			return JSON, nil
		}
	}
	describesCSV := opts.Delimiter != 0 || opts.Columns != nil || opts.HeaderLine != 0
	if !describesCSV && isLineProtocol(lines) {
		return LineProtocol, nil
	}
	if strings.Contains(text[:min(len(text), 1024)], "\x00\x00") {
		return 0, errors.New("the input is binary data, not text")
	}
	return CSV, nil
}

// startsDocument reports whether text starts as a JSON array does.
func startsDocument(text string) bool { return strings.HasPrefix(strings.TrimSpace(text), "[") }

// detectDocument reports whether JSON text must be cut by its brackets. Where each object has
// a line it is cut by lines instead, so that a broken object spoils no other.
func detectDocument(text string, atEOF bool) (bool, error) {
	start := split.Gap(text)
	if !strings.HasPrefix(text[start:], "{") {
		return false, nil
	}
	size := split.Element(text[start:], atEOF)
	if startsDocument(text) {
		return !onOwnLine(text, start, size), nil
	}
	firstLine := strings.TrimSpace(text[start : start+max(split.Line(text[start:], true), 0)])
	if size < 0 {
		return firstLine == "{", nil
	}
	object := text[start : start+size]
	cells, err := split.JSON(nil, object)
	if firstLine != "{" && (err != nil || !strings.ContainsAny(object, "\r\n")) {
		return false, nil
	}
	for _, c := range cells {
		holdsRows := c.Kind == split.Nested && c.Text[0] == '[' && strings.HasPrefix(c.Text[split.Gap(c.Text):], "{")
		if holdsRows && atEOF && strings.TrimSpace(text[start+size:]) == "" {
			return false, fmt.Errorf("the input is one JSON object, whose rows seem to be in %s: take them out with jq -c '.[%[1]s][]'", quote(c.Key))
		}
	}
	return true, nil
}

// onOwnLine reports whether the object of the given size at text[start] has a line to itself.
func onOwnLine(text string, start, size int) bool {
	if size < 0 || strings.ContainsAny(text[start:start+size], "\r\n") {
		return false
	}
	before, after := strings.TrimRight(text[:start], " \t"), strings.TrimLeft(text[start+size:], " \t,")
	return strings.ContainsAny(before[max(len(before)-1, 0):], "\r\n") && (after == "" || strings.ContainsAny(after[:1], "\r\n"))
}
