package retry

import (
	"regexp"
	"strings"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/rejection"
)

// retriable reports whether an archive holds rows that the server refused, or hung
// up on. Whether to send any others is for an operator to decide.
func retriable(r dlq.Record) bool {
	refused := r.Category.FromServer() || r.Category == rejection.Connection || r.Category == rejection.TooLarge
	// A group that was skipped after a halt has the halt's category.
	skipped := strings.HasPrefix(r.Cause, dlq.SkippedCause)
	return refused && !skipped && r.LostRows == 0
}

// mayCommitInPart reports whether the server can commit some tables of a's transaction each
// time that it refuses it for this reason. It checks a table's permission only as it commits that.
func mayCommitInPart(a *archive, refusal rejection.Category) bool {
	return refusal == rejection.SecurityError && a.severalTables
}

// particulars matches what differs between two messages about one fault: a row's
// value, quoted text and numbers that are not part of a name.
var particulars = regexp.MustCompile("value[=:][^,;\\]]*|\"[^\"]*\"|`[^`]*`|\\b[0-9][0-9a-fA-F.-]*")

// causeOf names the fault behind an archive. It is a guess, which affects only the
// order in which archives are tried.
func causeOf(r dlq.Record) string {
	const longest = 512
	message := r.Message[:min(len(r.Message), longest)]
	return r.Category.String() + " " + particulars.ReplaceAllString(message, "")
}
