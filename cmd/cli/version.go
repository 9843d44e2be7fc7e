package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version describes this build. The go command derives the version from the tag or the commit.
func version() string {
	name := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		name = info.Main.Version
	}
	return fmt.Sprintf("%s %s/%s %s", name, runtime.GOOS, runtime.GOARCH, runtime.Version())
}
