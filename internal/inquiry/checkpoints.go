package inquiry

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/sharding"
)

const (
	tensorsAPage    = 100
	mostCheckpoints = 1000
)

func (o *Output) checkpoints(ctx context.Context) ([]checkpoint.Info, error) {
	store, err := o.Store(ctx)
	if store == nil {
		return []checkpoint.Info{}, err
	}
	o.mu.Lock()
	known := o.listed
	o.mu.Unlock()
	infos, err := checkpoint.Recent(ctx, store, mostCheckpoints, known)
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.listed = infos
	return infos, nil
}

// holds reports whether url names a save's folder directly in the output.
func (o *Output) holds(url string) bool {
	name, inside := strings.CutPrefix(url, strings.TrimSuffix(o.URL, "/")+"/")
	return inside && o.URL != "" && strings.HasPrefix(name, "step-") && !strings.Contains(name, "/")
}

// describe leaves no checkpoint open, since that would keep retention from deleting it.
func describe(ctx context.Context, url, pattern string) (inspect.Description, error) {
	source, err := convert.Open(ctx, url)
	if err != nil {
		return inspect.Description{}, err
	}
	defer source.Close()
	return inspect.Describe(ctx, source, pattern)
}

func (o *Output) description(ctx context.Context, url string) (d inspect.Description, err error) {
	o.mu.Lock()
	d = o.described
	o.mu.Unlock()
	if d.URL == url {
		return d, nil
	}
	if d, err = describe(ctx, url, ""); err == nil {
		o.mu.Lock()
		o.described = d
		o.mu.Unlock()
	}
	return d, err
}

func (o *Output) tensors(ctx context.Context, r Request) (any, error) {
	d, err := o.description(ctx, r.Checkpoint)
	part, total, page := strings.ToLower(r.Tensor), 0, []inspect.Tensor{}
	for _, t := range d.Tensors {
		if part == "" || strings.Contains(strings.ToLower(t.Name), part) {
			if total++; total > r.Offset && len(page) < tensorsAPage {
				page = append(page, t)
			}
		}
	}
	return map[string]any{"total": total, "page": tensorsAPage, "tensors": page}, err
}

func find(d inspect.Description, name string) (inspect.Tensor, error) {
	if i := slices.IndexFunc(d.Tensors, func(t inspect.Tensor) bool { return t.Name == name }); i >= 0 {
		return d.Tensors[i], nil
	}
	return inspect.Tensor{}, fmt.Errorf("%s has no tensor %q", d.URL, name)
}

// placement opens the checkpoint again only for a tensor whose boxes do not follow from its layout.
func (o *Output) placement(ctx context.Context, r Request) (inspect.Tensor, error) {
	d, err := o.description(ctx, r.Checkpoint)
	if err != nil {
		return inspect.Tensor{}, err
	}
	t, err := find(d, r.Tensor)
	if err != nil {
		return t, err
	}
	if t.Sharding.Kind == sharding.Custom || t.Sharding.Kind == sharding.PerRank {
		if d, err = describe(ctx, r.Checkpoint, r.Tensor); err != nil {
			return t, err
		}
		return find(d, r.Tensor)
	}
	replicas := t.Sharding.ReplicaAxes(d.Mesh)
	for rank := range d.Mesh.Size() {
		if index, _ := d.Mesh.Position(rank, replicas); index > 0 {
			continue
		}
		if box := t.Sharding.Spec.Box(d.Mesh, t.Shape, rank); box.Elements() > 0 {
			t.Placement = append(t.Placement, inspect.Place{Box: box, Ranks: d.Mesh.Group(rank, replicas...)})
		}
	}
	slices.SortStableFunc(t.Placement, func(a, b inspect.Place) int { return slices.Compare(a.Box.Offset, b.Box.Offset) })
	return t, nil
}
