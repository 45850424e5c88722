// Pool is an HTTP service that answers 200 only once QuestDB has acknowledged
// the request's row.
//
//	go run ./examples/pool                          # posts a few readings to itself
//	go run ./examples/pool -listen 127.0.0.1:8080   # serves until interrupted
//	curl -d sensor=boiler -d value=71.5 127.0.0.1:8080/readings
//
// It writes to the server in QDB_CLIENT_CONF, or to an embedded one.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/qferry/qferry/pool"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// store returns nil once the server has the row.
func store(ctx context.Context, p *pool.Pool, sensor string, value float64) error {
	var receipt sender.Receipt
	err := p.Do(ctx, func(s *sender.Sender) (err error) {
		if err = s.Table("readings").Symbol("sensor", sensor).Float64Column("value", value).AtNow(ctx); err == nil {
			receipt, err = s.Publish(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	// The sender is back in the pool, so a slow server keeps nobody from it.
	return receipt.Wait(ctx)
}

// readings waits up to patience for each row's acknowledgement.
func readings(p *pool.Pool, patience time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		req.Body = http.MaxBytesReader(w, req.Body, 4<<10)
		sensor := req.FormValue("sensor")
		value, err := strconv.ParseFloat(req.FormValue("value"), 64)
		if sensor == "" || err != nil {
			http.Error(w, "give a sensor and a numeric value", http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(req.Context(), patience)
		defer cancel()

		var rejected *rejection.Error
		switch err := store(ctx, p, sensor, value); {
		case err == nil:
			fmt.Fprintln(w, "stored")
		case errors.Is(err, sender.ErrInvalidRow):
			http.Error(w, "invalid reading", http.StatusBadRequest)
		case errors.As(err, &rejected) && rejected.Policy == rejection.RejectAndContinue:
			http.Error(w, "rejected: "+rejected.Category.String(), http.StatusUnprocessableEntity)
		default:
			// The row may be in a slot, and then it will still be delivered.
			http.Error(w, "not acknowledged", http.StatusServiceUnavailable)
		}
	}
}

func main() {
	listen := flag.String("listen", "", "serve on this address until interrupted")
	flag.Parse()
	if err := run(context.Background(), os.Getenv("QDB_CLIENT_CONF"), *listen, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, conf, listen string, out io.Writer) (err error) {
	if conf == "" {
		db, err := qwptest.Start()
		if err != nil {
			return err
		}
		defer db.Stop()
		conf = db.Conf()
	}
	p, err := pool.Open(ctx, conf)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close(ctx)) }()

	demo := listen == ""
	if demo {
		listen = "127.0.0.1:0"
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /readings", readings(p, 10*time.Second))
	service := &http.Server{Handler: mux, ReadTimeout: 30 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- service.Serve(listener) }()
	defer func() { err = errors.Join(err, service.Shutdown(ctx)) }() // requests end before the pool does

	target := "http://" + listener.Addr().String() + "/readings"
	if demo {
		return post(ctx, target, out)
	}
	fmt.Fprintln(out, "POST sensor and value to", target)
	interrupted, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	select {
	case <-interrupted.Done():
		return nil
	case err := <-failed:
		return err
	}
}

// post plays the service's client.
func post(ctx context.Context, target string, out io.Writer) error {
	for _, value := range []string{"71.5", "72", "hot"} {
		form := url.Values{"sensor": {"boiler"}, "value": {value}}.Encode()
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, target, strings.NewReader(form))
		if err != nil {
			return err
		}
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		fmt.Fprintln(out, form, "->", resp.Status)
		if err := resp.Body.Close(); err != nil {
			return err
		}
	}
	return nil
}
