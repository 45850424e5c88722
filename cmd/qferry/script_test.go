package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/qferry/qferry/archive"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

func TestMain(m *testing.M) {
	os.Setenv("GORACE", "atexit_sleep_ms=0") // or each run of the command takes a second
	testscript.Main(m, map[string]func(){"qferry": main})
}

type serverKey struct{}

// TestScripts runs testdata/*.txtar. Each script has a server of its own, whose
// connect string is $CONF, and these commands:
//
//	exits N ARGS...              run qferry and check its exit status
//	server stop|start
//	server create TABLE COL=TYPE...
//	server alter TABLE COL=TYPE
//	server rows TABLE            print the table
//	archive DIR                  set $ARCHIVE to the oldest archive in DIR
//	hold CONF                    keep a sender open until the script ends
//	flip GLOB TEXT               change a byte of TEXT in the file that has it
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			srv, err := qwptest.Start()
			if err != nil {
				return err
			}
			env.Defer(srv.Stop)
			env.Values[serverKey{}] = srv
			env.Setenv("CONF", srv.Conf())
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "server": server, "archive": oldestArchive, "hold": hold, "flip": flip,
		},
	})
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec("qferry", args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

func server(ts *testscript.TestScript, _ bool, args []string) {
	srv := ts.Value(serverKey{}).(*qwptest.Server)
	var columns []qwptest.Column
	for _, arg := range args[min(2, len(args)):] {
		name, text, _ := strings.Cut(arg, "=")
		typ, err := qwp.ParseType(text)
		ts.Check(err)
		columns = append(columns, qwptest.Column{Name: name, Type: typ})
	}
	switch args[0] {
	case "stop":
		srv.Stop()
	case "start":
		ts.Check(srv.Restart())
	case "create":
		ts.Check(srv.CreateTable(qwptest.Table{Name: args[1], Columns: columns}))
	case "alter":
		ts.Check(srv.AlterColumn(args[1], columns[0]))
	case "rows":
		out := ts.Stdout()
		for _, row := range srv.Rows(args[1]) {
			fmt.Fprintln(out, row)
		}
	default:
		ts.Fatalf("unknown: server %s", args[0])
	}
}

func oldestArchive(ts *testscript.TestScript, _ bool, args []string) {
	archives, err := archive.List(ts.MkAbs(args[0]))
	ts.Check(err)
	if len(archives) == 0 {
		ts.Fatalf("no archives")
	}
	ts.Setenv("ARCHIVE", archives[0].Path)
}

func hold(ts *testscript.TestScript, _ bool, args []string) {
	ctx := context.Background()
	s, err := sender.Connect(ctx, args[0]+";close_flush_timeout_millis=0", sender.WithLogger(slog.New(slog.DiscardHandler)))
	ts.Check(err)
	ts.Defer(func() { ts.Check(s.Close(ctx)) })
	ts.Setenv("PID", strconv.Itoa(os.Getpid()))
}

func flip(ts *testscript.TestScript, _ bool, args []string) {
	paths, err := filepath.Glob(ts.MkAbs(args[0]))
	ts.Check(err)
	for _, path := range paths {
		data := []byte(ts.ReadFile(path))
		if i := strings.Index(string(data), args[1]); i >= 0 {
			data[i] ^= 1
			ts.Check(os.WriteFile(path, data, 0o600))
			return
		}
	}
	ts.Fatalf("no file has %q", args[1])
}
