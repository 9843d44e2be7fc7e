// Package trainer is the step loop of one device in a mesh of data, fsdp and tensor axes.
//
// For one size of the tensor axis, a step gives the same bits on every mesh. It is a fixed list of
// micro-batches, dealt in rounds to the teams: the devices that differ only along the tensor axis.
// Each gradient is computed from zero, and a shard's owner adds them in the order of that list.
// The loss and the gradient norm are summed exactly.
package trainer

import (
	"fmt"

	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer/data"
	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/optimizer"
)

// maxTargets bounds a micro-batch.
const maxTargets = 1 << 24

// A Plan is what all devices of a job agree on.
type Plan struct {
	Job   *job.Job
	Model model.Model
	Mesh  sharding.Mesh
	// Overlap doubles the buffers of the layers in use, so that communication can run beside
	// computation. It pays where the mesh spans hosts.
	Overlap bool
	// Threads is how many each replica computes with; zero means one. It changes no result.
	Threads int
	// Host lists, in order, ranks whose replicas among each other are given one and the same memory
	// for a state. Each writes a share of it. It changes no result.
	Host []int

	groups [][]param
	slots  []string
}

// NewPlan lays a model over the job's mesh. It fails if the model cannot be split or frozen as the
// job asks.
func NewPlan(j *job.Job, m model.Model) (*Plan, error) {
	if s := m.Sample(); s.Targets < 1 || s.Tokens < 0 || s.Features < 0 {
		return nil, fmt.Errorf("the model's sample is %+v; it needs at least one target", s)
	} else if j.Train.MicroBatch > maxTargets/s.Targets {
		return nil, fmt.Errorf("train.micro_batch is %d samples of %d tokens; the limit is %d tokens in all", j.Train.MicroBatch, s.Targets, maxTargets)
	}
	groups, err := describe(j, m)
	if err != nil {
		return nil, err
	}
	return &Plan{Job: j, Model: m, Mesh: meshOf(j.Mesh), groups: groups, slots: optimizer.Slots(j.Optimizer)}, nil
}

func meshOf(m job.Mesh) sharding.Mesh {
	mesh := sharding.Mesh{{Name: "data", Size: m.Data}, {Name: "fsdp", Size: m.FSDP}}
	if m.Tensor > 1 {
		mesh = append(mesh, sharding.Axis{Name: model.Tensor, Size: m.Tensor})
	}
	return mesh
}

// Across returns the plan for so many hosts. The data axis grows until every host has a device.
func (p *Plan) Across(hosts int) *Plan {
	wider := p.with(func(j *job.Job) { j.Mesh.Data = max(j.Mesh.Data, ceilDiv(hosts, j.Mesh.FSDP*j.Mesh.Tensor)) })
	wider.Overlap = hosts > 1
	return wider
}

// with returns the plan of a changed job, which must split and freeze the model alike.
func (p *Plan) with(change func(*job.Job)) *Plan {
	changed, j := *p, *p.Job
	change(&j)
	changed.Job, changed.Mesh = &j, meshOf(j.Mesh)
	return &changed
}

// Holdings returns the number of different states among the ranks.
func (p *Plan) Holdings() int { return p.Job.Mesh.FSDP * p.Job.Mesh.Tensor }

// Holding returns which of them a rank has. Ranks with the same one are replicas.
func (p *Plan) Holding(rank int) int { return rank % p.Holdings() }

// axis returns a rank's place in its team.
func (p *Plan) axis(rank int) model.Axis {
	return model.Axis{Index: rank % p.Job.Mesh.Tensor, Size: p.Job.Mesh.Tensor}
}

func (p *Plan) teams() int { return p.Job.Mesh.Data * p.Job.Mesh.FSDP }

// A deal hands out a number of samples as micro-batches, in rounds. The last may be short.
type deal struct {
	samples, microBatch int
	teams, teamSize     int
}

func (p *Plan) deal(samples int) deal {
	return deal{samples, p.Job.Train.MicroBatch, p.teams(), p.Job.Mesh.Tensor}
}

// step returns the deal of one step.
func (p *Plan) step() deal { return p.deal(p.Job.Train.Batch) }

func (d deal) rounds() int { return ceilDiv(ceilDiv(d.samples, d.microBatch), d.teams) }

// contributors returns how many teams have a micro-batch in a round.
func (d deal) contributors(round int) int {
	return min(d.teams, ceilDiv(d.samples, d.microBatch)-round*d.teams)
}

// hand returns the samples that a rank computes in a round, if any.
func (d deal) hand(round, rank int) (first, samples int) {
	first = (round*d.teams + rank/d.teamSize) * d.microBatch
	return first, max(0, min(d.microBatch, d.samples-first))
}

// schedule returns the order in which a rank takes samples, one entry a round, after a step.
func (p *Plan) schedule(rank int, after int64) func(n int64) data.Run {
	step := p.step()
	rounds := int64(step.rounds())
	return func(n int64) data.Run {
		first, samples := step.hand(int(n%rounds), rank)
		return data.Run{Position: (after+n/rounds)*int64(step.samples) + int64(first), Samples: samples}
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// padded rounds a number of float32 up to whole cache lines.
func padded(n int) int { return ceilDiv(n, 16) * 16 }
