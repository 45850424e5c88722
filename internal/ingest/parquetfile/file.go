// Package parquetfile reads the rows of a Parquet file as cells.
//
// Each leaf of the schema is a column, named by its dotted path. A leaf inside lists or maps
// gives a JSON array for each row, nested as deep as they are.
package parquetfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"

	"github.com/qferry/qferry/internal/ingest/split"
)

// About how much is decoded at a time.
const (
	valuesPerFill = 4096
	bytesPerFill  = 1 << 20 // of the cells' text
)

// A File yields rows in batches: Next until it finds none, and then Fill. It belongs to one goroutine.
type File struct {
	file    *parquet.File
	columns []column
	groups  []parquet.RowGroup // that are yet to be opened
	group   parquet.Rows       // the open one, or nil
	left    int64              // rows that the open group should still have

	buffer []parquet.Row
	rows   []parquet.Row // the part of buffer that Next has not yielded

	// What Next has yielded since the last Fill, by which the next one is sized.
	yieldedRows, yieldedBytes int64
}

// Open reads the file's metadata. The File must be closed.
func Open(r io.ReaderAt, size int64) (f *File, err error) {
	defer describe(&err)
	if err := checkFooter(r, size); err != nil {
		return nil, err
	}
	file, err := parquet.OpenFile(r, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, err
	}
	columns := leaves(file.Root(), nil, nil)
	if len(columns) == 0 || len(columns) > split.MaxCells {
		return nil, fmt.Errorf("it has %d columns, and a table has 1 to %d", len(columns), split.MaxCells)
	}
	findHalves(columns, file.Metadata().Schema)
	return &File{file: file, columns: columns, groups: file.RowGroups(), buffer: make([]parquet.Row, valuesPerFill/len(columns))}, nil
}

// checkFooter keeps the library from allocating whatever a damaged file gives as the size of its metadata.
func checkFooter(r io.ReaderAt, size int64) error {
	var end [8]byte
	_, err := r.ReadAt(end[:], max(size-int64(len(end)), 0))
	switch {
	case string(end[4:]) == "PARE":
		return errors.New("it is encrypted")
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case string(end[4:]) != "PAR1" || int64(binary.LittleEndian.Uint32(end[:])) > size:
		return errors.New("its end is missing or damaged")
	}
	return nil
}

// describe must be deferred. It says where an error comes from, and makes one of the panics
// that the library has for some damaged files.
func describe(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("it is damaged: %v", cause)
	}
	if *err != nil && *err != io.EOF { //nolint:errorlint // a wrapped EOF means that the file is cut short
		*err = fmt.Errorf("the Parquet file cannot be read: %s", (*err).Error())
	}
}

// Names returns the names of the columns.
func (f *File) Names() []string {
	var names []string
	for _, c := range f.columns {
		names = append(names, c.name)
	}
	return names
}

// Rows returns how many rows the file says that it has.
func (f *File) Rows() int64 { return f.file.NumRows() }

// Fill decodes more rows, or returns io.EOF.
func (f *File) Fill() (err error) {
	defer describe(&err)
	// The length of rows is known only once they are read, so fills start small and at most double.
	want := min(int64(len(f.buffer)), 2*f.yieldedRows, f.yieldedRows*bytesPerFill/max(f.yieldedBytes, 1))
	want = max(want, 1)
	f.yieldedRows, f.yieldedBytes = 0, 0
	for len(f.rows) == 0 {
		if f.group == nil {
			if len(f.groups) == 0 {
				return io.EOF
			}
			f.group, f.left = f.groups[0].Rows(), f.groups[0].NumRows()
			f.groups = f.groups[1:]
		}
		if f.left <= 0 {
			f.Close()
			continue
		}
		n, err := f.group.ReadRows(f.buffer[:min(want, f.left)])
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if n == 0 {
			return fmt.Errorf("a row group lacks %d of its rows", f.left)
		}
		f.rows, f.left = f.buffer[:n], f.left-int64(n)
	}
	return nil
}

// Next appends a cell for each column of the next decoded row, if there is one.
func (f *File) Next(cells []split.Cell) (_ []split.Cell, found bool, err error) {
	if len(f.rows) == 0 {
		return cells, false, nil
	}
	defer describe(&err)
	row := f.rows[0]
	f.rows = f.rows[1:]
	for i := range f.columns {
		n := 0
		for n < len(row) && row[n].Column() == i {
			n++
		}
		if n == 0 {
			return cells, false, fmt.Errorf("column %q lacks some rows", f.columns[i].name)
		}
		cell := f.columns[i].cell(row[:n])
		cells = append(cells, cell)
		f.yieldedBytes += int64(len(cell.Text))
		row = row[n:]
	}
	f.yieldedRows++
	return cells, true, nil
}

// Close releases the buffers of the open row group.
func (f *File) Close() {
	if f.group != nil {
		_ = f.group.Close() // it was only read
		f.group = nil
	}
}
