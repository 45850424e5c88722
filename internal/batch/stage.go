package batch

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"time"
	"unsafe"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// Stage makes r row i of the vectors.
func (r *Row) Stage(table string, vectors []Vector, base unsafe.Pointer, i int) {
	r.Table(table)
	for k := range vectors {
		v := &vectors[k]
		var p unsafe.Pointer
		if base != nil && v.Hops == nil { // a plain field, which is the case to be quick about
			p = unsafe.Add(base, uintptr(i)*v.Stride+v.Offset)
		} else {
			p = v.at(base, i)
		}
		switch {
		case p == nil && v.Designated: // the server's time
		case p == nil:
			r.Null(v.Name)
		case v.Form == FormString:
			r.add(v.Name, kind(v.Type)).text = *(*string)(p)
		case v.Form == FormFixed && !v.Designated:
			r.add(v.Name, kind(v.Type)).bits = load(p, v.Param)
		case v.Form == FormFixed:
			r.atTicks(v.Type, *(*int64)(p))
		case v.Designated && v.Type == qwp.TypeTimestamp:
			r.At(*(*time.Time)(p))
		case v.Designated:
			r.AtNano(*(*time.Time)(p))
		default:
			r.stage(v.Name, v, p, i)
		}
	}
}

// StageValue stages the one value at base, which v describes, as the column name.
// v must not be the designated timestamp.
func (r *Row) StageValue(name string, v *Vector, base unsafe.Pointer) {
	switch p := v.Locate(base); {
	case p == nil:
		r.Null(name)
	case v.Form == FormString:
		r.add(name, kind(v.Type)).text = *(*string)(p)
	case v.Form == FormFixed:
		r.add(name, kind(v.Type)).bits = load(p, v.Param)
	default:
		r.stage(name, v, p, 0)
	}
}

// Refuse makes the row invalid because of a column's value.
func (r *Row) Refuse(name string, cause error) { r.fail(name, cause) }

// stage is Stage for the forms that are less common.
func (r *Row) stage(name string, v *Vector, p unsafe.Pointer, i int) {
	switch v.Form {
	case FormIndex:
		index := int(*(*int32)(p))
		text, ok := v.entry(index)
		if !ok {
			r.fail(name, fmt.Errorf("index %d is beyond the dictionary's %d entries", index, v.entries()))
		}
		r.Symbol(name, text)
	case FormTime:
		r.Time(name, v.Type, *(*time.Time)(p))
	case FormInt:
		r.Int(name, v.Type, int64(*(*int)(p)))
	case FormUint:
		n := load(p, v.Param)
		if n > math.MaxInt64 {
			r.fail(name, fmt.Errorf("%d is too large for a LONG", n))
		}
		r.small(name, v.Type, n)
	case FormRune:
		r.Char(name, *(*rune)(p))
	case FormUUID:
		r.UUID(name, *(*[16]byte)(p))
	case FormAddr:
		r.IPv4(name, *(*netip.Addr)(p))
	case FormBytes:
		r.Binary(name, *(*[]byte)(p))
	case FormBig:
		r.Long256(name, (*big.Int)(p))
	case FormGeohash:
		r.Geohash(name, *(*uint64)(p), v.Param)
	case FormDecimal:
		r.Decimal(name, v.Type, *(*qwp.Decimal)(p))
	case FormDecimalText:
		r.DecimalText(name, *(*string)(p))
	case FormArray1D:
		r.Array1D(name, *(*[]float64)(p))
	case FormArray2D:
		r.Array2D(name, *(*[][]float64)(p))
	case FormArray3D:
		r.Array3D(name, *(*[][][]float64)(p))
	case FormArray:
		r.Array(name, v.Shapes[i], *(*[]float64)(p))
	case FormOffsets:
		r.stageSpan(name, v, p)
	case FormUnscaled:
		if err := qwp.NewDecimal(0, v.Scale).Err(); err != nil {
			r.fail(name, err)
		}
		unscaled := wire.ReadInt256(unsafe.Slice((*byte)(p), v.Param))
		r.unscaled(name, v.Type, &unscaled, v.Scale)
	}
}

var errOffsets = errors.New("the value's offsets are outside its buffer")

func (r *Row) stageSpan(name string, v *Vector, p unsafe.Pointer) {
	switch value, ok := v.span(p); {
	case !ok:
		r.fail(name, errOffsets)
	case v.Type == qwp.TypeBinary:
		start := len(r.scratch)
		r.scratch = append(r.scratch, value...)
		r.large(name, kind(v.Type), start)
	default:
		r.add(name, kind(v.Type)).text = asText(value)
	}
}
