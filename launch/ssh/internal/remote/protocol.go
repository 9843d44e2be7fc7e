// Package remote is what the SSH launcher runs on each host, and the messages that it exchanges with
// the launcher over ssh's standard input and output, in gob.
package remote

import (
	"time"

	"github.com/waypost/waypost/launch"
)

// Version is that of the messages. The two ends may be different builds.
const Version = 1

// An Order is a host's part in a job.
type Order struct {
	Version int
	Job     string
	Secret  []byte
	// Timeout is how long the launcher, another host or the coordinator may be silent.
	Timeout time.Duration

	// Listen is the address of this host's coordinator, if it has one. With Cluster, that is a node
	// of those peers. Without, the agent embeds it.
	Listen  string
	Cluster []string
	// Reach lists the coordinators that this host must be able to connect to.
	Reach []string

	// Files go under Mirror, each at its path on the launching machine.
	Mirror string
	Files  []launch.File
	// Shared is a folder that must exist, because the output is relative to it.
	Shared string
	// Dir is where Command runs. It is made if it lies in Mirror.
	Dir     string
	Command []string
	// Log is a file that also gets the agent's output.
	Log string
}

// SecretPath is where the agent finds the secret: a file with no name.
const SecretPath = "/dev/fd/3"

// A Step is what a Request asks for.
type Step int

// Prepare, Reach and Store are each answered with Ready or Failed, in this order. After Start come
// lines of output, and Exited.
const (
	Ping    Step = iota
	Prepare      // take the Order, and listen
	Reach        // connect to the coordinators, and answer with the files needed
	Chunk        // the next bytes of those files
	Store        // they have all been sent
	Start
	Stop   // preempt the agent
	Kill   // kill it
	Detach // carry on without the launcher; answered with Ready
)

// A Request goes from the launcher to a host.
type Request struct {
	Step  Step
	Order *Order
	Data  []byte
}

// A Kind says what a Report holds.
type Kind int

// The kinds of Report.
const (
	Ready Kind = iota
	Failed
	Stdout
	Stderr
	Exited
)

// A Report goes from a host to the launcher.
type Report struct {
	Kind   Kind
	Text   string
	Needed []int // indexes into Order.Files
	Code   int   // the agent's exit code, or 128 plus the signal that killed it
}
