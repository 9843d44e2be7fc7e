package trainer

import (
	"slices"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// A Report is what a job will take. Sizes are in bytes.
type Report struct {
	Mesh       string `json:"mesh"`
	Parameters int64  `json:"parameters"` // in elements
	Trained    int64  `json:"trained"`    // those that are not frozen
	// MicroBatches is the number in a step, and Rounds how many of them the busiest device takes.
	MicroBatches int `json:"micro_batches"`
	Rounds       int `json:"rounds"`

	Devices      []Devices `json:"devices"` // in the order of their first ranks
	DeviceMemory int64     `json:"device_memory"`
	Collectives  []Traffic `json:"collectives"`
	// Checkpoint is the size of a checkpoint's tensors, uncompressed.
	Checkpoint int64 `json:"checkpoint_bytes"`
}

// Devices are all those that need the same memory.
type Devices struct {
	First int `json:"first_rank"`
	Count int `json:"count"`
	Usage
}

// Usage is one device's memory.
type Usage struct {
	Parameters int64 `json:"parameters"`
	Optimizer  int64 `json:"optimizer"`
	Gradients  int64 `json:"gradients"`
	// Exchange holds the gathered weights and the gradients of the layers in use.
	Exchange    int64 `json:"exchange"`
	Activations int64 `json:"activations"`
	Total       int64 `json:"total"`
}

// Traffic is what one collective brings to rank 0, the busiest, in a step.
type Traffic struct {
	Name  string `json:"name"`
	Axes  string `json:"axes"`
	Ranks int    `json:"ranks"`
	Bytes int64  `json:"bytes"`
}

// Report works out the job's needs, and allocates none of them.
func (p *Plan) Report() Report {
	step := p.step()
	r := Report{
		Mesh: p.Mesh.String(), MicroBatches: ceilDiv(step.samples, step.microBatch), Rounds: step.rounds(),
		Devices: p.devices(), DeviceMemory: int64(p.Job.Mesh.DeviceMemory), Collectives: p.traffic(),
	}
	for _, param := range slices.Concat(p.groups...) {
		if r.Parameters += int64(param.Size()); !param.frozen {
			r.Trained += int64(param.Size())
		}
	}
	r.Checkpoint = 4 * (r.Parameters + int64(len(p.slots))*r.Trained)
	return r
}

func (p *Plan) devices() []Devices {
	// Shards shrink along the fsdp axis, so all ranks between two that hold as much do too.
	holdings, stride := make([]buffers, p.Holdings()), p.Job.Mesh.Tensor
	var fill func(low, high int)
	fill = func(low, high int) {
		middle := low + (high-low)/stride/2*stride
		if middle == low {
			return
		}
		if holdings[middle] = holdings[low]; holdings[low] != holdings[high] {
			holdings[middle] = p.buffers(middle)
		}
		fill(low, middle)
		fill(middle, high)
	}
	for low := range stride {
		high := len(holdings) - stride + low
		holdings[low], holdings[high] = p.buffers(low), p.buffers(high)
		fill(low, high)
	}

	var all []Devices
	activations, index := map[[2]int]int64{}, map[Usage]int{}
	for rank := range p.Mesh.Size() {
		b, setup := holdings[p.Holding(rank)], p.setup(rank)
		key := [2]int{setup.Samples, setup.Tensor.Index}
		if _, known := activations[key]; !known {
			activations[key] = p.activations(setup)
		}
		u := Usage{
			Parameters: 4 * int64(b.shards.all), Optimizer: 4 * int64(len(p.slots)*b.shards.trained), Gradients: 4 * int64(b.shards.trained),
			Exchange: 4 * int64(b.shared()-b.shards.trained), Activations: activations[key],
		}
		u.Total = u.Parameters + u.Optimizer + u.Gradients + u.Exchange + u.Activations
		if _, known := index[u]; !known {
			index[u], all = len(all), append(all, Devices{First: rank, Usage: u})
		}
		all[index[u]].Count++
	}
	return all
}

func (p *Plan) traffic() []Traffic {
	var gathered, owned, shared int64 // elements
	step, m := p.step(), p.Job.Mesh
	gathers := p.gathers()
	for g, group := range p.groups {
		for _, param := range group {
			c := p.cut(param, 0)
			gathered += gathers[g] * int64(c.size()-p.shardSize(c, 0))
			if _, rows := p.owned(c.rows, 0); !param.frozen {
				owned += int64(c.parts * rows * c.row)
				shared += int64(p.shardSize(c, 0) - c.parts*rows*c.row)
			}
		}
	}
	if !p.Overlap {
		shared = 0 // one host's replicas update one state, each where it owns the gradient
	}
	var summed int64
	if splitter, ok := p.Model.(model.Splitter); ok && m.Tensor > 1 {
		for round := range step.rounds() {
			setup := p.setup(0)
			_, setup.Samples = step.hand(round, 0)
			summed += splitter.Summed(setup)
		}
	}
	others := int64(ceilDiv(step.samples, step.microBatch) - step.rounds())
	allReduce := func(bytes int64, ranks int) int64 { return 2 * (bytes - bytes/int64(ranks)) }
	return slices.DeleteFunc([]Traffic{
		{"all-gather of weights", "fsdp", m.FSDP, 4 * gathered},
		{"all-reduce of activations", model.Tensor, m.Tensor, allReduce(4*summed, m.Tensor)},
		{"reduce-scatter of gradients", "data,fsdp", p.teams(), 4 * others * owned},
		{"all-gather of gradients", "data", m.Data, 4 * shared},
		{"all-reduce of loss and norm", "all", m.Devices(), allReduce(8*int64(p.totalsSize()), m.Devices())},
	}, func(t Traffic) bool { return t.Ranks == 1 || t.Bytes == 0 })
}

// gathers returns how often a step gathers each group. One that is still in its holder is not
// gathered again, and every round after the first finds the holders as the first left them.
func (p *Plan) gathers() []int64 {
	stages, b := p.Model.Plan(device.DryRun(0), p.setup(0)), p.buffers(0)
	back := slices.Clone(stages[p.firstTrained(stages):])
	slices.Reverse(back)
	counts, held := make([]int64, len(p.groups)), []int{-1, -1, -1}
	for _, rounds := range []int{1, p.step().rounds() - 1} {
		for _, stage := range slices.Concat(stages, back) {
			if holder, _ := b.holder(stage.Group); held[holder] != stage.Group {
				held[holder] = stage.Group
				counts[stage.Group] += int64(rounds)
			}
		}
	}
	return counts
}
