package ddl

import (
	"errors"
	"fmt"
	"strings"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

// ErrNoPrecision is matched by the error for a decimal column whose Precision is 0.
var ErrNoPrecision = errors.New("the precision and scale of its decimals are not known")

// A Column is a name and an exact SQL type.
type Column struct {
	Name string
	Type qwp.Type
	// Precision and Scale are a decimal's digits, in all and after the point.
	Precision, Scale int
	// Bits is the length of a geohash.
	Bits int
	// Rank is the number of an array's dimensions.
	Rank int
}

// IsDecimal reports whether the column has one of the decimal types.
func (c Column) IsDecimal() bool { return wire.DecimalDigits(byte(c.Type)) > 0 }

// SQLType returns the column's type as SQL spells it. It never guesses a
// precision, a number of bits or a rank that is not given.
func (c Column) SQLType() (string, error) {
	switch c.Type {
	case qwp.TypeDecimal64, qwp.TypeDecimal128, qwp.TypeDecimal256:
		if c.Precision == 0 {
			return "", ErrNoPrecision
		}
		if c.Precision > wire.MaxDecimalDigits {
			return "", fmt.Errorf("its decimals need %d digits, and a column has at most %d", c.Precision, wire.MaxDecimalDigits)
		}
		return fmt.Sprintf("DECIMAL(%d,%d)", c.Precision, c.Scale), nil
	case qwp.TypeGeohash:
		if c.Bits == 0 {
			return "", errors.New("the number of bits in its geohashes is not known")
		}
		return fmt.Sprintf("GEOHASH(%db)", c.Bits), nil
	case qwp.TypeDoubleArray:
		if c.Rank == 0 {
			return "", errors.New("the number of dimensions of its arrays is not known")
		}
		return "DOUBLE" + strings.Repeat("[]", c.Rank), nil
	case qwp.TypeTimestampNanos:
		return "TIMESTAMP_NS", nil
	case qwp.TypeLongArray, 0:
		return "", fmt.Errorf("QuestDB has no column of type %v", c.Type)
	}
	return c.Type.String(), nil
}

// definition returns the column's part of the statement.
func (c Column) definition() (string, error) {
	if err := wire.CheckColumnName(c.Name, qwp.MaxNameLen); err != nil {
		return "", err
	}
	sqlType, err := c.SQLType()
	if err != nil {
		return "", err
	}
	return quote(c.Name) + " " + sqlType, nil
}
