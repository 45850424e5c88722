package config

import (
	"runtime/debug"
	"strings"
)

const modulePath = "github.com/qferry/qferry"

// Version returns the version of qferry in this program, such as "1.2.0", or
// "devel" if the build recorded none.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path != modulePath {
				continue
			}
			if m.Replace != nil {
				m = m.Replace
			}
			if v, ok := strings.CutPrefix(m.Version, "v"); ok {
				return v
			}
		}
	}
	return "devel"
}
