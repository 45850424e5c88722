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

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/link"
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

func requireDelivers(t *testing.T, d *link.Dialer) {
	t.Helper()
	nack, err := dial(t, d).Deliver(t.Context(), [][]byte{qwp.Commit()})
	require.NoError(t, err)
	require.Nil(t, nack)
}

func TestTLS(t *testing.T) {
	addr, cert := listenTLS(t)
	conf := "wss::addr=" + addr + ";"
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}), 0o600))
	roots := x509.NewCertPool()
	roots.AddCert(cert)

	requireDelivers(t, newDialer(t, conf+"tls_roots="+bundle))
	requireDelivers(t, newDialer(t, conf+"tls_verify=unsafe_off"))
	requireDelivers(t, newDialer(t, conf, func(c *config.Config) { c.TLSConfig = &tls.Config{RootCAs: roots, NextProtos: []string{"h2"}} }))

	_, err := newDialer(t, conf).Dial(t.Context())
	require.ErrorAs(t, err, new(*tls.CertificateVerificationError))

	require.NoError(t, os.WriteFile(bundle, []byte("a key store"), 0o600))
	_, err = link.NewDialer(&config.Config{TLS: true, TLSRoots: bundle}, nil)
	require.ErrorContains(t, err, "no PEM certificate")
	_, err = link.NewDialer(&config.Config{TLS: true, TLSRoots: bundle + ".missing"}, nil)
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
	through := func(scheme, password string) *link.Dialer {
		d := newDialer(t, "wss::tls_verify=unsafe_off;addr="+addr)
		d.SetProxy(func(r *http.Request) (*url.URL, error) {
			assert.Equal(t, "https://"+addr, r.URL.String())
			return &url.URL{Scheme: scheme, Host: proxy, User: url.UserPassword("u", password)}, nil
		})
		return d
	}
	requireDelivers(t, through("http", "p"))
	for scheme, want := range map[string]string{"http": "HTTP 407", "socks5": "neither http:// nor https://"} {
		_, err := through(scheme, "hunter").Dial(t.Context())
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
	c := dial(t, newDialer(t, "ws::addr="+listen(t, nil, func(p *peer) {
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
	})))
	c.Queue(make([]byte, size))
	require.NoError(t, c.Flush(), "this fits the send queue, but not the server's window")
	require.Eventually(t, func() bool {
		before := c.LastSent()
		c.Queue(nil)
		return c.Flush() == nil && c.LastSent().Equal(before)
	}, 5*time.Second, time.Millisecond, "writing into a stuck queue is not progress")
	flushed := c.LastSent()

	close(resume)
	<-received
	require.Eventually(t, func() bool { return c.LastSent().After(flushed) }, 5*time.Second, time.Millisecond)

	// The reply to a ping acknowledges all data, so nothing is left to move.
	require.NoError(t, c.Ping())
	_, err := c.Read()
	require.NoError(t, err)
	drained := c.LastSent()
	_ = c.Ping()
	require.Equal(t, drained, c.LastSent())
}
