package trainer

import (
	"github.com/waypost/waypost/trainer/model"
)

// A State is one rank's shards of the weights and the optimizer's slots, laid over a buffer that
// the caller owns.
type State struct {
	plan *Plan
	rank int
	// tensors[group][param] holds the weights and then each slot.
	tensors [][][][]float32
	// weights[group][param] is tensors[group][param][0].
	weights [][][]float32
}

// shardSize returns the float32 in one copy of a rank's shards.
func (p *Plan) shardSize(rank int) int {
	size := 0
	for _, group := range p.groups {
		for _, param := range group {
			start, end := p.shard(param, rank)
			size += padded(end - start)
		}
	}
	return size
}

// StateSize returns the float32 in a rank's State.
func (p *Plan) StateSize(rank int) int { return (1 + len(p.slots)) * p.shardSize(rank) }

// State lays a rank's state over a buffer of StateSize elements. Ranks that differ only along the
// data axis have the same layout.
func (p *Plan) State(rank int, buffer []float32) *State {
	s := &State{plan: p, rank: rank}
	section, at := p.shardSize(rank), 0
	for _, group := range p.groups {
		var tensors [][][]float32
		var weights [][]float32
		for _, param := range group {
			start, end := p.shard(param, rank)
			copies := make([][]float32, 1+len(p.slots))
			for i := range copies {
				copies[i] = buffer[i*section+at:][:end-start]
			}
			at += padded(end - start)
			tensors, weights = append(tensors, copies), append(weights, copies[0])
		}
		s.tensors, s.weights = append(s.tensors, tensors), append(s.weights, weights)
	}
	return s
}

// Each visits every shard. slot is "" for the weights.
func (s *State) Each(visit func(slot string, param model.Param, shard []float32)) {
	for i, slot := range append([]string{""}, s.plan.slots...) {
		for g, group := range s.plan.groups {
			for k, param := range group {
				visit(slot, param, s.tensors[g][k][i])
			}
		}
	}
}

// Initialize sets the state of a new job: weights drawn from the seed, and slots of zeros.
func (s *State) Initialize() {
	s.Each(func(slot string, param model.Param, shard []float32) {
		if slot != "" {
			clear(shard)
			return
		}
		start, _ := s.plan.shard(param, s.rank)
		param.Fill(shard, s.plan.Job.Train.Seed, start)
	})
}
