// Columns writes data that is already held column by column, which is the
// fastest way, to an embedded server.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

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
	fmt.Println(srv.RowCount("readings"), "rows, starting with:")
	for _, row := range srv.Rows("readings")[:3] {
		fmt.Println(row)
	}
}

func write(ctx context.Context, conf string) (err error) {
	s, err := sender.Connect(ctx, conf)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()

	const n = 10_000
	names := []string{"boiler", "intake", "exhaust"}
	sensors, celsius, missing, micros := make([]int32, n), make([]float64, n), make([]bool, n), make([]int64, n)
	start := time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC).UnixMicro()
	for i := range n {
		sensors[i], celsius[i], missing[i], micros[i] = int32(i%len(names)), 20+float64(i%8)/4, i%100 == 2, start+int64(i)*1000
	}

	// A call may be of any length. It is cut into frames as it goes.
	_, err = s.WriteColumns(ctx, "readings",
		sender.SymbolIndexes("sensor", names, sensors),
		sender.Float64s("celsius", celsius).WithNulls(missing),
		sender.TimesMicro(micros),
	)
	return err
}
