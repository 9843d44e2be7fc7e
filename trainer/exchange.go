package trainer

import (
	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/trainer/model"
)

// An exchange is a device's communication: it gathers weights and sums gradients, group by group.
type exchange struct {
	world, fsdp, data *collectives.Group

	groups []groupExchange
	// weights and gradients hold whole groups: the resident one, and then the layers in use.
	weights, gradients []holder
	// sums[group][param] is the device's shard of the step's gradient.
	sums [][][]float32
	// share spreads each replica's part of the sums to the others.
	share  []collectives.Part
	totals []int64
}

type groupExchange struct {
	holder             int
	weights, gradients [][]float32 // whole tensors
	gather, fold       []collectives.Part
}

// A holder is a buffer that groups take turns in.
type holder struct {
	group   int // whose weights it holds, or -1
	pending collectives.Pending
}

func (h *holder) wait() error {
	pending := h.pending
	h.pending = collectives.Pending{}
	return pending.Wait()
}

func newExchange(p *Plan, rank int, comm *collectives.Comm) (*exchange, error) {
	b := p.buffers(rank)
	x := &exchange{world: comm.World(), weights: make([]holder, 1+b.layers), gradients: make([]holder, 1+b.layers)}
	shards, replicas := p.Mesh.Group(rank, "fsdp"), p.Mesh.Group(rank, "data")
	var err error
	if x.fsdp, err = comm.Group(shards); err != nil {
		return nil, err
	}
	if x.data, err = comm.Group(replicas); err != nil {
		return nil, err
	}
	if x.totals, err = collectives.Alloc[int64](comm, p.totalsSize()); err != nil {
		return nil, err
	}
	memory, err := collectives.Alloc[float32](comm, b.total())
	if err != nil {
		return nil, err
	}
	sums, inUse := memory[:b.gradients], memory[b.gradients:]
	everyone := p.Mesh.Group(rank, "data", "fsdp")

	// Parameters of one shape are cut alike, so they share their lists of spans.
	type cuts struct{ gather, fold, share []collectives.Span }
	known := map[[2]int]cuts{}
	for g, params := range p.groups {
		group, at := groupExchange{}, 0
		if g > 0 {
			group.holder = 1 + g%b.layers
			at = b.resident + (group.holder-1)*b.layer
		}
		var groupSums [][]float32
		for _, param := range params {
			start, end := p.shard(param, rank)
			shape := [2]int{param.Shape[0], param.Size()}
			cut, ok := known[shape]
			if !ok {
				cut = cuts{spans(param, shards, p.shard, 0), spans(param, everyone, p.owned, 0), spans(param, replicas, p.owned, start)}
				known[shape] = cut
			}
			sum, gradient := sums[:end-start], inUse[at:][:param.Size()]
			mine := cut.share[x.data.Rank()]
			owned := sum[mine.Start:mine.End]
			groupSums = append(groupSums, sum)
			x.share = append(x.share, collectives.Part{Full: sum, Spans: cut.share, Shard: owned})
			group.gradients = append(group.gradients, gradient)
			group.fold = append(group.fold, collectives.Part{Full: gradient, Spans: cut.fold, Shard: owned})
			if b.gathers {
				weight := inUse[b.inUse()+at:][:param.Size()]
				group.weights = append(group.weights, weight)
				group.gather = append(group.gather, collectives.Part{Full: weight, Spans: cut.gather})
			}
			sums, at = sums[padded(end-start):], at+padded(param.Size())
		}
		x.groups, x.sums = append(x.groups, group), append(x.sums, groupSums)
	}
	return x, nil
}

// spans lists each rank's part of a parameter, counted from origin.
func spans(param model.Param, ranks []int, part func(model.Param, int) (int, int), origin int) []collectives.Span {
	list := make([]collectives.Span, len(ranks))
	for i, rank := range ranks {
		start, end := part(param, rank)
		list[i] = collectives.Span{Start: start - origin, End: end - origin}
	}
	return list
}

// forget marks the gathered weights as out of date.
func (x *exchange) forget() {
	for i := range x.weights {
		x.weights[i].group = -1
	}
}

// fetch starts to gather a group's weights, unless its holder has them.
func (x *exchange) fetch(s *State, g int) {
	group := &x.groups[g]
	h := &x.weights[group.holder]
	if group.gather == nil || h.group == g {
		return
	}
	for k := range group.gather {
		group.gather[k].Shard = s.weights[g][k]
	}
	h.group, h.pending = g, x.fsdp.StartGather(group.gather)
}

// whole returns a group's whole weights. If the group needed next has another holder, it is
// fetched meanwhile.
func (x *exchange) whole(s *State, g, next int) ([][]float32, error) {
	group := &x.groups[g]
	if group.gather == nil {
		return s.weights[g], nil
	}
	x.fetch(s, g)
	if err := x.weights[group.holder].wait(); err != nil {
		return nil, err
	}
	if x.groups[next].holder != group.holder {
		x.fetch(s, next)
	}
	return group.weights, nil
}

// scratch returns the place for a micro-batch's gradients of a group, once its last ones are summed.
func (x *exchange) scratch(g int) ([][]float32, error) {
	return x.groups[g].gradients, x.gradients[x.groups[g].holder].wait()
}

// fold starts to add the first contributors' gradients of a group onto the sums.
func (x *exchange) fold(g, contributors int, first bool) {
	x.gradients[x.groups[g].holder].pending = x.world.StartFold(x.groups[g].fold, contributors, first)
}

// settle waits for all folds.
func (x *exchange) settle() error {
	for i := range x.gradients {
		if err := x.gradients[i].wait(); err != nil {
			return err
		}
	}
	return nil
}
