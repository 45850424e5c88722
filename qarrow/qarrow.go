// Package qarrow writes Apache Arrow record batches to a [sender.Sender], column by
// column and straight from their buffers. Only programs that import it link Arrow.
//
//	Arrow type                            column
//	bool                                  BOOLEAN
//	int8, int16, int32, int64             BYTE, SHORT, INT, LONG
//	uint8, uint16, uint32, uint64         SHORT, INT, LONG, LONG
//	float16, float32, float64             FLOAT, FLOAT, DOUBLE
//	utf8, large_utf8, string_view         VARCHAR, or SYMBOL if Table.Symbols names it
//	dictionary of those                   SYMBOL
//	timestamp in s, ms or µs; in ns       TIMESTAMP; TIMESTAMP_NS
//	date32, date64                        DATE
//	decimal32 to decimal256               DECIMAL, as narrow as the precision allows
//	the extension type arrow.uuid         UUID
//	binary, of any kind                   BINARY
//	list of float64, of any kind but      DOUBLE[], in which a null is NaN
//	  a view, up to 3 deep
//	null                                  none
//
// Any other extension type counts as its storage type. A timestamp with no time zone is
// taken as UTC.
package qarrow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/writer"
	"github.com/qferry/qferry/sender"
)

// A Table says where record batches go. Each of their fields is a column of the same name.
type Table struct {
	Name string
	// Timestamp names the field that is the designated timestamp, which must be a
	// timestamp or a date. Without one, and where it is null, rows get the server's time.
	Timestamp string
	// Symbols names the fields of plain text that are to be SYMBOL columns.
	Symbols []string
}

// Write writes the rows of record to s, as [sender.Sender.WriteColumns] does, and returns how
// many it took. It stops at the first bad row, whose index the error gives. If a field has a
// type with no column, it writes nothing. Both errors match [sender.ErrInvalidRow].
//
// The record may be released once Write returns.
func (t Table) Write(ctx context.Context, s *sender.Sender, record arrow.RecordBatch) (n int, err error) {
	vectors, err := t.vectorsOf(record)
	if err != nil {
		return 0, fmt.Errorf("%w: table %q: %w", sender.ErrInvalidRow, t.Name, err)
	}
	return (*writer.Handle)(s).Write(ctx, t.Name, vectors, nil, int(record.NumRows()))
}

func (t Table) vectorsOf(record arrow.RecordBatch) ([]batch.Vector, error) {
	schema := record.Schema()
	if t.Timestamp != "" && !schema.HasField(t.Timestamp) {
		return nil, fmt.Errorf("the record batch has no field %q for the designated timestamp", t.Timestamp)
	}
	for _, name := range t.Symbols {
		if !schema.HasField(name) {
			return nil, fmt.Errorf("the record batch has no field %q for a symbol", name)
		}
	}
	vectors := make([]batch.Vector, 0, record.NumCols())
	for i, values := range record.Columns() {
		field := schema.Field(i)
		name := field.Name
		if extension, ok := values.(array.ExtensionArray); ok {
			values = extension.Storage()
		}
		if int64(values.Len()) < record.NumRows() {
			return nil, fmt.Errorf("field %q has %d values for %d rows", name, values.Len(), record.NumRows())
		}
		if values.DataType().ID() == arrow.NULL && name != t.Timestamp {
			continue
		}
		v, err := t.vectorOf(field, values)
		if err != nil {
			return nil, fmt.Errorf("field %q: %w", name, err)
		}
		vectors = append(vectors, v)
	}
	if len(vectors) == 0 {
		return nil, errors.New("there are no columns")
	}
	return vectors, nil
}

func (t Table) vectorOf(field arrow.Field, values arrow.Array) (v batch.Vector, err error) {
	name := field.Name
	switch {
	case name == t.Timestamp && name != "":
		v, err = designated(values)
		name = ""
	case slices.Contains(t.Symbols, name):
		v, err = symbols(values)
	case isUUID(field, values):
		v, err = uuids(values)
	default:
		v, err = column(values)
	}
	if err != nil {
		return v, err
	}
	v.Name = name
	if v.Len < values.Len() { // the encoder reads the values unchecked
		return v, errShortBuffer
	}
	if mayHaveNulls(values) {
		v.Validity = values.NullBitmapBytes()
		v.FirstBit = values.Data().Offset()
		if 8*len(v.Validity) < v.FirstBit+values.Len() {
			return v, errors.New("its validity bitmap is too short")
		}
	}
	return v, nil
}

// mayHaveNulls takes a null count that is unknown, as a slice's is, for yes. Array.NullN would
// count them, but panics if there is no bitmap, and writes to an array that others may be reading.
func mayHaveNulls(a arrow.Array) bool {
	return a.Data().NullN() != 0 && len(a.NullBitmapBytes()) > 0
}
