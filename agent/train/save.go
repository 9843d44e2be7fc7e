package train

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/storage"
)

const lossMetric = "loss"

// The pause before a failed save is tried again doubles between these.
const (
	minRetry = 5 * time.Second
	maxRetry = 5 * time.Minute
)

// A snapshot is a buffer that a worker has lent.
type snapshot struct {
	protocol.Snapshot
	protocol.Stepped
}

// A save is a checkpoint on its way.
type save struct {
	serve.Flight
	reason string
	// then tells the coordinator that this host is through. It is nil if training goes on.
	then func(context.Context) error
}

// save starts to save the snapshots that all workers have lent.
func (r *run) save() error {
	snapshots := r.snapshots
	r.snapshots = map[*seat]snapshot{}
	state := snapshots[r.pool.seats[0]]
	s := &save{Flight: serve.Flight{Step: state.At.Step, Start: time.Now()}}
	for _, lent := range snapshots {
		s.Stall = max(s.Stall, lent.Stall)
	}
	r.explain(s, state.Sync)
	r.saveIn(r.job.Checkpoint.Interval)
	if s.Step == r.saved {
		r.tell(protocol.Release{})
		r.conclude(s)
		return nil
	}

	options := checkpoint.SaveOptions{
		Reason: s.reason, Metrics: metrics(state.Stepped), Metadata: r.metadata(state.At.Updates), Progress: s.Progress,
	}
	for _, rank := range r.pool.ranks {
		s.Size += 4 * int64(r.pool.plan.StateSize(rank)/r.pool.plan.Job.Mesh.Data)
	}
	timeout := r.job.Timeouts.Checkpoint
	ctx, cancel := context.WithTimeoutCause(r.generation.Context(), timeout, fmt.Errorf("it took longer than timeouts.checkpoint (%v)", timeout))
	var err error
	if s.Pending, err = r.manager.Begin(ctx, s.Step, r.pool.allTrees(state.Buffer), options); err != nil {
		cancel()
		return agent.Fatal(err)
	}
	r.saves = append(r.saves, s)
	r.Follow(&r.line, &s.Flight, &r.times, func() {
		for worker := range r.busy {
			worker.send(protocol.Release{})
		}
	}, func(saved checkpoint.Saved, err error) error {
		cancel()
		return r.saveEnded(s, saved, err)
	})
	return nil
}

// explain settles why a save is made, and what follows it.
func (r *run) explain(s *save, sync bool) {
	round := r.round.ID
	complete := func(ctx context.Context) error { return r.generation.Complete(ctx, round) }
	switch {
	case s.Step >= r.job.Train.Steps:
		s.reason = checkpoint.ReasonFinal
		s.then = func(ctx context.Context) error { return r.generation.Finish(ctx, coordinator.Done, s.Step) }
		return
	case sync && r.round.Action != coordinator.Save:
		s.then, s.reason = complete, serve.StopReason(r.round.Action)
		return
	case sync:
		r.Call(complete)
	}
	switch {
	case r.job.Checkpoint.Due(s.Step):
		s.reason = checkpoint.ReasonInterval
	case r.TimerFired:
		s.reason = checkpoint.ReasonTime
	default:
		s.reason = checkpoint.ReasonDemand
	}
}

func (r *run) conclude(s *save) {
	if s.then != nil {
		r.finished = true
		r.ScheduleSave(0)
		r.Call(s.then)
	}
}

func (r *run) saveEnded(s *save, saved checkpoint.Saved, err error) error {
	r.saves = slices.DeleteFunc(r.saves, func(other *save) bool { return other == s })
	// A regroup may have become a stop since its save began.
	last := s.then != nil && (s.reason != serve.ReasonRegroup || r.round.Action != coordinator.Regroup)
	switch {
	case err == nil:
		r.saved, r.retry = max(r.saved, s.Step), 0
		r.Committed(&s.Flight, &r.times, saved)
	case r.generation.Context().Err() != nil:
		return nil // the next generation saves, if there is one
	case errors.Is(err, storage.ErrLockLost):
		return trouble{error: err} // no other writer has come, so the next generation takes the lock again
	case errors.Is(err, checkpoint.ErrFenced), errors.Is(err, checkpoint.ErrDiverged), last:
		return agent.Fatal(err)
	case errors.Is(err, context.Canceled):
		r.GaveWay(&s.Flight)
	default:
		r.host.Warnf("%v; training goes on, and saves again in %v", err, r.retrySave())
	}
	r.conclude(s)
	return nil
}

// retrySave schedules another try after a failed save, and returns the pause.
func (r *run) retrySave() time.Duration {
	r.retry = min(max(2*r.retry, minRetry), maxRetry)
	pause := r.retry
	if interval := r.job.Checkpoint.Interval; interval > 0 {
		pause = min(pause, interval)
	}
	r.saveIn(pause)
	return pause
}

// saveIn asks for a save after a pause, in this generation or a later one. Zero asks for none.
func (r *run) saveIn(pause time.Duration) {
	if r.nextSave = (time.Time{}); pause > 0 {
		r.nextSave = time.Now().Add(pause)
	}
	if !r.finished {
		r.ScheduleSave(pause)
	}
}

// clearTheWay lets a preemption's save go before the periodic ones and the scan, if there is a notice.
func (r *run) clearTheWay(view coordinator.View) {
	if view.Notice == nil {
		return
	}
	r.dropScan()
	for _, s := range r.saves {
		if s.then == nil {
			r.GiveWay(&s.Flight, &r.times, view.Notice.Deadline)
		}
	}
}
