package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// maxTitleLines is how many lines of a pipe may come before its first row.
const maxTitleLines = 20

// errSampled ends the survey of a pipe.
var errSampled = errors.New("end of the sample")

// Open surveys the input. Its error says what is wrong or ambiguous, and which
// option settles it. The Reader must be closed.
func Open(ctx context.Context, in *Input, opts Options) (*Reader, error) {
	if opts.Table != "" {
		if err := wire.CheckTableName(opts.Table, qwp.MaxNameLen); err != nil {
			return nil, &UsageError{fmt.Sprintf("--table %s: %v", quote(opts.Table), err)}
		}
	}
	s, err := in.open(opts.Encoding)
	if err != nil {
		return nil, &UsageError{err.Error()}
	}
	r := &Reader{in: in, stream: s}
	if err := r.start(ctx, opts); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Reader) start(ctx context.Context, opts Options) error {
	if r.in.file != nil {
		opts.Patience = 0
	}
	var h head
	if _, size := r.in.Progress(); size > 0 {
		h.text.Grow(int(min(size, MaxLine+MaxLine/16)))
	}
	for {
		h.gather(ctx, r.stream, opts.Patience)
		if h.err != nil && !h.complete() {
			return h.err
		}
		r.rules = rules{Options: opts, complete: h.complete() || r.in.file != nil}
		err := r.survey(ctx, &h)
		if !h.final() && r.plan.Records == 0 && strings.Count(h.text.String(), "\n") < opts.HeaderLine+maxTitleLines {
			continue // a slow pipe has given no more than a title or a header
		}
		if errors.Is(err, split.ErrEmpty) && !h.complete() && split.Line(h.text.String(), false) < 0 {
			return errTooLong(1)
		}
		if err != nil {
			return err
		}
		break
	}
	if err := r.settle(); err != nil {
		return err
	}
	scan := r.rewind(&h)
	if r.in.file != nil && !h.complete() {
		rest, err := r.reopen(ctx, h.text.Len())
		if err != nil {
			return err
		}
		scan.buf += rest
	}
	r.feed = startFeed(scan)
	return nil
}

// reopen reads the file again up to the end of the head, whose length is n,
// and returns what it read beyond.
func (r *Reader) reopen(ctx context.Context, n int) (string, error) {
	again, err := r.in.open(r.Encoding)
	if err != nil {
		return "", err
	}
	r.stream.Close(true)
	r.stream = again
	for {
		block, err := r.stream.Next(ctx, nil)
		if err != nil {
			return "", fmt.Errorf("read the file again: %w", err)
		}
		if len(block) >= n {
			return block[n:], nil
		}
		n -= len(block)
	}
}

// rewind returns a scanner at the first record after the header.
func (r *Reader) rewind(h *head) *scanner {
	for _, t := range r.tables {
		for _, c := range t.columns {
			c.declared, c.lastLine = 0, 0
		}
	}
	l, text := r.layout, h.text.String()
	return &scanner{
		format: r.format, layout: l, buf: text[l.Offset:], line: l.Line, atEOF: h.complete(),
		afterCR: strings.HasSuffix(text[:l.Offset], "\r"),
		more:    func(ctx context.Context) (string, error) { return r.stream.Next(ctx, nil) },
	}
}

// survey finds the layout and gathers evidence from all that can be read twice.
func (r *Reader) survey(ctx context.Context, h *head) (err error) {
	r.plan, r.tables, r.byName = Plan{}, nil, map[string]*table{}
	if err := r.sniff(h); err != nil {
		return err
	}
	scan := r.rewind(h)
	if r.in.file == nil {
		scan.more = func(context.Context) (string, error) { return "", errSampled }
	}
	feed := startFeed(scan)
	defer feed.stop()
	for {
		if r.rec, err = feed.next(ctx); err != nil {
			if errors.Is(err, io.EOF) || errors.Is(err, errSampled) {
				return nil
			}
			return err
		}
		r.plan.Records++
		if t, err := r.bind(); err == nil {
			r.observe(t)
		} else if errors.Is(err, errNoTable) && len(r.tables) == 0 {
			return errNeedTable
		}
	}
}

var errNeedTable = &UsageError{"--table is required, as the input has no " + export.TableKey}

func (r *Reader) observe(t *table) {
	t.records++
	for i, c := range r.bound {
		if !c.meta && (c.declared == 0 || c.given != 0) {
			c.seen.observe(&r.rec.cells[i], r.rec.line)
		}
	}
}

func (r *Reader) sniff(h *head) (err error) {
	text := h.text.String()
	r.format, r.layout = r.Format, split.Layout{Line: 1}
	if strings.TrimSpace(text) == "" {
		return split.ErrEmpty
	}
	if r.Format == 0 {
		if r.format, err = detectFormat(text); err != nil {
			return err
		}
	}
	if r.format == JSONL {
		return nil
	}
	hints := split.Hints{Delimiter: r.Delimiter, HeaderLine: r.HeaderLine, Names: r.Columns}
	if r.layout, err = split.Sniff(text, h.complete(), hints); err != nil {
		return err
	}
	r.commaIsUsual = r.layout.Delimiter == ';'
	t := newTable(r.Table)
	r.tables, r.tableCell, r.minCells = []*table{t}, -1, 0
	for i, name := range r.layout.Names {
		if c := t.add(norm.NFC.String(strings.TrimSpace(name)), r.Types); c.source == export.TableKey && r.Table == "" {
			r.tableCell = i
		}
		if name != "" {
			r.minCells = i + 1
		}
	}
	if r.Table == "" && r.tableCell < 0 {
		return errNeedTable
	}
	return nil
}

// detectFormat looks for an object on one of the first lines, which lets a
// comment or a code fence stand before it.
func detectFormat(text string) (Format, error) {
	text = strings.TrimSpace(text[:min(len(text), 1024)])
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	for i, line := range lines[:min(len(lines), 3)] {
		line = strings.Join(strings.Fields(line), "")
		switch {
		case line == "{", i == 0 && strings.HasPrefix(line, `[{`):
			return 0, errors.New("the input is one JSON document, not JSON Lines with an object on each line: " +
				"convert it with jq -c '.[]', or jq -c . for a series of objects")
		case strings.HasPrefix(line, `{"`), line == "{}":
			return JSONL, nil
		}
	}
	if strings.Contains(text, "\x00\x00") {
		return 0, errors.New("the input is binary data, not text")
	}
	return CSV, nil
}
