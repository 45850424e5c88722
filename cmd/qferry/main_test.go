package main

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/testenv"
	"github.com/qferry/qferry/qwptest"
)

// A process is a running command whose messages can be waited for.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout bytes.Buffer
	stderr *bufio.Scanner
}

func start(t *testing.T, args ...string) *process {
	if runtime.GOOS == "windows" {
		t.Skip("os.Interrupt cannot be sent on Windows")
	}
	p := &process{t: t, cmd: exec.CommandContext(t.Context(), "qferry", args...)}
	p.cmd.Dir, p.cmd.Stdout = t.TempDir(), &p.stdout
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	require.NoError(t, err)
	stderr, err := p.cmd.StderrPipe()
	require.NoError(t, err)
	p.stderr = bufio.NewScanner(stderr)
	require.NoError(t, p.cmd.Start())
	return p
}

func (p *process) await(pattern string) []string {
	for re := regexp.MustCompile(pattern); p.stderr.Scan(); {
		if m := re.FindStringSubmatch(p.stderr.Text()); m != nil {
			return m
		}
	}
	require.Failf(p.t, "missing message", "%s", pattern)
	return nil
}

func (p *process) send(text string) {
	_, err := io.WriteString(p.stdin, text)
	require.NoError(p.t, err)
}

// interrupt presses Ctrl-C, and returns the exit status and the last messages.
func (p *process) interrupt() (status int, stderr string) {
	require.NoError(p.t, p.cmd.Process.Signal(os.Interrupt))
	for p.stderr.Scan() {
		stderr += p.stderr.Text() + "\n"
	}
	_ = p.cmd.Wait() // the status is returned
	return p.cmd.ProcessState.ExitCode(), stderr
}

func startServer(t *testing.T) *qwptest.Server {
	srv, err := qwptest.Start()
	require.NoError(t, err)
	t.Cleanup(srv.Stop)
	return srv
}

func output(t *testing.T, stdin string, args ...string) string {
	cmd := exec.CommandContext(t.Context(), "qferry", args...)
	var stderr strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(out)
}

func TestSlowPipeAndInterrupt(t *testing.T) {
	t.Parallel()
	srv, dir := startServer(t), t.TempDir()
	p := start(t, "ingest", "-", "--table", "t", "--conf", srv.Conf()+"auto_flush=off;sf_dir="+dir)
	p.send("ts,n\n2024-01-01,1\n")
	require.NoError(t, srv.WaitRows(t.Context(), "t", 1))
	p.send("2024-01-02,2.5\n")
	require.NoError(t, srv.WaitRows(t.Context(), "t", 2))
	assert.Equal(t, 2.5, srv.Rows("t")[1].Get("n").Float64())

	srv.Stop()
	p.send("2024-01-03,3\nbad\n")
	p.await("^line 5: ")
	status, stderr := p.interrupt()
	assert.Equal(t, exitFailed, status)
	assert.Regexp(t, `^3 rows read in .* buffered in `, p.stdout.String())
	assert.Contains(t, stderr, "nothing after line 5 was taken")
	assert.Contains(t, stderr, "qferry: interrupted")
	assert.Contains(t, output(t, "", "dump", dir), `"n":3`)
}

func TestServe(t *testing.T) {
	t.Parallel()
	p := start(t, "serve", "--addr", "localhost:0")
	conf := p.await(`^listening on 127\.0\.0\.1:\d+; connect with (.*)`)[1]
	p.await(`^it takes the line protocol too: http::addr=127\.0\.0\.1:\d+;`)
	output(t, "ts,s\n2024-01-01T00:00:00Z,a\x1bb\n", "ingest", "-", "--table", "t", "--conf", conf)
	status, stderr := p.interrupt()
	assert.Equal(t, exitDone, status)
	assert.Equal(t, `t s="a\x1bb" @2024-01-01T00:00:00.000000Z`+"\n", p.stdout.String())
	assert.Equal(t, "t: 1 row\n", stderr)
}

func TestServeSaysWhyItRejects(t *testing.T) {
	t.Parallel()
	p := start(t, "serve", "--addr", "localhost:0", "--quiet")
	overQWP := p.await(`connect with (.*)`)[1]
	overHTTP := p.await(`line protocol too: (.*)`)[1]
	output(t, "ts,n\n2024-01-01,1\n", "ingest", "-", "--table", "t", "--conf", overQWP)
	for conf, reason := range map[string]string{
		overQWP:  `SCHEMA_MISMATCH: cannot parse LONG from string \[value=a\\x1bb, column=n\]`,
		overHTTP: `HTTP 400, line 1: table: t, column: n; cast error .*LONG`,
	} {
		ingest := exec.CommandContext(t.Context(), "qferry", "ingest", "-", "--table", "t", "--conf", conf)
		ingest.Stdin = strings.NewReader("ts,n\n2024-01-01,a\x1bb\n")
		require.Error(t, ingest.Run())
		assert.Regexp(t, "^"+reason+"$", p.await(`^rejected a message: (.*)`)[1])
	}
	status, stderr := p.interrupt()
	assert.Equal(t, exitDone, status)
	assert.Equal(t, "t: 1 row\n", stderr)
}

func TestLoopbackOnly(t *testing.T) {
	for addr, want := range map[string]string{":0": "127.0.0.1:0", "[::1]:0": "[::1]:0", "0.0.0.0:0": "", "[::]:0": "", "db.invalid:0": ""} {
		got, err := loopback(addr)
		assert.Equal(t, want, got)
		assert.Equal(t, want == "", err != nil, addr)
	}
}

func TestSampleFiles(t *testing.T) {
	t.Parallel()
	srv := startServer(t)
	for _, table := range []string{"btc_trades", "ecommerce_stats", "nasdaq_trades"} {
		path := testenv.SharedFile(t, "csv/"+table+".csv")
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		output(t, "", "ingest", path, "--table", table, "--conf", srv.Conf())
		assert.Equal(t, bytes.Count(data, []byte("\n"))-1, srv.RowCount(table))
	}
}

func snapshot(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, d os.DirEntry, err error) error {
		files[path] = ""
		if err == nil && !d.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	return files
}

func TestSlotsOfTheOfficialClient(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"go-main", "go-pr64"} {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(testenv.SharedFile(t, "slots/"+name))))
		before := snapshot(t, dir)
		assert.Contains(t, output(t, "", "status", dir), "1200 rows")
		assert.Contains(t, output(t, "", "verify", dir), "1200 rows")
		dump := output(t, "", "dump", dir)
		assert.Equal(t, 1200, strings.Count(dump, "\n"))
		assert.Equal(t, 50, strings.Count(dump, `"host":"h23"`))
		assert.True(t, assert.ObjectsAreEqual(before, snapshot(t, dir)), "reading changed the slot")

		srv := startServer(t)
		output(t, "", "drain", dir, "--conf", srv.Conf())
		assert.Equal(t, 1200, srv.RowCount("t"))
	}
}

func TestCommandsAreDocumented(t *testing.T) {
	var doc []byte
	for _, page := range []string{"cli.md", "ingest.md", "relay.md"} {
		text, err := os.ReadFile("../../docs/" + page)
		require.NoError(t, err)
		doc = append(doc, text...)
	}
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		assert.Contains(t, cmd.Example, cmd.CommandPath())
		assert.True(t, bytes.Contains(doc, []byte(cmd.CommandPath())), cmd.CommandPath())
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			assert.True(t, bytes.Contains(doc, []byte("--"+f.Name)), "%s --%s", cmd.CommandPath(), f.Name)
		})
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(new(app).root())
}

func TestWatch(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("os.Interrupt cannot be sent on Windows")
	}
	cmd := exec.CommandContext(t.Context(), "qferry", "status", t.TempDir(), "--watch", "--json")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewScanner(stdout)
	for range 2 {
		require.True(t, lines.Scan())
		assert.Equal(t, "[]", lines.Text())
	}
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	assert.NoError(t, cmd.Wait())
}
