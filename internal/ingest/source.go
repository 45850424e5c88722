package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/internal/ingest/stream"
)

// errSampled ends a pass over the start of a pipe.
var errSampled = errors.New("end of the sample")

// A source is a File with what is known of how to read it.
type source struct {
	*File
	in    *Input
	index int // among the Input's files

	format      Format       // 0 for an empty file
	document    bool         // JSON whose objects do not each have a line
	layout      split.Layout // of CSV; Parquet has only its Header, and other formats its Line
	afterCR     bool         // the layout's Offset follows a CR
	compression string
	encoding    string
	records     int64 // surveyed

	// Of a pipe.
	stream *stream.Stream
	head   *head
}

// A place is where a record starts.
type place struct {
	source *source
	line   int
}

func (p place) String() string {
	unit := "line"
	if p.source.format == Parquet {
		unit = "row"
	}
	return fmt.Sprintf("%s%s %d", p.source.prefix(), unit, p.line)
}

// prefix starts a message about the source. It is empty if there is no other.
func (s *source) prefix() string {
	if len(s.in.Files) == 1 {
		return ""
	}
	return s.Name + ": "
}

func (s *source) explain(err error) error { return fmt.Errorf("%s%w", s.prefix(), err) }

// sniffFile finds the format and the layout of a source that is no pipe.
func (s *source) sniffFile(ctx context.Context, opts *Options) error {
	content, release, err := s.open()
	if err != nil {
		return err
	}
	defer release()
	if opts.Format == Parquet || opts.Format == 0 && isParquet(content) {
		return s.sniffParquet(content)
	}
	text, err := stream.Open(content, opts.Encoding)
	if err != nil {
		return &UsageError{err.Error()}
	}
	defer text.Close(true)
	h := head{enoughLines: max(opts.HeaderLine, opts.DataLine) + split.SniffLines}
	if err := h.gather(ctx, text, 0); err != nil {
		return err
	}
	return s.sniff(&h, opts)
}

// sniff finds the format and the layout of text.
func (s *source) sniff(h *head, opts *Options) (err error) {
	text := h.text.String()
	s.format, s.layout = opts.Format, split.Layout{Line: 1}
	if strings.TrimSpace(text) == "" {
		return split.ErrEmpty
	}
	if s.format == 0 {
		s.format, err = detectFormat(text, opts)
	}
	switch s.format {
	case JSON:
		s.document, err = detectDocument(text, h.complete())
	case CSV:
		s.layout, err = split.Sniff(text, h.complete(), split.Hints{
			Delimiter: opts.Delimiter, Aligned: opts.Aligned, Escape: opts.Escape, Comment: opts.Comment,
			HeaderLine: opts.HeaderLine, DataLine: opts.DataLine, Names: opts.Columns,
		})
		s.afterCR = strings.HasSuffix(text[:s.layout.Offset], "\r")
	case Parquet:
		err = &UsageError{"Parquet cannot be read from a pipe: give the path of the file"}
	}
	return err
}

// A pass is one reading of a source, from its first record on.
type pass struct {
	*feed
	scanner *scanner       // nil for Parquet
	stream  *stream.Stream // likewise
	release func()
}

// close joins the pass's goroutines. Its scanner may then be looked at.
func (p *pass) close() {
	p.stop()
	p.release()
}

// start begins a pass. Only the last pass over a pipe goes beyond its head.
func (s *source) start(opts *Options, last bool) (*pass, error) {
	if s.pipe != nil {
		scan := newScanner(s, opts, s.pipeBlocks(last))
		return &pass{feed: startFeed(scan), scanner: scan, stream: s.stream, release: func() {}}, nil
	}
	content, closeFile, err := s.open()
	if err != nil {
		return nil, err
	}
	s.in.read.Store(s.before)
	if s.format == Parquet {
		rows, err := openParquet(s, content, opts)
		if err != nil {
			closeFile()
			return nil, err
		}
		release := func() {
			rows.file.Close()
			closeFile()
		}
		return &pass{feed: startFeed(rows), release: release}, nil
	}
	text, err := stream.Open(counter{content, &s.in.read}, opts.Encoding)
	if err != nil {
		closeFile()
		return nil, err
	}
	release := func() {
		text.Close(true)
		closeFile()
	}
	scan := newScanner(s, opts, func(ctx context.Context) (string, error) { return text.Next(ctx, nil) })
	return &pass{feed: startFeed(scan), scanner: scan, stream: text, release: release}, nil
}

// pipeBlocks returns a function that yields the head of a pipe and then, if asked, the rest.
func (s *source) pipeBlocks(rest bool) func(context.Context) (string, error) {
	headTaken := false
	return func(ctx context.Context) (string, error) {
		switch {
		case !headTaken:
			headTaken = true
			return s.head.text.String(), nil
		case s.head.complete():
			return "", io.EOF
		case !rest:
			return "", errSampled
		}
		return s.stream.Next(ctx, nil)
	}
}
