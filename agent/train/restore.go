package train

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/weights"
)

// Where a generation's state comes from, if not from a URL.
const (
	fromSeed    = "seed" // the workers draw it themselves
	fromMemory  = "memory"
	fromReplica = "replica"
)

// openOutput claims the output for this generation.
func (r *run) openOutput(ctx context.Context) (err error) {
	if r.manager != nil {
		return r.manager.Join(ctx, r.generation, r.pool.plan.Mesh)
	}
	c := r.job.Checkpoint
	keep := checkpoint.Keep{Last: c.Keep, Every: c.KeepEvery, Best: c.KeepBest}
	if c.Keep == 0 {
		keep = checkpoint.Keep{} // everything
	} else if c.KeepBest > 0 && r.data.Validation != nil {
		keep.Metric = validationMetric
	} else if c.KeepBest > 0 {
		keep.Metric = lossMetric
	}
	options := r.host.CheckpointOptions(r.generation)
	options.Mesh, options.Keep, options.Compress = r.pool.plan.Mesh, keep, c.Compress
	options.StartOver, options.Timeout = r.options.StartOver, r.job.Timeouts.Checkpoint
	r.manager, err = checkpoint.NewManager(ctx, r.options.Out, options)
	return err
}

// load puts the newest state that there is in the pool, and says where it came from: the hosts'
// memory, else the output, else model.init or the seed.
func (r *run) load(ctx context.Context) (from string, err error) {
	if from, err := r.recall(ctx); from != "" || err != nil {
		r.manager.Continue()
		return from, err
	}
	r.pool.forget()
	// A job that started over must not go back to what it found in the output.
	if !r.options.StartOver || r.saved >= 0 {
		if from, err := r.restore(ctx); from != "" || err != nil {
			return from, err
		}
	}
	r.saved = -1
	if r.origin.Path == "" {
		return fromSeed, nil
	}
	if err := r.loadOrigin(ctx); err != nil {
		return "", fmt.Errorf("model.init: %w", err)
	}
	return r.origin.Path, nil
}

// restore reads the newest sound checkpoint, and returns its URL or "".
func (r *run) restore(ctx context.Context) (string, error) {
	ours := r.identity()
	var theirs *identity
	var refusal error
	restored, err := r.manager.Restore(ctx, r.pool.trees(firstBuffer), checkpoint.RestoreOptions{
		Finite: true,
		// Another optimizer has other slots. accept makes sure that nothing else is missing.
		Match: checkpoint.Match{Subset: true, Partial: true},
		Accept: func(reader *checkpoint.Reader) error {
			theirs, refusal = r.accept(reader, ours)
			return refusal
		},
	})
	if err != nil {
		return "", cmp.Or(refusal, err)
	}
	for _, reason := range restored.Skipped {
		r.host.Warnf("resuming from an earlier checkpoint, of step %d, because of %v", restored.Step, reason)
	}
	if !restored.Found {
		return "", nil
	}
	for _, change := range ours.changes(theirs) {
		r.host.Emit(change)
	}
	at := trainer.Position{Step: restored.Step, Updates: theirs.Updates, Skipped: int64(restored.Metrics[skippedMetric])}
	if theirs.Settings["optimizer.name"] != r.job.Optimizer.Name {
		at.Updates = 0
		r.clearSlots()
	}
	r.pool.loaded(at)
	if loss, known := restored.Metrics[validationMetric]; known {
		for _, s := range r.pool.seats {
			s.held[0].Validation = new(float64(loss))
		}
	}
	r.saved = at.Step
	return restored.URL, nil
}

func (r *run) accept(reader *checkpoint.Reader, ours *identity) (*identity, error) {
	theirs, err := readIdentity(reader)
	if err != nil {
		return nil, err
	}
	if err := ours.continues(theirs); err != nil {
		return nil, err
	}
	stored := slices.Sorted(slices.Values(reader.Tree().Names))
	for shard := range r.pool.states(firstBuffer)[r.pool.ranks[0]].Shards() {
		name := "model." + shard.Name
		if shard.Slot != "" {
			name = "optimizer." + shard.Slot + "." + shard.Name
		}
		_, found := slices.BinarySearch(stored, name)
		if !found && (shard.Slot == "" || theirs.Settings["optimizer.name"] == r.job.Optimizer.Name) {
			return nil, fmt.Errorf("%w from %s: it lacks %s", ErrOtherJob, theirs.url, name)
		}
	}
	return theirs, nil
}

func (r *run) clearSlots() {
	for _, state := range r.pool.states(firstBuffer) {
		state.ClearSlots()
	}
}

func (r *run) loadOrigin(ctx context.Context) error {
	if r.origin.missing != nil {
		return r.origin.missing
	}
	source, err := weights.Open(ctx, r.origin.url)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := source.Match(r.plan.Model); err != nil {
		return err
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	for _, state := range r.pool.states(firstBuffer) {
		for shard := range state.Shards() {
			for _, piece := range shard.Pieces {
				if shard.Slot == "" && len(piece.Data) > 0 {
					reads.Go(func() error { return source.ReadParam(ctx, shard.Param, piece.Box, piece.Data) })
				}
			}
		}
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	r.clearSlots()
	r.pool.loaded(trainer.Position{})
	return nil
}
