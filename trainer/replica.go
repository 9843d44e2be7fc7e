package trainer

import (
	"math"
	"time"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/data"
	"github.com/waypost/waypost/trainer/internal/exact"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/optimizer"
)

// A Position says how far a job has come.
type Position struct {
	Step int64
	// Updates counts the steps that went into the optimizer's slots. It lags behind Step after a
	// skipped step or a change of optimizer.
	Updates int64
}

// A Result describes a step. It is the same on every rank.
type Result struct {
	Position
	Loss, GradNorm float64
	// Pace holds, by rank, the nanoseconds of computing per sample, or zero for an idle rank.
	// It is valid until the next step.
	Pace []int64
}

// Finite reports whether the step had a finite loss and gradient. If not, it changed no state.
func (r Result) Finite() bool { return !math.IsNaN(r.Loss) && !math.IsNaN(r.GradNorm) }

// A Replica runs one rank's part of each step.
type Replica struct {
	plan   *Plan
	rank   int
	stages []model.Stage

	exchange *exchange
	loader   *data.Loader
	at       Position
	batch    model.Batch
	busy     time.Duration
}

// NewReplica allocates a rank's activations, or fails with a [*device.OutOfMemoryError].
func NewReplica(p *Plan, rank int) (*Replica, error) {
	dev := device.New(int64(p.Job.Mesh.DeviceMemory))
	return &Replica{plan: p, rank: rank, stages: p.allocate(dev, rank)}, dev.Err()
}

// Start readies the replica for the steps after a position, with a fresh communicator that has
// [Plan.SharedBytes] to allocate. It may be called again after Stop.
func (r *Replica) Start(comm *collectives.Comm, samples *data.Reader, at Position) (err error) {
	if r.exchange, err = newExchange(r.plan, r.rank, comm); err != nil {
		return err
	}
	r.at, r.loader = at, samples.Load(r.plan.Job.Train.MicroBatch, r.plan.schedule(r.rank, at.Step))
	return nil
}

// Stop ends the reading of samples.
func (r *Replica) Stop() {
	if r.loader != nil {
		r.loader.Close()
	}
	r.exchange, r.loader = nil, nil
}

// Step runs the next step on the state in current, which it only reads, and writes the new state
// to next. No rank touches next before all ranks have entered the step. It allocates nothing.
func (r *Replica) Step(next, current *State) (Result, error) {
	p, x := r.plan, r.exchange
	clear(x.totals)
	loss, squares, pace := (*exact.Sum)(x.totals), (*exact.Sum)(x.totals[exact.Size:]), x.totals[2*exact.Size:]

	x.forget()
	r.busy = 0
	samples := 0
	for round := range p.rounds() {
		if err := r.pass(current, round); err != nil {
			return Result{}, err
		}
		loss.Add(r.batch.Loss)
		samples += r.batch.Samples
	}
	if err := x.settle(); err != nil {
		return Result{}, err
	}
	pace[r.rank] = int64(r.busy) / int64(max(1, samples))

	r.addSquares(squares)
	if err := collectives.AllReduce(x.world, x.totals, collectives.Sum); err != nil {
		return Result{}, err
	}
	tokens := float64(p.Job.Train.Batch) * float64(p.Model.Sample().Targets)
	result := Result{Position{r.at.Step + 1, r.at.Updates}, loss.Value() / tokens, math.Sqrt(squares.Value()) / tokens, pace}
	if result.Finite() {
		if err := x.data.Gather(x.share); err != nil {
			return Result{}, err
		}
		result.Updates++
		r.update(next, current, result, tokens)
	}
	r.at = result.Position
	return result, nil
}

// pass runs one round: this rank's micro-batch, if it has one, and everyone's communication.
func (r *Replica) pass(s *State, round int) error {
	p, x := r.plan, r.exchange
	tokens, err := r.loader.Next()
	if err != nil {
		return err
	}
	first, samples := p.microBatch(round, r.rank)
	r.batch = model.Batch{Tokens: tokens, Samples: samples, Seed: p.Job.Train.Seed, Step: r.at.Step + 1, First: int64(first)}
	last := len(r.stages) - 1
	for i, stage := range r.stages {
		weights, err := x.whole(s, stage.Group, r.stages[min(i+1, last)].Group)
		if err != nil {
			return err
		}
		if start := time.Now(); samples > 0 {
			stage.Forward(&r.batch, weights)
			r.busy += time.Since(start)
		}
	}

	contributors := min(p.Mesh.Size(), p.microBatches()-round*p.Mesh.Size())
	for i := last; i >= 0; i-- {
		stage := r.stages[i]
		weights, err := x.whole(s, stage.Group, r.stages[max(i-1, 0)].Group)
		if err != nil {
			return err
		}
		gradients, err := x.scratch(stage.Group)
		if err != nil {
			return err
		}
		if start := time.Now(); samples > 0 {
			stage.Backward(&r.batch, weights, gradients)
			r.busy += time.Since(start)
		}
		if stage.Group != 0 {
			x.fold(stage.Group, contributors, round == 0)
		}
	}
	x.fold(0, contributors, round == 0)
	return nil
}

// addSquares adds the squares of the gradient that this rank owns. It rounds within rows only,
// and no mesh cuts a row.
func (r *Replica) addSquares(sum *exact.Sum) {
	for g, group := range r.plan.groups {
		for k, param := range group {
			row := rowSize(param)
			for owned := r.exchange.groups[g].fold[k].Shard; len(owned) > 0; owned = owned[row:] {
				sum.Add(device.SumSquares(owned[:row]))
			}
		}
	}
}

func (r *Replica) update(next, current *State, result Result, tokens float64) {
	j := r.plan.Job
	update := optimizer.Update{
		Optimizer: j.Optimizer,
		Rate:      optimizer.Rate(j.Optimizer, result.Step, j.Train.Steps),
		Count:     result.Updates,
		GradScale: optimizer.Clip(j.Optimizer, result.GradNorm) / tokens,
	}
	for g, group := range r.plan.groups {
		for k, param := range group {
			update.Apply(next.tensors[g][k], current.tensors[g][k], r.exchange.sums[g][k], len(param.Shape))
		}
	}
}
