//go:build !linux

package process

import (
	"os"
	"os/exec"
)

// Only Linux can tie a child to its parent. Elsewhere a worker ends when its link closes.
func dieWithParent(*exec.Cmd) {}

// Self returns a path that runs this program.
func Self() (string, error) { return os.Executable() }
