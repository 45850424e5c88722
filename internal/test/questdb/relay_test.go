package questdb

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	influxdb "github.com/influxdata/influxdb-client-go/v2"
	"github.com/influxdata/influxdb-client-go/v2/api/write"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/qwp"
)

var pythonFlag = flag.String("python", "", "a Python that has the package questdb, for the case that writes through a relay with it")

const (
	relayToken   = "sesame"
	relayColumns = `"id" LONG, "host" SYMBOL, "load" DOUBLE, "note" VARCHAR`
	requestRows  = 50
)

// relayedRow is the row that each client writes for an id.
func relayedRow(table string, id int64) qwp.Row {
	return qwp.Row{Table: table, Timestamp: qwp.TimestampValue(1_700_000_000_000_000 + id), Fields: []qwp.Field{
		field("host", qwp.SymbolValue(fmt.Sprint("host ", id%7))), field("id", qwp.LongValue(id)),
		field("load", qwp.DoubleValue(float64(id)/8)), field("note", qwp.VarcharValue(fmt.Sprint(`a "b", c=`, id))),
	}}
}

// A relayClient writes the rows with ids from from up to to in one request, and tries only once.
type relayClient func(from, to int64) error

func influxClient(s *scene, addr string) relayClient {
	client := influxdb.NewClientWithOptions("http://"+addr, relayToken, influxdb.DefaultOptions().SetUseGZip(true).SetLogLevel(0))
	s.t.Cleanup(client.Close)
	require.True(s.t, must(client.Ping(s.ctx)))
	require.EqualValues(s.t, "pass", must(client.Health(s.ctx)).Status)
	return func(from, to int64) error {
		var points []*write.Point
		for id := from; id < to; id++ {
			row := relayedRow(s.table, id)
			points = append(points, influxdb.NewPointWithMeasurement(s.table).AddTag("host", row.Get("host").Text()).AddField("id", uint64(id)).
				AddField("load", row.Get("load").Float64()).AddField("note", row.Get("note").Text()).SetTime(row.Timestamp.Time()))
		}
		return client.WriteAPIBlocking("org", "bucket").WritePoint(s.ctx, points...)
	}
}

func pythonClient(s *scene, addr string) relayClient {
	cmd := exec.CommandContext(s.ctx, *pythonFlag, "testdata/write.py", addr, s.table, relayToken)
	cmd.Stderr = os.Stderr
	requests, answers := must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))
	require.NoError(s.t, cmd.Start())
	s.t.Cleanup(func() {
		_ = requests.Close()
		_ = cmd.Wait() // the end of s.ctx may have killed it
	})
	return func(from, to int64) error {
		fmt.Fprintln(requests, from, to)
		if !answers.Scan() || answers.Text() != "ok" {
			return errors.New("the request failed")
		}
		return nil
	}
}

// A relayProcess is qferry relay, which can be started again on the same address and slots.
type relayProcess struct {
	*scene
	command, dir, addr string
	cmd                *exec.Cmd
	messages           chan string // gives all that it has printed, once it has ended
}

func (p *relayProcess) start() {
	p.t.Helper()
	p.cmd = exec.CommandContext(p.ctx, p.command, "relay", "--listen", p.addr)
	keys := "sf_dir=" + p.dir + ";reconnect_max_backoff_millis=200;close_flush_timeout_millis=30000;"
	p.cmd.Env = append(os.Environ(), config.EnvVar+"="+p.db.conf()+keys, "QFERRY_RELAY_TOKEN="+relayToken)
	output := bufio.NewReader(must(p.cmd.StderrPipe()))
	require.NoError(p.t, p.cmd.Start())
	for listening := false; !listening; {
		line, err := output.ReadString('\n')
		require.NoError(p.t, err)
		p.addr, listening = strings.CutPrefix(strings.TrimSpace(line), "listening on http://")
	}
	messages := make(chan string, 1)
	p.messages = messages
	go func() {
		rest, _ := io.ReadAll(output) // an error only cuts the messages short
		messages <- string(rest)
	}()
}

// end sends a signal, and returns the process's messages and how it ended.
func (p *relayProcess) end(signal os.Signal) (string, error) {
	if p.cmd.ProcessState != nil {
		return "", nil
	}
	_ = p.cmd.Process.Signal(signal) // Wait tells if it had ended already
	// Wait closes the pipe, so the messages come first.
	messages := <-p.messages
	return messages, p.cmd.Wait()
}

// A stream is a client that sends one request after another, and never the same row twice.
type stream struct {
	acked  []bool // by request; it may be read once done is closed
	taken  atomic.Int64
	failed atomic.Int64
	stop   atomic.Bool
	done   chan struct{}
}

func startStream(t *testing.T, send relayClient) *stream {
	s := &stream{done: make(chan struct{})}
	go func() {
		defer close(s.done)
		pace := time.NewTicker(5 * time.Millisecond)
		defer pace.Stop()
		for from := int64(0); !s.stop.Load(); from += requestRows {
			err := send(from, from+requestRows)
			s.acked = append(s.acked, err == nil)
			if err == nil {
				s.taken.Add(1)
			} else {
				s.failed.Add(1)
			}
			<-pace.C
		}
	}()
	t.Cleanup(s.finish)
	return s
}

func (s *stream) finish() {
	s.stop.Store(true)
	<-s.done
}

// awaitMore waits until a count has risen by n.
func awaitMore(t *testing.T, count *atomic.Int64, n int64) {
	t.Helper()
	want := count.Load() + n
	require.Eventually(t, func() bool { return count.Load() >= want }, 30*time.Second, time.Millisecond)
}

func TestRowsThatARelayAcknowledgesSurviveAnOutageAndSIGKILL(t *testing.T) {
	command := buildCommand(t)
	for name, connect := range map[string]func(*scene, string) relayClient{"influxdb-client-go": influxClient, "python": pythonClient} {
		t.Run(name, func(t *testing.T) {
			if name == "python" && *pythonFlag == "" {
				t.Skip("make test-questdb runs it")
			}
			onEachTarget(t, func(t *testing.T, s *scene) {
				s.createTable(s.table, relayColumns, "id")
				relay := &relayProcess{scene: s, command: command, dir: t.TempDir(), addr: "127.0.0.1:0"}
				relay.start()
				t.Cleanup(func() { _, _ = relay.end(os.Kill) })
				client := startStream(t, connect(s, relay.addr))

				awaitMore(t, &client.taken, 20)
				s.db.stop()
				awaitMore(t, &client.taken, 20)
				require.Zero(t, client.failed.Load(), "the client has noticed the outage")
				for _, serverIsBack := range []bool{false, true} {
					if serverIsBack {
						s.db.restart()
						awaitMore(t, &client.taken, 60)
					}
					_, err := relay.end(os.Kill)
					require.ErrorContains(t, err, "killed")
					awaitMore(t, &client.failed, 1)
					relay.start()
					awaitMore(t, &client.taken, 20)
				}
				client.finish()
				messages, err := relay.end(syscall.SIGTERM)
				require.NoError(t, err, messages)
				require.Regexp(t, `stopped: \d+ delivered\n$`, messages)
				s.requireAcked(client.acked)
			})
		})
	}
}

// requireAcked checks that the table has all rows of each request that got a 204. Of any
// other it may have all or none, as a kill can come just before the answer.
func (s *scene) requireAcked(acked []bool) {
	s.t.Helper()
	got := s.db.rows(s.table)
	for _, row := range got {
		acked[row.Get("id").Int64()/requestRows] = true
	}
	var want []qwp.Row
	for id := range int64(len(acked)) * requestRows {
		if acked[id/requestRows] {
			want = append(want, relayedRow(s.table, id))
		}
	}
	requireSameRows(s.t, want, got)
}
