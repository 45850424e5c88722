// Quickstart writes a few rows and waits until the server has them. It writes to
// the server that QDB_CLIENT_CONF names, or else to an embedded one.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if conf := os.Getenv("QDB_CLIENT_CONF"); conf != "" {
		return write(ctx, conf)
	}
	srv, err := qwptest.Start()
	if err != nil {
		return err
	}
	defer srv.Stop()
	dir, err := os.MkdirTemp("", "qferry")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	if err := write(ctx, srv.Conf()+"sf_dir="+filepath.ToSlash(dir)+";"); err != nil {
		return err
	}
	fmt.Println("the embedded server has:")
	for _, row := range srv.Rows("trades") {
		fmt.Println(" ", row.Get("symbol"), row.Get("price"))
	}
	return nil
}

func write(ctx context.Context, conf string) (err error) {
	s, err := sender.Connect(ctx, conf)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()

	for _, price := range []float64{25741.02, 25741.03, 25740.5} {
		err := s.Table("trades").Symbol("symbol", "BTC-USD").Float64Column("price", price).AtNow(ctx)
		if err != nil {
			return err
		}
	}
	if err := s.Drain(ctx); err != nil {
		return err
	}
	fmt.Println(s.Stats().RowsAcked, "rows acknowledged")
	return nil
}
