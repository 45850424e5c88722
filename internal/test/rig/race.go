package rig

import (
	"runtime/debug"
	"slices"
	"testing"
)

// Heavy skips, under the race detector, a test that would take ten times as long there. Lighter
// tests of the same code must remain. make test has a pass without the detector.
func Heavy(t testing.TB) {
	if RaceDetector() {
		t.Helper()
		t.Skip("too slow under the race detector")
	}
}

// RaceDetector reports whether the test was built with the race detector.
func RaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
