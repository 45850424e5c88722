package rejection_test

import (
	"encoding"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/rejection"
)

func TestErrorText(t *testing.T) {
	for want, e := range map[string]rejection.Error{
		`schema_mismatch: the server said "no\ncast"; 1000 rows of table trades archived in /a (slot s, frame 7, rejected FSN 7)`: {
			Category: rejection.SchemaMismatch, Outcome: rejection.Archived, Message: "no\ncast",
			From: 7, To: 7, RejectedFSN: 7, Tables: []string{"trades"}, RowCount: 1000, Path: "/a",
		},
		`uncommitted: EOF; 1 row of tables a, "b c" discarded, with no copy on disk (slot s, frames 0 to 2)`: {
			Category: rejection.Uncommitted, Outcome: rejection.Discarded, Err: io.EOF,
			To: 2, RejectedFSN: -1, Tables: []string{"a", "b c"}, RowCount: 1,
		},
		`parse_error; 2 rows of table "a\n\xff" still in the slot; the sender has halted (slot s, frame 0, rejected FSN 0)`: {
			Category: rejection.ParseError, Outcome: rejection.Halted, Tables: []string{"a\n\xff"}, RowCount: 2,
		},
		`storage: EOF; short write; 9 rows of tables a, b, c, d, e, f, g, h and 2 more still queued, to be tried again (slot s, frame 0)`: {
			Category: rejection.Storage, Outcome: rejection.Stalled, Err: errors.Join(io.EOF, io.ErrShortWrite),
			RejectedFSN: -1, Tables: strings.Split("abcdefghij", ""), RowCount: 9,
		},
		`damaged; an unknown number of rows not delivered, with what is left archived in /a (slot s, frame 0)`: {
			Category: rejection.Damaged, Outcome: rejection.Archived, RejectedFSN: -1, Path: "/a",
		},
		`connection: EOF; the sender keeps trying (slot s)`: {
			Category: rejection.Connection, Outcome: rejection.Stalled, Err: io.EOF, To: -1, RejectedFSN: -1,
		},
		`security_error: EOF; the sender has halted (slot s)`: {
			Category: rejection.SecurityError, Outcome: rejection.Halted, Err: io.EOF, To: -1, RejectedFSN: -1,
		},
	} {
		e.Slot = "s"
		require.Equal(t, want, e.Error())
		require.Equal(t, e.Err, errors.Unwrap(&e))
	}
}

func TestMissingRowsAreAnErrorAndNotAnEmptyList(t *testing.T) {
	for _, count := range []int64{0, 5} {
		var errs []error
		for _, err := range (&rejection.Error{RowCount: count}).Rows() {
			require.Error(t, err)
			errs = append(errs, err)
		}
		require.Equal(t, count > 0, len(errs) == 1)
	}
}

// Archives store these names, so every valid one must read back.
func TestNamesReadBack(t *testing.T) {
	readBack[rejection.Category](t, 1+8+8)
	readBack[rejection.Policy](t, 1+4)
	require.ErrorContains(t, new(rejection.Policy).UnmarshalText([]byte("halt")), "terminal, reject_and_continue")
}

func readBack[T interface {
	~uint8
	encoding.TextMarshaler
}, P interface {
	*T
	encoding.TextUnmarshaler
}](t *testing.T, want int) {
	valid := 0
	for n := range 256 {
		text, err := T(n).MarshalText()
		require.NoError(t, err)
		var got T
		if P(&got).UnmarshalText([]byte(strings.ToUpper(string(text)))) != nil {
			require.Equal(t, fmt.Sprintf("invalid(%d)", n), string(text))
			continue
		}
		require.Equal(t, T(n), got)
		valid++
	}
	require.Equal(t, want, valid)
	require.Error(t, P(new(T)).UnmarshalText(nil))
}
