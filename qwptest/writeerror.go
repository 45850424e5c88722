package qwptest

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/qferry/qferry/internal/lineproto/parse"
	"github.com/qferry/qferry/qwp"
)

// writeError is the reason why a POST /write failed.
type writeError struct {
	status int
	code   string
	text   string
	line   int // from 1; 0 if the request failed before its first line; or noLine
}

// noLine marks an error that is blamed on no line, as one at the commit is.
const noLine = -1

const (
	codeInvalid      = "invalid"
	codeInternal     = "internal error"
	codeUnauthorised = "unauthorised"
	codeNotSupported = "not supported"
	codeTooLarge     = "request too large"
	codeNotWritable  = "not accepting writes"
)

var (
	errNotWritable    = &writeError{http.StatusMisdirectedRequest, codeNotWritable, "this instance cannot receive writes", 0}
	errPrecision      = &writeError{http.StatusBadRequest, codeNotSupported, "unsupported precision", 0}
	errNoGzip         = &writeError{http.StatusUnsupportedMediaType, codeNotSupported, "gzip encoding is not supported", 0}
	errBadGzip        = &writeError{http.StatusUnsupportedMediaType, codeNotSupported, "gzip decompression error", 0}
	errInflatesTooFar = &writeError{http.StatusRequestEntityTooLarge, codeTooLarge, "server buffer is too small", 0}
)

func (e *writeError) reply(id string) httpReply {
	body := struct {
		Code    string `json:"code"`
		Message string `json:"message"`
		Line    *int   `json:"line,omitempty"`
		ErrorID string `json:"errorId"`
	}{Code: e.code, Message: e.text, ErrorID: id}
	if e.line > 0 && e.code == codeInvalid {
		body.Message = fmt.Sprintf("\nerror in line %d: %s", e.line, e.text)
	}
	if e.line != noLine {
		body.Message = "failed to parse line protocol:errors encountered on line(s):" + body.Message
		body.Line = &e.line
	}
	text, _ := json.Marshal(body) // strings and numbers cannot fail
	return httpReply{status: e.status, body: string(text), isJSON: true}
}

// reason words e for the hook of [WithRejectionHook].
func (e *writeError) reason() string {
	if e.line > 0 {
		return fmt.Sprintf("HTTP %d, line %d: %s", e.status, e.line, e.text)
	}
	return fmt.Sprintf("HTTP %d: %s", e.status, e.text)
}

// nextErrorID needs db.mu.
func (s *Server) nextErrorID() string {
	s.errorCount++
	return fmt.Sprintf("qwptest-%d", s.errorCount)
}

// invalidf, writeFailed and corruptingLine leave the line for their caller to set.
func invalidf(format string, args ...any) *writeError {
	return &writeError{http.StatusBadRequest, codeInvalid, fmt.Sprintf(format, args...), noLine}
}

// writeFailed is a 500, which QuestDB also gives for some faults of the line itself.
func writeFailed(table, reason string) *writeError {
	return &writeError{http.StatusInternalServerError, codeInternal, fmt.Sprintf("write error: %s, errno: -1, error: %s", table, reason), noLine}
}

// corruptingLine refuses a line that QuestDB lets through to the harm of the table.
func corruptingLine(format string, args ...any) *writeError {
	return invalidf("Could not parse entire line. %s", corrupting(format, args...).text)
}

// unsupportedOperation is QuestDB's answer where its own code gives up on a value.
func unsupportedOperation(table string) *writeError {
	return &writeError{http.StatusInternalServerError, codeInternal, "write error: " + table + ", error: java.lang.UnsupportedOperationException", noLine}
}

// commitDenied names the table of the request's last line, as QuestDB does
// whichever table it failed to commit.
func commitDenied(lastTable, reason string) *writeError {
	return &writeError{http.StatusForbidden, codeUnauthorised, fmt.Sprintf("commit error for table: %s, errno: -1, error: %s", lastTable, reason), noLine}
}

// injected returns the error that stands for a QWP status.
func injected(status qwp.Status, text string, line int) *writeError {
	switch status {
	case qwp.StatusSchemaMismatch:
		return &writeError{http.StatusBadRequest, codeInvalid, text, line}
	case qwp.StatusParseError:
		return &writeError{http.StatusBadRequest, codeInvalid, "Could not parse entire line: " + text, line}
	case qwp.StatusSecurityError:
		return &writeError{http.StatusForbidden, codeUnauthorised, text, line}
	case qwp.StatusWriteError:
		return &writeError{http.StatusInternalServerError, codeInternal, "write error: " + text, line}
	case qwp.StatusNotWritable:
		return &writeError{http.StatusMisdirectedRequest, codeNotWritable, text, line}
	}
	return &writeError{http.StatusInternalServerError, codeInternal, text, line}
}

// problemTexts holds QuestDB's words for the problems that it gives no details of.
var problemTexts = map[parse.Problem]string{
	parse.NoFields:        "No fields were provided",
	parse.BadTableName:    "INVALID_TABLE_NAME",
	parse.NoSymbolName:    "INCOMPLETE_TAG",
	parse.NoFieldName:     "INCOMPLETE_FIELD",
	parse.BadSeparator:    "INVALID_FIELD_SEPARATOR",
	parse.BadBinaryType:   "UNSUPPORTED_BINARY_FORMAT",
	parse.BadArrayType:    "ARRAY_INVALID_TYPE",
	parse.BadArrayRank:    "ARRAY_TOO_MANY_DIMENSIONS",
	parse.BadArraySize:    "ARRAY_TOO_LARGE",
	parse.BadDecimalScale: "DECIMAL_INVALID_SCALE",
	parse.DecimalOverflow: "DECIMAL_OVERFLOW",
}

func badLine(bad *parse.Error) *writeError {
	e := &writeError{http.StatusBadRequest, codeInvalid, problemTexts[bad.Problem], bad.Line}
	switch bad.Problem {
	case parse.BadColumnName:
		e.text = fmt.Sprintf("table: %s; invalid column name: %s", bad.Table, bad.Column)
	case parse.NoSymbolValue:
		e.text = "Could not parse entire line. Symbol value is missing: " + bad.Column
	case parse.NoFieldValue:
		e.text = "Could not parse entire line. Field value is missing: " + bad.Column
	case parse.BadValue:
		e.text = fmt.Sprintf("Could not parse entire line, field value is invalid. Field: %s; value: %s", bad.Column, bad.Text)
	case parse.BadTimestamp:
		e.text = "Could not parse timestamp: " + bad.Text
	case parse.TimeOverflow:
		e.text = "long overflow, timestamp: " + bad.Text
	case parse.TooLong:
		e.status, e.code = http.StatusRequestEntityTooLarge, codeTooLarge
		e.text = `transaction is too large, either flush more frequently or increase buffer size "line.http.max.recv.buffer.size"`
	}
	return e
}
