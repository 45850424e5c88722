package resend

import (
	"context"
	"fmt"
	"iter"

	"github.com/qferry/qferry/internal/delivery"
	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/rejection"
)

// Options say which rows to send, and how. With the zero value, all that are not
// yet delivered go as they are, a message of the archive at a time.
type Options struct {
	// Wanted chooses among the rows that are not part of a transaction. It is given
	// each one's number in the archive. nil wants them all.
	Wanted func(number int64, row qwp.Row) bool
	// SkipTransaction leaves out the archive's transaction, if it has one.
	SkipTransaction bool
	// Even sends batches of about the same size, however the archive's messages
	// divide the rows.
	Even bool
	// Isolate says whether to look for the good rows of a batch that was refused
	// for this reason. nil means never. A transaction is never split.
	Isolate func(rejection.Category) bool
	// Edit, unless it is nil, changes each row. It may reuse the row's fields.
	Edit func(qwp.Row) qwp.Row
	// Progress, unless it is nil, gets the result so far whenever its counts change.
	Progress func(Result)
}

// Result is replay.Result, which documents the fields.
type Result struct {
	Path                                         string
	Rows, Delivered, Earlier, Refused, Undecided int64

	Category rejection.Category
	Message  string
	Skipped  string
	Busy     bool
	Complete bool
	Excluded int64
}

// A job is one call of [Archive.Send].
type job struct {
	archive *Archive
	client  *delivery.Client
	options Options
	result  *Result
	// total is how many rows the archive has, or 0 until all have been read.
	total int64
}

// Send sends the rows that o chooses and that are not yet delivered, and adds what
// became of them to result. Trouble with this archive alone goes there too. An
// error is that of ctx or of the client, or a failure to save progress.
func (a *Archive) Send(ctx context.Context, client *delivery.Client, o Options, result *Result) error {
	j := &job{archive: a, client: client, options: o, result: result}
	if err := j.sendAll(ctx); err != nil || result.Skipped != "" {
		return err
	}
	if j.total == 0 {
		result.Skipped = "it holds no rows that can be sent"
		return nil
	}
	if j.allDelivered() && !a.progress.Complete {
		a.progress.Complete = true
		if err := a.Save(); err != nil {
			return err
		}
	}
	result.Complete = a.progress.Complete
	return nil
}

// allDelivered reports whether the archive is known to have no more to send.
func (j *job) allDelivered() bool {
	return j.archive.verified && j.total > 0 && j.archive.progress.Count() >= j.total
}

// sendAll sends the rows that are not yet delivered: in batches, or all together
// if they are a transaction. That runs from the first deferred message to the end.
func (j *job) sendAll(ctx context.Context) error {
	var (
		end         int64 // the number of the row after the latest message
		plain       int64 // the rows before this number are not part of a transaction
		transaction bool
		pending     batch
	)
	for msg, err := range dlq.Messages(j.archive.fs, j.archive.path) {
		if err != nil {
			j.result.Skipped = err.Error()
			return nil // no part of a transaction may be sent
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		end += rowCount(msg)
		j.result.Rows = max(j.result.Rows, end)
		transaction = transaction || msg.Flags&qwp.FlagDeferCommit != 0
		if transaction {
			continue
		}
		if err := j.gather(ctx, &pending, msg, plain); err != nil {
			return err
		}
		plain = end
	}
	j.total = end
	if err := j.flush(ctx, &pending); err != nil || j.options.SkipTransaction {
		return err
	}
	return j.sendTransaction(ctx, plain, end)
}

func rowCount(msg qwp.Message) (n int64) {
	for _, block := range msg.Blocks {
		n += int64(block.RowCount)
	}
	return n
}

// gather adds the wanted rows of msg to pending, and sends that whenever it is
// due. first is the number of the message's first row.
func (j *job) gather(ctx context.Context, pending *batch, msg qwp.Message, first int64) error {
	for number, row := range j.undelivered(msg, first) {
		if j.options.Wanted != nil && !j.options.Wanted(number, row) {
			continue
		}
		if j.options.Even && pending.full() {
			if err := j.flush(ctx, pending); err != nil {
				return err
			}
		}
		pending.add(first, number, j.edited(row))
	}
	if j.options.Even {
		return nil
	}
	return j.flush(ctx, pending)
}

// undelivered yields the rows of msg that are yet to be delivered, with their
// numbers. first is the number of the message's first row.
func (j *job) undelivered(msg qwp.Message, first int64) iter.Seq2[int64, qwp.Row] {
	return func(yield func(int64, qwp.Row) bool) {
		number := first
		for row := range msg.Rows() {
			if !j.archive.progress.Has(number) && !yield(number, row) {
				return
			}
			number++
		}
	}
}

func (j *job) edited(row qwp.Row) qwp.Row {
	if j.options.Edit == nil {
		return row
	}
	return j.options.Edit(row)
}

// flush sends pending, and leaves it empty.
func (j *job) flush(ctx context.Context, pending *batch) error {
	b := *pending
	*pending = batch{}
	return j.send(ctx, b)
}

// send delivers b as one group. If that is refused and may be split, it delivers the
// good rows.
func (j *job) send(ctx context.Context, b batch) error {
	if len(b.rows) == 0 {
		return nil
	}
	refusal, err := j.client.Deliver(ctx, b.rows, b.cuts)
	if err == nil {
		err = j.record(b.numbers, refusal)
	}
	if err != nil || refusal == nil {
		return err
	}
	isolate := j.options.Isolate != nil && j.options.Isolate(refusal.Category)
	if refusal.Divisible || isolate {
		err = j.search(ctx, b, refusal)
	} else {
		j.result.Refused += int64(len(b.rows))
	}
	j.report()
	return err
}

// search delivers the good rows of a batch that was refused.
func (j *job) search(ctx context.Context, b batch, why *delivery.Refusal) error {
	refused, undecided, err := j.client.Isolate(ctx, delivery.Search{
		Rows: b.rows, Cuts: b.cuts, Refusal: why,
		Settled: func(part []int, refusal *delivery.Refusal) error {
			numbers := make([]int64, len(part))
			for i, index := range part {
				numbers[i] = b.numbers[index]
			}
			return j.record(numbers, refusal)
		},
	})
	if err != nil {
		return err
	}
	j.result.Refused += int64(len(refused))
	j.result.Undecided += int64(undecided)
	if j.result.Refused == 0 {
		j.result.Category = 0
		j.result.Message = ""
	}
	return nil
}

// record notes the verdict on the rows with these numbers. With no refusal, the
// server has accepted them.
func (j *job) record(numbers []int64, refusal *delivery.Refusal) error {
	if refusal != nil {
		j.noteRefusal(refusal)
		return nil
	}
	for _, n := range numbers {
		j.archive.progress.Add(n, n+1)
	}
	return j.noteDelivered(int64(len(numbers)))
}

func (j *job) noteRefusal(refusal *delivery.Refusal) {
	j.result.Category = refusal.Category
	j.result.Message = refusal.Message
	if refusal.Message == "" && refusal.Err != nil {
		j.result.Message = refusal.Err.Error()
	}
}

// noteDelivered counts rows that were just added to the progress, and saves that.
func (j *job) noteDelivered(rows int64) error {
	j.result.Delivered += rows
	j.archive.progress.Complete = j.allDelivered()
	if err := j.archive.Save(); err != nil {
		return fmt.Errorf("%w; the last %d rows were delivered, and another run will send them again", err, rows)
	}
	j.report()
	return nil
}

func (j *job) report() {
	if j.options.Progress != nil {
		j.options.Progress(*j.result)
	}
}
