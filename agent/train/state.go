package train

import (
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/trainer"
)

// firstBuffer is the one that a state is loaded into.
const firstBuffer = 0

// memory returns the bytes of each state in a buffer, by [trainer.Plan.Holding].
func (p *pool) memory(buffer int) map[int][]byte {
	shards := map[int][]byte{}
	for shard, region := range p.regions {
		shards[shard] = region.Of(p.buffers[buffer].Bytes())
	}
	return shards
}

// states returns each state in a buffer once, by the first rank that has it.
func (p *pool) states(buffer int) map[int]*trainer.State {
	memory, states := p.memory(buffer), map[int]*trainer.State{}
	for _, rank := range p.ranks[:len(memory)] {
		states[rank] = p.plan.State(rank, shm.Slice[float32](memory[p.plan.Holding(rank)]))
	}
	return states
}

// trees returns those states as a checkpoint lays them out.
func (p *pool) trees(buffer int) checkpoint.Ranks {
	trees := checkpoint.Ranks{}
	for rank, state := range p.states(buffer) {
		trees[rank] = treeOf(state)
	}
	return trees
}

// allTrees is trees with an entry for each replica too, since replicas split the writing.
func (p *pool) allTrees(buffer int) checkpoint.Ranks {
	trees := p.trees(buffer)
	for i, rank := range p.ranks {
		trees[rank] = trees[p.ranks[i%len(p.regions)]]
	}
	return trees
}

func treeOf(state *trainer.State) map[string]any {
	parameters, slots := map[string]any{}, map[string]any{}
	for shard := range state.Shards() {
		into := parameters
		if shard.Slot != "" {
			if slots[shard.Slot] == nil {
				slots[shard.Slot] = map[string]any{}
			}
			into = slots[shard.Slot].(map[string]any)
		}
		into[shard.Name] = tensorOf(shard)
	}
	return map[string]any{"model": parameters, "optimizer": slots}
}

func tensorOf(shard trainer.Shard) *tensor.Tensor {
	t := &tensor.Tensor{DType: tensor.F32, Shape: shard.Shape, Layout: shard.Layout, Frozen: shard.Frozen}
	for _, piece := range shard.Pieces {
		t.Shards = append(t.Shards, tensor.Shard{Box: piece.Box, Data: shm.Bytes(piece.Data)})
	}
	return t
}
