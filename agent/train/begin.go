package train

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/coordinator"
)

func newRun(p *Program, host *agent.Host, g *coordinator.Generation) (*run, error) {
	plan := p.plan.Across(len(g.Members))
	r := &run{
		Program: p, host: host, generation: g, placement: place(plan.Job.Mesh, g.Members),
		busy: map[*seat]bool{}, addresses: map[*seat][]string{}, snapshots: map[*seat]snapshot{},
		Loop: serve.NewLoop(host, g),
	}
	r.scan, r.dropScan = context.WithCancel(g.Context())
	workers, first := r.placement[g.Index], r.placement.firstWorker(g.Index)
	if !p.pool.suits(plan, workers, first) {
		if err := checkHostMemory(plan, r.placement.ranks(g.Index)); err != nil {
			return nil, err
		}
		if _, holds := p.pool.completed(); holds {
			p.pool.retire()
			p.retired = p.pool
		} else {
			p.pool.close()
		}
		var err error
		if p.pool, err = newPool(plan, workers, first); err != nil {
			return nil, err
		}
	}
	var err error
	r.segment, err = collectives.NewSegment(len(r.placement.ranks(g.Index)), plan.SharedBytes())
	return r, err
}

// begin fills the empty seats, loads the state, and sets the workers going.
func (r *run) begin() error {
	ctx, cancel := context.WithTimeoutCause(r.generation.Context(), r.job.Timeouts.Checkpoint,
		fmt.Errorf("loading the state took longer than timeouts.checkpoint (%v)", r.job.Timeouts.Checkpoint))
	defer cancel()
	var err error
	if r.address, err = r.host.Address(ctx, r.generation); err != nil {
		return err
	}
	if err := r.prepare(); err != nil {
		return err
	}
	from := ""
	if err = r.openOutput(ctx); err == nil {
		from, err = r.load(ctx)
	}
	if err != nil {
		return agent.Fatal(err)
	}
	if r.generation.Index == 0 { // the generation before may have ended between a commit and its record
		r.Call(func(ctx context.Context) error { return r.host.RecordScan(ctx, r.scan, r.manager) })
	}
	r.retired.close()
	r.retired = nil

	peers, err := r.meet(ctx)
	if err != nil {
		return err
	}
	r.pool.generation = r.generation.Number
	r.show()
	start := event.Start{Steps: r.job.Train.Steps, Job: r.host.Job, Hosts: len(r.placement), Mesh: r.pool.plan.Mesh.String(), From: from}
	for _, s := range r.pool.seats {
		begin := protocol.Begin{Initialize: from == fromSeed, Mesh: r.mesh("workers", peers)}
		if !begin.Initialize {
			begin.At, begin.Buffer = s.held[0].At, s.held[0].Buffer
			begin.Validated = s.held[0].Validation != nil
		}
		s.send(begin)
		start.Step = begin.At.Step
		start.Workers = append(start.Workers, event.Worker{Rank: s.index, PID: s.process.PID(), Devices: s.ranks})
		for _, rank := range s.ranks {
			r.progress.Workers = append(r.progress.Workers, coordinator.Worker{Rank: rank, PID: s.process.PID()})
		}
	}
	r.first, r.progress.Step, r.progress.Steps = start.Step, start.Step, start.Steps
	r.host.Session.SetProgress(r.progress)
	r.host.Emit(start)
	return nil
}

// prepare has the workers get ready while the state is loaded.
func (r *run) prepare() error {
	plan := r.pool.plan
	setup := protocol.Setup{Job: plan.Job, Config: r.origin.Config, Data: r.data, Overlap: plan.Overlap, Warm: warmBuffers(r.job)}
	for _, s := range r.pool.seats {
		if s.process == nil {
			if err := r.pool.hire(s, r.host, setup); err != nil {
				return err
			}
		}
		r.busy[s] = true
		s.send(protocol.Prepare{Listen: r.address}, r.segment.File())
	}
	return nil
}

// meet waits for the workers to be ready, and returns where every rank of the job listens.
func (r *run) meet(ctx context.Context) ([]collectives.Peer, error) {
	for len(r.addresses) < len(r.pool.seats) {
		select {
		case letter := <-r.pool.inbox:
			if err := r.read(letter); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, errors.Join(errors.New("wait for the workers to start"), context.Cause(ctx))
		}
	}
	var mine []collectives.Peer
	for _, s := range r.pool.seats {
		for _, address := range r.addresses[s] {
			mine = append(mine, collectives.Peer{Host: r.generation.Members[r.generation.Index].Host, Addr: address})
		}
	}
	all, err := agent.Exchange(ctx, r.generation, "workers", mine)
	return slices.Concat(all...), err
}

// mesh returns what all ranks of one of the generation's communicators share.
func (r *run) mesh(name string, peers []collectives.Peer) protocol.Mesh {
	mesh := protocol.Mesh{
		Peers: peers, Session: fmt.Sprint(name, "/", r.generation.Members[0].Incarnation, "/", r.generation.Number),
		Unencrypted: r.host.Unencrypted, Timeouts: r.job.Timeouts,
	}
	if r.host.Secret != nil {
		mesh.Secret = r.host.Secret.Bytes()
	}
	return mesh
}
