package protocol

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// alignment is that of each box in staging memory.
const alignment = 64

// A Kind describes any number of tensors, as one rank sees them.
type Kind struct {
	DType  tensor.DType    `json:"dtype"`
	Shape  []int           `json:"shape"`
	Layout sharding.Layout `json:"layout"`
	Boxes  []sharding.Box  `json:"boxes,omitempty"`
}

// A State is a tree and its tensors. Their boxes lie in staging memory in order.
type State struct {
	Mesh    sharding.Mesh   `json:"mesh,omitempty"`
	Tree    json.RawMessage `json:"tree"` // as in a manifest
	Kinds   []Kind          `json:"kinds"`
	Tensors []int           `json:"tensors"` // indexes of Kinds
	// Buffers are the replicated tensors in which ranks may differ, as indexes of Tensors.
	Buffers []int `json:"buffers,omitempty"`
}

// Validate checks that the kinds make sense, and that each tensor has one.
func (s *State) Validate() error {
	if s == nil {
		return fmt.Errorf("the request has no state")
	}
	for _, kind := range s.Kinds {
		if err := sharding.ValidateShape(kind.Shape); err != nil {
			return err
		}
		for _, box := range kind.Boxes {
			if !kind.DType.Valid() || !box.Within(kind.Shape) || !kind.DType.Packs(box.Elements()) {
				return fmt.Errorf("a tensor of %v %v has no box %v", kind.DType, kind.Shape, box)
			}
		}
	}
	for _, kind := range s.Tensors {
		if kind < 0 || kind >= len(s.Kinds) {
			return fmt.Errorf("there is no kind %d", kind)
		}
	}
	for _, i := range s.Buffers {
		if i < 0 || i >= len(s.Tensors) || len(s.Kinds[s.Tensors[i]].Boxes) != 1 {
			return fmt.Errorf("tensor %d cannot be a buffer", i)
		}
	}
	return nil
}

// A Snapshot is a State whose tensors lie in staging memory.
type Snapshot struct {
	Tree    any
	Buffers []*tensor.Tensor
	Size    int // of the staging memory that it takes
}

// Build returns the snapshot that s describes.
func (s *State) Build(staging []byte) (snapshot Snapshot, err error) {
	if err := s.Validate(); err != nil {
		return snapshot, err
	}
	size := 0
	described, tensors := make([]tensor.Tensor, len(s.Tensors)), make([]*tensor.Tensor, len(s.Tensors))
	for i, index := range s.Tensors {
		kind := &s.Kinds[index]
		shards := make([]tensor.Shard, len(kind.Boxes))
		for j, box := range kind.Boxes {
			n := kind.DType.Bytes(box.Elements())
			padded := (n + alignment - 1) / alignment * alignment
			if padded > len(staging)-size {
				return snapshot, fmt.Errorf("the tensors need more than the %d bytes of staging memory", len(staging))
			}
			shards[j], size = tensor.Shard{Box: box, Data: staging[size : size+n]}, size+padded
		}
		described[i] = tensor.Tensor{DType: kind.DType, Shape: kind.Shape, Layout: kind.Layout, Shards: shards}
		tensors[i] = &described[i]
	}
	for _, i := range s.Buffers {
		snapshot.Buffers = append(snapshot.Buffers, tensors[i])
	}
	snapshot.Size = size
	snapshot.Tree, err = tree.Decode(s.Tree, tensors)
	return snapshot, err
}

// An Offer describes a checkpoint to one rank.
type Offer struct {
	State
	Ranks    int               `json:"ranks"` // that saved it
	Metadata map[string]string `json:"metadata"`
	// Values holds this rank's plain per-rank values, by tensor, if as many ranks restore as saved.
	Values map[int]json.RawMessage `json:"values"`
}

// NewOffer describes reader's checkpoint to one of world ranks.
func NewOffer(ctx context.Context, reader *checkpoint.Reader, rank, world int) (*Offer, error) {
	flat := reader.Tree()
	o := &Offer{
		State: State{Tree: flat.JSON, Kinds: []Kind{}, Tensors: make([]int, len(flat.Tensors))},
		Ranks: reader.Info().Mesh.Size(), Metadata: reader.Metadata(), Values: map[int]json.RawMessage{},
	}
	type identity struct {
		dtype  tensor.DType
		layout sharding.Kind
		dims   int
		shape  [sharding.MaxDims]int
	}
	known := map[identity]int{}
	for i, t := range flat.Tensors {
		kind := Kind{DType: t.DType, Shape: append([]int{}, t.Shape...), Layout: sharding.Layout{Kind: t.Layout.Kind}}
		if t.Layout.Kind == sharding.PerRank && o.Ranks == world {
			parts, err := reader.Parts(ctx, flat.Names[i])
			if err != nil {
				return nil, err
			}
			kind.Shape = append([]int{}, parts[rank].Box.Shape...)
		}
		id := identity{dtype: kind.DType, layout: kind.Layout.Kind, dims: len(kind.Shape)}
		copy(id.shape[:], kind.Shape)
		if _, seen := known[id]; !seen {
			known[id], o.Kinds = len(o.Kinds), append(o.Kinds, kind)
		}
		o.Tensors[i] = known[id]
	}
	for i := range flat.Nodes {
		node := &flat.Nodes[i]
		if _, plain := node.Value.(tree.PerRank); plain && o.Ranks == world {
			value := make([]byte, sharding.Elements(o.Kinds[o.Tensors[node.Tensor]].Shape))
			if err := reader.Read(ctx, checkpoint.Slice{Name: flat.Names[node.Tensor], Rank: rank}, value); err != nil {
				return nil, err
			}
			o.Values[node.Tensor] = value
		}
	}
	return o, nil
}
