package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/relay"
)

const relayTokenVar = "QFERRY_RELAY_TOKEN"

type relayFlags struct {
	relay.Options
	listen            string
	tokenFile         string
	noToken           bool
	certFile, keyFile string
}

func (a *app) relay() *cobra.Command {
	// Its log is read long afterwards, so it has times and says when trouble has ended.
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	f := relayFlags{Options: relay.Options{MaxBody: 32 << 20, MaxLine: 1 << 20, Logger: log}}
	cmd := &cobra.Command{
		Use:   "relay",
		Short: "Take line protocol over HTTP, buffer it on disk and forward it to QuestDB",
		Long: `Take line protocol over HTTP, buffer it on disk and forward it to QuestDB.

Point QuestDB's or InfluxDB's clients, Telegraf or curl at it. A 204 means that
all rows of the request are in the buffer. The connect string needs sf_dir, and
has preset=unattended. Stop the relay with Ctrl-C or SIGTERM; rows that are not
yet delivered wait for its next start.

An address other than loopback needs a token, from --token-file or
$` + relayTokenVar + `.`,
		Example: `  qferry relay --conf 'http::addr=db:9000;sf_dir=/var/lib/qferry;'
  curl --data-binary 'weather,city=Oslo celsius=4.5' localhost:9086/write`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	conf := confFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "127.0.0.1:9086", "address to listen on; port 0 picks a free one")
	flags.StringVar(&f.tokenFile, "token-file", "", "file with the token that clients must present")
	flags.BoolVar(&f.noToken, "no-token", false, "start with no token although --listen is not loopback")
	flags.StringVar(&f.certFile, "tls-cert", "", "PEM file with the certificate chain, to serve HTTPS")
	flags.StringVar(&f.keyFile, "tls-key", "", "PEM file with its key")
	flags.BoolVar(&f.Nanos, "nanos", false, "keep the nanoseconds of timestamps that have no suffix")
	sizeFlag(cmd, &f.MaxBody, "max-body", "largest body of a request, before and after gzip (default 32m)")
	sizeFlag(cmd, &f.MaxLine, "max-line", "longest line (default 1m)")
	flags.IntVar(&f.MaxRequests, "max-requests", 128, "most writes at a time")
	flags.DurationVar(&f.ReadTimeout, "read-timeout", time.Minute, "longest time for a request to arrive")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		conf, err := conf()
		if err != nil {
			return err
		}
		return a.runRelay(cmd.Context(), conf, &f)
	}
	return cmd
}

// sizeFlag adds a flag that takes a size as a connect string does.
func sizeFlag(cmd *cobra.Command, target *int, name, usage string) {
	funcFlag(cmd, name, "SIZE", usage, func(text string) error {
		size, err := config.ParseSize(text)
		if err != nil || size < 1<<10 || size > 512<<20 {
			return errors.New("give a size from 1k to 512m")
		}
		*target = int(size)
		return nil
	})
}

// token returns the token that clients must present, or "".
func (f *relayFlags) token() (string, error) {
	if f.tokenFile == "" {
		return strings.TrimSpace(os.Getenv(relayTokenVar)), nil
	}
	text, err := os.ReadFile(f.tokenFile)
	if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	token := strings.TrimSpace(string(text))
	if token == "" {
		return "", usagef("--token-file: %s is empty", f.tokenFile)
	}
	return token, nil
}

// address returns what to listen on, if that is safe or the flags allow it.
func (f *relayFlags) address() (string, error) {
	host, _, err := net.SplitHostPort(f.listen)
	switch {
	case err != nil:
		return "", usagef("--listen: %w", err)
	case f.Token != "" || f.noToken:
		return f.listen, nil
	}
	addr, err := loopback(f.listen)
	if err != nil || host == "" {
		return "", usagef("--listen %s is not a loopback address: give a token with --token-file or $%s, or let anyone write with --no-token",
			f.listen, relayTokenVar)
	}
	return addr, nil
}

// tlsConfig returns nil if the relay is to serve plain HTTP.
func (f *relayFlags) tlsConfig() (*tls.Config, error) {
	if f.certFile == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}, nil
}

func (a *app) runRelay(ctx context.Context, conf string, f *relayFlags) (err error) {
	switch {
	case f.MaxRequests < 1 || f.ReadTimeout <= 0:
		return usagef("--max-requests and --read-timeout must be more than 0")
	case (f.certFile == "") != (f.keyFile == ""):
		return usagef("--tls-cert and --tls-key go together")
	}
	f.Token, err = f.token()
	if err != nil {
		return err
	}
	addr, err := f.address()
	if err != nil {
		return err
	}
	secure, err := f.tlsConfig()
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	defer listener.Close()
	r, err := relay.Open(ctx, conf, f.Options)
	if errors.As(err, &relay.ConfError{}) {
		return usageError{err}
	}
	if err != nil {
		return err
	}

	scheme := "http"
	if secure != nil {
		scheme = "https"
	}
	a.Notef("listening on %s://%s", scheme, listener.Addr())
	served := r.Serve(ctx, listener, secure)
	closed := r.Close(context.WithoutCancel(ctx))
	a.Notef("stopped: %s", fates(r.Stats().Stats, "buffered for the next start"))
	return errors.Join(served, closed)
}
