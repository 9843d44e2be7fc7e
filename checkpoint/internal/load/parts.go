package load

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// Part is one stored box.
type Part struct {
	File, Entry int
	Box         sharding.Box
}

// Query names a box of a tensor. Rank matters only for a per-rank tensor, whose only part is
// returned whatever the box.
type Query struct {
	Tensor, Rank int
	Box          sharding.Box
}

// Writer returns the rank that wrote what rank held of tensor t.
func (s *Set) Writer(t *manifest.Tensor, rank int) int {
	return s.Mesh.Member(rank, t.Layout.ReplicaAxes(s.Mesh), t.Replica)
}

// Locate returns, for each query, the stored boxes that overlap its box and together cover it.
// For regular layouts it reads only the headers of the files that can hold them.
func (s *Set) Locate(ctx context.Context, queries []Query) ([][]Part, error) {
	writers := make([][]int, len(queries))
	files := map[int]bool{}
	for i, q := range queries {
		t := &s.Tensors[q.Tensor]
		switch {
		case t.Layout.Kind == sharding.PerRank:
			writers[i] = []int{q.Rank}
		case s.irregular(t):
			if err := s.indexCustom(ctx); err != nil {
				return nil, err
			}
		case i > 0 && q.Box.Equal(queries[i-1].Box) && alike(t, &s.Tensors[queries[i-1].Tensor]):
			writers[i] = writers[i-1]
		default:
			writers[i] = t.Layout.Spec.Holders(s.Mesh, t.Shape, q.Box)
			for j, holder := range writers[i] {
				if t.Replica > 0 {
					writers[i][j] = s.Writer(t, holder)
				}
			}
		}
		for _, rank := range writers[i] {
			candidates := s.appendCandidates(make([]int, 0, 4), q.Tensor, rank)
			if len(candidates) == 0 {
				return nil, s.lacks(t, rank)
			}
			for _, file := range candidates {
				files[file] = true
			}
		}
	}
	if err := s.headers(ctx, slices.Sorted(maps.Keys(files))); err != nil {
		return nil, err
	}
	located, pool := make([][]Part, len(queries)), make([]Part, 0, len(queries))
	for i, q := range queries {
		first := len(pool)
		if t := &s.Tensors[q.Tensor]; s.irregular(t) {
			for _, part := range s.custom[t.Name] {
				if part.Box.Overlaps(q.Box) {
					pool = append(pool, part)
				}
			}
		}
		for _, rank := range writers[i] {
			part, err := s.find(q.Tensor, rank)
			if err != nil {
				return nil, err
			}
			pool = append(pool, part)
		}
		located[i] = pool[first:len(pool):len(pool)]
	}
	return located, nil
}

// alike reports whether two tensors are stored by the same ranks in the same boxes.
func alike(a, b *manifest.Tensor) bool {
	return a.Replica == b.Replica && slices.Equal(a.Shape, b.Shape) && a.Layout.Equal(b.Layout)
}

// ShapeOn returns the shape of rank's copy of a per-rank tensor.
func (s *Set) ShapeOn(ctx context.Context, tensor, rank int) ([]int, error) {
	if rank < 0 || rank >= s.Mesh.Size() {
		return nil, fmt.Errorf("%q was saved by %d ranks, so it has no rank %d", s.Tensors[tensor].Name, s.Mesh.Size(), rank)
	}
	located, err := s.Locate(ctx, []Query{{Tensor: tensor, Rank: rank}})
	if err != nil {
		return nil, err
	}
	return located[0][0].Box.Shape, nil
}

func (s *Set) irregular(t *manifest.Tensor) bool {
	return s.foreign || t.Layout.Kind == sharding.Custom
}

func (s *Set) appendCandidates(files []int, tensor, rank int) []int {
	for _, i := range s.byRank[rank] {
		if bounds := s.Files[i].Tensors; bounds[0] <= tensor && tensor < bounds[1] {
			files = append(files, i)
		}
	}
	return files
}

// find returns the box of a regular tensor that rank wrote. The headers have been read.
func (s *Set) find(tensor, rank int) (Part, error) {
	t := &s.Tensors[tensor]
	name, perRank := t.Name, t.Layout.Kind == sharding.PerRank
	if perRank {
		name = tree.RankName(name, rank)
	}
	for _, i := range s.appendCandidates(make([]int, 0, 4), tensor, rank) {
		entry, found := s.files[i].Index[name]
		if !found {
			continue
		}
		e, shape := &s.files[i].Entries[entry], t.Shape
		if perRank {
			shape = e.Box.Shape
		}
		if e.DType == t.DType && e.Box.Equal(t.Layout.Spec.Box(s.Mesh, shape, rank)) {
			return Part{i, entry, e.Box}, nil
		}
	}
	return Part{}, s.lacks(t, rank)
}

func (s *Set) lacks(t *manifest.Tensor, rank int) error {
	return s.Inconsistent("no file holds rank %d's part of %q", rank, t.Name)
}

// indexCustom finds the boxes of all irregular tensors, and checks that they tile each.
func (s *Set) indexCustom(ctx context.Context) error {
	s.indexing.Lock()
	defer s.indexing.Unlock()
	if s.custom != nil {
		return nil
	}
	custom, before := map[string][]Part{}, make([]int, len(s.Tensors)+1)
	for i := range s.Tensors {
		if before[i+1] = before[i]; s.irregular(&s.Tensors[i]) {
			custom[s.Tensors[i].Name] = nil
			before[i+1]++
		}
	}
	var files []int
	for i, file := range s.Files {
		if before[file.Tensors[1]] > before[file.Tensors[0]] {
			files = append(files, i)
		}
	}
	if err := s.headers(ctx, files); err != nil {
		return err
	}
	for _, i := range files {
		for entry, e := range s.files[i].Entries {
			if parts, wanted := custom[e.Name]; wanted {
				custom[e.Name] = append(parts, Part{i, entry, e.Box})
			}
		}
	}
	for i := range s.Tensors {
		if t := &s.Tensors[i]; s.irregular(t) {
			if err := s.tile(t, custom[t.Name]); err != nil && s.committed {
				return s.Inconsistent("%q: %v", t.Name, err)
			} else if err != nil {
				return fmt.Errorf("%q: %w", t.Name, err)
			}
		}
	}
	s.custom = custom
	return nil
}

func (s *Set) tile(t *manifest.Tensor, parts []Part) error {
	boxes := make([]sharding.Box, len(parts))
	for i, part := range parts {
		if e := &s.files[part.File].Entries[part.Entry]; e.DType != t.DType || !e.Box.Within(t.Shape) {
			return fmt.Errorf("%s holds %v %v, which is no part of %v %v", s.Files[part.File].Name, e.DType, e.Box, t.DType, t.Shape)
		}
		boxes[i] = part.Box
	}
	return sharding.Tile(sharding.Whole(t.Shape), boxes)
}

// CheckCustom checks that the stored boxes of every Custom tensor hold each element once.
func (s *Set) CheckCustom(ctx context.Context) error {
	if !slices.ContainsFunc(s.Tensors, func(t manifest.Tensor) bool { return s.irregular(&t) }) {
		return nil
	}
	return s.indexCustom(ctx)
}
