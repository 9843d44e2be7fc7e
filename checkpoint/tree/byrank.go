package tree

import (
	"slices"
	"strings"

	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

// ByRank ends the key of a per-rank tensor that lies in a Dict beside the one that it is each rank's
// own copy of, as for a batch norm's mean. The state is whole without such copies.
const ByRank = ":by_rank"

// RankCopies returns the tensors whose keys end in [ByRank] and that have an original.
func (f *Flat) RankCopies() map[*tensor.Tensor]bool {
	shared, copies := map[string]bool{}, map[*tensor.Tensor]bool{}
	for _, node := range f.Nodes {
		t, _ := node.Value.(*tensor.Tensor)
		if t == nil || node.Parent < 0 {
			continue
		}
		_, inDict := f.Nodes[node.Parent].Value.(Dict)
		if original, suffixed := strings.CutSuffix(node.Name, ByRank); t.Layout.Kind != sharding.PerRank {
			shared[node.Name] = true
		} else if inDict && suffixed && shared[original] {
			copies[t] = true
		}
	}
	return copies
}

// DropRankCopies removes from a decoded state the keys that end in [ByRank] and hold nil.
func DropRankCopies(state any) any {
	switch state := state.(type) {
	case Tuple:
		DropRankCopies([]any(state))
	case []any:
		for i := range state {
			state[i] = DropRankCopies(state[i])
		}
	case map[string]any:
		for key := range state {
			state[key] = DropRankCopies(state[key])
		}
	case Dict:
		for i := range state {
			state[i].Value = DropRankCopies(state[i].Value)
		}
		return slices.DeleteFunc(state, func(item Item) bool {
			key, _ := item.Key.(string)
			t, isTensor := item.Value.(*tensor.Tensor)
			return strings.HasSuffix(key, ByRank) && (item.Value == nil || isTensor && t == nil)
		})
	}
	return state
}
