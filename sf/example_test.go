package sf_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sf"
)

// Find the slots in an sf_dir, and see what waits in each.
func Example() {
	slots, err := sf.Find("testdata/v1")
	if err != nil {
		log.Fatal(err)
	}
	for _, slot := range slots {
		st, err := sf.Inspect(slot)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(filepath.Base(slot), "holds", st.Rows, "rows")
	}
	// Output: default holds 20 rows
}

func ExampleRows() {
	for row, err := range sf.Rows("testdata/v1/default") {
		if err != nil {
			fmt.Println(err) // after a Damage, more rows may follow
			continue
		}
		if id := row.Get("id").Int64(); id%10 == 0 {
			fmt.Println(row.Table, id, row.Get("host"))
		}
	}
	// Output:
	// t 10 h3
	// t 20 h6
}

// Set the oldest batch aside, and deliver the rest.
func ExampleDrain() {
	ctx := context.Background()
	srv, slot, cleanUp := serverAndSlot()
	defer cleanUp()

	skipped, err := sf.Skip(ctx, slot, "")
	if err != nil {
		fmt.Println(err)
		return
	}
	stats, err := sf.Drain(ctx, srv.Conf(), slot, nil)
	fmt.Println(skipped.RowCount, "archived,", stats.RowsAcked, "delivered, error:", err)
	// Output: 2 archived, 18 delivered, error: <nil>
}

func serverAndSlot() (srv *qwptest.Server, slot string, cleanUp func()) {
	dir, err := os.MkdirTemp("", "qferry")
	if err == nil {
		err = os.CopyFS(dir, os.DirFS("testdata/v1"))
	}
	if err == nil {
		srv, err = qwptest.Start()
	}
	if err != nil {
		log.Fatal(err)
	}
	return srv, filepath.Join(dir, "default"), func() {
		srv.Stop()
		_ = os.RemoveAll(dir)
	}
}
