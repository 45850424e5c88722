// Command rejection follows a rejected batch from the log line to its rows being
// back in the table. It runs against an embedded server:
//
//	go run ./examples/rejection
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/qferry/qferry/archive"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/replay"
	"github.com/qferry/qferry/sender"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "qferry")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	srv, err := qwptest.Start()
	if err != nil {
		return err
	}
	defer srv.Stop()
	err = srv.CreateTable(qwptest.Table{Name: "orders", DedupKeys: []string{"id"}, Columns: []qwptest.Column{
		{Name: "id", Type: qwp.TypeLong}, {Name: "customer", Type: qwp.TypeLong},
	}})
	if err != nil {
		return err
	}

	conf := srv.Conf() + "auto_flush=off;sf_dir=" + dir + ";"
	s, err := sender.Connect(ctx, conf)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()

	// 1. The second of three batches has a customer that is no number. The sender
	// logs that, archives the batch and goes on to the third.
	for batch, customers := range [][]string{{"17", "23"}, {"42", "guest"}, {"58", "61"}} {
		for i, customer := range customers {
			id := int64(2*batch + i + 1)
			if err := s.Table("orders").Int64Column("id", id).StringColumn("customer", customer).At(ctx, time.Unix(1_700_000_000+id, 0)); err != nil {
				return err
			}
		}
		if err := s.Flush(ctx); err != nil {
			return err
		}
	}
	err = s.Drain(ctx)
	rej, ok := errors.AsType[*rejection.Error](err)
	if !ok || rej.Outcome != rejection.Archived {
		return errors.Join(errors.New("no batch was archived"), err)
	}
	fmt.Fprintf(out, "%d rows are in the table, and %d in an archive (%v)\n", srv.RowCount("orders"), rej.RowCount, rej.Category)

	// 2. Look at what was rejected.
	a, err := archive.Open(rej.Path)
	if err != nil {
		return err
	}
	for row, err := range a.Rows() {
		if err != nil {
			return err
		}
		fmt.Fprintln(out, " ", row)
	}

	// 3. Fix the table: ALTER TABLE orders ALTER COLUMN customer TYPE VARCHAR.
	if err := srv.AlterColumn("orders", qwptest.Column{Name: "customer", Type: qwp.TypeVarchar}); err != nil {
		return err
	}

	// 4. Send the archives again. The sender is still open, which does no harm.
	results, err := replay.Run(ctx, conf, dir, replay.Options{})
	if err != nil {
		return err
	}
	for _, r := range results {
		fmt.Fprintf(out, "replay delivered %d rows, and %d were refused\n", r.Delivered, r.Refused)
	}

	// 5. Remove the archives that have been delivered in full.
	pruned, err := archive.Prune(dir, archive.PruneOptions{Replayed: true})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d rows are in the table, and %d archive was removed\n", srv.RowCount("orders"), len(pruned.Removed))
	return nil
}
