package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/cell"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/internal/ingest/stream"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// maxTitleLines is how many lines of a pipe may come before its first row.
const maxTitleLines = 20

var (
	errNeedTable = &UsageError{"--table is required, as the input has no " + export.TableKey}
	// errEnough is how a visitor ends a pass early.
	errEnough = errors.New("enough records")
)

// Open surveys the input. Its error says what is wrong or ambiguous, and which
// option settles it. The Reader must be closed.
func Open(ctx context.Context, in *Input, opts Options) (*Reader, error) {
	if opts.Table != "" {
		if err := wire.CheckTableName(opts.Table, qwp.MaxNameLen); err != nil {
			return nil, &UsageError{fmt.Sprintf("--table %s: %v", quote(opts.Table), err)}
		}
	}
	r := &Reader{}
	for i, file := range in.Files {
		r.sources = append(r.sources, &source{File: file, in: in, index: i})
	}
	survey := r.surveyFiles
	if in.IsPipe() {
		survey = r.surveyPipe
	}
	err := survey(ctx, opts)
	if err == nil {
		err = r.settle()
	}
	if err == nil {
		err = r.rehearse(ctx)
	}
	r.flushNotes()
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// forget drops all that an earlier survey found.
func (r *Reader) forget(opts Options, complete bool) {
	r.rules = rules{Options: opts, complete: complete, orderGiven: opts.DateOrder != cell.NoOrder}
	r.binder = binder{options: &r.Options, byName: map[string]*table{}}
	r.marks = fileMarks{}
}

func (r *Reader) surveyFiles(ctx context.Context, opts Options) error {
	r.forget(opts, true)
	empty := 0
	for _, s := range r.sources {
		err := s.sniffFile(ctx, &r.Options)
		if errors.Is(err, split.ErrEmpty) && empty < len(r.sources)-1 {
			r.note("%s is empty", s.Name)
			s.format = 0
			empty++
			continue
		}
		if err == nil {
			err = r.survey(ctx, s)
		}
		if err != nil {
			return s.explain(err)
		}
	}
	return nil
}

func (r *Reader) surveyPipe(ctx context.Context, opts Options) (err error) {
	s := r.sources[0]
	s.stream, err = stream.Open(counter{s.pipe, &s.in.read}, opts.Encoding)
	if err != nil {
		return &UsageError{err.Error()}
	}
	s.head = &head{}
	for {
		if err := s.head.gather(ctx, s.stream, opts.Patience); err != nil {
			return err
		}
		r.forget(opts, s.head.complete())
		s.records = 0
		err = s.sniff(s.head, &r.Options)
		if err == nil {
			err = r.survey(ctx, s)
		}
		// A slow pipe may have given no more than a title or a header.
		if s.head.final() || s.records > 0 || s.head.lines >= max(opts.HeaderLine, opts.DataLine)+maxTitleLines && !s.document {
			return err
		}
	}
}

// survey gathers evidence from all of a source that can be read twice.
func (r *Reader) survey(ctx context.Context, s *source) error {
	if s.format == CSV {
		r.commaIsUsual = r.commaIsUsual || s.layout.Delimiter == ';'
	}
	if s.layout.Header != nil {
		if err := r.startFile(s.layout.Header); err != nil {
			return err
		}
	}
	p, err := r.walk(ctx, s, func(t *table, err error) error {
		s.records++
		switch {
		case err == nil:
			r.observe(t)
		case errors.Is(err, errNoTable) && len(r.tables) == 0:
			return errNeedTable
		}
		return nil
	})
	if err != nil {
		return err
	}
	r.noteLayout(s, p)
	return r.marks.add(s, r.tables, r.DecimalMark)
}

// walk binds each record of a file, or of the start of a pipe, and calls visit with the result.
// It returns the pass, which is closed.
func (r *Reader) walk(ctx context.Context, s *source, visit func(*table, error) error) (*pass, error) {
	p, err := s.start(&r.Options, false)
	if err != nil {
		return nil, err
	}
	defer p.close()
	r.source = s
	for err == nil {
		r.rec, err = p.next(ctx)
		if err == nil {
			err = visit(r.bind(r.rec, s.format))
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, errSampled) {
		return p, nil
	}
	return p, err
}

// observe adds the present record to the evidence of its table.
func (r *Reader) observe(t *table) {
	t.records++
	o := r.observer()
	for i, c := range r.bound {
		if !c.meta && (c.declared == 0 || c.given != 0) {
			c.cells.add(&r.rec.cells[i], o)
		}
	}
}

// observer returns what evidence needs to know of the present record.
func (r *Reader) observer() *observer {
	r.watching = observer{at: place{r.source, r.rec.line}, options: &r.Options, columns: r.columns}
	return &r.watching
}

// noteLayout tells the user what a pass over a source has found that is not data.
func (r *Reader) noteLayout(s *source, p *pass) {
	if s.format == Parquet {
		return
	}
	s.compression, s.encoding = p.stream.Compression(), p.stream.Encoding()
	note := func(text string) { r.note("%s%s", s.prefix(), text) }
	l := &s.layout
	if l.Aligned && !r.Aligned {
		note("the fields are read as separated by spaces (see --delimiter)")
	}
	if l.Backslash && r.Escape == 0 {
		note("a backslash is read as an escape (see --escape)")
	}
	if l.HeaderLine > 1 && r.HeaderLine == 0 {
		note(fmt.Sprintf("the header is on line %d, and what stands above it is passed over (see --header-line)", l.HeaderLine))
	}
	for _, line := range l.UnitLines {
		note(fmt.Sprintf("line %d describes the columns, as a row of units does, and is passed over (see --data-line)", line))
	}
	if t := p.scanner.comments; t.count > 0 && s.format == CSV && r.Comment == "" {
		note(fmt.Sprintf("line %d is a comment%s (see --comment)", t.first, t.others()))
	}
	if t := p.scanner.headers; t.count > 0 {
		note(fmt.Sprintf("line %d is a new header%s; the rows under it go by its names", t.first, t.others()))
	}
	if r.Encoding == "" && s.encoding == "windows-1252" {
		note("the text is not UTF-8, and is read as Windows-1252 (see --encoding)")
	}
}

func (t tally) others() string {
	if t.count == 1 {
		return ""
	}
	return fmt.Sprintf(", the first of %d", t.count)
}
