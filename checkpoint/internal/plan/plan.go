// Package plan decides which rank writes which box into which file. Every host plans alone, from
// the shapes and layouts that all share, in time that does not depend on the number of other ranks.
package plan

import (
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/waypost/waypost/checkpoint/internal/datafile"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/replica"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// Options shape a plan.
type Options struct {
	Mesh     sharding.Mesh
	Compress bool
	// Still reports whether a stored box kept its values between the last two saves.
	Still func(id uint64) bool
}

// Plan is one host's part of a save.
type Plan struct {
	Ranks   []int
	Tensors []manifest.Tensor
	Tree    []byte
	Files   []File
	// Copies are boxes that this host holds and another replica writes.
	Copies []Copy
	// Structure has a term for each node of each rank's tree. Order has one for each whole tree.
	Structure, Order replica.Ledger
}

// Claim identifies a box in comparisons between replicas and between saves.
type Claim struct {
	ID   uint64 // of the stored name, dtype and box
	Seat replica.Seat
}

// Copy is a box to compare with the replica that is written.
type Copy struct {
	Claim
	Name string
	Data []byte
}

// New plans the save of the given ranks' states. An error names the value at fault.
func New(states map[int]any, options Options) (*Plan, error) {
	p := &Plan{Ranks: slices.Sorted(maps.Keys(states))}
	for _, rank := range p.Ranks {
		flat, err := tree.Flatten(states[rank])
		if err != nil {
			return nil, err
		}
		if err := p.addRank(flat, rank, options); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Plan) addRank(flat *tree.Flat, rank int, options Options) error {
	tensors, classes, err := describe(flat, options.Mesh, rank)
	if err != nil {
		return err
	}
	if p.Tree == nil {
		p.Tensors, p.Tree = tensors, flat.JSON
	}
	boxes := make([]box, 0, len(tensors))
	for i, t := range flat.Tensors {
		name, class := flat.Names[i], classes[i]
		shards, err := t.Local(options.Mesh, rank)
		if err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
		perRank := t.Layout.Kind == sharding.PerRank
		if perRank {
			name = tree.RankName(name, rank)
		} else if sharding.Elements(t.Shape) == 0 && rank == 0 {
			// Other readers learn of a tensor only from an entry.
			item := datafile.Item{Name: name, DType: t.DType, Shard: tensor.Shard{Box: sharding.Whole(t.Shape)}}
			boxes = append(boxes, box{Item: item, claim: Claim{ID: identify(name, t.DType, item.Box)}, tensor: i})
		}
		layer := 0
		for _, shard := range shards {
			if shard.Box.Elements() == 0 && !perRank {
				continue
			}
			claim := Claim{identify(name, t.DType, shard.Box), class.seat}
			if shard.Source != nil {
				claim.Seat = replica.Seat{}
			}
			if class.seat.Index == tensors[i].Replica {
				still := t.Frozen || options.Still != nil && options.Still(claim.ID)
				boxes = append(boxes, box{datafile.Item{Name: name, DType: t.DType, Shard: shard}, claim, i, layer, still})
				layer++
			} else if shard.Source == nil {
				p.Copies = append(p.Copies, Copy{claim, name, shard.Data})
			}
		}
	}
	p.Files = append(p.Files, cut(boxes, rank, options)...)
	p.addStructure(flat, classes, replica.Seat{Index: rank, Count: options.Mesh.Size()})
	return nil
}

// class is the tensors that share a layout, as one rank sees them.
type class struct {
	hash uint64
	seat replica.Seat
	load *load
}

// load deals the tensors that are replicated along the same axes out to the replicas, in runs of
// about equal size.
type load struct{ total, dealt uint64 }

func describe(flat *tree.Flat, mesh sharding.Mesh, rank int) ([]manifest.Tensor, []*class, error) {
	tensors, classes := make([]manifest.Tensor, len(flat.Tensors)), make([]*class, len(flat.Tensors))
	known, loads := map[string]*class{}, map[string]*load{}
	for i, t := range flat.Tensors {
		if err := t.Validate(mesh); err != nil {
			return nil, nil, fmt.Errorf("%q: %w", flat.Names[i], err)
		}
		tensors[i] = manifest.Tensor{Name: flat.Names[i], DType: t.DType, Shape: slices.Clone(t.Shape), Layout: t.Layout}
		if i > 0 && t.Layout.Equal(flat.Tensors[i-1].Layout) {
			classes[i] = classes[i-1]
		} else {
			classes[i] = classify(t.Layout, mesh, rank, known, loads)
		}
		classes[i].load.total += weight(t)
	}
	for i, t := range flat.Tensors {
		if c := classes[i]; c.seat.Count > 1 {
			high, low := bits.Mul64(c.load.dealt+weight(t)/2, uint64(c.seat.Count))
			writer, _ := bits.Div64(high, low, c.load.total)
			tensors[i].Replica = int(writer)
			c.load.dealt += weight(t)
		}
	}
	return tensors, classes, nil
}

// weight is a tensor's size, at least 1 and small enough that a million of them add up.
func weight(t *tensor.Tensor) uint64 {
	return uint64(min(max(t.DType.Bytes(sharding.Elements(t.Shape)), 1), 1<<40))
}

func classify(layout sharding.Layout, mesh sharding.Mesh, rank int, known map[string]*class, loads map[string]*load) *class {
	key := layout.String() + strings.Join(layout.Replicas, "\x00")
	if known[key] == nil {
		axes := layout.ReplicaAxes(mesh)
		along := strings.Join(axes, "\x00")
		if loads[along] == nil {
			loads[along] = new(load)
		}
		c := &class{hash: xxh3.HashString(key), load: loads[along]}
		c.seat.Index, c.seat.Count = mesh.Position(rank, axes)
		known[key] = c
	}
	return known[key]
}

func identify(name string, dtype tensor.DType, box sharding.Box) uint64 {
	return mixAll(mixAll(replica.Mix(xxh3.HashString(name), uint64(dtype)), box.Offset), box.Shape)
}

func mixAll(hash uint64, numbers []int) uint64 {
	for _, n := range numbers {
		hash = replica.Mix(hash, uint64(n))
	}
	return hash
}

func (p *Plan) addStructure(flat *tree.Flat, classes []*class, seat replica.Seat) {
	if seat.Count == 1 {
		return
	}
	for i := range flat.Nodes {
		node := &flat.Nodes[i]
		hash := xxh3.Hash(node.JSON)
		if node.Tensor >= 0 {
			t := flat.Tensors[node.Tensor]
			if hash = replica.Mix(hash^classes[node.Tensor].hash, uint64(t.DType)); t.Layout.Kind != sharding.PerRank {
				hash = mixAll(hash, t.Shape)
			}
		}
		p.Structure.Add(node.Name, hash, seat)
	}
	p.Order.Add("", xxh3.Hash(flat.JSON), seat)
}
