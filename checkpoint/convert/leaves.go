package convert

import (
	"strings"

	"github.com/waypost/waypost/checkpoint/tree"
)

// A Leaf is a tensor, a plain value or an empty container. A tied tensor is a leaf at each path.
type Leaf struct {
	Name string // as exported; Node.Name is the stored one
	Node *tree.Node
}

// Leaves returns all leaves of a state, under their stored names.
func Leaves(state *tree.Flat) []Leaf { return leaves(state, 0, len(state.Nodes), "") }

// SplitModel divides a state's leaves into the model's and the rest. The model is what lies in a
// top-level container named "model", and loses that prefix. In a state without one, such as an
// import, it is everything but a top-level container named "optimizer".
func SplitModel(state *tree.Flat) (model, rest []Leaf) {
	outside := func(i int) []Leaf {
		return append(leaves(state, 0, i, ""), leaves(state, state.Nodes[i].End, len(state.Nodes), "")...)
	}
	if i := container(state, "model"); i > 0 {
		return leaves(state, i, state.Nodes[i].End, state.Nodes[i].Name+"."), outside(i)
	}
	if i := container(state, "optimizer"); i > 0 {
		return outside(i), leaves(state, i, state.Nodes[i].End, "")
	}
	return Leaves(state), nil
}

// container returns the index of the root's child that has the given key and children, or 0.
func container(state *tree.Flat, key string) int {
	for i := 1; i < len(state.Nodes); i = state.Nodes[i].End {
		if text, _ := state.Nodes[i].Key.(string); text == key && state.Nodes[i].End > i+1 {
			return i
		}
	}
	return 0
}

func leaves(state *tree.Flat, start, end int, prefix string) (found []Leaf) {
	for i := start; i < end; i++ {
		if node := &state.Nodes[i]; node.End == i+1 {
			found = append(found, Leaf{strings.TrimPrefix(node.Name, prefix), node})
		}
	}
	return found
}
