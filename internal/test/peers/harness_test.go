package peers

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// stepTimeout is how long a harness may take over one step before it is killed.
const stepTimeout = 2 * time.Minute

// A harness is a running peer, which obeys the commands of README.md.
type harness struct {
	t       *testing.T
	peer    peer
	cmd     *exec.Cmd
	input   io.Writer
	replies *bufio.Scanner
}

// startHarness returns once the peer has loaded the file. The end of the test kills it.
func startHarness(t *testing.T, p peer, workload, file string) *harness {
	t.Helper()
	cmd := exec.Command(p.command[0], slices.Concat(p.command[1:], []string{p.way, workload, file})...)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	h := &harness{t: t, peer: p, cmd: cmd, input: input, replies: bufio.NewScanner(output)}
	t.Cleanup(h.kill)
	require.NoError(t, h.reply("loading "+workload))
	return h
}

func (h *harness) open(frameRows int, conf string) { h.do(fmt.Sprintf("open %d %s", frameRows, conf)) }
func (h *harness) write(rows int)                  { h.do(fmt.Sprint("write ", rows)) }
func (h *harness) drain()                          { h.do("drain") }
func (h *harness) close()                          { h.do("close") }

// kill ends the process with no chance to tidy up, and waits for it. It may be called again.
func (h *harness) kill() {
	_ = h.cmd.Process.Kill() // fails only if the process has ended
	_ = h.cmd.Wait()         // reports the kill
}

func (h *harness) do(command string) {
	h.t.Helper()
	require.NoError(h.t, h.try(command))
}

// try is do for a command that may fail, and so end the process.
func (h *harness) try(command string) error {
	if _, err := fmt.Fprintln(h.input, command); err != nil {
		return fmt.Errorf("%s: %s: %w", h.peer.name(), command, err)
	}
	return h.reply(command)
}

func (h *harness) reply(step string) error {
	timer := time.AfterFunc(stepTimeout, func() { _ = h.cmd.Process.Kill() })
	defer timer.Stop()
	if !h.replies.Scan() {
		return fmt.Errorf("%s: %s: the harness failed or timed out", h.peer.name(), step)
	}
	if text := h.replies.Text(); text != "ok" {
		return fmt.Errorf("%s: %s: the harness said %q", h.peer.name(), step, text)
	}
	return nil
}
