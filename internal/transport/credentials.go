package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/qferry/qferry/internal/config"
)

// Credentials say who the sender is. The first of TokenSource, Token and
// Username that is set counts.
type Credentials struct {
	TokenSource  func(context.Context) (string, error)
	TokenTimeout time.Duration // for one call of TokenSource
	Token        config.Secret
	Username     string
	Password     config.Secret
	// Retry means that a refusal of them may pass, as a proxy's often does.
	Retry bool
}

// header returns the value of the Authorization header, or "" for none.
func (c *Credentials) header(ctx context.Context) (string, error) {
	switch {
	case c.TokenSource != nil:
		token, err := c.fetchToken(ctx)
		if err != nil {
			return "", fmt.Errorf("token source: %w", err)
		}
		token = strings.TrimSpace(token) // one read from a file often ends in a newline
		if token == "" || strings.ContainsFunc(token, unicode.IsControl) {
			return "", errors.New("token source: the token is empty or has a control character")
		}
		return "Bearer " + token, nil
	case c.Token.IsSet():
		return "Bearer " + c.Token.Reveal(), nil
	case c.Username != "":
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.Username+":"+c.Password.Reveal())), nil
	}
	return "", nil
}

// fetchToken calls the application's token source. One that ignores its context
// is left behind, since waiting for it would hang Close.
func (c *Credentials) fetchToken(ctx context.Context) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, c.TokenTimeout)
	defer cancel()
	var token string
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v", p)
			}
			done <- err
		}()
		token, err = c.TokenSource(ctx)
	}()
	select {
	case err := <-done:
		return token, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// ClientTLS returns a copy of base, which may be nil, that trusts only the
// certificates in the PEM file roots, unless that is "".
func ClientTLS(base *tls.Config, skipVerify bool, roots string) (*tls.Config, error) {
	c := &tls.Config{InsecureSkipVerify: skipVerify}
	if base != nil {
		c = base.Clone()
	}
	// A configuration shared with net/http may offer HTTP/2, which neither transport speaks.
	c.NextProtos = nil
	if roots == "" {
		return c, nil
	}
	pem, err := os.ReadFile(roots)
	if err != nil {
		return nil, fmt.Errorf("tls_roots: %w", err)
	}
	c.RootCAs = x509.NewCertPool()
	if !c.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("tls_roots: %s holds no PEM certificate", roots)
	}
	return c, nil
}
