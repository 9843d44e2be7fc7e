// Package sample continues prompts with a language model, on a paged cache of keys and values.
//
// A prompt's result is a function of the weights, the prompt and the options. It does not depend
// on the other prompts, or on the number of threads.
package sample

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

const (
	maxRunning = 32      // sequences in a pass
	maxRows    = 240     // tokens in a pass
	cacheSize  = 1 << 14 // positions in the cache, unless one context needs more or all need fewer
)

// A Sampler is a model with its weights in memory. It serves one goroutine at a time.
type Sampler struct {
	model    model.Language
	team     *device.Team
	stages   []model.Stage
	weights  [][][]float32 // by group
	batch    model.Batch
	decoding model.Decoding
}

// A Reader fills dst with a whole parameter. It is called from several goroutines.
type Reader func(ctx context.Context, param model.Param, dst []float32) error

// New reads a model's weights. They and the cache may take up to memory bytes, where zero means
// no limit; beyond that it fails with a [*device.OutOfMemoryError]. The cache grows with the
// model's context, so build the model with no more than the prompts need.
func New(ctx context.Context, m model.Language, read Reader, threads int, memory int64) (*Sampler, error) {
	dev := device.New(memory)
	dev.SetThreads(threads)
	s := &Sampler{model: m, team: dev.Team(), batch: model.Batch{Samples: 1, Eval: true}}
	each := pagesFor(m.Context())
	s.decoding = model.Decoding{Rows: maxRows, Pages: max(each, min(maxRunning*each, pagesFor(cacheSize)))}
	for _, param := range m.Groups()[0] { // the others are all but replaced by their packed copies
		dev.Account(param.Name, 4*int64(param.Size()))
	}
	// With Recompute the layers share their buffers.
	s.stages = m.Plan(dev, model.Setup{Samples: maxRunning, Recompute: true, Decoding: &s.decoding})
	if err := dev.Err(); err != nil {
		return nil, err
	}
	return s, s.load(ctx, read)
}

func pagesFor(positions int) int { return (positions + device.PageSize - 1) / device.PageSize }

// load runs a pass on one token, and reads each group just before its first stage. The memory of
// weights that the stages copy serves the next group, so the model is never held twice.
func (s *Sampler) load(ctx context.Context, read Reader) error {
	groups := s.model.Groups()
	s.weights = make([][][]float32, len(groups))
	s.batch.Tokens, s.decoding.Positions = []int32{0}, []int{0}
	s.decoding.Sequences = []device.Sequence{{Tokens: 1, Pages: []int32{0}}}
	spare, needed, copied := map[int][][]float32{}, map[*float32]bool{}, map[*float32]bool{}
	s.decoding.Copied = func(weight []float32) { copied[&weight[0]] = true }
	defer func() { s.decoding.Copied = nil }()
	release := func(group [][]float32) {
		for i, w := range group {
			if !needed[&w[0]] {
				spare[len(w)], group[i] = append(spare[len(w)], w), nil
			}
		}
	}

	for _, stage := range s.stages {
		if s.weights[stage.Group] == nil {
			reads, ctx := errgroup.WithContext(ctx)
			for _, param := range groups[stage.Group] {
				var w []float32
				if free := spare[param.Size()]; len(free) > 0 {
					w, spare[param.Size()] = free[0], free[1:]
				} else {
					w = make([]float32, param.Size())
				}
				s.weights[stage.Group] = append(s.weights[stage.Group], w)
				reads.Go(func() error { return read(ctx, param, w) })
			}
			if err := reads.Wait(); err != nil {
				return fmt.Errorf("read the weights of %s: %w", stage.Name, err)
			}
		}
		group := s.weights[stage.Group]
		clear(copied)
		stage.Forward(&s.batch, group)
		for i, w := range group {
			if (stage.Uses == nil || slices.Contains(stage.Uses, i)) && !copied[&w[0]] {
				needed[&w[0]] = true
			}
		}
		if stage.Group != 0 {
			release(group)
		}
	}
	release(s.weights[0])
	return nil
}
