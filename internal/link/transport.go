package link

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"

	"github.com/qferry/qferry/internal/config"
)

// clientTLS returns the TLS settings for cfg, or nil for ws::.
func clientTLS(cfg *config.Config) (*tls.Config, error) {
	if !cfg.TLS {
		return nil, nil
	}
	c := &tls.Config{InsecureSkipVerify: cfg.TLSSkipVerify}
	if cfg.TLSConfig != nil {
		c = cfg.TLSConfig.Clone()
	}
	// A configuration shared with net/http may offer HTTP/2, which has no upgrade.
	c.NextProtos = nil
	if cfg.TLSRoots != "" {
		pem, err := os.ReadFile(cfg.TLSRoots)
		if err != nil {
			return nil, fmt.Errorf("tls_roots: %w", err)
		}
		c.RootCAs = x509.NewCertPool()
		if !c.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls_roots: %s holds no PEM certificate", cfg.TLSRoots)
		}
	}
	return c, nil
}

// open returns a socket to addr and the stream on top of it, through any proxy
// and TLS, within connect_timeout.
func (d *Dialer) open(ctx context.Context, addr string) (*socket, net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, d.cfg.ConnectTimeout)
	defer cancel()
	explain := func(err error) error {
		if ctx.Err() != nil {
			return fmt.Errorf("no connection within %v (connect_timeout)", d.cfg.ConnectTimeout)
		}
		return err
	}

	dial, first := d.cfg.Dial, addr
	var proxy *url.URL
	if dial == nil {
		dial = new(net.Dialer).DialContext
		var err error
		if proxy, err = d.proxyFor(addr); err != nil {
			return nil, nil, err
		}
		if proxy != nil {
			first = proxy.Host
		}
	}
	raw, err := dial(ctx, "tcp", first)
	if err != nil {
		if proxy != nil {
			return nil, nil, fmt.Errorf("proxy %s: %w", proxy.Host, explain(err))
		}
		return nil, nil, explain(err)
	}
	sock := newSocket(raw)
	var stream net.Conn = sock
	err = sock.during(ctx, func() (err error) {
		if proxy != nil {
			if stream, err = tunnel(stream, proxy, addr); err != nil {
				return fmt.Errorf("proxy %s: %w", proxy.Host, err)
			}
		}
		if d.tls != nil {
			stream, err = secure(stream, d.tls.Clone(), addr)
		}
		return err
	})
	if err != nil {
		return nil, nil, explain(err)
	}
	return sock, stream, nil
}

func secure(stream net.Conn, c *tls.Config, addr string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(addr)
	c.ServerName = cmp.Or(c.ServerName, host)
	conn := tls.Client(stream, c)
	if err := conn.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return conn, nil
}

// proxyFor returns the proxy for addr, with a port, or nil.
func (d *Dialer) proxyFor(addr string) (*url.URL, error) {
	target := &url.URL{Scheme: "http", Host: addr}
	if d.tls != nil {
		target.Scheme = "https"
	}
	found, err := d.proxy(&http.Request{URL: target})
	if err != nil {
		// The cause can quote the proxy's URL, password included.
		return nil, errors.New("the proxy named in the environment cannot be used")
	}
	if found == nil {
		return nil, nil
	}
	port, ok := map[string]string{"http": "80", "https": "443"}[found.Scheme]
	if !ok {
		return nil, errors.New("the proxy named in the environment is neither http:// nor https://")
	}
	proxy := *found
	proxy.Host = net.JoinHostPort(found.Hostname(), cmp.Or(found.Port(), port))
	return &proxy, nil
}

// tunnel asks an HTTP proxy to connect stream to addr.
func tunnel(stream net.Conn, proxy *url.URL, addr string) (_ net.Conn, err error) {
	if proxy.Scheme == "https" {
		if stream, err = secure(stream, new(tls.Config), proxy.Host); err != nil {
			return nil, err
		}
	}
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: addr}, Host: addr, Header: http.Header{}}
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	}
	if err := req.Write(stream); err != nil {
		return nil, err
	}
	// The far end speaks only when spoken to, so the buffer takes nothing of its.
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(stream, maxHandshake)), req) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		return nil, fmt.Errorf("CONNECT refused: HTTP %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return stream, nil
}
