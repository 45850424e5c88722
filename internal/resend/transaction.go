package resend

import (
	"context"
	"errors"
	"iter"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/qwp"
)

// A readError is a failure to read an archive, which does not end the run.
type readError struct{ error }

// sendTransaction delivers the rows from number start to the archive's end as one
// group, which is never split. It holds one message of the archive at a time.
func (j *job) sendTransaction(ctx context.Context, start, end int64) error {
	waiting := j.archive.progress.Waiting(start, end)
	if waiting == 0 {
		return nil
	}
	refusal, err := j.client.DeliverParts(ctx, j.partsFrom(ctx, start))
	if unread, ok := errors.AsType[readError](err); ok {
		j.result.Skipped = unread.Error()
		return nil
	}
	if err != nil {
		return err
	}
	if refusal != nil {
		j.noteRefusal(refusal)
		j.result.Refused += waiting
		j.report()
		return nil
	}
	j.archive.progress.Add(start, end)
	return j.noteDelivered(waiting)
}

// partsFrom yields the undelivered rows of each message, beginning with the message
// whose first row has the number start. Its error is a readError, or that of ctx.
func (j *job) partsFrom(ctx context.Context, start int64) iter.Seq2[[]qwp.Row, error] {
	return func(yield func([]qwp.Row, error) bool) {
		var number int64
		for msg, err := range dlq.Messages(j.archive.fs, j.archive.path) {
			if err != nil {
				yield(nil, readError{err})
				return
			}
			if err := ctx.Err(); err != nil {
				yield(nil, err)
				return
			}
			if number >= start && !yield(j.partOf(msg, number), nil) {
				return
			}
			number += rowCount(msg)
		}
	}
}

// partOf returns the undelivered rows of msg, edited. first is the number of the
// message's first row.
func (j *job) partOf(msg qwp.Message, first int64) []qwp.Row {
	var rows []qwp.Row
	for _, row := range j.undelivered(msg, first) {
		rows = append(rows, j.edited(row))
	}
	return rows
}
