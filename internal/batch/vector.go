package batch

import (
	"unsafe"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// A Form is the Go type of a vector's elements.
type Form uint8

// The forms.
const (
	FormFixed       Form = iota + 1 // bool, int8 to int64, float32 or float64, of just the wire type's width
	FormString                      // a SYMBOL or VARCHAR
	FormIndex                       // an int32 index into Dictionary; negative is null
	FormTime                        // time.Time
	FormInt                         // int
	FormUint                        // an unsigned integer of Param bytes
	FormRune                        // rune
	FormUUID                        // [16]byte
	FormAddr                        // netip.Addr
	FormBytes                       // []byte
	FormBig                         // big.Int
	FormGeohash                     // uint64, of Param bits
	FormDecimal                     // qwp.Decimal
	FormDecimalText                 // string
	FormArray1D                     // []float64
	FormArray2D                     // [][]float64
	FormArray3D                     // [][][]float64
	FormArray                       // []float64, with its shape in Shapes
	FormOffsets                     // an offset of Param bytes into Bytes; the next element is where the value ends
	FormUnscaled                    // a decimal of Scale, as a little-endian integer of Param bytes: 8, 16 or 32
)

// A Vector locates one column's values in memory: the elements of a slice, or
// one field of a slice of structs. It reads them through unsafe pointers, as
// that is what lets one loop serve both, with no reflection and no allocation.
// Whoever builds a Vector vouches that it describes the memory truly.
type Vector struct {
	Name       string
	Designated bool
	Type       qwp.Type
	Form       Form
	Param      int

	// Element i is at Base + i*Stride + Offset. If Base is nil, the caller of
	// Stage or AddRun gives it.
	Base           unsafe.Pointer
	Len            int
	Stride, Offset uintptr
	// Hops lead from there to the value, if it may be null.
	Hops []Hop

	Nulls []bool
	// Validity is a bitmap as Arrow has one, or nil. Value i is null unless bit
	// FirstBit+i is set.
	Validity []byte
	FirstBit int

	Dictionary []string
	// Entries stands in for Dictionary: entry i lies in Bytes, from Entries[i] up to Entries[i+1].
	Entries []int32
	Shapes  [][]int
	Bytes   []byte
	Scale   int
}

// A Hop leads through a pointer, or into a struct with a validity flag.
type Hop struct {
	Pointer bool
	Valid   uintptr // the offset of the flag, if it is no pointer
	Offset  uintptr // of what comes next, in the pointer's target or in the struct
}

// VectorOf describes the elements of a slice. Param is their size.
func VectorOf[T any](name string, t qwp.Type, form Form, values []T) Vector {
	var element T
	size := unsafe.Sizeof(element)
	return Vector{
		Name: name, Type: t, Form: form, Param: int(size),
		Base: unsafe.Pointer(unsafe.SliceData(values)), Len: len(values), Stride: size,
	}
}

// element returns the address of element i, where any hops start.
func (v *Vector) element(base unsafe.Pointer, i int) unsafe.Pointer {
	if v.Base != nil {
		base = v.Base
	}
	return unsafe.Add(base, uintptr(i)*v.Stride+v.Offset)
}

// follow returns the address of the value that an element leads to, which must not be null.
func follow(element unsafe.Pointer, hops []Hop) unsafe.Pointer {
	for _, h := range hops {
		if h.Pointer {
			element = *(*unsafe.Pointer)(element)
		}
		element = unsafe.Add(element, h.Offset)
	}
	return element
}

// at returns the address of value i, or nil if that is null.
func (v *Vector) at(base unsafe.Pointer, i int) unsafe.Pointer {
	if v.Nulls != nil && v.Nulls[i] {
		return nil
	}
	if bit := uint(v.FirstBit + i); v.Validity != nil && v.Validity[bit/8]>>(bit%8)&1 == 0 {
		return nil
	}
	p := v.element(base, i)
	for _, h := range v.Hops {
		if h.Pointer {
			p = *(*unsafe.Pointer)(p)
		}
		if p == nil || !h.Pointer && !*(*bool)(unsafe.Add(p, h.Valid)) {
			return nil
		}
		p = unsafe.Add(p, h.Offset)
	}
	if v.Form == FormIndex && *(*int32)(p) < 0 {
		return nil
	}
	return p
}

// kind returns the kind of v's values. An invalid value may have another.
func (v *Vector) kind() kind {
	switch {
	case v.Designated:
		return kind(v.Type) | designatedKind
	case v.Form == FormGeohash:
		return kindOf(v.Type, min(max(v.Param, 1), wire.MaxGeoBits))
	case v.Form >= FormArray1D && v.Form <= FormArray3D:
		return kindOf(v.Type, 1+int(v.Form-FormArray1D))
	case v.Form == FormArray:
		for i, shape := range v.Shapes {
			if len(shape) > 0 && v.at(nil, i) != nil {
				return kindOf(v.Type, min(len(shape), wire.MaxRank))
			}
		}
		return kindOf(v.Type, 1)
	}
	return kind(v.Type)
}

// load reads an unsigned integer of width bytes.
func load(p unsafe.Pointer, width int) uint64 {
	switch width {
	case 1:
		return uint64(*(*uint8)(p))
	case 2:
		return uint64(*(*uint16)(p))
	case 4:
		return uint64(*(*uint32)(p))
	}
	return *(*uint64)(p)
}

// Locate returns the address of the one value that base leads to, or nil if that
// is null.
func (v *Vector) Locate(base unsafe.Pointer) unsafe.Pointer { return v.at(base, 0) }

// span returns the bytes of the FormOffsets value at p. It reports false if the offsets do
// not lie within v.Bytes.
func (v *Vector) span(p unsafe.Pointer) ([]byte, bool) {
	from, to := load(p, v.Param), load(unsafe.Add(p, v.Param), v.Param)
	if from > to || to > uint64(len(v.Bytes)) {
		return nil, false
	}
	return v.Bytes[from:to], true
}

// entries returns the size of the dictionary of a FormIndex vector.
func (v *Vector) entries() int { return max(len(v.Dictionary), len(v.Entries)-1) }

// entry returns a text of that dictionary, and whether it has one at this index.
func (v *Vector) entry(index int) (string, bool) {
	switch {
	case index >= v.entries():
		return "", false
	case v.Entries == nil:
		return v.Dictionary[index], true
	}
	from, to := int(v.Entries[index]), int(v.Entries[index+1])
	if from < 0 || from > to || to > len(v.Bytes) {
		return "", false
	}
	return asText(v.Bytes[from:to]), true
}

// asText views bytes as a string, for as long as a call lasts. That spares a copy.
func asText(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
