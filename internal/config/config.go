// Package config turns a connect string and options into validated settings.
// One table of keys drives parsing, defaults, validation and the reference in
// docs/configuration.md.
package config

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/qferry/qferry/internal/notify"
	"github.com/qferry/qferry/internal/slot/bookmark"
	"github.com/qferry/qferry/internal/vfs"
	"github.com/qferry/qferry/rejection"
)

// Durability is the value of sf_durability.
type Durability uint8

// The durability modes.
const (
	DurabilityMemory Durability = iota
	DurabilityPeriodic
	DurabilityFlush
)

// InitialConnect is the value of initial_connect_retry.
type InitialConnect uint8

// The ways to make the first connection.
const (
	ConnectAuto InitialConnect = iota
	ConnectOnce
	ConnectRetry
	ConnectAsync
)

// A Switch is a boolean whose default depends on where it is used.
type Switch uint8

// The values of a Switch.
const (
	Unset Switch = iota
	On
	Off
)

// Or returns the switch's value, or def if it is unset.
func (s Switch) Or(def bool) bool { return s == On || s == Unset && def }

// Config holds every setting. A limit, trigger or interval of zero is off.
type Config struct {
	// Unattended is preset=unattended, which has been applied to the other fields.
	Unattended bool

	// Connecting.
	HTTP                bool // line protocol over HTTP, in place of QWP over WebSocket
	TLS                 bool
	Addrs               []string // host:port
	Username            string
	Password, Token     Secret
	RetryAuth           bool // on_auth_error=retry
	TLSSkipVerify       bool
	TLSRoots            string
	ConnectTimeout      time.Duration
	AuthTimeout         time.Duration
	ClientID            string
	InitialConnect      InitialConnect
	InitialBackoff      time.Duration
	MaxBackoff          time.Duration
	MaxConnectDuration  time.Duration
	AckTimeout          time.Duration
	CloseTimeout        time.Duration
	DurableAck          bool
	DurablePingInterval time.Duration
	MaxSendRate         int64
	Proxy               func(*http.Request) (*url.URL, error) // nil if the environment decides

	// Line protocol over HTTP.
	ProtocolVersion int           // 0 to negotiate
	RequestTimeout  time.Duration // 0 for AckTimeout
	MinThroughput   int64
	RetryTimeout    time.Duration // has no effect
	Gzip            bool

	// Batching. With auto_flush=off the three triggers are zero.
	AutoFlush         bool
	AutoFlushRows     int
	AutoFlushInterval time.Duration
	AutoFlushBytes    int64
	InitBufSize       int64
	MaxBufSize        int64
	MaxNameLen        int
	Transaction       bool

	// The slot. An empty Dir means memory mode.
	Dir            string
	SenderID       string
	SegmentBytes   int64
	MaxTotalBytes  int64
	AppendDeadline time.Duration
	DropOldest     bool
	Compact        bool
	Durability     Durability
	SyncInterval   time.Duration
	LockWait       time.Duration
	DrainOrphans   bool
	MaxDrainers    int

	// Rejections. Read the policies through PolicyFor.
	OnSchemaError, OnParseError, OnSecurityError rejection.Policy
	OnWriteError, OnInternalError, OnServerError rejection.Policy

	MaxFrameRejections int
	PoisonWindow       time.Duration
	OnPoison           rejection.Policy // Retriable, Terminal or RejectAndContinue
	IsolateRows        bool
	Quarantine         bool
	FailOnRejection    Switch
	DLQ                bool
	DLQDir             string // where archives go; empty if there is no destination
	DLQMaxBytes        int64
	DLQMaxAge          time.Duration
	DLQRetry           bool
	DLQRetryMaxBackoff time.Duration
	ErrorInbox         int
	ListenerInbox      int

	// The pool.
	PoolMin, PoolMax    int
	AcquireTimeout      time.Duration
	IdleTimeout         time.Duration
	MaxLifetime         time.Duration
	HousekeeperInterval time.Duration
	LazyConnect         bool

	// Set only by options. FS is never nil.
	ErrorHandler func(*rejection.Error)
	Listener     func(notify.Event)
	Logger       *slog.Logger // nil for slog.Default
	TLSConfig    *tls.Config
	TokenSource  func(context.Context) (string, error)
	Dial         func(ctx context.Context, network, addr string) (net.Conn, error)
	FS           vfs.FS
	// Guest means that slots are opened by their guest, not their owner. Package orphans sets it.
	Guest bool
	// Bookmark gives the bookmark of each frame. It needs sf_dir, sf_durability=flush and no transactions.
	Bookmark bookmark.Func
	// WholeFlushes means that a flush waits until the slot has room for all of its frames.
	WholeFlushes bool
	// MaxSymbols is the size at which a dictionary is full. Tests lower it.
	MaxSymbols int
	// KeepFormat is for draining another program's slot. That is not compacted, as its
	// owner may be unable to read compacted files.
	KeepFormat bool
	command    bool // set by ForCommand
}

// Observers returns the settings of the error handler, the listener and the log.
func (c *Config) Observers() notify.Options {
	return notify.Options{
		Handler: c.ErrorHandler, HandlerInbox: c.ErrorInbox,
		Listener: c.Listener, ListenerInbox: c.ListenerInbox, Logger: c.Logger,
	}
}
