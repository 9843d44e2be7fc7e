package checkpoint

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/waypost/waypost/checkpoint/internal/bind"
	"github.com/waypost/waypost/checkpoint/internal/load"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// Match says how far a checkpoint may differ from the template. By default it must have exactly the
// template's names, dtypes and shapes. Layouts and meshes may always differ.
type Match struct {
	// Subset leaves out saved values that the template lacks.
	Subset bool
	// Grow loads them instead, into new memory. They show in the returned state only.
	Grow bool
	// Partial leaves the template's values that the checkpoint lacks as they are.
	Partial bool
	// Cast converts tensors to the template's dtypes, as far as tensor.CanCast allows. A value that
	// is too large for its new dtype fails the load with tensor.ErrOverflow.
	Cast bool
	// Rename maps each saved name, containers' too, to the template's, or to "" to leave it out.
	Rename func(saved string) string
}

// LoadOptions describe the place of a reader that has no Manager.
type LoadOptions struct {
	Match
	// Mesh is the one that the template's layouts refer to. By default there is one rank.
	Mesh sharding.Mesh
	// Rank is the template's, unless that is a Ranks.
	Rank int
	// Progress is called, concurrently, with the number of further bytes read.
	Progress func(bytes int64)
}

// Load fills template in place and returns the saved tree, which holds the template's tensors.
//
// Tensors are read into their own memory, or get new memory if they have no shards. Pointers are
// assigned. Other plain values are replaced in their map or slice, whatever their type or length
// was. A nil, as the template or within it, takes whatever was saved there: its tensors keep their
// layouts, less the axes that the mesh lacks.
//
// A mismatch is found before any tensor is read. After other errors, tensors may be partly filled.
func (r *Reader) Load(ctx context.Context, template any, options LoadOptions) (any, error) {
	finish, err := r.fill(ctx, template, options, bind.Options{})
	if err != nil {
		return nil, err
	}
	return finish()
}

// Stream returns the state of every rank of mesh, with tensors that read from r when they are
// saved. Saving it copies the checkpoint in little memory. layout, if not nil, chooses the layout
// of each tensor but the per-rank ones, given its name and how it was saved. On another number of
// ranks, the copies under [tree.ByRank] are left out.
func (r *Reader) Stream(ctx context.Context, mesh sharding.Mesh, layout func(name string, saved *tensor.Tensor) sharding.Layout) (Ranks, error) {
	if err := mesh.Validate(); err != nil {
		return nil, err
	}
	template, lazy := Ranks{}, bind.Options{Lazy: true}
	for rank := range mesh.Size() {
		template[rank] = nil
	}
	if layout != nil {
		lazy.Layout = func(i int) sharding.Layout { return layout(r.saved.Names[i], r.saved.Tensors[i]) }
	}
	if mesh.Size() != r.set.Mesh.Size() {
		lazy.Omit = r.saved.RankCopies()
	}
	finish, err := r.fill(ctx, template, LoadOptions{Mesh: mesh}, lazy)
	if err != nil {
		return nil, err
	}
	state, err := finish()
	ranks, _ := state.(Ranks)
	for rank := 0; rank < len(ranks) && len(lazy.Omit) > 0; rank++ {
		ranks[rank] = tree.DropRankCopies(ranks[rank])
	}
	return ranks, err
}

// fill reads the template's tensors. finish sets its plain values and returns the state.
func (r *Reader) fill(ctx context.Context, template any, options LoadOptions, rules bind.Options) (finish func() (any, error), err error) {
	if err := options.Mesh.Validate(); err != nil {
		return nil, err
	}
	templates, err := statesOf(template, options.Rank, options.Mesh.Size())
	if err != nil {
		return nil, err
	}
	rules.Mesh, rules.Rename = options.Mesh, options.Rename
	rules.Subset, rules.Grow, rules.Partial, rules.Cast = options.Subset, options.Grow, options.Partial, options.Cast
	bindings := map[int]*bind.Binding{}
	var requests [][]load.Request
	for _, rank := range slices.Sorted(maps.Keys(templates)) {
		if bindings[rank], err = bind.New(ctx, r.saved, templates[rank], rank, rules); err != nil {
			return nil, fmt.Errorf("load %s: %w", r.info.URL, err)
		}
		requests = append(requests, bindings[rank].Requests)
	}
	all := slices.Concat(requests...)
	shared := r.overlaps(all, options.Mesh.Size()/max(len(templates), 1))
	if err := r.set.Read(ctx, all, load.Options{Shared: shared, Progress: options.Progress}); err != nil {
		return nil, err
	}
	return func() (_ any, err error) {
		states := Ranks{}
		for rank, binding := range bindings {
			if states[rank], err = binding.Finish(); err != nil {
				return nil, fmt.Errorf("load %s: %w", r.info.URL, err)
			}
		}
		if _, several := template.(Ranks); several {
			return states, nil
		}
		return states[options.Rank], nil
	}, nil
}

// overlaps reports whether so many processes, each with requests like these, read much of the
// checkpoint more than once, as replicas do.
func (r *Reader) overlaps(requests []load.Request, processes int) bool {
	wanted := 0
	for _, request := range requests {
		wanted += r.set.Tensors[request.Tensor].DType.Bytes(request.Box.Elements())
	}
	return processes > 1 && float64(wanted)*float64(processes) > 1.5*float64(r.info.Bytes)
}
