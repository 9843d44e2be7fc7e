// Package trainer is the step loop of one device in a data-parallel, fully sharded mesh.
//
// A step gives the same bits on every mesh. It is a fixed list of micro-batches, dealt to the
// devices in rounds. Each gradient is computed from zero, and a shard's owner adds them in the
// order of that list. The loss and the gradient norm are summed exactly.
package trainer

import (
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer/data"
	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/optimizer"
)

// A Plan is what all devices of a job agree on.
type Plan struct {
	Job   *job.Job
	Model model.Model
	Mesh  sharding.Mesh
	// Overlap doubles the buffers of the layers in use, so that communication can run beside
	// computation. It pays where the mesh spans hosts.
	Overlap bool

	groups [][]model.Param
	slots  []string
}

// NewPlan lays a model over the job's mesh.
func NewPlan(j *job.Job, m model.Model) *Plan {
	return &Plan{
		Job: j, Model: m,
		Mesh:   sharding.Mesh{{Name: "data", Size: j.Mesh.Data}, {Name: "fsdp", Size: j.Mesh.FSDP}},
		groups: m.Groups(), slots: optimizer.Slots(j.Optimizer),
	}
}

// rowSize returns the elements in one row of a parameter. Shards are made of whole rows.
func rowSize(param model.Param) int { return param.Size() / param.Shape[0] }

// shard returns the elements of a parameter that a rank holds.
func (p *Plan) shard(param model.Param, rank int) (start, end int) {
	coord, size := p.Mesh.Coord(rank, "fsdp")
	start, end = sharding.Split(param.Shape[0], size, coord)
	return start * rowSize(param), end * rowSize(param)
}

// owned returns the elements whose gradient a rank sums: its share, among its replicas, of its shard.
func (p *Plan) owned(param model.Param, rank int) (start, end int) {
	row := rowSize(param)
	first, last := p.shard(param, rank)
	coord, size := p.Mesh.Coord(rank, "data")
	start, end = sharding.Split((last-first)/row, size, coord)
	return first + start*row, first + end*row
}

// microBatches returns the number of micro-batches in a step. The last may be short.
func (p *Plan) microBatches() int { return ceilDiv(p.Job.Train.Batch, p.Job.Train.MicroBatch) }

// rounds returns how many times a step deals micro-batches to the devices.
func (p *Plan) rounds() int { return ceilDiv(p.microBatches(), p.Mesh.Size()) }

// microBatch returns the samples of a step that a rank computes in a round, if any.
func (p *Plan) microBatch(round, rank int) (first, samples int) {
	t := p.Job.Train
	first = (round*p.Mesh.Size() + rank) * t.MicroBatch
	return first, max(0, min(t.MicroBatch, t.Batch-first))
}

// schedule returns the order in which a rank takes samples, one entry a round, after a step.
func (p *Plan) schedule(rank int, after int64) func(n int64) data.Run {
	rounds := int64(p.rounds())
	return func(n int64) data.Run {
		first, samples := p.microBatch(int(n%rounds), rank)
		return data.Run{Position: (after+n/rounds)*int64(p.Job.Train.Batch) + int64(first), Samples: samples}
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// padded rounds a number of float32 up to whole cache lines.
func padded(n int) int { return ceilDiv(n, 16) * 16 }
