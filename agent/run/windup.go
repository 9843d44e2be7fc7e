package run

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/coordinator"
)

const (
	// handOverTime is how long the other ranks get to hand over a snapshot that a dead one has.
	handOverTime = 10 * time.Second
	// haltTime lies between SIGTERM and SIGKILL.
	haltTime = 5 * time.Second
	// partingTime is how long a host whose workers are done goes on serving the others' rounds.
	partingTime = 10 * time.Minute
)

var errGraceOver = errors.New("the grace period is over, so the workers were killed")

// A crash is a failure that another generation may cure.
type crash struct {
	error
	// orderly says that the worker chose to exit, perhaps because it had lost another.
	orderly bool
}

// A stray is a signal that ended a worker which had no handler for it. It is a notice to the others.
type stray struct{ syscall.Signal }

func (s stray) Error() string { return "a worker was ended by a signal: " + s.String() }

// windUp ends the workers, and lets the saves that they have handed over commit. Of all that went
// wrong, it returns the first cause.
func (r *run) windUp(cause error) error {
	wait := func(limit time.Duration, done func() bool) {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		for !done() && ctx.Err() == nil {
			if err := r.next(ctx, nil); ctx.Err() == nil && explains(err, cause) {
				cause = err
			}
		}
	}
	if s, ok := errors.AsType[stray](cause); ok && !r.usesClient() {
		r.forward(s.Signal)
		wait(r.host.Grace, r.allEnded)
	}
	if r.generation.Context().Err() == nil {
		wait(handOverTime, func() bool {
			if !r.handingOver() {
				return true
			}
			// A launcher answers a crash with SIGTERM to the other ranks, which then wait for a round.
			if view, _ := r.host.Session.View(); view.Generation == r.generation {
				r.follow(view)
			}
			return false
		})
	}
	if r.attached == nil {
		r.signalAll(func(w *worker) syscall.Signal {
			if w.client != nil || errors.Is(cause, errGraceOver) {
				return syscall.SIGKILL // a client would take anything else for a notice
			}
			return syscall.SIGTERM
		})
		wait(haltTime, r.allEnded)
		limit := haltTime
		if r.stopped && !r.usesClient() && cause == nil {
			limit = time.Until(r.deadline) // the worker may have been a shell, whose child is saving
		}
		wait(limit, func() bool { return !r.any(func(w *worker) bool { return w.process.GroupLives() }) })
		r.signalAll(func(*worker) syscall.Signal { return syscall.SIGKILL })
		wait(haltTime, r.allEnded)
	}
	if cause == nil && len(r.generation.Members) > 1 && !r.stopped {
		cause = r.part()
	}
	r.cancelWaits(errors.Join(errors.New("the workers have ended"), cause))
	for r.closeManagers(); r.tasks.running > 0; {
		_ = r.next(context.Background(), nil) // each task has a deadline
	}
	r.poller.Stop()
	r.Loop.Close()
	if r.attached == nil && r.door != nil {
		r.door.close(errors.New("the agent has ended this worker"))
	}
	for _, w := range r.workers {
		for _, segment := range w.staging {
			segment.Close()
		}
	}
	return cause
}

// explains reports whether err is a better first cause than the one known.
func explains(err, known error) bool {
	was, crashed := errors.AsType[crash](known)
	is, crashes := errors.AsType[crash](err)
	return crashed && was.orderly && crashes && !is.orderly
}

// signalAll signals each worker's process group. The deaths that follow are no failures.
func (r *run) signalAll(choose func(*worker) syscall.Signal) {
	for _, w := range r.workers {
		w.halted = true
		w.process.SignalGroup(choose(w))
	}
}

// handingOver reports whether a snapshot may still become whole.
func (r *run) handingOver() bool {
	saves := func(w *worker) bool { return len(w.queue) > 0 && w.queue[0].Type == protocol.Save }
	return r.tasks.agreeing > 0 || r.any(func(w *worker) bool { return w.exited && w.connected() || w.gone && saves(w) })
}

// part answers rounds until the other hosts' workers are done too. The coordinator would answer for
// a finished host with its last step, and the others would try to save that without it.
func (r *run) part() error {
	ctx, cancel := context.WithTimeout(r.waits, partingTime)
	defer cancel()
	parted := false
	go func() {
		_, _ = agent.Exchange(ctx, r.generation, "done", true)
		r.Post(func() error { parted = true; return nil })
	}()
	return r.serve(func() bool { return parted || r.round.stops() && r.round.Decided })
}

// conclude tells the coordinator how the generation went on this host.
func (r *run) conclude(cause error) error {
	ctx := r.generation.Context()
	view, _ := r.host.Session.View()
	failure, crashed := errors.AsType[crash](cause)
	_, strayed := errors.AsType[stray](cause)
	expired, step := errors.Is(cause, errGraceOver), r.progress.Step
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case r.lostSave != nil && r.saved < step:
		return agent.Fatal(fmt.Errorf("%w; %s", r.lostSave, serve.AtRisk(r.saved, step)))
	case crashed && r.attached != nil:
		return agent.Fatal(failure.error)
	case crashed && r.incurable != nil:
		return agent.Fatal(r.incurable)
	case crashed && view.Notice == nil && !r.stopped:
		return agent.Failure(failure.error, failure.orderly && len(r.generation.Members) > 1, r.lastStep > 0)
	case cause == nil && !r.stopped:
		return r.generation.Finish(ctx, coordinator.Done, step)
	case cause != nil && !crashed && !strayed && !expired:
		return cause
	}
	if crashed || expired {
		r.host.Warnf("%v", cause)
	}
	if r.lastStep > 0 && r.saved < step && len(r.managers) > 0 {
		r.host.Warnf("the workers stopped without saving step %d: %s", step, serve.AtRisk(r.saved, step))
	}
	return r.leave(strayed || r.notice != nil)
}

// leave serves the round that stops or regroups the job, for workers that have ended.
func (r *run) leave(awaitsRound bool) error {
	ctx, step := r.generation.Context(), max(r.saved, 0)
	for {
		view, changed := r.host.Session.View()
		var err error
		switch round := view.Round; {
		case view.Generation != r.generation:
			return nil
		case round == nil && (awaitsRound || view.Notice != nil):
		case round == nil || round.Action == coordinator.Preempt || round.Action == coordinator.Save && !awaitsRound && view.Notice == nil:
			return r.generation.Finish(ctx, coordinator.Preempted, step)
		case round.Action == coordinator.Cancel:
			return r.generation.Finish(ctx, coordinator.Cancelled, step)
		case round.Decided:
			err = r.generation.Complete(ctx, round.ID)
		default:
			err = r.generation.Answer(ctx, round.ID, step)
		}
		if err != nil {
			return err
		}
		<-changed // at the latest, the generation ends
	}
}
