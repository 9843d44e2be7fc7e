package load

import (
	"cmp"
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

// Options describe a Read.
type Options struct {
	// Shared says that other processes read the same blocks, so these belong in the page cache.
	Shared bool
	// Progress, if set, is called concurrently with the number of further bytes read.
	Progress func(bytes int64)
}

type task struct {
	file   int
	blocks []datafile.Block
}

// Read serves requests. It reads each block that they need once, and no other.
func (s *Set) Read(ctx context.Context, requests []Request, options Options) error {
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
	wanted, read := 0, 0
	for i, r := range requests {
		wanted += s.Tensors[r.Tensor].DType.Bytes(r.Box.Elements())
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
		tasks, read = s.appendTasks(tasks, file, blocks), read+s.files[file].Size(blocks)
	}
	// What is left over of the blocks is wanted by another rank, or by the next call.
	options.Shared = options.Shared || read > wanted+wanted/4
	return s.run(ctx, tasks, options)
}

func (s *Set) appendTasks(tasks []task, file int, blocks []datafile.Block) []task {
	for len(blocks) > 0 {
		n := s.files[file].Task(blocks, s.remote)
		tasks, blocks = append(tasks, task{file, blocks[:n]}), blocks[n:]
	}
	return tasks
}

func (s *Set) run(ctx context.Context, tasks []task, options Options) error {
	progress, access := options.Progress, datafile.Once
	if progress == nil {
		progress = func(int64) {}
	}
	if s.remote {
		access = datafile.Remote
	} else if options.Shared {
		access = datafile.Cached
	}
	return s.explain(ctx, parallel.Each(ctx, s.workers(), len(tasks), func(_ context.Context, i int) error {
		s.slots <- struct{}{}
		defer func() { <-s.slots }()
		return s.use(tasks[i].file, func(r storage.Reader) error {
			return s.files[tasks[i].file].Read(r, tasks[i].blocks, access, progress)
		})
	}))
}

// VerifyFiles checks every byte of every file. Its error names each file that is damaged.
func (s *Set) VerifyFiles(ctx context.Context, progress func(bytes int64)) error {
	all, tasks := make([]int, len(s.Files)), []task(nil)
	for i := range all {
		all[i] = i
	}
	err := s.headers(ctx, all)
	if err == nil {
		for i := range s.Files {
			tasks = s.appendTasks(tasks, i, s.files[i].AllBlocks())
		}
		err = s.run(ctx, tasks, Options{Progress: progress})
	}
	if !errors.Is(err, manifest.ErrDamaged) {
		return err
	}
	// That stopped at the first damage, so the files are now checked one by one.
	var damage []error
	for i := range s.Files {
		err := s.headers(ctx, []int{i})
		if err == nil {
			err = s.run(ctx, s.appendTasks(nil, i, s.files[i].AllBlocks()), Options{})
		}
		if err != nil && !errors.Is(err, manifest.ErrDamaged) {
			return err
		}
		damage = append(damage, err)
	}
	return cmp.Or(errors.Join(damage...), err)
}

// Verify checks every byte, and that the files hold all of every tensor.
func (s *Set) Verify(ctx context.Context, progress func(bytes int64)) error {
	if err := s.VerifyFiles(ctx, progress); err != nil {
		return err
	}
	for next := 0; next < len(s.Tensors); {
		var queries []Query
		for ; next < len(s.Tensors) && len(queries)*s.Mesh.Size() < 1<<14; next++ {
			queries = s.appendWhole(queries, next)
		}
		if _, err := s.Locate(ctx, queries); err != nil {
			return err
		}
	}
	return nil
}

// Parts returns all stored boxes of a tensor; of a per-rank one, in rank order.
func (s *Set) Parts(ctx context.Context, tensor int) ([]Part, error) {
	located, err := s.Locate(ctx, s.appendWhole(nil, tensor))
	return slices.Concat(located...), err
}

// appendWhole appends the queries for all of a tensor.
func (s *Set) appendWhole(queries []Query, tensor int) []Query {
	t := &s.Tensors[tensor]
	queries = append(queries, Query{Tensor: tensor, Box: sharding.Whole(t.Shape)})
	for rank := 1; t.Layout.Kind == sharding.PerRank && rank < s.Mesh.Size(); rank++ {
		queries = append(queries, Query{Tensor: tensor, Rank: rank})
	}
	return queries
}
