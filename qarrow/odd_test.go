package qarrow_test

import (
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qarrow"
	"github.com/qferry/qferry/qwp"
)

// This is how Arrow's readers give a UUID to a program that does not import package extensions.
func TestUUIDWhoseTypeIsNotRegistered(t *testing.T) {
	metadata := arrow.NewMetadata([]string{"ARROW:extension:name"}, []string{"arrow.uuid"})
	for width, want := range map[int]qwp.Type{16: qwp.TypeUUID, 2: qwp.TypeBinary} {
		values := array.NewFixedSizeBinaryBuilder(memory.DefaultAllocator, &arrow.FixedSizeBinaryType{ByteWidth: width})
		values.Append(slices.Repeat([]byte{7}, width))
		schema := arrow.NewSchema([]arrow.Field{{Name: "v", Type: values.Type(), Metadata: metadata}}, nil)
		rows, _, err := write(t, table, array.NewRecordBatch(schema, []arrow.Array{values.NewArray()}, 1))
		require.NoError(t, err)
		require.Equal(t, want, rows[0].Get("v").Type())
	}
}

func TestExtensionCountsAsItsStorage(t *testing.T) {
	opaque := func(storage arrow.Array) arrow.Array {
		return array.NewExtensionArrayWithStorage(extensions.NewOpaqueType(storage.DataType(), "name", "vendor"), storage)
	}
	times := opaque(fromJSON(t, arrow.FixedWidthTypes.Timestamp_us, "7"))
	rows, _, err := write(t, qarrow.Table{Name: "t", Timestamp: "v"}, recordOf(times))
	require.NoError(t, err)
	require.Equal(t, qwp.TimestampValue(7), rows[0].Timestamp)

	rows, _, err = write(t, table, recordOf(opaque(array.NewNull(1))))
	require.NoError(t, err)
	require.Len(t, rows[0].Fields, 1)
}
