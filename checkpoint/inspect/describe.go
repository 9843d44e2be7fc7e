package inspect

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// Description is what a checkpoint holds.
type Description struct {
	checkpoint.Info
	Metadata map[string]string     `json:"metadata,omitempty"`
	Files    []checkpoint.FileInfo `json:"files"`
	Tensors  []Tensor              `json:"tensors"`
	Values   []Value               `json:"values"`
}

// Tensor describes one tensor. The shape and size of a per-rank one are those on one of its ranks.
type Tensor struct {
	Name     string          `json:"name"`
	DType    tensor.DType    `json:"dtype"`
	Shape    []int           `json:"shape"`
	Sharding sharding.Layout `json:"sharding"`
	Bytes    int64           `json:"bytes"`
	// TiedTo names the tensor whose storage this one shares.
	TiedTo string `json:"tied_to,omitempty"`
	// Placement is set if a pattern chose the tensor.
	Placement []Place `json:"placement,omitempty"`
}

// A Place is a box of a tensor and the ranks that held it. Empty boxes are left out.
type Place struct {
	Box   sharding.Box `json:"box"`
	Ranks []int        `json:"ranks"`
}

// Value is a plain value or an empty container, in the manifest's encoding.
type Value struct {
	Name  string          `json:"name"`
	Value json.RawMessage `json:"value"`
}

// Describe lists what a source holds. With a pattern it lists only the matching names, and where
// those tensors lie. A pattern with * or ? must match the whole name, and one without any part of it.
func Describe(ctx context.Context, source *convert.Source, pattern string) (Description, error) {
	d := Description{source.Info(), source.Metadata(), source.Files(), []Tensor{}, []Value{}}
	state := source.Tree()
	leaves := matching(convert.Leaves(state), pattern)
	if len(leaves) == 0 {
		return d, fmt.Errorf("no name in %s matches %q", d.URL, pattern)
	}
	for _, leaf := range leaves {
		if leaf.Node.Tensor < 0 || isPerRankValue(leaf.Node) {
			d.Values = append(d.Values, Value{leaf.Name, plainJSON(leaf.Node)})
			continue
		}
		t := state.Tensors[leaf.Node.Tensor]
		described := Tensor{
			Name: leaf.Name, DType: t.DType, Shape: append([]int{}, t.Shape...), Sharding: t.Layout,
			Bytes: int64(t.DType.Bytes(sharding.Elements(t.Shape))),
		}
		if first := state.Names[leaf.Node.Tensor]; first != leaf.Name {
			described.TiedTo = first
		}
		if pattern != "" {
			var err error
			if described.Placement, err = placement(ctx, source, leaf.Name, t); err != nil {
				return d, err
			}
		}
		d.Tensors = append(d.Tensors, described)
	}
	return d, nil
}

func isPerRankValue(node *tree.Node) bool {
	_, is := node.Value.(tree.PerRank)
	return is
}

// plainJSON returns the JSON of a leaf that is not a tensor. The node of an empty container has
// only its opening.
func plainJSON(node *tree.Node) []byte {
	switch string(node.JSON) {
	case `{"per_rank":`:
		return []byte(`{"per_rank":null}`)
	case `[`:
		return []byte(`[]`)
	case `{"tuple":[`:
		return []byte(`{"tuple":[]}`)
	case `{"map":{`, `{"dict":[`:
		return []byte(`{"map":{}}`)
	}
	return node.JSON
}

func placement(ctx context.Context, source *convert.Source, name string, t *tensor.Tensor) ([]Place, error) {
	parts, err := source.Parts(ctx, name)
	if err != nil {
		return nil, err
	}
	mesh := source.Info().Mesh
	var places []Place
	for _, part := range parts {
		if part.Box.Elements() > 0 {
			places = append(places, Place{part.Box, mesh.Group(part.Rank, t.Layout.ReplicaAxes(mesh)...)})
		}
	}
	slices.SortStableFunc(places, func(a, b Place) int { return slices.Compare(a.Box.Offset, b.Box.Offset) })
	return places, nil
}
