package trainer

import (
	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/internal/exact"
	"github.com/waypost/waypost/trainer/model"
)

// buffers are the sizes, in float32, of what a device keeps in the collectives' memory.
type buffers struct {
	gradients int // the step's running sums, for the device's shards
	resident  int // group 0, whole
	layer     int // the largest other group, whole
	layers    int // how many of those are in use at once
	gathers   bool
}

func wholeSize(group []model.Param) int {
	size := 0
	for _, param := range group {
		size += padded(param.Size())
	}
	return size
}

func (p *Plan) buffers(rank int) buffers {
	b := buffers{gradients: p.shardSize(rank), resident: wholeSize(p.groups[0]), layers: 1, gathers: p.Job.Mesh.FSDP > 1}
	for _, group := range p.groups[1:] {
		b.layer = max(b.layer, wholeSize(group))
	}
	if p.Overlap {
		b.layers = 2
	}
	return b
}

// inUse returns the size of the whole groups that a device holds at once, as weights or as gradients.
func (b buffers) inUse() int { return b.resident + b.layers*b.layer }

func (b buffers) total() int {
	if b.gathers {
		return b.gradients + 2*b.inUse()
	}
	return b.gradients + b.inUse()
}

// totalsSize is the number of int64 that the devices sum at the end of a step: the loss, the
// squared norm, and each one's pace.
func (p *Plan) totalsSize() int { return 2*exact.Size + p.Mesh.Size() }

// SharedBytes returns the collectives' memory that the largest device needs.
func (p *Plan) SharedBytes() int {
	return collectives.AllocSize(4*p.buffers(0).total()) + collectives.AllocSize(8*p.totalsSize())
}

// allocate charges dev with all that a rank holds, and plans its pass there.
func (p *Plan) allocate(dev *device.Device, rank int) []model.Stage {
	b := p.buffers(rank)
	dev.Account("parameters", 4*int64(p.shardSize(rank)))
	dev.Account("optimizer state", 4*int64(len(p.slots)*p.shardSize(rank)))
	dev.Account("gradients", 4*int64(b.gradients))
	dev.Account("gradients of the layers in use", 4*int64(b.inUse()))
	if b.gathers {
		dev.Account("weights of the layers in use", 4*int64(b.inUse()))
	}
	_, samples := p.microBatch(0, rank)
	return p.Model.Plan(dev, model.Setup{Samples: max(1, samples)})
}

// Memory returns a rank's account, against the job's limit, and allocates nothing. Rank 0's is the largest.
func (p *Plan) Memory(rank int) *device.Device {
	dev := device.DryRun(int64(p.Job.Mesh.DeviceMemory))
	p.allocate(dev, rank)
	return dev
}
