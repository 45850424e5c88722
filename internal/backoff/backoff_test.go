package backoff_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/backoff"
)

func TestDoublesUpToTheLimit(t *testing.T) {
	b := backoff.New(100*time.Millisecond, time.Second)
	firsts := map[time.Duration]bool{}
	for range 100 {
		for i, ceiling := range []time.Duration{100, 200, 400, 800, 1000, 1000} {
			d := b.Next()
			require.GreaterOrEqual(t, d, ceiling*time.Millisecond/2)
			require.LessOrEqual(t, d, ceiling*time.Millisecond)
			if i == 0 {
				firsts[d] = true
			}
		}
		b.Reset()
	}
	require.Greater(t, len(firsts), 50, "no jitter")
}

func TestExtremes(t *testing.T) {
	b := backoff.New(0, math.MaxInt64)
	for range 200 {
		require.Positive(t, b.Next())
	}
	b = backoff.New(time.Hour, time.Second)
	require.LessOrEqual(t, b.Next(), time.Second)
}

func TestSleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.NoError(t, backoff.Sleep(ctx, time.Second))
		require.Equal(t, time.Second, time.Since(start))
		require.ErrorIs(t, backoff.Sleep(ctx, time.Hour), context.DeadlineExceeded)
		require.Equal(t, time.Minute, time.Since(start))
		require.ErrorIs(t, backoff.Sleep(ctx, 0), context.DeadlineExceeded)
	})
}
