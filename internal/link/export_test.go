package link

import (
	"net/http"
	"net/url"
)

// SetProxy stands in for the environment, which net/http reads only once and
// never applies to loopback addresses.
func (d *Dialer) SetProxy(f func(*http.Request) (*url.URL, error)) { d.proxy = f }

// Discard empties the write buffer, so that a benchmark can leave out the I/O.
func (c *Conn) Discard() { c.out = c.out[:0] }
