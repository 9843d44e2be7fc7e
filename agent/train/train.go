// Package train is the agent's side of `waypost train`: it places the mesh's devices on worker
// processes, holds their state in shared memory, and saves and restores it.
package train

import (
	"context"
	"fmt"
	"maps"
	"net"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/train/internal/worker"
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/data"
	"github.com/waypost/waypost/trainer/job"
)

// WorkerCommand is the argument with which a Program starts its own executable. The executable
// must then call Work.
const WorkerCommand = "worker"

// Work is the life of a worker process.
func Work() error { return worker.Run() }

// Options are what a job file does not say.
type Options struct {
	Out       string // an absolute path or a URL
	MinHosts  int
	Advertise string // as in [agent.Config]
	// StartOver begins at step 0 even if Out has checkpoints.
	StartOver bool
}

// A Program is a training job on one host. It implements [agent.Program].
type Program struct {
	job     *job.Job
	options Options
	origin  origin
	plan    *trainer.Plan // for one host
	data    data.Sets

	manager *checkpoint.Manager
	pool    *pool
	retired *pool // of an earlier placement, kept while its memory has the only state here
	saved   int64 // the step of the last checkpoint committed or restored, or -1

	times    serve.Times
	nextSave time.Time // when a timed save or the retry of a failed one is due, if any is
}

// New checks all of a job that can be checked before it starts, and changes no checkpoint.
func New(ctx context.Context, j *job.Job, options Options) (*Program, error) {
	ctx, cancel := context.WithTimeout(ctx, j.Timeouts.Start)
	defer cancel()
	p := &Program{job: j, options: options, saved: -1}
	if err := checkAdvertise(options.Advertise); err != nil {
		return nil, err
	}
	previous, err := p.peek(ctx)
	if err != nil {
		return nil, err
	}
	if p.origin, err = findOrigin(ctx, j, previous); err != nil {
		return nil, err
	}
	if p.plan, err = arch.Plan(j, p.origin.Config); err != nil {
		return nil, err
	}
	if devices := j.Mesh.Devices(); devices < options.MinHosts && j.Given("mesh.data") {
		return nil, fmt.Errorf("--nodes asks for %d hosts, but %s is only %d: each host needs a device", options.MinHosts, j.Mesh.Product(), devices)
	}
	if err := p.plan.Across(options.MinHosts).Fit(); err != nil {
		return nil, err
	}
	if p.data, err = data.Find(ctx, j, p.plan.Model); err != nil {
		return nil, err
	}
	if previous != nil {
		return p, p.identity().continues(previous)
	}
	return p, nil
}

// checkAdvertise refuses an address that the workers could not listen on, before this host can fail a job with it.
func checkAdvertise(address string) error {
	if address == "" {
		return nil
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(address, "0"))
	if err != nil {
		return fmt.Errorf("--advertise is %q; want a name or address of this host, with no port: %w", address, err)
	}
	return listener.Close()
}

// Settings implements [agent.Program]. Files are compared by content, since hosts may mount them apart.
func (p *Program) Settings() map[string]string {
	settings := p.identity().Settings
	maps.Copy(settings, p.job.Values("mesh", "checkpoint"))
	settings["model.init"], settings["--start-over"] = p.origin.Digest, fmt.Sprint(p.options.StartOver)
	return settings
}

// Run implements [agent.Program].
func (p *Program) Run(host *agent.Host, g *coordinator.Generation) error {
	r, err := newRun(p, host, g)
	if err != nil {
		return agent.Fatal(err)
	}
	defer r.segment.Close()
	if err = r.begin(); err == nil {
		err = r.serve()
	}
	return r.windUp(err)
}

// Close implements [agent.Program].
func (p *Program) Close() {
	p.pool.close()
	p.retired.close()
	if p.manager != nil {
		_ = p.manager.Close() // every save has been waited for
	}
}
