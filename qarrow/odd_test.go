package qarrow_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qarrow"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/sender"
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

func TestUnknownNullCountWithNoBitmap(t *testing.T) {
	uncounted := func(a arrow.Array, children ...arrow.ArrayData) *array.Data {
		buffers := append([]*memory.Buffer{nil}, a.Data().Buffers()[1:]...)
		return array.NewData(a.DataType(), a.Len(), buffers, children, array.UnknownNullCount, 0)
	}
	list := fromJSON(t, arrow.ListOf(numbers.Float64), "[1]")
	entries := array.MakeFromData(uncounted(fromJSON(t, texts.String, `"a"`)))
	for want, values := range map[string]arrow.Array{
		"7":   array.MakeFromData(uncounted(fromJSON(t, numbers.Int64, "7"))),
		"[1]": array.MakeFromData(uncounted(list, uncounted(fromJSON(t, numbers.Float64, "1")))),
		"a":   array.NewDictionaryArray(dictionaryOf(numbers.Int32, texts.String), fromJSON(t, numbers.Int32, "0"), entries),
	} {
		rows, _, err := write(t, table, recordOf(values))
		require.NoError(t, err)
		require.Equal(t, want, rows[0].Get("v").String())
	}
}

func TestEmptyArrayWithNoDictionary(t *testing.T) {
	data := array.NewData(dictionaryOf(numbers.Int32, texts.String), 0, []*memory.Buffer{nil, nil}, nil, 0, 0)
	_, _, err := write(t, table, recordOf(array.MakeFromData(data)))
	require.NoError(t, err)
}

func TestNumbersWithNoBufferAreRefused(t *testing.T) {
	data := array.NewData(numbers.Int64, 9, []*memory.Buffer{nil, nil}, nil, 0, 0)
	_, _, err := write(t, table, recordOf(array.MakeFromData(data)))
	require.ErrorIs(t, err, sender.ErrInvalidRow)
}

// The race detector judges this one.
func TestOneRecordGoesToTwoSendersAtOnce(t *testing.T) {
	r := rig.New(t)
	record := recordOf(fromJSON(t, dictionaryOf(numbers.Int32, texts.String), `"a"`, "null", `"b"`)).NewSlice(1, 3)
	var done sync.WaitGroup
	for _, s := range []*sender.Sender{r.Connect(""), r.Connect("sender_id=other;")} {
		done.Go(func() {
			_, err := table.Write(r.Ctx, s, record)
			assert.NoError(t, err)
		})
	}
	done.Wait()
}

func TestSliceOfListsCostsOnlyItsOwnRows(t *testing.T) {
	const rows = 50_000
	r := rig.New(t)
	s := r.Connect("auto_flush=off;")
	all := recordOf(fromJSON(t, arrow.ListOf(arrow.ListOf(numbers.Float64)), slices.Repeat([]string{"[[1,null]]"}, rows)...))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := table.Write(r.Ctx, s, all.NewSlice(100, 110))
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8*rows))
}

func TestListWithBadOffsetsIsRefused(t *testing.T) {
	for _, offsets := range [][]int32{{0, 2, 1}, {0, 9, 2}, {-1, 0, 1}} {
		buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(offsets))}
		items := fromJSON(t, numbers.Float64, "1", "2").Data()
		data := array.NewData(arrow.ListOf(numbers.Float64), 2, buffers, []arrow.ArrayData{items}, 0, 0)
		_, n, err := write(t, table, recordOf(array.MakeFromData(data)))
		require.ErrorIs(t, err, sender.ErrInvalidRow)
		require.Zero(t, n)
	}
}
