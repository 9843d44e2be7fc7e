package train

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/storage"
)

const (
	lossMetric    = "loss"
	reasonRegroup = "regroup"
	reasonCancel  = "cancel"
	// rightOfWay is how long a periodic save may go on once a notice has come.
	rightOfWay = 200 * time.Millisecond
)

// A snapshot is a buffer that a worker has lent.
type snapshot struct {
	protocol.Snapshot
	protocol.Stepped
}

// A save is a checkpoint on its way.
type save struct {
	step    int64
	reason  string
	stall   time.Duration
	start   time.Time
	pending *checkpoint.Pending
	size    int64 // this host's share, roughly
	written atomic.Int64
	// then tells the coordinator that this host is through. It is nil if training goes on.
	then     func(context.Context) error
	yielding bool
}

// save starts to save the snapshots that all workers have lent.
func (r *run) save() error {
	snapshots := r.snapshots
	r.snapshots = map[*seat]snapshot{}
	state := snapshots[r.pool.seats[0]]
	s := &save{step: state.At.Step, start: time.Now()}
	for _, lent := range snapshots {
		s.stall = max(s.stall, lent.Stall)
	}
	r.explain(s, state.Sync)
	if s.step == r.saved {
		r.tell(protocol.Release{})
		r.conclude(s)
		return nil
	}

	options := checkpoint.SaveOptions{
		Reason: s.reason, Metadata: r.metadata(state.At.Updates), Progress: func(bytes int64) { s.written.Add(bytes) },
	}
	if state.Took > 0 && !state.Skipped {
		options.Metrics = map[string]float64{lossMetric: state.Loss}
	}
	for _, rank := range r.placement.ranks(r.generation.Index) {
		s.size += 4 * int64(r.pool.plan.StateSize(rank)/r.pool.plan.Job.Mesh.Data)
	}
	timeout := r.job.Timeouts.Checkpoint
	ctx, cancel := context.WithTimeoutCause(r.generation.Context(), timeout, fmt.Errorf("it took longer than timeouts.checkpoint (%v)", timeout))
	var err error
	if s.pending, err = r.manager.Begin(ctx, s.step, r.pool.trees(func(s *seat) int { return snapshots[s].Buffer }), options); err != nil {
		cancel()
		return agent.Fatal(err)
	}
	r.saves = append(r.saves, s)
	r.scheduleSave(r.job.Checkpoint.Interval)
	go func() {
		defer cancel()
		<-s.pending.Released()
		r.post(func() error {
			for worker := range r.busy {
				worker.send(protocol.Release{})
			}
			return nil
		})
		saved, err := s.pending.Wait(context.Background())
		r.post(func() error { return r.saveEnded(s, saved, err) })
	}()
	return nil
}

// explain settles why a save is made, and what follows it.
func (r *run) explain(s *save, sync bool) {
	round := r.round.ID
	complete := func(ctx context.Context) error { return r.generation.Complete(ctx, round) }
	switch {
	case s.step >= r.job.Train.Steps:
		s.reason = checkpoint.ReasonFinal
		s.then = func(ctx context.Context) error { return r.generation.Finish(ctx, coordinator.Done, s.step) }
		return
	case sync && r.round.Action != coordinator.Save:
		s.then, s.reason = complete, map[coordinator.Action]string{
			coordinator.Preempt: checkpoint.ReasonPreemption, coordinator.Cancel: reasonCancel, coordinator.Regroup: reasonRegroup,
		}[r.round.Action]
		return
	case sync:
		r.call(complete)
	}
	switch {
	case r.job.Checkpoint.Due(s.step):
		s.reason = checkpoint.ReasonInterval
	case r.timer.fired:
		s.reason = checkpoint.ReasonTime
	default:
		s.reason = checkpoint.ReasonDemand
	}
}

func (r *run) conclude(s *save) {
	if s.then != nil {
		r.finished = true
		r.call(s.then)
	}
}

func (r *run) saveEnded(s *save, saved checkpoint.Saved, err error) error {
	r.saves = slices.DeleteFunc(r.saves, func(other *save) bool { return other == s })
	switch {
	case err == nil:
		r.committed(s, saved)
	case r.generation.Context().Err() != nil:
		return nil // the next generation saves, if there is one
	case errors.Is(err, checkpoint.ErrFenced), errors.Is(err, storage.ErrLockLost), errors.Is(err, checkpoint.ErrDiverged),
		s.then != nil && s.reason != reasonRegroup:
		return agent.Fatal(fmt.Errorf("%w; %s", err, r.atRisk(s.step)))
	case errors.Is(err, context.Canceled):
		r.host.Warnf("gave up the save of step %d, to make way for the preemption's", s.step)
	default:
		r.host.Warnf("%v; training goes on, and saves again in %v", err, r.retrySave())
	}
	r.conclude(s)
	return nil
}

// atRisk says which steps are lost if the job ends without saving.
func (r *run) atRisk(step int64) string {
	if r.saved < 0 {
		return fmt.Sprintf("the job has no checkpoint, so its %d steps are lost", step)
	}
	return fmt.Sprintf("the checkpoint of step %d is intact, and the %d steps after it are lost", r.saved, step-r.saved)
}

func (r *run) committed(s *save, saved checkpoint.Saved) {
	r.saved, r.saveTime, r.timer.retry = max(r.saved, s.step), time.Since(s.start), 0
	r.host.Emit(event.Checkpoint{
		Step: s.step, URL: saved.URL, StallSeconds: s.stall.Seconds(), Seconds: r.saveTime.Seconds(), Bytes: saved.Bytes, Reason: saved.Reason,
	})
	if r.generation.Index == 0 {
		r.call(func(ctx context.Context) error { return r.host.Record(ctx, saved) })
	}
	need := r.saveTime + 2*r.stepTime
	if warning, source := r.host.Warning(); need > warning && !r.warnedOfGrace {
		r.warnedOfGrace = true
		r.host.Warnf("stopping takes %v (two steps and a save), but %s leaves only %v: a preemption would lose the steps since the last checkpoint; "+
			"save more often, or get a longer grace period", need.Round(time.Millisecond), source, warning)
	}
}

// clearTheWay gives up periodic saves that a preemption's would queue behind, unless a fresh save
// would miss the deadline anyway: then the one in flight is the newest that can make it.
func (r *run) clearTheWay(deadline time.Time) {
	for _, s := range r.saves {
		if s.then != nil || s.yielding {
			continue
		}
		s.yielding = true
		time.AfterFunc(rightOfWay, func() {
			r.post(func() error {
				whole := r.saveTime
				if written := s.written.Load(); whole == 0 && written > 0 {
					whole = time.Duration(float64(time.Since(s.start)) * float64(s.size) / float64(written))
				}
				if deadline.IsZero() || whole+2*r.stepTime < time.Until(deadline) {
					s.pending.Cancel()
				}
				return nil
			})
		})
	}
}
