package trainer

import (
	"slices"
	"time"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/trainer/model"
)

// An exchange is a device's communication: it gathers weights and sums gradients, group by group.
type exchange struct {
	world, fsdp, data *collectives.Group
	// team is the tensor axis, and peers are the ranks with the same place in theirs.
	team, peers *collectives.Group
	sharers     *collectives.Group // the replicas with one memory for their state

	groups []groupExchange
	// weights and gradients hold whole groups: the resident one, and then the layers in use.
	weights, gradients []holder
	// share spreads each replica's part of the sums to the others.
	share  []collectives.Part
	totals []int64

	staging []float32
	summing time.Duration // spent on the team's sums
	err     error         // of such a sum
}

// A groupExchange holds a tensor for each parameter, and a Part for each part of one.
type groupExchange struct {
	holder             int
	weights, gradients [][]float32 // whole, as the model gets them
	sums               [][]float32 // the device's shard of the step's gradient
	gather, fold       []collectives.Part
	cuts               []cut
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
	var err error
	for group, axes := range map[**collectives.Group][]string{
		&x.fsdp: {"fsdp"}, &x.data: {"data"}, &x.team: {model.Tensor}, &x.peers: {"data", "fsdp"},
	} {
		if *group, err = comm.Group(p.Mesh.Group(rank, axes...)); err != nil {
			return nil, err
		}
	}
	if x.sharers, err = comm.Group(p.sharers(rank)); err != nil {
		return nil, err
	}
	if x.totals, err = collectives.Alloc[int64](comm, p.totalsSize()); err != nil {
		return nil, err
	}
	memory, err := collectives.Alloc[float32](comm, b.shared())
	if err != nil {
		return nil, err
	}
	x.lay(p, rank, b, memory)
	return x, nil
}

// lay spreads the groups over the collectives' memory.
func (x *exchange) lay(p *Plan, rank int, b buffers, memory []float32) {
	take := func(n int) (taken []float32) {
		taken, memory = memory[:n], memory[padded(n):]
		return taken
	}
	gradients, weights := take(b.gradientsInUse()), take(b.weightsInUse())
	x.staging = take(b.staging)
	known := map[cut]spans{} // parameters of one shape share their lists
	for g, params := range p.groups {
		holder, at := b.holder(g)
		group := groupExchange{holder: holder, gradients: make([][]float32, len(params)), sums: make([][]float32, len(params))}
		for k, param := range params {
			c := p.cut(param, rank)
			if _, ok := known[c]; !ok {
				known[c] = p.spans(c, rank)
			}
			group.cuts = append(group.cuts, c)
			if b.gathers {
				group.weights = append(group.weights, weights[at.all:][:c.size()])
				for i := range c.parts {
					group.gather = append(group.gather, collectives.Part{Full: part(group.weights[k], i, c.parts), Spans: known[c].gather})
				}
			}
			if !param.frozen {
				group.gradients[k], group.sums[k] = gradients[at.trained:][:c.size()], take(p.shardSize(c, rank))
				for i := range c.parts {
					sum, mine := part(group.sums[k], i, c.parts), known[c].share[x.data.Rank()]
					owned := sum[mine.Start:mine.End]
					x.share = append(x.share, collectives.Part{Full: sum, Spans: known[c].share, Shard: owned})
					group.fold = append(group.fold, collectives.Part{Full: part(group.gradients[k], i, c.parts), Spans: known[c].fold, Shard: owned})
				}
			}
			at.add(param, c.size())
		}
		x.groups = append(x.groups, group)
	}
}

// spans lists each rank's share of a part, for the three collectives.
type spans struct{ gather, fold, share []collectives.Span }

func (p *Plan) spans(c cut, rank int) spans {
	list := func(rows func(rows, rank int) (int, int), origin int, axes ...string) (all []collectives.Span) {
		for _, other := range p.Mesh.Group(rank, axes...) {
			start, end := rows(c.rows, other)
			all = append(all, collectives.Span{Start: (start - origin) * c.row, End: (end - origin) * c.row})
		}
		return all
	}
	first, _ := p.shard(c.rows, rank)
	return spans{list(p.shard, 0, "fsdp"), list(p.owned, 0, "data", "fsdp"), list(p.owned, first, "data")}
}

// sum adds up values over the team. A failure is left in err.
func (x *exchange) sum(values []float32) {
	start := time.Now()
	for chunk := range slices.Chunk(values, len(x.staging)) {
		if x.err == nil {
			x.err = collectives.AllReduce(x.team, x.staging[:copy(x.staging, chunk)], collectives.Sum)
			copy(chunk, x.staging)
		}
	}
	x.summing += time.Since(start)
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
	parts := group.gather
	for k, c := range group.cuts {
		for i := range c.parts {
			parts[i].Shard = part(s.weights[g][k], i, c.parts)
		}
		parts = parts[c.parts:]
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
	if group := &x.groups[g]; group.fold != nil {
		x.gradients[group.holder].pending = x.peers.StartFold(group.fold, contributors, first)
	}
}

// spread gives each replica the sums that it needs for its share of the update. If all replicas
// are sharers, it has them already.
func (x *exchange) spread() error {
	if x.sharers.Size() == x.data.Size() {
		return nil
	}
	return x.data.Gather(x.share)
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
