package load

import (
	"context"
	"fmt"
	"slices"

	"github.com/waypost/waypost/checkpoint/internal/datafile"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
)

// OpenForeign makes a set of safetensors files that have no manifest. Its tree maps each name to
// its tensor, and the boxes of a sharded tensor are put together.
func OpenForeign(ctx context.Context, store storage.Store, names []string) (*Set, error) {
	m := &manifest.Manifest{Files: make([]manifest.File, len(names))}
	s := New(ctx, store, "", m)
	s.foreign = true
	for i, name := range names {
		m.Files[i].Name = name
	}
	err := parallel.Each(ctx, s.workers(), len(names), func(_ context.Context, i int) error {
		return s.use(i, func(r storage.Reader) (err error) {
			m.Files[i].Size = r.Size()
			s.files[i].File, err = datafile.OpenForeign(r, s.URL(names[i]))
			return err
		})
	})
	if err == nil {
		err = s.describeForeign()
	}
	if err == nil {
		err = s.indexCustom(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// describeForeign fills in the manifest. A tensor ends where its furthest box does.
func (s *Set) describeForeign() error {
	state := map[string]*tensor.Tensor{}
	for i := range s.files {
		for _, e := range s.files[i].Entries {
			t := state[e.Name]
			if t == nil {
				t = &tensor.Tensor{DType: e.DType, Shape: slices.Clone(e.Box.Shape)}
				state[e.Name] = t
			}
			for d := range min(len(t.Shape), len(e.Box.Shape)) {
				t.Shape[d] = max(t.Shape[d], e.Box.Offset[d]+e.Box.Shape[d])
			}
			if err := sharding.ValidateShape(t.Shape); err != nil {
				return fmt.Errorf("%s: %q: %w", s.files[i].URL, e.Name, err)
			}
		}
	}
	flat, err := tree.Flatten(state)
	if err != nil {
		return err
	}
	s.Tree = flat.JSON
	for _, node := range flat.Nodes[1:] {
		t := flat.Tensors[node.Tensor]
		s.Tensors = append(s.Tensors, manifest.Tensor{Name: node.Key.(string), DType: t.DType, Shape: t.Shape})
	}
	for i := range s.Files {
		s.Files[i].Tensors[1] = len(s.Tensors)
		s.Bytes += s.Files[i].Size
	}
	return nil
}
