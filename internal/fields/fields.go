// Package fields works out, from a struct type and its qdb tags, where each
// column's values lie in a slice of such structs. sender.Table gives the rules.
package fields

import (
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/qferry/qferry/internal/batch"
	"github.com/qferry/qferry/internal/ddl"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// Of returns a vector for each column of t, a struct or a pointer to one, and the
// table that holds those columns. The table has no name yet.
func Of(t reflect.Type) ([]batch.Vector, ddl.Table, error) {
	root, target := unwrap(batch.Vector{Stride: t.Size()}, t, true)
	if target.Kind() != reflect.Struct {
		return nil, ddl.Table{}, fmt.Errorf("%v is not a struct", t)
	}
	w := walker{table: ddl.Table{ServerTime: true}, owners: map[string]string{}}
	if err := w.walk(root, target, target.Name()); err != nil {
		return nil, ddl.Table{}, err
	}
	if len(w.vectors) == 0 || len(w.vectors) > qwp.MaxColumns {
		return nil, ddl.Table{}, fmt.Errorf("%v has %d columns, and a table has 1 to %d", t, len(w.vectors), qwp.MaxColumns)
	}
	return w.vectors, w.table, nil
}

type walker struct {
	vectors []batch.Vector
	table   ddl.Table
	owners  map[string]string // the field behind each folded name
	within  []reflect.Type
}

// walk adds the fields of the struct t, which v leads to.
func (w *walker) walk(v batch.Vector, t reflect.Type, path string) error {
	if slices.Contains(w.within, t) {
		return fmt.Errorf("field %s: %v embeds itself", path, t)
	}
	w.within = append(w.within, t)
	defer func() { w.within = w.within[:len(w.within)-1] }()

	for f := range t.Fields() {
		tag, tagged := f.Tag.Lookup("qdb")
		at, target := unwrap(offset(v, f.Offset), f.Type, f.Anonymous && !tagged)
		path := strings.TrimPrefix(path+"."+f.Name, ".")
		var err error
		switch _, isValue := structForm(target); {
		case tag == "-":
		case f.Anonymous && !tagged && target.Kind() == reflect.Struct && !isValue:
			if err := w.walk(at, target, path); err != nil {
				return err
			}
		case f.IsExported():
			err = w.add(at, target, f.Name, tag, path)
		case tagged:
			err = errors.New("it has a tag, but is not exported")
		}
		if err != nil {
			return fmt.Errorf("field %s: %w", path, err)
		}
	}
	return nil
}

func (w *walker) add(v batch.Vector, t reflect.Type, fieldName, tag, path string) error {
	name, option, _ := strings.Cut(tag, ",")
	if err := choose(&v, t, option); err != nil {
		return err
	}
	if v.Designated = name == "" && strings.HasPrefix(option, "timestamp"); !v.Designated {
		if v.Name = name; name == "" {
			v.Name = fieldName
		}
		if err := wire.CheckColumnName(v.Name, qwp.MaxNameLen); err != nil {
			return fmt.Errorf("column %q: %w", v.Name, err)
		}
	}
	key := wire.Fold(v.Name)
	switch other, taken := w.owners[key]; {
	case taken && v.Designated:
		return fmt.Errorf("field %s is the designated timestamp already", other)
	case taken:
		return fmt.Errorf("field %s is column %q already", other, v.Name)
	}
	w.owners[key], w.vectors = path, append(w.vectors, v)
	return describe(&w.table, v, option)
}

// offset leads v on by n bytes.
func offset(v batch.Vector, n uintptr) batch.Vector {
	if len(v.Hops) == 0 {
		v.Offset += n
		return v
	}
	v.Hops = slices.Clone(v.Hops)
	v.Hops[len(v.Hops)-1].Offset += n
	return v
}

// unwrap leads v through pointers and through database/sql's nullable types.
// Where a struct of columns may stand, only its name can make one nullable.
func unwrap(v batch.Vector, t reflect.Type, mayBeColumns bool) (batch.Vector, reflect.Type) {
	var passed []reflect.Type // a pointer type can point to itself
	for !slices.Contains(passed, t) {
		passed = append(passed, t)
		var hop batch.Hop
		switch {
		case t.Kind() == reflect.Pointer:
			hop, t = batch.Hop{Pointer: true}, t.Elem()
		case nullable(t) && (strings.HasPrefix(t.Name(), "Null") || !mayBeColumns && t.Field(0).Name == "V"):
			hop, t = batch.Hop{Valid: t.Field(1).Offset, Offset: t.Field(0).Offset}, t.Field(0).Type
		default:
			return v, t
		}
		v.Hops = append(slices.Clone(v.Hops), hop)
	}
	return v, t
}

// nullable reports whether t has the shape of sql.Null[T], its elders and
// uuid.NullUUID. Going by shape spares every program the import of database/sql.
func nullable(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() == 2 && t.Field(0).Tag.Get("qdb") == "" &&
		t.Field(1).Name == "Valid" && t.Field(1).Type.Kind() == reflect.Bool && t.Field(1).Tag.Get("qdb") == ""
}

type choice struct {
	typ  qwp.Type
	form batch.Form
}

// structForm recognises the structs that are one value.
func structForm(t reflect.Type) (choice, bool) {
	for known, c := range map[reflect.Type]choice{
		reflect.TypeFor[time.Time]():   {qwp.TypeTimestamp, batch.FormTime},
		reflect.TypeFor[netip.Addr]():  {qwp.TypeIPv4, batch.FormAddr},
		reflect.TypeFor[big.Int]():     {qwp.TypeLong256, batch.FormBig},
		reflect.TypeFor[qwp.Decimal](): {qwp.TypeDecimal256, batch.FormDecimal},
	} {
		if t.Kind() == reflect.Struct && t.ConvertibleTo(known) {
			return c, true
		}
	}
	return choice{}, false
}

var scalars = map[reflect.Kind]choice{
	reflect.String:  {qwp.TypeVarchar, batch.FormString},
	reflect.Bool:    {qwp.TypeBoolean, batch.FormFixed},
	reflect.Int8:    {qwp.TypeByte, batch.FormFixed},
	reflect.Int16:   {qwp.TypeShort, batch.FormFixed},
	reflect.Int32:   {qwp.TypeInt, batch.FormFixed},
	reflect.Int64:   {qwp.TypeLong, batch.FormFixed},
	reflect.Int:     {qwp.TypeLong, batch.FormInt},
	reflect.Uint8:   {qwp.TypeShort, batch.FormUint},
	reflect.Uint16:  {qwp.TypeInt, batch.FormUint},
	reflect.Uint32:  {qwp.TypeLong, batch.FormUint},
	reflect.Uint64:  {qwp.TypeLong, batch.FormUint},
	reflect.Uint:    {qwp.TypeLong, batch.FormUint},
	reflect.Float32: {qwp.TypeFloat, batch.FormFixed},
	reflect.Float64: {qwp.TypeDouble, batch.FormFixed},
}

// plain returns the column that t is with no option.
func plain(t reflect.Type) (choice, bool) {
	if t.Kind() == reflect.Int && t.Size() == 8 {
		return scalars[reflect.Int64], true
	}
	if c, ok := scalars[t.Kind()]; ok {
		return c, true
	}
	if t.Kind() == reflect.Array && t.Len() == 16 && t.Elem().Kind() == reflect.Uint8 {
		return choice{qwp.TypeUUID, batch.FormUUID}, true
	}
	if t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 {
		return choice{qwp.TypeBinary, batch.FormBytes}, true
	}
	for form, e := batch.FormArray1D, t; form <= batch.FormArray3D && e.Kind() == reflect.Slice; form++ {
		if e = e.Elem(); e.Kind() == reflect.Float64 {
			return choice{qwp.TypeDoubleArray, form}, true
		}
	}
	return structForm(t)
}

var timeOptions = map[string]qwp.Type{
	"timestamp": qwp.TypeTimestamp, "timestamp_ns": qwp.TypeTimestampNanos, "date": qwp.TypeDate,
}

// choose sets how v reads a t.
func choose(v *batch.Vector, t reflect.Type, option string) error {
	c, ok := plain(t)
	if !ok {
		return fmt.Errorf("no column holds a %v; leave it out with `qdb:\"-\"`", t)
	}
	v.Param = int(t.Size())
	timeType, isTime := timeOptions[option]
	precision, isGeohash := strings.CutPrefix(option, "geohash=")
	switch k := t.Kind(); {
	case option == "":
	case option == "symbol":
		c.typ, ok = qwp.TypeSymbol, k == reflect.String
	case isSizedDecimal(option) && c.form == batch.FormDecimal:
	case option == "decimal" || isSizedDecimal(option):
		c, ok = choice{qwp.TypeDecimal256, batch.FormDecimalText}, k == reflect.String
	case option == "char":
		c, ok = choice{qwp.TypeChar, batch.FormRune}, k == reflect.Int32
	case isTime:
		c.typ, ok = timeType, k == reflect.Int64 || c.form == batch.FormTime
	case isGeohash:
		bits, err := strconv.Atoi(precision)
		if err != nil || bits < 1 || bits > wire.MaxGeoBits {
			return fmt.Errorf("a geohash has 1 to %d bits, not %q", wire.MaxGeoBits, precision)
		}
		c, ok, v.Param = choice{qwp.TypeGeohash, batch.FormGeohash}, k == reflect.Uint64, bits
	default:
		return fmt.Errorf("option %q is not one of symbol, decimal, decimal(P,S), char, timestamp, timestamp_ns, date, geohash=BITS", option)
	}
	if !ok {
		return fmt.Errorf("option %q does not suit a %v", option, t)
	}
	v.Type, v.Form = c.typ, c.form
	return nil
}
