package sim

import (
	"slices"
	"time"

	"github.com/qferry/qferry/internal/dlq"
	"github.com/qferry/qferry/rejection"
)

// retriesEnd returns a time that is enough for a healthy system to deliver and remove every
// archive. Each can take a probe and a batch for each table, and each of those an upload.
func (w *world) retriesEnd() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return 2*time.Minute + time.Duration(2*len(tables)*len(w.told))*w.uploadDelay
}

// checkNotOwedARetry checks that an archive which is left at the end of a history
// is one that dlq_retry leaves alone.
func (w *world) checkNotOwedARetry(path string, r dlq.Record) {
	leftAlone := r.Category == rejection.Uncommitted || r.Category == rejection.Damaged || r.LostRows > 0
	deniedTransaction := w.cfg.Transaction && r.Category == rejection.SecurityError && len(r.Tables) > 1
	if w.cfg.DLQRetry && !leftAlone && !deniedTransaction {
		w.failf("retry", "all is mended, and the archive %s of %v is still there", path, r.Category)
	}
}

// retried reports whether dlq_retry explains why the archive of these rows is gone.
// If so it marks them, as they may have arrived out of order.
func (w *world) retried(rows []*row) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.cfg.DLQRetry || slices.ContainsFunc(rows, func(r *row) bool { return r.deliveries == 0 }) {
		return false
	}
	w.count("archive retried and removed")
	for _, r := range rows {
		r.retried = true
	}
	return true
}
