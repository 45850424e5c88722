package relay

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 1024 // more wait to be accepted
	maxHeaderBytes = 16 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	// answerTimeout is how long a client may take to read its answer, beyond the read timeout.
	answerTimeout = time.Minute
	// stopGrace is how long requests that are under way may take once the relay is to stop.
	stopGrace = 10 * time.Second
)

// Serve answers the connections of l until ctx ends, with TLS unless secure is nil. It returns
// once the requests that are under way have been answered or cut off.
func (r *Relay) Serve(ctx context.Context, l net.Listener, secure *tls.Config) error {
	// The context that net/http gives a request ends when its client stops sending. That client may
	// still wait for the answer, and a request that is partly stored must be finished even if not.
	requests, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	answer := func(w http.ResponseWriter, req *http.Request) { r.answer(w, req.WithContext(requests)) }
	var open sync.WaitGroup // connections
	server := &http.Server{
		Handler: http.HandlerFunc(answer), MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: min(headerTimeout, r.opts.ReadTimeout),
		ReadTimeout: r.opts.ReadTimeout, WriteTimeout: r.opts.ReadTimeout + answerTimeout, IdleTimeout: idleTimeout,
		ErrorLog: log.New(serverLog{r.opts.Logger, &r.logged}, "", 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				open.Add(1)
			case http.StateClosed:
				open.Done()
			default:
			}
		},
	}
	l = netutil.LimitListener(l, maxConnections)
	if secure != nil {
		l = tls.NewListener(l, secure) // which offers no HTTP/2, whose streams would get past that limit
	}
	var err error
	served := make(chan struct{})
	go func() {
		defer close(served)
		err = server.Serve(l)
	}()
	select {
	case <-served:
	case <-ctx.Done():
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
		defer cancel()
		_ = server.Shutdown(grace) // Close deals with what is left
		<-served
		err = nil
	}
	_ = server.Close() // the listener is closed already
	cutOff()
	open.Wait()
	return err
}
