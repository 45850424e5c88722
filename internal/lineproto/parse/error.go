package parse

import "fmt"

// Problem is what is wrong with a line.
type Problem uint8

// The problems. They are as fine as QuestDB's, so that a server can give its answers.
const (
	NoFields Problem = iota + 1
	BadTableName
	BadColumnName
	NoSymbolName
	NoFieldName
	NoSymbolValue
	NoFieldValue
	BadValue
	BadSeparator
	BadTimestamp
	TimeOverflow
	BadBinaryType
	BadArrayType
	BadArrayRank
	BadArraySize
	BadDecimalScale
	DecimalOverflow
	TooLong
	TooManyFields
	Truncated
)

var problemTexts = [...]string{
	NoFields:        "the line has no fields",
	BadTableName:    "the table name has a forbidden character",
	BadColumnName:   "the column name has a forbidden character",
	NoSymbolName:    "a symbol has no name",
	NoFieldName:     "a field has no name",
	NoSymbolValue:   "the symbol has no value",
	NoFieldValue:    "the field has no value",
	BadValue:        "the value is invalid",
	BadSeparator:    "a separator is missing or out of place",
	BadTimestamp:    "the timestamp is invalid",
	TimeOverflow:    "the time does not fit 64 bits of microseconds",
	BadBinaryType:   "the binary type is not supported",
	BadArrayType:    "the array's elements are not doubles",
	BadArrayRank:    "the array has more than 32 dimensions",
	BadArraySize:    "the array's size is out of range",
	BadDecimalScale: "the decimal's scale is above 76",
	DecimalOverflow: "the decimal has more than 76 digits",
	TooLong:         "the line is too long",
	TooManyFields:   "the line has too many fields",
	Truncated:       "the input ends inside a binary value or an escape",
}

// Error describes a bad line.
type Error struct {
	Line    int // from 1, not counting empty lines
	Problem Problem
	Table   string // empty if the line failed before the end of its table name
	Column  string // empty unless one is at fault
	Text    string // the value or timestamp at fault, if it is text
}

func (e *Error) Error() string {
	if e.Column != "" {
		return fmt.Sprintf("line %d, %s", e.Line, e.Describe())
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Describe())
}

// Describe is Error without the line's number.
func (e *Error) Describe() string {
	s := problemTexts[e.Problem]
	if e.Column != "" {
		s = fmt.Sprintf("column %.127q: %s", e.Column, s)
	}
	if e.Text != "" {
		s += fmt.Sprintf(": %.100q", e.Text)
	}
	return s
}
