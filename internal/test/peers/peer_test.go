package peers

import (
	"fmt"
	"path/filepath"
)

// byName is the way of writing one row at a time. Every other way is from columns.
const byName = "names"

// A peer is a client, and a way of writing with it.
type peer struct {
	client  string
	way     string
	label   string   // for the table
	command []string // starts its harness
	scheme  string
	keys    string // of the connect string, in every run
	hasSlot bool   // it writes through sf_dir

	// settings are tried on each workload, and the fastest is timed. With none, the peer is only checked.
	settings []setting

	onlyTimed bool     // its harness takes the workloads, but not the samples
	lacks     []string // the sample columns that it cannot write
}

// A setting is a choice that bears on speed.
type setting struct {
	frameRows    int
	segmentBytes int // 0 for the default
}

func (s setting) keys() string {
	if s.segmentBytes == 0 {
		return ""
	}
	return fmt.Sprintf("sf_max_segment_bytes=%d;", s.segmentBytes)
}

func (s setting) String() string {
	if s.segmentBytes == 0 {
		return fmt.Sprintf("%d rows", s.frameRows)
	}
	return fmt.Sprintf("%d rows, %d MiB", s.frameRows, s.segmentBytes>>20)
}

func (p peer) name() string { return p.client + "/" + p.way }

// conf returns a connect string, with sfDir if the peer can use one.
func (p peer) conf(addr, sfDir string) string {
	conf := fmt.Sprintf("%s::addr=%s;%s", p.scheme, addr, p.keys)
	if p.hasSlot {
		conf += "sf_dir=" + sfDir + ";"
	}
	return conf
}

func officialPeers() []peer {
	built := func(path string) string { return filepath.Join(*buildDir, path) }
	classPath := built("java") + string(filepath.ListSeparator) + built("java/*")
	rust := []string{built("rust/release/harness")}
	java := []string{"java", "-XX:+UseParallelGC", "-cp", classPath, "Harness"}
	python := []string{built("python/bin/python"), "-B", "python/harness.py"}
	// Large segments spare the Rust client the syncs that it makes for each.
	rustSettings := []setting{{2000, 64 << 20}, {10_000, 16 << 20}, {10_000, 64 << 20}, {10_000, 256 << 20}}
	pythonSettings := []setting{{10_000, 0}, {20_000, 0}, {50_000, 0}}
	return []peer{
		{
			client: "rust", way: byName, label: "Rust, by name", command: rust,
			scheme: "ws", hasSlot: true, settings: rustSettings,
		},
		{
			client: "rust", way: "columns", label: "Rust, from columns", command: rust,
			scheme: "ws", hasSlot: true, settings: rustSettings,
			lacks: []string{"char", "geohash1", "geohash20", "geohash40", "geohash60", "vector"},
		},
		{
			client: "java", way: byName, label: "Java, by name (HTTP, no disk buffer)", command: java,
			scheme: "http", keys: "auto_flush=off;", settings: []setting{{5000, 0}, {50_000, 0}},
			lacks: []string{
				"byte", "short", "int", "float", "char", "date", "ipv4", "uuid", "long256", "binary",
				"geohash1", "geohash20", "geohash40", "geohash60",
				"nul",   // it does not escape a NUL in a symbol
				"emoji", // it sends "??" for a surrogate pair
			},
		},
		{
			client: "python", way: "arrow", label: "Python, from Arrow (no disk buffer)", command: python,
			scheme: "ws", keys: "query_pool_min=0;", settings: pythonSettings,
		},
		{
			client: "python", way: "pandas", label: "Python, from pandas (no disk buffer)", command: python,
			scheme: "ws", keys: "query_pool_min=0;", settings: pythonSettings, onlyTimed: true,
		},
		{
			client: "python", way: byName, command: python,
			scheme: "ws", keys: "auto_flush=off;", hasSlot: true,
			lacks: []string{"byte", "short", "int", "float", "decimal64", "decimal128", "before1970"},
		},
	}
}

// outsidePeer is a harness that is not part of the project.
func outsidePeer(path string) peer {
	client := filepath.Base(path)
	return peer{
		client: client, way: byName, label: client + ", by name", command: []string{path},
		scheme: "ws", hasSlot: true, settings: []setting{{1000, 0}, {10_000, 0}},
	}
}
