package ferry

import (
	"cmp"
	"crypto/tls"
	"path/filepath"
	"sync/atomic"

	"github.com/qferry/qferry/internal/backoff"
	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/internal/delivery"
	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/internal/queue"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/internal/transport/linehttp"
	"github.com/qferry/qferry/internal/transport/qwpws"
	"github.com/qferry/qferry/internal/transport/qwpws/link"
	"github.com/qferry/qferry/internal/vfs"
)

var durabilities = map[config.Durability]slot.Durability{
	config.DurabilityMemory:   slot.SyncNever,
	config.DurabilityPeriodic: slot.SyncOnRequest,
	config.DurabilityFlush:    slot.SyncEachGroup,
}

// QueueOptions returns the options for the slot called name.
func QueueOptions(cfg *config.Config, name string) queue.Options {
	o := queue.Options{
		Slot: slot.Options{
			FS: cfg.FS, Dir: filepath.Join(cfg.Dir, name), SegmentBytes: cfg.SegmentBytes, MaxBytes: cfg.MaxTotalBytes,
			Durability: durabilities[cfg.Durability], Reserve: cfg.Dir != "" && (cfg.DLQDir != "" || cfg.Compact),
			Compact: cfg.Dir != "" && cfg.Compact, Bookmark: cfg.Bookmark,
		},
		Archives: queue.ArchiveOptions{
			FS: cfg.FS, Root: cfg.DLQDir, Separate: cfg.DLQDir != cfg.Dir,
			Retention: dlq.Retention{MaxBytes: cfg.DLQMaxBytes, MaxAge: cfg.DLQMaxAge},
		},
		LockWait: cfg.LockWait, Guest: cfg.Guest, DropOldest: cfg.DropOldest, AppendDeadline: cfg.AppendDeadline,
		KeepFormat: cfg.KeepFormat, Backoff: backoff.New(cfg.InitialBackoff, cfg.MaxBackoff),
	}
	if cfg.Dir == "" {
		o.Slot.FS = vfs.NewHeap()
		o.Slot.Volatile = true
	}
	if cfg.Durability != config.DurabilityMemory {
		o.SyncInterval = cfg.SyncInterval // with flush, only the watermark is left to sync
	}
	return o
}

// DeliveryOptions returns the options of a client that never gives up.
func DeliveryOptions(cfg *config.Config) delivery.Options {
	return delivery.Options{
		Policy: delivery.Policy{
			For: cfg.PolicyFor, MaxFailures: cfg.MaxFrameRejections, PoisonWindow: cfg.PoisonWindow, OnPoison: cfg.OnPoison,
		},
		Backoff: backoff.New(cfg.InitialBackoff, cfg.MaxBackoff), Settled: cfg.InitialBackoff,
	}
}

// NewDialer returns a dialer for the configured servers, having read tls_roots. Its
// connections add the bytes that they send to sent, unless that is nil.
func NewDialer(cfg *config.Config, sent *atomic.Int64) (*transport.Dialer, error) {
	var tlsConfig *tls.Config
	if cfg.TLS {
		var err error
		if tlsConfig, err = transport.ClientTLS(cfg.TLSConfig, cfg.TLSSkipVerify, cfg.TLSRoots); err != nil {
			return nil, err
		}
	}
	return transport.NewDialer(newTransport(cfg, tlsConfig, sent), cfg.Addrs, transport.Credentials{
		TokenSource: cfg.TokenSource, TokenTimeout: cfg.AuthTimeout,
		Token: cfg.Token, Username: cfg.Username, Password: cfg.Password, Retry: cfg.RetryAuth,
	}), nil
}

func newTransport(cfg *config.Config, tlsConfig *tls.Config, sent *atomic.Int64) transport.Transport {
	if cfg.HTTP {
		return linehttp.New(linehttp.Options{
			TLS: tlsConfig, Dial: cfg.Dial, Proxy: cfg.Proxy, ConnectTimeout: cfg.ConnectTimeout, HelloTimeout: cfg.AuthTimeout,
			RequestTimeout: cmp.Or(cfg.RequestTimeout, cfg.AckTimeout), MinThroughput: cfg.MinThroughput, MaxSendRate: cfg.MaxSendRate,
			ClientID: cfg.ClientID, Version: cfg.ProtocolVersion, Gzip: cfg.Gzip, BytesSent: sent,
		})
	}
	return qwpws.New(qwpws.Options{
		DurablePingInterval: cfg.DurablePingInterval,
		Link: link.Options{
			TLS: tlsConfig, Dial: cfg.Dial, Proxy: cfg.Proxy, ConnectTimeout: cfg.ConnectTimeout, UpgradeTimeout: cfg.AuthTimeout,
			AckTimeout: cfg.AckTimeout, MaxSendRate: cfg.MaxSendRate, ClientID: cfg.ClientID, DurableAck: cfg.DurableAck,
			BytesSent: sent,
		},
	})
}
