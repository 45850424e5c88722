package bench_test

import (
	"cmp"
	"reflect"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/google/uuid"

	"github.com/qferry/qferry/internal/test/bench"
	"github.com/qferry/qferry/qarrow"
	"github.com/qferry/qferry/sender"
)

// A sparseStruct is a [bench.Sparse] as a program would have it for a [sender.Table].
type sparseStruct struct {
	Symbol                                                     string `qdb:"symbol,symbol"`
	Side                                                       string `qdb:"side,symbol"`
	M00, M01, M02, M03, M04, M05, M06, M07, M08, M09, M10, M11 *float64
	Time                                                       time.Time `qdb:",timestamp"`
}

func sparseStructs() []sparseStruct {
	rows := make([]sparseStruct, bench.Rows)
	for i, from := range bench.SparseRows() {
		r := &rows[i]
		*r = sparseStruct{Symbol: from.Symbol, Side: from.Side, Time: from.Time}
		for j, field := range []**float64{&r.M00, &r.M01, &r.M02, &r.M03, &r.M04, &r.M05, &r.M06, &r.M07, &r.M08, &r.M09, &r.M10, &r.M11} {
			if from.Present>>j&1 != 0 {
				*field = new(from.Values[j])
			}
		}
	}
	return rows
}

// A typedStruct is the same for a [bench.Typed].
type typedStruct struct {
	Symbol string         `qdb:"symbol,symbol"`
	ID     uuid.UUID      `qdb:"id"`
	Price  sender.Decimal `qdb:"price"`
	Fee    *float64       `qdb:"fee"`
	Note   string         `qdb:"note"`
	Time   time.Time      `qdb:",timestamp"`
}

func typedStructs() []typedStruct {
	rows := make([]typedStruct, bench.Rows)
	for i, from := range bench.TypedRows() {
		rows[i] = typedStruct{Symbol: from.Symbol, ID: from.ID, Price: sender.NewDecimal(from.Cents, 2), Note: from.Note, Time: from.Time}
		if !from.NoFee {
			rows[i].Fee = new(from.Fee)
		}
	}
	return rows
}

// A series is one field of all rows of a workload. Only the slices for its type are set.
type series struct {
	name, option string

	texts      []string
	dictionary []string
	indexes    []int32
	ints       []int64 // also microseconds
	floats     []float64
	nulls      []bool
	ids        []uuid.UUID
	decimals   []sender.Decimal
	cents      []int64
}

func seriesOf[T any](rows []T) (all []*series) {
	for f := range reflect.TypeFor[T]().Fields() {
		s := new(series)
		s.name, s.option, _ = strings.Cut(cmp.Or(f.Tag.Get("qdb"), f.Name), ",")
		known := map[string]int32{}
		for i := range rows {
			switch v := reflect.ValueOf(rows[i]).Field(f.Index[0]).Interface().(type) {
			case string:
				if _, ok := known[v]; !ok {
					known[v] = int32(len(s.dictionary))
					s.dictionary = append(s.dictionary, v)
				}
				s.texts = append(s.texts, v)
				s.indexes = append(s.indexes, known[v])
			case int64:
				s.ints = append(s.ints, v)
			case time.Time:
				s.ints = append(s.ints, v.UnixMicro())
			case float64:
				s.floats = append(s.floats, v)
			case *float64:
				s.floats = append(s.floats, *cmp.Or(v, new(0.0)))
				s.nulls = append(s.nulls, v == nil)
			case uuid.UUID:
				s.ids = append(s.ids, v)
			case sender.Decimal:
				s.decimals = append(s.decimals, v)
				s.cents = append(s.cents, int64(v.Words()[0]))
			}
		}
		all = append(all, s)
	}
	return all
}

// column gives symbols as indexes, and decimals as integers, if indexed.
func (s *series) column(from, to int, indexed bool) sender.Column {
	switch {
	case s.option == "timestamp":
		return sender.TimesMicro(s.ints[from:to])
	case s.option == "symbol" && indexed:
		return sender.SymbolIndexes(s.name, s.dictionary, s.indexes[from:to])
	case s.option == "symbol":
		return sender.Symbols(s.name, s.texts[from:to])
	case s.texts != nil:
		return sender.Strings(s.name, s.texts[from:to])
	case s.ints != nil:
		return sender.Int64s(s.name, s.ints[from:to])
	case s.ids != nil:
		return sender.UUIDs(s.name, s.ids[from:to])
	case s.decimals != nil && indexed:
		return sender.Decimal64s(s.name, s.cents[from:to], 2)
	case s.decimals != nil:
		return sender.Decimals(s.name, s.decimals[from:to])
	case s.nulls != nil:
		return sender.Float64s(s.name, s.floats[from:to]).WithNulls(s.nulls[from:to])
	}
	return sender.Float64s(s.name, s.floats[from:to])
}

// columns turns rows into columns beforehand, a set for each call of callRows rows.
func columns[T any](rows []T, indexed bool, callRows int) writer {
	calls := make([][]sender.Column, bench.Rows/callRows)
	for _, s := range seriesOf(rows) {
		for n := range calls {
			calls[n] = append(calls[n], s.column(n*callRows, (n+1)*callRows, indexed))
		}
	}
	return func(s *sender.Sender, from int) error {
		_, err := s.WriteColumns(ctx, "t", calls[from/callRows]...)
		return err
	}
}

// build returns the array of the values. valid may be nil.
func build[T any](b interface {
	AppendValues(values []T, valid []bool)
	NewArray() arrow.Array
}, values []T, valid []bool,
) arrow.Array {
	b.AppendValues(values, valid)
	return b.NewArray()
}

func (s *series) array() arrow.Array {
	mem := memory.DefaultAllocator
	switch {
	case s.option == "timestamp":
		micros := arrow.GetData[arrow.Timestamp](arrow.GetBytes(s.ints))
		return build(array.NewTimestampBuilder(mem, &arrow.TimestampType{Unit: arrow.Microsecond}), micros, nil)
	case s.option == "symbol":
		typ := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}
		return array.NewDictionaryArray(typ, build(array.NewInt32Builder(mem), s.indexes, nil), build(array.NewStringBuilder(mem), s.dictionary, nil))
	case s.texts != nil:
		return build(array.NewStringBuilder(mem), s.texts, nil)
	case s.ints != nil:
		return build(array.NewInt64Builder(mem), s.ints, nil)
	case s.ids != nil:
		return build(extensions.NewUUIDBuilder(mem), s.ids, nil)
	case s.decimals != nil:
		b := array.NewDecimal128Builder(mem, &arrow.Decimal128Type{Precision: 18, Scale: 2})
		for _, cents := range s.cents {
			b.Append(decimal128.FromI64(cents))
		}
		return b.NewArray()
	}
	var valid []bool
	for _, null := range s.nulls {
		valid = append(valid, !null)
	}
	return build(array.NewFloat64Builder(mem), s.floats, valid)
}

// records turns rows into one Arrow record batch beforehand, with a slice of it for each frame.
func records[T any](rows []T) writer {
	table := qarrow.Table{Name: "t", Timestamp: "time"}
	var fields []arrow.Field
	var arrays []arrow.Array
	for _, s := range seriesOf(rows) {
		a := s.array()
		fields = append(fields, arrow.Field{Name: cmp.Or(s.name, table.Timestamp), Type: a.DataType(), Nullable: true})
		arrays = append(arrays, a)
	}
	whole := array.NewRecordBatch(arrow.NewSchema(fields, nil), arrays, bench.Rows)
	var frames []arrow.RecordBatch
	for from := int64(0); from < bench.Rows; from += bench.FrameRows {
		frames = append(frames, whole.NewSlice(from, from+bench.FrameRows))
	}
	return func(s *sender.Sender, from int) error {
		_, err := table.Write(ctx, s, frames[from/bench.FrameRows])
		return err
	}
}
