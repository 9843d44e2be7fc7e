package trainer

import (
	"iter"

	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer/model"
)

// A State is one rank's shards of the weights and the optimizer's slots, laid over a buffer that
// the caller owns.
type State struct {
	plan *Plan
	rank int
	// tensors[group][param] holds the weights and then, unless they are frozen, each slot.
	tensors [][][][]float32
	// weights[group][param] is tensors[group][param][0].
	weights [][][]float32
}

// StateSize returns the float32 in a rank's State.
func (p *Plan) StateSize(rank int) int {
	b := p.buffers(rank)
	return b.shards.all + len(p.slots)*b.shards.trained
}

// State lays a rank's state over a buffer of StateSize elements. Replicas have the same layout.
func (p *Plan) State(rank int, buffer []float32) *State {
	s := &State{plan: p, rank: rank}
	sections := p.buffers(rank).shards
	var at extent
	for _, group := range p.groups {
		var tensors [][][]float32
		var weights [][]float32
		for _, param := range group {
			n := p.shardSize(p.cut(param, rank), rank)
			copies := [][]float32{buffer[at.all:][:n]}
			for i := 0; i < len(p.slots) && !param.frozen; i++ {
				copies = append(copies, buffer[sections.all+i*sections.trained+at.trained:][:n])
			}
			at.add(param, n)
			tensors, weights = append(tensors, copies), append(weights, copies[0])
		}
		s.tensors, s.weights = append(s.tensors, tensors), append(s.weights, weights)
	}
	return s
}

// A Shard is what one rank holds of a parameter's weights, or of one of its slots.
type Shard struct {
	model.Param
	Slot   string // "" for the weights
	Frozen bool
	Layout sharding.Layout
	Pieces []Piece // one, unless the layout is custom
}

// A Piece is a box of a tensor, which may be empty.
type Piece struct {
	Box  sharding.Box
	Data []float32
}

// Shards yields all of the state.
func (s *State) Shards() iter.Seq[Shard] {
	slots := append([]string{""}, s.plan.slots...)
	return func(yield func(Shard) bool) {
		for g, group := range s.plan.groups {
			for k, param := range group {
				boxes, layout := s.plan.boxes(param, s.rank), s.plan.layout(param)
				for i, data := range s.tensors[g][k] {
					shard := Shard{param.Param, slots[i], param.frozen, layout, make([]Piece, len(boxes))}
					for n, box := range boxes {
						shard.Pieces[n] = Piece{box, part(data, n, len(boxes))}
					}
					if !yield(shard) {
						return
					}
				}
			}
		}
	}
}

// part returns piece i of x, which holds n equal pieces.
func part(x []float32, i, n int) []float32 { return x[len(x)/n*i:][:len(x)/n] }

// Initialize sets the rank's share of the state of a new job: weights drawn from the seed, and slots
// of zeros.
func (s *State) Initialize() {
	for _, at := range s.plan.stretches(s.rank) {
		tensors := s.cutOut(nil, at)
		s.plan.groups[at.group][at.index].FillBox(tensors[0], s.plan.Job.Train.Seed, at.box)
		for _, slot := range tensors[1:] {
			clear(slot)
		}
	}
}

// ClearSlots resets the optimizer.
func (s *State) ClearSlots() {
	for _, group := range s.tensors {
		for _, copies := range group {
			for _, slot := range copies[1:] {
				clear(slot)
			}
		}
	}
}
