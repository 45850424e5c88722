package linehttp

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTimeoutDoublesFromTheSecondAndNeverShrinks(t *testing.T) {
	const forEver = time.Duration(1 << 61) // the most that a connect string gives
	for _, c := range []struct {
		configured time.Duration
		timeouts   int
		want       time.Duration
	}{
		{time.Minute, 1, time.Minute},
		{time.Minute, 3, 4 * time.Minute},
		{time.Minute, 100, 10 * time.Minute},
		{time.Hour, 100, 8 * time.Hour},
		{forEver, 0, forEver},
	} {
		transport := New(Options{RequestTimeout: c.configured})
		transport.timeouts = c.timeouts
		assert.Equal(t, c.want, transport.timeout(), "%+v", c)
	}
}
