package trainer

import (
	"math"
	"slices"
	"time"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/internal/trace"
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
	// Skipped counts the steps that changed nothing, because their loss or gradient was not finite.
	Skipped int64
}

// A Result describes a step. It is the same on every rank.
type Result struct {
	Position
	Loss, GradNorm float64
	// DataWait is how long the ranks waited for samples, on average.
	DataWait time.Duration
	// Pace holds, by rank, the nanoseconds of computing per sample, or zero for an idle rank.
	// It is valid until the next step.
	Pace []int64
}

// Finite reports whether the step had a finite loss and gradient. If not, it changed no state.
func (r Result) Finite() bool { return !math.IsNaN(r.Loss) && !math.IsNaN(r.GradNorm) }

// A Replica runs one rank's part of each step.
type Replica struct {
	// Trace records the spans of steps while it is on.
	Trace trace.Recorder

	plan   *Plan
	rank   int
	stages []model.Stage
	first  int // the stage that the backward pass ends with

	updater  *optimizer.Updater
	writes   []stretch
	exchange *exchange
	loader   *data.Loader
	at       Position
	batch    model.Batch
	busy     time.Duration // computing, in this step
	waited   time.Duration // for samples
	// filled lists the states that are known to hold the frozen weights.
	filled []*State
}

// NewReplica allocates a rank's activations, or fails with a [*device.OutOfMemoryError].
func NewReplica(p *Plan, rank int) (*Replica, error) {
	dev := device.New(int64(p.Job.Mesh.DeviceMemory))
	dev.SetThreads(p.Threads)
	p.charge(dev, rank)
	r, setup := &Replica{plan: p, rank: rank, updater: optimizer.NewUpdater(dev, p.Job.Optimizer), writes: p.stretches(rank)}, p.setup(rank)
	setup.Tensor.AllReduce = func(x []float32) { r.exchange.sum(x) }
	r.stages = p.Model.Plan(dev, setup)
	r.first = p.firstTrained(r.stages)
	return r, dev.Err()
}

// Start readies the replica for the steps after a position, with a fresh communicator that has
// [Plan.SharedBytes] to allocate. It may be called again after Stop.
func (r *Replica) Start(comm *collectives.Comm, samples *data.Reader, at Position) (err error) {
	if r.exchange, err = newExchange(r.plan, r.rank, comm); err != nil {
		return err
	}
	r.filled = make([]*State, 0, 4)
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
// to next; frozen weights go only into a state that it has not written since Start. No rank
// touches next before all ranks have entered the step, and none returns before next is whole. It
// allocates nothing.
func (r *Replica) Step(next, current *State) (Result, error) {
	p, x := r.plan, r.exchange
	clear(x.totals)
	loss, squares := (*exact.Sum)(x.totals), (*exact.Sum)(x.totals[exact.Size:])
	waited, pace := &x.totals[2*exact.Size], x.totals[2*exact.Size+1:]

	x.forget()
	r.busy, r.waited, x.summing = 0, 0, 0
	samples := 0
	for round := range p.step().rounds() {
		if err := r.forward(current, r.loader, p.step(), round, false); err != nil {
			return Result{}, err
		}
		if err := r.backward(current, round); err != nil {
			return Result{}, err
		}
		r.addLoss(loss)
		samples += r.batch.Samples
	}
	r.Trace.Enter(trace.Collective, "sum gradients")
	if err := x.settle(); err != nil {
		return Result{}, err
	}
	*waited, pace[r.rank] = int64(r.waited), int64(r.busy-x.summing)/int64(max(1, samples))

	r.Trace.Enter(trace.Optimizer, "gradient norm")
	r.addSquares(squares)
	r.Trace.Enter(trace.Collective, "sum loss and norm")
	if err := collectives.AllReduce(x.world, x.totals, collectives.Sum); err != nil {
		return Result{}, err
	}
	tokens := float64(p.Job.Train.Batch) * float64(p.Model.Sample().Targets)
	result := Result{
		Position: r.at, Loss: loss.Value() / tokens, GradNorm: math.Sqrt(squares.Value()) / tokens,
		DataWait: time.Duration(*waited / int64(len(pace))), Pace: pace,
	}
	result.Step++
	if result.Finite() {
		r.Trace.Enter(trace.Collective, "share gradients")
		if err := x.spread(); err != nil {
			return Result{}, err
		}
		result.Updates++
		r.Trace.Enter(trace.Optimizer, "update")
		r.update(next, current, result, tokens)
		r.Trace.Enter(trace.Collective, "share weights")
		if err := x.sharers.Barrier(); err != nil {
			return Result{}, err
		}
	} else {
		result.Skipped++
	}
	r.at = result.Position
	r.Trace.EndStep(r.at.Step, samples)
	return result, nil
}

// addLoss adds the last pass's loss, once for each team.
func (r *Replica) addLoss(sum *exact.Sum) {
	if r.plan.axis(r.rank).Index == 0 {
		sum.Add(r.batch.Loss)
	}
}

// addSquares adds the squares of the gradient that this rank owns. It rounds within rows only,
// which neither data nor fsdp cuts. A team's first rank answers for what all of them hold.
func (r *Replica) addSquares(sum *exact.Sum) {
	leads := r.plan.axis(r.rank).Index == 0
	for g, params := range r.plan.groups {
		group := &r.exchange.groups[g]
		folds := group.fold
		for k, param := range params {
			if param.frozen {
				continue
			}
			c := group.cuts[k]
			for i := 0; i < c.parts && (leads || param.rule.Dim() >= 0); i++ {
				for owned := folds[i].Shard; len(owned) > 0; owned = owned[c.row:] {
					sum.Add(device.SumSquares(owned[:c.row]))
				}
			}
			folds = folds[c.parts:]
		}
	}
}

func (r *Replica) update(next, current *State, result Result, tokens float64) {
	j := r.plan.Job
	update := optimizer.Update{
		Rate:      optimizer.Rate(j.Optimizer, result.Step, j.Train.Steps),
		Count:     result.Updates,
		GradScale: optimizer.Clip(j.Optimizer, result.GradNorm) / tokens,
	}
	filled := slices.Contains(r.filled, next)
	var toRoom, fromRoom [3][]float32
	for _, at := range r.writes {
		param := &r.plan.groups[at.group][at.index]
		to, from := next.cutOut(toRoom[:0], at), current.cutOut(fromRoom[:0], at)
		if !param.frozen {
			r.updater.Apply(update, to, from, r.exchange.groups[at.group].sums[at.index][at.start:at.end], len(param.Shape))
		} else if !filled {
			copy(to[0], from[0])
		}
	}
	if !filled {
		r.filled = append(r.filled, next)
	}
}
