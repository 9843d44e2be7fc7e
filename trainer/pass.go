package trainer

import (
	"slices"
	"time"

	"github.com/waypost/waypost/internal/trace"
	"github.com/waypost/waypost/trainer/data"
	"github.com/waypost/waypost/trainer/model"
)

// firstTrained returns the earliest stage that uses a parameter which is not frozen.
func (p *Plan) firstTrained(stages []model.Stage) int {
	return max(0, slices.IndexFunc(stages, func(s model.Stage) bool {
		group := p.groups[s.Group]
		if s.Uses == nil {
			return trains(group)
		}
		return slices.ContainsFunc(s.Uses, func(k int) bool { return !group[k].frozen })
	}))
}

// forward runs the first half of a round: this rank's micro-batch, if it has one, and everyone's
// communication.
func (r *Replica) forward(s *State, loader *data.Loader, d deal, round int, eval bool) error {
	asked := time.Now()
	kind := trace.Forward
	if eval {
		kind = trace.Validation
	}
	r.Trace.Enter(trace.Data, "data")
	tokens, features, err := loader.Next()
	if r.waited += time.Since(asked); err != nil {
		return err
	}
	first, samples := d.hand(round, r.rank)
	r.batch = model.Batch{
		Tokens: tokens, Features: features, Samples: samples,
		Seed: r.plan.Job.Train.Seed, Step: r.at.Step + 1, First: int64(first), Eval: eval,
	}
	for i, stage := range r.stages {
		r.traceGather()
		weights, err := r.exchange.whole(s, stage.Group, r.stages[min(i+1, len(r.stages)-1)].Group)
		if err != nil {
			return err
		}
		if start := time.Now(); samples > 0 {
			r.Trace.Enter(kind, stage.Name)
			stage.Forward(&r.batch, weights)
			r.busy += time.Since(start)
		}
	}
	return r.exchange.err
}

// backward runs the second half, and starts to add its gradients to the step's.
func (r *Replica) backward(s *State, round int) error {
	x, contributors := r.exchange, r.plan.step().contributors(round)
	for i := len(r.stages) - 1; i >= r.first; i-- {
		stage := r.stages[i]
		r.traceGather()
		weights, err := x.whole(s, stage.Group, r.stages[max(i-1, r.first)].Group)
		if err != nil {
			return err
		}
		gradients, err := x.scratch(stage.Group)
		if err != nil {
			return err
		}
		if start := time.Now(); r.batch.Samples > 0 {
			r.Trace.Enter(trace.Backward, stage.Name)
			stage.Backward(&r.batch, weights, gradients)
			r.busy += time.Since(start)
		}
		r.Trace.Enter(trace.Collective, "sum gradients")
		if stage.Group != 0 {
			x.fold(stage.Group, contributors, round == 0)
		}
	}
	x.fold(0, contributors, round == 0)
	return x.err
}

// traceGather begins the span in which a stage's weights are gathered, if they are sharded.
func (r *Replica) traceGather() {
	if r.plan.Job.Mesh.FSDP > 1 {
		r.Trace.Enter(trace.Collective, "gather weights")
	}
}
