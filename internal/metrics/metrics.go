// Package metrics is the one list of what packages prom and qotel report.
package metrics

import (
	"slices"
	"strings"

	"github.com/qferry/qferry/pool"
)

// A Metric is one figure of a snapshot. Its name is Prometheus's, without the prefix.
type Metric struct {
	Name, Help string
	Value      func(*pool.Stats) float64
}

// IsCounter reports whether m only ever grows. Otherwise it is a gauge.
func (m Metric) IsCounter() bool { return strings.HasSuffix(m.Name, "_total") }

// Sender lists the metrics of a sender, apart from [FailingName].
var Sender = []Metric{
	{"rows_published_total", "Rows put into the slot.",
		func(s *pool.Stats) float64 { return float64(s.RowsPublished) }},
	{"rows_recovered_total", "Rows found in the slot from an earlier process.",
		func(s *pool.Stats) float64 { return float64(s.RowsRecovered) }},
	{"rows_acked_total", "Rows that the server accepted.",
		func(s *pool.Stats) float64 { return float64(s.RowsAcked) }},
	{"rows_rejected_total", "Rows that were set aside and not delivered.",
		func(s *pool.Stats) float64 { return float64(s.RowsRejected) }},
	{"rows_lost_total", "Rows that were dropped or destroyed.",
		func(s *pool.Stats) float64 { return float64(s.RowsLost) }},
	{"backlog_rows", "Rows in the slot that wait for the server.",
		func(s *pool.Stats) float64 { return float64(s.BacklogRows) }},
	{"backlog_bytes", "Size of the frames that wait for the server.",
		func(s *pool.Stats) float64 { return float64(s.BacklogBytes) }},
	{"backlog_age_seconds", "Age of the oldest frame that waits, or 0.",
		func(s *pool.Stats) float64 { return s.OldestPending.Seconds() }},
	{"buffer_bytes", "Space that the slot takes.",
		func(s *pool.Stats) float64 { return float64(s.BufferBytes) }},
	{"buffer_limit_bytes", "The most space that the slot may take.",
		func(s *pool.Stats) float64 { return float64(s.BufferLimit) }},
	{"connected", "1 if there is a connection to a server.",
		func(s *pool.Stats) float64 { return oneIf(s.Connected) }},
	{"stalled", "1 if something keeps rows from moving.",
		func(s *pool.Stats) float64 { return oneIf(s.Stall != nil) }},
	{"halted", "1 if sending has stopped for good.",
		func(s *pool.Stats) float64 { return oneIf(s.Halted) }},
	{"sent_bytes_total", "Bytes of messages or request bodies sent, resends included.",
		func(s *pool.Stats) float64 { return float64(s.BytesSent) }},
	{"reconnects_total", "Connections made after the first.",
		func(s *pool.Stats) float64 { return float64(s.Reconnects) }},
	{"frames_replayed_total", "Frames sent again after a reconnect.",
		func(s *pool.Stats) float64 { return float64(s.FramesReplayed) }},
	{"backpressure_waits_total", "Times that a write waited for space.",
		func(s *pool.Stats) float64 { return float64(s.BackpressureWaits) }},
	{"archives_total", "Archives written.",
		func(s *pool.Stats) float64 { return float64(s.Archives) }},
	{"archives_pruned_total", "Archives removed for their age or size.",
		func(s *pool.Stats) float64 { return float64(s.ArchivesPruned) }},
	{"rows_redelivered_total", "Archived rows that the sender sent again, and the server accepted.",
		func(s *pool.Stats) float64 { return float64(s.RowsRedelivered) }},
	{"damaged_frames_total", "Stored frames found corrupt or missing.",
		func(s *pool.Stats) float64 { return float64(s.DamagedFrames) }},
	{"damaged_files_total", "Files of the slot that were damaged, removed, or not its own.",
		func(s *pool.Stats) float64 { return float64(s.DamagedFiles) }},
	{"dropped_notifications_total", "Notifications that a handler, listener or logger missed.",
		func(s *pool.Stats) float64 { return float64(s.DroppedNotifications) }},
}

// Pool lists the metrics of a pool, apart from [FailingName].
var Pool = slices.Concat(Sender, leases)

var leases = []Metric{
	{"pool_leased_senders", "Senders that are lent out.",
		func(s *pool.Stats) float64 { return float64(s.Leased) }},
	{"pool_idle_senders", "Senders that are ready to be borrowed.",
		func(s *pool.Stats) float64 { return float64(s.Idle) }},
	{"pool_waiting_borrowers", "Calls that wait for a sender.",
		func(s *pool.Stats) float64 { return float64(s.Waiting) }},
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
