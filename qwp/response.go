package qwp

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// Status is the first byte of a response.
type Status uint8

// The statuses. All but the first two, and any unknown one, refuse a message.
const (
	StatusOK             Status = 0x00
	StatusDurableAck     Status = 0x02
	StatusSchemaMismatch Status = 0x03
	StatusParseError     Status = 0x05
	StatusInternalError  Status = 0x06
	StatusSecurityError  Status = 0x08
	StatusWriteError     Status = 0x09
	StatusNotWritable    Status = 0x0C
	StatusDictionaryGap  Status = 0x0D
)

var statusNames = [...]string{
	StatusOK: "OK", StatusDurableAck: "DURABLE_ACK", StatusSchemaMismatch: "SCHEMA_MISMATCH",
	StatusParseError: "PARSE_ERROR", StatusInternalError: "INTERNAL_ERROR", StatusSecurityError: "SECURITY_ERROR",
	StatusWriteError: "WRITE_ERROR", StatusNotWritable: "NOT_WRITABLE", StatusDictionaryGap: "DICTIONARY_GAP",
}

// String returns the protocol's name for s.
func (s Status) String() string {
	if int(s) < len(statusNames) && statusNames[s] != "" {
		return statusNames[s]
	}
	return fmt.Sprintf("Status(0x%02x)", uint8(s))
}

// TableTxn is a table's latest transaction, under the server's spelling of its name.
type TableTxn struct {
	Name string
	Txn  int64
}

// Response is a message from the server:
//
//	OK           status | i64 sequence | u16 count | tables
//	durable ack  status |                u16 count | tables
//	error        status | i64 sequence | u16 length | message
//	table        u16 length | name | i64 transaction
type Response struct {
	Status Status
	// Sequence counts the connection's messages from 0. An OK covers all up to
	// it. An error names one and says nothing of those before.
	Sequence int64
	Tables   []TableTxn // committed, in an OK; uploaded, in a durable ack
	Message  string     // of an error; may be empty
}

var errShortResponse = errors.New("qwp: truncated response")

// Decode sets r from b, and keeps no reference to b. It reuses the memory of
// r.Tables, so a stream of acks for the same tables allocates nothing. After an
// error r means nothing.
func (r *Response) Decode(b []byte) error {
	if len(b) == 0 {
		return errShortResponse
	}
	*r = Response{Status: Status(b[0]), Tables: r.Tables[:0]}
	b = b[1:]
	if r.Status != StatusDurableAck {
		if len(b) < 8 {
			return errShortResponse
		}
		r.Sequence, b = int64(le.Uint64(b)), b[8:]
	}
	var ok bool
	if r.Status == StatusOK || r.Status == StatusDurableAck {
		b, ok = r.decodeTables(b)
	} else {
		var text []byte
		text, b, ok = cutText16(b)
		r.Message = string(text)
	}
	switch {
	case !ok:
		return errShortResponse
	case len(b) > 0:
		return fmt.Errorf("qwp: %d trailing bytes in a response", len(b))
	}
	return nil
}

func (r *Response) decodeTables(b []byte) (rest []byte, ok bool) {
	if len(b) < 2 {
		return nil, false
	}
	n, b := int(le.Uint16(b)), b[2:]
	if n > len(b)/10 {
		return nil, false
	}
	r.Tables = slices.Grow(r.Tables, n)[:n]
	for i := range r.Tables {
		var name []byte
		if name, b, ok = cutText16(b); !ok || len(b) < 8 {
			return nil, false
		}
		r.placeName(i, name)
		r.Tables[i].Txn, b = int64(le.Uint64(b)), b[8:]
	}
	return b, true
}

// placeName names entry i, with a string from an earlier response if one of the
// next few entries has it. A displaced name moves to spare capacity, so tables
// that take turns do not evict each other.
func (r *Response) placeName(i int, name []byte) {
	const window = 16
	pool := r.Tables[i:min(cap(r.Tables), i+window)]
	at := slices.IndexFunc(pool, func(t TableTxn) bool { return t.Name == string(name) })
	if at < 0 {
		r.Tables = slices.Grow(r.Tables, max(0, i+window-len(r.Tables)))
		pool, at = r.Tables[i:i+window], window-1
		pool[at].Name = string(name)
	}
	found := pool[at]
	copy(pool[1:], pool[:at])
	pool[0] = found
}

func cutText16(b []byte) (text, rest []byte, ok bool) {
	if len(b) < 2 || len(b)-2 < int(le.Uint16(b)) {
		return nil, nil, false
	}
	end := 2 + int(le.Uint16(b))
	return b[2:end], b[end:], true
}

// Append appends the encoded response to dst. Texts, and the list of tables,
// are cut to the 65,535 that the format can count.
func (r Response) Append(dst []byte) []byte {
	dst = append(dst, byte(r.Status))
	if r.Status != StatusDurableAck {
		dst = le.AppendUint64(dst, uint64(r.Sequence))
	}
	if r.Status != StatusOK && r.Status != StatusDurableAck {
		return appendText16(dst, r.Message)
	}
	tables := r.Tables[:min(len(r.Tables), math.MaxUint16)]
	dst = le.AppendUint16(dst, uint16(len(tables)))
	for _, t := range tables {
		dst = le.AppendUint64(appendText16(dst, t.Name), uint64(t.Txn))
	}
	return dst
}

func appendText16(dst []byte, s string) []byte {
	s = s[:min(len(s), math.MaxUint16)]
	return append(le.AppendUint16(dst, uint16(len(s))), s...)
}
