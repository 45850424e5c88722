package config

import (
	"slices"
	"strings"

	"github.com/qferry/qferry/rejection"
)

// A key is one setting of the connect string.
type key struct {
	names string // its name, then any aliases, separated by spaces
	def   string // the default, as a connect string spells it; "" if it has none or it is derived
	value value
	doc   string
}

func (k key) name() string {
	name, _, _ := strings.Cut(k.names, " ")
	return name
}

func (k key) answersTo(name string) bool { return slices.Contains(strings.Fields(k.names), name) }

// A section is a heading of the reference.
type section struct {
	title string
	keys  []key
}

// keys returns every key, bound to the fields of c.
func (c *Config) keys() []key {
	var keys []key
	for _, s := range c.sections() {
		keys = append(keys, s.keys...)
	}
	return keys
}

func (c *Config) sections() []section {
	const gib = 1 << 30
	return []section{
		{"Preset", []key{
			{"preset", "none", oneOf(&c.Unattended, is(false, "none"), is(true, "unattended")),
				"`unattended` changes [several defaults](unattended.md) for a device that nobody watches. Other keys win over it, wherever they stand. Needs `sf_dir`."},
		}},
		{"Server and credentials", []key{
			{"addr", "", addresses{&c.Addrs},
				"Required. The port defaults to 9000; IPv6 goes in brackets. The key may be repeated, an address may not."},
			{"username user", "", text{&c.Username, "text without a colon", func(s string) bool { return printable(s) && !strings.Contains(s, ":") }},
				"Basic authentication, with `password`."},
			{"password pass", "", secret{&c.Password}, "Basic authentication, with `username`."},
			{"token", "", secret{&c.Token}, "Bearer authentication. Not together with `username`."},
			{"on_auth_error", "terminal", oneOf(&c.RetryAuth, is(false, "terminal", "halt"), is(true, "retry", "retriable")),
				"`retry` treats a 401 or 403 to a connection as an outage: it is reported, and the sender goes on buffering."},
			{"tls_verify", "on", oneOf(&c.TLSSkipVerify, is(false, "on", "true"), is(true, "unsafe_off")),
				"`unsafe_off` accepts any certificate. Not together with `tls_roots`."},
			{"tls_roots", "", path(&c.TLSRoots), "A PEM bundle to trust instead of the system's roots."},
			{"client_id", "", plain(&c.ClientID), "Sent to the server at each connect. The default is `qferry/<version>`."},
		}},
		{"Connecting", []key{
			{"connect_timeout", "15000", millis(&c.ConnectTimeout, 1),
				"For each endpoint: name lookup, TCP connect, proxy tunnel and TLS handshake."},
			{"auth_timeout_ms auth_timeout", "15000", millis(&c.AuthTimeout, 1),
				"For each endpoint: the WebSocket upgrade, or each HTTP request that precedes the rows. It also bounds a call to the token source."},
			{"proxy", "system", proxy{&c.Proxy}, "`system` follows `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`."},
			{"initial_connect_retry", "auto", oneOf(&c.InitialConnect, is(ConnectAuto, "auto"), is(ConnectOnce, "off", "false"), is(ConnectRetry, "on", "true", "sync"), is(ConnectAsync, "async")),
				"`off`: one attempt. `on` (or `sync`): block and retry. `async`: connect in the background. `auto`: one attempt; if the server is unreachable, fail without `sf_dir` and start offline with it. Any `reconnect_*` key makes the default `on`, except under `preset=unattended`."},
			{"reconnect_initial_backoff_millis", "100", millis(&c.InitialBackoff, 1),
				"The first pause between rounds of attempts. It doubles, with jitter."},
			{"reconnect_max_backoff_millis", "5000", millis(&c.MaxBackoff, 1), "The longest pause. A running sender retries for ever."},
			{"reconnect_max_duration_millis", "300000", millis(&c.MaxConnectDuration, 0), "Bounds only the blocking first connect. 0: no bound."},
			{"ack_timeout_millis", "60000", millis(&c.AckTimeout, 1),
				"Reconnect after this long without progress while frames are in flight."},
			{"close_flush_timeout_millis", "5000", millisOrNegative(&c.CloseTimeout), "How long `Close` waits for acks. 0 or -1: not at all."},
			{"request_durable_ack", "off", onOff(&c.DurableAck), "Keep frames until the server has uploaded them to its object store. Needs `ws::` or `wss::`."},
			{"durable_ack_keepalive_interval_millis", "200", millisOrNegative(&c.DurablePingInterval),
				"How often to ping while a durable ack is due. 0 or less leaves only the ordinary keepalive."},
		}},
		{"Line protocol over HTTP", []key{
			{"protocol_version", "auto", oneOf(&c.ProtocolVersion, is(0, "auto"), is(1, "1"), is(2, "2"), is(3, "3")),
				"`auto` takes the newest that the server has. 2 adds arrays and 3 decimals. Like the rest of this table, it has no effect with `ws::`."},
			{"request_timeout", "", millis(&c.RequestTimeout, 0),
				"Send a request again after this long without progress. The default, or 0, is `ack_timeout_millis`."},
			{"request_min_throughput", "100k", size(&c.MinThroughput, 0, anySize),
				"Adds to `request_timeout` the time that the request would take at this many bytes a second, or `off`."},
			{"retry_timeout", "", millis(&c.RetryTimeout, 0), "Has no effect: a running sender retries for ever."},
			{"compression", "", compression{&c.Gzip},
				"`gzip` compresses requests, if the server takes that (QuestDB 9.1). Other values are for query clients, and are ignored."},
			{"gzip", "", onOff(&c.Gzip), "`on` is `compression=gzip`. If both keys are given, this one counts."},
		}},
		{"Batching", []key{
			{"auto_flush", "on", onOff(&c.AutoFlush), "`off` turns off all three triggers."},
			{"auto_flush_rows", "1000", count(&c.AutoFlushRows, 0), "Flush at this many rows, or `off`."},
			{"auto_flush_interval", "100", millis(&c.AutoFlushInterval, 0),
				"Flush rows that have waited this long, or `off`. A real timer: it fires while the producer is idle."},
			{"auto_flush_bytes", "off", size(&c.AutoFlushBytes, 0, anySize), "Flush at this many bytes, or `off`."},
			{"init_buf_size", "64k", size(&c.InitBufSize, 0, gib), "The starting size of the buffer for unflushed rows."},
			{"max_buf_size", "100m", size(&c.MaxBufSize, 0, anySize), "The most that unflushed rows may take, or `off`."},
			{"max_name_len", "127", count(&c.MaxNameLen, 1), "The longest table or column name, in bytes. The protocol allows no more than 127."},
			{"transaction", "off", onOff(&c.Transaction), "Auto-flushes are deferred, and `Flush` commits them."},
		}},
		{"Store and forward", []key{
			{"sf_dir", "", path(&c.Dir), "The slot is `<sf_dir>/<sender_id>`; missing parents are created. Without it, frames are kept in memory."},
			{"sender_id", "default", text{&c.SenderID, "letters, digits, `_`, `-` and inner dots", slotName}, "The slot's name."},
			{"sf_max_segment_bytes sf_max_bytes", "4m", zeroIsDefault{size(&c.SegmentBytes, 1, gib)}, "The size of a segment. A larger frame gets a larger segment."},
			{"sf_max_total_bytes", "", zeroIsDefault{size(&c.MaxTotalBytes, 1, anySize)}, "The cap on each slot. The default is `10g` on disk and `128m` in memory."},
			{"sf_append_deadline_millis", "30000", millis(&c.AppendDeadline, 0), "How long to wait on a full slot before `ErrBackpressure`."},
			{"sf_when_full", "block", oneOf(&c.DropOldest, is(false, "block"), is(true, "drop_oldest")), "Dropped rows are counted and reported."},
			{"sf_compact", "on", onOff(&c.Compact),
				"Compress a backlog on disk while it is not moving. `off` keeps the format of QuestDB's clients, and expands what has been compacted if that fits the cap."},
			{"sf_durability", "memory", oneOf(&c.Durability, is(DurabilityMemory, "memory"), is(DurabilityPeriodic, "periodic"), is(DurabilityFlush, "flush", "append")),
				"`memory` survives a process crash. `periodic` survives a power cut up to the last sync, and `flush` (or `append`) up to the last flush; both need `sf_dir`."},
			{"sf_sync_interval_millis", "5000", millis(&c.SyncInterval, 1), "The time between syncs under `periodic`."},
			{"sf_lock_wait_millis", "0", millis(&c.LockWait, 0), "How long to wait for the slot's previous owner to exit."},
			{"sf_max_send_rate", "off", size(&c.MaxSendRate, 0, anySize), "Bytes a second for each connection, or `off`."},
			{"drain_orphans", "off", onOff(&c.DrainOrphans), "Keep looking for sibling slots that nobody holds, [deliver them](restarts.md), and remove empty ones. It needs `sf_dir`."},
			{"max_background_drainers", "4", zeroIsDefault{capacity(&c.MaxDrainers, 1)}, "How many adopted slots are drained at once."},
		}},
		{"Rejections", []key{
			{"on_schema_error on_schema_mismatch_error", "", policy(&c.OnSchemaError), "A value does not fit its column."},
			{"on_parse_error", "", policy(&c.OnParseError), "The server cannot read a frame."},
			{"on_security_error", "", policy(&c.OnSecurityError), "The user may not write."},
			{"on_write_error", "", policy(&c.OnWriteError), "The table cannot be written."},
			{"on_internal_error", "", policy(&c.OnInternalError), "A fault in the server."},
			{"on_server_error", "auto", policy(&c.OnServerError), "Replaces the defaults of the five keys above. An unknown status is always retried. In all six, `halt` means `terminal`, and `drop` means `reject_and_continue`, which archives the rows."},
			{"max_frame_rejections", "4", count(&c.MaxFrameRejections, 1), "A frame that is retried and refused this often is poison, once the window below has passed."},
			{"poison_min_escalation_window_millis", "5000", millis(&c.PoisonWindow, 0), "The least time from a frame's first refusal until it is poison."},
			{"on_poison", "retry", oneOf(&c.OnPoison, is(rejection.Retriable, "retry", "retriable"), is(rejection.Terminal, "terminal", "halt"), is(rejection.RejectAndContinue, "reject_and_continue", "drop")),
				"`retry` keeps trying, paced, and reports the stall."},
			{"reject_scope", "batch", oneOf(&c.IsolateRows, is(false, "batch"), is(true, "rows")),
				"`rows` delivers a rejected batch's good rows and archives only the bad."},
			{"quarantine", "on", onOff(&c.Quarantine),
				"Once refusals repeat, keep the failing table's rows apart so that other rows pass them. With `off`, batches wait their turn and are archived one by one."},
			{"fail_on_rejection", "auto", oneOf(&c.FailOnRejection, is(Unset, "auto"), is(On, "on", "true"), is(Off, "off", "false")),
				"After a rejection, refuse new rows until `Resume` or `Close`. `auto` is on for a pool's leases and off otherwise."},
			{"dlq", "on", onOff(&c.DLQ), "`off` discards rejected rows once they are reported."},
			{"dlq_dir", "", path(&c.DLQDir), "Archives go to `<dlq_dir>/<slot>/rejected/`. The default is `sf_dir`; in memory mode there is none."},
			{"dlq_max_bytes", "off", size(&c.DLQMaxBytes, 0, anySize), "Prune the oldest archives above this total on disk, or `off`."},
			{"dlq_max_age_millis", "off", millis(&c.DLQMaxAge, 0), "Prune archives older than this, or `off`."},
			{"dlq_retry", "off", onOff(&c.DLQRetry),
				"Send archived rows again [in the background](rejections.md#automatic-retries), and remove an archive once all are delivered. Needs `sf_dir` or `dlq_dir`."},
			{"dlq_retry_max_backoff_millis", "60000", millis(&c.DLQRetryMaxBackoff, 1),
				"The longest pause between two tries of one table's archived rows. It starts at a second and doubles, with jitter."},
			{"error_inbox_capacity", "256", capacity(&c.ErrorInbox, 1), "Reports that may wait for the error handler."},
			{"connection_listener_inbox_capacity", "256", capacity(&c.ListenerInbox, 1), "Events that may wait for the connection listener."},
		}},
		{"Pool", []key{
			{"sender_pool_min", "1", capacity(&c.PoolMin, 0), "Senders kept open while idle."},
			{"sender_pool_max", "4", capacity(&c.PoolMax, 1), "The most senders. Their slots are `<sender_id>-<n>`."},
			{"acquire_timeout_ms", "5000", millis(&c.AcquireTimeout, 0), "How long a borrower waits for a free sender."},
			{"idle_timeout_ms", "60000", millis(&c.IdleTimeout, 0), "Close a sender that has been idle this long. 0: never."},
			{"max_lifetime_ms", "1800000", millis(&c.MaxLifetime, 0), "Renew a connection of this age. 0: never."},
			{"housekeeper_interval_ms", "5000", millis(&c.HousekeeperInterval, 1), "How often idle senders and slots to adopt are looked for, and slots that would not open are tried again. A sender with `drain_orphans` uses it too."},
			{"lazy_connect", "off", onOff(&c.LazyConnect), "The pool opens while the server is down."},
		}},
	}
}

// ignoredKeys belong to query clients, other transports or the workings of another
// client. A final * stands for any ending.
var ignoredKeys = []string{
	"target", "zone", "failover", "failover_*", "compression_level", "initial_credit",
	"max_batch_rows", "buffer_pool_size", "query_*", "auth", "path", "replay_exec", "server_info_timeout_ms",
	"in_flight_window", "gorilla", "max_schemas_per_connection", "catch_up_cap_gap_min_escalation_window_millis",
	"max_datagram_size", "multicast_ttl", "bind_interface", "own_socket", "token_x", "token_y",
	"tls_ca", "retry_max_backoff_millis", "ping_timeout", "pool_timeout", "pool_reap", "qwp_ws_progress",
	"max_version", "convert_local_to_utc",
}

func ignored(name string) bool {
	return slices.ContainsFunc(ignoredKeys, func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, "*")
		return name == pattern || wild && strings.HasPrefix(name, prefix)
	})
}

// refusedKeys are keys of other clients that cannot be honoured, with what to
// do instead.
var refusedKeys = map[string]string{
	"tls_roots_password": "key stores are not supported; export the certificates as PEM (keytool -exportcert -rfc, or openssl pkcs12 -nokeys) and name that file in tls_roots",
	"close_timeout":      "use close_flush_timeout_millis",
	"protocol":           "start the string with the scheme, as in http::addr=localhost:9000;",
}

// holdsSecret reports whether the value of the key called name is a secret.
func holdsSecret(name string) bool {
	return slices.Contains([]string{"password", "pass", "token", "auth", "token_x", "token_y", "proxy"}, name)
}

// slotKey reports whether a key concerns the slot or its archives. The preset does,
// as it needs both.
func slotKey(name string) bool {
	return strings.HasPrefix(name, "sf_") || strings.HasPrefix(name, "dlq") || name == "sender_id" || name == "preset"
}
