package rejection

import (
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/qferry/qferry/qwp"
)

// An Error reports frames that were refused, lost or held up. The same Error
// may reach a handler and several waits, so treat it as read-only.
type Error struct {
	Category Category
	Policy   Policy
	Outcome  Outcome
	Message  string // the server's own words, if it had any
	Err      error  // a local cause

	// Slot names the slot that the frame sequence numbers belong to.
	Slot string
	// From and To are the frames concerned, inclusive. With none, To < From.
	From, To int64
	// RejectedFSN is the frame that the server named, or -1.
	RejectedFSN int64

	Tables   []string
	RowCount int64
	// Path is the archive, complete and durable, or "" if there is none.
	Path string

	rows iter.Seq2[qwp.Row, error]
}

var errNoRows = errors.New("rejection: this error carries no rows")

// WithRows returns a copy of e whose Rows method yields rows. Senders call it;
// a program needs it only to build an Error for a test of its handler.
func (e *Error) WithRows(rows iter.Seq2[qwp.Row, error]) *Error {
	c := *e
	c.rows = rows
	return &c
}

// Rows yields the rejected rows: from the archive, or from memory where there
// is none. It may be called any number of times, from any goroutine. For rows
// that were destroyed or dropped, or that are still queued, it yields an error.
func (e *Error) Rows() iter.Seq2[qwp.Row, error] {
	if e.rows != nil {
		return e.rows
	}
	return func(yield func(qwp.Row, error) bool) {
		if e.RowCount > 0 {
			yield(qwp.Row{}, errNoRows)
		}
	}
}

// Unwrap returns e.Err.
func (e *Error) Unwrap() error { return e.Err }

// Error says on one line what happened, to how many rows of which tables, and
// where they are now.
func (e *Error) Error() string {
	var b strings.Builder
	b.WriteString(e.Category.String())
	if e.Message != "" {
		fmt.Fprintf(&b, ": the server said %q", e.Message)
	}
	if e.Err != nil {
		b.WriteString(": " + strings.ReplaceAll(e.Err.Error(), "\n", "; ")) // errors.Join makes lines
	}
	if e.To >= e.From {
		fmt.Fprintf(&b, "; %s %s", e.subject(), e.whereabouts())
	} else if e.Outcome == Stalled {
		b.WriteString("; the sender keeps trying")
	}
	if e.Outcome == Halted {
		b.WriteString("; the sender has halted")
	}
	fmt.Fprintf(&b, " (slot %s", e.Slot)
	switch {
	case e.To == e.From:
		fmt.Fprintf(&b, ", frame %d", e.From)
	case e.To > e.From:
		fmt.Fprintf(&b, ", frames %d to %d", e.From, e.To)
	}
	if e.RejectedFSN >= 0 {
		fmt.Fprintf(&b, ", rejected FSN %d", e.RejectedFSN)
	}
	b.WriteByte(')')
	return b.String()
}

func (e *Error) subject() string {
	const listed = 8
	var s string
	switch e.RowCount {
	case 0:
		s = "an unknown number of rows"
	case 1:
		s = "1 row"
	default:
		s = fmt.Sprintf("%d rows", e.RowCount)
	}
	switch n := len(e.Tables); {
	case n == 1:
		s += " of table " + list(e.Tables)
	case n > listed:
		s += fmt.Sprintf(" of tables %s and %d more", list(e.Tables[:listed]), n-listed)
	case n > 1:
		s += " of tables " + list(e.Tables)
	}
	return s
}

// list quotes the names that would be hard to read in a sentence. A rejected
// frame of another client can hold any bytes.
func list(names []string) string {
	shown := make([]string, len(names))
	for i, name := range names {
		shown[i] = strconv.Quote(name)
		if name != "" && shown[i] == `"`+name+`"` && !strings.ContainsAny(name, " ,;") {
			shown[i] = name
		}
	}
	return strings.Join(shown, ", ")
}

func (e *Error) whereabouts() string {
	switch {
	case e.Outcome == Archived && e.Category == Damaged:
		return "not delivered, with what is left archived in " + e.Path
	case e.Outcome == Archived:
		return "archived in " + e.Path
	case e.Outcome == Discarded:
		return "discarded, with no copy on disk"
	case e.Outcome == Stalled:
		return "still queued, to be tried again"
	}
	return "still in the slot"
}
