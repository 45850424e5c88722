package sim

import (
	"context"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var (
	histories   = flag.Uint64("histories", 300, "how many histories to run")
	firstSeed   = flag.Uint64("seed", 1, "the seed of the first history")
	maxFailures = flag.Int64("failures", 3, "stop after this many failed histories")
	only        = flag.String("only", "", "count only failures of the promises that match this pattern")
)

// loadEvery is how many seeds there are for each history of sustained load. One
// of those costs as much as several of the others.
const loadEvery = 10

// hangAfter is real time. It catches what fake time cannot: a goroutine that
// spins, or waits for a mutex for ever.
var hangAfter = flag.Duration("hang", 2*time.Minute, "fail a history that takes this much real time")

func TestHistories(t *testing.T) {
	// Little is live, so by default the collector would run all the time.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))

	// The stack of a panic in any goroutine then shows its history's seed.
	t.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1")

	wanted := regexp.MustCompile(*only)
	var started atomic.Uint64
	var failures atomic.Int64
	var seen tally
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			t.Run("worker", func(t *testing.T) {
				for n := started.Add(1); n <= *histories && failures.Load() < *maxFailures; n = started.Add(1) {
					j := runHistory(t, *firstSeed+n-1)
					seen.add(j)
					if j.failed() && wanted.MatchString(j.promise) {
						failures.Add(1)
						t.Error(j)
					}
				}
			})
		})
	}
	workers.Wait()
	t.Log(&seen)
	if *histories >= 300 && !t.Failed() {
		for _, event := range seen.missing(expectedEvents) {
			t.Errorf("no history reached %q, so the simulation has stopped covering it", event)
		}
	}
}

// expectedEvents are common enough that any 300 histories have them.
var expectedEvents = []string{
	"durable receipt", "positions",
	"accepted receipt", "rejected receipt", "duplicate", "backpressure", "recovered rows", "kill", "power cut",
	"disk error", "failover", "schema_mismatch archived", "schema_mismatch discarded", "uncommitted archived",
	"overflow discarded", "storage stalled", "halted", "slow link", "lasting fault", "caught up under load over ws",
	"caught up under load over http", "schema_mismatch archived over http", "backlog moved to http", "backlog moved to ws",
	"archive retried and removed", "shared time",
	"compaction", "compacted file read",
}

func runHistory(t *testing.T, seed uint64) (j *journal) {
	j = &journal{seed: seed}
	watchdog := time.AfterFunc(*hangAfter, func() {
		j.failf("hang", "the history has run for %v of real time", *hangAfter)
		debug.SetTraceback("all")
		panic(j.String())
	})
	defer watchdog.Stop()
	defer func() {
		if cause := recover(); cause != nil { // synctest's, for goroutines that are left
			j.failf("leak", "%v", cause)
		}
	}()
	pprof.Do(t.Context(), pprof.Labels("seed", strconv.FormatUint(seed, 10)), func(context.Context) {
		synctest.Test(t, func(*testing.T) {
			defer func() {
				if cause := recover(); cause != nil {
					j.failf("panic", "%v\n%s", cause, debug.Stack())
				}
			}()
			if seed%loadEvery == 0 {
				newWorld(j, drawLoadSettings).runLoad()
			} else {
				newWorld(j, drawSettings).run()
			}
		})
	})
	return j
}

func must(err error) {
	if err != nil {
		panic(fmt.Errorf("setting up: %w", err))
	}
}
