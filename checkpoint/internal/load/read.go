package load

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/waypost/waypost/checkpoint/internal/datafile"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
)

// Request asks for a box of a tensor as DType.
type Request struct {
	Query
	DType tensor.DType
	// Data points to memory of the box's size, or to nil: then Read allocates it, once it knows
	// that the files hold that much.
	Data *[]byte
}

type task struct {
	file   int
	blocks []datafile.Block
}

// Read serves requests. It reads each block that they need once, and no other.
func (s *Set) Read(ctx context.Context, requests []Request, progress func(bytes int64)) error {
	queries := make([]Query, len(requests))
	for i := range requests {
		queries[i] = requests[i].Query
	}
	located, err := s.Locate(ctx, queries)
	if err != nil {
		return err
	}
	counts, targets := map[int]int{}, map[int][]datafile.Target{}
	for _, parts := range located {
		for _, part := range parts {
			counts[part.File]++
		}
	}
	for file, count := range counts {
		targets[file] = make([]datafile.Target, 0, count)
	}
	for i, r := range requests {
		if *r.Data == nil {
			*r.Data = make([]byte, r.DType.Bytes(r.Box.Elements()))
		}
		for _, part := range located[i] {
			if t := &s.Tensors[r.Tensor]; t.Layout.Kind == sharding.PerRank && !r.Box.Within(part.Box.Shape) {
				return fmt.Errorf("%q: box %v is not within rank %d's shape %v", t.Name, r.Box, r.Rank, part.Box.Shape)
			}
			if r.Box.Elements() > 0 {
				targets[part.File] = append(targets[part.File], datafile.Target{Entry: part.Entry, Box: r.Box, DType: r.DType, Data: *r.Data})
			}
		}
	}
	var tasks []task
	for _, file := range slices.Sorted(maps.Keys(targets)) {
		blocks, err := s.files[file].Blocks(targets[file])
		if err != nil {
			return err
		}
		tasks = s.appendTasks(tasks, file, blocks)
	}
	return s.run(ctx, tasks, progress)
}

func (s *Set) appendTasks(tasks []task, file int, blocks []datafile.Block) []task {
	for len(blocks) > 0 {
		n := s.files[file].Task(blocks)
		tasks, blocks = append(tasks, task{file, blocks[:n]}), blocks[n:]
	}
	return tasks
}

func (s *Set) run(ctx context.Context, tasks []task, progress func(bytes int64)) error {
	if progress == nil {
		progress = func(int64) {}
	}
	return s.explain(ctx, parallel.Each(ctx, s.workers(), len(tasks), func(_ context.Context, i int) error {
		return s.use(tasks[i].file, func(r storage.Reader) error {
			return s.files[tasks[i].file].Read(r, tasks[i].blocks, s.remote, progress)
		})
	}))
}

// VerifyFiles checks every byte of every file. Its error names each file that is damaged.
func (s *Set) VerifyFiles(ctx context.Context, progress func(bytes int64)) error {
	var damage []error
	for i := range s.Files {
		err := s.headers(ctx, []int{i})
		if err == nil {
			err = s.run(ctx, s.appendTasks(nil, i, s.files[i].AllBlocks()), progress)
		}
		if err != nil && !errors.Is(err, manifest.ErrDamaged) {
			return err
		}
		damage = append(damage, err)
	}
	return errors.Join(damage...)
}

// Verify checks every byte, and that the files hold all of every tensor.
func (s *Set) Verify(ctx context.Context, progress func(bytes int64)) error {
	if err := s.VerifyFiles(ctx, progress); err != nil {
		return err
	}
	for i := range s.Tensors {
		if _, err := s.Parts(ctx, i); err != nil {
			return err
		}
	}
	return nil
}

// Parts returns all stored boxes of a tensor; of a per-rank one, in rank order.
func (s *Set) Parts(ctx context.Context, tensor int) ([]Part, error) {
	t := &s.Tensors[tensor]
	queries := []Query{{Tensor: tensor, Box: sharding.Whole(t.Shape)}}
	for rank := 1; t.Layout.Kind == sharding.PerRank && rank < s.Mesh.Size(); rank++ {
		queries = append(queries, Query{Tensor: tensor, Rank: rank})
	}
	located, err := s.Locate(ctx, queries)
	return slices.Concat(located...), err
}

// Source returns a function that reads byte ranges of a box, as dtype.
func (s *Set) Source(q Query, dtype tensor.DType) tensor.Source {
	size := dtype.Bytes(q.Box.Elements())
	// A range is widened to a multiple of this many bytes, which hold whole elements.
	unit := dtype.Bits() / min(dtype.Bits()&-dtype.Bits(), 8)
	return func(ctx context.Context, dst []byte, offset int) error {
		if offset < 0 || len(dst) > size-offset {
			return fmt.Errorf("bytes %d to %d are outside box %v", offset, offset+len(dst), q.Box)
		}
		start, end := offset/unit*unit, (offset+len(dst)+unit-1)/unit*unit
		buffer := dst
		if end-start != len(dst) {
			buffer = make([]byte, end-start)
			defer func() { copy(dst, buffer[offset-start:]) }()
		}
		var requests []Request
		at := 0
		for _, box := range q.Box.Range(start*8/dtype.Bits(), end*8/dtype.Bits()) {
			if !dtype.Packs(box.Elements()) {
				return fmt.Errorf("%q: the rows of box %v of %v end inside a byte", s.Tensors[q.Tensor].Name, q.Box, dtype)
			}
			data := buffer[at:][:dtype.Bytes(box.Elements())]
			requests, at = append(requests, Request{Query{q.Tensor, q.Rank, box}, dtype, &data}), at+len(data)
		}
		return s.Read(ctx, requests, nil)
	}
}
