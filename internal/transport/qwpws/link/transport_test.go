package link_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/internal/transport/qwpws/link"
	"github.com/qferry/qferry/qwp"
)

// listenTLS serves one OK on each connection, with httptest's certificate.
func listenTLS(t *testing.T) (addr string, cert *x509.Certificate) {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	serverTLS := &tls.Config{Certificates: donor.TLS.Certificates, NextProtos: []string{"h2", "http/1.1"}}
	return listen(t, func(l net.Listener) net.Listener { return tls.NewListener(l, serverTLS) }, func(p *peer) {
		p.upgrade()
		assert.NotEqual(t, "h2", p.Conn.(*tls.Conn).ConnectionState().NegotiatedProtocol)
		p.frame()
		p.reply(qwp.Response{})
		p.drain()
	}), donor.Certificate()
}

func requireDelivers(t *testing.T, o *link.Options, addr string) {
	t.Helper()
	c := dial(t, o, addr)
	c.Queue(qwp.Commit())
	require.NoError(t, c.Flush())
	r, err := c.Read()
	require.NoError(t, err)
	require.Equal(t, qwp.StatusOK, r.Status)
}

func withTLS(t *testing.T, base *tls.Config, skipVerify bool, roots string) *link.Options {
	o := options()
	var err error
	o.TLS, err = transport.ClientTLS(base, skipVerify, roots)
	require.NoError(t, err)
	return o
}

func TestTLS(t *testing.T) {
	addr, cert := listenTLS(t)
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}), 0o600))
	roots := x509.NewCertPool()
	roots.AddCert(cert)

	requireDelivers(t, withTLS(t, nil, false, bundle), addr)
	requireDelivers(t, withTLS(t, nil, true, ""), addr)
	requireDelivers(t, withTLS(t, &tls.Config{RootCAs: roots, NextProtos: []string{"h2"}}, false, ""), addr)

	_, err := link.Dial(t.Context(), withTLS(t, nil, false, ""), addr, "")
	require.ErrorAs(t, err, new(*tls.CertificateVerificationError))

	require.NoError(t, os.WriteFile(bundle, []byte("a key store"), 0o600))
	_, err = transport.ClientTLS(nil, false, bundle)
	require.ErrorContains(t, err, "no PEM certificate")
	_, err = transport.ClientTLS(nil, false, bundle+".missing")
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestProxy(t *testing.T) {
	addr, _ := listenTLS(t)
	proxy := listen(t, nil, func(p *peer) {
		if !assert.True(t, p.request()) {
			return
		}
		assert.Equal(t, "CONNECT "+addr, p.req.Method+" "+p.req.RequestURI)
		if p.req.Header.Get("Proxy-Authorization") != "Basic dTpw" {
			_, _ = io.WriteString(p, "HTTP/1.1 407\r\n\r\n")
			return
		}
		far, err := net.Dial("tcp", addr)
		if !assert.NoError(t, err) {
			return
		}
		p.respond(200)
		done := make(chan struct{})
		go func() { _, _ = io.Copy(p.Conn, far); close(done) }()
		_, _ = io.Copy(far, p.r)
		far.Close()
		<-done
	})
	through := func(scheme, password string) *link.Options {
		o := withTLS(t, nil, true, "")
		o.Proxy = func(r *http.Request) (*url.URL, error) {
			assert.Equal(t, "https://"+addr, r.URL.String())
			return &url.URL{Scheme: scheme, Host: proxy, User: url.UserPassword("u", password)}, nil
		}
		return o
	}
	requireDelivers(t, through("http", "p"), addr)
	for scheme, want := range map[string]string{"http": "HTTP 407", "socks5": "neither http:// nor https://"} {
		_, err := link.Dial(t.Context(), through(scheme, "hunter"), addr, "")
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter")
	}
}

func TestLastSentFollowsTheKernel(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("relies on the sizes of Linux's socket buffers")
	}
	const size = 512 << 10
	resume, received := make(chan struct{}), make(chan struct{})
	c := dial(t, options(), listen(t, nil, func(p *peer) {
		p.upgrade()
		select {
		case <-resume:
		case <-t.Context().Done():
		}
		assert.Len(t, p.frame().payload, size)
		close(received)
		f := p.frame()
		for f.opcode == opBinary {
			f = p.frame()
		}
		assert.EqualValues(t, opPing, f.opcode)
		p.reply(qwp.Response{})
	}))
	c.Queue(make([]byte, size))
	require.NoError(t, c.Flush(), "this fits the send queue, but not the server's window")
	require.Eventually(t, func() bool {
		before := c.LastSent()
		c.Queue(nil)
		return c.Flush() == nil && c.LastSent().Equal(before)
	}, time.Minute, time.Millisecond, "writing into a stuck queue is not progress")
	flushed := c.LastSent()

	close(resume)
	<-received
	require.Eventually(t, func() bool { return c.LastSent().After(flushed) }, time.Minute, time.Millisecond)

	// The reply to a ping acknowledges all data, so nothing is left to move.
	require.NoError(t, c.Ping())
	_, err := c.Read()
	require.NoError(t, err)
	drained := c.LastSent()
	_ = c.Ping()
	require.Equal(t, drained, c.LastSent())
}
