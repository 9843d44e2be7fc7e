package sharding

import (
	"fmt"
	"slices"
	"strings"
)

// Split returns piece index of n elements cut into parts: each piece has ceil(n/parts) elements
// until they run out.
func Split(n, parts, index int) (start, end int) {
	piece := (n + parts - 1) / parts
	return min(index*piece, n), min((index+1)*piece, n)
}

// Spec lists, for each leading dimension of a tensor, the mesh axes that cut it. Several axes cut
// from left to right, each the previous one's piece. Spec{{"fsdp"}} cuts dimension 0 over fsdp.
type Spec [][]string

// Box returns the part of a tensor that rank holds.
func (s Spec) Box(mesh Mesh, shape []int, rank int) Box {
	box := Whole(shape)
	for d, axes := range s {
		for _, name := range axes {
			coord, size := mesh.Coord(rank, name)
			start, end := Split(box.Shape[d], size, coord)
			box.Offset[d], box.Shape[d] = box.Offset[d]+start, end-start
		}
	}
	return box
}

// Holders returns the lowest rank that holds each box which overlaps want.
// It takes time in proportion to their number, not to the mesh's size.
func (s Spec) Holders(mesh Mesh, shape []int, want Box) []int {
	if want.Elements() == 0 {
		return nil
	}
	type piece struct{ rank, start, size int }
	pieces := []piece{{}}
	for d, axes := range s {
		for i := range pieces {
			pieces[i].start, pieces[i].size = 0, shape[d]
		}
		for _, name := range axes {
			at := mesh.Index(name)
			parts, stride := mesh[at].Size, mesh[at+1:].Size()
			var cut []piece
			for _, p := range pieces {
				step := (p.size + parts - 1) / parts
				last := min(want.end(d)-p.start, p.size) - 1
				for coord := max(want.Offset[d]-p.start, 0) / step; coord <= last/step; coord++ {
					start, end := Split(p.size, parts, coord)
					cut = append(cut, piece{p.rank + coord*stride, p.start + start, end - start})
				}
			}
			pieces = cut
		}
	}
	ranks := make([]int, len(pieces))
	for i, p := range pieces {
		ranks[i] = p.rank
	}
	return ranks
}

// String writes s as "(data+fsdp, -)".
func (s Spec) String() string {
	parts := make([]string, len(s))
	for d, axes := range s {
		if parts[d] = strings.Join(axes, "+"); len(axes) == 0 {
			parts[d] = "-"
		}
	}
	return "(" + strings.Join(parts, ", ") + ")"
}

// Kind is the way in which a tensor is laid over a mesh.
type Kind uint8

// The kinds of layout.
const (
	Unspecified Kind = iota // nothing was said; every rank holds all of it
	Replicated              // every rank holds all of it
	Sharded                 // cut by a Spec
	Custom                  // each rank lists its own boxes
	PerRank                 // every rank holds a tensor of its own
)

var kindNames = []string{"unspecified", "replicated", "sharded", "custom", "per-rank"}

func (k Kind) String() string {
	if int(k) >= len(kindNames) {
		return fmt.Sprintf("kind %d", k)
	}
	return kindNames[k]
}

// MarshalText returns the kind's name.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads a kind's name.
func (k *Kind) UnmarshalText(text []byte) error {
	i := slices.Index(kindNames, string(text))
	if i < 0 {
		return fmt.Errorf("unknown layout %q", text)
	}
	*k = Kind(i)
	return nil
}

// Layout says which ranks hold which parts of a tensor.
type Layout struct {
	Kind Kind `json:"kind"`
	// Spec cuts a Sharded tensor. Ranks that differ only along other axes are replicas.
	Spec Spec `json:"spec,omitempty"`
	// Replicas names the axes along which ranks hold the same boxes of a Custom tensor.
	Replicas []string `json:"replicas,omitempty"`
}

// Shard returns the layout that cuts dimension dim over the given axes.
func Shard(dim int, axes ...string) Layout {
	spec := make(Spec, dim+1)
	spec[dim] = axes
	return Layout{Kind: Sharded, Spec: spec}
}

// Validate checks l for a tensor of dims dimensions on mesh.
func (l Layout) Validate(mesh Mesh, dims int) error {
	switch {
	case l.Kind > PerRank, l.Kind != Sharded && len(l.Spec) > 0, l.Kind != Custom && len(l.Replicas) > 0:
		return fmt.Errorf("layout is %v: a Spec goes with Sharded, and Replicas with Custom", l.Kind)
	case len(l.Spec) > dims:
		return fmt.Errorf("layout %v has more dimensions than the tensor's %d", l, dims)
	}
	var used uint64
	named := l.Spec
	if l.Kind == Custom {
		named = Spec{l.Replicas}
	}
	for _, axes := range named {
		for _, name := range axes {
			at := mesh.Index(name)
			if at < 0 {
				return fmt.Errorf("layout %v names axis %q, which mesh %q lacks", l, name, mesh)
			}
			if used>>at&1 == 1 {
				return fmt.Errorf("layout %v names axis %q twice", l, name)
			}
			used |= 1 << at
		}
	}
	return nil
}

// ReplicaAxes returns the mesh axes along which ranks hold the same data.
func (l Layout) ReplicaAxes(mesh Mesh) []string {
	if l.Kind == Custom || l.Kind == PerRank {
		return l.Replicas
	}
	var axes []string
	for _, axis := range mesh {
		if !slices.ContainsFunc(l.Spec, func(cut []string) bool { return slices.Contains(cut, axis.Name) }) {
			axes = append(axes, axis.Name)
		}
	}
	return axes
}

// Equal reports whether both layouts say the same.
func (l Layout) Equal(other Layout) bool {
	return l.Kind == other.Kind && slices.Equal(l.Replicas, other.Replicas) &&
		slices.EqualFunc(l.Spec, other.Spec, slices.Equal)
}

func (l Layout) String() string {
	if l.Kind == Sharded {
		return "sharded" + l.Spec.String()
	}
	return l.Kind.String()
}
