package replay_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/replay"
)

func ExampleRun() {
	// dir holds an archive of 100 rows. One has text in qty, which is a LONG.
	conf, dir, cleanUp := rejectedBatch()
	defer cleanUp()

	for _, options := range []replay.Options{
		{Isolate: true}, // first the good rows
		{Rename: map[string]string{"qty": "qty_text"}}, // then the rest, into a new column
	} {
		results, err := replay.Run(context.Background(), conf, dir, options)
		if err != nil {
			fmt.Println(err)
			return
		}
		for _, r := range results {
			fmt.Printf("%d delivered, %d earlier, %d refused\n", r.Delivered, r.Earlier, r.Refused)
		}
	}
	// Output:
	// 99 delivered, 0 earlier, 1 refused
	// 1 delivered, 99 earlier, 0 refused
}

func rejectedBatch() (conf, dir string, cleanUp func()) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	srv, err := qwptest.Start()
	check(err)
	check(srv.CreateTable(qwptest.Table{Name: "t", Columns: []qwptest.Column{{Name: "qty", Type: qwp.TypeLong}}}))
	dir, err = os.MkdirTemp("", "replay")
	check(err)
	_, err = save(dir, 0, rejection.SchemaMismatch, 0, rows(0, 100, 42))
	check(err)
	return srv.Conf(), dir, func() {
		srv.Stop()
		check(os.RemoveAll(dir))
	}
}
