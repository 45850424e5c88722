package rejection_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// A wait returns the rejection of its own rows, and the rows with it.
func Example() {
	ctx := context.Background()
	s, stop := sendBadOrder(ctx)
	defer stop()

	if rej, ok := errors.AsType[*rejection.Error](s.Drain(ctx)); ok {
		fmt.Println(rej.Category, rej.Outcome, rej.Tables) // with an sf_dir, it would be archived
		for row, err := range rej.Rows() {
			if err != nil {
				break
			}
			fmt.Println(row)
		}
	}
	// Output:
	// schema_mismatch discarded [orders]
	// orders qty="a dozen"
}

// A handler is told of stalls as well as rejections. The outcome tells them apart.
func ExampleOutcome() {
	handler := func(e *rejection.Error) {
		switch e.Outcome {
		case rejection.Archived:
			fmt.Println("to be replayed:", e.Path)
		case rejection.Discarded:
			fmt.Println("rows gone:", e.RowCount)
		case rejection.Stalled:
			fmt.Println("held up by:", e.Category)
		case rejection.Halted:
			fmt.Println("stopped by:", e.Category)
		}
	}
	_, stop := sendBadOrder(context.Background(), sender.WithErrorHandler(handler))
	stop()
	// Output: rows gone: 1
}

// Under Terminal a rejection stops the sender, with the rows still in its slot.
func ExamplePolicy() {
	ctx := context.Background()
	s, stop := sendBadOrder(ctx, sender.WithSchemaMismatchPolicy(rejection.Terminal))
	defer stop()

	fmt.Println(errors.Is(s.Drain(ctx), sender.ErrHalted), s.Stats().BacklogRows)
	// Output: true 1
}

// WithRows builds an Error with which to test a handler.
func ExampleError_WithRows() {
	e := (&rejection.Error{
		Category: rejection.SchemaMismatch, Outcome: rejection.Discarded, Message: "not a number",
		Slot: "default", From: 7, To: 7, RejectedFSN: 7, Tables: []string{"orders"}, RowCount: 1,
	}).WithRows(func(yield func(qwp.Row, error) bool) {
		yield(qwp.Row{Table: "orders", Fields: []qwp.Field{{Name: "qty", Value: qwp.VarcharValue("a dozen")}}}, nil)
	})

	fmt.Println(e)
	for row, err := range e.Rows() {
		fmt.Println(row, err)
	}
	// Output:
	// schema_mismatch: the server said "not a number"; 1 row of table orders discarded, with no copy on disk (slot default, frame 7, rejected FSN 7)
	// orders qty="a dozen" <nil>
}

// sendBadOrder starts a server, and writes text to a column that holds numbers.
func sendBadOrder(ctx context.Context, opts ...sender.Option) (s *sender.Sender, stop func()) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	srv, err := qwptest.Start()
	check(err)
	check(srv.CreateTable(qwptest.Table{Name: "orders", Columns: []qwptest.Column{{Name: "qty", Type: qwp.TypeLong}}}))
	s, err = sender.Connect(ctx, srv.Conf(), append(opts, sender.WithLogger(slog.New(slog.DiscardHandler)))...)
	check(err)
	check(s.Table("orders").StringColumn("qty", "a dozen").AtServerTime(ctx))
	return s, func() {
		_ = s.Close(ctx) // each example has dealt with the rejection
		srv.Stop()
	}
}
