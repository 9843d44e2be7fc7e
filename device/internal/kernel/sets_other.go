//go:build !amd64 && !arm64

package kernel

// Supported returns the sets that this CPU can run, the fastest last.
func Supported() []*Set { return []*Set{&portable} }
