package trainer

import (
	"slices"

	"github.com/waypost/waypost/sharding"
)

// sharers returns the replicas whose state lies in the same memory as a rank's, itself included.
func (p *Plan) sharers(rank int) []int {
	if !slices.Contains(p.Host, rank) {
		return []int{rank}
	}
	return slices.DeleteFunc(slices.Clone(p.Host), func(other int) bool { return p.Holding(other) != p.Holding(rank) })
}

// A stretch is the rows that one sharer writes, of one part of a parameter's shard.
type stretch struct {
	group, index int // of the parameter
	box          sharding.Box
	start, end   int // in elements of the shard
}

// stretches returns all that a rank writes of its state. If all of its replicas are sharers, those
// are the very rows whose gradient it owns.
func (p *Plan) stretches(rank int) []stretch {
	sharers := p.sharers(rank)
	var all []stretch
	for g, group := range p.groups {
		for k, param := range group {
			row := p.cut(param, rank).row
			for i, box := range p.boxes(param, rank) {
				rows := box.Shape[0]
				first, last := sharding.Split(rows, len(sharers), slices.Index(sharers, rank))
				box.Offset[0], box.Shape[0] = box.Offset[0]+first, last-first
				if first < last {
					all = append(all, stretch{g, k, box, (i*rows + first) * row, (i*rows + last) * row})
				}
			}
		}
	}
	return all
}

// cutOut appends a stretch's weights and slots to tensors.
func (s *State) cutOut(tensors [][]float32, at stretch) [][]float32 {
	for _, whole := range s.tensors[at.group][at.index] {
		tensors = append(tensors, whole[at.start:at.end])
	}
	return tensors
}
