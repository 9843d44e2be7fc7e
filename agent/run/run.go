// Package run is the agent's side of `waypost run`: it starts any program's workers as torchrun
// would, and serves checkpoints and sync points to those that connect as clients. [Attach] serves
// processes that something else has started.
package run

import (
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/coordinator"
)

// maxWorkers limits the workers on one host.
const maxWorkers = 1024

// Options describe the workers on this host.
type Options struct {
	Command []string
	Workers int
	// Role is the workers' ROLE_NAME.
	Role string
	// MasterPort is where rank 0's framework listens. By default each generation takes a free port.
	MasterPort int
	// StepEvents asks for an event for each step that a client reports.
	StepEvents bool
	// StepTimeout, if set, fails a generation whose clients have begun to step and then do not.
	StepTimeout time.Duration
}

// A Program is a command's workers on one host. It implements [agent.Program].
type Program struct {
	options  Options
	attached *attachment // nil if the program starts its workers
	saved    int64       // the step of the last checkpoint committed or restored, or -1
	times    serve.Times
}

// New returns a program that runs options.Command.
func New(options Options) (*Program, error) {
	if options.Workers < 1 || options.Workers > maxWorkers {
		return nil, fmt.Errorf("%d workers: want 1 to %d on each host", options.Workers, maxWorkers)
	}
	if len(options.Command) == 0 {
		return nil, errors.New("the command is missing")
	} else if _, err := exec.LookPath(options.Command[0]); err != nil {
		return nil, fmt.Errorf("cannot run %q: %w", options.Command[0], err)
	}
	return &Program{options: options, saved: -1}, nil
}

// Settings implements [agent.Program]. Commands may differ between hosts, as under torchrun.
func (p *Program) Settings() map[string]string { return map[string]string{"the command": "run"} }

// Run implements [agent.Program].
func (p *Program) Run(host *agent.Host, g *coordinator.Generation) error {
	r := newRun(p, host, g)
	err := r.begin()
	if err == nil {
		err = r.serve(r.allEnded)
	}
	return r.conclude(r.windUp(err))
}

// Close implements [agent.Program]. No worker outlives its generation.
func (p *Program) Close() {}
