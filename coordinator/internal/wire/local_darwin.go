package wire

import "path/filepath"

// ListLocal returns the addresses that ListenLocal has opened for this user and scope.
func ListLocal() ([]string, error) { return filepath.Glob(localPrefix() + "*") }
