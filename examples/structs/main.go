// Structs writes Go structs as rows, to an embedded server.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

// A Trade is one row. Its tags name the columns.
type Trade struct {
	Symbol string         `qdb:"symbol,symbol"`
	Price  float64        `qdb:"price"`
	Fee    *float64       `qdb:"fee"`  // nil is null
	Note   sql.NullString `qdb:"note"` // so is this, unless it is valid
	Time   time.Time      `qdb:",timestamp"`
}

func main() {
	srv, err := qwptest.Start()
	if err != nil {
		log.Fatal(err)
	}
	err = write(context.Background(), srv.Conf()+"dlq=off;")
	srv.Stop()
	if err != nil {
		log.Fatal(err)
	}
	for _, row := range srv.Rows("trades") {
		fmt.Println(row)
	}
}

func write(ctx context.Context, conf string) (err error) {
	// The tags are checked here, once. A Table can be shared by all goroutines.
	trades, err := sender.NewTable[Trade]("trades")
	if err != nil {
		return err
	}
	s, err := sender.Connect(ctx, conf)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()

	opening := time.Date(2026, 1, 5, 14, 30, 0, 0, time.UTC)
	rows := []Trade{
		{Symbol: "BTC-USD", Price: 25741.02, Fee: new(0.25), Time: opening},
		{Symbol: "ETH-USD", Price: 1630.1, Note: sql.NullString{String: "no fee", Valid: true}, Time: opening.Add(time.Second)},
		{Symbol: "SOL-USD", Price: 19.7}, // it has no time
	}
	n, err := trades.Write(ctx, s, rows...)
	if errors.Is(err, sender.ErrInvalidRow) { // rows[:n] are safe, and rows[n] is at fault
		fmt.Println(err)
		_, err = trades.Write(ctx, s, rows[n+1:]...)
	}
	return err
}
