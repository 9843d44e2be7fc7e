// Package exitcode names the codes that the waypost command, and the programs it runs, exit with.
package exitcode

// The exit codes.
const (
	Done      = 0
	Failed    = 1
	Usage     = 2
	Cancelled = 3  // only under --supervised
	Preempted = 75 // saved, and wants to be run again
)
