package trainer

import (
	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/internal/exact"
	"github.com/waypost/waypost/trainer/model"
)

// stagingSize is how many float32 a team sums at a time.
const stagingSize = 1 << 18

// An extent is the room, in float32, that some tensors take: all of them, and those not frozen.
type extent struct{ all, trained int }

func (e *extent) add(param param, n int) {
	if e.all += padded(n); !param.frozen {
		e.trained += padded(n)
	}
}

// buffers are the sizes of what a device holds beside its activations.
type buffers struct {
	shards   extent // of the weights; each slot and the step's sums take the trained part
	resident extent // group 0, gathered
	layer    extent // the largest other group, gathered
	layers   int    // how many of those are in use at once
	gathers  bool
	staging  int
}

func (p *Plan) buffers(rank int) buffers {
	b := buffers{layers: 1, gathers: p.Job.Mesh.FSDP > 1}
	for g, group := range p.groups {
		var whole extent
		for _, param := range group {
			c := p.cut(param, rank)
			whole.add(param, c.size())
			b.shards.add(param, p.shardSize(c, rank))
		}
		if g == 0 {
			b.resident = whole
		} else {
			b.layer = extent{max(b.layer.all, whole.all), max(b.layer.trained, whole.trained)}
		}
	}
	if p.Overlap {
		b.layers = 2
	}
	if p.Job.Mesh.Tensor > 1 {
		b.staging = min(stagingSize, padded(p.Job.Train.MicroBatch*p.Model.Sample().Targets*p.Job.Model.Width))
	}
	return b
}

// holder returns which buffer a group is gathered in, and where that starts.
func (b buffers) holder(group int) (index int, at extent) {
	if group == 0 {
		return 0, extent{}
	}
	n := group % b.layers
	return 1 + n, extent{b.resident.all + n*b.layer.all, b.resident.trained + n*b.layer.trained}
}

// gradientsInUse is the room for one micro-batch's gradients of the groups in use.
func (b buffers) gradientsInUse() int { return b.resident.trained + b.layers*b.layer.trained }

// weightsInUse is the room for their gathered weights.
func (b buffers) weightsInUse() int {
	if !b.gathers {
		return 0
	}
	return b.resident.all + b.layers*b.layer.all
}

// shared is all that lies in the collectives' memory.
func (b buffers) shared() int {
	return b.shards.trained + b.gradientsInUse() + b.weightsInUse() + b.staging
}

// totalsSize is the number of int64 that the devices sum at the end of a step: the loss, the
// squared norm, the wait for data, and each one's pace.
func (p *Plan) totalsSize() int { return 2*exact.Size + 1 + p.Mesh.Size() }

// SharedBytes returns the collectives' memory that the largest device needs.
func (p *Plan) SharedBytes() int {
	return collectives.AllocSize(4*p.buffers(0).shared()) + collectives.AllocSize(8*p.totalsSize())
}

// setup describes a rank's pass. A rank that a step leaves idle may still validate.
func (p *Plan) setup(rank int) model.Setup {
	_, samples := p.deal(max(p.Job.Train.Batch, p.Job.Validation.Most())).hand(0, rank)
	return model.Setup{Samples: max(1, samples), Recompute: p.Job.Train.Recompute, Tensor: p.axis(rank)}
}

// charge accounts for all that a rank holds beside its activations.
func (p *Plan) charge(dev *device.Device, rank int) {
	b := p.buffers(rank)
	dev.Account("parameters", 4*int64(b.shards.all))
	dev.Account("optimizer state", 4*int64(len(p.slots)*b.shards.trained))
	dev.Account("gradients", 4*int64(b.shards.trained))
	dev.Account("gradients of the layers in use", 4*int64(b.gradientsInUse()))
	dev.Account("weights of the layers in use", 4*int64(b.weightsInUse()))
	dev.Account("sums over the tensor axis", 4*int64(b.staging))
}

// Memory returns a rank's account, against the job's limit, and allocates nothing. Rank 0's is the largest.
func (p *Plan) Memory(rank int) *device.Device {
	dev := device.DryRun(int64(p.Job.Mesh.DeviceMemory))
	p.charge(dev, rank)
	dev.Account("activations", p.activations(p.setup(rank)))
	return dev
}

func (p *Plan) activations(setup model.Setup) int64 {
	dev := device.DryRun(0)
	p.Model.Plan(dev, setup)
	return dev.Used()
}
