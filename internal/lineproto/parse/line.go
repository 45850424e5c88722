package parse

import (
	"errors"
	"io"
	"time"

	"github.com/qferry/qferry/qwp"
)

var (
	nameStops   = setOf("\\\n\r,= \x00/")
	valueStops  = setOf("\\\n\r,= \x00")
	stringStops = setOf("\\\n\"")

	multilineStops = setOf("\\\"")
)

func (r *Reader) nameStops() *byteSet {
	if r.opts.Influx {
		return valueStops
	}
	return nameStops
}

// readLine reads the next line that is not empty into r's fields.
func (r *Reader) readLine() error {
	for {
		r.in.startLine()
		b, err := r.in.peek()
		if err != nil {
			return err
		}
		if b != '\n' && b != '\r' {
			break
		}
		_ = r.in.skip(1) // a line may have at least one byte
	}
	r.line++
	r.literals, r.timestamp, r.hasTimeUnit = r.literals[:0], qwp.Value{}, false
	err := r.readParts()
	switch {
	case err == nil && len(r.literals) == 0:
		return r.fail(NoFields, "", nil)
	case err == nil:
		return nil
	case errors.Is(err, io.EOF):
		return r.fail(Truncated, "", nil)
	case errors.Is(err, errTooLong):
		return r.fail(TooLong, "", nil)
	}
	return err
}

func (r *Reader) fail(p Problem, column string, text []byte) error {
	return &Error{Line: r.line, Problem: p, Table: r.table, Column: column, Text: string(text)}
}

func (r *Reader) readParts() error {
	end, err := r.readTable()
	for err == nil && end == ',' {
		end, err = r.limitFields(r.readSymbol())
	}
	if err != nil || end == '\n' {
		return err
	}
	for end = ','; err == nil && end == ','; {
		end, err = r.limitFields(r.readField())
	}
	if err != nil || end == '\n' {
		return err
	}
	text, end, err := r.in.token(r.nameStops(), true)
	switch {
	case err != nil:
		return err
	case end != '\n':
		return r.fail(BadSeparator, "", nil)
	}
	return r.setTimestamp(text)
}

// limitFields passes on the result of reading a symbol or a field, unless that was one too many.
func (r *Reader) limitFields(end byte, err error) (byte, error) {
	if err == nil && r.opts.MaxFields > 0 && len(r.literals) > r.opts.MaxFields {
		return 0, r.fail(TooManyFields, "", nil)
	}
	return end, err
}

// readTable, readSymbol and readField return the separator that ended their
// part: a comma, a space or a line feed.
func (r *Reader) readTable() (end byte, err error) {
	earlier := r.table
	r.table = ""
	name, end, err := r.in.token(r.nameStops(), true)
	switch {
	case err != nil:
		return 0, err
	case end == '\n' || end == '=':
		return 0, r.fail(NoFields, "", nil)
	case end != ',' && end != ' ':
		return 0, r.fail(BadTableName, "", name)
	}
	r.table = earlier
	if earlier != string(name) {
		r.table = string(name)
	}
	return end, nil
}

// readName returns a column's name, or what stands in its place, and the separator after it.
func (r *Reader) readName() (name []byte, end byte, err error) {
	name, end, err = r.in.token(r.nameStops(), true)
	if err == nil && (end == 0 || end == '/' || end == '\\') {
		err = r.fail(BadColumnName, string(name)+string(end), nil)
	}
	return name, end, err
}

// intern returns the name of the line's next column as a string.
func (r *Reader) intern(name []byte) string {
	i := len(r.literals)
	if i == len(r.earlierNames) {
		r.earlierNames = append(r.earlierNames, "")
	}
	if r.earlierNames[i] != string(name) {
		r.earlierNames[i] = string(name)
	}
	return r.earlierNames[i]
}

func (r *Reader) readSymbol() (end byte, err error) {
	name, end, err := r.readName()
	switch {
	case err != nil:
		return 0, err
	case len(name) == 0 && end == '=':
		return 0, r.fail(NoSymbolName, "", nil)
	case len(name) == 0 && end != ',': // a trailing comma is allowed
		return end, nil
	case end != '=':
		return 0, r.fail(NoSymbolValue, string(name), nil)
	}
	column := r.intern(name)
	text, end, err := r.readUnquoted(column)
	if err != nil {
		return 0, err
	}
	r.literals = append(r.literals, Literal{Name: column, Value: qwp.SymbolValue(string(text))})
	return end, nil
}

func (r *Reader) readField() (end byte, err error) {
	name, end, err := r.readName()
	afterSymbol := len(r.literals) > 0 && r.literals[len(r.literals)-1].Value.Type() == qwp.TypeSymbol
	switch {
	case err != nil:
		return 0, err
	case len(name) == 0 && end == '=':
		return 0, r.fail(NoFieldName, "", nil)
	case len(name) == 0 && end != ',': // there are no fields, or a trailing comma
		return end, nil
	case end == '\n' && afterSymbol: // a line may have only symbols and a timestamp
		return end, r.setTimestamp(name)
	case end != '=':
		return 0, r.fail(NoFieldValue, string(name), nil)
	}
	l := Literal{Name: r.intern(name)}
	first, err := r.in.peek()
	switch {
	case err != nil:
		return 0, err
	case first == '"':
		l.Value, end, err = r.readString(l.Name)
	case first == '=' && r.opts.Version >= 2:
		l.Value, end, err = r.readBinary(l.Name)
	default:
		l.Text, end, err = r.readUnquoted(l.Name)
		if err == nil {
			l.Value, err = r.textValue(l.Name, l.Text)
		}
	}
	r.literals = append(r.literals, l)
	return end, err
}

func (r *Reader) readUnquoted(column string) (text []byte, end byte, err error) {
	text, end, err = r.in.token(valueStops, false)
	switch {
	case err != nil:
		return nil, 0, err
	case end == '=':
		return nil, 0, r.fail(BadSeparator, column, nil)
	case end == 0:
		return nil, 0, r.fail(BadValue, column, text)
	}
	return text, end, nil
}

func (r *Reader) readString(column string) (v qwp.Value, end byte, err error) {
	if err := r.in.skip(1); err != nil { // the opening quote
		return v, 0, err
	}
	stops := stringStops
	if r.opts.Influx {
		stops = multilineStops
	}
	text, end, err := r.in.token(stops, false)
	switch {
	case err != nil:
		return v, 0, err
	case end != '"':
		return v, 0, r.fail(BadValue, column, nil)
	}
	end, err = r.readSeparator(BadValue, column)
	return qwp.VarcharValue(string(text)), end, err
}

// readSeparator reads what follows a value that marks its own end.
func (r *Reader) readSeparator(ifMissing Problem, column string) (byte, error) {
	switch b, err := r.in.next(); {
	case err != nil:
		return 0, err
	case b == '\r':
		return '\n', nil
	case b == ',' || b == ' ' || b == '\n':
		return b, nil
	}
	return 0, r.fail(ifMissing, column, nil)
}

func (r *Reader) setTimestamp(text []byte) error {
	if len(text) == 0 {
		return nil
	}
	digits := text
	unit, hasUnit := timeUnit(text[len(text)-1])
	if hasUnit {
		digits = text[:len(text)-1]
	} else {
		unit = max(r.opts.Precision, time.Nanosecond)
	}
	ticks, ok := parseInt(digits)
	if !ok {
		return r.fail(BadTimestamp, "", text)
	}
	r.hasTimeUnit = hasUnit
	r.timestamp, ok = timeValue(ticks, unit)
	if !ok {
		return r.fail(TimeOverflow, "", digits)
	}
	return nil
}
