package trainer_test

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/data"
	"github.com/waypost/waypost/trainer/job"
)

// tiny has uneven shards, a short last micro-batch and no size that is a multiple of a vector.
var tiny = []string{
	"model.layers=3", "model.width=24", "model.heads=4", "model.inner=23", "model.context=5", "model.vocab=19", "model.dropout=0.1",
	"data.format=synthetic", "train.batch=7", "train.micro_batch=2", "mesh.data=1",
	"optimizer.warmup=0", "optimizer.lr=0.01", "optimizer.eps=1e-4", "optimizer.schedule=constant",
	"validation.every=1", "validation.samples=11",
}

var architectures = [][]string{
	{"model.arch=gpt2"},
	{"model.arch=llama", "model.kv_heads=2"},
	{"model.arch=llama", "model.tie_head=false"},
	{"model.arch=llama", "model.kv_heads=1"},
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newPlan(settings ...[]string) (*trainer.Plan, error) {
	j, err := job.Load(nil, nil, slices.Concat(tiny, slices.Concat(settings...)))
	if err != nil {
		return nil, err
	}
	return arch.Plan(j, nil)
}

// A rig runs all ranks of a plan in this process.
type rig struct {
	t     rapid.TB
	plan  *trainer.Plan
	ranks []*rank
	close func()
}

type rank struct {
	*trainer.Replica
	comm          *collectives.Comm
	next, current *trainer.State
	held          *data.Reader
}

func (r *rank) step() (trainer.Result, error) {
	result, err := r.Step(r.next, r.current)
	r.next, r.current = r.current, r.next
	return result, err
}

// newRig has each perHost ranks share their memory, or none for zero.
func newRig(t rapid.TB, plan *trainer.Plan, perHost int) *rig {
	ctx, size := context.Background(), plan.Mesh.Size()
	sets, segment := must(data.Find(ctx, plan.Job, plan.Model)), must(collectives.NewSegment(size, plan.SharedBytes()))
	samples := sets.Train.Open(ctx)
	g := &rig{t: t, plan: plan}
	memory := map[[3]int][]float32{}
	for i := range size {
		own := *plan
		host := -1 - i
		if perHost > 0 {
			host = i / perHost
			for rank := host * perHost; rank < min(size, (host+1)*perHost); rank++ {
				own.Host = append(own.Host, rank)
			}
		}
		state := func(buffer int) *trainer.State {
			key := [3]int{host, plan.Holding(i), buffer}
			if memory[key] == nil {
				memory[key] = make([]float32, plan.StateSize(i))
			}
			return own.State(i, memory[key])
		}
		g.ranks = append(g.ranks, &rank{Replica: must(trainer.NewReplica(&own, i)), next: state(0), current: state(1), held: sets.Validation.Open(ctx)})
	}
	g.each(func(i int, r *rank) (err error) {
		r.current.Initialize()
		config := collectives.Config{Rank: i, Peers: make([]collectives.Peer, size), Segment: segment}
		if r.comm, err = collectives.Join(ctx, config); err != nil {
			return err
		}
		return r.Start(r.comm, samples, trainer.Position{})
	})
	g.close = func() {
		for _, r := range g.ranks {
			r.Stop()
			r.comm.Close()
		}
		segment.Close()
	}
	return g
}

func (g *rig) each(f func(i int, r *rank) error) {
	var group errgroup.Group
	for i, r := range g.ranks {
		group.Go(func() error { return f(i, r) })
	}
	if err := group.Wait(); err != nil {
		g.t.Fatal(err)
	}
}

// An outcome holds every tensor whole, by slot and name, and under "results" each step's loss and
// norm and then the validation loss.
type outcome map[string][]float64

func run(t rapid.TB, plan *trainer.Plan, steps int) outcome { return newRig(t, plan, 0).run(steps) }

func (g *rig) run(steps int) outcome {
	defer g.close()
	results := make([][]float64, len(g.ranks))
	g.each(func(i int, r *rank) error {
		for range steps {
			result, err := r.step()
			if err != nil {
				return err
			}
			results[i] = append(results[i], result.Loss, result.GradNorm)
		}
		loss, _, err := r.Validate(r.current, r.held, func() bool { return false })
		results[i] = append(results[i], loss)
		return err
	})
	if len(slices.CompactFunc(slices.Clone(results), slices.Equal)) != 1 {
		g.t.Fatalf("the ranks disagree: %v", results)
	}
	all := g.tensors()
	all["results"] = results[0]
	return all
}

// tensors puts the shards together. Ranks that hold the same element must agree on it.
func (g *rig) tensors() outcome {
	all, seen := outcome{}, map[string][]bool{}
	for i, r := range g.ranks {
		for shard := range r.current.Shards() {
			name := shard.Slot + "/" + shard.Name
			if all[name] == nil {
				all[name], seen[name] = make([]float64, shard.Size()), make([]bool, shard.Size())
			}
			if box := shard.Layout.Spec.Box(g.plan.Mesh, shard.Shape, i); shard.Layout.Kind != sharding.Custom && !box.Equal(shard.Pieces[0].Box) {
				g.t.Fatalf("rank %d holds %v of %s, but its layout says %v", i, shard.Pieces[0].Box, name, box)
			}
			for _, piece := range shard.Pieces {
				for n, value := range piece.Data {
					at := piece.Box.Offset[0] + n
					if b := piece.Box; len(b.Shape) == 2 {
						at = (b.Offset[0]+n/b.Shape[1])*shard.Shape[1] + b.Offset[1] + n%b.Shape[1]
					}
					if seen[name][at] && all[name][at] != float64(value) {
						g.t.Fatalf("rank %d has its own value of %s", i, name)
					}
					all[name][at], seen[name][at] = float64(value), true
				}
			}
		}
	}
	for name, held := range seen {
		if slices.Contains(held, false) {
			g.t.Fatalf("nobody holds some of %s", name)
		}
	}
	return all
}
