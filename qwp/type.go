package qwp

import (
	"fmt"
	"strings"

	"github.com/qferry/qferry/internal/wire"
)

// The protocol's limits.
const (
	MaxRows    = wire.MaxRows    // rows in a block
	MaxColumns = wire.MaxColumns // columns in a block
	MaxNameLen = wire.MaxNameLen // bytes in a table or column name
	MaxSymbols = wire.MaxSymbols // entries in a dictionary
)

// Type is a column type. Its value is the code on the wire.
type Type uint8

// The column types.
const (
	TypeBoolean        Type = wire.Boolean
	TypeByte           Type = wire.Byte
	TypeShort          Type = wire.Short
	TypeInt            Type = wire.Int
	TypeLong           Type = wire.Long
	TypeFloat          Type = wire.Float
	TypeDouble         Type = wire.Double
	TypeSymbol         Type = wire.Symbol
	TypeTimestamp      Type = wire.Timestamp // microseconds
	TypeDate           Type = wire.Date      // milliseconds
	TypeUUID           Type = wire.UUID
	TypeLong256        Type = wire.Long256
	TypeGeohash        Type = wire.Geohash
	TypeVarchar        Type = wire.Varchar
	TypeTimestampNanos Type = wire.TimestampNanos
	TypeDoubleArray    Type = wire.DoubleArray
	TypeLongArray      Type = wire.LongArray  // servers cannot store it
	TypeDecimal64      Type = wire.Decimal64  // 18 digits
	TypeDecimal128     Type = wire.Decimal128 // 38 digits
	TypeDecimal256     Type = wire.Decimal256 // 76 digits
	TypeChar           Type = wire.Char
	TypeBinary         Type = wire.Binary
	TypeIPv4           Type = wire.IPv4
)

var typeNames = [...]string{
	TypeBoolean: "BOOLEAN", TypeByte: "BYTE", TypeShort: "SHORT", TypeInt: "INT", TypeLong: "LONG",
	TypeFloat: "FLOAT", TypeDouble: "DOUBLE", TypeSymbol: "SYMBOL", TypeTimestamp: "TIMESTAMP",
	TypeDate: "DATE", TypeUUID: "UUID", TypeLong256: "LONG256", TypeGeohash: "GEOHASH",
	TypeVarchar: "VARCHAR", TypeTimestampNanos: "TIMESTAMP_NANOS", TypeDoubleArray: "DOUBLE_ARRAY",
	TypeLongArray: "LONG_ARRAY", TypeDecimal64: "DECIMAL64", TypeDecimal128: "DECIMAL128",
	TypeDecimal256: "DECIMAL256", TypeChar: "CHAR", TypeBinary: "BINARY", TypeIPv4: "IPv4",
}

// String returns the name that QuestDB's protocol gives the type.
func (t Type) String() string {
	switch {
	case t == 0:
		return "NULL"
	case int(t) < len(typeNames) && typeNames[t] != "":
		return typeNames[t]
	}
	return fmt.Sprintf("Type(0x%02x)", uint8(t))
}

// ParseType returns the type that String calls name, in any letter case. It
// also knows the SQL spellings STRING, TIMESTAMP_NS and DOUBLE[].
func ParseType(name string) (Type, error) {
	for t, known := range typeNames {
		if known != "" && strings.EqualFold(name, known) {
			return Type(t), nil
		}
	}
	switch strings.ToUpper(name) {
	case "STRING":
		return TypeVarchar, nil
	case "TIMESTAMP_NS":
		return TypeTimestampNanos, nil
	case "DOUBLE[]":
		return TypeDoubleArray, nil
	}
	return 0, fmt.Errorf("qwp: unknown column type %q", name)
}

func (t Type) isTimestamp() bool { return t == TypeTimestamp || t == TypeTimestampNanos }
func (t Type) isArray() bool     { return t == TypeDoubleArray || t == TypeLongArray }
func (t Type) isDecimal() bool   { return t.digits() != 0 }
func (t Type) width() int        { return wire.Width(byte(t)) }

// digits returns the precision of a decimal type, and 0 for any other.
func (t Type) digits() int { return wire.DecimalDigits(byte(t)) }
