package sender

import (
	"context"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/fields"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// A Table writes structs of type T as rows. It is safe for concurrent use.
//
// Each exported field is a column. Its tag gives the name, which is otherwise
// the field's, and may add one option; `qdb:"-"` leaves the field out.
//
//	Go type                       column          with an option
//	string                        VARCHAR         symbol, decimal
//	bool                          BOOLEAN
//	int8, int16, int32            BYTE, SHORT, INT    char (int32)
//	int64                         LONG            timestamp (µs), timestamp_ns, date (ms)
//	int                           LONG
//	uint8, uint16, uint32         SHORT, INT, LONG
//	uint64, uint                  LONG            geohash=BITS (uint64)
//	float32, float64              FLOAT, DOUBLE
//	time.Time                     TIMESTAMP       timestamp, timestamp_ns, date
//	uuid.UUID, netip.Addr         UUID, IPv4
//	[]byte, *big.Int, Decimal     BINARY, LONG256, DECIMAL
//	[]float64, up to 3 deep       DOUBLE[]
//
// A field with no name in its tag and the option timestamp or timestamp_ns is
// the designated timestamp. Without one, rows get the server's time.
//
// Named types count as what they are made of. A nil pointer or slice is null, as
// is a sql.Null[T], sql.NullString or the like that is not valid. The fields of
// an embedded struct are columns too.
type Table[T any] struct {
	name    string
	vectors []batch.Vector
}

// NewTable checks the table's name and T's fields, once.
func NewTable[T any](name string) (*Table[T], error) {
	if err := wire.CheckTableName(name, qwp.MaxNameLen); err != nil {
		return nil, fmt.Errorf("qferry: table %q: %w", name, err)
	}
	vectors, err := fields.Of(reflect.TypeFor[T]())
	if err != nil {
		return nil, fmt.Errorf("qferry: table %q: %w", name, err)
	}
	return &Table[T]{name, vectors}, nil
}

// Write writes rows to s, as [Sender.WriteColumns] does, and returns how many it
// took. Many rows in one call are faster than one at a time.
func (t *Table[T]) Write(ctx context.Context, s *Sender, rows ...T) (n int, err error) {
	// The vectors hold the offsets of T's fields, so no reflection is needed here.
	return s.handle().Write(ctx, t.name, t.vectors, unsafe.Pointer(unsafe.SliceData(rows)), len(rows))
}
