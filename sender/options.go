package sender

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"time"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/rejection"
)

// An Option is a setting that wins over the connect string. Each names the key
// that it stands for, which docs/configuration.md describes.
type Option func(*config.Config)

// WithErrorHandler has f told of every rejection, loss and stall, in order. It
// runs on a goroutine of its own, so it may block, panic or call Close. While it
// is more than error_inbox_capacity behind, notifications are dropped and
// counted, stalls first.
func WithErrorHandler(f func(*rejection.Error)) Option {
	return func(c *config.Config) { c.ErrorHandler = f }
}

// WithLogger sets the logger. The default is whatever [slog.Default] is when a line
// is logged. It is called from a goroutine of its own, and each line has the
// attribute emitter=qferry.
func WithLogger(l *slog.Logger) Option { return func(c *config.Config) { c.Logger = l } }

// WithSchemaMismatchPolicy sets on_schema_error. The default is
// [rejection.RejectAndContinue].
func WithSchemaMismatchPolicy(p rejection.Policy) Option {
	return func(c *config.Config) { c.OnSchemaError = p }
}

// WithPoisonPolicy sets on_poison: what to do with a frame that keeps failing.
// The default is [rejection.Retriable].
func WithPoisonPolicy(p rejection.Policy) Option { return func(c *config.Config) { c.OnPoison = p } }

// WithRowIsolation sets reject_scope to rows, or to batch, the default.
func WithRowIsolation(on bool) Option { return func(c *config.Config) { c.IsolateRows = on } }

// WithFailOnRejection sets fail_on_rejection. The default is on for leases only.
func WithFailOnRejection(on bool) Option {
	return func(c *config.Config) {
		if c.FailOnRejection = config.Off; on {
			c.FailOnRejection = config.On
		}
	}
}

// WithArchiveDir sets dlq_dir. The default is sf_dir.
func WithArchiveDir(dir string) Option { return func(c *config.Config) { c.DLQ, c.DLQDir = true, dir } }

// WithSfDir sets sf_dir, the folder that holds slots. By default there is none,
// and rows wait in memory.
func WithSfDir(dir string) Option { return func(c *config.Config) { c.Dir = dir } }

// WithSenderID sets sender_id, the name of the slot. The default is "default".
func WithSenderID(id string) Option { return func(c *config.Config) { c.SenderID = id } }

// WithSfMaxTotalBytes sets sf_max_total_bytes. The default is 10 GiB on disk and
// 128 MiB in memory.
func WithSfMaxTotalBytes(n int64) Option { return func(c *config.Config) { c.MaxTotalBytes = n } }

// WithSfAppendDeadline sets sf_append_deadline_millis. The default is 30 s.
func WithSfAppendDeadline(d time.Duration) Option {
	return func(c *config.Config) { c.AppendDeadline = d }
}

// A Durability is a value of sf_durability.
type Durability uint8

// What flushed rows survive.
const (
	DurabilityMemory   = Durability(config.DurabilityMemory)   // a crash of the process
	DurabilityPeriodic = Durability(config.DurabilityPeriodic) // a power cut too, after sf_sync_interval_millis
	DurabilityFlush    = Durability(config.DurabilityFlush)    // a power cut too, once Flush returns
)

// WithSfDurability sets sf_durability. The default is [DurabilityMemory].
func WithSfDurability(d Durability) Option {
	return func(c *config.Config) { c.Durability = config.Durability(d) }
}

// WithAutoFlush sets auto_flush_rows and auto_flush_interval. Zero turns a
// trigger off. The defaults are 1000 rows and 100 ms.
func WithAutoFlush(rows int, interval time.Duration) Option {
	return func(c *config.Config) { c.AutoFlush, c.AutoFlushRows, c.AutoFlushInterval = true, rows, interval }
}

// WithAutoFlushDisabled sets auto_flush to off.
func WithAutoFlushDisabled() Option { return func(c *config.Config) { c.AutoFlush = false } }

// WithTransactions sets transaction: rows then count only once Flush commits
// them, all together. The default is off.
func WithTransactions(on bool) Option { return func(c *config.Config) { c.Transaction = on } }

// WithCloseFlushTimeout sets close_flush_timeout_millis. The default is 5 s.
func WithCloseFlushTimeout(d time.Duration) Option {
	return func(c *config.Config) { c.CloseTimeout = max(0, d) }
}

// WithAckTimeout sets ack_timeout_millis. The default is a minute.
func WithAckTimeout(d time.Duration) Option { return func(c *config.Config) { c.AckTimeout = d } }

// WithReconnectBackoff sets reconnect_initial_backoff_millis and
// reconnect_max_backoff_millis. The defaults are 100 ms and 5 s.
//
// Like those keys, it also makes [InitialConnectRetry] the default, unless there is a
// preset: Connect then waits for the server, and a sender with sf_dir no longer starts
// offline. To change only the pauses, add WithInitialConnect(InitialConnectAuto).
func WithReconnectBackoff(initial, limit time.Duration) Option {
	return func(c *config.Config) { c.InitialBackoff, c.MaxBackoff = initial, limit }
}

// An InitialConnect is a value of initial_connect_retry.
type InitialConnect uint8

// What [Connect] does if no server can be reached.
const (
	InitialConnectAuto  = InitialConnect(config.ConnectAuto)  // auto: start offline with sf_dir, and fail without
	InitialConnectOnce  = InitialConnect(config.ConnectOnce)  // off: fail
	InitialConnectRetry = InitialConnect(config.ConnectRetry) // on: keep trying, for up to reconnect_max_duration_millis
	InitialConnectAsync = InitialConnect(config.ConnectAsync) // async: make no attempt, and connect in the background
)

// WithInitialConnect sets initial_connect_retry. The default is [InitialConnectAuto],
// but see [WithReconnectBackoff]. The order of the two options does not matter.
func WithInitialConnect(mode InitialConnect) Option {
	return func(c *config.Config) { c.InitialConnect = config.InitialConnect(mode) }
}

// WithDurableAcks sets request_durable_ack. The default is off.
func WithDurableAcks(on bool) Option { return func(c *config.Config) { c.DurableAck = on } }

// WithBasicAuth sets username and password, in place of any other credentials.
func WithBasicAuth(username, password string) Option {
	return func(c *config.Config) { c.Username, c.Password = username, config.NewSecret(password) }
}

// WithBearerToken sets token, in place of any other credentials.
func WithBearerToken(token string) Option {
	return func(c *config.Config) { c.Token = config.NewSecret(token) }
}

// WithTokenSource has f asked for a bearer token at each connect. A token that
// the server refuses on a reconnect is then no reason to halt: f is asked again.
func WithTokenSource(f func(context.Context) (string, error)) Option {
	return func(c *config.Config) { c.TokenSource = f }
}

// WithTLSConfig sets the TLS settings of a wss or https connection, in place of
// tls_verify and tls_roots.
func WithTLSConfig(cfg *tls.Config) Option { return func(c *config.Config) { c.TLSConfig = cfg } }

// WithDialer has dial make the network connections. It must obey its context.
// Proxy variables are then ignored.
func WithDialer(dial func(ctx context.Context, network, addr string) (net.Conn, error)) Option {
	return func(c *config.Config) { c.Dial = dial }
}

// A ConnectionEvent tells of a change in a slot's connection.
type ConnectionEvent struct {
	Kind     EventKind
	Slot     string
	Endpoint string // host:port
	Err      error  // why it failed or ended; nil if nothing went wrong
}

// An EventKind says what happened to a connection.
type EventKind uint8

// The kinds of [ConnectionEvent].
const (
	Connected     = EventKind(notify.Connected)
	Disconnected  = EventKind(notify.Disconnected)
	ConnectFailed = EventKind(notify.ConnectFailed) // one attempt, on one endpoint
)

// String returns "connected", "disconnected" or "connect_failed".
func (k EventKind) String() string {
	switch k {
	case Connected:
		return "connected"
	case Disconnected:
		return "disconnected"
	case ConnectFailed:
		return "connect_failed"
	}
	return "unset"
}

// WithConnectionListener has f told of every connection event, in order. It runs
// on a goroutine of its own, as an error handler does.
func WithConnectionListener(f func(ConnectionEvent)) Option {
	return func(c *config.Config) {
		if c.Listener = nil; f != nil {
			c.Listener = func(e notify.Event) { f(ConnectionEvent{EventKind(e.Kind), e.Slot, e.Endpoint, e.Err}) }
		}
	}
}
