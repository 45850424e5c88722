package questdb

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/qferry/qferry/internal/config"
)

var (
	jarFlag      = flag.String("questdb-jar", "", "start the QuestDB in this jar, and test against it")
	externalFlag = flag.Bool("questdb-external", false, "test against the QuestDB that "+config.EnvVar+" names")
)

// targets are what each case runs against. TestMain sets them.
var targets []target

func TestMain(m *testing.M) {
	flag.Parse()
	run := runCases
	if os.Getenv(producerEnv) != "" {
		run = runProducer
	}
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// runCases chooses the targets and returns the exit code of the tests.
func runCases(m *testing.M) (code int, err error) {
	commandDir, err = os.MkdirTemp("", "qferry-command")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(commandDir)
	switch {
	case *jarFlag != "":
		return runWithOwnServer(m, *jarFlag)
	case *externalFlag:
		targets, err = realTargets(strings.TrimSpace(os.Getenv(config.EnvVar)), nil)
		if err != nil {
			return 0, err
		}
	default:
		targets = standInTargets()
	}
	return m.Run(), nil
}

// runWithOwnServer starts a QuestDB for the tests. It stops that server and removes
// its data when they end or are interrupted.
func runWithOwnServer(m *testing.M, jar string) (int, error) {
	interrupted, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer release()
	server, err := newProcess(jar)
	if err != nil {
		return 0, err
	}
	defer server.remove()
	if err := server.start(interrupted); err != nil {
		return 0, err
	}
	targets, err = realTargets("http::addr="+server.addr+";", server)
	if err != nil {
		return 0, err
	}
	// The tests cannot be cancelled, so an interrupt abandons them to os.Exit.
	finished := make(chan int, 1)
	go func() { finished <- m.Run() }()
	select {
	case code := <-finished:
		return code, server.crash()
	case <-interrupted.Done():
		return 0, context.Cause(interrupted)
	}
}
