package archive_test

import (
	"fmt"
	"log"
	"os"
	"time"

	"github.com/qferry/qferry/archive"
)

// exampleDir returns an sf_dir with one archive, two days old.
func exampleDir() string {
	dir, err := os.MkdirTemp("", "qferry")
	if err == nil {
		_, err = save(dir, "default", 48)
	}
	if err != nil {
		log.Fatal(err)
	}
	return dir
}

func Example() {
	sfDir := exampleDir()
	defer os.RemoveAll(sfDir)

	archives, err := archive.List(sfDir)
	if err != nil {
		log.Print(err)
	}
	for _, a := range archives {
		fmt.Printf("%d rows, %s: %s\n", a.RowCount, a.Category, a.Message)
		for row, err := range a.Rows() {
			if err != nil {
				log.Print(err)
				break
			}
			fmt.Println(row.Table, row.Get("symbol"), row.Get("price"))
		}
	}
	// Output:
	// 2 rows, schema_mismatch: price is not a DOUBLE
	// trades BTC 64000.5
	// trades ETH n/a
}

func ExamplePrune() {
	sfDir := exampleDir()
	defer os.RemoveAll(sfDir)

	pruned, err := archive.Prune(sfDir, archive.PruneOptions{OlderThan: 24 * time.Hour})
	if err != nil {
		log.Print(err)
	}
	fmt.Println("removed:", len(pruned.Removed))
	// Output: removed: 1
}
