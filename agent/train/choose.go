package train

import (
	"cmp"
	"slices"

	"github.com/waypost/waypost/trainer"
)

// A holding is what a host has in memory at the start of a generation.
type holding struct {
	Generation uint64             // the last one whose workers were given this memory
	Positions  []trainer.Position // its last completed step, and perhaps the one before
	Shards     []int
	Saved      int64
}

// whole reports whether h certainly has all of a position. The step before its last may have been
// overwritten, unless some host of the same generation never got further than that.
func (h holding) whole(at trainer.Position, all []holding) bool {
	return slices.Contains(h.Positions, at) && slices.ContainsFunc(all, func(other holding) bool {
		return other.Generation == h.Generation && len(other.Positions) > 0 && other.Positions[0] == at
	})
}

// choose returns the latest position of which the hosts have every shard, and the hosts that have
// each. It returns no hosts if there is none.
func choose(holdings []holding, shards int) (at trainer.Position, holders [][]int) {
	var candidates []trainer.Position
	for _, h := range holdings {
		candidates = append(candidates, h.Positions...)
	}
	slices.SortFunc(candidates, func(a, b trainer.Position) int { return cmp.Compare(b.Step, a.Step) })
	for _, at := range slices.Compact(candidates) {
		holders := make([][]int, shards)
		for host, h := range holdings {
			if h.whole(at, holdings) {
				for _, shard := range h.Shards {
					holders[shard] = append(holders[shard], host)
				}
			}
		}
		if !slices.ContainsFunc(holders, func(hosts []int) bool { return hosts == nil }) {
			return at, holders
		}
	}
	return trainer.Position{}, nil
}
