package main

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// writeFile returns the path of a new file.
func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestRelayOverTLSKeepsRowsForItsNextStart(t *testing.T) {
	t.Parallel()
	donor := httptest.NewTLSServer(nil) // of a certificate, and of a client that trusts it
	defer donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	srv := startServer(t)
	args := []string{
		"relay", "--listen", "localhost:0", "--conf", srv.Conf() + "close_flush_timeout_millis=100;sf_dir=" + t.TempDir(),
		"--token-file", writeFile(t, []byte("sesame\n")), "--max-body", "1k",
		"--tls-cert", writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw})),
		"--tls-key", writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	}
	srv.Stop()
	p := start(t, args...)
	url := p.await(`^listening on (https://127\.0\.0\.1:\d+)$`)[1]
	post := func(token, text string) int {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/write", strings.NewReader(text))
		require.NoError(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		resp, err := donor.Client().Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		return resp.StatusCode
	}
	assert.Equal(t, http.StatusNoContent, post("sesame", "t n=1i\nt n=2i"))
	assert.Equal(t, http.StatusRequestEntityTooLarge, post("sesame", strings.Repeat("t n=3i\n", 200)))
	assert.Equal(t, http.StatusUnauthorized, post("guess", "t n=4i"))
	p.await(`refused a request.* status=401 `)
	require.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM)) // two signals at once are one request to stop
	status, stderr := p.interrupt()
	assert.Equal(t, exitDone, status)
	assert.Contains(t, stderr, "stopped: 0 delivered, 2 buffered for the next start\n")

	require.NoError(t, srv.Restart())
	p = start(t, args...)
	p.await("^listening on ") // the rows can arrive while it is still starting
	require.NoError(t, srv.WaitRows(t.Context(), "t", 2))
	status, _ = p.interrupt()
	assert.Equal(t, exitDone, status)
}

func TestRelayListensBeyondLoopbackOnlyWhenToldTo(t *testing.T) {
	for listen, open := range map[string]bool{"127.0.0.1:1": false, "localhost:1": false, "[::1]:1": false, ":1": true, "0.0.0.0:1": true, "db.invalid:1": true} {
		f := relayFlags{listen: listen}
		_, err := f.address()
		assert.Equal(t, open, err != nil, listen)

		f.Token = "sesame"
		for _, allowed := range []relayFlags{f, {listen: listen, noToken: true}} {
			_, err = allowed.address()
			assert.NoError(t, err)
		}
	}
}

func TestRelayRefusesToStart(t *testing.T) {
	t.Parallel()
	conf := startServer(t).Conf()
	withDir := conf + "sf_dir=" + t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // for a relay that does start
	defer cancel()
	for want, args := range map[string][]string{
		"needs sf_dir":         {"--conf", conf},
		"is empty":             {"--conf", withDir, "--token-file", writeFile(t, []byte(" \n"))},
		"go together":          {"--conf", withDir, "--tls-cert", "cert.pem"},
		"from 1k to 512m":      {"--conf", withDir, "--max-body", "0"},
		"must be more than 0":  {"--conf", withDir, "--max-requests", "0"},
		"--listen: address 80": {"--conf", withDir, "--listen", "80"},
	} {
		cmd := exec.CommandContext(ctx, "qferry", append([]string{"relay", "--listen", "127.0.0.1:0"}, args...)...)
		out, _ := cmd.CombinedOutput() // the status is checked
		assert.Contains(t, string(out), want)
		assert.Equal(t, exitUsage, cmd.ProcessState.ExitCode(), want)
	}
}
