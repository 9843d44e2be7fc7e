package bind

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/waypost/waypost/checkpoint/internal/load"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// ErrMismatch means that a checkpoint does not fit the template.
var ErrMismatch = errors.New("the checkpoint does not fit the state")

// Options are described by checkpoint.LoadOptions.
type Options struct {
	Mesh                  sharding.Mesh
	Subset, Grow, Partial bool
	Cast                  bool
	Rename                func(string) string
	// Layout, if set, chooses the layout of tensors that the template does not describe.
	Layout func(tensor int) sharding.Layout
	// Lazy gives such tensors a Source instead of memory.
	Lazy bool
	// Omit holds saved tensors that are left as nil, though the template would take anything.
	Omit map[*tensor.Tensor]bool
	// Overwritten, if set, collects the template's tensors that are read into. Shared between the
	// tries of one restore, it keeps Partial from passing off an earlier try's bytes as untouched.
	Overwritten map[*tensor.Tensor]bool
}

// Saved is a checkpoint's tree, with tensors that hold no data.
type Saved struct {
	*tree.Flat
	Set *load.Set
}

// Describe decodes a checkpoint's tree.
func Describe(set *load.Set) (*Saved, error) {
	described, tensors := make([]tensor.Tensor, len(set.Tensors)), make([]*tensor.Tensor, len(set.Tensors))
	for i, t := range set.Tensors {
		described[i] = tensor.Tensor{DType: t.DType, Shape: t.Shape, Layout: t.Layout}
		tensors[i] = &described[i]
	}
	flat, err := tree.Parse(set.Tree, tensors)
	if err != nil {
		return nil, set.Inconsistent("%v", err)
	}
	// Both lists are in the tree's order, so they agree unless the manifest was made otherwise.
	if len(flat.Tensors) != len(tensors) {
		return nil, set.Inconsistent("its tree has %d tensors, and its list %d", len(flat.Tensors), len(tensors))
	}
	for _, node := range flat.Nodes {
		if t, isTensor := node.Value.(*tensor.Tensor); isTensor && t != tensors[node.Tensor] ||
			!isTensor && node.Tensor >= 0 && tensors[node.Tensor].Layout.Kind != sharding.PerRank {
			return nil, set.Inconsistent("its tree and its list of tensors differ at %q", node.Name)
		}
	}
	return &Saved{Flat: flat, Set: set}, nil
}

// Binding is one rank's template, matched with a checkpoint.
type Binding struct {
	// Requests are the reads to do before Finish.
	Requests []load.Request

	*match
	options Options
	set     *load.Set
	rank    int
	tensors []*tensor.Tensor                  // where each saved tensor goes; nil if nowhere
	sources []int                             // by template tensor: the saved node that fills it, or -1
	adopted map[*tensor.Tensor]*tensor.Tensor // template tensors that had no memory, and what they get
}

// New matches template with the checkpoint. It reads no data and changes nothing.
func New(ctx context.Context, saved *Saved, template any, rank int, options Options) (*Binding, error) {
	flat, err := tree.Flatten(template)
	if err != nil {
		return nil, err
	}
	b := &Binding{
		Requests: make([]load.Request, 0, len(flat.Tensors)), options: options, set: saved.Set, rank: rank,
		tensors: make([]*tensor.Tensor, len(saved.Tensors)), sources: slices.Repeat([]int{-1}, len(flat.Tensors)),
		adopted: map[*tensor.Tensor]*tensor.Tensor{},
	}
	if b.match, err = newMatch(saved.Flat, flat, options.Rename); err != nil {
		return nil, mismatch("%w", err)
	}
	for _, s := range b.slots {
		if err := b.bindTensor(ctx, s); err != nil {
			return nil, err
		}
	}
	extra, err := b.bindRest(ctx)
	if err != nil {
		return nil, err
	}
	return b, b.strict(extra)
}

func mismatch(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrMismatch, fmt.Errorf(format, args...))
}

// bindTensor asks for the data of a slot that is a tensor.
func (b *Binding) bindTensor(ctx context.Context, s slot) error {
	node := &b.template.Nodes[s.node]
	t, isTensor := node.Value.(*tensor.Tensor)
	if !isTensor || t == nil || s.saved < 0 {
		return nil
	}
	saved := &b.saved.Nodes[s.saved]
	if _, isTensor := saved.Value.(*tensor.Tensor); !isTensor {
		return mismatch("%q is a tensor in the state and not in the checkpoint", node.Name)
	}
	if earlier := b.sources[node.Tensor]; earlier >= 0 {
		if b.saved.Nodes[earlier].Tensor != saved.Tensor {
			return mismatch("%q and %q are tied in the state and not in the checkpoint", b.saved.Nodes[earlier].Name, saved.Name)
		}
		return nil
	}
	b.sources[node.Tensor] = s.saved
	if b.tensors[saved.Tensor] == nil {
		b.tensors[saved.Tensor] = t
	}
	stored, err := b.stored(ctx, saved.Tensor)
	if err != nil {
		return err
	}
	if len(t.Shards) == 0 && t.Layout.Kind != sharding.Custom {
		return b.adopt(node.Name, t, stored, saved.Tensor)
	}
	if err := b.fits(t, stored); err != nil {
		return mismatch("%q %w", node.Name, err)
	}
	shards, err := t.Local(b.options.Mesh, b.rank)
	if err != nil {
		return fmt.Errorf("%q: %w", node.Name, err)
	}
	if b.options.Partial && b.options.Overwritten != nil {
		b.options.Overwritten[t] = true
	}
	for i := range shards {
		if shards[i].Source != nil {
			return fmt.Errorf("%q: a shard with a Source has no memory to restore into", node.Name)
		}
		if shards[i].Data != nil {
			b.request(saved.Tensor, t.DType, &shards[i])
		}
	}
	return nil
}

func (b *Binding) request(index int, dtype tensor.DType, shard *tensor.Shard) {
	query := load.Query{Tensor: index, Rank: b.rank, Box: shard.Box}
	b.Requests = append(b.Requests, load.Request{Query: query, DType: dtype, Data: &shard.Data})
}

// stored describes a saved tensor as this rank sees it.
func (b *Binding) stored(ctx context.Context, index int) (manifest.Tensor, error) {
	t := b.set.Tensors[index]
	if t.Layout.Kind != sharding.PerRank {
		return t, nil
	}
	if was, is := b.set.Mesh.Size(), b.options.Mesh.Size(); was != is {
		return t, mismatch("%q has a value for each of %d ranks, and now there are %d; "+
			"to go on without it, leave it out and restore a subset", t.Name, was, is)
	}
	var err error
	t.Shape, err = b.set.ShapeOn(ctx, index, b.rank)
	return t, err
}

func (b *Binding) fits(t *tensor.Tensor, stored manifest.Tensor) error {
	switch {
	case !slices.Equal(t.Shape, stored.Shape):
		return fmt.Errorf("has shape %v in the state and %v in the checkpoint", t.Shape, stored.Shape)
	case stored.Layout.Kind == sharding.PerRank && t.Layout.Kind != sharding.PerRank:
		return fmt.Errorf("is %v in the state and per-rank in the checkpoint", t.Layout)
	case !tensor.CanCast(t.DType, stored.DType):
		return fmt.Errorf("is %v in the state and %v in the checkpoint, which cannot be cast to it", t.DType, stored.DType)
	case t.DType != stored.DType && !b.options.Cast:
		return fmt.Errorf("is %v in the state and %v in the checkpoint; ask for a cast to convert it", t.DType, stored.DType)
	}
	return nil
}

// bindRest makes room for saved tensors that the template has no tensor for, where that is wanted.
// It returns the names of the saved values that are neither taken nor waived.
func (b *Binding) bindRest(ctx context.Context) (extra []string, err error) {
	take := func(node *tree.Node, wanted bool) error {
		switch {
		case node.Tensor >= 0 && (b.tensors[node.Tensor] != nil || b.options.Omit[b.saved.Tensors[node.Tensor]]):
		case !wanted && !b.options.Grow && !b.options.Subset:
			extra = append(extra, node.Name)
		case node.Tensor >= 0 && (wanted || b.options.Grow):
			return b.allocate(ctx, node)
		}
		return nil
	}
	for _, s := range b.slots {
		if s.saved < 0 {
			continue
		}
		anything := b.template.Nodes[s.node].Value == nil
		_, isTensor := b.saved.Nodes[s.saved].Value.(*tensor.Tensor)
		if given := &b.template.Nodes[s.node]; isTensor && b.options.Subset && !b.options.Grow && given.Tensor < 0 && string(given.JSON) != "null" {
			return nil, mismatch("%q is a tensor in the checkpoint and not in the state", given.Name)
		}
		for i := s.saved; i < b.saved.Nodes[s.saved].End; i++ {
			node := &b.saved.Nodes[i]
			if _, isPlain := node.Value.(tree.PerRank); node.Tensor >= 0 {
				err = errors.Join(err, take(node, anything || isPlain))
			}
			if err != nil {
				return nil, err
			}
		}
	}
	for _, i := range b.strays {
		if err := take(&b.saved.Nodes[i], false); err != nil {
			return nil, err
		}
	}
	return extra, nil
}

func (b *Binding) strict(extra []string) error {
	var missing []string
	for _, s := range b.slots {
		node := &b.template.Nodes[s.node]
		switch t, _ := node.Value.(*tensor.Tensor); {
		case s.saved >= 0 || node.Tensor >= 0 && b.sources[node.Tensor] >= 0:
		case !b.options.Partial:
			missing = append(missing, node.Name)
		case b.options.Overwritten[t]:
			return mismatch("it lacks %q, which has been partly overwritten from a newer, damaged checkpoint; "+
				"remove that one and start again", node.Name)
		}
	}
	switch {
	case missing != nil && extra != nil:
		return mismatch("it lacks %s, and has %s, which the state lacks; rename them if they are the same", some(missing), some(extra))
	case missing != nil:
		return mismatch("it lacks %s; a partial restore leaves them as they are", some(missing))
	case extra != nil:
		return mismatch("it has %s, which the state lacks; restore a subset to leave them out", some(extra))
	}
	return nil
}
