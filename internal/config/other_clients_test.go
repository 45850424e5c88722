package config_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/rejection"
)

func TestHTTPSchemesAndKeys(t *testing.T) {
	c := parse(t, "https::addr=db;protocol_version=2;request_timeout=7;request_min_throughput=0;retry_timeout=9;compression=gzip")
	require.True(t, c.HTTP && c.TLS && c.Gzip)
	require.Equal(t, 2, c.ProtocolVersion)
	require.Equal(t, 7*time.Millisecond, c.RequestTimeout)
	require.Zero(t, c.MinThroughput)

	c = parse(t, "http::addr=db;protocol_version=auto;compression=zstd;compression=")
	require.True(t, c.HTTP)
	require.False(t, c.TLS || c.Gzip)
}

func TestGzipWinsOverCompressionWhereverItStands(t *testing.T) {
	for keys, want := range map[string]bool{
		"gzip=on;compression=raw": true, "compression=raw;gzip=on": true,
		"gzip=off;compression=gzip": false, "compression=gzip;gzip=off": false,
	} {
		require.Equal(t, want, parse(t, "http::addr=db;"+keys).Gzip, keys)
	}
}

func TestPoliciesOfTheOfficialClients(t *testing.T) {
	c := parse(t, base+"on_server_error=halt;on_schema_mismatch_error=drop;on_write_error=drop_and_continue")
	require.Equal(t, rejection.Terminal, c.PolicyFor(rejection.InternalError))
	require.Equal(t, rejection.RejectAndContinue, c.PolicyFor(rejection.SchemaMismatch))
	require.Equal(t, rejection.RejectAndContinue, c.PolicyFor(rejection.WriteError))
}

func TestKeysOfTheRustAndDotNetClients(t *testing.T) {
	c := parse(t, base+"sender_id=my.app;auth_timeout=3;tls_ca=os_roots;retry_max_backoff_millis=1;qwp_ws_progress=manual;"+
		"pool_reap=auto;pool_timeout=1;own_socket=true;ping_timeout=1;convert_local_to_utc=on;bind_interface=127.0.0.1;multicast_ttl=1")
	require.Equal(t, "my.app", c.SenderID)
	require.Equal(t, 3*time.Millisecond, c.AuthTimeout)
}

func TestSettingsOfOtherClientsThatAreErrors(t *testing.T) {
	for conf, want := range map[string]string{
		"http::addr=db;request_durable_ack=on": "no durable acks",
		"http::addr=db;protocol_version=4":     "protocol_version: want",
		"http::addr=db;protocol=https":         "start the string with the scheme",
		base + "sender_id=..":                  "sender_id: want",
		base + "sender_id=.hidden":             "sender_id: want",
		base + "proxy=socks5://u:hunter@p":     "proxy: want",
	} {
		_, err := config.Parse[func(*config.Config)](conf)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter")
	}
}

func TestProxyKey(t *testing.T) {
	require.Nil(t, parse(t, base+"proxy=system").Proxy)

	none, err := parse(t, base+"proxy=off").Proxy(new(http.Request))
	require.NoError(t, err)
	require.Nil(t, none)

	c := parse(t, base+"proxy=http://u:hunter@p:3128")
	chosen, err := c.Proxy(new(http.Request))
	require.NoError(t, err)
	require.Equal(t, "p:3128", chosen.Host)
	require.NotContains(t, fmt.Sprintf("%+v", c), "hunter")
}
