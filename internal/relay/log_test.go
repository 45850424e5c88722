package relay_test

import (
	"crypto/tls"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/memnet"
	"github.com/qferry/qferry/internal/relay"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/sender"
)

// A testLog keeps the lines of a relay's log.
type testLog struct{ lines rig.Recorder[string] }

func (l *testLog) Write(line []byte) (int, error) {
	l.lines.Add(string(line))
	return len(line), nil
}

func (l *testLog) count(text string) int { return strings.Count(strings.Join(l.lines.All(), ""), text) }

func (l *testLog) options() relay.Options {
	o := defaults()
	o.Logger = slog.New(slog.NewTextHandler(l, nil))
	return o
}

func TestLogHasOneRefusalOfEachStatusEveryTenSeconds(t *testing.T) {
	var log testLog
	inBubble(t, log.options(), func(t *testing.T, s *scene) {
		for range 15 {
			s.post("bad")
			s.post("", "Origin", "null")
			time.Sleep(time.Second)
		}
		require.Equal(t, 2, log.count("status=400"))
		require.Equal(t, 2, log.count("status=403"))
	})
}

// A client that speaks plain HTTP, or a health check that only connects, fails every handshake.
func TestLogHasOneFailedHandshakeEveryTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testLog
		network := memnet.New()
		l, err := network.Listen("127.0.0.1:0")
		require.NoError(t, err)
		const conf = "ws::addr=127.0.0.1:1;sf_dir=/sf;"
		s := serve(t, l, new(tls.Config), network.Dial, conf, log.options(), rig.OnDisk(crashfs.New()), sender.WithDialer(network.Dial))
		for range 15 {
			require.NoError(t, s.connect().conn.Close())
			time.Sleep(time.Second)
		}
		require.Equal(t, 2, log.count(`level=WARN msg="http: TLS handshake error`))
	})
}
