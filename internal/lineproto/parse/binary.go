package parse

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/big"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// A binary value follows a second equals sign, and starts with its type:
//
//	double   16 | f64
//	array    14 | 10 | rank u8 | rank x length u32 | elements f64, row-major
//	decimal  23 | scale u8 | size u8 | unscaled integer of size bytes
//
// The decimal's integer is big-endian two's complement, and all other numbers
// are little-endian. An array of rank 0 and a decimal of size 0 are null. So is
// an array that ends at an element type of NULL, whose number QuestDB changes
// whenever it gains a type.
const (
	binaryArray   = 14
	binaryDouble  = 16
	binaryDecimal = 23

	elementDouble = 10
	elementNullV2 = 33 // as in QuestDB 9.0.2
	elementNullV3 = 41 // as in QuestDB 9.3.4
)

var le = binary.LittleEndian

// readBinary starts at the second equals sign, and also reads the separator after the value.
func (r *Reader) readBinary(column string) (v qwp.Value, end byte, err error) {
	head, err := r.in.take(2)
	switch {
	case err != nil:
	case head[1] == binaryDouble:
		v, err = r.readDouble()
	case head[1] == binaryArray:
		v, err = r.readArray(column)
	case head[1] == binaryDecimal && r.opts.Version >= 3:
		v, err = r.readDecimal(column)
	default:
		err = r.fail(BadBinaryType, column, nil)
	}
	if err != nil {
		return v, 0, err
	}
	end, err = r.readSeparator(BadSeparator, column)
	return v, end, err
}

func (r *Reader) readDouble() (qwp.Value, error) {
	b, err := r.in.take(8)
	if err != nil {
		return qwp.Value{}, err
	}
	return qwp.DoubleValue(math.Float64frombits(le.Uint64(b))), nil
}

func (r *Reader) readArray(column string) (qwp.Value, error) {
	shape, err := r.readShape(column)
	if err != nil || len(shape) == 0 {
		return qwp.Value{}, err
	}
	const tooMany = math.MaxInt32/8 + 1
	count := int64(1)
	for _, length := range shape {
		count = min(count*int64(length), tooMany)
	}
	if count == tooMany {
		return qwp.Value{}, r.fail(BadArraySize, column, nil)
	}
	b, err := r.in.take(8 * int(count))
	if err != nil {
		return qwp.Value{}, err
	}
	elems := make([]float64, count)
	for i := range elems {
		elems[i] = math.Float64frombits(le.Uint64(b[8*i:]))
	}
	return qwp.DoubleArrayValue(shape, elems)
}

// readShape returns no lengths for a null array.
func (r *Reader) readShape(column string) ([]int, error) {
	elementNull := byte(elementNullV3)
	if r.opts.Version < 3 {
		elementNull = elementNullV2
	}
	switch element, err := r.in.next(); {
	case err != nil || element == elementNull:
		return nil, err
	case element != elementDouble:
		return nil, r.fail(BadArrayType, column, nil)
	}
	rank, err := r.in.next()
	switch {
	case err != nil:
		return nil, err
	case rank > wire.MaxRank:
		return nil, r.fail(BadArrayRank, column, nil)
	}
	b, err := r.in.take(4 * int(rank))
	if err != nil {
		return nil, err
	}
	shape := make([]int, rank)
	for i := range shape {
		shape[i] = int(int32(le.Uint32(b[4*i:])))
		if shape[i] < 0 {
			return nil, r.fail(BadArraySize, column, nil)
		}
	}
	return shape, nil
}

func (r *Reader) readDecimal(column string) (qwp.Value, error) {
	head, err := r.in.take(2)
	if err != nil {
		return qwp.Value{}, err
	}
	scale, size := int(head[0]), int(head[1])
	if scale > wire.MaxDecimalDigits {
		return qwp.Value{}, r.fail(BadDecimalScale, column, nil)
	}
	b, err := r.in.take(size)
	if err != nil || size == 0 {
		return qwp.Value{}, err
	}
	d, err := decimalOf(b, scale)
	if err != nil {
		return qwp.Value{}, r.fail(DecimalOverflow, column, nil)
	}
	return qwp.DecimalValue(qwp.TypeDecimal256, d)
}

func decimalOf(unscaled []byte, scale int) (qwp.Decimal, error) {
	if len(unscaled) <= 8 {
		n := int64(int8(unscaled[0]))
		for _, b := range unscaled[1:] {
			n = n<<8 | int64(b)
		}
		return qwp.NewDecimal(n, scale), nil
	}
	n := new(big.Int).SetBytes(unscaled)
	if int8(unscaled[0]) < 0 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(unscaled))))
	}
	return qwp.ParseDecimal(fmt.Sprintf("%ve-%d", n, scale))
}
