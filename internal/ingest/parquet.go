package ingest

import (
	"context"
	"io"
	"unicode/utf8"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/parquetfile"
	"github.com/qferry/qferry/internal/ingest/split"
)

// parquetRows is the recordReader of a Parquet file.
type parquetRows struct {
	source *source
	file   *parquetfile.File
	nulls  []string
	row    int
}

func (s *source) sniffParquet(content *io.SectionReader) error {
	file, err := parquetfile.Open(content, content.Size())
	if err != nil {
		return err
	}
	defer file.Close()
	s.format, s.layout.Header = Parquet, &split.Header{Names: file.Names()}
	return nil
}

func openParquet(s *source, content *io.SectionReader, opts *Options) (*parquetRows, error) {
	file, err := parquetfile.Open(content, content.Size())
	if err != nil {
		return nil, err
	}
	return &parquetRows{source: s, file: file, nulls: opts.Nulls}, nil
}

func (p *parquetRows) next(rec *record) (found bool, err error) {
	rec.cells, found, err = p.file.Next(rec.cells[:0])
	if !found {
		return false, err
	}
	p.row++
	rec.line, rec.header = p.row, p.source.layout.Header
	for i := range rec.cells {
		if !utf8.ValidString(rec.cells[i].Text) {
			rec.err = errNotUTF8
		}
	}
	clearNulls(rec.cells, p.nulls)
	return true, nil
}

func (p *parquetRows) fill(context.Context) error {
	share := float64(p.row) / float64(max(p.file.Rows(), 1))
	p.source.in.read.Store(p.source.before + int64(share*float64(p.source.Size)))
	return p.file.Fill()
}

// asJSON returns a record of a Parquet file as an object that can be ingested by itself.
func asJSON(rec *record) string {
	text := []byte{'{'}
	for i, c := range rec.cells {
		if c.Kind == split.Null {
			continue
		}
		if len(text) > 1 {
			text = append(text, ',')
		}
		text = append(export.AppendJSONString(text, rec.header.Names[i]), ':')
		text = split.AppendJSON(text, c)
	}
	return string(append(text, '}'))
}
