package bind

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/waypost/waypost/checkpoint/internal/load"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// adopt prepares memory for a template tensor that has none. Its dtype and shape may be left out.
func (b *Binding) adopt(name string, given *tensor.Tensor, stored manifest.Tensor, index int) error {
	t := *given
	t.DType = cmp.Or(t.DType, stored.DType)
	if t.Shape == nil {
		t.Shape = slices.Clone(stored.Shape)
	}
	if err := b.fits(&t, stored); err != nil {
		return mismatch("%q %w", name, err)
	}
	b.adopted[given] = &t
	return b.fill(name, &t, index, nil, b.options.Lazy)
}

// allocate prepares a tensor for a saved node that the template does not describe.
func (b *Binding) allocate(ctx context.Context, node *tree.Node) error {
	stored, err := b.stored(ctx, node.Tensor)
	if err != nil {
		return err
	}
	t := &tensor.Tensor{DType: stored.DType, Shape: slices.Clone(stored.Shape), Layout: b.layout(node.Tensor)}
	b.tensors[node.Tensor] = t
	var boxes []sharding.Box
	if t.Layout.Kind == sharding.Custom {
		parts, err := b.set.Locate(ctx, []load.Query{{Tensor: node.Tensor, Box: sharding.Whole(t.Shape)}})
		if err != nil {
			return err
		}
		writer := b.set.Writer(&stored, b.rank)
		for _, part := range parts[0] {
			if b.set.Files[part.File].Rank == writer {
				boxes = append(boxes, part.Box.Clone())
			}
		}
	}
	_, isPlain := node.Value.(tree.PerRank)
	return b.fill(node.Name, t, node.Tensor, boxes, b.options.Lazy && !isPlain)
}

// layout carries a saved layout over to the current mesh, as far as that has the same axes.
func (b *Binding) layout(index int) sharding.Layout {
	layout := b.set.Tensors[index].Layout
	if b.options.Layout != nil && layout.Kind != sharding.PerRank {
		layout = b.options.Layout(index)
	}
	if layout.Kind == sharding.Custom && !slices.Equal(b.options.Mesh, b.set.Mesh) {
		return sharding.Layout{Kind: sharding.Replicated}
	}
	layout.Spec = slices.Clone(layout.Spec)
	for d, axes := range layout.Spec {
		layout.Spec[d] = slices.DeleteFunc(slices.Clone(axes), func(name string) bool { return b.options.Mesh.Index(name) < 0 })
	}
	return layout
}

// fill gives t this rank's shards: the given boxes if it is Custom, else the one of its layout.
func (b *Binding) fill(name string, t *tensor.Tensor, index int, boxes []sharding.Box, lazy bool) error {
	if err := t.Validate(b.options.Mesh); err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	if t.Layout.Kind != sharding.Custom {
		boxes = []sharding.Box{t.Layout.Spec.Box(b.options.Mesh, t.Shape, b.rank)}
	}
	t.Shards = make([]tensor.Shard, len(boxes))
	for i, box := range boxes {
		if t.Shards[i].Box = box; lazy {
			t.Shards[i].Source = b.set.Source(load.Query{Tensor: index, Rank: b.rank, Box: box}, t.DType)
		} else {
			b.request(index, t.DType, &t.Shards[i])
		}
	}
	return nil
}
