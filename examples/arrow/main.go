// Arrow writes an Apache Arrow record batch to an embedded server.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/qferry/qferry/qarrow"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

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
	s, err := sender.Connect(ctx, conf)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()

	record, err := load()
	if err != nil {
		return err
	}
	defer record.Release()

	trades := qarrow.Table{Name: "trades", Timestamp: "time", Symbols: []string{"symbol"}}
	_, err = trades.Write(ctx, s, record)
	return err
}

// load stands for wherever record batches come from: a Parquet file, a Flight stream, a query.
func load() (arrow.RecordBatch, error) {
	schema := arrow.NewSchema([]arrow.Field{
		{Name: "time", Type: arrow.FixedWidthTypes.Timestamp_us},
		{Name: "symbol", Type: arrow.BinaryTypes.String},
		{Name: "price", Type: arrow.PrimitiveTypes.Float64, Nullable: true},
	}, nil)
	record, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(`[
		{"time": "2026-01-05T09:30:00Z", "symbol": "BTC-USD", "price": 97000.5},
		{"time": "2026-01-05T09:30:01Z", "symbol": "ETH-USD", "price": null}
	]`))
	return record, err
}
